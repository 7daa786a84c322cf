"""Steps that turn waveforms into spectra."""

import functools
import itertools
import warnings
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from petaudio.audio.arrays import Arrays, Shapes
from petaudio.audio.spectra import Stft
from petaudio.errors import AudioError, OptionError, PetaudioWarning
from petaudio.transforms.fields import Field, Fields
from petaudio.transforms.piece import Piece
from petaudio.transforms.steps.arguments import (
    fixed_length,
    floats,
    leading_axes,
)
from petaudio.transforms.steps.base import BuiltinStep, Known

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True, kw_only=True)
class Framing(BuiltinStep):
    """The base of steps that cut the waveform in `field` into frames."""

    field: str = "audio"

    @property
    def stft(self) -> Any:
        """How it frames: with an `n_fft`, a `hop_length` and a `margin`, which `pad` adds to a clip."""
        raise NotImplementedError

    def needs(self) -> Collection[str]:
        return (self.field,)

    def runs_on_device(self, fields: Fields, on_device: Collection[str]) -> bool:
        return self.field in fields and len(fields[self.field].shape or ()) == 1


@dataclass(frozen=True, kw_only=True)
class LibrosaFraming(Framing):
    """The base of steps that have the options of `librosa.stft`."""

    n_fft: int = 1024
    hop_length: int | None = None
    win_length: int | None = None
    window: str = "hann"
    center: bool = True
    pad_mode: str = "constant"

    @functools.cached_property
    def stft(self) -> Stft:
        length = self.win_length or self.n_fft
        quarter = max(1, length // 4) if isinstance(length, int | np.integer) else 1
        hop_length = quarter if self.hop_length is None else self.hop_length
        return Stft(self.n_fft, hop_length, self.win_length, self.window, self.center, self.pad_mode)

    @property
    def copies_rows(self) -> bool:  # type: ignore[override]
        return not self.stft.fuses

    @functools.cached_property
    def _heights(self) -> dict[str, int]:
        """The fields that it writes, and the lines that each has for one channel."""
        raise NotImplementedError

    def describe(self, fields: Fields) -> Mapping[str, Field]:
        samples, channels = fixed_length(fields, self.field), leading_axes(fields, self.field)
        frames = samples and int(self.stft.frames(np.array(samples)))
        return {name: Field(np.float32, (*channels, height, frames)) for name, height in self._heights.items()}

    def output_shapes(self, known: Known) -> Mapping[str, Shapes]:
        if not isinstance(audio := known.get(self.field), Shapes):
            return {}
        frames = self.stft.frames(audio.lengths)
        return {name: audio.with_bands(height, frames) for name, height in self._heights.items()}

    @functools.cached_property
    def _rates_seen(self) -> set[int]:
        return set()

    def _note_rates(self, audio: Arrays) -> None:
        """Warn when the step first meets a second sample rate."""
        if len(seen := self._rates_seen) < 2 and audio.rates is not None and audio.certain:
            seen.update(audio.rates.tolist())
            if len(rates := sorted(seen)) > 1:
                message = (
                    f"{self.title} gets {self.field!r} at {rates[0]} Hz and at {rates[-1]} Hz, so the same band and "
                    "frame mean another frequency and time from row to row; put Resample(rate) before it"
                )
                warnings.warn(message, PetaudioWarning, stacklevel=2)

    def _compute(self, piece: Piece, audio: Arrays, fill: Callable[..., None], *columns: Any) -> None:
        """Allocate the outputs, and have them filled by `fill(audio, *columns, *outputs)`."""
        outputs = list(itertools.starmap(piece.allocate, self.output_shapes({self.field: audio}).items()))
        piece.compute(fill, audio, *columns, *outputs)


@dataclass(frozen=True, kw_only=True)
class Spectrogram(LibrosaFraming):
    """Write the linear magnitude and the phase of a waveform's short-time Fourier transform, as in `librosa.stft`.

    Each is float32 [n_fft // 2 + 1, frames], after the axis of channels if the waveform has one. Phase is in radians.
    With `center=False`, a clip shorter than `n_fft` is an error of its row.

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
        self.stft  # noqa: B018 - checks the options

    @functools.cached_property
    def _heights(self) -> dict[str, int]:
        return {name: self.stft.bins for name in (self.magnitude, self.phase) if name}

    def describe(self, fields: Fields) -> Mapping[str, Field]:
        if (samples := fixed_length(fields, self.field)) and samples < self._fewest_samples:
            raise OptionError(
                f"Spectrogram gets {samples} samples, fewer than n_fft={self.n_fft}; crop to a greater length, "
                "lower n_fft, or set center=True"
            )
        return super().describe(fields)

    def run(self, piece: Piece) -> None:
        self._compute(piece, self._long_enough(piece), self._fill)

    def device_arguments(self, piece: Piece, fields: Fields) -> tuple[Mapping[str, Shapes], np.ndarray]:
        audio = self._long_enough(piece)
        return self.output_shapes({self.field: audio}), np.empty((len(audio), 0))

    def run_on_device(self, values: "Tensor", arguments: "Tensor", host_arguments: np.ndarray) -> dict[str, "Tensor"]:
        from petaudio.audio import tensors

        spectrum = tensors.spectrum(self.stft, values, int(host_arguments[:, 0].max()))
        return {name: part() for name, part in ((self.magnitude, spectrum.abs), (self.phase, spectrum.angle)) if name}

    def _fill(self, audio: Arrays, *outputs: Arrays) -> None:
        self.stft.fill(audio, outputs[0] if self.magnitude else None, outputs[-1] if self.phase else None)

    @functools.cached_property
    def _fewest_samples(self) -> int:
        return self.n_fft - 2 * self.stft.margin

    def _long_enough(self, piece: Piece) -> Arrays:
        """Get the waveforms. A row fails if it is shorter than one frame."""
        audio, fewest = floats(piece, self.field), self._fewest_samples
        if audio.rates is not None and not self._rates_seen.issuperset(audio.rates.tolist()):
            self._note_rates(audio)
        if not (short := (audio.lengths < fewest).nonzero()[0].tolist()):
            return audio
        message = "{} samples are fewer than n_fft={}; pad the clip first with CropOrPad, or set center=True"
        piece.fail({row: AudioError(message.format(audio.lengths[row], self.n_fft)) for row in short})
        return floats(piece, self.field)
