"""The adapter that runs users' functions of one row: `Map`, `Filter`, and subclasses of `Step`."""

import inspect
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from petaudio.audio.arrays import Arrays
from petaudio.base.checks import require_flag, require_names
from petaudio.dataset.columns import ENCODED, is_bookkeeping
from petaudio.errors import OptionError, PetaudioWarning, TransformError
from petaudio.transforms.fields import Field, Fields
from petaudio.transforms.piece import NOT_SET, Piece
from petaudio.transforms.steps.base import BuiltinStep, Step
from petaudio.transforms.values import from_python

_PROBE_STRIDE = 61


@dataclass(frozen=True)
class _Function(BuiltinStep):
    function: Callable[..., Any]
    _: KW_ONLY
    reads: Sequence[str] | None = None
    random: bool = False

    calls_user_code = True

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise OptionError(f"{type(self).__name__} takes a function of one row, not {self.function!r:.60}")
        require_flag("random", self.random)
        if self.reads is not None:
            object.__setattr__(self, "reads", require_names("reads", self.reads))

    def needs(self) -> Collection[str] | None:
        return self.reads

    def _call_each(self, piece: Piece, checked: Callable[[Any], Any]) -> list[Any]:
        """Call the function on each row, and `checked` on its result before the next call."""
        names = list(piece.columns)

        def call(number: int, *values: Any) -> Any:
            row = {name: value for name, value in zip(names, values, strict=True) if value is not NOT_SET}
            try:
                return checked(self._call(row, piece.generator(number)) if self.random else self._call(row))
            except KeyError as error:
                _explain_hidden(error, row)
                raise

        return piece.each(call, range(len(piece)), *map(piece.values, names))

    def _call(self, row: dict[str, Any], *random: np.random.Generator) -> Any:
        return self.function(row, *random)


def _explain_hidden(error: KeyError, row: Mapping[str, Any]) -> None:
    name = str(error.args[0]) if error.args else ""
    if name not in row and (name.endswith(ENCODED) or is_bookkeeping(name)):
        raise TransformError(
            f"the function reads {name!r}, which it gets only by name; list it in the step's `reads`"
        ) from error


@dataclass(frozen=True)
class Map(_Function):
    """Call a function of yours on each row, and add the fields that it returns to the row and the batch.

    Several threads call the function at once, and one that holds the GIL gains nothing from more workers. It is also
    called on a few rows when a loader is made, to measure it. If it raises, that is an error of the row.

    Args:
        function: A function that takes a dict of the row's fields, as numpy values and text, and returns a dict of the
            fields to set. It must return the same names for every row.
        reads: The fields that the function uses, so that other columns need not be read. By default every column is,
            apart from petaudio's bookkeeping columns and, beside `LoadAudio` or a recipe, `audio_encoded`.
        random: Whether the call is `function(row, generator)`, with a numpy generator that depends on the seed, the
            epoch and the row alone. That keeps a run repeatable with any number of workers. False by default.
        writes: What the function returns, as `{name: (dtype, shape)}` with None for an axis that varies. Only those
            fields are then taken. Petastorm's readers need it, and petaudio's loader does not. By default nothing is
            declared.
        before_features: Where the function runs if it stands beside a recipe. With True it runs where a built-in
            augmentation does: once the recipe has loaded and resampled the audio, and before it makes features. With
            False it runs where it stands. With None, the default, it does so too, but warns if it changes a
            waveform of which the recipe has already made features.

    Examples:
        >>> count = steps.Map(lambda row: {"samples": len(row["audio"])}, reads=["audio"])
        >>> int(petaudio.make_transform_spec([steps.LoadAudio(), count]).apply(audio, 16000)["samples"])
        16000

        To change the audio that a recipe makes its features of:

        >>> mute = steps.Map(lambda row: {"audio": 0 * row["audio"]}, before_features=True)
        >>> float(petaudio.make_transform_spec(["whisper", mute]).apply(audio, 16000)["input_features"].std())
        0.0
    """

    _: KW_ONLY
    writes: Mapping[str, tuple[Any, Sequence[int | None]]] | None = None
    before_features: bool | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.before_features is not None:
            require_flag("before_features", self.before_features)

    @property
    def writes_more(self) -> bool:
        return self.writes is None

    def describe(self, fields: Fields) -> Mapping[str, Field]:
        try:
            return {name: Field(dtype, tuple(shape)) for name, (dtype, shape) in (self.writes or {}).items()}
        except (AttributeError, TypeError, ValueError):
            raise OptionError(f"writes={self.writes!r} must have the form {{name: (dtype, shape)}}") from None

    def run(self, piece: Piece) -> None:
        results = self._call_each(piece, lambda result: self._fields(result, piece))
        for name in {name: None for result in results for name in result}:
            if isinstance(column := piece.columns.get(name), Arrays) and column.rates is not None:
                piece.rates[name] = column.rates
            before = piece.values(name) if any(name not in result for result in results) else results
            piece.columns[name] = [result.get(name, old) for result, old in zip(results, before, strict=True)]
            if self.writes is None:
                piece.written[name] = None

    def _fields(self, result: Any, piece: Piece) -> dict[str, Any]:
        if not isinstance(result, Mapping):
            raise TransformError(f"{self._name} returned {type(result).__name__}; return a dict of the fields to set")
        if missing := [name for name in self.writes or () if name not in result]:
            raise TransformError(
                f"{self._name} did not return {missing[0]!r}, which `writes` declares; return it for every row, or "
                "take it out of `writes`"
            )
        return {name: copied(from_python(result[name]), piece) for name in self.writes or result}

    @property
    def _name(self) -> str:
        return str(self.function.__qualname__) if inspect.ismethod(self.function) else "Map's function"


@dataclass(frozen=True, kw_only=True)
class MapAfterFeatures(Map):
    """A `Map` after a recipe that has made features of some `waveforms`, which warns if it changes one of them."""

    waveforms: tuple[str, ...]

    title = "Map"

    def _call(self, row: dict[str, Any], *random: np.random.Generator) -> Any:
        given = {name: row[name] for name in self.waveforms if isinstance(row.get(name), np.ndarray)}
        # A change in place shows in these, and a whole copy would cost every function that changes nothing.
        probes = {name: samples[..., ::_PROBE_STRIDE].tobytes() for name, samples in given.items()}
        result = self.function(row, *random)
        for name, samples in given.items():
            returned = result.get(name, samples) if isinstance(result, Mapping) else samples
            if samples[..., ::_PROBE_STRIDE].tobytes() != probes[name] or not (
                returned is samples or _same_samples(from_python(returned), samples)
            ):
                message = (
                    f"{self._name} changes {name!r} after the recipe has made its features, so they miss the change; "
                    "set before_features=True on the step to run it before them, or False if that is what you want"
                )
                warnings.warn(message, PetaudioWarning, stacklevel=1)
        return result


def _same_samples(value: Any, samples: np.ndarray) -> bool:
    return isinstance(value, np.ndarray) and np.array_equal(value, samples, equal_nan=True)


@dataclass(frozen=True)
class Filter(_Function):
    """Keep the rows for which a function of yours is true.

    The other rows are not errors. They are dropped from batches that have been planned, so those batches are smaller.
    Put the filter before `LoadAudio` or the recipe if it needs no audio. To choose rows by a column's value, the
    loader's `filters` are better, since they keep batches full.

    Args:
        function: A function that takes a dict of the row's fields, and returns whether to keep the row.
        reads: The fields that the function uses, so that other columns need not be read. By default every column is,
            apart from petaudio's bookkeeping columns and, beside `LoadAudio` or a recipe, `audio_encoded`.
        random: Whether the call is `function(row, generator)`, with a numpy generator that depends on the seed, the
            epoch and the row alone. That keeps a run repeatable with any number of workers. False by default.

    Examples:
        >>> long = steps.Filter(lambda row: row["duration"] > 1.5, reads=["duration"])
        >>> spec = petaudio.make_transform_spec([long], keep=["duration"])
        >>> (batch,) = petaudio.make_torch_dataloader(dataset, spec, batch_size=16)
        >>> bool((batch["duration"] > 1.5).all())
        True
    """

    drops_rows = True

    def run(self, piece: Piece) -> None:
        piece.keep(self._call_each(piece, bool))


def copied(value: Any, piece: Piece) -> Any:
    """Copy a value that a function returned, if it is an array, since the function may use its memory again."""
    if not isinstance(value, np.ndarray):
        return value
    copy = piece.scratch(value.size, value.dtype.newbyteorder("=")).reshape(value.shape)
    copy[...] = value
    return copy


def as_builtin(step: Step) -> BuiltinStep:
    """Wrap a user's own step in a `Map`."""
    if type(step).apply is not Step.apply:
        return Map(step.apply, reads=step.reads, writes=step.writes, random=True, before_features=step.before_features)
    if not isinstance(step, BuiltinStep):
        raise OptionError(f"the step {type(step).__name__} does nothing; give it a method apply(self, row, random)")
    return step
