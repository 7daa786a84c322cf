"""The one numpy type that a column of numbers is to have in all batches, whichever rows they hold."""

from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from petaudio.base.arrow import LIST_TYPES, NUMBER_TYPES, are_large, leaf_type, leaf_values
from petaudio.base.units import MIB
from petaudio.dataset.stored import Stored
from petaudio.dataset.views.selection import scan

# Lists can be most of a dataset, and a loader must not read all of that before its first batch.
_MOST_LIST_BYTES = 256 * MIB


def common_types(datasets: Sequence[Stored], names: Collection[str]) -> dict[str, np.dtype]:
    """Choose a type for each of some columns whose own would change with a null, or from one dataset to another.

    Integers with a null are float64, where that is NaN. Flags with a null, and integers that a float would round, are
    Python's values. For lists, the type is that of their numbers.
    """
    chosen: dict[str, np.dtype] = {}
    for name in names:
        holders = [each for each in datasets if name in each.index.schema.names]
        kinds = [each.index.schema.field(name).type for each in holders]
        leaves = [leaf_type(kind) for kind in kinds]
        if not kinds or not all(leaf.id in NUMBER_TYPES for leaf in leaves):
            continue
        dtypes = {np.dtype(leaf.to_pandas_dtype()) for leaf in leaves}
        dtype = np.result_type(*dtypes)
        if dtype.kind in "biu" and any(_has_null(each, name) for each in holders):
            dtype = np.dtype(object if dtype.kind == "b" else float)
        if dtypes != {dtype}:
            chosen[name] = np.dtype(object) if dtype.kind == "f" and _would_round(holders, name) else dtype
    return chosen


def _has_null(stored: Stored, name: str) -> bool:
    """Read a column only in the files that are not known to have a value in every row."""
    unknown = {
        number: part.rows
        for number, part in enumerate(stored.index.parts)
        if part.rows and name not in part.filled and part.partition.get(name) is None
    }
    unknown_bytes = stored.index.column_bytes.get(name, 0) * sum(unknown.values()) / max(1, stored.rows)
    if stored.index.schema.field(name).type.id in LIST_TYPES and unknown_bytes > _MOST_LIST_BYTES:
        return False
    starts = stored.part_starts
    tables = (table for number in unknown for table in scan(stored, [name], starts[number], starts[number + 1]))
    return any(leaf_values(table[name]).null_count for table in tables)


def _would_round(datasets: Sequence[Stored], name: str) -> bool:
    wide = [each for each in datasets if leaf_type(each.index.schema.field(name).type) in (pa.int64(), pa.uint64())]
    ranges = (pc.min_max(leaf_values(table[name])).as_py() for each in wide for table in scan(each, [name]))
    return any(are_large(each.values()) for each in ranges)
