"""One batch being put together from pieces, which several threads may fill at once."""

import functools
import itertools
import threading
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from petaudio.loading.buffers import Lease
from petaudio.sizing.measure import ArrayKind
from petaudio.transforms.piece import Column, Piece, require_same_fields
from petaudio.transforms.values import NUMERIC_KINDS


class Assembly:
    """Arrays of the kinds in `slotted` are written straight into [capacity, ...] blocks, made when first needed.

    Other arrays are stacked at the end if their shapes agree, unless they are `listed`. `grown(size_bytes)` hears of
    the memory in use before more is taken, and may raise.
    """

    def __init__(
        self,
        lease: Lease,
        capacity: int,
        slotted: Mapping[str, ArrayKind],
        listed: Collection[str],
        grown: Callable[[int], None],
    ) -> None:
        self._lease, self._capacity, self._slotted, self._listed, self._grown = lease, capacity, slotted, listed, grown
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

    def finish(self, pad_to: int = 0) -> dict[str, Column]:
        """The columns. If there are some rows but fewer than `pad_to`, they are repeated in turn."""
        pieces = [(start, piece) for start, piece in sorted(self._pieces.items()) if piece.rows]
        rows = self.rows
        repeated = [row % rows for row in range(rows, pad_to)] if rows else []
        for _, piece in pieces[1:]:
            require_same_fields(pieces[0][1].columns, piece.columns)
        columns: dict[str, Column] = {}
        for name in pieces[0][1].columns if pieces else ():
            if all(piece.slotted_rows.get(name) == piece.rows for _, piece in pieces):
                slots = [start + row for start, piece in pieces for row in range(piece.rows)]
                columns[name] = _close_gaps(self._blocks[name], slots, repeated)
            else:
                columns[name] = self._gather(name, [piece.columns[name] for _, piece in pieces], repeated)
        self.discard()
        return columns

    def discard(self) -> None:
        for piece in list(self._pieces.values()):
            piece.clear()
        self._blocks = {}

    def _grow(self, size_bytes: int) -> None:
        self._size_bytes += size_bytes
        self._grown(self._size_bytes)

    def _find_slot(
        self, start: int, stop: int, name: str, row: int, shape: tuple[int, ...], dtype: np.dtype
    ) -> np.ndarray | None:
        if start + row >= stop or self._slotted.get(name) != (shape, dtype):
            return None
        if (block := self._blocks.get(name)) is None:
            with self._lock:
                if (block := self._blocks.get(name)) is None:
                    self._grow(self._capacity * int(np.prod(shape)) * dtype.itemsize)
                    block = self._blocks[name] = self._lease.array(name, (self._capacity, *shape), dtype)
        return block[start + row]

    def _gather(self, name: str, parts: list[Column], repeated: list[int]) -> Column:
        if all(isinstance(part, np.ndarray) for part in parts):
            scalars = np.concatenate(parts) if len(parts) > 1 else np.asarray(parts[0])
            return np.concatenate([scalars, scalars[repeated]]) if repeated else scalars
        values = list(itertools.chain.from_iterable(parts))
        values += [values[row] for row in repeated]
        kinds = set(map(type, values))
        if all(issubclass(kind, int | float | complex | np.number | np.bool_) for kind in kinds):
            scalars = np.array(values)
            return scalars if scalars.dtype.kind in NUMERIC_KINDS else values
        if kinds == {np.ndarray} and name not in self._listed and len({value.shape for value in values}) == 1:
            return self._stack(name, values)
        return values

    def _stack(self, name: str, arrays: list[Any]) -> np.ndarray:
        dtype = np.result_type(*{array.dtype for array in arrays})
        self._grow(len(arrays) * arrays[0].size * dtype.itemsize)
        shape = (len(arrays), *arrays[0].shape)
        return np.stack(arrays, out=self._lease.array(name, shape, dtype))


def _close_gaps(block: np.ndarray, slots: list[int], repeated: list[int]) -> np.ndarray:
    for row, source in enumerate([*slots, *repeated]):
        if row != source:
            block[row] = block[source]
    return block[: len(slots) + len(repeated)]
