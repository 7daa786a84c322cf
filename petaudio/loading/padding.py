"""Making one block of rows that differ in length."""

import math
from collections.abc import Callable

import numpy as np

from petaudio.base.units import KIB
from petaudio.errors import TransformError
from petaudio.sizing.measure import ArrayKind
from petaudio.transforms.piece import Column
from petaudio.transforms.transform import Padding

_ROWS_PER_CHUNK = 4
_SMALLEST_STAGED_BYTES = 32 * KIB
_ALIGNMENT = 64


class Staging:
    """Memory for the rows of one field until the batch's width is known: chunks of a lease, filled end to end.

    It is reused from batch to batch, whereas each thread's malloc would keep the most that the thread ever held.
    `capacity` rows of up to `row_bytes` take at most a quarter more than their own size.
    """

    def __init__(self, row_bytes: int, capacity: int) -> None:
        rows = math.ceil(capacity / math.ceil(capacity / _ROWS_PER_CHUNK))
        self._chunk_bytes = rows * _aligned(row_bytes) if row_bytes >= _SMALLEST_STAGED_BYTES else 0
        self._free = np.empty(0, np.uint8)

    def take(
        self, shape: tuple[int, ...], dtype: np.dtype, new_array: Callable[[tuple[int, ...], np.dtype], np.ndarray]
    ) -> np.ndarray | None:
        """None where the row is better held by itself."""
        size_bytes = math.prod(shape) * dtype.itemsize
        if not 0 < size_bytes <= self._chunk_bytes:
            return None
        if size_bytes > len(self._free):
            self._free = new_array((self._chunk_bytes,), self._free.dtype)
        row, self._free = self._free[:size_bytes], self._free[_aligned(size_bytes) :]
        return row.view(dtype).reshape(shape)


def _aligned(size_bytes: int) -> int:
    return -(-size_bytes // _ALIGNMENT) * _ALIGNMENT


def padded_kind(name: str, rows: Column, padding: Padding) -> ArrayKind:
    """The shape and dtype of the block. An empty row has no say in the dtype."""
    leading = {row.shape[:-1] for row in rows}
    if len(leading) > 1:
        first, second, *_ = ([*shape, "..."] for shape in sorted(leading))
        raise TransformError(
            f"{name!r} has rows of the shapes {first} and {second}, and only the last axis is padded; "
            "give every row the same number of channels or bands"
        )
    dtype = np.result_type(*({row.dtype for row in rows if row.size} or {rows[0].dtype}))
    return (len(rows), *leading.pop(), padding.width(max(row.shape[-1] for row in rows))), dtype


def pad(rows: Column, padding: Padding, block: np.ndarray) -> np.ndarray:
    for place, row in zip(block, rows, strict=True):
        length = row.shape[-1]
        place[..., :length], place[..., length:] = row, padding.value
    return block


def longest_first(rows: Column) -> list[int]:
    """Rows of one length stay in their order."""
    return sorted(range(len(rows)), key=lambda row: -rows[row].shape[-1])


def reorder(column: Column, order: list[int]) -> Column:
    """`column[order]`; for a block, in place, with one row to spare."""
    if isinstance(column, list):
        return [column[row] for row in order]
    if column.ndim == 1:
        return column[order]
    sources = {row: source for row, source in enumerate(order) if row != source}
    while sources:
        first = row = next(iter(sources))
        held = column[first].copy()
        while (source := sources.pop(row)) != first:
            column[row], row = column[source], source
        column[row] = held
    return column
