"""A 64-bit hash of each row of a table. Such hashes are stored in datasets, so their arithmetic never changes."""

import hashlib

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from petaudio.base.arrow import LIST_TYPES
from petaudio.base.shuffling import hashes


def row_hashes(table: pa.Table) -> np.ndarray:
    """Hash each row by its values and their columns' names.

    The order of the columns makes no difference, and a null or NaN counts the same as a column that is not there.
    7 and 7.0 are one value, since pandas makes floats of whole numbers once one of them is blank.
    """
    total = np.zeros(table.num_rows, np.uint64)
    for name, column in zip(table.column_names, table.columns, strict=True):
        if table.num_rows:
            total += np.concatenate([_named(name, chunk) for chunk in column.chunks])
    return total


def _named(name: str, values: pa.Array) -> np.ndarray:
    named = hashes(_value_hashes(values) ^ np.uint64(_hash_of(name.encode())), 0)
    return np.where(values.is_null(nan_is_null=True).to_numpy(zero_copy_only=False), np.uint64(0), named)


def _value_hashes(values: pa.Array) -> np.ndarray:
    kind = values.type
    if pa.types.is_struct(kind):
        members = (_named(member.name, part) for member, part in zip(kind, values.flatten(), strict=True))
        return sum(members, np.zeros(len(values), np.uint64))
    if kind.id in LIST_TYPES:
        return _list_hashes(values)
    if pa.types.is_integer(kind) or pa.types.is_boolean(kind):
        return values.cast(pa.int64(), safe=False).fill_null(0).to_numpy().view(np.uint64)
    if pa.types.is_floating(kind):
        numbers = values.to_numpy(zero_copy_only=False).astype(np.float64)
        is_whole = (numbers == np.floor(numbers)) & (np.abs(numbers) < 2.0**63)
        return np.where(is_whole, np.where(is_whole, numbers, 0).astype(np.int64), numbers.view(np.int64)).view(
            np.uint64
        )
    contents = (each if isinstance(each, bytes) else str(each).encode() for each in values.to_pylist())
    return np.fromiter(map(_hash_of, contents), np.uint64, len(values))


def _list_hashes(lists: pa.Array) -> np.ndarray:
    sizes = pc.list_value_length(lists).fill_null(0).to_numpy()
    items, ends = _named("", lists.flatten()), np.cumsum(sizes)
    contents = (items[end - size : end].tobytes() for size, end in zip(sizes, ends, strict=True))
    return np.fromiter(map(_hash_of, contents), np.uint64, len(lists))


def _hash_of(content: bytes) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:8], "little")
