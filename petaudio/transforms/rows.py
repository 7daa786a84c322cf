"""Going between the two forms of a step: `apply` on one row, and `run` on a piece."""

import contextvars
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from petaudio.audio.arrays import Arrays, Shapes
from petaudio.dataset.columns import ENCODED, is_bookkeeping
from petaudio.errors import OptionError, TransformError
from petaudio.transforms.piece import NOT_SET, NOTE, Column, Draws, Piece, Timing, timing_note, with_timings
from petaudio.transforms.schema import UNKNOWN, Field, Schema
from petaudio.transforms.timed import Entries, moved
from petaudio.transforms.values import from_python, from_sequence

_PROBE_STRIDE = 61


class _Value(NamedTuple):
    """One row's value in a field, and its timing. `field` is its type, if a wrapped step declared it."""

    array: Any
    timing: Timing = Timing()
    field: Field | None = None


class Row(dict[str, Any]):
    """The fields of one row by name, as `Map` and a step's method `apply` get them.

    It is a dict, and `row | changes` is a `Row` too.

    Examples:
        >>> seconds = steps.Map(lambda row: {"seconds": len(row["audio"]) / row.sample_rate()})
        >>> float(petaudio.make_transform_spec(["asr", seconds], sample_rate=8000).apply(audio, 16000)["seconds"])
        1.0
    """

    def __init__(self, values: Mapping[str, Any], schema: Schema, largest: bool = False) -> None:
        super().__init__(values)
        self._schema = schema
        self._largest = largest
        self._given: dict[str, _Value] = {}
        self._made: dict[int, _Value] = {}  # By the arrays that wrapped steps have returned.
        self._moved: set[str] = set()  # The fields that the step has been seen to move in time.

    def __or__(self, changes: Mapping[str, Any]) -> "Row":  # type: ignore[override]
        return self._with_values({**self, **changes})

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)

    def sample_rate(self, field: str = "audio") -> float:
        """Give the rate in Hz that a waveform has at this step, or the frames in a second of features."""
        rate = self._described(field, self.get(field)).timing.rate
        if rate is None:
            raise OptionError(f"the sample rate of {field!r} is not known, since no step has loaded or made it")
        return rate

    def moved_times(self, start: float = 0.0, stop: float = math.inf, stretch: float = 1.0) -> dict[str, Entries]:
        """Give the timed columns for audio that is cut to the seconds from `start` to `stop`, and then stretched.

        A step that moves the audio in time returns these beside it. A negative `start` delays the audio.
        """
        if self._schema.recording and (start or stretch != 1):
            self._moved.add(self._schema.recording)
        return {name: moved(name, self[name], start, stop, stretch) for name in self._schema.timed if name in self}

    def _with_values(self, values: Mapping[str, Any]) -> "Row":
        row = Row(values, self._schema, self._largest)
        row._given = self._given
        row._made = self._made
        row._moved = self._moved
        return row

    def _described(self, name: str, value: Any) -> _Value:
        """Tell the timing of an array that is, or is to be, a field's value."""
        if id(value) in self._made:
            return self._made[id(value)]
        given = self._given.get(name)
        if given is None or not isinstance(value, np.ndarray) or not value.ndim:
            return _Value(value)
        if given.array.ndim > 1 and self._schema.sources.get(name):
            # Features with other frames may have been subsampled, which changes their rate, or cut, which does not.
            axis = self._schema.fields.get(name, UNKNOWN).time_axis
            if axis is not None and given.array.shape[axis] not in value.shape:
                return _Value(value)
        if value.shape[-1] == given.array.shape[-1]:
            return _Value(value, given.timing)
        rate, _, valid = given.timing
        return _Value(value, Timing(rate, False, None if valid is None or value.ndim > 1 else min(valid, len(value))))


# The row that this thread's step is working on. A step may hand a plain copy of it to one that it wraps.
_CURRENT: contextvars.ContextVar[Row | None] = contextvars.ContextVar("row", default=None)


def call_on_rows(piece: Piece, function: Callable[[Row, int], Any], rows: list[Row]) -> list[Any]:
    """Call a function with each of a piece's rows and its number, as `Piece.each` does."""

    def call(row: Row, number: int) -> Any:
        before = _CURRENT.set(row)
        try:
            return function(row, number)
        except KeyError as error:
            _explain_missing(error, row)
            raise
        except AttributeError as error:
            if type(error.obj) is dict and hasattr(Row, error.name or ""):
                raise OptionError(
                    f"a step calls {error.name}() on a plain dict; hand it `row | changes`, which is still a Row"
                ) from error
            raise
        finally:
            _CURRENT.reset(before)

    return piece.each(call, rows, range(len(rows)))


def rows_of(piece: Piece) -> list[Row]:
    rows = [Row({}, piece.schema.before, piece.draws.largest) for _ in range(len(piece))]
    for name in [name for name in piece.columns if not name.startswith(NOTE)]:
        values = piece.values(name)
        for row, value in zip(rows, values, strict=True):
            if value is not NOT_SET:
                row[name] = value
        for row, value, timing in zip(rows, values, piece.timings(name) or (), strict=False):
            if isinstance(value, np.ndarray):
                row._given[name] = _Value(value, timing)
    return rows


class Watch:
    """A field that a recipe has finished with, as a function is given it."""

    def __init__(self, name: str, value: Any) -> None:
        self._name = name
        self._value = value
        self._probe = self._probed()

    def require_unchanged(self, returned: Mapping[str, Any], title: str) -> None:
        value = returned.get(self._name, self._value)
        if self._probed() != self._probe or not (value is self._value or self._equals(from_python(value))):
            raise OptionError(
                f"{title} changes {self._name!r} after the recipe has made features or tokens of it, so they miss the "
                "change; set before_features=True on the step to run it before them, or False if that is what you want"
            )

    def _probed(self) -> bytes:
        """Take a few values, in which a change in place shows. A whole copy would slow every function down."""
        return self._value[..., ::_PROBE_STRIDE].tobytes() if isinstance(self._value, np.ndarray) else b""

    def _equals(self, value: Any) -> bool:
        if isinstance(value, np.ndarray) or isinstance(self._value, np.ndarray):
            return type(value) is type(self._value) and np.array_equal(value, self._value, equal_nan=True)
        return bool(value == self._value)


class RowResults:
    """The fields that a function returns for the rows of a piece, one row after another.

    A field with `planned` shapes is written straight into its memory. Any other is kept until all rows have come.
    """

    def __init__(self, piece: Piece, planned: Mapping[str, Shapes], title: str) -> None:
        self._piece = piece
        self._title = title
        self._rooms = {name: piece.allocate(name, shapes) for name, shapes in planned.items()}
        self._changed: set[str] = set()
        self._places = {name: room.rows() for name, room in self._rooms.items()}

    def take(self, row: Row, number: int, result: Mapping[str, Any]) -> dict[str, _Value]:
        """Take one row's fields, and return each with its timing. The function may then use their memory again."""
        fields = {name: from_python(value) for name, value in result.items()}
        self._require_moved_times(row, fields)
        if row._moved:
            self._require_nothing_left_behind(row, fields)
        taken = {}
        for name, value in fields.items():
            described = row._described(name, value)
            is_as_given = name in row._given and value is row._given[name].array
            if not is_as_given:
                self._changed.add(name)
            # With several fields, writing one could spoil another that views it.
            if not is_as_given and (name not in self._rooms or len(fields) > 1):
                described = described._replace(array=copied(value, self._piece))
            taken[name] = described
        for name in self._rooms:
            taken[name] = taken.get(name) or row._described(name, row.get(name))
            self._write(name, number, taken[name].array)
        return taken

    def finish(self, rows: list[dict[str, _Value]]) -> None:
        """Put into the piece what `take` returned for the rows that are left."""
        piece = self._piece
        for name in dict.fromkeys(name for row in rows for name in row):
            if name in self._rooms:
                room = piece.arrays(name)
                room.valid = with_timings(room.with_lengths(room.lengths), [row[name].timing for row in rows]).valid
            elif name not in self._changed:
                continue
            elif all(name in row for row in rows):
                self._gather(name, [row[name] for row in rows])
            else:
                timings = piece.timings(name) or [Timing()] * len(rows)
                before = map(_Value, piece.values(name), timings)
                self._gather(name, [row.get(name, old) for row, old in zip(rows, before, strict=True)])

    def _write(self, name: str, number: int, value: Any) -> None:
        place = self._places[name][number]
        is_array = isinstance(value, np.ndarray) and value.ndim > 0
        if not is_array or value.shape[:-1] != place.shape[:-1] or value.shape[-1] > place.shape[-1]:
            found = f"the shape {list(value.shape)}" if is_array else f"the value {value!r:.40}"
            raise TransformError(
                f"{self._title} gave {name!r} {found}, and its lengths allow {list(place.shape)}; correct either"
            )
        np.copyto(place[..., : value.shape[-1]], value, casting="same_kind")
        self._rooms[name].lengths[number] = value.shape[-1]

    def _gather(self, name: str, rows: list[_Value]) -> None:
        piece = self._piece
        values = [row.array for row in rows]
        timings = [row.timing for row in rows]
        declared = piece.schema.written.get(name)
        if declared and declared.sample_rate:
            timings = [timing._replace(rate=declared.sample_rate, certain=True) for timing in timings]
        dtypes = {value.dtype if isinstance(value, np.ndarray) else None for value in values}
        dtype = dtypes.pop()
        if dtypes or dtype is None:
            piece.columns[name] = values
            if any(timing.rate for timing in timings) or timing_note(name) in piece.columns:
                piece.columns[timing_note(name)] = timings
            return
        axis = 0 if piece.schema.fields.get(name, UNKNOWN).time_axis == 0 else -1
        shapes = with_timings(Shapes.of(values, dtype), timings, axis)
        for place, value in zip(piece.allocate(name, shapes).rows(), values, strict=True):
            place[...] = value

    def _require_nothing_left_behind(self, row: Row, fields: Mapping[str, Any]) -> None:
        """Refuse a move in time that `bind` did not tell of, if features or a paired recording do not follow it."""
        schema = self._piece.schema
        moved = row._moved.intersection(fields) - schema.moved
        for name in row._given.keys() - fields.keys():
            sources = schema.paired if name in schema.paired else schema.before.sources.get(name, ())
            moved_sources = sorted(moved.intersection(sources))
            if moved_sources:
                raise OptionError(
                    f"{self._title} moves {moved_sources[0]!r} in time and leaves {name!r} behind, so the two would "
                    f"not match; make {name!r} after that step, or let the step move both"
                )

    def _require_moved_times(self, row: Row, fields: Mapping[str, Any]) -> None:
        """Refuse a change of the audio's duration that leaves the timed columns where they were."""
        schema = self._piece.schema
        name = schema.recording
        stale = [each for each in schema.timed if each in row and each not in fields]
        if not stale or name not in fields or name not in row._given or not schema.before.leads(name):
            return
        given = row._given[name]
        declared = schema.written.get(name)
        rate = (declared and declared.sample_rate) or row._described(name, fields[name]).timing.rate
        if not (rate and given.timing.rate and np.ndim(fields[name])):
            return
        if abs(fields[name].shape[-1] - given.array.shape[-1] * rate / given.timing.rate) > 1:
            raise OptionError(
                f"{self._title} changes the length of {name!r}, and the timed column {stale[0]!r} cannot follow; "
                "return **row.moved_times(start, stop, stretch) beside it, or use a built-in step"
            )


def schema_of_row(row: Mapping[str, Any]) -> Schema:
    """Describe one row, for a step that is called on it."""
    context = _context(row)
    schema = context._schema.next()
    schema.columns = list(row)
    for name, value in row.items():
        field = context._described(name, value).field
        if field:
            schema.fields[name] = field
    return schema


def piece_of_row(row: Mapping[str, Any], random: np.random.Generator) -> Piece:
    """Make a piece of one row. In a plain dict, such as `dataset[i]`, "sample_rate" is the rate of the waveforms."""
    context = _context(row)
    columns: dict[str, Column] = {}
    for name, value in row.items():
        if not isinstance(value, np.ndarray) or not value.ndim or value.dtype.kind not in "biufc":
            columns[name] = from_sequence([value])
            continue
        timing = context._described(name, value).timing
        rate = timing.rate or (None if context._given else row.get("sample_rate"))
        arrays = Arrays.of_block(value[None])
        arrays.rates = np.array([rate]) if rate else None
        arrays.certain = timing.certain or not timing.rate
        arrays.valid = None if timing.valid is None else np.array([timing.valid])
        columns[name] = arrays
    return Piece(columns, Draws(0, 0, np.zeros(1, np.int64), context._largest, random))


def fields_of_piece(piece: Piece, given: Mapping[str, Column], row: Mapping[str, Any]) -> dict[str, Any]:
    """Give the fields that a step has written into the piece of a `row`, which had the `given` columns."""
    context = _context(row)
    context._moved |= piece.schema.moved
    fields = {}
    for name, column in piece.columns.items():
        if name.startswith(NOTE) or (column is given.get(name) and name not in piece.schema.written):
            continue
        fields[name] = piece.values(name)[0]
        for timing in piece.timings(name) or ():
            context._made[id(fields[name])] = _Value(fields[name], timing, piece.schema.written.get(name))
    return fields


def copied(value: Any, piece: Piece) -> Any:
    """Copy a value that a function returned, if it is an array, since the function may use its memory again."""
    if not isinstance(value, np.ndarray):
        return value
    copy = piece.scratch(value.size, value.dtype.newbyteorder("=")).reshape(value.shape)
    copy[...] = value
    return copy


def as_row(row: Mapping[str, Any]) -> Row:
    """Make a `Row` again of a plain copy of one."""
    return row if isinstance(row, Row) else _context(row)._with_values(row)


def _context(row: Mapping[str, Any]) -> Row:
    """Find the row of a running piece that this one is, or was copied from."""
    if isinstance(row, Row):
        return row
    current = _CURRENT.get()
    return Row(row, Schema()) if current is None else current


def _explain_missing(error: KeyError, row: Mapping[str, Any]) -> None:
    name = str(error.args[0]) if error.args else ""
    if name not in row and (name.endswith(ENCODED) or is_bookkeeping(name)):
        raise TransformError(
            f"the function reads {name!r}, which it gets only by name; list it in the step's `reads`"
        ) from error
    if name == "audio" and name not in row:
        raise TransformError(
            "the step reads 'audio', which is not loaded yet; list it after LoadAudio, or beside a recipe set "
            "before_features=True on it"
        ) from error
