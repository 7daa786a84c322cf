"""Mel spectrograms and cepstra, with librosa's conventions.

The filters are computed here, since importing librosa's takes longer than all else before the first batch.
"""

import functools
import math
from dataclasses import dataclass

import numpy as np

from petaudio.audio.spectra import Stft, kernel_tables, require_output
from petaudio.checks import require_choice, require_flag, require_int, require_positive
from petaudio.errors import OptionError

# Slaney's scale is linear up to 1 kHz, which is 15 mels, and then has 27 mels for each factor of 6.4.
_KNEE_HERTZ, _KNEE_MELS, _LOG_STEP = 1000.0, 15.0, math.log(6.4) / 27
SMALLEST_POWER = 1e-10


@dataclass(frozen=True)
class Mel:
    """The arguments of `librosa.feature.melspectrogram`."""

    stft: Stft
    n_mels: int
    fmin: float = 0.0
    fmax: float | None = None
    power: float = 2.0
    htk: bool = False
    norm: str | None = "slaney"

    def __post_init__(self) -> None:
        require_int("n_mels", self.n_mels)
        require_positive("power", self.power)
        require_flag("htk", self.htk)
        if self.norm is not None:
            require_choice("norm", self.norm, ("slaney",))
        if self.fmin != 0:
            require_positive("fmin", self.fmin)
        if self.fmax is not None:
            require_positive("fmax", self.fmax)
            if self.fmax <= self.fmin:
                raise OptionError(f"fmax={self.fmax} must be above fmin={self.fmin}")

    def fill(self, samples: np.ndarray, sample_rate: int, mel: np.ndarray, magnitude: np.ndarray | None = None) -> None:
        """Transform mono `samples` into contiguous float32 [n_mels, frames], and if given, [bins, frames]."""
        from petaudio.audio.mel_kernel import mel_stft, multiply  # Executors never need numba, which is slow to import.

        stft, bands = self.stft, _mel_bands(self, sample_rate)
        frames = stft.whole_frames(len(samples))
        require_output(mel, self.n_mels, frames)
        require_output(magnitude, stft.bins, frames)
        if stft.fuses(frames) and self.power in (1, 2):
            squared = bool(self.power == 2)
            mel_stft(stft.padded(samples), int(stft.hop_length), kernel_tables(stft), bands, squared, mel, magnitude)
            return
        for span, spectrum in stft.blocks(samples) if frames else ():
            block = np.abs(spectrum)
            if magnitude is not None:
                magnitude[:, span] = block
            multiply(bands, np.ascontiguousarray(block**self.power, np.float32), mel, span.start)

    def filters(self, sample_rate: int) -> np.ndarray:
        """[n_mels, bins]: triangles whose corners are evenly spaced in mels."""
        fmax = self.fmax or sample_rate / 2
        if fmax <= self.fmin:
            raise OptionError(f"fmin={self.fmin} must be below half the sample rate of {sample_rate}")
        corners = self._hertz(np.linspace(self._mels(self.fmin), self._mels(fmax), self.n_mels + 2))
        low, peak, high = corners[:-2, None], corners[1:-1, None], corners[2:, None]
        hertz = np.arange(self.stft.bins) * sample_rate / self.stft.n_fft
        triangles = np.minimum((hertz - low) / (peak - low), (high - hertz) / (high - peak)).clip(min=0)
        return triangles * 2 / (high - low) if self.norm else triangles

    def _mels(self, hertz: float) -> float:
        if self.htk:
            return 2595 * math.log10(1 + hertz / 700)
        ratio = hertz / _KNEE_HERTZ
        return _KNEE_MELS * ratio if ratio < 1 else _KNEE_MELS + math.log(ratio) / _LOG_STEP

    def _hertz(self, mels: np.ndarray) -> np.ndarray:
        if self.htk:
            return 700 * (10 ** (mels / 2595) - 1)
        return _KNEE_HERTZ * np.where(mels < _KNEE_MELS, mels / _KNEE_MELS, np.exp((mels - _KNEE_MELS) * _LOG_STEP))


def fill_cepstrum(mel: np.ndarray, top_db: float | None, cepstrum: np.ndarray) -> None:
    """As `librosa.feature.mfcc`: decibels within `top_db` of the peak, then an orthonormal DCT-II. Spoils `mel`."""
    from petaudio.audio.mel_kernel import multiply

    require_output(cepstrum, len(cepstrum), mel.shape[1])
    floor = SMALLEST_POWER
    if top_db is not None:
        floor = max(floor, float(mel.max(initial=0)) * 10 ** (-top_db / 10))
    np.log(np.maximum(mel, np.float32(floor), out=mel), out=mel)
    multiply(_cosine_bands(len(cepstrum), len(mel)), mel, cepstrum, 0)


@functools.lru_cache(maxsize=32)
def _mel_bands(mel: Mel, sample_rate: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    return _bands(mel.filters(sample_rate))


@functools.lru_cache(maxsize=32)
def _cosine_bands(n_mfcc: int, n_mels: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    return _bands(cepstral_matrix(n_mfcc, n_mels))


def cepstral_matrix(n_mfcc: int, n_mels: int) -> np.ndarray:
    """An orthonormal DCT-II, scaled to turn natural logarithms into decibels."""
    cosines = np.cos(np.pi / n_mels * np.outer(np.arange(n_mfcc), np.arange(n_mels) + 0.5))
    cosines[0] /= math.sqrt(2)
    return cosines * math.sqrt(2 / n_mels) * 10 / math.log(10)


def _bands(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row from its first non-zero value to its last, as `mel_kernel.Bands`."""
    runs = [np.trim_zeros(row) for row in matrix]
    offsets = np.cumsum([0, *map(len, runs)], dtype=np.int64)
    return np.argmax(matrix != 0, axis=1).astype(np.int64), offsets, np.concatenate(runs).astype(np.float32)
