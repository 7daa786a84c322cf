"""Sample-rate conversion, with the filter of soxr's "HQ", which `librosa.resample` uses.

The kernel takes that filter from soxr itself, by resampling an impulse, and so gives soxr's samples in less time.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
import soxr

from petaudio.audio.arrays import FLOAT32, Arrays
from petaudio.base.units import KIB

# The filter reaches this many samples of the lower rate to either side, with the kernel's own taps.
_REACH = 112
# The kernel's blocks are this many times as long as that, and so grow with the ratio of the rates.
_REACHES_IN_BLOCK = 8
_MOST_RATIO = 6
# In a simple ratio, the grids of the two rates meet again within so many samples of the lower one.
_LONGEST_PERIOD = 320
# A shorter clip would gain little from the kernel, since soxr must still be set up for its first samples.
_FEWEST_SAMPLES = 1 << 16
_FFT_LENGTHS = sorted(factor << power for factor in (4, 5, 6) for power in range(7, 12))
# The most that the kernel takes besides a copy of one row.
RESAMPLING_BYTES = 1536 * KIB


class _Filter(NamedTuple):
    """The lengths of the kernel's two transforms, and the gain for each bin of the first."""

    lengths: tuple[int, int]
    gains: np.ndarray


def resampled_lengths(
    lengths: np.ndarray, source_rates: np.ndarray | int, target_rates: np.ndarray | int
) -> np.ndarray:
    """Give the lengths that `librosa.resample` gives."""
    return -(-lengths * target_rates // source_rates)


def resample(samples: np.ndarray, source_rate: int, target_rate: int, result: np.ndarray) -> None:
    """Resample floats [frames] or [channels, frames] with soxr, into `result`, which may overlap."""
    if source_rate != target_rate and samples.size:
        samples = soxr.resample(samples.T, source_rate, target_rate, "HQ").T
    shared = min(result.shape[-1], samples.shape[-1])
    result[..., :shared], result[..., shared:] = samples[..., :shared], 0


def resample_rows(audio: Arrays, source_rates: np.ndarray, target_rates: np.ndarray, result: Arrays) -> None:
    """Resample float32 rows along their last axis as `librosa.resample` does, into `result`, which may overlap.

    The kernel takes long clips to a lower rate. It treats a clip as if silence came before it, and soxr does not quite,
    so soxr still makes the first samples.
    """
    rates = zip(source_rates.tolist(), target_rates.tolist(), strict=True)
    starts = {}
    for row, (samples, place, (source, target)) in enumerate(zip(audio.rows(), result.rows(), rates, strict=True)):
        if samples.shape[-1] >= _FEWEST_SAMPLES and _is_simple_reduction(source, target):
            needed = int(2 * _REACH * source / target)
            start = soxr.resample(samples[..., :needed].T, source, target, "HQ").T
            starts[row] = place[..., :_REACH], start[..., :_REACH]
        else:
            resample(samples, source, target, place)
    if starts:
        rows = np.array(list(starts))
        stretch_rows(audio[rows], source_rates[rows], target_rates[rows], target_rates[rows], result[rows])
    for place, start in starts.values():
        place[...] = start


def _is_simple_reduction(source_rate: float, target_rate: float) -> bool:
    """Whether the kernel gives soxr's samples. With other ratios, the two differ by more."""
    if source_rate <= target_rate or not _filter(source_rate, target_rate):
        return False
    return target_rate <= _LONGEST_PERIOD * math.gcd(int(source_rate), int(target_rate))


def stretch_rows(
    audio: Arrays, source_rates: np.ndarray, target_rates: np.ndarray, filter_rates: np.ndarray, result: Arrays
) -> None:
    """Resample float32 rows as if silence came before them, each through the filter of one of the `filter_rates`.

    soxr takes only the rows whose ratio is too large for the kernel.
    """
    from petaudio.audio.kernels import resampling

    assert audio.dtype == result.dtype == FLOAT32
    groups: dict[tuple[int, int], dict[int, np.ndarray]] = {}
    unchanged = []
    rates = list(zip(source_rates.tolist(), target_rates.tolist(), strict=True))
    for row, ((source, target), filter_rate) in enumerate(zip(rates, filter_rates.tolist(), strict=True)):
        if source == target:
            unchanged.append(row)
        elif found := _filter(source, filter_rate):
            groups.setdefault(found.lengths, {})[row] = found.gains
        else:
            resample(audio[row : row + 1].rows()[0], source, target, result[row : row + 1].rows()[0])
    if unchanged:
        result[np.array(unchanged)].copy_from(audio[np.array(unchanged)])
    overlaps = np.may_share_memory(audio.data, result.data)
    copied_values = max((audio.heights * audio.lengths).tolist(), default=0) if overlaps else 0
    for lengths, gains in groups.items():
        rows = list(gains)
        resampling.resample(
            audio.data,
            audio.spans.take(rows, axis=0),
            np.array([rates[row] for row in rows], np.int64),
            np.array(list(gains.values())),
            _plans(*lengths),
            resampling.make_scratch(*lengths),
            np.empty(copied_values, np.float32),
            result.data,
            result.spans.take(rows, axis=0),
        )


@functools.lru_cache(maxsize=512)
def _filter(source_rate: int, target_rate: int) -> _Filter | None:
    """Plan the kernel's work for two rates, or return None if it cannot take them."""
    from petaudio.audio.kernels.resampling import interpolation_gains

    lower_rate = min(source_rate, target_rate)
    if max(source_rate, target_rate) > _MOST_RATIO * lower_rate or source_rate % 1 or target_rate % 1:
        return None
    reach = math.ceil(_REACH * source_rate / lower_rate)
    n_fft = _fft_length(_REACHES_IN_BLOCK * reach)
    fine_n_fft = _fft_length(1.5 * n_fft * lower_rate / source_rate)
    bins = np.arange(min(n_fft // 2, fine_n_fft // 3) + 1)
    hertz = bins * source_rate / n_fft
    gains = _soxr_gains(source_rate, target_rate, reach, hertz) * (hertz < lower_rate / 2)
    return _Filter((n_fft, fine_n_fft), (gains / (n_fft * interpolation_gains(bins / fine_n_fft))).astype(np.float32))


def _fft_length(least: float) -> int:
    return next(length for length in _FFT_LENGTHS if length >= least)


def _soxr_gains(source_rate: int, target_rate: int, reach: int, hertz: np.ndarray) -> np.ndarray:
    """Measure the gain of soxr's filter at some frequencies. It delays none of them."""
    impulse = np.zeros(2 * reach, np.float32)
    impulse[reach] = source_rate / target_rate
    response = soxr.resample(impulse, source_rate, target_rate, "HQ")
    spectrum = np.polyval(response[::-1], np.exp(-2j * np.pi * hertz / target_rate))
    return np.asarray((spectrum * np.exp(2j * np.pi * hertz * reach / source_rate)).real)


@functools.lru_cache(maxsize=16)
def _plans(n_fft: int, fine_n_fft: int) -> Any:
    from petaudio.audio.kernels.fft import make_plan
    from petaudio.audio.kernels.framing import make_framing
    from petaudio.audio.kernels.resampling import make_weights

    margin = n_fft // _REACHES_IN_BLOCK
    return make_framing(np.ones(n_fft), n_fft - 2 * margin, margin, 0), make_plan(fine_n_fft), make_weights()
