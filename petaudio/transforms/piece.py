"""The output of a transform for a few rows, put in its final place as it is made."""

import collections
import sys
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from petaudio.errors import TransformError

Column = np.ndarray | list[Any]
# Given a field, a row number within the piece, a shape and a dtype: that row's memory in a batch, if it has any.
FindSlot = Callable[[str, int, tuple[int, ...], np.dtype], np.ndarray | None]
_NUMPY_VALUES = (np.ndarray, np.generic)


class Failure(NamedTuple):
    """`position` is that of the input row. No row is `lost` if a frame failed and then its parts did not."""

    position: int
    error: Exception
    lost: bool = True


class Piece:
    """`columns` holds, for each field, an array of scalars or a list of the rows' values."""

    def __init__(self, find_slot: FindSlot | None = None, stopped: Callable[[], bool] = bool) -> None:
        self.columns: dict[str, Column] = {}
        self.rows = 0
        self.failures: list[Failure] = []
        self.slotted_rows: dict[str, int] = {}
        self.loose_bytes = 0
        self.step_seconds: collections.defaultdict[str, float] = collections.defaultdict(float)
        self.stopped = stopped
        self._find_slot = find_slot
        self._reserved: dict[str, np.ndarray] = {}

    def reserve(self, name: str, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        """Memory for a field of the next row, which `add_row` will not have to copy."""
        slot = self._slot(name, self.rows, shape, dtype)
        if slot is None:
            return np.empty(shape, dtype)
        self._reserved[name] = slot
        return slot

    def add_row(self, row: Mapping[str, Any]) -> None:
        columns, number = self.columns, self.rows
        if number:
            require_same_fields(columns, row)
        for name, value in row.items():
            if type(values := columns.get(name, ())) is not list:
                columns[name] = values = list(values)
            values.append(self._place(name, number, value))
        self.rows += 1

    def add_columns(self, columns: Mapping[str, Column], rows: int) -> None:
        if not rows:
            return
        if self.rows:
            require_same_fields(self.columns, columns)
        for name, column in columns.items():
            if isinstance(column, np.ndarray) and column.ndim == 1 and not self.rows:
                self.columns[name] = column.copy()
                self.loose_bytes += column.nbytes
                continue
            values = self.columns.get(name, [])
            self.columns[name] = values = values if isinstance(values, list) else list(values)
            values.extend(self._place(name, row, value) for row, value in enumerate(column, self.rows))
        self.rows += rows

    def clear(self) -> None:
        """Let go of the batch's memory, whoever still holds the piece."""
        self.columns, self._reserved, self._find_slot = {}, {}, None

    def _slot(self, name: str, row: int, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray | None:
        return self._find_slot(name, row, shape, dtype) if self._find_slot else None

    def _place(self, name: str, row: int, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            if value is not (slot := self._reserved.pop(name, None)):
                slot = self._slot(name, row, value.shape, value.dtype)
                if slot is not None:
                    slot[...] = value
            if slot is not None:
                self.slotted_rows[name] = self.slotted_rows.get(name, 0) + 1
                return slot
            # A copy, since a view keeps all of a long clip alive and a function may reuse its array.
            value = np.array(value, order="C")
        self.loose_bytes += value_bytes(value)
        return value


def require_same_fields(first: Mapping[str, Any], second: Mapping[str, Any]) -> None:
    if first.keys() != second.keys():
        raise TransformError(
            f"the transform gave the fields {list(first)} for one row and {list(second)} for another; "
            "return the same fields for every row"
        )


def value_bytes(value: Any) -> int:
    if isinstance(value, str):
        return sys.getsizeof(value)
    if isinstance(value, _NUMPY_VALUES):
        return int(value.nbytes)
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ()
    return sys.getsizeof(value) + sum(map(value_bytes, inner))
