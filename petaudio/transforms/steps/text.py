"""Steps that choose a row's text and rewrite it."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from petaudio.base.checks import require_choice, require_names
from petaudio.errors import OptionError, TransformError
from petaudio.transforms.step import Row, RowContext, Step
from petaudio.transforms.transform import Field

TEXT = Field(np.str_, ())


@dataclass(frozen=True)
class PickText(Step):
    """Take a text from `columns`, each of which holds a text or a list of them. Null and blank ones are passed over.

    `choose` is "first", "all" (a list) or "random": a column, and then one of its texts, each with equal chances.
    Where there is none, `missing` says what happens: "drop" leaves the row out, "empty" gives no characters, and
    "error" does so too unless all the columns are null.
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

    def gives(self, known: Mapping[str, Field]) -> Mapping[str, Field]:
        return {self.into: Field(np.str_, (None,)) if self.choose == "all" else TEXT}

    def apply(self, row: Row, context: RowContext) -> bool:
        found = [texts for name in self.columns if (texts := _texts(name, row[name]))]
        if not found and self.missing == "drop":
            return False
        if not found and self.missing == "error" and all(_is_null(row[name]) for name in self.columns):
            names = " or ".join(map(repr, self.columns))
            raise TransformError(f"there is no text in {names}; fill it in, or leave the row out")
        if self.choose == "all":
            row[self.into] = [text for texts in found for text in texts]
        elif self.choose == "first" or not found:
            row[self.into] = found[0][0] if found else ""
        elif context.largest:
            row[self.into] = max((text for texts in found for text in texts), key=len)
        else:
            texts = found[context.random.integers(len(found))]
            row[self.into] = texts[context.random.integers(len(texts))]
        return True


@dataclass(frozen=True)
class MapText(Step):
    """Replace the text in `field`, or each of a list of texts, by `function(text)`."""

    function: Callable[[str], str]
    _: KW_ONLY
    field: str = "text"

    calls_user_code = True

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise OptionError(f"text is rewritten by a function of one text, not by {self.function!r:.60}")

    def needs(self) -> Collection[str]:
        return (self.field,)

    def gives(self, known: Mapping[str, Field]) -> Mapping[str, Field]:
        return {self.field: known.get(self.field, TEXT)}

    def apply(self, row: Row, context: RowContext) -> None:
        value = row[self.field]
        row[self.field] = list(map(self._rewrite, value)) if isinstance(value, list) else self._rewrite(value)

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


def _texts(name: str, value: Any) -> list[str]:
    if type(value) is list and all(type(item) is str for item in value):
        return list(filter(str.strip, value))
    items = value if isinstance(value, list | tuple | np.ndarray) else (value,)
    return [text for item in items if not _is_null(item) and (text := as_text(name, item)).strip()]


def _is_null(value: Any) -> bool:
    return value is None or (isinstance(value, float | np.floating) and bool(np.isnan(value)))
