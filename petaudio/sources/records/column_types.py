"""One Arrow type for each column of records, whose values need not agree with each other.

No value is lost to a disagreement: integers widen to floats, numbers written as text join the other numbers,
"n/a" among numbers is null, and any other mixture becomes text.
"""

import itertools
import json
import math
import re
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from petaudio.clips.audio_column import MEMBER, PACKED_MEMBER
from petaudio.sources.records.shards import Member

_MAX_DEPTH = 16
_MAX_STRUCT_FIELDS = 256
_EXACT_IN_FLOAT = 1 << 53
_NUMBER = re.compile(r" *-?(0|[1-9]\d{0,14})(\.\d+)?([eE][-+]?\d{1,2})? *", re.ASCII)
_WITH_COMMA = re.compile(r" *-?(0|[1-9]\d{0,14}),\d+ *", re.ASCII)
_THOUSANDS = re.compile(r" *-?[1-9]\d{0,2},\d{3} *", re.ASCII)
_GROUPED = re.compile(r" *[1-9]\d{0,2}\.\d{3} *", re.ASCII)
_BLANKS = frozenset(("", "-", "na", "n/a", "#n/a", "nan", "null", "none"))
_FLAGS = {"true": True, "false": False}
_NONE = type(None)
_WHOLE = {"int", "long", "whole float", "whole text"}
_FRACTIONS = {"float", "number text", "comma text"}


@dataclass
class Seen:
    """The kinds of value met at one place in the records.

    `separators` are those of the delimited files among them, where every value is text. `grouped` is a number such
    as 1.600, whose point may part thousands, and `has_fractions` tells whether some number's point cannot.
    """

    kinds: set[str] = field(default_factory=set)
    items: "Seen | None" = None
    fields: dict[str, "Seen"] = field(default_factory=dict)
    separators: set[str] = field(default_factory=set)
    grouped: str | None = None
    has_fractions: bool = False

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
            elif kind in (bool, bytes):
                self.kinds.add(kind.__name__)
            elif kind is Member:
                self.kinds.update("member" if member.bytes is None else "packed member" for member in same)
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
        names = dict.fromkeys(itertools.chain(*objects))
        if depth and (len({*self.fields, *names}) > _MAX_STRUCT_FIELDS or not all(map(is_storable, names))):
            self.kinds.add("text")
            return
        for name in names:
            self.fields.setdefault(name, Seen()).add([item.get(name) for item in objects], depth)

    def merge(self, other: "Seen") -> None:
        self.kinds |= other.kinds
        self.separators |= other.separators
        self.grouped = self.grouped or other.grouped
        self.has_fractions = self.has_fractions or other.has_fractions
        if other.items:
            self.items = self.items or Seen()
            self.items.merge(other.items)
        for name, seen in other.fields.items():
            self.fields.setdefault(name, Seen()).merge(seen)

    def arrow_type(self) -> pa.DataType:
        kinds = {"float" if kind == "nan" else kind for kind in self.kinds} - {"blank"}
        if kinds & {"member", "packed member"}:
            return PACKED_MEMBER if "packed member" in kinds else MEMBER
        if "bytes" in kinds:
            return pa.binary()
        if kinds and kinds <= {"bool", "flag"} and ("bool" in kinds or self.separators):
            return pa.bool_()
        if kinds == {"list"} and self.items:
            return pa.list_(self.items.arrow_type())
        if kinds == {"object"} and self.fields:
            return pa.struct([(name, seen.arrow_type()) for name, seen in self.fields.items()])
        if (kinds & {"int", "long"} or (kinds and self.separators)) and kinds <= _WHOLE:
            return pa.int64()
        fractions = kinds & {"int", "float", "whole float"} or self.separators
        commas = "comma text" not in kinds or ";" in self.separators  # Else "1,5" may be a list.
        return pa.float64() if fractions and commas and self.only_numbers and "long" not in kinds else pa.string()

    @property
    def has_numbers(self) -> bool:
        return bool(self.kinds & {*_WHOLE, *_FRACTIONS, "nan"}) and not self._ambiguous

    @property
    def only_numbers(self) -> bool:
        return self.has_numbers and self.kinds <= {*_WHOLE, *_FRACTIONS, "nan", "blank", "thousands"}

    @property
    def _ambiguous(self) -> bool:
        """Whether a value such as 1,234 is in doubt. It is a decimal only beside one that must be, such as 1,5."""
        return "thousands" in self.kinds and ("comma text" not in self.kinds or "number text" in self.kinds)

    def number_type(self) -> pa.DataType:
        """Choose the type for a column that is known to hold numbers, as a rule whole ones.

        Among those, NaN is null.
        """
        return pa.float64() if self.kinds & _FRACTIONS else pa.int64()

    def _add_text(self, texts: list[str]) -> None:
        distinct = set(texts)
        numbers = set(filter(_NUMBER.fullmatch, distinct))
        self.kinds.update("whole text" if _is_whole(float(text)) else "number text" for text in numbers)
        for text in () if self.has_fractions else sorted(text for text in numbers if "." in text):
            if not _GROUPED.fullmatch(text):
                self.has_fractions = True
                break
            self.grouped = self.grouped or text.strip()
        for text in () if "text" in self.kinds else distinct - numbers:
            if _WITH_COMMA.fullmatch(text):
                self.kinds.add("thousands" if _THOUSANDS.fullmatch(text) else "comma text")
            else:
                self.kinds.add("blank" if is_blank(text) else "flag" if text.strip().lower() in _FLAGS else "text")


def is_blank(text: str) -> bool:
    """Whether a text stands for no value, as "n/a" does."""
    return text.strip().lower() in _BLANKS


def _is_whole(number: float) -> bool:
    return number.is_integer() and abs(number) <= _EXACT_IN_FLOAT


def is_storable(text: str) -> bool:
    """Whether text is free of bytes that were not valid in the file's encoding, and of halves of surrogate pairs."""
    return text.isascii() or not any("\ud800" <= character <= "\udfff" for character in text)


def to_array(values: list[Any], kind: pa.DataType) -> pa.Array:
    """Make an Arrow array of one type. Raises ValueError if some value cannot be given the type."""
    try:
        if not _needs_conforming(values, kind):
            return pa.array(values, kind)
        return pa.array([_conform(value, kind) for value in values], kind)
    except (pa.ArrowException, OverflowError, TypeError) as error:
        raise ValueError(str(error)) from error


def _needs_conforming(values: list[Any], kind: pa.DataType) -> bool:
    if pa.types.is_list(kind):
        if not set(map(type, values)) <= {list, _NONE}:
            return True
        return _needs_conforming(list(itertools.chain.from_iterable(filter(None, values))), kind.value_type)
    natural = {pa.string(): str, pa.int64(): int, pa.float64(): float, pa.bool_(): bool, pa.binary(): bytes}.get(kind)
    return not set(map(type, values)) <= {natural, _NONE}


def _conform(value: Any, kind: pa.DataType) -> Any:
    if value is None:
        return None
    if kind in (pa.string(), pa.binary()):
        return value if isinstance(value, str | bytes) else json.dumps(value, ensure_ascii=False)
    if kind in (MEMBER, PACKED_MEMBER):
        return value._asdict() if isinstance(value, Member) else {"path": _conform(value, pa.string())}
    if isinstance(value, str) and is_blank(value):
        return None
    if kind == pa.bool_():
        return _FLAGS[value.strip().lower()] if isinstance(value, str) else value
    if pa.types.is_list(kind):
        return [_conform(item, kind.value_type) for item in value]
    if pa.types.is_struct(kind):
        return {member.name: _conform(value.get(member.name), member.type) for member in kind}
    if isinstance(value, bool) or (isinstance(value, str) and not value.isascii()):
        raise ValueError("not a number")
    if isinstance(value, int) and kind == pa.int64():
        return value
    number = float(value.replace(",", ".") if isinstance(value, str) else value)
    if kind == pa.float64():
        return number
    if math.isnan(number):
        return None
    if not _is_whole(number):
        raise ValueError("not a whole number")
    return int(number)
