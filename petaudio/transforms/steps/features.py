"""Steps that turn waveforms into mel features."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from petaudio.audio.arrays import Arrays, Shapes
from petaudio.audio.mel import SMALLEST_POWER, Mel, fill_cepstrum
from petaudio.base.checks import require_int, require_positive
from petaudio.errors import OptionError
from petaudio.transforms.piece import NOTE, Piece
from petaudio.transforms.schema import Field, Schema
from petaudio.transforms.steps.base import floats, require_rates
from petaudio.transforms.steps.spectral import LibrosaFraming

if TYPE_CHECKING:
    from torch import Tensor

_LOG_MEL = f"{NOTE}log-mel"


@dataclass(kw_only=True)
class MelSpectrogram(LibrosaFraming):
    """Write a waveform's mel spectrogram as float32 [n_mels, frames], as `librosa.feature.melspectrogram` does.

    An axis of channels comes first, if the waveform has one. A clip too short for a frame has no frames. Clips at
    different sample rates are refused, so put `Resample` first if the rates differ. `Spectrogram` says which sizes of
    `n_fft` are fastest.

    Args:
        field: The waveform to read, "audio" by default.
        into: The field to write, "mel" by default.
        magnitude: A name for a further field with the linear magnitude of the same pass, as float32
            [n_fft // 2 + 1, frames]. By default that is not kept.
        n_mels: The number of mel bands, 80 by default.
        fmin: The lower edge of the lowest band in Hz, 0 by default.
        fmax: The upper edge of the highest band in Hz, at most half the sample rate, which is the default.
        power: The exponent of the magnitude: 2, the default, for power, or 1 for amplitude.
        htk: Whether to use HTK's mel scale. By default it is Slaney's.
        norm: "slaney", the default, gives every band the same area. None gives every band a peak of 1.
        n_fft: The length of a frame's FFT in samples, 1024 by default.
        hop_length: The samples from one frame's start to the next. By default it is a quarter of the window.
        win_length: The window's length in samples, at most `n_fft`, which is the default.
        window: The window's name, as `scipy.signal.get_window` takes it. The default is "hann".
        center: Whether the clip gets `n_fft // 2` more samples at each end, so that it has `1 + samples // hop_length`
            frames, each centred on its time. True by default.
        pad_mode: What those added samples are: "constant" (zeros, the default), "reflect", "edge" or "symmetric".
        sample_rate: The rate of `field` in Hz, needed only for audio that no step loaded or made, or that a function of
            yours resampled. By default it is the rate that earlier steps left, and one that disagrees with that is
            refused.

    Examples:
        >>> spec = petaudio.make_transform_spec([steps.LoadAudio(), steps.MelSpectrogram(n_mels=40, hop_length=160)])
        >>> spec.apply(audio, 16000)["mel"].shape
        (40, 101)
    """

    into: str = "mel"
    magnitude: str | None = None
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
        super().__post_init__()
        self._mel  # noqa: B018 - checks the options

    @functools.cached_property
    def _mel(self) -> Mel:
        return Mel(self.stft, self.n_mels, self.fmin, self.fmax, self.power, self.htk, self.norm)

    @functools.cached_property
    def _heights(self) -> dict[str, int]:
        return {self.into: self.n_mels} | ({self.magnitude: self.stft.bins} if self.magnitude else {})

    def bind(self, schema: Schema) -> None:
        rate = self.sample_rate or schema[self.field].sample_rate
        if rate and not schema.is_open:
            self._mel.require_within(rate)
        super().bind(schema)

    def run(self, piece: Piece) -> None:
        audio = floats(piece, self.field)
        if len(audio):
            self._fill(self._known_rate(audio), audio, *self._allocate(piece, audio))
        piece.columns.pop(_LOG_MEL, None)

    def device_arguments(self, piece: Piece, fields: Mapping[str, Field]) -> tuple[Mapping[str, Shapes], np.ndarray]:
        audio = floats(piece, self.field)
        return self.lengths({self.field: audio}), require_rates(audio, self.field, self, self.sample_rate)[:, None]

    def run_on_device(self, values: "Tensor", arguments: "Tensor", host_arguments: np.ndarray) -> dict[str, "Tensor"]:
        from petaudio.audio import tensors

        magnitude = tensors.spectrum(self.stft, values, int(host_arguments[:, 0].max())).abs()
        power = tensors.mel_power(self._mel, magnitude, int(host_arguments[0, 1]))
        features = self._from_power(power, arguments[:, 0]).float()
        return {self.into: features} | ({self.magnitude: magnitude} if self.magnitude else {})

    def _rate(self, audio: Shapes) -> int | None:
        rate = super()._rate(audio)
        if rate:
            self._mel.require_within(rate)
        return rate

    def _known_rate(self, audio: Arrays) -> int:
        return int(require_rates(audio, self.field, self, self.sample_rate)[0])

    def _fill(self, rate: int, audio: Arrays, *outputs: Arrays) -> None:
        self._mel.fill(rate, audio, *outputs)

    def _from_power(self, power: "Tensor", lengths: "Tensor") -> "Tensor":
        return power


@dataclass(kw_only=True)
class LogMel(MelSpectrogram):
    """Write the natural logarithm of a waveform's `MelSpectrogram`, as float32 [n_mels, frames].

    Args:
        field: The waveform to read, "audio" by default.
        into: The field to write, "mel" by default.
        floor: The least value whose logarithm is taken; smaller ones are raised to it. The default is 1e-10.
        magnitude: A name for a further field with the linear magnitude of the same pass, as float32
            [n_fft // 2 + 1, frames]. By default that is not kept.
        n_mels: The number of mel bands, 80 by default.
        fmin: The lower edge of the lowest band in Hz, 0 by default.
        fmax: The upper edge of the highest band in Hz, at most half the sample rate, which is the default.
        power: The exponent of the magnitude: 2, the default, for power, or 1 for amplitude.
        htk: Whether to use HTK's mel scale. By default it is Slaney's.
        norm: "slaney", the default, gives every band the same area. None gives every band a peak of 1.
        n_fft: The length of a frame's FFT in samples, 1024 by default.
        hop_length: The samples from one frame's start to the next. By default it is a quarter of the window.
        win_length: The window's length in samples, at most `n_fft`, which is the default.
        window: The window's name, as `scipy.signal.get_window` takes it. The default is "hann".
        center: Whether the clip gets `n_fft // 2` more samples at each end, so that it has `1 + samples // hop_length`
            frames, each centred on its time. True by default.
        pad_mode: What those added samples are: "constant" (zeros, the default), "reflect", "edge" or "symmetric".
        sample_rate: The rate of `field` in Hz, needed only for audio that no step loaded or made, or that a function of
            yours resampled. By default it is the rate that earlier steps left, and one that disagrees with that is
            refused.

    Examples:
        >>> spec = petaudio.make_transform_spec([steps.LoadAudio(), steps.LogMel(floor=1e-5)])
        >>> mel = spec.apply(audio, 16000)["mel"]
        >>> mel.shape, round(float(mel.min()), 2)
        ((80, 63), -11.51)
    """

    floor: float = 1e-10

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive("floor", self.floor)

    def _fill(self, rate: int, audio: Arrays, *outputs: Arrays) -> None:
        self._mel.fill(rate, audio, *outputs, floor=self.floor)

    def _from_power(self, power: "Tensor", lengths: "Tensor") -> "Tensor":
        return power.clamp_(min=self.floor).log_()


@dataclass(kw_only=True)
class MFCC(MelSpectrogram):
    """Write a waveform's mel-frequency cepstrum as float32 [n_mfcc, frames], as `librosa.feature.mfcc` does.

    It is the orthonormal DCT-II of the `MelSpectrogram` in decibels. The defaults of `n_fft` and `n_mels` are not
    librosa's.

    Args:
        field: The waveform to read, "audio" by default.
        into: The field to write, "mfcc" by default.
        n_mfcc: The number of coefficients, at most `n_mels`. The default is 20.
        top_db: The decibels below a channel's peak to which quieter bands are raised, 80 by default. None raises none.
        magnitude: A name for a further field with the linear magnitude of the same pass, as float32
            [n_fft // 2 + 1, frames]. By default that is not kept.
        n_mels: The number of mel bands, 80 by default.
        fmin: The lower edge of the lowest band in Hz, 0 by default.
        fmax: The upper edge of the highest band in Hz, at most half the sample rate, which is the default.
        power: The exponent of the magnitude: 2, the default, for power, or 1 for amplitude.
        htk: Whether to use HTK's mel scale. By default it is Slaney's.
        norm: "slaney", the default, gives every band the same area. None gives every band a peak of 1.
        n_fft: The length of a frame's FFT in samples, 1024 by default.
        hop_length: The samples from one frame's start to the next. By default it is a quarter of the window.
        win_length: The window's length in samples, at most `n_fft`, which is the default.
        window: The window's name, as `scipy.signal.get_window` takes it. The default is "hann".
        center: Whether the clip gets `n_fft // 2` more samples at each end, so that it has `1 + samples // hop_length`
            frames, each centred on its time. True by default.
        pad_mode: What those added samples are: "constant" (zeros, the default), "reflect", "edge" or "symmetric".
        sample_rate: The rate of `field` in Hz, needed only for audio that no step loaded or made, or that a function of
            yours resampled. By default it is the rate that earlier steps left, and one that disagrees with that is
            refused.

    Examples:
        >>> spec = petaudio.make_transform_spec([steps.LoadAudio(), steps.MFCC(n_mfcc=13)])
        >>> spec.apply(audio, 16000)["mfcc"].shape
        (13, 63)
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
        return super()._heights | {self.into: self.n_mfcc, _LOG_MEL: self.n_mels}

    def _fill(self, rate: int, audio: Arrays, *outputs: Arrays) -> None:
        cepstrum, *magnitude, log_mel = outputs
        self._mel.fill(rate, audio, log_mel, *magnitude, floor=SMALLEST_POWER)
        fill_cepstrum(log_mel, self.top_db, cepstrum)

    def _from_power(self, power: "Tensor", lengths: "Tensor") -> "Tensor":
        from petaudio.audio import tensors

        return tensors.cepstrum(power, lengths, self.n_mfcc, self.top_db)
