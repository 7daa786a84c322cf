"""Steps that turn waveforms into mel features, and the normalisation of either."""

import functools
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from petaudio.audio.mel import SMALLEST_POWER, Mel, fill_cepstrum
from petaudio.base.checks import require_choice, require_int, require_positive
from petaudio.errors import OptionError
from petaudio.transforms.step import Row, RowContext, Step
from petaudio.transforms.steps.padding import sequence
from petaudio.transforms.steps.spectral import Framing
from petaudio.transforms.steps.waveforms import leading_axes, same_shape, waveform
from petaudio.transforms.transform import Field


@dataclass(frozen=True, kw_only=True)
class MelSpectrogram(Framing):
    """float32 [n_mels, frames] of `field`, as `librosa.feature.melspectrogram`. A clip too short for a frame has none.

    `magnitude` names a field for the linear spectrogram of the same pass. `sample_rate` is needed only for audio that
    no step loaded or made.
    """

    into: str = "mel"
    magnitude: str | None = None
    sample_rate: int | None = None
    n_mels: int = 80
    fmin: float = 0.0
    fmax: float | None = None
    power: float = 2.0
    htk: bool = False
    norm: str | None = "slaney"

    def __post_init__(self) -> None:
        if self.magnitude == self.into:
            raise OptionError(f"into and magnitude are both {self.into!r}; name each differently")
        if self.sample_rate is not None:
            require_int("sample_rate", self.sample_rate)
        self._mel  # noqa: B018 - checks the options

    @functools.cached_property
    def _mel(self) -> Mel:
        return Mel(self._stft, self.n_mels, self.fmin, self.fmax, self.power, self.htk, self.norm)

    @property
    def _heights(self) -> dict[str, int]:
        return {self.into: self.n_mels} | ({self.magnitude: self._stft.bins} if self.magnitude else {})

    def gives(self, known: Mapping[str, Field]) -> Mapping[str, Field]:
        samples = (known[self.field].shape or (None,))[-1] if self.field in known else None
        channels, frames = leading_axes(known, self.field), samples and self._stft.whole_frames(samples)
        return {name: Field(np.float32, (*channels, height, frames)) for name, height in self._heights.items()}

    def apply(self, row: Row, context: RowContext) -> None:
        audio = waveform(row, self.field)
        rate = context.sample_rate(self.field, self.sample_rate, f"{type(self).__name__} a sample_rate")
        channels, frames = audio.shape[:-1], self._stft.whole_frames(audio.shape[-1])
        outputs = {name: context.empty(name, (*channels, height, frames)) for name, height in self._heights.items()}
        if not channels:
            self._fill(audio, rate, *outputs.values())
        for channel, samples in enumerate(audio if channels else ()):
            self._fill(samples, rate, *(output[channel] for output in outputs.values()))
        row.update(outputs)

    def _fill(self, samples: np.ndarray, rate: int, features: np.ndarray, magnitude: np.ndarray | None = None) -> None:
        self._mel.fill(samples, rate, features, magnitude)


@dataclass(frozen=True, kw_only=True)
class LogMel(MelSpectrogram):
    """The natural logarithm of `MelSpectrogram`, whose values are first raised to at least `floor`."""

    floor: float = 1e-10

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive("floor", self.floor)

    def _fill(self, samples: np.ndarray, rate: int, features: np.ndarray, magnitude: np.ndarray | None = None) -> None:
        self._mel.fill(samples, rate, features, magnitude, self.floor)


@dataclass(frozen=True, kw_only=True)
class MFCC(MelSpectrogram):
    """float32 [n_mfcc, frames], as `librosa.feature.mfcc`. Bands are kept within `top_db` of the channel's peak."""

    into: str = "mfcc"
    n_mfcc: int = 20
    top_db: float | None = 80.0

    def __post_init__(self) -> None:
        super().__post_init__()
        require_int("n_mfcc", self.n_mfcc)
        if self.n_mfcc > self.n_mels:
            raise OptionError(f"n_mfcc={self.n_mfcc} must not exceed n_mels={self.n_mels}")
        if self.top_db is not None:
            require_positive("top_db", self.top_db)

    @property
    def _heights(self) -> dict[str, int]:
        return super()._heights | {self.into: self.n_mfcc}

    def _fill(self, samples: np.ndarray, rate: int, features: np.ndarray, magnitude: np.ndarray | None = None) -> None:
        mel = np.empty((self.n_mels, features.shape[1]), np.float32)
        self._mel.fill(samples, rate, mel, magnitude, SMALLEST_POWER)
        fill_cepstrum(mel, self.top_db, features)


@dataclass(frozen=True, kw_only=True)
class Normalize(Step):
    """Scale `field` by the row's own statistics.

    The `method` "standard" gives (x - mean) / sqrt(variance + epsilon); "per_band" does so for each band or channel
    over time; "peak" divides by the largest magnitude, or by `epsilon` if that is larger.
    """

    field: str = "audio"
    method: str = "standard"
    epsilon: float = 1e-7

    def __post_init__(self) -> None:
        require_choice("method", self.method, ("standard", "per_band", "peak"))
        require_positive("epsilon", self.epsilon)

    def needs(self) -> Collection[str]:
        return (self.field,)

    def gives(self, known: Mapping[str, Field]) -> Mapping[str, Field]:
        return same_shape(known, self.field)

    def apply(self, row: Row, context: RowContext) -> None:
        values = sequence(row, self.field).astype(np.float32, copy=False)
        row[self.field] = result = context.empty(self.field, values.shape)
        if not values.size:
            return
        if self.method == "peak":
            np.divide(values, np.float32(max(np.abs(values).max(), self.epsilon)), out=result)
            return
        axis = -1 if self.method == "per_band" else None
        # In float64, or the rounding of a constant band's mean would be scaled up into noise.
        np.subtract(values, values.mean(axis, np.float64, keepdims=True).astype(np.float32), out=result)
        result /= np.sqrt(np.square(result).mean(axis, keepdims=True) + np.float32(self.epsilon))
