"""Steps that run users' functions, and the step that chooses among others."""

import contextlib
import dataclasses
import functools
import random as python_random
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from petaudio.audio.arrays import FLOAT32, Shapes
from petaudio.base.checks import require_flag, require_int, require_names, require_probability
from petaudio.errors import OptionError, TransformError
from petaudio.transforms.piece import Piece
from petaudio.transforms.rows import Row, as_row, call_on_rows, rows_of
from petaudio.transforms.schema import Field, Schema
from petaudio.transforms.step import Bound, Memory, Step, bind
from petaudio.transforms.steps.base import as_floats, floats, require_rates
from petaudio.transforms.steps.padding import Pad
from petaudio.transforms.values import from_python

_GLOBAL_GENERATORS = threading.RLock()


@dataclass
class _Function(Step):
    function: Callable[..., Any]
    _: KW_ONLY
    random: bool = False

    def __post_init__(self) -> None:
        kind = type(self).__name__
        if not callable(self.function):
            raise OptionError(f"{kind} takes a function of one row, not {self.function!r:.60}")
        require_flag("random", self.random)
        for option in ("before_features", "augments"):
            if getattr(self, option) is not None:
                require_flag(option, getattr(self, option))
        if self.reads is not None:
            self.reads = require_names("reads", self.reads)
        name = getattr(self.function, "__name__", type(self.function).__name__)
        self.title = kind if name == "<lambda>" else f"{kind}({name})"

    @property
    def _kind(self) -> str:
        return self.title

    def _result_for_row(self, piece: Piece, row: Row, number: int) -> Any:
        return self.function(row, piece.generator(number)) if self.random else self.function(row)


@dataclass
class Map(_Function):
    """Call a function of yours on each row, and add the fields that it returns to the row and the batch.

    Several threads call the function at once, and one that holds the GIL gains nothing from more workers. It is also
    called on a few rows when a loader is made, to measure it. If it raises, that is an error of the row.

    Args:
        function: A function that takes a `Row`, which is a dict of numpy values and text, and returns a dict of the
            fields to set. It must return the same names for every row.
        reads: The fields that the function uses, so that other columns need not be read. By default every column is,
            apart from petaudio's bookkeeping columns and, beside `LoadAudio` or a recipe, `audio_encoded`.
        random: Whether the call is `function(row, generator)`, with a numpy generator that depends on the seed, the
            epoch and the row alone. That keeps a run repeatable with any number of workers. False by default.
        writes: What the function returns, as `{name: (dtype, shape)}` with None for an axis that varies. Only those
            fields are then taken. Petastorm's readers need it, and petaudio's loader does not. By default nothing is
            declared.
        before_features: Where the function runs if it stands beside a recipe. With True it runs where a built-in
            augmentation does: once the recipe has loaded and resampled the audio, and before it crops it or makes
            features. With False it runs where it stands. With None, the default, it does so too, but is refused if it
            changes audio or text that the recipe has finished with.
        augments: Whether `training=False` turns the function off. By default it does with both `random` and
            `before_features`, and any other function that draws random numbers is then refused.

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
    reads: Sequence[str] | None = None
    writes: Mapping[str, tuple[Any, Sequence[int | None]]] | None = None
    before_features: bool | None = None
    augments: bool | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.augments is None and not self.random:
            self.augments = False
        elif self.augments is None and self.before_features:
            self.augments = True

    def apply(self, row: dict[str, Any], random: np.random.Generator) -> Mapping[str, Any]:
        row = as_row(row)
        result: Mapping[str, Any] = self.function(row, random) if self.random else self.function(row)
        return result


@dataclass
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

    _: KW_ONLY
    reads: Sequence[str] | None = None

    augments = False
    drops_rows = True

    def bind(self, schema: Schema) -> None:
        """Declare no field."""

    def run(self, piece: Piece) -> None:
        piece.keep(
            call_on_rows(piece, lambda row, number: bool(self._result_for_row(piece, row, number)), rows_of(piece))
        )


def is_function(step: Step) -> bool:
    """Whether a step is a function of whole rows, which has no `bind` to tell what it does to them."""
    return isinstance(step, Filter) or type(step).bind is Step.bind


@dataclass
class MapAudio(_Function):
    """Replace a waveform by what a function of yours makes of it, with as many samples.

    The transforms of audiomentations fit as they are. Beside a recipe, it runs where a built-in augmentation does. Its
    result is written straight into the batch, so it costs much less than a `Map`. Several threads call the function at
    once, and it is also called on a few rows when a loader is made, to measure it.

    audiomentations draws from the global generators of Python and numpy, and keeps its draws in the object. So its
    objects are called one at a time, with those generators seeded for the row, and a run is repeatable.

    Args:
        function: A function `(samples, sample_rate)` that returns samples of the same shape, float32 [samples] or
            [channels, samples]. It may change them in place. It gets no padding, and is not called on an empty clip.
            Timed columns stay as they are, so it must not move the sound in time.
        field: The waveform to change, "audio" by default.
        random: Whether the call is `function(samples, sample_rate, generator)`, with a numpy generator that depends on
            the seed, the epoch and the row alone. False by default.
        augments: Whether `training=False` turns the function off. By default it does with `random` and for
            audiomentations' objects; for any other function you are asked to say.
        sample_rate: The rate of `field` in Hz, needed only for audio that no step loaded or made, or that a function of
            yours resampled. None by default.
        memory: A `Memory`, with what the function takes. By default that is measured.

    Examples:
        >>> clipped = steps.MapAudio(lambda samples, sample_rate: samples.clip(-0.25, 0.25))
        >>> float(petaudio.make_transform_spec(["asr", clipped]).apply(audio, 16000)["audio"].max())
        0.25
    """

    _: KW_ONLY
    field: str = "audio"
    augments: bool | None = None
    sample_rate: int | None = None
    memory: Memory | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.sample_rate is not None:
            require_int("sample_rate", self.sample_rate)
        modules = {kind.__module__.partition(".")[0] for kind in type(self.function).__mro__}
        self._is_audiomentations = "audiomentations" in modules
        if self.augments is None and (self.random or self._is_audiomentations):
            self.augments = True
        if self._is_audiomentations:
            self._movers = _moving_transforms(self.function)

    def bind(self, schema: Schema) -> None:
        self.reads = [self.field]
        if schema.must_not_draw:
            raise OptionError(
                f"the spec has training=False, and it is not known whether {self.title} is an augmentation; give it "
                "augments=True to have that turn it off, or augments=False to run it always"
            )
        if self._is_audiomentations and self._movers:
            leader = schema.move_time([self.field], self.title)
            if leader and schema.timed:
                raise OptionError(
                    f"audiomentations' {self._movers[0]} moves the sound in time, and the timed column "
                    f"{schema.timed[0]!r} cannot follow it; use RandomShift or RandomSpeed in its place"
                )
        schema[self.field] = as_floats(schema[self.field])

    def lengths(self, shapes: Mapping[str, Shapes]) -> Mapping[str, Shapes]:
        return {self.field: shapes[self.field].with_dtype(FLOAT32)}

    def run(self, piece: Piece) -> None:
        audio = floats(piece, self.field)
        rates = require_rates(audio, self.field, self, self.sample_rate)
        result = piece.allocate(self.field, audio)
        result.copy_from(audio)
        unpadded = result if result.valid is None else result.shortened(result.valid)
        piece.each(functools.partial(self._change, piece), range(len(result)), unpadded.rows(), rates.tolist())

    def _change(self, piece: Piece, number: int, samples: np.ndarray, rate: int) -> None:
        if not samples.size:
            return
        if self._is_audiomentations:
            with _seeded_globals(piece.generator(number)):
                changed = self.function(np.ascontiguousarray(samples), rate)
        elif self.random:
            changed = self.function(samples, rate, piece.generator(number))
        else:
            changed = self.function(samples, rate)
        if changed is samples:
            return
        changed = from_python(changed)
        if not isinstance(changed, np.ndarray) or changed.shape != samples.shape or changed.dtype.kind != "f":
            found = f"{changed.dtype} {list(changed.shape)}" if isinstance(changed, np.ndarray) else f"{changed!r:.40}"
            raise TransformError(
                f"{self.title} returned {found} for float32 {list(samples.shape)}; return as many floats, or for "
                "another length use Map with before_features=True"
            )
        samples[...] = changed


def _moving_transforms(transform: Any) -> list[str]:
    """Name the transforms within an object of audiomentations that move the sound in time."""
    movers = ("Shift", "TimeStretch", "Reverse", "RepeatPart", "Resample", "Trim", "AdjustDuration")
    own = [type(transform).__name__] if type(transform).__name__ in movers else []
    return own + [name for inner in getattr(transform, "transforms", ()) for name in _moving_transforms(inner)]


@contextlib.contextmanager
def _seeded_globals(random: np.random.Generator) -> Iterator[None]:
    """Have the global generators to this thread, seeded from a row's own, and then put them back as they were."""
    seed = int(random.integers(1 << 32))
    with _GLOBAL_GENERATORS:
        python_state = python_random.getstate()
        numpy_state = np.random.get_state()
        python_random.seed(seed)
        np.random.seed(seed)
        try:
            yield
        finally:
            python_random.setstate(python_state)
            np.random.set_state(numpy_state)


@dataclass
class OneOf(Step):
    """Run one of some steps on each row, chosen at random. They may be built-in steps or yours.

    Beside a recipe, it runs where its steps would. `training=False` turns it off.

    Args:
        steps: The steps to choose from. Each changes fields that the row has, or else all write the same new ones.
        weights: A number for each step, in proportion to which it is chosen. By default all have the same chance.
        probability: The chance that any step is run on a row, from 0 to 1. By default one always is.

    Examples:
        >>> either = steps.OneOf([steps.RandomGain(min_db=20, max_db=20), steps.RandomGain(min_db=-20, max_db=-20)])
        >>> changed = petaudio.make_transform_spec(["asr", either]).apply(audio, 16000)["audio"]
        >>> np.allclose(changed, 10 * audio) or np.allclose(changed, audio / 10)
        True
    """

    steps: Sequence[Step]
    _: KW_ONLY
    weights: Sequence[float] | None = None
    probability: float = 1.0

    augments = True

    def __post_init__(self) -> None:
        is_list = isinstance(self.steps, list | tuple) and len(self.steps) > 0
        if not is_list or not all(isinstance(step, Step) for step in self.steps):
            raise OptionError(
                f"OneOf takes a list of steps, not {self.steps!r:.60}; wrap a function in MapAudio or Map"
            )
        self.steps = tuple(self.steps)
        for step in self.steps:
            if step.drops_rows or isinstance(step, Pad):
                raise OptionError(f"{step.title} acts on a whole batch, so OneOf cannot choose it; list it by itself")
        require_probability("probability", self.probability)
        weights = np.ones(len(self.steps)) if self.weights is None else np.asarray(self.weights, float)
        if weights.shape != (len(self.steps),) or not (weights >= 0).all() or not 0 < weights.sum() < np.inf:
            raise OptionError(f"weights={self.weights!r} must have a number for each step, from 0 up and not all 0")
        self._ends = self.probability * weights.cumsum() / weights.sum()
        if any(step.before_features for step in self.steps):
            self.before_features = True

    def bind(self, schema: Schema) -> None:
        self._choices = [bind(step, schema.before) for step in self.steps]
        reads = [choice.step.reads for choice in self._choices]
        self.reads = None if None in reads else list(dict.fromkeys(name for names in reads for name in names or ()))
        self.memory = _most_memory(self._choices)
        moved = {name for choice in self._choices for name in choice.schema.moved}
        if moved:
            schema.move_time(moved, self.title)
        for choice in self._choices:
            schema.looked_up |= choice.schema.looked_up
            schema.has_undeclared_outputs |= choice.schema.has_undeclared_outputs
        for name in dict.fromkeys(name for choice in self._choices for name in choice.schema.written):
            self._declare(name, schema)

    def lengths(self, shapes: Mapping[str, Shapes]) -> Mapping[str, Shapes] | None:
        if any(choice.schema.has_undeclared_outputs for choice in self._choices):
            return None
        stated = [choice.lengths(shapes) for choice in self._choices]
        found = {}
        for name in dict.fromkeys(name for own in stated for name in own):
            outcomes = [
                own.get(name) if name in choice.schema.written else shapes.get(name)
                for choice, own in zip(self._choices, stated, strict=True)
            ]
            outcomes += [shapes.get(name)] if self.probability < 1 else []
            first = outcomes[0]
            if len({tuple(each.rates.tolist()) for each in outcomes if each and each.rates is not None}) > 1:
                raise _other_rates(name)
            if first and all(each and each.leading == first.leading and each.dtype == first.dtype for each in outcomes):
                found[name] = first.with_lengths(np.max([each.lengths for each in outcomes if each], axis=0))
        return found

    def apply(self, row: dict[str, Any], random: np.random.Generator) -> Mapping[str, Any]:
        chosen = int(self._ends.searchsorted(random.random(), "right"))
        return self.steps[chosen].apply(row, random) if chosen < len(self.steps) else {}

    def _declare(self, name: str, schema: Schema) -> None:
        """Declare a field with what is true of it whichever step is chosen."""
        outcomes = [choice.schema for choice in self._choices]
        outcomes += [schema.before] if self.probability < 1 else []
        if not all(name in each or each.is_open or not each.inputs for each in outcomes):
            raise OptionError(f"only some rows would get {name!r} from OneOf; let all of its steps write that, always")
        fields = [each.fields.get(name, Field()) for each in outcomes]
        if len({(field.sample_rate, field.time_axis, field.first_frame) for field in fields}) > 1:
            raise _other_rates(name)
        field = fields[0]
        if any(other.shape != field.shape for other in fields):
            field = field.with_length(None)
            if any(other.with_length(None).shape != field.shape for other in fields):
                field = dataclasses.replace(field, shape=None)
        if any(other.dtype != field.dtype for other in fields):
            field = dataclasses.replace(field, dtype=None)
        maker = next(each for each in outcomes if name in each.written)
        schema.sources[name] = maker.sources.get(name, frozenset())
        schema[name] = field


def _other_rates(name: str) -> OptionError:
    return OptionError(f"OneOf would give {name!r} another rate from row to row; let all of its steps give one")


def _most_memory(choices: Sequence[Bound]) -> Memory | None:
    """Bound the memory of any of some steps, if all state theirs. Each row is also copied on its way."""
    memories = [choice.step.memory for choice in choices if isinstance(choice.step.memory, Memory)]
    if len(memories) < len(choices):
        return None
    return Memory(
        row_copies=2 + max(each.row_copies for each in memories),
        bytes_per_second=max(each.bytes_per_second for each in memories),
        worker_bytes=max(each.worker_bytes for each in memories),
        held_bytes=sum(each.held_bytes for each in memories),
    )
