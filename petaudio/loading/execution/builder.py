"""One batch being put together from pieces, which several threads may fill at once."""

import functools
import itertools
import math
import threading
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from petaudio.loading.memory.buffers import Lease
from petaudio.loading.padding import Staging, longest_first, pad, padded_kind, reorder
from petaudio.loading.row_cost import RowCost
from petaudio.transforms.piece import Column, Piece, require_same_fields
from petaudio.transforms.transform import Collation
from petaudio.transforms.values import NUMERIC_KINDS


class Assembly:
    """Arrays of the kinds in `cost.slotted` are written straight into [capacity, ...] blocks, made when first needed.

    The rows of padded fields wait in staging memory, and at the end go into a block of just the batch's size. Other
    arrays are stacked at the end if their shapes agree, unless they are `listed`. `grown(size_bytes)` hears of the
    memory in use before more is taken, and may raise.
    """

    def __init__(
        self,
        lease: Lease,
        capacity: int,
        cost: RowCost,
        listed: Collection[str],
        collation: Collation,
        grown: Callable[[int], None],
    ) -> None:
        self._lease, self._capacity, self._listed, self._grown = lease, capacity, listed, grown
        self._slotted, self._collation = cost.slotted, collation
        self._staging = {name: Staging(row_bytes, capacity) for name, row_bytes in cost.padded_bytes.items()}
        self._blocks: dict[str, np.ndarray] = {}
        self._pieces: dict[int, Piece] = {}
        self._size_bytes = 0
        self._lock = threading.Lock()

    def new_piece(self, start: int, stop: int, stopped: Callable[[], bool] = bool) -> Piece:
        """A piece whose rows have the slots from `start` to `stop`."""
        find_slot = functools.partial(self._find_slot, start, min(stop, self._capacity))
        self._pieces[start] = piece = Piece(find_slot, stopped)
        return piece

    def count(self, piece: Piece) -> None:
        """Count what a finished piece holds outside the blocks, with the allocator's waste."""
        with self._lock:
            self._grow(piece.loose_bytes * 5 // 4)

    @property
    def rows(self) -> int:
        return sum(piece.rows for piece in self._pieces.values())

    def copy_last_row(self) -> dict[str, Any]:
        """As the transform gave it, unpadded."""
        piece = self._pieces[max(start for start, piece in self._pieces.items() if piece.rows)]
        last = {name: column[-1] for name, column in piece.columns.items()}
        return {name: value.copy() if isinstance(value, np.ndarray) else value for name, value in last.items()}

    def finish(self, pad_to: int = 0) -> dict[str, Column]:
        """The columns. If there are some rows but fewer than `pad_to`, they are repeated in turn."""
        pieces = [(start, piece) for start, piece in sorted(self._pieces.items()) if piece.rows]
        rows = self.rows
        repeated = [row % rows for row in range(rows, pad_to)] if rows else []
        for _, piece in pieces[1:]:
            require_same_fields(pieces[0][1].columns, piece.columns)
        columns: dict[str, Column] = {}
        for name in pieces[0][1].columns if pieces else ():
            if name in self._staging:
                columns[name] = _joined([piece.columns[name] for _, piece in pieces], repeated)
            elif all(piece.slotted_rows.get(name) == piece.rows for _, piece in pieces):
                slots = [start + row for start, piece in pieces for row in range(piece.rows)]
                columns[name] = _close_gaps(self._blocks[name], slots, repeated)
            else:
                columns[name] = self._gather(name, [piece.columns[name] for _, piece in pieces], repeated)
        if columns:
            self._collate(columns)
        self.discard()
        return columns

    def discard(self) -> None:
        for piece in list(self._pieces.values()):
            piece.clear()
        self._blocks, self._staging = {}, {}

    def _collate(self, columns: dict[str, Column]) -> None:
        if self._collation.longest_first:
            order = longest_first(columns[self._collation.longest_first])
            columns.update({name: reorder(column, order) for name, column in columns.items()})
        for name, padding in self._collation.padded.items():
            block = self._array(name, *padded_kind(name, columns[name], padding))
            columns[name] = pad(columns[name], padding, block)

    def _array(self, name: str, shape: tuple[int, ...], dtype: np.dtype, *, staging: bool = False) -> np.ndarray:
        self._grow(math.prod(shape) * dtype.itemsize)
        return self._lease.array(name, shape, dtype, staging=staging)

    def _grow(self, size_bytes: int) -> None:
        self._size_bytes += size_bytes
        self._grown(self._size_bytes)

    def _find_slot(
        self, start: int, stop: int, name: str, row: int, shape: tuple[int, ...], dtype: np.dtype
    ) -> np.ndarray | None:
        if staging := self._staging.get(name):
            with self._lock:
                return staging.take(shape, dtype, functools.partial(self._array, f"{name} (unpadded)", staging=True))
        if start + row >= stop or self._slotted.get(name) != (shape, dtype):
            return None
        if (block := self._blocks.get(name)) is None:
            with self._lock:
                if (block := self._blocks.get(name)) is None:
                    block = self._blocks[name] = self._array(name, (self._capacity, *shape), dtype)
        return block[start + row]

    def _gather(self, name: str, parts: list[Column], repeated: list[int]) -> Column:
        if all(isinstance(part, np.ndarray) for part in parts):
            scalars = np.concatenate(parts) if len(parts) > 1 else np.asarray(parts[0])
            return np.concatenate([scalars, scalars[repeated]]) if repeated else scalars
        values = _joined(parts, repeated)
        kinds = set(map(type, values))
        if all(issubclass(kind, int | float | complex | np.number | np.bool_) for kind in kinds):
            scalars = np.array(values)
            return scalars if scalars.dtype.kind in NUMERIC_KINDS else values
        if kinds == {np.ndarray} and name not in self._listed and len({value.shape for value in values}) == 1:
            return self._stack(name, values)
        return values

    def _stack(self, name: str, arrays: list[Any]) -> np.ndarray:
        dtype = np.result_type(*{array.dtype for array in arrays})
        return np.stack(arrays, out=self._array(name, (len(arrays), *arrays[0].shape), dtype))


def _joined(parts: list[Column], repeated: list[int]) -> list[Any]:
    values = list(itertools.chain.from_iterable(parts))
    return values + [values[row] for row in repeated]


def _close_gaps(block: np.ndarray, slots: list[int], repeated: list[int]) -> np.ndarray:
    for row, source in enumerate([*slots, *repeated]):
        if row != source:
            block[row] = block[source]
    return block[: len(slots) + len(repeated)]
