"""The endless sequence of rows that epochs are cut from. Nothing here reads a file.

Each dataset is gone through in *laps*, every lap in an order of its own. Several datasets take turns, so that any
stretch of the sequence has rows of each in proportion to its weight.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import TypeVar

import numpy as np

from petaudio.loading.jobs import Take
from petaudio.loading.order import Blocks, EpochOrder

_Count = TypeVar("_Count", int, np.ndarray)
_WEIGHT_STEPS = 1 << 30


class Blend:
    """Without `weights`, a dataset's weight is its rows. If `resampled`, an epoch may hold a row more than once."""

    def __init__(self, blocks: Sequence[Blocks], weights: Sequence[float] | None, seed: int, resampled: bool) -> None:
        self.blocks, self.seed, self.resampled = blocks, seed, resampled or len(blocks) > 1
        self._rows = [int(each.rows.sum()) for each in blocks]
        self.rows = sum(self._rows)
        self.weights = [max(1, round(_WEIGHT_STEPS * w / sum(weights))) for w in weights] if weights else self._rows
        self._orders: dict[int, tuple[int, EpochOrder]] = {}

    def order(self, source: int, lap: int) -> EpochOrder:
        known = self._orders.get(source)
        if not known or known[0] != lap:
            # Datasets with the same groups, such as translations of one corpus, would otherwise move in step.
            self._orders[source] = known = lap, EpochOrder(self.blocks[source], self.seed + (source << 64), lap)
        return known[1]

    def takes(self, start: int, stop: int) -> Iterator[Take]:
        """The rows from position `start` to `stop`, dataset by dataset."""
        for source, rows in enumerate(self._rows):
            first, last = self._own(source, start), self._own(source, stop)
            start, stop = start - first, stop - last
            while first < last:
                lap, position = divmod(first, rows)
                end = min(last, (lap + 1) * rows)
                keys = self.keys(source, np.arange(first, end))
                yield Take(source, self.order(source, lap), position, position + end - first, keys)
                first = end

    def rows_at(self, positions: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray | None]]:
        """For each dataset: which of the rising `positions` are its own, and their rows' ids and keys."""
        places = np.arange(len(positions))
        for source, rows in enumerate(self._rows):
            before = self._own(source, positions)
            own = self._own(source, positions + 1) > before
            counts = before[own]
            ids = np.empty_like(counts)
            edges = [*np.flatnonzero(np.diff(counts // rows, prepend=-1)).tolist(), len(counts)]
            for first, last in itertools.pairwise(edges):
                ids[first:last] = self.order(source, int(counts[first]) // rows).ids_at(counts[first:last] % rows)
            yield places[own], ids, self.keys(source, counts)
            positions, places = (positions - before)[~own], places[~own]

    def keys(self, source: int, counts: np.ndarray) -> np.ndarray | None:
        """A row that comes twice in an epoch draws anew."""
        return counts * len(self._rows) + source if self.resampled else None

    def _own(self, source: int, count: _Count) -> _Count:
        """Of the first `count` positions that earlier datasets leave, how many this one takes."""
        weight, total = self.weights[source], sum(self.weights[source:])
        if weight == total:
            return count
        return count // total * weight + count % total * weight // total
