"""One Arrow type for each column of JSON records, whose values need not agree with each other.

No value is lost to a disagreement: integers widen to floats, numbers written as text join the other numbers,
and any other mixture becomes text.
"""

import itertools
import json
import math
import re
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

_MAX_DEPTH = 16
_MAX_STRUCT_FIELDS = 256
_EXACT_IN_FLOAT = 1 << 53
_NUMBER = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d+)?([eE][-+]?\d{1,2})?", re.ASCII)
_NONE = type(None)


@dataclass
class Seen:
    """The kinds of value met at one place in the records."""

    kinds: set[str] = field(default_factory=set)
    items: "Seen | None" = None
    fields: dict[str, "Seen"] = field(default_factory=dict)

    def add(self, values: list[Any], depth: int = 0) -> None:
        types = set(map(type, values)) - {_NONE}
        for kind in types:
            same: list[Any] = [value for value in values if type(value) is kind]
            if kind is str:
                self._add_text(same)
            elif kind is int:
                size = max(max(same), -min(same))
                self.kinds.add("int" if size <= _EXACT_IN_FLOAT else "long" if size < 1 << 63 else "text")
            elif kind is float:
                self.kinds.update("whole float" if _is_whole(x) else "nan" if math.isnan(x) else "float" for x in same)
            elif kind is bool:
                self.kinds.add("bool")
            elif depth >= _MAX_DEPTH:
                self.kinds.add("text")
            elif kind is list:
                self.kinds.add("list")
                self.items = self.items or Seen()
                self.items.add(list(itertools.chain.from_iterable(same)), depth + 1)
            else:
                self.kinds.add("object")
                self.add_fields(same, depth + 1)

    def add_fields(self, objects: list[dict[str, Any]], depth: int = 0) -> None:
        names = dict.fromkeys(itertools.chain(self.fields, *objects))
        if depth and (len(names) > _MAX_STRUCT_FIELDS or not all(map(is_storable, names))):
            self.kinds.add("text")
            return
        for name in names:
            self.fields.setdefault(name, Seen()).add([item.get(name) for item in objects], depth)

    def merge(self, other: "Seen") -> None:
        self.kinds |= other.kinds
        if other.items:
            self.items = self.items or Seen()
            self.items.merge(other.items)
        for name, seen in other.fields.items():
            self.fields.setdefault(name, Seen()).merge(seen)

    def arrow_type(self) -> pa.DataType:
        kinds = {"float" if kind == "nan" else kind for kind in self.kinds}
        if kinds == {"bool"}:
            return pa.bool_()
        if kinds == {"list"} and self.items:
            return pa.list_(self.items.arrow_type())
        if kinds == {"object"} and self.fields:
            return pa.struct([(name, seen.arrow_type()) for name, seen in self.fields.items()])
        if kinds & {"int", "long"} and kinds <= {"int", "long", "whole float", "whole text"}:
            return pa.int64()
        if kinds & {"int", "float", "whole float"} and kinds <= {
            "int",
            "float",
            "whole float",
            "whole text",
            "number text",
        }:
            return pa.float64()
        return pa.string()

    @property
    def has_numbers(self) -> bool:
        return not self.kinds <= {"text", "bool", "list", "object"}

    def number_type(self) -> pa.DataType:
        """The type for a column that is known to hold numbers, as a rule whole ones. Among those, NaN is null."""
        return pa.float64() if self.kinds & {"float", "number text"} else pa.int64()

    def _add_text(self, texts: list[str]) -> None:
        for text in filter(_NUMBER.fullmatch, texts) if "text" in self.kinds else texts:
            if not _NUMBER.fullmatch(text):
                self.kinds.add("text")
            else:
                self.kinds.add("whole text" if _is_whole(float(text)) else "number text")


def _is_whole(number: float) -> bool:
    return number.is_integer() and abs(number) <= _EXACT_IN_FLOAT


def is_storable(text: str) -> bool:
    """False for text with bytes that were not valid in the file's encoding, or with half a surrogate pair."""
    return text.isascii() or not any("\ud800" <= character <= "\udfff" for character in text)


def to_array(values: list[Any], kind: pa.DataType) -> pa.Array:
    """Raises ValueError if some value cannot be given the type."""
    try:
        if not _needs_conforming(values, kind):
            return pa.array(values, kind)
        return pa.array([_conform(value, kind) for value in values], kind)
    except (pa.ArrowException, OverflowError, TypeError) as error:
        raise ValueError(str(error)) from error


def _needs_conforming(values: list[Any], kind: pa.DataType) -> bool:
    if pa.types.is_list(kind):
        return _needs_conforming(list(itertools.chain.from_iterable(filter(None, values))), kind.value_type)
    natural = {pa.string(): str, pa.int64(): int, pa.float64(): float, pa.bool_(): bool}.get(kind)
    return not set(map(type, values)) <= {natural, _NONE}


def _conform(value: Any, kind: pa.DataType) -> Any:
    if value is None or kind == pa.bool_():
        return value
    if kind == pa.string():
        return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    if pa.types.is_list(kind):
        return [_conform(item, kind.value_type) for item in value]
    if pa.types.is_struct(kind):
        return {member.name: _conform(value.get(member.name), member.type) for member in kind}
    if isinstance(value, bool) or (isinstance(value, str) and not value.isascii()):
        raise ValueError("not a number")
    if kind == pa.float64():
        return float(value)
    if isinstance(value, int):
        return value
    if math.isnan(number := float(value)):
        return None
    if not _is_whole(number):
        raise ValueError("not a whole number")
    return int(number)
