"""Random changes for training. None alters its input, which a column or another field may share."""

import numbers
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from petaudio.audio.resample import resample
from petaudio.base.checks import require_int, require_number, require_positive, require_probability, require_range
from petaudio.errors import TransformError
from petaudio.transforms.step import Row, RowContext, Step
from petaudio.transforms.steps.padding import sequence
from petaudio.transforms.steps.waveforms import leading_axes, same_shape, waveform
from petaudio.transforms.transform import Field

# Only the ratio of two rates matters to a change of speed.
_NOMINAL_RATE = 16000


@dataclass(frozen=True, kw_only=True)
class _Augmentation(Step):
    field: str = "audio"
    probability: float = 1.0

    def __post_init__(self) -> None:
        require_probability("probability", self.probability)

    def needs(self) -> Collection[str]:
        return (self.field,)

    def gives(self, known: Mapping[str, Field]) -> Mapping[str, Field]:
        return same_shape(known, self.field)

    def apply(self, row: Row, context: RowContext) -> None:
        values = self._read(row)
        chosen = self._when_largest() if context.largest else context.random.random() < self.probability
        row[self.field] = self._changed(values, context) if chosen and values.size else values

    def _read(self, row: Row) -> np.ndarray:
        return waveform(row, self.field)

    def _when_largest(self) -> bool:
        """Whether a row takes the most memory with this step, or without."""
        return self.probability > 0

    def _changed(self, values: np.ndarray, context: RowContext) -> np.ndarray:
        raise NotImplementedError


@dataclass(frozen=True)
class RandomCrop(_Augmentation):
    """With `probability`, cut a longer clip to `samples`, at a random place. A shorter one stays as it is."""

    samples: int

    def __post_init__(self) -> None:
        super().__post_init__()
        require_int("samples", self.samples)

    def gives(self, known: Mapping[str, Field]) -> Mapping[str, Field]:
        return {self.field: Field(np.float32, (*leading_axes(known, self.field), None))}

    def _when_largest(self) -> bool:
        return self.probability == 1

    def _changed(self, values: np.ndarray, context: RowContext) -> np.ndarray:
        start = int(context.random.integers(max(0, values.shape[-1] - self.samples) + 1))
        return values[..., start : start + self.samples]


@dataclass(frozen=True, kw_only=True)
class _Level(_Augmentation):
    min_db: float
    max_db: float

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range("min_db", self.min_db, "max_db", self.max_db)

    def _amplitude(self, context: RowContext) -> np.float32:
        return np.float32(10 ** (context.random.uniform(self.min_db, self.max_db) / 20))


@dataclass(frozen=True, kw_only=True)
class RandomGain(_Level):
    """With `probability`, amplify by between `min_db` and `max_db`. Nothing is clipped."""

    min_db: float = -10.0
    max_db: float = 10.0

    def _changed(self, values: np.ndarray, context: RowContext) -> np.ndarray:
        return np.multiply(values, self._amplitude(context), out=context.empty(self.field, values.shape))


@dataclass(frozen=True, kw_only=True)
class WhiteNoise(_Level):
    """With `probability`, add Gaussian noise whose RMS is between `min_db` and `max_db` of full scale."""

    min_db: float = -90.0
    max_db: float = -46.0

    def _changed(self, values: np.ndarray, context: RowContext) -> np.ndarray:
        amplitude, noisy = self._amplitude(context), context.empty(self.field, values.shape)
        context.random.standard_normal(dtype=np.float32, out=noisy)
        noisy *= amplitude
        noisy += values
        return noisy


@dataclass(frozen=True, kw_only=True)
class RandomShift(_Augmentation):
    """With `probability`, delay by between `min_seconds` and `max_seconds`, keeping the length and filling with zeros.

    A shift that would leave nothing of the clip is not made. `sample_rate` is needed only for audio that no step
    loaded or made.
    """

    min_seconds: float = -0.005
    max_seconds: float = 0.005
    sample_rate: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range("min_seconds", self.min_seconds, "max_seconds", self.max_seconds)
        if self.sample_rate is not None:
            require_int("sample_rate", self.sample_rate)

    def _changed(self, values: np.ndarray, context: RowContext) -> np.ndarray:
        rate = context.sample_rate(self.field, self.sample_rate, "RandomShift a sample_rate")
        delay = round(context.random.uniform(self.min_seconds, self.max_seconds) * rate)
        if not 0 < abs(delay) < values.shape[-1]:
            return values
        shifted = context.empty(self.field, values.shape)
        if delay > 0:
            shifted[..., :delay], shifted[..., delay:] = 0, values[..., :-delay]
        else:
            shifted[..., :delay], shifted[..., delay:] = values[..., -delay:], 0
        return shifted


@dataclass(frozen=True, kw_only=True)
class RandomSpeed(_Augmentation):
    """With `probability`, resample to between `min_stretch` and `max_stretch` times the length; pitch moves too.

    With `choices`, the stretch is one of that many evenly spaced values.
    """

    min_stretch: float = 0.9
    max_stretch: float = 1.1
    choices: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range("min_stretch", self.min_stretch, "max_stretch", self.max_stretch)
        require_positive("min_stretch", self.min_stretch)
        if self.choices is not None:
            require_int("choices", self.choices)

    def gives(self, known: Mapping[str, Field]) -> Mapping[str, Field]:
        return {self.field: Field(np.float32, (*leading_axes(known, self.field), None))}

    def _when_largest(self) -> bool:
        return self.probability == 1 or (self.probability > 0 and self.max_stretch > 1)

    def _changed(self, values: np.ndarray, context: RowContext) -> np.ndarray:
        if context.largest:
            stretch = self.max_stretch
        elif self.choices:
            stretch = context.random.choice(np.linspace(self.min_stretch, self.max_stretch, self.choices))
        else:
            stretch = context.random.uniform(self.min_stretch, self.max_stretch)
        return resample(values, _NOMINAL_RATE, max(1, round(_NOMINAL_RATE * float(stretch))))


@dataclass(frozen=True, kw_only=True)
class SpecAugment(_Augmentation):
    """With `probability`, set runs of bands and runs of frames of [bands, frames] features to `value`.

    Each of `freq_masks` covers up to `freq_width` bands, and each of `time_masks` up to `time_width` frames. A
    `time_width` that is a float is a share of the row's frames.
    """

    field: str = "mel"
    freq_masks: int = 2
    freq_width: int = 15
    time_masks: int = 2
    time_width: int | float = 0.05
    value: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("freq_masks", "freq_width", "time_masks"):
            require_int(name, getattr(self, name), 0)
        if isinstance(self.time_width, numbers.Integral):
            require_int("time_width", self.time_width, 0)
        else:
            require_probability("time_width", self.time_width)
        require_number("value", self.value)

    def _read(self, row: Row) -> np.ndarray:
        if (values := sequence(row, self.field)).ndim < 2:
            raise TransformError(f"{self.field!r} has one axis, and SpecAugment takes [bands, frames]; mask features")
        return values.astype(np.float32, copy=False)

    def _changed(self, values: np.ndarray, context: RowContext) -> np.ndarray:
        masked = context.empty(self.field, values.shape)
        masked[...] = values
        runs = self._runs(values.shape[-2], values.shape[-1], context.random)
        for run in runs[: self.freq_masks]:
            masked[..., run, :] = self.value
        for run in runs[self.freq_masks :]:
            masked[..., run] = self.value
        return masked

    def _runs(self, bands: int, frames: int, random: np.random.Generator) -> list[slice]:
        """Those of bands, then those of frames."""
        time_width = int(self.time_width * (1 if isinstance(self.time_width, numbers.Integral) else frames))
        sizes = [(bands, self.freq_width)] * self.freq_masks + [(frames, time_width)] * self.time_masks
        return [_run(size, widest, random) for size, widest in sizes]


def _run(size: int, widest: int, random: np.random.Generator) -> slice:
    width = int(random.integers(min(widest, size) + 1))
    start = int(random.integers(size - width + 1))
    return slice(start, start + width)
