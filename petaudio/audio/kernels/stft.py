"""Window, FFT, magnitude and phase in one compiled pass."""

import math
from typing import Any

from petaudio.audio.kernels.compiled import inlined, kernel
from petaudio.audio.kernels.fft import mirrored_bins
from petaudio.audio.kernels.framing import divided, transform_block
from petaudio.audio.kernels.lanes import LANES, absolute, copysign, prefetch, splat, sqrt, store, where_less

# Each bin is a stream of its own through the batch, and they are too many for the processor to follow.
_AHEAD = 24


@inlined
def _angle(real: Any, imag: Any) -> Any:
    """atan2, from an odd minimax polynomial on [0, 1]; the error is under 2e-5 rad."""
    x, y, zero = absolute(real), absolute(imag), splat(0.0)
    larger = where_less(x, y, y, x)
    ratio = where_less(x, y, x, y) / where_less(zero, larger, larger, splat(1.0))
    square = ratio * ratio
    series = splat(-0.0851330) + square * splat(0.0208351)
    series = splat(0.1801410) + square * series
    series = splat(-0.3302995) + square * series
    angle = ratio * (splat(0.9998660) + square * series)
    angle = where_less(x, y, splat(math.pi / 2) - angle, angle)
    return copysign(where_less(real, zero, splat(math.pi) - angle, angle), imag)


@inlined
def store_ahead(output: Any, at: int, value: Any) -> None:
    store(output, at, value)
    prefetch(output, at + _AHEAD)


@inlined
def _put_polar(point: Any, magnitude: Any, phase: Any, at: int) -> None:
    real, imag = point
    if magnitude.size:
        store_ahead(magnitude, at, sqrt(real * real + imag * imag))
    if phase.size:
        store_ahead(phase, at, _angle(real, imag))


@kernel
def _emit(work: Any, plan: Any, magnitude: Any, phase: Any, at: int, stride: int) -> None:
    """Store the bins `stride` apart from `at`."""
    _, twiddles, places = plan
    last = places.size - 1
    for k in range(last // 2 + 1):
        low, high = mirrored_bins(work, twiddles, places, k)
        _put_polar(low, magnitude, phase, at + k * stride)
        _put_polar(high, magnitude, phase, at + (last - k) * stride)


@kernel
def polar_stft(samples: Any, framing: Any, scratch: Any, frames: int, magnitude: Any, phase: Any) -> None:
    """Fill flattened float32 [bins, frames] arrays; an empty one is skipped. `frames` is at least LANES."""
    work, spare = divided(scratch, framing[3].size)
    for block in range(0, frames, LANES):
        first = min(block, frames - LANES)  # The last block overlaps the one before it.
        transform_block(samples, first, framing, work, spare)
        _emit(work, framing[4], magnitude, phase, first, frames)
