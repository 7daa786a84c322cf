"""Steps that choose a row's text and rewrite it."""

import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from petaudio.base.checks import require_choice, require_names
from petaudio.errors import OptionError, TransformError
from petaudio.transforms.fields import Field, Fields
from petaudio.transforms.piece import Piece
from petaudio.transforms.steps.base import BuiltinStep

TEXT = Field(np.str_, ())


@dataclass(frozen=True)
class PickText(BuiltinStep):
    """Take a row's text from one or more columns, passing over null and blank ones.

    Args:
        columns: A column's name, or a list of them. Each holds a text or a list of texts.
        into: The field to write, "text" by default.
        choose: "first", the default, takes the first text. "random" draws a column that has text, and then one of its
            texts, each with equal chances. "all" gives a list of them all.
        missing: What happens to a row with no text. "drop" leaves it out, and "empty" gives it "". "error", the
            default, gives "" too if some column is blank, and is an error of the row if all are null.

    Examples:
        >>> spec = petaudio.make_transform_spec([steps.LoadAudio(), steps.PickText(["title", "tags"])])
        >>> spec.apply(audio, 16000, title=" ", tags=["a tone", "a beep"])["text"]
        'a tone'
    """

    columns: str | Sequence[str]
    _: KW_ONLY
    into: str = "text"
    choose: str = "first"
    missing: str = "error"

    def __post_init__(self) -> None:
        object.__setattr__(self, "columns", require_names("columns", self.columns))
        if not self.columns:
            raise OptionError("PickText has no columns; name at least one")
        require_choice("choose", self.choose, ("first", "random", "all"))
        require_choice("missing", self.missing, ("error", "empty", "drop"))

    @property
    def drops_rows(self) -> bool:
        return self.missing == "drop"

    @property
    def accepts_nulls(self) -> bool:
        return self.missing != "error" or len(self.columns) > 1

    def needs(self) -> Collection[str]:
        return self.columns

    def describe(self, fields: Fields) -> Mapping[str, Field]:
        return {self.into: Field(np.str_, (None,)) if self.choose == "all" else TEXT}

    def run(self, piece: Piece) -> None:
        columns = list(map(piece.values, self.columns))
        if self.choose == "first" and set(map(type, columns[0])) == {str} and all(map(str.strip, columns[0])):
            piece.columns[self.into] = columns[0]
            return
        if all(map(_is_plain, columns)):
            found = [list(filter(None, row)) for row in zip(*map(_plain_texts, columns), strict=True)]
        else:
            found = piece.each(self._texts, *columns)
        if self.missing == "drop":
            piece.keep(list(map(bool, found)))
            found = list(filter(None, found))
        if self.choose == "first":
            piece.columns[self.into] = [row[0][0] if row else "" for row in found]
        else:
            piece.columns[self.into] = [self._choice(row, piece, number) for number, row in enumerate(found)]

    def _texts(self, *values: Any) -> list[list[str]]:
        """List the texts of each column that has any."""
        if self.missing == "error" and all(map(_is_null, values)):
            names = " or ".join(map(repr, self.columns))
            raise TransformError(f"there is no text in {names}; fill it in, or leave the row out")
        return list(filter(None, map(_texts, self.columns, values)))

    def _choice(self, found: list[list[str]], piece: Piece, row: int) -> str | list[str]:
        if self.choose == "all":
            return list(itertools.chain(*found))
        if piece.draws.largest or not found:
            return max(itertools.chain(*found), key=len, default="")
        texts = found[(random := piece.generator(row)).integers(len(found))]
        return texts[random.integers(len(texts))]


@dataclass(frozen=True)
class MapText(BuiltinStep):
    """Replace a row's text by what a function of yours makes of it.

    Args:
        function: A function from a text to a text. Several threads call it at once.
        field: The text to change, "text" by default. If it is a list of texts, each is changed.

    Examples:
        >>> spec = petaudio.make_transform_spec([steps.LoadAudio(), steps.MapText(str.upper)])
        >>> spec.apply(audio, 16000, text="a tone")["text"]
        'A TONE'
    """

    function: Callable[[str], str]
    _: KW_ONLY
    field: str = "text"

    calls_user_code = True

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise OptionError(f"text is rewritten by a function of one text, not by {self.function!r:.60}")

    def needs(self) -> Collection[str]:
        return (self.field,)

    def describe(self, fields: Fields) -> Mapping[str, Field]:
        return {self.field: fields.get(self.field, TEXT)}

    def run(self, piece: Piece) -> None:
        texts = piece.each(self._rewrite_all, piece.values(self.field))
        piece.columns[self.field] = texts

    def _rewrite_all(self, value: Any) -> str | list[str]:
        return list(map(self._rewrite, value)) if isinstance(value, list) else self._rewrite(value)

    def _rewrite(self, value: Any) -> str:
        if not isinstance(text := self.function(as_text(self.field, value)), str):
            raise TransformError(f"the function that rewrites {self.field!r} returned {text!r:.60}; return a str")
        return text


def as_text(name: str, value: Any) -> str:
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError as error:
            raise TransformError(f"{name!r} is not UTF-8 ({error}); store it as text") from error
    if not isinstance(value, str):
        raise TransformError(f"{name!r} is {value!r:.60} and not a text; correct it, or name another column")
    return str(value)


def _is_plain(column: Any) -> bool:
    """Whether every row has a text, or every row a list of nothing but texts."""
    kinds = set(map(type, column))
    return kinds == {str} or (kinds == {list} and set(map(type, itertools.chain(*column))) <= {str})


def _plain_texts(column: Any) -> list[list[str]]:
    return [list(filter(str.strip, [each] if type(each) is str else each)) for each in column]


def _texts(name: str, value: Any) -> list[str]:
    items = value if isinstance(value, list | tuple | np.ndarray) else (value,)
    return [text for item in items if not _is_null(item) and (text := as_text(name, item)).strip()]


def _is_null(value: Any) -> bool:
    return value is None or (isinstance(value, float | np.floating) and bool(np.isnan(value)))
