"""Magnitude and phase of the short-time Fourier transform, with librosa's conventions."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from petaudio.base.checks import require_choice, require_flag, require_int
from petaudio.errors import AudioError, OptionError

_FRAMES_AT_ONCE = 64
_WIDEST_VECTOR = 16
_SKIPPED = np.empty(0, np.float32)


@dataclass(frozen=True)
class Stft:
    """The arguments of `librosa.stft`."""

    n_fft: int
    hop_length: int
    win_length: int | None = None
    window: str = "hann"
    center: bool = True
    pad_mode: str = "constant"

    def __post_init__(self) -> None:
        require_int("n_fft", self.n_fft, 2)
        require_int("hop_length", self.hop_length)
        require_flag("center", self.center)
        require_choice("pad_mode", self.pad_mode, ("constant", "reflect", "edge", "symmetric"))
        if self.win_length is not None:
            require_int("win_length", self.win_length, 2)
            if self.win_length > self.n_fft:
                raise OptionError(f"win_length={self.win_length} must not exceed n_fft={self.n_fft}")
        _window(self)

    @property
    def bins(self) -> int:
        return self.n_fft // 2 + 1

    @property
    def taper(self) -> np.ndarray:
        """The window, as [n_fft]."""
        return _window(self)

    def whole_frames(self, samples: int) -> int:
        """0 for a clip shorter than one frame."""
        padded = samples + (self.n_fft // 2 * 2 if self.center else 0)
        return max(0, 1 + (padded - self.n_fft) // self.hop_length)

    def frames(self, samples: int) -> int:
        if not (frames := self.whole_frames(samples)):
            raise AudioError(f"{samples} samples are fewer than n_fft={self.n_fft}; pad the clip first")
        return frames

    @property
    def fuses(self) -> bool:
        """Whether the compiled FFT has this length."""
        return _framing(self) is not None

    def fill(self, samples: np.ndarray, magnitude: np.ndarray | None, phase: np.ndarray | None) -> None:
        """Transform mono `samples` into contiguous float32 [bins, frames] arrays; None skips one."""
        from petaudio.audio.kernels.stft import polar_stft  # Executors never need numba, which is slow to import.

        frames = self.frames(len(samples))
        for array in (magnitude, phase):
            require_output(array, self.bins, frames)
        if self.fuses:
            self.run_kernel(polar_stft, samples, frames, (magnitude, phase))
            return
        for span, spectrum in self.blocks(samples):
            if magnitude is not None:
                magnitude[:, span] = np.abs(spectrum)
            if phase is not None:
                phase[:, span] = np.angle(spectrum)

    def run_kernel(
        self,
        kernel: Callable[..., None],
        samples: np.ndarray,
        frames: int,
        outputs: Sequence[np.ndarray | None],
        *more: Any,
    ) -> None:
        """Call a fused kernel. It makes a vector of frames at a time, so fewer are made in wider arrays."""
        from petaudio.audio.kernels.framing import LANES, make_scratch

        if frames < LANES:
            wide = [None if each is None else np.empty((len(each), LANES), np.float32) for each in outputs]
            self.run_kernel(kernel, samples, LANES, wide, *more)
            for output, made in zip(outputs, wide, strict=True):
                if output is not None and made is not None:
                    output[...] = made[:, :frames]
            return
        framing, flat = _framing(self), [_SKIPPED if each is None else each.reshape(-1) for each in outputs]
        kernel(np.ascontiguousarray(samples, np.float32), framing, make_scratch(framing), frames, *flat, *more)

    def blocks(self, samples: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        """The complex transform by numpy, as [bins, frames], for a few frames at a time."""
        windows = np.lib.stride_tricks.sliding_window_view(self.padded(samples), self.n_fft)[:: self.hop_length]
        for start in range(0, len(windows), _FRAMES_AT_ONCE):
            span = slice(start, start + _FRAMES_AT_ONCE)
            yield span, np.fft.rfft(windows[span] * _window(self)).T

    def padded(self, samples: np.ndarray) -> np.ndarray:
        margin = self.n_fft // 2 if self.center else 0
        if self.pad_mode != "constant" and len(samples):
            mode: Any = self.pad_mode
            return np.pad(samples.astype(np.float32, copy=False), margin, mode=mode)
        padded = np.zeros(len(samples) + 2 * margin, np.float32)
        padded[margin : margin + len(samples)] = samples
        return padded


def require_output(array: np.ndarray | None, height: int, frames: int) -> None:
    """The kernels check no bounds."""
    if array is not None and not (
        array.shape == (height, frames) and array.dtype == np.float32 and array.flags.c_contiguous
    ):
        raise ValueError(f"an output must be contiguous float32 [{height}, {frames}]")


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


@functools.lru_cache(maxsize=32)
def _framing(stft: Stft) -> Any:
    from petaudio.audio.kernels.fft import radices_of
    from petaudio.audio.kernels.framing import make_framing

    if stft.n_fft % _WIDEST_VECTOR or radices_of(stft.n_fft) is None:
        return None
    return make_framing(_window(stft), stft.hop_length, stft.n_fft // 2 * stft.center, stft.pad_mode)
