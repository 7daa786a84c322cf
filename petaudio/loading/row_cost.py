"""What one row of a dataset costs a loader, found by running the transform on a few."""

import dataclasses
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from petaudio.base.units import MIB
from petaudio.dataset.parquet.reader import RowReader
from petaudio.dataset.stored import Stored
from petaudio.errors import OptionError
from petaudio.loading.sampling.order import Groups
from petaudio.sizing.measure import ArrayKind, MeasuredRow, added_scratch_bytes, array_kinds, measure, varying_fields
from petaudio.sources.base import spread
from petaudio.storage import urls
from petaudio.storage.waiting import map_requests
from petaudio.transforms.transform import Padding, Transform

PIECE_BYTES = 8 * MIB
_SKIPPED_BYTES = 8 * MIB
_AT_ONCE_BYTES = 10 * MIB
_SAMPLE_ROWS = (8, 96)  # The second, where a filter drops all of the first.


@dataclass(frozen=True)
class RowCost:
    """The most seen for one input row. It is `measured` if any sampled row gave output.

    The arrays in `slotted` had one shape and dtype throughout, and go straight into a batch. `loose_bytes` are held
    on their own: text, scalars, the `varying` arrays, and all output of a function that adds rows. Each row of a
    frame after the first needs `added_scratch_bytes`. The fields in `padded_bytes` count as varying and loose, since
    each row is held by itself until the width of its batch is known. `loose_bytes_per_second` is 0 where clips'
    lengths are unknown.
    """

    slotted: Mapping[str, ArrayKind]
    loose_bytes: int
    scratch_bytes: int
    added_scratch_bytes: int
    varying: frozenset[str]
    padded_bytes: Mapping[str, int]
    loose_bytes_per_second: float
    fields: frozenset[str]

    @property
    def measured(self) -> bool:
        return bool(self.fields)

    @property
    def slot_bytes(self) -> int:
        return sum(math.prod(shape) * dtype.itemsize for shape, dtype in self.slotted.values())

    @property
    def output_bytes(self) -> int:
        return self.slot_bytes + self.loose_bytes


def find_row_cost(stored: Stored, groups: Groups, transform: Transform) -> RowCost:
    """A row that fails here is passed over; the epoch reports it, in its place."""
    for count in _SAMPLE_ROWS:
        rows = list(_sample(stored, groups, transform, count))
        measured = measure(transform, rows)
        if usable := [table for table, row in zip(rows, measured, strict=True) if row.output_rows]:
            break
    padded = transform.collation.padded
    varying = varying_fields(transform, measured).union(padded)
    slotted = _slotted(measured, varying) if usable else _declared(transform)
    frame = usable[: max(2, PIECE_BYTES // max([1, *(row.output_bytes for row in measured)]))]
    loose = (
        sum(size for name, size in row.field_bytes.items() if name not in slotted and name not in padded)
        for row in measured
    )
    per_second = (
        sum(size for name, size in row.field_bytes.items() if name not in slotted) / row.seconds
        for row in measured
        if row.seconds
    )
    kinds = array_kinds(measured)
    padded_bytes = {name: _padded_bytes(kinds.get(name, ()), padding) for name, padding in padded.items()}
    return RowCost(
        slotted=slotted,
        loose_bytes=max(loose, default=0) + sum(padded_bytes.values()),
        scratch_bytes=max((row.scratch_bytes for row in measured), default=0),
        added_scratch_bytes=added_scratch_bytes(transform, frame)
        if transform.whole_frames and transform.computes
        else 0,
        varying=frozenset(varying),
        padded_bytes=padded_bytes,
        loose_bytes_per_second=max(per_second, default=0),
        fields=frozenset(name for row in measured for name in row.field_bytes),
    )


def most_of(costs: Sequence[RowCost]) -> RowCost:
    """The cost of a row that may come from any of several datasets."""
    first, *others = costs = [cost for cost in costs if cost.measured] or costs
    if odd := {name for cost in others for name in cost.fields ^ first.fields}:
        raise OptionError(
            f"only some datasets of the mix give {', '.join(map(repr, sorted(odd)))}; choose the fields that all "
            "have, with the recipe's keep= or a TransformSpec's selected_fields="
        )
    shared = {name: kind for name, kind in first.slotted.items() if all(c.slotted.get(name) == kind for c in others)}
    shared_bytes = dataclasses.replace(first, slotted=shared).slot_bytes
    alike = all(cost.loose_bytes_per_second and cost.slotted == shared for cost in costs)
    return RowCost(
        slotted=shared,
        loose_bytes=max(cost.output_bytes for cost in costs) - shared_bytes,
        scratch_bytes=max(cost.scratch_bytes for cost in costs),
        added_scratch_bytes=max(cost.added_scratch_bytes for cost in costs),
        varying=frozenset(name for cost in costs for name in (*cost.varying, *cost.slotted) if name not in shared),
        padded_bytes={name: max(cost.padded_bytes[name] for cost in costs) for name in first.padded_bytes},
        loose_bytes_per_second=max(cost.loose_bytes_per_second for cost in costs) if alike else 0,
        fields=first.fields,
    )


def _padded_bytes(kinds: Iterable[ArrayKind], padding: Padding) -> int:
    return max((math.prod(shape[:-1]) * padding.width(shape[-1]) * dtype.itemsize for shape, dtype in kinds), default=0)


def _slotted(measured: list[MeasuredRow], varying: set[str]) -> dict[str, ArrayKind]:
    if any(row.output_rows > 1 for row in measured):
        return {}
    kinds = array_kinds(measured)
    return {name: found.pop() for name, found in kinds.items() if len(found) == 1 and name not in varying}


def _declared(transform: Transform) -> dict[str, ArrayKind]:
    fixed = {name: field for name, field in transform.declared.items() if field.fixed and field.shape}
    return {
        name: (tuple(size or 0 for size in field.shape or ()), np.dtype(field.dtype))
        for name, field in fixed.items()
        if name not in transform.collation.padded
    }


def _sample(stored: Stored, groups: Groups, transform: Transform, count: int) -> Iterator[pa.Table]:
    """The longest clip, and rows from all over; but from near the start of a huge group, which is read from there."""
    rows = set()
    for row in spread(stored.rows, count):
        group = np.searchsorted(groups.starts, row, "right") - 1
        reach = min(1.0, _SKIPPED_BYTES / max(1, groups.sizes[group]))
        rows.add(int(groups.starts[group] + (row - groups.starts[group]) * reach))
    if stored.index.audio and stored.rows:
        rows.add(stored.index.audio.longest_row)

    def read(some: Sequence[int]) -> list[pa.Table]:
        with RowReader(stored, transform.columns) as reader:
            return [reader.read(row, row + 1).take([0]) for row in some]  # A copy, as a slice keeps its neighbours.

    # From an object store, several at once.
    largest = max((size for part in stored.index.parts for size in part.physical.group_bytes), default=0)
    readers = 1 if urls.is_local(stored.url) else max(1, min(len(rows), _AT_ONCE_BYTES // max(MIB, largest)))
    for tables in map_requests(read, [each.tolist() for each in np.array_split(sorted(rows), readers)]):
        yield from tables
