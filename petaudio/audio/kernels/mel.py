"""Window, FFT, mel product and logarithm in one compiled pass. The spectrum of only LANES frames exists at a time."""

import math
from typing import Any

import numpy as np

from petaudio.audio.kernels.compiled import inlined, kernel
from petaudio.audio.kernels.fft import mirrored_bins
from petaudio.audio.kernels.framing import divided, transform_block
from petaudio.audio.kernels.lanes import LANES, load, splat, split_exponent, sqrt, store, where_less
from petaudio.audio.kernels.stft import store_ahead

# A matrix whose row `b` is `weights[offsets[b] : offsets[b + 1]]` from the column `firsts[b]` on, and 0 elsewhere.
Bands = tuple[np.ndarray, np.ndarray, np.ndarray]


@inlined
def _put_bin(point: Any, k: int, power: float, spectrum: Any, magnitude: Any, at: int, stride: int) -> None:
    square = point[0] * point[0] + point[1] * point[1]
    store(spectrum, k * LANES, square if power == 2 else sqrt(square))
    if magnitude.size:
        store_ahead(magnitude, at + k * stride, sqrt(square))


@kernel
def _spectrum(work: Any, plan: Any, power: float, spectrum: Any, magnitude: Any, at: int, stride: int) -> None:
    _, twiddles, places = plan
    last = places.size - 1
    for k in range(last // 2 + 1):
        low, high = mirrored_bins(work, twiddles, places, k)
        _put_bin(low, k, power, spectrum, magnitude, at, stride)
        _put_bin(high, last - k, power, spectrum, magnitude, at, stride)
    if power != 1 and power != 2:
        for index in range((last + 1) * LANES):
            spectrum[index] **= np.float32(power)


@inlined
def _log(value: Any) -> Any:
    """Of a positive normal number, by the series of atanh, to the precision of float32. NaN and infinity stay."""
    mantissa, exponent = split_exponent(value)
    ratio = (mantissa - splat(1.0)) / (mantissa + splat(1.0))
    square = ratio * ratio
    series = splat(2.0) + square * (splat(2 / 3) + square * (splat(2 / 5) + square * splat(2 / 7)))
    return where_less(value, splat(math.inf), ratio * series + exponent * splat(math.log(2)), value)


@kernel
def _weigh(bands: Any, spectrum: Any, floor: float, mel: Any, at: int, stride: int) -> None:
    firsts, offsets, weights = bands
    for band in range(firsts.size):
        total, shift = splat(0.0), firsts[band] - offsets[band]
        for index in range(offsets[band], offsets[band + 1]):
            total = total + splat(weights[np.uintp(index)]) * load(spectrum, (index + shift) * LANES)
        if floor:
            total = _log(where_less(total, splat(floor), splat(floor), total))
        store(mel, at + band * stride, total)


@kernel
def mel_stft(
    samples: Any,
    framing: Any,
    scratch: Any,
    frames: int,
    mel: Any,
    magnitude: Any,
    bands: Any,
    power: float,
    floor: float,
) -> None:
    """As `polar_stft`, with `mel` [bands, frames]. Unless `floor` is 0, that is the logarithm of at least `floor`."""
    work, spare = divided(scratch, framing[3].size)
    for block in range(0, frames, LANES):
        first = min(block, frames - LANES)
        transform_block(samples, first, framing, work, spare)
        _spectrum(work, framing[4], power, spare, magnitude, first, frames)
        _weigh(bands, spare, floor, mel, first, frames)


@kernel
def multiply(bands: Any, values: Any, product: Any, start: int) -> None:
    """Write `bands @ values` into the columns of `product` from `start` on. BLAS would start threads of its own."""
    firsts, offsets, weights = bands
    frames = values.shape[1]
    for band in range(firsts.size):
        total = product[band, start : start + frames]
        for frame in range(frames):
            total[frame] = 0
        for index in range(offsets[band], offsets[band + 1]):
            weight, row = weights[index], values[firsts[band] + index - offsets[band]]
            for frame in range(frames):
                total[frame] += weight * row[frame]
