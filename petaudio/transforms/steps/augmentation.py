"""Random changes for training."""

import numbers
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from petaudio.audio.arrays import Arrays, Shapes
from petaudio.audio.resample import resampled_lengths
from petaudio.base.checks import (
    require_int,
    require_number,
    require_positive,
    require_probability,
    require_range,
)
from petaudio.errors import TransformError
from petaudio.transforms.fields import Field, Fields
from petaudio.transforms.piece import Piece
from petaudio.transforms.steps.arguments import (
    floats,
    leading_axes,
    require_rates,
    require_sequence,
    require_time_axis,
    same_lengths,
    same_shape,
    sample_rates,
)
from petaudio.transforms.steps.base import BuiltinStep, Known
from petaudio.transforms.steps.waveforms import resample_rows

if TYPE_CHECKING:
    from torch import Tensor


# Only the ratio of two rates matters to a change of speed.
_NOMINAL_RATE = 16000


@dataclass(frozen=True, kw_only=True)
class Augmentation(BuiltinStep):
    """The base of steps that change `field` with some `probability`. By default they keep each row's shape."""

    field: str = "audio"
    probability: float = 1.0

    copies_rows = True
    runs_ahead = False  # It draws as it works, and a later step's draws must come after those.

    def __post_init__(self) -> None:
        require_probability("probability", self.probability)

    def needs(self) -> Collection[str]:
        return (self.field,)

    def describe(self, fields: Fields) -> Mapping[str, Field]:
        return same_shape(fields, self.field)

    def output_shapes(self, known: Known) -> Mapping[str, Shapes]:
        return same_lengths(known, self.field)

    def run(self, piece: Piece) -> None:
        values = self._read(piece)
        result = piece.allocate(self.field, values)
        result.copy_from(values)
        rows, rates = result.rows(), self._rates(values)
        for row in self._chosen(piece, values):
            self._change(rows[row], piece.generator(row), rates[row])

    def _read(self, piece: Piece) -> Arrays:
        return floats(piece, self.field)

    def _rates(self, values: Arrays) -> list[int]:
        return [0] * len(values)

    def _chosen(self, piece: Piece, values: Arrays) -> list[int]:
        """Draw the rows to change. An empty row draws too, and is never chosen."""
        if piece.draws.largest:
            drawn = [self._when_largest()] * len(piece)
        else:
            drawn = [piece.generator(row).random() < self.probability for row in range(len(piece))]
        return [row for row, length in enumerate(values.lengths.tolist()) if drawn[row] and length]

    def _when_largest(self) -> bool:
        """Whether a row takes more memory with this step than without."""
        return self.probability > 0

    def _change(self, values: np.ndarray, random: np.random.Generator, rate: int) -> None:
        """Change one row in place."""
        raise NotImplementedError


@dataclass(frozen=True)
class RandomCrop(Augmentation):
    """Cut a longer waveform to a length, at a random place.

    A shorter one stays as it is. `CropOrPad(samples, random=True)` also pads it.

    Args:
        samples: The most samples to keep.
        field: The waveform to change, "audio" by default.
        probability: The chance that a row is changed, from 0 to 1. By default every row is.

    Examples:
        >>> spec = petaudio.make_transform_spec([steps.LoadAudio(), steps.RandomCrop(4000)])
        >>> spec.apply(audio, 16000)["audio"].shape
        (4000,)
    """

    samples: int

    copies_rows, runs_ahead = False, True

    def __post_init__(self) -> None:
        super().__post_init__()
        require_int("samples", self.samples)

    def describe(self, fields: Fields) -> Mapping[str, Field]:
        return {self.field: Field(np.float32, (*leading_axes(fields, self.field), None))}

    def _when_largest(self) -> bool:
        return self.probability == 1

    def output_shapes(self, known: Known) -> Mapping[str, Shapes]:
        if not isinstance(audio := known.get(self.field), Shapes):
            return {}
        lengths = np.minimum(audio.lengths, self.samples) if self.probability == 1 else audio.lengths
        return {self.field: audio.with_lengths(lengths)}

    def run(self, piece: Piece) -> None:
        audio = self._read(piece)
        starts, lengths = np.zeros(len(audio), np.int64), audio.lengths.copy()
        for row in self._chosen(piece, audio):
            starts[row] = piece.generator(row).integers(max(0, lengths[row] - self.samples) + 1)
            lengths[row] = min(lengths[row], self.samples)
        piece.compute(Arrays.copy_from, piece.allocate(self.field, audio.with_lengths(lengths)), audio, starts)


@dataclass(frozen=True, kw_only=True)
class _Level(Augmentation):
    min_db: float
    max_db: float

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range("min_db", self.min_db, "max_db", self.max_db)

    def _amplitude(self, random: np.random.Generator) -> np.float32:
        return np.float32(10 ** (random.uniform(self.min_db, self.max_db) / 20))


@dataclass(frozen=True, kw_only=True)
class RandomGain(_Level):
    """Amplify a waveform by a gain that is drawn evenly from a range of decibels.

    Nothing is clipped, so samples may pass 1.

    Args:
        min_db: The least gain in dB, -10 by default.
        max_db: The greatest gain in dB, 10 by default.
        field: The waveform to change, "audio" by default.
        probability: The chance that a row is changed, from 0 to 1. By default every row is.

    Examples:
        >>> spec = petaudio.make_transform_spec(["asr", steps.RandomGain(min_db=-20, max_db=-20)])
        >>> np.allclose(spec.apply(audio, 16000)["audio"], audio / 10)
        True
    """

    min_db: float = -10.0
    max_db: float = 10.0

    def _change(self, values: np.ndarray, random: np.random.Generator, rate: int) -> None:
        values *= self._amplitude(random)


@dataclass(frozen=True, kw_only=True)
class WhiteNoise(_Level):
    """Add Gaussian noise to a waveform, at a level that is drawn evenly from a range of decibels.

    The level does not depend on the clip's own. For a signal-to-noise ratio, use `AddNoise`.

    Args:
        min_db: The noise's least RMS in dB of full scale, -90 by default.
        max_db: The noise's greatest RMS in dB of full scale, -46 by default.
        field: The waveform to change, "audio" by default.
        probability: The chance that a row is changed, from 0 to 1. By default every row is.

    Examples:
        >>> spec = petaudio.make_transform_spec(["asr", steps.WhiteNoise(min_db=-20, max_db=-20)])
        >>> round(float((spec.apply(audio, 16000)["audio"] - audio).std()), 2)
        0.1
    """

    min_db: float = -90.0
    max_db: float = -46.0

    def _change(self, values: np.ndarray, random: np.random.Generator, rate: int) -> None:
        amplitude, noise = self._amplitude(random), random.standard_normal(values.shape, np.float32)
        noise *= amplitude
        values += noise


@dataclass(frozen=True, kw_only=True)
class Timed(Augmentation):
    """The base of augmentations that need a rate. `sample_rate` is for audio that no step loaded or made."""

    sample_rate: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.sample_rate is not None:
            require_int("sample_rate", self.sample_rate)

    def output_shapes(self, known: Known) -> Mapping[str, Shapes]:
        if isinstance(audio := known.get(self.field), Shapes):
            sample_rates(audio, self.field, self, "sample_rate", self.sample_rate)
        return super().output_shapes(known)

    def _rates(self, values: Arrays) -> list[int]:
        return require_rates(values, self.field, self, "sample_rate", self.sample_rate).tolist()


@dataclass(frozen=True, kw_only=True)
class RandomShift(Timed):
    """Delay or advance a waveform by a random time, keeping its length and filling the gap with zeros.

    A shift that would leave nothing of the clip is not made.

    Args:
        min_seconds: The least delay in seconds, -0.005 by default. A negative one makes the sound earlier.
        max_seconds: The greatest delay in seconds, 0.005 by default.
        field: The waveform to change, "audio" by default.
        probability: The chance that a row is changed, from 0 to 1. By default every row is.
        sample_rate: The rate of `field` in Hz, needed only for audio that no step loaded or made, or that a function of
            yours resampled. By default it is the rate that earlier steps left, and one that disagrees with that is
            refused.

    Examples:
        >>> spec = petaudio.make_transform_spec(["asr", steps.RandomShift(min_seconds=0.1, max_seconds=0.1)])
        >>> np.array_equal(spec.apply(audio, 16000)["audio"][1600:], audio[:-1600])
        True
    """

    min_seconds: float = -0.005
    max_seconds: float = 0.005

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range("min_seconds", self.min_seconds, "max_seconds", self.max_seconds)

    def _change(self, values: np.ndarray, random: np.random.Generator, rate: int) -> None:
        delay = round(random.uniform(self.min_seconds, self.max_seconds) * rate)
        if 0 < delay < values.shape[-1]:
            values[..., delay:], values[..., :delay] = values[..., :-delay], 0
        elif 0 < -delay < values.shape[-1]:
            values[..., :delay], values[..., delay:] = values[..., -delay:], 0


@dataclass(frozen=True, kw_only=True)
class RandomSpeed(Augmentation):
    """Make a waveform longer or shorter by resampling it, so that its pitch moves too.

    Args:
        min_stretch: The least factor by which the length is multiplied, 0.9 by default. Below 1 is faster and higher.
        max_stretch: The greatest such factor, 1.1 by default.
        choices: The number of evenly spaced factors to draw from: 3 gives 0.9, 1 and 1.1. By default any factor in the
            range is drawn.
        field: The waveform to change, "audio" by default.
        probability: The chance that a row is changed, from 0 to 1. By default every row is.

    Examples:
        >>> spec = petaudio.make_transform_spec(["asr", steps.RandomSpeed(choices=3)])
        >>> len(spec.apply(audio, 16000)["audio"]) in (14400, 16000, 17600)
        True
    """

    min_stretch: float = 0.9
    max_stretch: float = 1.1
    choices: int | None = None

    runs_ahead = True

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range("min_stretch", self.min_stretch, "max_stretch", self.max_stretch)
        require_positive("min_stretch", self.min_stretch)
        if self.choices is not None:
            require_int("choices", self.choices)

    def describe(self, fields: Fields) -> Mapping[str, Field]:
        return {self.field: Field(np.float32, (*leading_axes(fields, self.field), None))}

    def _when_largest(self) -> bool:
        return self.probability == 1 or (self.probability > 0 and self.max_stretch > 1)

    def output_shapes(self, known: Known) -> Mapping[str, Shapes]:
        if not isinstance(audio := known.get(self.field), Shapes):
            return {}
        rate = _rate_of(self.max_stretch if self._when_largest() else 1)
        return {self.field: audio.with_lengths(resampled_lengths(audio.lengths, _NOMINAL_RATE, rate))}

    def run(self, piece: Piece) -> None:
        audio = self._read(piece)
        rates = np.full(len(audio), _NOMINAL_RATE)
        for row in self._chosen(piece, audio):
            rates[row] = _rate_of(self.max_stretch if piece.draws.largest else self._stretch(piece.generator(row)))
        results = piece.allocate(self.field, audio.with_lengths(resampled_lengths(audio.lengths, _NOMINAL_RATE, rates)))
        piece.compute(resample_rows, audio, [_NOMINAL_RATE] * len(audio), rates.tolist(), results)

    def _stretch(self, random: np.random.Generator) -> float:
        if self.choices:
            return random.choice(np.linspace(self.min_stretch, self.max_stretch, self.choices))
        return random.uniform(self.min_stretch, self.max_stretch)


def _rate_of(stretch: float) -> int:
    return max(1, round(_NOMINAL_RATE * float(stretch)))


@dataclass(frozen=True, kw_only=True)
class SpecAugment(Augmentation):
    """Mask random runs of bands and random runs of frames in features.

    Each mask's width is drawn evenly from 0 to its limit, and masks may overlap. Beside a recipe, it runs where it
    stands, so put it after the recipe's name, and give it the name of the recipe's features.

    Args:
        field: The features to change, "mel" by default.
        freq_masks: The number of runs of bands, 2 by default.
        freq_width: The most bands in one run, 15 by default.
        time_masks: The number of runs of frames, 2 by default.
        time_width: The most frames in one run if it is an int, or their share of the row's frames if it is a float. The
            default is 0.05.
        value: What the masked cells are set to, 0 by default.
        time_axis: -1 for [bands, frames], or 0 for [frames, bands]. By default it is 0 after `KaldiFbank`, and
            otherwise -1, so give 0 for Kaldi's features that were stored.
        probability: The chance that a row is changed, from 0 to 1. By default every row is.

    Examples:
        >>> spec = petaudio.make_transform_spec([steps.LoadAudio(), steps.LogMel(), steps.SpecAugment(time_masks=0)])
        >>> masked_bands = (spec.apply(audio, 16000)["mel"] == 0).all(axis=1)
        >>> 0 < int(masked_bands.sum()) <= 30
        True
    """

    field: str = "mel"
    freq_masks: int = 2
    freq_width: int = 15
    time_masks: int = 2
    time_width: int | float = 0.05
    value: float = 0.0
    time_axis: int | None = None

    needs_time_axis = True

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("freq_masks", "freq_width", "time_masks"):
            require_int(name, getattr(self, name), 0)
        if isinstance(self.time_width, numbers.Integral):
            require_int("time_width", self.time_width, 0)
        else:
            require_probability("time_width", self.time_width)
        require_number("value", self.value)
        require_time_axis(self.time_axis)

    def _read(self, piece: Piece) -> Arrays:
        return floats(piece, self.field, _require_features)

    def _change(self, values: np.ndarray, random: np.random.Generator, rate: int) -> None:
        values = values.T if self.time_axis == 0 else values
        runs = self._runs(values.shape[-2], values.shape[-1], random)
        for run in runs[: self.freq_masks]:
            values[..., run, :] = self.value
        for run in runs[self.freq_masks :]:
            values[..., run] = self.value

    def runs_on_device(self, fields: Fields, on_device: Collection[str]) -> bool:
        return self.field in on_device and len(fields[self.field].shape or ()) == 2 and self.time_axis != 0

    @property
    def device_argument_count(self) -> int:
        return 2 * (self.freq_masks + self.time_masks)

    def device_arguments(self, piece: Piece, fields: Fields) -> tuple[Mapping[str, Shapes], np.ndarray]:
        values, bands = self._read(piece), leading_axes(fields, self.field)[0] or 0
        edges = np.zeros((len(values), self.device_argument_count))
        for row in self._chosen(piece, values):
            runs = self._runs(bands, int(values.lengths[row]), piece.generator(row))
            edges[row] = [edge for run in runs for edge in (run.start, run.stop)]
        return {self.field: values}, edges

    def run_on_device(self, values: "Tensor", arguments: "Tensor", host_arguments: np.ndarray) -> dict[str, "Tensor"]:
        from petaudio.audio import tensors

        bands = tensors.covered(arguments[:, 1 : 1 + 2 * self.freq_masks], values.shape[1])
        frames = tensors.covered(arguments[:, 1 + 2 * self.freq_masks :], values.shape[2])
        return {self.field: values.masked_fill(bands[:, :, None] | frames[:, None, :], self.value)}

    def _runs(self, bands: int, frames: int, random: np.random.Generator) -> list[slice]:
        """Draw the runs of bands, and then those of frames."""
        time_width = int(self.time_width * (1 if isinstance(self.time_width, numbers.Integral) else frames))
        sizes = [(bands, self.freq_width)] * self.freq_masks + [(frames, time_width)] * self.time_masks
        return [_run(size, widest, random) for size, widest in sizes]


def _require_features(field: str, value: Any) -> np.ndarray:
    if require_sequence(field, value).ndim < 2:
        raise TransformError(
            f"{field!r} has one axis, and SpecAugment takes [bands, frames]; give it features as its field"
        )
    return value


def _run(size: int, widest: int, random: np.random.Generator) -> slice:
    width = int(random.integers(min(widest, size) + 1))
    start = int(random.integers(size - width + 1))
    return slice(start, start + width)
