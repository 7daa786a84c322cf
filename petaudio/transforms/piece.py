"""A piece: some rows of one batch, held as columns, which is what a step works on."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias, cast

import numpy as np
import pyarrow as pa

from petaudio.audio.arrays import Allocate, Arrays, Shapes
from petaudio.base.shuffling import salt_of
from petaudio.dataset.columns import ENCODED
from petaudio.errors import OptionError, TransformError
from petaudio.transforms.schema import Schema
from petaudio.transforms.values import Values, from_arrow

# A stored column stays in Arrow's memory until something looks at its values.
Column: TypeAlias = Values | Arrays | pa.ChunkedArray
# The start of the name of a column by which steps tell each other something. No function or batch sees it.
NOTE = "petaudio:"
_NO_SCHEMA = Schema()


class StoppedError(BaseException):
    """The signal that the loader was told to stop while a thread was working or waiting."""


class _NotSet:
    def __repr__(self) -> str:
        return "not set"


# The value of a field that a function returned for other rows, and not for this one.
NOT_SET = _NotSet()


class _NoDraws:
    """What stands for the generator of a step that is not known to be an augmentation, under `training=False`."""

    def __init__(self, title: str) -> None:
        self._title = title

    def __getattr__(self, name: str) -> Any:
        raise OptionError(
            f"{self._title} draws random numbers, and the spec has training=False; give the step augments=True to "
            "have that turn it off, or augments=False to run it always"
        )


class Draws(NamedTuple):
    """The keys of random steps: the seed, the epoch, and a key for each row, which is usually its number.

    With `largest`, which is for measuring, a built-in step makes the choice that takes the most memory. A step that
    is called on one row draws from the `generator` that it was given instead.
    """

    seed: int
    epoch: int
    keys: np.ndarray
    largest: bool = False
    generator: np.random.Generator | None = None


class Failure(NamedTuple):
    """The error of the row at a `position`. No row is `lost` if a frame failed and then its parts did not."""

    position: int
    error: Exception
    lost: bool = True


class Timing(NamedTuple):
    """What `Shapes` knows of the time axis of one row's array."""

    rate: float | None = None
    certain: bool = False
    valid: int | None = None


def with_timings(shapes: Shapes, timings: Sequence[Timing], axis: int = -1) -> Shapes:
    """Set the rates and the unpadded lengths of some rows, as far as all of them are known."""
    if all(timing.rate for timing in timings):
        shapes.rates = np.array([timing.rate for timing in timings])
        shapes.certain = all(timing.certain for timing in timings)
    if any(timing.valid is not None for timing in timings):
        lengths = zip(timings, shapes.along(axis).tolist(), strict=True)
        shapes.valid = np.array([length if timing.valid is None else timing.valid for timing, length in lengths])
    return shapes


def timing_note(field: str) -> str:
    """Name the note that has each row's `Timing`, while a field's rows are too unlike to be `Arrays`."""
    return f"{NOTE}timing of {field}"


class Place(Protocol):
    """The memory that a batch has for one field."""

    def claim(self, positions: np.ndarray, shapes: Shapes) -> Arrays | None:
        """Give the memory of the rows at these positions, if all of them fit there."""


class Piece:
    """A few rows of one batch, as columns. A step's method `run` gets one; `len(piece)` counts its rows.

    Examples:
        >>> class Invert(steps.Step):
        ...     reads = ["audio"]
        ...
        ...     def bind(self, schema):
        ...         schema["audio"] = schema["audio"]
        ...
        ...     def run(self, piece):
        ...         audio = piece.arrays("audio")
        ...         inverted = piece.allocate("audio", audio)
        ...         for samples, result in zip(audio.rows(), inverted.rows()):
        ...             np.negative(samples, out=result)
        >>> np.array_equal(petaudio.make_transform_spec(["asr", Invert()]).apply(audio, 16000)["audio"], -audio)
        True
    """

    def __init__(self, columns: dict[str, Column], draws: Draws, first_position: int = 0) -> None:
        self.columns = columns
        self.draws = draws
        # A row keeps its position among the batch's input rows when others fail or are dropped.
        self.positions = np.arange(first_position, first_position + len(draws.keys))
        self.failures: list[Failure] = []
        self.has_drawn = False
        self._generators: dict[tuple[int, int], np.random.Generator] = {}
        # The fields that functions returned without declaring them.
        self.written: dict[str, None] = {}
        self.adds_rows = False
        # The first step that has not run, and the schema of the one that is running.
        self.next_step = 0
        self.schema = _NO_SCHEMA
        # Whoever runs the piece says where its memory comes from: the batch's places, and otherwise scratch.
        self.places: Mapping[str, Place] = {}
        self.scratch: Allocate = np.empty
        self.stopped: Callable[[], bool] = bool

    def __len__(self) -> int:
        return len(self.positions)

    def values(self, name: str) -> Values:
        """Give a field as one value for each row."""
        column = self.column(name)
        return column.rows() if isinstance(column, Arrays) else column

    def arrays(self, name: str) -> Arrays:
        """Give a field of arrays as their `Shapes`, whose method `rows` lists them. Do not write to those.

        A row that has anything else fails, and leaves the piece.
        """
        column = self.column(name)
        if isinstance(column, Arrays):
            return column
        rows = self.each(functools.partial(require_array, name), column)
        dtypes = {row.dtype for row in rows if row.size} or {row.dtype for row in rows} or {np.float32}
        shapes = Shapes.of(rows, np.result_type(*dtypes))
        timings: Any = self.columns.pop(timing_note(name), None)
        arrays = Arrays.empty(with_timings(shapes, timings) if timings else shapes, self.scratch)
        for place, row in zip(arrays.rows(), rows, strict=True):
            place[...] = row
        self.columns[name] = arrays
        return arrays

    def allocate(self, name: str, shapes: Shapes) -> Arrays:
        """Replace a field by memory of some `Shapes`, to be filled through its method `rows`.

        That is the rows' place in the batch if they fit there, and so a row may overlap its own old value.
        """
        claimed = self.places[name].claim(self.positions, shapes) if name in self.places else None
        arrays = Arrays.empty(shapes, self.scratch) if claimed is None else claimed
        self.columns[name] = arrays
        return arrays

    def generator(self, row: int) -> np.random.Generator:
        """Give the numpy generator of a row, by its number here. It depends on the seed, epoch, row and step alone."""
        if self.schema.must_not_draw:
            return cast(np.random.Generator, _NoDraws(self.schema.must_not_draw))
        self.has_drawn = True
        seed, epoch, keys, _, given = self.draws
        if given is not None:
            return given
        name = self.schema.draw_key, int(self.positions[row])
        if name not in self._generators:
            self._generators[name] = np.random.default_rng((seed, epoch, int(keys[row]), self.schema.draw_key))
        return self._generators[name]

    def uniform(self, count: int) -> np.ndarray:
        """Draw `count` numbers from 0 up to 1 for each row, as float64 [rows, count], much faster than `generator`.

        They depend on the seed, epoch, row and step alone, so a step calls this once for all that it needs.
        """
        from petaudio.audio.kernels.random import fill_with_uniforms

        seed, epoch, keys, _, given = self.draws
        if self.schema.must_not_draw or given is not None:
            return self.generator(0).random((len(self), count))
        self.has_drawn = True
        draws = np.empty((len(keys), count))
        fill_with_uniforms(np.array(keys, np.int64), salt_of(seed, epoch, self.schema.draw_key), draws)
        return draws

    def each(self, function: Callable[..., Any], *columns: Iterable[Any]) -> list[Any]:
        """Call `function` with each row's values in some columns, and list the results.

        A row for which it raises fails, leaves the piece, and has no result. An `OptionError` ends the loader.
        """
        results = []
        errors = {}
        for row, values in enumerate(zip(*columns, strict=True)):
            if self.stopped():
                raise StoppedError
            try:
                results.append(function(*values))
            except OptionError:
                raise
            except Exception as error:
                errors[row] = error
        if errors:
            self.fail(errors)
            errors.clear()  # Their tracebacks lead here, and such a cycle would keep a batch's memory.
        return results

    def column(self, name: str) -> Values | Arrays:
        """Give a field in the form that it has, once it is out of Arrow's memory."""
        column = self.columns.get(name)
        if isinstance(column, pa.ChunkedArray):
            column = from_arrow(column)
            if name != ENCODED:  # The decoder reads that from Arrow's memory.
                self.columns[name] = column
        return [NOT_SET] * len(self.positions) if column is None else column

    def timings(self, name: str) -> Sequence[Timing] | None:
        """Give each row's timing in a field, if it has arrays whose timing is known."""
        column = self.columns.get(name)
        if not isinstance(column, Arrays):
            return cast(Sequence[Timing] | None, self.columns.get(timing_note(name)))
        rates = [None] * len(column) if column.rates is None else column.rates.tolist()
        valid = [None] * len(column) if column.valid is None else column.valid.tolist()
        return [Timing(rate, column.certain, own) for rate, own in zip(rates, valid, strict=True)]

    def part(self, start: int, stop: int) -> "Piece":
        """Make a piece of a run of the rows."""
        rows = slice(start, stop)
        draws = self.draws._replace(keys=self.draws.keys[rows])
        part = Piece({name: each[rows] for name, each in self.columns.items()}, draws)
        part.positions = self.positions[rows]
        part.next_step = self.next_step
        part.written = self.written.copy()
        return part

    def fail(self, errors: Mapping[int, Exception]) -> None:
        """Drop some rows, each for an error."""
        self.failures += [Failure(int(self.positions[row]), error) for row, error in errors.items()]
        self.keep([row not in errors for row in range(len(self))])

    def keep(self, wanted: Sequence[Any]) -> None:
        """Drop the rows for which `wanted` is false."""
        if all(wanted):
            return
        rows = np.flatnonzero(wanted)
        self.columns = {name: take(column, rows) for name, column in self.columns.items()}
        self.positions = self.positions[rows]
        self.draws = self.draws._replace(keys=self.draws.keys[rows])


def take(column: Column, rows: np.ndarray) -> Any:
    if isinstance(column, list):
        return [column[row] for row in rows.tolist()]
    return column.take(rows) if isinstance(column, pa.ChunkedArray) else column[rows]


def require_array(field: str, value: Any) -> np.ndarray:
    if not isinstance(value, np.ndarray) or not value.ndim:
        raise TransformError(
            f"{field!r} is {value!r:.60} and not an array of numbers; put the step that makes one, "
            "such as LoadAudio or Tokenize, before this step"
        )
    return value
