"""Moving between Arrow's columns and arrays: lists of lists as arrays with several axes, and Spark's ML vectors."""

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

NUMBER_TYPES = frozenset(pa.from_numpy_dtype(np.dtype(code)).id for code in "?bhiqBHIQefd")
LIST_TYPES = frozenset(kind.id for kind in (pa.list_(pa.null()), pa.large_list(pa.null()), pa.list_(pa.null(), 1)))
_EXACT_FLOATS = 1 << 53
_VECTOR_MEMBERS = ["type", "size", "indices", "values"]
_DENSE = 1


class FlatRows(NamedTuple):
    """Rows of numbers end to end in `values`, and the int64 `shapes` [rows, axes] that they have."""

    values: np.ndarray
    shapes: np.ndarray

    def arrays(self) -> list[np.ndarray]:
        ends = self.shapes.prod(axis=1).cumsum().tolist()
        bounds = zip([0, *ends], ends, self.shapes.tolist(), strict=False)
        return [self.values[start:end].reshape(shape) for start, end, shape in bounds]


def flat_rows(column: pa.ChunkedArray) -> FlatRows | None:
    """View a column of lists of numbers, at any depth, as arrays. None if one is ragged or has a null."""
    kind = column.type
    while kind.id in LIST_TYPES:
        kind = kind.value_type
    if kind == column.type or kind.id not in NUMBER_TYPES or not len(column):
        return None
    axes, lists = [], np.ones(len(column), np.int64)  # How many lists each row has at this depth.
    while column.type.id in LIST_TYPES:
        if column.null_count or not lists.all():
            return None
        lengths = pc.list_value_length(column).to_numpy().astype(np.int64)
        axes.append(lengths[lists.cumsum() - lists])
        if not np.array_equal(lengths, np.repeat(axes[-1], lists)):
            return None
        column, lists = pc.list_flatten(column), lists * axes[-1]
    return None if column.null_count else FlatRows(np.asarray(column.to_numpy()), np.stack(axes, axis=1))


def nested_lists(arrays: Sequence[np.ndarray | None], axes: int, dtype: np.dtype) -> pa.Array:
    """Make a column of lists, `axes` deep, from arrays. Raises ValueError if one has other axes or kinds of numbers."""
    present = [np.asarray(each) for each in arrays if each is not None]
    for each in present:
        if each.ndim != axes or (each.size and not np.can_cast(each.dtype, dtype)):
            raise ValueError(f"it is {each.dtype} with {each.ndim} axes, where others are {dtype} with {axes}")
    column = pa.array(np.concatenate([np.empty(0, dtype), *(each.ravel() for each in present if each.size)]))
    for axis in reversed(range(1, axes)):
        lengths = np.repeat([each.shape[axis] for each in present], [math.prod(each.shape[:axis]) for each in present])
        column = pa.ListArray.from_arrays(_offsets(lengths), column)
    absent = pa.array([each is None for each in arrays], pa.bool_())
    outer = [0 if each is None else len(each) for each in arrays]
    return pa.ListArray.from_arrays(_offsets(outer), column, mask=absent if len(present) < len(arrays) else None)


def _offsets(lengths: Any) -> pa.Array:
    return pa.array(np.concatenate([[0], np.cumsum(lengths)]).astype(np.int64), pa.int32())


def binary_views(column: pa.ChunkedArray) -> Iterator[memoryview | None]:
    """View each value of a binary column. A scalar would be a copy."""
    offset_type = np.int64 if column.type == pa.large_binary() else np.int32
    for chunk in filter(len, column.chunks):
        _, offsets, content = chunk.buffers()
        edges = np.frombuffer(offsets, offset_type, chunk.offset + len(chunk) + 1)[chunk.offset :].tolist()
        view = memoryview(content or b"").cast("B")
        for row, is_valid in enumerate(chunk.is_valid().to_pylist()):
            yield view[edges[row] : edges[row + 1]] if is_valid else None


def list_values(table: pa.Table) -> np.ndarray:
    """Count the values that each row has in its lists."""
    total = np.zeros(table.num_rows, np.int64)
    for column in (column for column in table.columns if column.type.id in LIST_TYPES):
        edges = np.arange(table.num_rows + 1)
        while column.type.id in LIST_TYPES:
            edges = np.concatenate([[0], pc.list_value_length(column).fill_null(0).to_numpy().cumsum()])[edges]
            column = pc.list_flatten(column)
        total += np.diff(edges).astype(np.int64)
    return total


def leaf_type(kind: pa.DataType) -> pa.DataType:
    """Give the type of the values in lists of any depth. Any other type is its own."""
    return leaf_type(kind.value_type) if kind.id in LIST_TYPES else kind


def leaf_values(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Give the values in lists of any depth, end to end. Any other column is its own."""
    return leaf_values(pc.list_flatten(column)) if column.type.id in LIST_TYPES else column


def is_whole_numbers(kind: pa.DataType) -> bool:
    """Whether a type is of integers or flags, or of lists of them. numpy has no missing value for those."""
    return bool(pa.types.is_integer(leaf_type(kind)) or pa.types.is_boolean(leaf_type(kind)))


def is_vector(kind: pa.DataType) -> bool:
    """Whether a type is the struct in which Spark holds an ML vector."""
    return bool(
        pa.types.is_struct(kind) and [member.name for member in kind] == _VECTOR_MEMBERS and kind[0].type == pa.int8()
    )


def dense_vectors(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Turn ML vectors into lists of float64."""
    rows = []
    for vector in column:
        values = vector["values"].values.to_numpy() if vector.is_valid else None
        if values is not None and vector["type"].as_py() != _DENSE:
            sparse, values = values, np.zeros(vector["size"].as_py())
            values[vector["indices"].values.to_numpy()] = sparse
        rows.append(values)
    return pa.chunked_array([pa.array(rows, pa.list_(pa.float64()))])


def to_pandas(table: pa.Table, *, shaped: bool = True) -> Any:
    """Convert a table, with no integer rounded and ML vectors as arrays. If `shaped`, so are lists of lists."""
    own: dict[str, Any] = {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        if is_vector(column.type):
            own[name] = dense_vectors(column).to_numpy()
        elif would_round(column):
            own[name] = object_array(column.to_pylist())
        elif shaped and (rows := flat_rows(column)) and rows.shapes.shape[1] > 1:
            own[name] = object_array(rows.arrays())
    if own:
        table = pa.table(
            {name: pa.nulls(table.num_rows) if name in own else table[name] for name in table.column_names}
        )
    try:
        frame = table.to_pandas(use_threads=False)
    except pa.ArrowInvalid:  # Before version 2, pandas has time stamps only for the years 1677 to 2262.
        frame = table.to_pandas(use_threads=False, timestamp_as_object=True)
    for name, values in own.items():
        frame[name] = values
    return frame


def would_round(column: pa.ChunkedArray) -> bool:
    """Whether, at any depth, a column has nulls beside integers that a float cannot hold."""
    kind = column.type
    if pa.types.is_struct(kind):
        return any(map(would_round, column.flatten()))
    if pa.types.is_map(kind):
        return any(would_round(pa.chunked_array([part])) for each in column.chunks for part in (each.keys, each.items))
    if kind.id in LIST_TYPES:
        return would_round(pc.list_flatten(column))
    if not (column.null_count and pa.types.is_integer(kind)):
        return False
    return are_large(value or 0 for value in pc.min_max(column).as_py().values())


def are_large(values: Iterable[Any]) -> bool:
    """Whether any is an integer that a float cannot hold."""
    return any(isinstance(value, int | np.integer) and abs(int(value)) > _EXACT_FLOATS for value in values)


def object_array(values: Collection[Any]) -> np.ndarray:
    return np.fromiter(values, object, len(values))
