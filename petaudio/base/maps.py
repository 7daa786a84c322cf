"""Columns with maps, which Python and pandas hold as lists of pairs, and whose type Arrow does not infer."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa


def has_map(kind: pa.DataType) -> bool:
    return bool(pa.types.is_map(kind)) or any(has_map(kind.field(number).type) for number in range(kind.num_fields))


def as_pylist(values: Iterable[Any], kind: pa.DataType) -> list[Any]:
    """Give values as `to_pylist` would for a type. On their way, pairs may have become arrays, and integers floats."""
    return [_plain(value, kind) for value in values]


def inferred_type(values: list[Any]) -> pa.DataType:
    """Infer a type as Arrow does. Where that fails, lists of pairs are maps."""
    try:
        return pa.array(values, from_pandas=True).type
    except pa.ArrowException:
        present = [value for value in values if isinstance(value, list | np.ndarray | dict)]
        structs = [value for value in present if isinstance(value, dict)]
        if structs and len(structs) == len(present):
            names = dict.fromkeys(name for value in structs for name in value)
            return pa.struct([(name, inferred_type([value.get(name) for value in structs])) for name in names])
        if not present or any(value is not None and not isinstance(value, list | np.ndarray) for value in values):
            raise
        items = [item for value in present for item in value]
        if not all(isinstance(item, tuple) and len(item) == 2 for item in items):
            return pa.list_(inferred_type(items))
        return pa.map_(inferred_type([key for key, _ in items]), inferred_type([each for _, each in items]))


def _plain(value: Any, kind: pa.DataType) -> Any:
    value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    if value is None or (isinstance(value, float) and np.isnan(value) and not pa.types.is_floating(kind)):
        return None
    if pa.types.is_map(kind):
        pairs = value.items() if isinstance(value, Mapping) else value
        return [(_plain(key, kind.key_type), _plain(each, kind.item_type)) for key, each in pairs]
    if pa.types.is_list(kind):
        return as_pylist(value, kind.value_type)
    if pa.types.is_struct(kind):
        if not value.keys() <= {member.name for member in kind}:
            raise ValueError(f"{value!r:.60} has other members than {kind}")
        return {member.name: _plain(value.get(member.name), member.type) for member in kind}
    if pa.types.is_integer(kind) and isinstance(value, float):
        if not value.is_integer():
            raise ValueError(f"{value} is not a whole number")
        return int(value)
    return float(value) if pa.types.is_floating(kind) and isinstance(value, int) else value
