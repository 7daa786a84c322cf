"""Columns of Arrow and of pandas, and what functions return, in one form: numbers as numpy, the rest as Python.

As in pandas, a missing number is NaN, which makes the integers beside it floats. Where that would change one of them,
the values stay Python's instead.
"""

import itertools
import numbers
import sys
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from petaudio.base.arrow import LIST_TYPES, NUMBER_TYPES, are_large, dense_vectors, flat_rows, is_vector, would_round
from petaudio.errors import TransformError

# One value for each row. An array has one axis, except in a finished batch.
Values = np.ndarray | list[Any]
NUMERIC_KINDS = "biufc"
TEXT_TYPES = frozenset((pa.string().id, pa.large_string().id))
_NUMBERS = (int, float, complex, np.number, np.bool_)


def from_arrow(column: pa.ChunkedArray) -> Values:
    kind = column.type
    if kind.id in NUMBER_TYPES:
        exact = not column.null_count or not (pa.types.is_boolean(kind) or would_round(column))
        return np.asarray(column.to_numpy()) if exact else column.to_pylist()
    if is_vector(kind):
        return from_arrow(dense_vectors(column))
    if (rows := flat_rows(column)) and rows.shapes.shape[1] > 1:
        return rows._replace(values=rows.values.copy()).arrays()  # A user's function may write to them.
    while kind.id in LIST_TYPES:
        if (kind := kind.value_type).id in NUMBER_TYPES:
            return list(map(from_python, column.to_pylist() if would_round(column) else column.to_numpy()))
    return list(column.to_pylist())


def from_sequence(column: Any) -> Values:
    """Convert a Series, an array, a tensor or a list, with one entry for each row."""
    column = _untensor(column)
    if hasattr(column, "to_numpy"):
        nullable_kind = getattr(getattr(column.dtype, "numpy_dtype", None), "kind", "O")
        if nullable_kind in "iuf" and not column.hasnans:
            column = column.to_numpy(column.dtype.numpy_dtype)
        elif nullable_kind == "f" or (nullable_kind in "iu" and not are_large(column.dropna())):
            column = column.to_numpy(float, na_value=np.nan)
        elif isinstance(column.dtype, np.dtype) and column.dtype.kind in NUMERIC_KINDS:
            column = column.to_numpy()
        else:
            column = column.astype(object).where(column.notna(), None)
    if isinstance(column, np.ndarray) and column.dtype.kind in NUMERIC_KINDS:
        return column
    return [from_python(value) for value in (column.tolist() if getattr(column, "ndim", 0) == 1 else column)]


def from_python(value: Any) -> Any:
    """Convert one row's value: to an array, if it is numbers in a regular shape."""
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
        return _as_numbers(list(value))
    items = [from_python(item) for item in value]
    regular = all(isinstance(item, np.ndarray) and item.shape == items[0].shape for item in items)
    return np.stack(items) if regular and common_dtype(items) else items


def join(parts: Sequence[Values]) -> Values:
    """Put the rows of several parts end to end; as an array, if each row is one number."""
    if set(map(type, parts)) == {np.ndarray} and (len(parts) == 1 or common_dtype(parts)):
        return np.concatenate(parts) if len(parts) > 1 else np.array(parts[0])
    values = list(itertools.chain.from_iterable(parts))
    kinds = set(map(type, values))
    if str not in kinds and all(issubclass(kind, _NUMBERS) for kind in kinds):
        return _as_numbers(values)
    if type(None) in kinds and are_large(values):  # Other parts may have had NaN for their nulls.
        return list(map(_exact, values))
    return values


def require_same_fields(first: Collection[str], second: Collection[str]) -> None:
    if set(first) != set(second):
        raise TransformError(
            f"the transform gave the fields {list(first)} for one row and {list(second)} for another; "
            "return the same fields for every row"
        )


def common_dtype(arrays: Collection[Any]) -> np.dtype | None:
    """Find the dtype that holds all of these arrays' values, or return None if that would round an integer."""
    dtypes = {array.dtype for array in arrays}
    dtype = np.result_type(*dtypes)
    if len(dtypes) > 1 and dtype.kind in "fc":
        whole = (array for array in arrays if array.dtype.kind in "iu" and array.size)
        if are_large(value for array in whole for value in (array.min(), array.max())):
            return None
    return dtype


def size_of(values: Any) -> int:
    """Count the bytes that some rows' values take."""
    if isinstance(values, np.ndarray):
        return int(values.nbytes)
    if set(map(type, values)) <= {str, bytes}:
        return sum(map(sys.getsizeof, values))
    return sum(map(_value_bytes, values))


def _value_bytes(value: Any) -> int:
    if isinstance(value, np.ndarray | np.generic):
        return int(value.nbytes)
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else None
    return sys.getsizeof(value) + (size_of(inner) if inner else 0)


def _as_numbers(values: list[Any]) -> Values:
    array = np.array(values)
    if array.dtype.kind in "fc" and are_large(values):
        return list(map(_exact, values))
    return array if array.dtype.kind in NUMERIC_KINDS else values


def _exact(value: Any) -> Any:
    """Undo what a null did to a whole number that stands among large ones."""
    if isinstance(value, float | np.floating):
        return None if np.isnan(value) else int(value) if float(value).is_integer() else float(value)
    return value.item() if isinstance(value, np.generic) else value


def _untensor(value: Any) -> Any:
    return value.detach().cpu().numpy() if hasattr(value, "detach") else value
