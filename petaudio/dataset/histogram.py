"""A histogram of a dataset's clip lengths, from which a loader finds its largest batch without reading every row."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from petaudio.dataset.columns import LENGTH_SCHEMA

# The clips of one bin then differ in length by under 4.5%.
_BINS_PER_OCTAVE = 16


class Bin(NamedTuple):
    """A count of `clips` of one rate and channel count, `shortest` to `longest` frames. `row` is the first longest."""

    rate: int
    channels: int
    shortest: int
    longest: int
    clips: int
    row: int

    @property
    def seconds(self) -> float:
        return self.longest / self.rate if self.rate else 0.0

    @property
    def samples(self) -> int:
        return self.longest * self.channels


def bins_of(table: pa.Table, first_row: int = 0) -> list[Bin]:
    """Count the clips of a table that has their rates, channels and frames."""
    rates, channels, frames = (
        np.nan_to_num(table[name].to_numpy()).astype(np.int64).clip(min=0) for name in LENGTH_SCHEMA.names
    )
    order = np.argsort((rates << 40) + (channels << 32) + frames)
    rates, channels, frames = rates[order], channels[order], frames[order]
    keys = np.stack([rates, channels, (_BINS_PER_OCTAVE * np.log2(frames + 1)).astype(np.int64)])
    starts = np.flatnonzero(np.diff(keys, prepend=-1).any(axis=0)).tolist()
    bins = []
    for start, stop in zip(starts, [*starts[1:], len(order)], strict=False):
        own = frames[start:stop]
        row = first_row + order[start:stop][own == own.max()].min()
        bins.append(Bin(*map(int, (rates[start], channels[start], own.min(), own.max(), len(own), row))))
    return bins


def merged(bins: Iterable[Bin]) -> list[Bin]:
    """Join the bins of several runs of rows."""
    found: dict[tuple[int, int, int], Bin] = {}
    for new in bins:
        key = new.rate, new.channels, int(_BINS_PER_OCTAVE * math.log2(new.longest + 1))
        if old := found.get(key):
            longer = max(old, new, key=lambda each: (each.longest, -each.row))
            new = longer._replace(shortest=min(old.shortest, new.shortest), clips=old.clips + new.clips)
        found[key] = new
    return sorted(found.values())


def as_columns(bins: Iterable[Bin]) -> dict[str, np.ndarray]:
    """Make the rates, channels and frames of one row for each bin: its longest."""
    table = np.array([(each.rate, each.channels, each.longest) for each in bins], np.int64).reshape(-1, 3)
    return dict(zip(LENGTH_SCHEMA.names, table.T, strict=True))
