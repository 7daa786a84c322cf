"""Fields inside a column's values, which options name as `audio.path` or `times.0`, and which become columns."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from petaudio.base.arrow import LIST_TYPES
from petaudio.base.checks import suggest
from petaudio.dataset.columns import has_stored_audio
from petaudio.errors import OptionError

_TIME = r"(\d+(?::\d\d)*(?:\.\d+)?)"
_TWO_TIMES = re.compile(rf"[\s\[(]*{_TIME}(?:\s*(?:[,;~]|-+>?)\s*|\s+){_TIME}[\s\])]*")


class InnerField(NamedTuple):
    """The field that `steps` lead to from a `column`. It is stored as the column `name`."""

    column: str
    steps: tuple[str, ...]
    name: str

    @property
    def dotted(self) -> str:
        return ".".join((self.column, *self.steps))

    def values(self, table: pa.Table) -> pa.ChunkedArray:
        values = table[self.column]
        for step in self.steps:
            values = _part(values, step)
        return values


def inner_fields(sample: pa.Table) -> list[InnerField]:
    """List the fields of all objects, and both parts of each value that is a pair of numbers."""
    fields = []
    is_converted = has_stored_audio(sample.column_names)  # Such rows have their fields as columns already.
    for column in sample.column_names:
        for steps in _paths(sample[column]):
            name = "_".join((column, *steps))
            while name in sample.column_names and not is_converted:
                name += "_"
            fields.append(InnerField(column, steps, name))
    return fields


def find_field(option: str, name: str, sample: pa.Table) -> InnerField | None:
    """Find the field that an option names. None if it names a column."""
    if name in sample.column_names:
        return None
    fields = {field.dotted: field for field in inner_fields(sample)}
    if name not in fields:
        raise OptionError(
            f"{option} names {name!r}, which is not a column; {suggest(name, [*sample.column_names, *fields])}"
        )
    return fields[name]


def with_column(table: pa.Table, name: str, values: pa.Array | pa.ChunkedArray) -> pa.Table:
    if name in table.column_names:
        return table.set_column(table.column_names.index(name), name, values)
    return table.append_column(name, values)


def _paths(values: pa.ChunkedArray) -> Iterator[tuple[str, ...]]:
    if pa.types.is_struct(values.type):
        for member, inner in zip(values.type, values.flatten(), strict=True):
            yield (member.name,)
            yield from ((member.name, *steps) for steps in _paths(inner))
    elif _holds_pairs(values):
        yield from (("0",), ("1",))


def _holds_pairs(values: pa.ChunkedArray) -> bool:
    present = values.drop_null()
    if values.type == pa.string():
        pairs = sum(bool(_TWO_TIMES.fullmatch(text)) for text in present.to_pylist())
    elif values.type.id in LIST_TYPES and not pa.types.is_nested(values.type.value_type):
        pairs = pc.list_value_length(present).to_pylist().count(2)
    else:
        return False
    return 2 * pairs > len(present)


def _part(values: pa.ChunkedArray, step: str) -> pa.ChunkedArray:
    if pa.types.is_struct(values.type):
        return values.flatten()[values.type.get_field_index(step)]
    if values.type != pa.string():
        items = [pair[int(step)] if pair and len(pair) == 2 else None for pair in values.to_pylist()]
        return pa.chunked_array([items], values.type.value_type)
    parts = []
    for text in values.to_pylist():
        match = _TWO_TIMES.fullmatch(text or "")
        parts.append(match[int(step) + 1] if match else text)  # What is no pair stays, so that its row is rejected.
    return pa.chunked_array([parts], pa.string())
