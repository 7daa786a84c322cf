"""Small steps on plain columns, which recipes and loaders add by themselves."""

import functools
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from petaudio.clips.moves import Relocator
from petaudio.dataset.columns import URI
from petaudio.errors import TransformError
from petaudio.transforms.fields import Field, Fields
from petaudio.transforms.piece import Piece
from petaudio.transforms.steps.base import BuiltinStep


@dataclass(frozen=True)
class DropEmpty(BuiltinStep):
    """Leave out the rows whose field `lengths` is 0."""

    lengths: str

    drops_rows = True

    def needs(self) -> Collection[str]:
        return (self.lengths,)

    def run(self, piece: Piece) -> None:
        piece.keep(np.asarray(piece.values(self.lengths)).tolist())


@dataclass(frozen=True)
class WholeNumbers(BuiltinStep):
    """Make `fields` int64, whether they were stored as other integers, as 49.0 or as text."""

    fields: tuple[str, ...]

    def needs(self) -> Collection[str]:
        return self.fields

    def advice_on_missing(self, name: str, present: Collection[str]) -> str:
        remedy = f"the recipe takes it by that name, so add or rename a column (there are {', '.join(present)})"
        return remedy if name in self.fields else ""

    def describe(self, fields: Fields) -> Mapping[str, Field]:
        return dict.fromkeys(self.fields, Field(np.int64, ()))

    def run(self, piece: Piece) -> None:
        for name in self.fields:
            values = piece.values(name)
            if not (isinstance(values, np.ndarray) and values.dtype.kind == "i"):
                values = piece.each(functools.partial(_whole_number, name), values)
            piece.columns[name] = np.asarray(values, np.int64)


@dataclass(frozen=True)
class Constant(BuiltinStep):
    """Give every row one more field, `into`, with one `value`, unless a function has written that field."""

    into: str
    value: str | int

    def needs(self) -> Collection[str]:
        return ()

    def describe(self, fields: Fields) -> Mapping[str, Field]:
        return {} if isinstance(self.value, str) else {self.into: Field(np.int64, ())}

    def run(self, piece: Piece) -> None:
        piece.columns.setdefault(self.into, [self.value] * len(piece))
        piece.written[self.into] = None


@dataclass(frozen=True)
class Relocate(BuiltinStep):
    """Set `audio_uri` to where each row's audio is now."""

    relocator: Relocator
    columns: tuple[str, ...]

    accepts_nulls = True

    @property
    def runs_ahead(self) -> bool:
        return not self.relocator.locator  # That looks for every file.

    def needs(self) -> Collection[str]:
        return self.columns

    def run(self, piece: Piece) -> None:
        urls = piece.each(self._url, *map(piece.values, self.columns))
        piece.columns[URI] = urls

    def _url(self, *values: Any) -> str | None:
        row = dict(zip(self.columns, values, strict=True))
        return row[URI] and self.relocator.url_of(row)


def _whole_number(name: str, value: Any) -> np.int64:
    try:
        number = float(value)
    except (TypeError, ValueError):
        number = np.nan
    if not number.is_integer():
        raise TransformError(f"{name} is {value}, where a whole number is needed; correct the value")
    return np.int64(number)
