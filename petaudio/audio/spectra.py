"""Magnitude and phase of the short-time Fourier transform, with librosa's conventions."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from petaudio.audio.arrays import Arrays
from petaudio.base.checks import require_choice, require_flag, require_int
from petaudio.errors import OptionError

_FRAMES_AT_ONCE = 64
WIDEST_VECTOR = 16
# cuFFT makes a plan for each number of frames, so on a device that number is rounded up to a multiple of this.
DEVICE_FRAME_STEP = 64
PAD_MODES = ("constant", "reflect", "edge", "symmetric")
NO_DATA = np.empty(0, np.float32)


@dataclass(frozen=True)
class Stft:
    """The arguments of `librosa.stft`. A clip may be taken as `extended` to some length with zeros, and reflected."""

    n_fft: int
    hop_length: int
    win_length: int | None = None
    window: str = "hann"
    center: bool = True
    pad_mode: str = "constant"
    extended: int = 0

    def __post_init__(self) -> None:
        require_int("n_fft", self.n_fft, 2)
        require_int("hop_length", self.hop_length)
        require_flag("center", self.center)
        require_choice("pad_mode", self.pad_mode, PAD_MODES)
        if self.win_length is not None:
            require_int("win_length", self.win_length, 2)
            if self.win_length > self.n_fft:
                raise OptionError(f"win_length={self.win_length} must not exceed n_fft={self.n_fft}")
        _window(self)

    @functools.cached_property
    def bins(self) -> int:
        return self.n_fft // 2 + 1

    @property
    def taper(self) -> np.ndarray:
        """The window, as [n_fft]."""
        return _window(self)

    @functools.cached_property
    def margin(self) -> int:
        """The samples that are added at either end of a clip."""
        return self.n_fft // 2 if self.center else 0

    @property
    def _mode(self) -> int:
        return self.extended or PAD_MODES.index(self.pad_mode)

    @functools.cached_property
    def framing(self) -> Any:
        """The plan by which the fused kernels frame and transform a clip, or None if they lack this length."""
        from petaudio.audio.kernels.fft import radices_of
        from petaudio.audio.kernels.framing import make_framing

        if self.n_fft % WIDEST_VECTOR or radices_of(self.n_fft) is None:
            return None
        return make_framing(_window(self), self.hop_length, self.margin, self._mode)

    @functools.cached_property
    def scratch_values(self) -> int:
        """The size of the fused kernels' scratch, which `kernels.framing.divided` cuts up."""
        return (3 * self.n_fft + 4) * WIDEST_VECTOR

    @property
    def fuses(self) -> bool:
        """Whether the compiled FFT has this length."""
        return self.framing is not None

    def frames(self, samples: np.ndarray) -> np.ndarray:
        """Count the frames of clips of these lengths. A clip shorter than one frame has none."""
        return np.maximum(0, (samples + (2 * self.margin - self.n_fft + self.hop_length)) // self.hop_length)

    def fill(self, audio: Arrays, magnitude: Arrays | None, phase: Arrays | None) -> None:
        """Transform each channel of `audio` into [bins, frames] of the outputs; None skips one."""
        from petaudio.audio.kernels.stft import polar_stft

        if self.framing:
            scratch = np.empty(self.scratch_values, np.float32)
            spans = (phase if magnitude is None else magnitude).spans  # type: ignore[union-attr]
            first = (NO_DATA, spans) if magnitude is None else (magnitude.data, spans)
            second = (NO_DATA, spans) if phase is None else (phase.data, phase.spans)
            polar_stft(audio.data, audio.spans, self.framing, scratch, *first, *second)
            return
        for samples, magnitudes, phases in by_channel(audio, magnitude, phase):
            for span, spectrum in self.blocks(samples):
                if magnitudes is not None:
                    magnitudes[:, span] = np.abs(spectrum)
                if phases is not None:
                    phases[:, span] = np.angle(spectrum)

    def pad(self, audio: Arrays, padded: Arrays) -> None:
        """Copy mono `audio` with its margins."""
        from petaudio.audio.kernels.framing import pad_lines

        pad_lines(audio.data, audio.spans, self.margin, self._mode, padded.data, padded.spans)

    def blocks(self, samples: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield the complex transform by numpy, as [bins, frames], for a few frames at a time."""
        mode: Any = self.pad_mode if len(samples) else "constant"
        padded = np.pad(samples, self.margin, mode)
        if len(padded) < self.n_fft:
            return
        windows = np.lib.stride_tricks.sliding_window_view(padded, self.n_fft)[:: self.hop_length]
        for start in range(0, len(windows), _FRAMES_AT_ONCE):
            span = slice(start, start + _FRAMES_AT_ONCE)
            yield span, np.fft.rfft(windows[span] * _window(self)).T


def by_channel(audio: Arrays, *outputs: Arrays | None) -> Iterator[tuple[Any, ...]]:
    """Yield the samples of each channel of each row, with its [lines, frames] of each output."""
    all_rows = [[None] * len(audio) if each is None else each.rows() for each in (audio, *outputs)]
    for rows in zip(*all_rows, strict=True):
        for channel in np.ndindex(rows[0].shape[:-1]):
            yield tuple(None if row is None else row[channel] for row in rows)


@functools.lru_cache(maxsize=32)
def _window(stft: Stft) -> np.ndarray:
    length = stft.win_length or stft.n_fft
    if stft.window == "hann":  # Importing scipy.signal takes longer than all else before the first batch.
        taper = 0.5 - 0.5 * np.cos(2 * np.pi * np.arange(length) / length)
    else:
        from scipy.signal import get_window

        try:
            taper = get_window(stft.window, length)
        except (ValueError, TypeError) as error:
            raise OptionError(
                f"window={stft.window!r} is not known; use a name from scipy.signal.get_window"
            ) from error
    before = (stft.n_fft - length) // 2
    return np.pad(taper, (before, stft.n_fft - length - before))
