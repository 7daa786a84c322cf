"""Mel spectrograms and cepstra, with librosa's conventions.

The filters are computed here, since importing librosa's takes longer than all else before the first batch.
"""

import functools
import math
from dataclasses import dataclass

import numpy as np

from petaudio.audio.arrays import Arrays, Shapes
from petaudio.audio.spectra import NO_DATA, WIDEST_VECTOR, Stft, by_channel
from petaudio.base.checks import require_choice, require_flag, require_int, require_positive
from petaudio.errors import OptionError

# Slaney's scale is linear up to 1 kHz, which is 15 mels, and then has 27 mels for each factor of 6.4.
_KNEE_HERTZ, _KNEE_MELS, _LOG_STEP = 1000.0, 15.0, math.log(6.4) / 27
SMALLEST_POWER = 1e-10
_SMALLEST_NORMAL = float(np.finfo(np.float32).tiny)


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

    def require_within(self, sample_rate: float) -> None:
        """Refuse bands above half the sample rate, which would be empty."""
        if self.fmin >= sample_rate / 2:
            raise OptionError(f"fmin={self.fmin} must be below half the sample rate of {sample_rate}")
        if self.fmax and self.fmax > sample_rate / 2:
            raise OptionError(
                f"fmax={self.fmax:g} lies above half the sample rate of {sample_rate}, so some bands would be empty; "
                f"set fmax={sample_rate / 2:g} or less"
            )

    def fill(
        self,
        sample_rate: int,
        audio: Arrays,
        mel: Arrays,
        magnitude: Arrays | None = None,
        *,
        floor: float | None = None,
    ) -> None:
        """Transform each channel of `audio` into [n_mels, frames] of `mel`, and if given, into `magnitude`.

        With `floor`, `mel` gets the natural logarithm of values that are first raised to at least that.
        """
        from petaudio.audio.kernels.mel import mel_stft, multiply

        stft, plan = self.stft, self.stft.framing
        if not (bands := self._bands_by_rate.get(sample_rate)):
            bands = self._bands_by_rate[sample_rate] = packed_bands(self.filters(sample_rate))
        fused_floor = float(floor) if plan and floor and floor >= _SMALLEST_NORMAL else 0.0
        if plan:
            scratch, narrow = (
                np.empty(stft.scratch_values, np.float32),
                np.empty(self.n_mels * WIDEST_VECTOR, np.float32),
            )
            second = (NO_DATA, mel.spans) if magnitude is None else (magnitude.data, magnitude.spans)
            outputs, power = (mel.data, mel.spans, *second), float(self.power)
            mel_stft(audio.data, audio.spans, plan, scratch, *outputs, bands, power, fused_floor, narrow)
        for samples, features, magnitudes in () if plan else by_channel(audio, mel, magnitude):
            for span, spectrum in stft.blocks(samples):
                block = np.abs(spectrum)
                if magnitudes is not None:
                    magnitudes[:, span] = block
                powers = Arrays.of_block((block**self.power).astype(np.float32)[None])
                product = Arrays.empty(Shapes.alike(1, (self.n_mels, block.shape[1])))
                multiply(bands, powers.data, powers.spans[0], 0, product.data, product.spans[0], 0)
                features[:, span] = product.rows()[0]
        for row in mel.rows() if floor and not fused_floor else ():
            np.log(np.maximum(row, np.float32(floor), out=row), out=row)

    @functools.cached_property
    def _bands_by_rate(self) -> dict[int, tuple[np.ndarray, np.ndarray, np.ndarray]]:
        return {}

    def filters(self, sample_rate: int) -> np.ndarray:
        """Make the filters, as [n_mels, bins]: triangles whose corners are evenly spaced in mels."""
        fmax = self.fmax or sample_rate / 2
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


def fill_cepstrum(log_mel: Arrays, top_db: float | None, cepstrum: Arrays) -> None:
    """Fill `cepstrum` as `librosa.feature.mfcc` does.

    Decibels are kept within `top_db` of the peak, and then get an orthonormal DCT-II. `log_mel` is natural logarithms
    with a floor of `SMALLEST_POWER`, and is overwritten.
    """
    from petaudio.audio.kernels.mel import cepstra

    n_mfcc, n_mels = cepstrum.leading[0][-1], log_mel.leading[0][-1]
    reach = math.inf if top_db is None else top_db * math.log(10) / 10
    cepstra(_cosine_bands(n_mfcc, n_mels), n_mels, log_mel.data, log_mel.spans, reach, cepstrum.data, cepstrum.spans)


@functools.lru_cache(maxsize=32)
def _cosine_bands(n_mfcc: int, n_mels: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    return packed_bands(cepstral_matrix(n_mfcc, n_mels))


def cepstral_matrix(n_mfcc: int, n_mels: int) -> np.ndarray:
    """Make the matrix of an orthonormal DCT-II, scaled to turn natural logarithms into decibels."""
    cosines = np.cos(np.pi / n_mels * np.outer(np.arange(n_mfcc), np.arange(n_mels) + 0.5))
    cosines[0] /= math.sqrt(2)
    return cosines * math.sqrt(2 / n_mels) * 10 / math.log(10)


def packed_bands(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Pack a matrix as `kernels.mel.Bands`: each row from its first non-zero value to its last."""
    runs = [np.trim_zeros(row) for row in matrix]
    offsets = np.cumsum([0, *map(len, runs)], dtype=np.int64)
    return np.argmax(matrix != 0, axis=1).astype(np.int64), offsets, np.concatenate(runs).astype(np.float32)
