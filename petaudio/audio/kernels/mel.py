"""Window, FFT, mel product and logarithm in one compiled pass. The spectrum of only LANES frames exists at a time."""

import math
from typing import Any

import numpy as np

from petaudio.audio.kernels.compiled import inlined, inner, kernel
from petaudio.audio.kernels.fft import mirrored_bins
from petaudio.audio.kernels.framing import copy_narrow, divided, require_room, transform_block
from petaudio.audio.kernels.lanes import LANES, load, splat, split_exponent, sqrt, store, where_less
from petaudio.audio.kernels.levels import line_of
from petaudio.audio.kernels.stft import store_ahead

# A matrix whose row `b` is `weights[offsets[b] : offsets[b + 1]]` from the column `firsts[b]` on, and 0 elsewhere.
Bands = tuple[np.ndarray, np.ndarray, np.ndarray]


@inlined
def _put_bin(point: Any, k: int, power: float, spectrum: Any, magnitude: Any, at: int, stride: int) -> None:
    square = point[0] * point[0] + point[1] * point[1]
    store(spectrum, k * LANES, square if power == 2 else sqrt(square))
    if magnitude.size:
        store_ahead(magnitude, at + k * stride, sqrt(square))


@inner
def spectrum_of(work: Any, plan: Any, power: float, spectrum: Any, magnitude: Any, at: int, stride: int) -> None:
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
def logarithm(value: Any) -> Any:
    """Take the log of a positive normal number by atanh's series, to float32's precision. NaN and infinity stay."""
    mantissa, exponent = split_exponent(value)
    ratio = (mantissa - splat(1.0)) / (mantissa + splat(1.0))
    square = ratio * ratio
    series = splat(2.0) + square * (splat(2 / 3) + square * (splat(2 / 5) + square * splat(2 / 7)))
    return where_less(value, splat(math.inf), ratio * series + exponent * splat(math.log(2)), value)


@inner
def weigh(bands: Any, spectrum: Any, floor: float, mel: Any, at: int, stride: int) -> None:
    firsts, offsets, weights = bands
    for band in range(firsts.size):
        total, shift = splat(0.0), firsts[band] - offsets[band]
        for index in range(offsets[band], offsets[band + 1]):
            total = total + splat(weights[np.uintp(index)]) * load(spectrum, (index + shift) * LANES)
        if floor:
            total = logarithm(where_less(total, splat(floor), splat(floor), total))
        store(mel, at + band * stride, total)


@kernel
def mel_stft(
    audio: Any,
    spans: Any,
    framing: Any,
    scratch: Any,
    mel: Any,
    mel_spans: Any,
    magnitude: Any,
    magnitude_spans: Any,
    bands: Any,
    power: float,
    floor: float,
    narrow_mel: Any,
) -> None:
    """Transform each line of some `Arrays` into [bands, frames] of `mel`, and if it has data, into `magnitude`.

    Unless `floor` is 0, `mel` gets the logarithm of values raised to at least that. `narrow_mel` is [bands, LANES].
    """
    work, spare, narrow_magnitude, _ = divided(scratch, framing[3].size)
    bins, height = framing[3].size // 2 + 1, bands[0].size
    require_room(spans, framing, mel, mel_spans, height)
    require_room(spans, framing, magnitude, magnitude_spans, bins)
    for row in range(len(spans)):
        mel_span, span = mel_spans[row], magnitude_spans[row]
        frames = mel_span[2]
        for channel in range(spans[row, 1] if frames else 0):
            samples = line_of(audio, spans[row], channel)
            if frames < LANES:
                transform_block(samples, 0, framing, work, spare)
                spectrum_of(work, framing[4], power, spare, narrow_magnitude, 0, LANES)
                weigh(bands, spare, floor, narrow_mel, 0, LANES)
                copy_narrow(narrow_mel, mel, mel_span, channel * height, height)
                copy_narrow(narrow_magnitude, magnitude, span, channel * bins, bins if magnitude.size else 0)
                continue
            for block in range(0, frames, LANES):
                first = min(block, frames - LANES)
                transform_block(samples, first, framing, work, spare)
                spectrum_of(
                    work, framing[4], power, spare, magnitude, span[0] + channel * bins * span[3] + first, span[3]
                )
                weigh(bands, spare, floor, mel, mel_span[0] + channel * height * mel_span[3] + first, mel_span[3])


@kernel
def multiply(
    bands: Any, values: Any, span: Any, first: int, product: Any, product_span: Any, product_first: int
) -> None:
    """Multiply `bands` by the lines of a row from `first` on, into another row. BLAS would start threads of its own."""
    firsts, offsets, weights = bands
    for band in range(firsts.size):
        total = line_of(product, product_span, product_first + band)
        for frame in range(total.size):
            total[frame] = 0
        for index in range(offsets[band], offsets[band + 1]):
            weight, line = weights[index], line_of(values, span, first + firsts[band] + index - offsets[band])
            for frame in range(total.size):
                total[frame] += weight * line[frame]


@kernel
def cepstra(bands: Any, height: int, log_mel: Any, spans: Any, reach: float, result: Any, result_spans: Any) -> None:
    """Raise each channel's `height` lines to within `reach` of their peak, in place, and multiply `bands` by them."""
    for row in range(len(spans)):
        for channel in range(spans[row, 1] // height):
            lines, peak = range(channel * height, (channel + 1) * height), np.float32(-np.inf)
            for line in lines:
                for value in line_of(log_mel, spans[row], line):
                    peak = max(peak, value)
            least = np.float32(peak - reach)
            for line in lines:
                values = line_of(log_mel, spans[row], line)
                for frame in range(values.size):
                    values[frame] = least if values[frame] < least else values[frame]
            multiply(bands, log_mel, spans[row], lines.start, result, result_spans[row], channel * bands[0].size)
