"""Steps that move fields in time and keep all of them: resampling, shifts and changes of speed."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass

import numpy as np

from petaudio.audio.arrays import FLOAT32, Arrays, Shapes, filled
from petaudio.audio.resample import RESAMPLING_BYTES, resample, resample_rows, resampled_lengths, stretch_rows
from petaudio.base.checks import require_int, require_names, require_positive, require_probability, require_range
from petaudio.errors import OptionError, TransformError
from petaudio.transforms.draws import between, is_chosen, whole_numbers
from petaudio.transforms.piece import Piece
from petaudio.transforms.schema import Schema
from petaudio.transforms.step import Memory, Step
from petaudio.transforms.steps.base import floats, require_rates, require_time_axis, sample_rates, time_axis_of
from petaudio.transforms.timed import move_times

# Only the ratio of two rates matters to a change of speed.
_NOMINAL_RATE = 16000
# Rates that lie within such a step share a filter, since each takes a millisecond to make.
_FILTER_STEP = 80


class AlongTime(Step):
    """The base of steps that treat the time axes of one `field`, or of several, alike."""

    field: str | Sequence[str]
    time_axis: int | None = None

    def __post_init__(self) -> None:
        if not self.names or len(set(self.names)) < len(self.names):
            raise OptionError(f"field={self.field!r} must name one field, or list several once each")
        require_time_axis(self.time_axis)

    @functools.cached_property
    def names(self) -> tuple[str, ...]:
        return require_names("field", self.field)

    def bind(self, schema: Schema) -> None:
        """Find the time axes, and declare that the fields move in time and may change their lengths."""
        self._bind_axes(schema)
        apart = sorted(schema.out_of_step.intersection(self.names))
        if 0 < len(apart) < len(self.names):
            raise OptionError(
                f"{self.title} takes {list(self.names)} together, and an earlier step has moved only some of them in "
                f"time; list {self.title} before that step, or give that step the same field=[...]"
            )
        leader = schema.move_time(self.names, self.title)
        self._leader = leader
        self._moves_times = bool(leader and schema.timed)
        for name, axis in self._axes.items():
            schema[name] = dataclasses.replace(schema[name], time_axis=axis).with_length(None)

    def _bind_axes(self, schema: Schema) -> None:
        self._axes = {name: time_axis_of(schema, name, self, self.time_axis) for name in self.names}
        self.reads = self.names
        for name in self.names:
            schema.looked_up.add(name)

    def _arrays(self, piece: Piece) -> dict[str, Arrays]:
        """Get the fields in their own types. A waveform that a function has made float64 is float32 again."""
        for name in self.names:  # A row that fails leaves every field.
            values = piece.arrays(name)
            if values.dtype != FLOAT32 and values.dtype.kind == "f" and values.rates is not None:
                piece.columns[name] = floats(piece, name, lambda *_: None)
        return {name: piece.arrays(name) for name in self.names}

    def _shortest(self, fields: Mapping[str, Shapes]) -> np.ndarray:
        return np.asarray(np.min([each.unpadded(self._axes[name]) for name, each in fields.items()], axis=0))

    def _resample(self, piece: Piece, name: str, source_rates: np.ndarray, rates: np.ndarray, shapes: Shapes) -> None:
        values = piece.arrays(name)
        if values.dtype.kind != "f" and values.rates is None and not self._is_waveform:
            raise OptionError(
                f"{name!r} is {values.dtype}, which {self.title} cannot resample; give it a field of floats"
            )
        if values.valid is not None:
            stretched = resampled_lengths(values.valid, source_rates, rates)
            shapes.valid = np.minimum(stretched, shapes.along(self._axes[name]))
        results = piece.allocate(name, shapes)
        most_leading_axes = 1 if self._axes[name] == -1 else 0
        if values.dtype == FLOAT32 and max(map(len, values.leading), default=0) <= most_leading_axes:
            self._resample_lines(values, source_rates, rates, results)
        else:
            one_row = functools.partial(_resample_row, name, self._axes[name])
            piece.each(one_row, values.rows(), source_rates.tolist(), rates.tolist(), results.rows())
        if results.valid is not None:  # The filter has rung on into the padding.
            for row, valid in zip(results.rows(), results.valid.tolist(), strict=True):
                timeline = row.T if self._axes[name] == 0 else row
                timeline[..., valid:] = 0

    def _resample_lines(self, values: Arrays, source_rates: np.ndarray, rates: np.ndarray, results: Arrays) -> None:
        resample_rows(values, source_rates, rates, results)

    @property
    def _is_waveform(self) -> bool:
        """Whether the options say that a field of whole numbers holds samples, and not tokens."""
        return False


def _resample_row(name: str, axis: int, values: np.ndarray, source_rate: int, rate: int, result: np.ndarray) -> None:
    if values.ndim > 2:
        raise TransformError(f"{name!r} has {values.ndim} axes, and only one or two can be resampled")
    if values.dtype not in (np.float32, np.float64):
        values = values.astype(np.float32)
    if axis == 0:
        resample(values.T, source_rate, rate, result.T)
    else:
        resample(values, source_rate, rate, result)


def _floating(shapes: Shapes) -> Shapes:
    return shapes if shapes.dtype.kind == "f" else shapes.with_dtype(FLOAT32)


@dataclass
class Resample(AlongTime):
    """Bring a waveform to a sample rate with soxr's filter, as `librosa.resample` does.

    A clip that has that rate already is left as it is.

    Args:
        sample_rate: The rate to reach, in Hz.
        field: The waveform to change, "audio" by default, or a list of several.
        source_rate: The rate of `field` in Hz, needed only for audio that no step loaded or made, or that a function of
            yours resampled. By default it is the rate that earlier steps left, and one that disagrees with that is
            refused.

    Examples:
        >>> spec = petaudio.make_transform_spec([steps.LoadAudio(), steps.Resample(8000)])
        >>> spec.apply(audio, 16000)["audio"].shape
        (8000,)
    """

    sample_rate: int
    _: KW_ONLY
    field: str | Sequence[str] = "audio"
    source_rate: int | None = None

    memory = Memory(row_copies=2)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_int("sample_rate", self.sample_rate)
        if self.source_rate is not None:
            require_int("source_rate", self.source_rate)

    def bind(self, schema: Schema) -> None:
        self._bind_axes(schema)
        for name in self.names:
            schema[name] = dataclasses.replace(schema[name].with_length(None), sample_rate=self.sample_rate)

    def lengths(self, shapes: Mapping[str, Shapes]) -> Mapping[str, Shapes] | None:
        found = {}
        for name in self.names:
            audio = shapes[name]
            rates = sample_rates(audio, name, self, self.source_rate, "source_rate")
            if rates is None:
                return None
            if set(rates.tolist()) == {self.sample_rate} and rates is audio.rates and audio.certain:
                found[name] = audio
                continue
            axis = self._axes[name]
            resampled = audio.with_lengths(resampled_lengths(audio.along(axis), rates, self.sample_rate), axis)
            resampled.lengths = resampled.lengths.astype(np.int64, copy=False)
            resampled.rates = filled(len(rates), self.sample_rate)
            resampled.certain = True
            found[name] = _floating(resampled)
        return found

    def run(self, piece: Piece) -> None:
        fields = self._arrays(piece)
        if not len(piece):
            return
        for name, audio in fields.items():
            require_rates(audio, name, self, self.source_rate, "source_rate")
        for name in self.names:
            audio = piece.arrays(name)
            shapes = (self.lengths(self._arrays(piece) if len(fields) > 1 else fields) or {})[name]
            if shapes is not audio:
                rates = require_rates(audio, name, self, self.source_rate, "source_rate")
                self._resample(piece, name, rates, filled(len(rates), self.sample_rate), shapes)

    @property
    def _is_waveform(self) -> bool:
        return self.source_rate is not None


@dataclass(kw_only=True)
class RandomSpeed(AlongTime):
    """Make a waveform longer or shorter by resampling it, so that its pitch moves too.

    A factor is rounded to a 16,000th. The filter is soxr's for the nearest half percent at which nothing folds back.

    Args:
        min_stretch: The least factor by which the length is multiplied, 0.9 by default. Below 1 is faster and higher.
        max_stretch: The greatest such factor, 1.1 by default.
        choices: The number of evenly spaced factors to draw from: 3 gives 0.9, 1 and 1.1. By default any factor in the
            range is drawn.
        field: The array to change, "audio" by default; or a list of several, such as paired recordings, which then get
            one draw. Timed columns follow the row's first recording.
        probability: The chance that a row is changed, from 0 to 1. By default every row is.
        time_axis: -1 for [bands, frames], or 0 for [frames, bands]. By default it is the field's own: 0 after
            `KaldiFbank` or with `Pad(field, axis=0)`, and otherwise -1.

    Examples:
        >>> spec = petaudio.make_transform_spec(["asr", steps.RandomSpeed(choices=3)])
        >>> len(spec.apply(audio, 16000)["audio"]) in (14400, 16000, 17600)
        True
    """

    field: str | Sequence[str] = "audio"
    probability: float = 1.0
    min_stretch: float = 0.9
    max_stretch: float = 1.1
    choices: int | None = None
    time_axis: int | None = None

    augments = True
    memory = Memory(row_copies=2, worker_bytes=RESAMPLING_BYTES)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_probability("probability", self.probability)
        require_range("min_stretch", self.min_stretch, "max_stretch", self.max_stretch)
        require_positive("min_stretch", self.min_stretch)
        if self.choices is not None:
            require_int("choices", self.choices)

    def lengths(self, shapes: Mapping[str, Shapes]) -> Mapping[str, Shapes]:
        rate = _rates_of(self.max_stretch if self._changes_largest else 1)
        return {name: self._stretched(name, shapes[name], rate) for name in self.names}

    def run(self, piece: Piece) -> None:
        shortest = self._shortest(self._arrays(piece))
        chances, draws = piece.uniform(2).T
        chosen = is_chosen(piece, chances, self.probability, self._changes_largest) & (shortest > 0)
        stretches = self.max_stretch if piece.draws.largest else self._stretches(draws)
        rates = np.where(chosen, _rates_of(stretches), _NOMINAL_RATE)
        positions = piece.positions
        for name in self.names:
            shapes = self._stretched(name, piece.arrays(name), rates)
            self._resample(piece, name, filled(len(rates), _NOMINAL_RATE), rates, shapes)
            if len(piece) < len(positions):
                rates = rates[np.isin(positions, piece.positions)]
                positions = piece.positions
        if self._moves_times:
            move_times(piece, stretches=rates / _NOMINAL_RATE)

    def _resample_lines(self, values: Arrays, source_rates: np.ndarray, rates: np.ndarray, results: Arrays) -> None:
        stretch_rows(values, source_rates, rates, _filter_rates(rates), results)

    @property
    def _changes_largest(self) -> bool:
        """Whether the longest that a row can become is a changed one."""
        return self.probability == 1 or (self.probability > 0 and self.max_stretch > 1)

    def _stretched(self, name: str, shapes: Shapes, rates: np.ndarray | int) -> Shapes:
        axis = self._axes[name]
        return _floating(shapes.with_lengths(resampled_lengths(shapes.along(axis), _NOMINAL_RATE, rates), axis))

    def _stretches(self, draws: np.ndarray) -> np.ndarray:
        if self.choices:
            draws = whole_numbers(draws, self.choices) / max(1, self.choices - 1)
        return between(draws, self.min_stretch, self.max_stretch)


def _filter_rates(rates: np.ndarray) -> np.ndarray:
    """Round rates away from the nominal one, which never widens their filters."""
    steps = rates / _FILTER_STEP
    rounded = np.where(rates < _NOMINAL_RATE, np.floor(steps), np.ceil(steps))
    return rounded.astype(np.int64) * _FILTER_STEP


def _rates_of(stretches: np.ndarray | float) -> np.ndarray:
    return np.asarray(np.maximum(1, np.rint(_NOMINAL_RATE * stretches)), np.int64)


@dataclass(kw_only=True)
class RandomShift(AlongTime):
    """Delay or advance a waveform by a random time, keeping its length and filling the gap with zeros.

    A shift that would leave nothing of the clip is not made.

    Args:
        min_seconds: The least delay in seconds, -0.005 by default. A negative one makes the sound earlier.
        max_seconds: The greatest delay in seconds, 0.005 by default.
        field: The array to change, "audio" by default; or a list of several, such as paired recordings, which then get
            one draw. Timed columns follow the row's first recording.
        probability: The chance that a row is changed, from 0 to 1. By default every row is.
        sample_rate: The rate of `field` in Hz, needed only for audio that no step loaded or made, or that a function of
            yours resampled. By default it is the rate that earlier steps left, and one that disagrees with that is
            refused.
        time_axis: -1 for [bands, frames], or 0 for [frames, bands]. By default it is the field's own: 0 after
            `KaldiFbank` or with `Pad(field, axis=0)`, and otherwise -1.

    Examples:
        >>> spec = petaudio.make_transform_spec(["asr", steps.RandomShift(min_seconds=0.1, max_seconds=0.1)])
        >>> np.array_equal(spec.apply(audio, 16000)["audio"][1600:], audio[:-1600])
        True
    """

    field: str | Sequence[str] = "audio"
    probability: float = 1.0
    sample_rate: float | None = None
    min_seconds: float = -0.005
    max_seconds: float = 0.005
    time_axis: int | None = None

    augments = True
    memory = Memory(row_copies=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_probability("probability", self.probability)
        require_range("min_seconds", self.min_seconds, "max_seconds", self.max_seconds)
        if self.sample_rate is not None:
            require_positive("sample_rate", self.sample_rate)

    def bind(self, schema: Schema) -> None:
        fields = {name: schema[name] for name in self.names}
        super().bind(schema)
        for name, field in fields.items():
            schema[name] = field

    def lengths(self, shapes: Mapping[str, Shapes]) -> Mapping[str, Shapes]:
        for name in self.names:
            sample_rates(shapes[name], name, self, self._given_rate(shapes[name]))
        return {name: shapes[name].with_dtype(shapes[name].dtype) for name in self.names}

    def run(self, piece: Piece) -> None:
        fields = self._arrays(piece)
        rates = {name: require_rates(each, name, self, self._given_rate(each)) for name, each in fields.items()}
        durations = {name: each.along(self._axes[name]) / rates[name] for name, each in fields.items()}
        # All fields move by whole steps of the coarsest, so that they stay aligned.
        coarsest = np.min(list(rates.values()), axis=0)
        latest = np.min(list(durations.values()), axis=0)
        earliest = -np.min([each.unpadded(self._axes[name]) / rates[name] for name, each in fields.items()], axis=0)
        chances, draws = piece.uniform(2).T
        chosen = is_chosen(piece, chances, self.probability, self.probability > 0) & (earliest < 0)
        delays = np.rint(between(draws, self.min_seconds, self.max_seconds) * coarsest) / coarsest
        delays = np.where(chosen & (earliest < delays) & (delays < latest), delays, 0.0)
        for name, values in fields.items():
            self._shift(piece, name, values, np.rint(delays * rates[name]).astype(np.int64))
        if self._moves_times and self._leader:
            move_times(piece, -delays, durations[self._leader] - delays)

    def _given_rate(self, shapes: Shapes) -> float | None:
        """Give the option `sample_rate`, which among several fields is for those that have no rate of their own."""
        return None if len(self.names) > 1 and shapes.rates is not None else self.sample_rate

    def _shift(self, piece: Piece, name: str, values: Arrays, delays: np.ndarray) -> None:
        axis = self._axes[name]
        result = piece.allocate(name, values)
        result.copy_from(values)
        for row, delay in zip(result.rows(), delays.tolist(), strict=True):
            timeline = row.T if axis == 0 else row
            if delay > 0:
                timeline[..., delay:] = timeline[..., :-delay]
                timeline[..., :delay] = 0
            elif delay < 0:
                timeline[..., :delay] = timeline[..., -delay:]
                timeline[..., delay:] = 0
        if values.valid is not None:
            result.valid = np.minimum(values.valid + np.maximum(delays, 0), values.along(axis))
