"""Scaling samples and features."""

from typing import Any

import numpy as np

from petaudio.audio.kernels.compiled import inner, kernel, summing, viewing
from petaudio.audio.kernels.libc import address_of, array_at


@viewing
def line_of(data: Any, span: Any, line: int) -> Any:
    """View one line of the row of `Arrays` that has this span."""
    start = span[0] + line * span[3]
    return data[start : start + span[2]]


@summing
def _sums(values: Any, centre: float) -> tuple[float, float]:
    """Sum the values less `centre`, and the squares of that."""
    total = squares = 0.0
    for at in range(values.size):
        value = np.float64(values[at]) - centre
        total, squares = total + value, squares + value * value
    return total, squares


@inner
def _scale(values: Any, centre: float, divisor: float, result: Any) -> None:
    if address_of(result) == address_of(values):  # Apart, or the overlap would keep the loop out of vectors.
        for at in range(result.size):
            result[at] = (result[at] - np.float32(centre)) / np.float32(divisor)
    else:
        for at in range(result.size):
            result[at] = (values[at] - np.float32(centre)) / np.float32(divisor)


@kernel
def standardize(data: Any, spans: Any, result: Any, result_spans: Any, by_line: bool, epsilon: float) -> None:
    """Give each row, or each of its lines, a mean of 0 and a variance of 1."""
    for row in range(len(spans)):
        span, lines = spans[row], 1 if by_line else max(1, spans[row, 1])
        for first in range(0, span[1] if span[2] else 0, lines):
            # Sums are taken from the first value, or the rounding of a constant band would be scaled up into noise.
            pivot, total, squares = np.float64(line_of(data, span, first)[0]), 0.0, 0.0
            for line in range(first, first + lines):
                more, more_squares = _sums(line_of(data, span, line), pivot)
                total, squares = total + more, squares + more_squares
            mean = total / (lines * span[2])
            deviation = np.sqrt(abs(squares / (lines * span[2]) - mean * mean) + epsilon)
            for line in range(first, first + lines):
                _scale(line_of(data, span, line), pivot + mean, deviation, line_of(result, result_spans[row], line))


@kernel
def shift_and_scale(
    data: Any, spans: Any, result: Any, result_spans: Any, means: Any, stds: Any, by_line: bool
) -> None:
    """Subtract `means` and divide by `stds`, which have a value for each line in turn, or for each place in one."""
    for row in range(len(spans)):
        for line in range(spans[row, 1]):
            values, scaled = line_of(data, spans[row], line), line_of(result, result_spans[row], line)
            if by_line:
                _scale(values, means[line % means.size], stds[line % stds.size], scaled)
                continue
            for at in range(min(values.size, means.size)):
                scaled[at] = (values[at] - means[at]) / stds[at]


@kernel
def scale_to_peak(data: Any, spans: Any, result: Any, result_spans: Any, epsilon: float) -> None:
    """Divide each row by its largest magnitude, or by `epsilon` if that is larger."""
    for row in range(len(spans)):
        peak = 0  # Magnitudes, NaN included, are in the order of their bits, and integers run in vectors.
        for line in range(spans[row, 1]):
            bits = array_at(address_of(line_of(data, spans[row], line)), spans[row, 2], np.int32)
            for at in range(bits.size):
                peak = max(peak, bits[at] & 0x7FFFFFFF)
        largest = np.int32(peak).view(np.float32)
        divisor = epsilon if largest < epsilon else largest
        for line in range(spans[row, 1]):
            _scale(line_of(data, spans[row], line), 0.0, divisor, line_of(result, result_spans[row], line))


@kernel
def mark_ends(data: Any, spans: Any) -> None:
    """Fill each mono row with zeros, and a 1 at its end."""
    for row in range(len(spans)):
        line = line_of(data, spans[row], 0)
        for at in range(line.size):
            line[at] = at == line.size - 1


@kernel
def narrow(samples: Any, whole: Any) -> bool:
    """Write float32 `samples` as int16 into `whole`, which may be their own memory, if that loses nothing."""
    for start in range(0, samples.size, 4096):
        block, inexact = samples[start : start + 4096], 0
        for at in range(block.size):
            scaled = block[at] * np.float32(32768)
            inexact += (np.floor(scaled) != scaled) | (scaled < -32768) | (scaled > 32767)
        if inexact:
            return False
    for at in range(samples.size):
        whole[at] = np.int32(samples[at] * np.float32(32768))
    return True
