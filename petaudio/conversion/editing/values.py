"""Putting an update's values into a column's type with none changed, and comparing them with the old ones."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from petaudio.base.arrow import LIST_TYPES
from petaudio.base.maps import as_pylist
from petaudio.errors import ConversionError
from petaudio.sources.tables.memory import portable_type


def fitted_column(column: pa.ChunkedArray, field: pa.Field) -> pa.ChunkedArray:
    """Cast a column of an update's table to the type of `field`, or refuse it if a value would change."""
    try:
        return pa.chunked_array([_cast_exactly(chunk, field.type) for chunk in column.chunks], field.type)
    except pa.ArrowException as error:
        raise ConversionError(
            f"the table's column {field.name!r} is {column.type}, and the dataset's is {field.type} ({error}); "
            "cast it to that type, or give the values another name, which adds a column"
        ) from None


def are_comparable(first: pa.DataType, second: pa.DataType) -> bool:
    """Whether two types hold the same kind of single value, such as numbers or text."""
    return _family(first) == _family(second)


def first_difference(old: pa.ChunkedArray, new: pa.ChunkedArray) -> int | None:
    """Find the first row in which two columns of one type differ. Null equals NaN, as pandas makes one of the other."""
    if old.equals(new):
        return None
    pairs = enumerate(zip(old.to_pylist(), new.to_pylist(), strict=True))
    return next((row for row, (was, now) in pairs if was != now and not (_is_missing(was) and _is_missing(now))), None)


def _is_missing(value: Any) -> bool:
    return value is None or value != value


def _family(kind: pa.DataType) -> str:
    kind = portable_type(kind)
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        return "number"
    if pa.types.is_timestamp(kind):
        return "instant" if kind.tz else "local time"
    if pa.types.is_fixed_size_binary(kind):
        return "binary"
    return str(kind).partition("[")[0].rstrip("0123456789")  # Dates, times and durations, whatever their unit.


def _cast_exactly(values: pa.Array, wanted: pa.DataType) -> pa.Array:
    if values.type == wanted:
        return values
    if values.null_count == len(values):
        return pa.nulls(len(values), wanted)
    if pa.types.is_dictionary(values.type):
        return _cast_exactly(values.dictionary_decode(), wanted)
    if values.type.id in LIST_TYPES and wanted.id in LIST_TYPES:
        return _cast_lists(values, wanted)
    if pa.types.is_map(wanted) and (pa.types.is_map(values.type) or values.type.id in LIST_TYPES):
        return _cast_maps(values, wanted)
    if pa.types.is_struct(values.type) and pa.types.is_struct(wanted):
        return _cast_structs(values, wanted)
    if not are_comparable(values.type, wanted):
        raise pa.ArrowInvalid(f"{values.drop_null()[0].as_py()!r:.60} is another kind of value")
    if pa.types.is_float16(values.type) or pa.types.is_float16(wanted):  # Arrow 14 casts nothing to or from these.
        return _cast_halves(values, wanted)
    cast = values.cast(wanted)
    if _family(wanted) == "number":  # Arrow rounds to a narrower float without a word.
        changed = pc.and_(pc.not_equal(cast.cast(values.type), values), pc.equal(values, values))
        if pc.any(changed).as_py():
            raise pa.ArrowInvalid(f"{values.filter(changed)[0].as_py()!r} would be rounded")
    return cast


def _cast_halves(values: pa.Array, wanted: pa.DataType) -> pa.Array:
    absent = values.is_null().to_numpy(zero_copy_only=False)
    numbers = values.to_numpy(zero_copy_only=False).astype(np.float64)
    if not pa.types.is_float16(wanted):
        return _cast_exactly(pa.array(numbers, mask=absent), wanted)
    with np.errstate(over="ignore"):
        halves = numbers.astype(np.float16)
    rounded = numbers[(halves != numbers) & ~np.isnan(numbers)]
    if len(rounded):
        raise pa.ArrowInvalid(f"{float(rounded[0])!r} would be rounded")
    return pa.array(halves, mask=absent)


def _cast_lists(values: pa.Array, wanted: pa.DataType) -> pa.Array:
    lengths = pc.list_value_length(values).fill_null(0).to_numpy()
    offsets = pa.array(np.concatenate([[0], np.cumsum(lengths)]), pa.int32())
    items = _cast_exactly(values.flatten(), wanted.value_type)
    lists = pa.ListArray.from_arrays(offsets, items, mask=values.is_null())
    if pa.types.is_fixed_size_list(wanted):  # Arrow 14 has no cast to these.
        return pa.array(lists.to_pylist(), wanted)
    return lists.cast(wanted)


def _cast_maps(values: pa.Array, wanted: pa.DataType) -> pa.Array:
    """Cast maps, or the lists of pairs that pandas has made of them."""
    try:
        given = as_pylist(values.to_pylist(), wanted)
    except (AttributeError, TypeError, ValueError) as error:
        raise pa.ArrowInvalid(str(error)) from None
    cast = pa.array(given, wanted)
    for before, after in zip(given, cast.to_pylist(), strict=True):
        if before != after and repr(before) != repr(after):  # NaN equals nothing.
            raise pa.ArrowInvalid(f"{before!r:.60} would be changed")
    return cast


def _cast_structs(values: pa.Array, wanted: pa.DataType) -> pa.Array:
    given = dict(zip((member.name for member in values.type), values.flatten(), strict=True))
    if given.keys() != {member.name for member in wanted}:
        raise pa.ArrowInvalid("their members have other names")
    members = [_cast_exactly(given[member.name], member.type) for member in wanted]
    return pa.StructArray.from_arrays(members, fields=list(wanted), mask=values.is_null())
