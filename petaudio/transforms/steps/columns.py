"""Small steps on plain columns, which recipes and loaders add by themselves."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from petaudio.clips.moves import Relocator
from petaudio.dataset.columns import FRAMES, SAMPLE_RATE, URI, has_stored_audio, start_columns, start_seconds
from petaudio.errors import TransformError
from petaudio.transforms.piece import Piece
from petaudio.transforms.schema import NUMBER, Field, Schema
from petaudio.transforms.step import Memory, Step
from petaudio.transforms.steps.crops import excerpt_note
from petaudio.transforms.timed import entries_near, move_times


@dataclass
class DropEmpty(Step):
    """Leave out the rows whose `field` is 0."""

    field: str

    drops_rows = True
    memory = Memory()

    def bind(self, schema: Schema) -> None:
        self.reads = [self.field]

    def run(self, piece: Piece) -> None:
        piece.keep(np.asarray(piece.values(self.field)).tolist())


@dataclass
class WholeNumbers(Step):
    """Make `fields` int64, whether they were stored as other integers, as 49.0 or as text."""

    fields: tuple[str, ...]

    memory = Memory()

    def bind(self, schema: Schema) -> None:
        self.reads = self.fields
        present = ", ".join(schema.inputs.visible if schema.inputs else ())
        for name in self.fields:
            schema.advice[name] = f"the recipe takes it by that name, so add or rename a column (there are {present})"
            schema[name] = NUMBER

    def run(self, piece: Piece) -> None:
        for name in self.fields:
            values = piece.values(name)
            if not (isinstance(values, np.ndarray) and values.dtype.kind == "i"):
                values = piece.each(functools.partial(_whole_number, name), values)
            piece.columns[name] = np.asarray(values, np.int64)


@dataclass
class Constant(Step):
    """Give every row one more field, `into`, with one `value`, unless a function has written that field."""

    into: str
    value: str | int

    reads = ()
    memory = Memory()

    def bind(self, schema: Schema) -> None:
        if not isinstance(self.value, str):
            schema[self.into] = NUMBER

    def run(self, piece: Piece) -> None:
        piece.columns.setdefault(self.into, [self.value] * len(piece))
        piece.written[self.into] = None


@dataclass
class Relocate(Step):
    """Set `audio_uri` to where each row's audio is now."""

    relocator: Relocator
    columns: tuple[str, ...]

    memory = Memory()

    def bind(self, schema: Schema) -> None:
        self.reads = self.columns

    def run(self, piece: Piece) -> None:
        urls = piece.each(self._url, *(piece.values(name) for name in self.columns))
        piece.columns[URI] = urls

    def _url(self, *values: Any) -> str | None:
        row = dict(zip(self.columns, values, strict=True))
        return row[URI] and self.relocator.url_of(row)


@dataclass
class EndOfRecipe(Step):
    """Mark the place after which a function must not change the `finished` fields."""

    finished: frozenset[str]

    title = "recipe"
    reads = ()
    memory = Memory()

    def bind(self, schema: Schema) -> None:
        schema.finished = self.finished

    def run(self, piece: Piece) -> None:
        """Leave the rows as they are."""


@dataclass
class StartTimes(Step):
    """Count the timed columns' seconds from the start of the row's segment or window, and trim them to it.

    They follow the field `recording`, which a later step loads.
    """

    recording: str | None

    title = "timed"
    accepts_nulls = True
    memory = Memory()

    def bind(self, schema: Schema) -> None:
        self._start_columns = start_columns(schema.columns)
        self._length_columns = [FRAMES, SAMPLE_RATE] if has_stored_audio(schema.columns) else []
        self._timed = [name for name in schema.timed if name in schema]
        self.reads = [*self._timed, *self._start_columns, *self._length_columns]
        for name in self._timed:
            schema[name] = Field(shape=())

    def run(self, piece: Piece) -> None:
        offsets = start_seconds({name: np.asarray(piece.values(name), object) for name in self._start_columns})
        starts = np.broadcast_to(offsets, len(piece))
        stops = np.full(len(piece), np.inf)
        if self._length_columns:
            frames, rates = (np.asarray(piece.values(name), float) for name in self._length_columns)
            stops = np.nan_to_num(starts + frames / rates, nan=np.inf)
        near = self._drawn_span(piece, starts) or (starts, stops)
        for name in self._timed:
            if isinstance(piece.columns[name], pa.ChunkedArray):
                piece.columns[name] = entries_near(piece.columns[name], *near)
        move_times(piece, starts, stops)

    def _drawn_span(self, piece: Piece, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        """Give the seconds of each recording that will be read, if its crop has been drawn already."""
        note = excerpt_note(self.recording or "")
        if note not in piece.columns or not self._length_columns:
            return None
        excerpts = np.asarray(piece.columns[note])
        rates = np.asarray(piece.values(SAMPLE_RATE), float)
        first = starts + excerpts["first_frame"] / rates
        return first, first + excerpts["frames"] / rates


def _whole_number(name: str, value: Any) -> np.int64:
    try:
        number = float(value)
    except (TypeError, ValueError):
        number = np.nan
    if not number.is_integer():
        raise TransformError(f"{name} is {value}, where a whole number is needed; correct the value")
    return np.int64(number)
