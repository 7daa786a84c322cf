"""Columns of Arrow and of pandas, and what functions return, in one form: numbers as numpy, the rest as Python."""

import numbers
from typing import Any

import numpy as np
import pyarrow as pa

from petaudio.transforms.piece import Column

NUMERIC_KINDS = "biufc"


def from_arrow(column: pa.ChunkedArray) -> Column:
    """As in pandas, a missing number is NaN, which makes integers floats; unless that would change one."""
    kind = column.type
    if _is_number(kind) and not (column.null_count and pa.types.is_boolean(kind)):
        values = np.asarray(column.to_numpy())
        if not (column.null_count and pa.types.is_integer(kind) and (np.abs(values) >= 1 << 53).any()):
            return values
    while pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind):
        kind = kind.value_type
        if _is_number(kind):
            return [from_python(value) for value in column.to_numpy()]
    return list(column.to_pylist())


def from_sequence(column: Any) -> Column:
    """A Series, an array, a tensor or a list, with one entry for each row."""
    column = _untensor(column)
    if hasattr(column, "to_numpy"):
        nullable_kind = getattr(getattr(column.dtype, "numpy_dtype", None), "kind", "O")
        if nullable_kind in "iuf":
            column = (
                column.to_numpy(float, na_value=np.nan) if column.hasnans else column.to_numpy(column.dtype.numpy_dtype)
            )
        elif isinstance(column.dtype, np.dtype) and column.dtype.kind in NUMERIC_KINDS:
            column = column.to_numpy()
        else:
            column = column.astype(object).where(column.notna(), None)
    if isinstance(column, np.ndarray) and column.dtype.kind in NUMERIC_KINDS:
        return column
    return [from_python(value) for value in (column.tolist() if getattr(column, "ndim", 0) == 1 else column)]


def from_python(value: Any) -> Any:
    """One row's value: an array if it is numbers in a regular shape."""
    if isinstance(value, str | np.generic):
        return value
    value = _untensor(value)
    if isinstance(value, np.ndarray):
        if value.dtype.kind in NUMERIC_KINDS:
            return value if value.ndim else value[()]
        value = value.tolist()
    if not isinstance(value, list | tuple) or not value:
        return value
    if all(isinstance(item, numbers.Real | np.bool_) for item in value):
        array = np.asarray(value)
        return array if array.dtype.kind in NUMERIC_KINDS else value
    items = [from_python(item) for item in value]
    regular = all(isinstance(item, np.ndarray) and item.shape == items[0].shape for item in items)
    return np.stack(items) if regular else items


def _untensor(value: Any) -> Any:
    return value.detach().cpu().numpy() if hasattr(value, "detach") else value


def _is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind))
