"""Steps that choose a row's text and rewrite it."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from petaudio.base.checks import require_choice, require_names
from petaudio.errors import OptionError, TransformError
from petaudio.transforms.piece import Piece
from petaudio.transforms.schema import TEXT, Field, Schema
from petaudio.transforms.step import Memory, Step


@dataclass
class PickText(Step):
    """Take a row's text from one or more columns, passing over null and blank ones.

    Args:
        columns: A column's name, or a list of them. Each holds a text or a list of texts.
        into: The field to write, "text" by default.
        choose: "first", the default, takes the first text. "random" draws a column that has text, and then one of its
            texts, each with equal chances. "all" gives a list of them all. With `training=False`, "random" takes the
            first.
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

    memory = Memory()

    def __post_init__(self) -> None:
        self.columns = require_names("columns", self.columns)
        if not self.columns:
            raise OptionError("PickText has no columns; name at least one")
        require_choice("choose", self.choose, ("first", "random", "all"))
        require_choice("missing", self.missing, ("error", "empty", "drop"))
        self.drops_rows = self.missing == "drop"

    def bind(self, schema: Schema) -> None:
        self.reads = self.columns
        self.accepts_nulls = self.missing != "error" or len(self.columns) > 1
        if self.choose == "random" and schema.training is False:
            self.choose = "first"
        source = next((name for name in self.columns if name in schema.transcripts), self.columns[0])
        schema.derive(self.into, Field(np.str_, (None,)) if self.choose == "all" else TEXT, source)

    def run(self, piece: Piece) -> None:
        columns = [piece.values(name) for name in self.columns]
        if self.choose == "first" and all(type(text) is str and text.strip() for text in columns[0]):
            piece.columns[self.into] = columns[0]
            return
        found = piece.each(self._texts, *columns)
        if self.missing == "drop":
            piece.keep([bool(row) for row in found])
            found = [row for row in found if row]
        piece.columns[self.into] = [self._choice(row, piece, number) for number, row in enumerate(found)]

    def _texts(self, *values: Any) -> list[list[str]]:
        """List the texts of each column that has any."""
        if self.missing == "error" and all(map(_is_null, values)):
            names = " or ".join(map(repr, self.columns))
            raise TransformError(
                f"there is no text in {names}; fill it in, leave the row out with filters or on_error='skip', or "
                "give the recipe asr text_column=False to load audio alone"
            )
        found = [_texts(name, value) for name, value in zip(self.columns, values, strict=True)]
        return [texts for texts in found if texts]

    def _choice(self, found: list[list[str]], piece: Piece, row: int) -> str | list[str]:
        if self.choose == "first":
            return found[0][0] if found else ""
        if self.choose == "all":
            return list(itertools.chain(*found))
        if piece.draws.largest or not found:
            return max(itertools.chain(*found), key=len, default="")
        random = piece.generator(row)
        texts = found[random.integers(len(found))]
        return texts[random.integers(len(texts))]


@dataclass(kw_only=True)
class RecipeText(PickText):
    """Take a recipe's text from the `named` columns, or else from the first of `columns` that the data has.

    Any `preferred` columns come before that one. If the text is `optional` and the data has none, this does nothing.
    """

    named: str | Sequence[str] | None
    preferred: tuple[str, ...] = ()
    optional: bool = False
    is_transcript: bool = True

    title = "PickText"

    def bind(self, schema: Schema) -> None:
        if self.named is not None:
            self.columns = require_names("text_column", self.named)
        elif schema.inputs:
            found = [name for name in self.columns if name in schema]
            present = ", ".join(dict.fromkeys([*schema.inputs.visible, *schema.fields]))
            schema.advice[self.into] = (
                f"nor is any of {', '.join(self.columns)}, so set text_column to one of {present}"
            )
            self.columns = list(dict.fromkeys([*(name for name in self.preferred if name in schema), *found[:1]]))
            if not self.columns and self.optional:
                self.reads = ()
                return
            self.columns = self.columns or [self.into]
        super().bind(schema)
        if self.is_transcript:
            schema.transcripts.add(self.into)
        else:
            schema.transcripts.discard(self.into)

    def run(self, piece: Piece) -> None:
        if self.columns:
            super().run(piece)


@dataclass
class MapText(Step):
    """Replace a row's text by what a function of yours makes of it.

    On either side of a recipe, it changes the text that the recipe has chosen, before that is tokenised.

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

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise OptionError(f"text is rewritten by a function of one text, not by {self.function!r:.60}")

    def bind(self, schema: Schema) -> None:
        self.reads = [self.field]
        schema[self.field] = schema.fields.get(self.field, TEXT)

    def run(self, piece: Piece) -> None:
        texts = piece.each(self._rewrite_all, piece.values(self.field))
        piece.columns[self.field] = texts

    def _rewrite_all(self, value: Any) -> str | list[str]:
        return list(map(self._rewrite, value)) if isinstance(value, list) else self._rewrite(value)

    def _rewrite(self, value: Any) -> str:
        text = self.function(as_text(self.field, value))
        if not isinstance(text, str):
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
    items = value if isinstance(value, list | tuple | np.ndarray) else (value,)
    texts = [
        item if type(item) is str else as_text(name, item) for item in items if type(item) is str or not _is_null(item)
    ]
    return [text for text in texts if text.strip()]


def _is_null(value: Any) -> bool:
    return value is None or (isinstance(value, float | np.floating) and bool(np.isnan(value)))
