"""Steps that turn waveforms into mel features."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from petaudio.audio.arrays import Arrays, Shapes
from petaudio.audio.mel import SMALLEST_POWER, Mel, fill_cepstrum
from petaudio.base.checks import (
    require_int,
    require_positive,
)
from petaudio.errors import OptionError
from petaudio.transforms.fields import Fields
from petaudio.transforms.piece import Piece
from petaudio.transforms.steps.arguments import (
    floats,
    require_rates,
    sample_rates,
)
from petaudio.transforms.steps.base import Known
from petaudio.transforms.steps.spectral import LibrosaFraming

if TYPE_CHECKING:
    from torch import Tensor

_LOG_MEL = "__log_mel"


@dataclass(frozen=True, kw_only=True)
class MelSpectrogram(LibrosaFraming):
    """Write the mel spectrogram of `field` as float32 [n_mels, frames], as `librosa.feature.melspectrogram` does.

    A clip too short for a frame has none. `magnitude` names a field for the linear spectrogram of the same pass.
    `sample_rate` is needed only for audio that no step loaded or made.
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

    device_argument_count = 1

    def __post_init__(self) -> None:
        if self.magnitude == self.into:
            raise OptionError(f"into and magnitude are both {self.into!r}; name each differently")
        if self.sample_rate is not None:
            require_int("sample_rate", self.sample_rate)
        self._mel  # noqa: B018 - checks the options

    @functools.cached_property
    def _mel(self) -> Mel:
        return Mel(self.stft, self.n_mels, self.fmin, self.fmax, self.power, self.htk, self.norm)

    @functools.cached_property
    def _heights(self) -> dict[str, int]:
        return {self.into: self.n_mels} | ({self.magnitude: self.stft.bins} if self.magnitude else {})

    def output_shapes(self, known: Known) -> Mapping[str, Shapes]:
        if self.sample_rate and isinstance(audio := known.get(self.field), Shapes):
            sample_rates(audio, self.field, self, "sample_rate", self.sample_rate)
        return super().output_shapes(known)

    def run(self, piece: Piece) -> None:
        audio = floats(piece, self.field)
        if len(distinct := set((rates := self._rates(audio)).tolist())) == 1:
            self._compute(piece, audio, self._filler(distinct.pop()))
        else:
            self._compute(piece, audio, self._fill_by_rate, rates)
        piece.columns.pop(_LOG_MEL, None)

    def device_arguments(self, piece: Piece, fields: Fields) -> tuple[Mapping[str, Shapes], np.ndarray]:
        audio = floats(piece, self.field)
        return self.output_shapes({self.field: audio}), self._rates(audio)[:, None]

    def run_on_device(self, values: "Tensor", arguments: "Tensor", host_arguments: np.ndarray) -> dict[str, "Tensor"]:
        from petaudio.audio import tensors

        magnitude = tensors.spectrum(self.stft, values, int(host_arguments[:, 0].max())).abs()
        power = tensors.mel_power(self._mel, magnitude, host_arguments[:, 1].astype(int).tolist())
        features = self._from_power(power, arguments[:, 0]).float()
        return {self.into: features} | ({self.magnitude: magnitude} if self.magnitude else {})

    def _rates(self, audio: Arrays) -> np.ndarray:
        return require_rates(audio, self.field, self, "sample_rate", self.sample_rate)

    def _fill_by_rate(self, audio: Arrays, rates: np.ndarray, *outputs: Arrays) -> None:
        for rate in set(rates.tolist()):
            rows = np.flatnonzero(rates == rate)
            self._filler(rate)(audio[rows], *(output[rows] for output in outputs))

    def _filler(self, rate: int) -> Callable[..., None]:
        """Give the function that fills the outputs from audio at one rate."""
        return functools.partial(self._mel.fill, rate)

    def _from_power(self, power: "Tensor", lengths: "Tensor") -> "Tensor":
        return power


@dataclass(frozen=True, kw_only=True)
class LogMel(MelSpectrogram):
    """Write the natural logarithm of `MelSpectrogram`, whose values are first raised to at least `floor`."""

    floor: float = 1e-10

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive("floor", self.floor)

    def _filler(self, rate: int) -> Callable[..., None]:
        return functools.partial(self._mel.fill, rate, floor=self.floor)

    def _from_power(self, power: "Tensor", lengths: "Tensor") -> "Tensor":
        return power.clamp_(min=self.floor).log_()


@dataclass(frozen=True, kw_only=True)
class MFCC(MelSpectrogram):
    """Write the cepstrum of `field` as float32 [n_mfcc, frames], as `librosa.feature.mfcc` does.

    Bands are kept within `top_db` of the channel's peak.
    """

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

    @functools.cached_property
    def _heights(self) -> dict[str, int]:
        return super()._heights | {self.into: self.n_mfcc}

    def output_shapes(self, known: Known) -> Mapping[str, Shapes]:
        shapes = {**super().output_shapes(known)}
        return shapes and shapes | {_LOG_MEL: known[self.field].with_bands(self.n_mels, shapes[self.into].lengths)}

    def _filler(self, rate: int) -> Callable[..., None]:
        return functools.partial(self._fill, rate)

    def _fill(self, rate: int, audio: Arrays, *outputs: Arrays) -> None:
        cepstrum, *magnitude, log_mel = outputs
        self._mel.fill(rate, audio, log_mel, *magnitude, floor=SMALLEST_POWER)
        fill_cepstrum(log_mel, self.top_db, cepstrum)

    def _from_power(self, power: "Tensor", lengths: "Tensor") -> "Tensor":
        from petaudio.audio import tensors

        return tensors.cepstrum(power, lengths, self.n_mfcc, self.top_db)
