"""Steps that turn waveforms into spectra."""

import functools
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from petaudio.audio.arrays import Arrays, Shapes, filled
from petaudio.audio.spectra import Stft
from petaudio.base.checks import require_int
from petaudio.errors import AudioError, OptionError
from petaudio.transforms.piece import Piece
from petaudio.transforms.schema import Field, Schema
from petaudio.transforms.step import Memory
from petaudio.transforms.steps.base import DeviceStep, floats, sample_rates

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(kw_only=True)
class Framing(DeviceStep):
    """The base of steps that cut the waveform in `field` into frames."""

    field: str = "audio"

    memory = Memory()

    @property
    def stft(self) -> Any:
        """How it frames: with an `n_fft`, a `hop_length` and a `margin`, which `pad` adds to a clip."""
        raise NotImplementedError

    def runs_on_device(self, fields: Mapping[str, Field], on_device: Collection[str]) -> bool:
        return self.field in fields and len(fields[self.field].shape or ()) == 1


@dataclass(kw_only=True)
class LibrosaFraming(Framing):
    """The base of steps that have the options of `librosa.stft`."""

    n_fft: int = 1024
    hop_length: int | None = None
    win_length: int | None = None
    window: str = "hann"
    center: bool = True
    pad_mode: str = "constant"
    sample_rate: int | None = None

    def __post_init__(self) -> None:
        if self.sample_rate is not None:
            require_int("sample_rate", self.sample_rate)
        self.stft  # noqa: B018 - checks the options

    @functools.cached_property
    def stft(self) -> Stft:
        length = self.win_length or self.n_fft
        quarter = max(1, length // 4) if isinstance(length, int | np.integer) else 1
        hop_length = quarter if self.hop_length is None else self.hop_length
        return Stft(self.n_fft, hop_length, self.win_length, self.window, self.center, self.pad_mode)

    @functools.cached_property
    def _heights(self) -> dict[str, int]:
        """The fields that it writes, and the lines that each has for one channel."""
        raise NotImplementedError

    def bind(self, schema: Schema) -> None:
        self.reads = [self.field]
        self._rates_seen: set[int] = set()
        if schema.inputs and not self.stft.fuses:
            self.memory = Memory(row_copies=2)
        audio = schema[self.field]
        rate = self.sample_rate or audio.sample_rate
        frames = audio.length and int(self.stft.frames(np.array(audio.length)))
        for name, height in self._heights.items():
            features = Field(
                np.float32,
                (*(audio.shape or ())[:-1], height, frames),
                sample_rate=rate and rate / self.stft.hop_length,
                first_frame=(self.n_fft // 2 - self.stft.margin) / self.stft.hop_length,
                stacks=audio.stacks,
            )
            schema.derive(name, features, self.field)

    def lengths(self, shapes: Mapping[str, Shapes]) -> Mapping[str, Shapes]:
        audio = shapes[self.field]
        rate = self._rate(audio)
        frames = self.stft.frames(audio.lengths)
        frame_rates = filled(len(frames), rate / self.stft.hop_length) if rate else None
        return {
            name: Shapes(
                [(*channels, height) for channels in audio.leading], audio.heights * height, frames, frame_rates
            )
            for name, height in self._heights.items()
        }

    def _rate(self, audio: Shapes) -> int | None:
        """Find the one sample rate of all rows that the step has met, if it is known."""
        rates = sample_rates(audio, self.field, self, self.sample_rate)
        if rates is None:
            return None
        self._rates_seen.update(rates.tolist())
        if len(self._rates_seen) > 1:
            raise OptionError(
                f"{self.title} gets {self.field!r} at {min(self._rates_seen)} Hz and at {max(self._rates_seen)} Hz, so "
                "the same band and frame would mean another frequency and time from row to row; put Resample(rate) "
                "before it"
            )
        return next(iter(self._rates_seen), None)

    def _allocate(self, piece: Piece, audio: Arrays) -> list[Arrays]:
        return [piece.allocate(name, shapes) for name, shapes in self.lengths({self.field: audio}).items()]


@dataclass(kw_only=True)
class Spectrogram(LibrosaFraming):
    """Write the linear magnitude and the phase of a waveform's short-time Fourier transform, as in `librosa.stft`.

    Each is float32 [n_fft // 2 + 1, frames], after the axis of channels if the waveform has one. Phase is in radians.
    With `center=False`, a clip shorter than `n_fft` is an error of its row. Clips at different sample rates are
    refused, so put `Resample` first if the rates differ.

    An `n_fft` that is a multiple of 16 with no prime factor above 5, such as 400, 512 or 1200, runs in a kernel that is
    compiled on first use and cached on disk. Other sizes use numpy, and are slower.

    Args:
        field: The waveform to read, "audio" by default.
        magnitude: The field for the magnitude, "spectrogram" by default. None leaves it out.
        phase: The field for the phase, "phase" by default. None leaves it out.
        n_fft: The length of a frame's FFT in samples, 1024 by default.
        hop_length: The samples from one frame's start to the next. By default it is a quarter of the window.
        win_length: The window's length in samples, at most `n_fft`, which is the default.
        window: The window's name, as `scipy.signal.get_window` takes it. The default is "hann".
        center: Whether the clip gets `n_fft // 2` more samples at each end, so that it has `1 + samples // hop_length`
            frames, each centred on its time. True by default.
        pad_mode: What those added samples are: "constant" (zeros, the default), "reflect", "edge" or "symmetric".
        sample_rate: The rate of `field` in Hz, needed only for audio that a function of yours resampled. By default it
            is the rate that earlier steps left, and one that disagrees with that is refused.

    Examples:
        >>> spec = petaudio.make_transform_spec([steps.LoadAudio(), steps.Spectrogram(n_fft=400, phase=None)])
        >>> magnitude = spec.apply(audio, 16000)["spectrogram"]
        >>> magnitude.shape
        (201, 161)
        >>> int(magnitude[:, 80].argmax()) * 16000 / 400  # The loudest frequency, in Hz.
        440.0
    """

    magnitude: str | None = "spectrogram"
    phase: str | None = "phase"

    def __post_init__(self) -> None:
        if self.magnitude == self.phase:
            raise OptionError(f"magnitude and phase are both {self.phase!r}; name at least one, and each differently")
        super().__post_init__()

    @functools.cached_property
    def _heights(self) -> dict[str, int]:
        return {name: self.stft.bins for name in (self.magnitude, self.phase) if name}

    def bind(self, schema: Schema) -> None:
        samples = schema[self.field].length
        if samples and samples < self._fewest_samples:
            raise OptionError(
                f"Spectrogram gets {samples} samples, fewer than n_fft={self.n_fft}; crop to a greater length, "
                "lower n_fft, or set center=True"
            )
        super().bind(schema)

    def run(self, piece: Piece) -> None:
        audio = self._long_enough(piece)
        outputs = self._allocate(piece, audio)
        self.stft.fill(audio, outputs[0] if self.magnitude else None, outputs[-1] if self.phase else None)

    def device_arguments(self, piece: Piece, fields: Mapping[str, Field]) -> tuple[Mapping[str, Shapes], np.ndarray]:
        audio = self._long_enough(piece)
        return self.lengths({self.field: audio}), np.empty((len(audio), 0))

    def run_on_device(self, values: "Tensor", arguments: "Tensor", host_arguments: np.ndarray) -> dict[str, "Tensor"]:
        from petaudio.audio import tensors

        spectrum = tensors.spectrum(self.stft, values, int(host_arguments[:, 0].max()))
        return {name: part() for name, part in ((self.magnitude, spectrum.abs), (self.phase, spectrum.angle)) if name}

    @functools.cached_property
    def _fewest_samples(self) -> int:
        return self.n_fft - 2 * self.stft.margin

    def _long_enough(self, piece: Piece) -> Arrays:
        """Get the waveforms. A row fails if it is shorter than one frame."""
        audio = floats(piece, self.field)
        short = (audio.lengths < self._fewest_samples).nonzero()[0].tolist()
        if not short:
            return audio
        message = "{} samples are fewer than n_fft={}; pad the clip first with CropOrPad, or set center=True"
        piece.fail({row: AudioError(message.format(audio.lengths[row], self.n_fft)) for row in short})
        return floats(piece, self.field)
