"""What one row of a dataset costs a loader, found by running the transform on a few."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from petaudio.dataset.dataset import Stored
from petaudio.dataset.reader import RowReader
from petaudio.sizing.measure import MeasuredRow, added_scratch_bytes, measure, varying_fields
from petaudio.sources.base import spread
from petaudio.transforms.transform import Transform
from petaudio.units import MIB

PIECE_BYTES = 8 * MIB
_SAMPLE_ROWS = (6, 96)  # The second, where a filter drops all of the first.


@dataclass(frozen=True)
class RowCost:
    """The most seen for one input row.

    `slot_bytes` go straight into a batch's arrays. `loose_bytes` are held on their own: text, scalars, the
    `varying` arrays, and all output of a function that `adds_rows`. Each row of a frame after the first needs
    `added_scratch_bytes`.
    """

    slot_bytes: int
    loose_bytes: int
    scratch_bytes: int
    added_scratch_bytes: int
    varying: frozenset[str]
    adds_rows: bool

    @property
    def output_bytes(self) -> int:
        return self.slot_bytes + self.loose_bytes


def find_row_cost(stored: Stored, transform: Transform) -> RowCost:
    """A row that fails here is passed over; the epoch reports it, in its place."""
    measured: list[MeasuredRow] = []
    for count in _SAMPLE_ROWS:
        rows = list(_sample(stored, transform, count))
        measured = measure(transform, rows)
        if any(row.output_rows for row in measured):
            break
    usable = [table for table, row in zip(rows, measured, strict=True) if row.output_rows]
    frame = usable[: max(2, PIECE_BYTES // max([1, *(row.output_bytes for row in measured)]))]
    varying = varying_fields(transform, measured)
    adds_rows = any(row.output_rows > 1 for row in measured)
    slotted = [
        0 if adds_rows else sum(row.field_bytes[name] for name in row.array_shapes if name not in varying)
        for row in measured
    ]
    declared = sum(
        math.prod(size or 0 for size in field.shape) * np.dtype(field.dtype).itemsize
        for field in transform.declared.values()
        if field.fixed and field.shape
    )
    return RowCost(
        slot_bytes=max(slotted) if any(row.output_rows for row in measured) else declared,
        loose_bytes=max((row.output_bytes - slots for row, slots in zip(measured, slotted, strict=True)), default=0),
        scratch_bytes=max((row.scratch_bytes for row in measured), default=0),
        added_scratch_bytes=added_scratch_bytes(transform, frame)
        if transform.whole_frames and transform.computes
        else 0,
        varying=frozenset(varying),
        adds_rows=adds_rows,
    )


def _sample(stored: Stored, transform: Transform, count: int) -> Iterator[pa.Table]:
    """The longest clip, and the first rows of groups from all over: a huge group can only be read from its start."""
    groups = [rows for part in stored.index.parts for rows in part.group_rows if rows]
    starts = [0, *itertools.accumulate(groups)]
    chosen = spread(len(groups), count)
    rows = {starts[group] + row for group in chosen for row in range(min(groups[group], -(-count // len(chosen))))}
    if stored.index.audio and stored.rows:
        rows.add(stored.index.audio.longest_row)
    reader = RowReader(stored, transform.columns)
    try:
        for row in sorted(rows):
            yield reader.read(row, row + 1).take([0])  # A copy, as a slice keeps its neighbours.
    finally:
        reader.close()
