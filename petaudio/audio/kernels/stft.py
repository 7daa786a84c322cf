"""Window, FFT, magnitude and phase in one compiled pass."""

import math
from typing import Any

from petaudio.audio.kernels.compiled import inlined, inner, kernel
from petaudio.audio.kernels.fft import mirrored_bins
from petaudio.audio.kernels.framing import copy_narrow, divided, require_room, transform_block
from petaudio.audio.kernels.lanes import LANES, absolute, copysign, prefetch, splat, sqrt, store, where_less
from petaudio.audio.kernels.levels import line_of

# Each bin is a stream of its own through the batch, and they are too many for the processor to follow.
_AHEAD = 24


@inlined
def _angle(real: Any, imag: Any) -> Any:
    """Compute atan2 from an odd minimax polynomial on [0, 1]; the error is under 2e-5 rad."""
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
def _put_polar(point: Any, magnitude: Any, magnitude_at: int, phase: Any, phase_at: int) -> None:
    real, imag = point
    if magnitude.size:
        store_ahead(magnitude, magnitude_at, sqrt(real * real + imag * imag))
    if phase.size:
        store_ahead(phase, phase_at, _angle(real, imag))


@inner
def _emit(work: Any, plan: Any, magnitude: Any, stride: int, phase: Any, phase_stride: int, at: int) -> None:
    """Store the bins of LANES frames, from frame `at` on."""
    _, twiddles, places = plan
    last = places.size - 1
    for k in range(last // 2 + 1):
        low, high = mirrored_bins(work, twiddles, places, k)
        _put_polar(low, magnitude, at + k * stride, phase, at + k * phase_stride)
        _put_polar(high, magnitude, at + (last - k) * stride, phase, at + (last - k) * phase_stride)


@kernel
def polar_stft(
    audio: Any,
    spans: Any,
    framing: Any,
    scratch: Any,
    magnitude: Any,
    magnitude_spans: Any,
    phase: Any,
    phase_spans: Any,
) -> None:
    """Transform each line of some `Arrays` into [bins, frames] of two others. An output with no data is skipped."""
    work, spare, narrow_magnitude, narrow_phase = divided(scratch, framing[3].size)
    bins = framing[3].size // 2 + 1
    require_room(spans, framing, magnitude, magnitude_spans, bins)
    require_room(spans, framing, phase, phase_spans, bins)
    for row in range(len(spans)):
        first_span, second_span = magnitude_spans[row], phase_spans[row]
        frames = first_span[2]
        for channel in range(spans[row, 1] if frames else 0):
            samples, line = line_of(audio, spans[row], channel), channel * bins
            if frames < LANES:
                transform_block(samples, 0, framing, work, spare)
                _emit(work, framing[4], narrow_magnitude, LANES, narrow_phase, LANES, 0)
                copy_narrow(narrow_magnitude, magnitude, first_span, line, bins if magnitude.size else 0)
                copy_narrow(narrow_phase, phase, second_span, line, bins if phase.size else 0)
                continue
            magnitudes = magnitude[first_span[0] + line * first_span[3] :]
            phases = phase[second_span[0] + line * second_span[3] :]
            for block in range(0, frames, LANES):
                first = min(block, frames - LANES)  # The last block overlaps the one before it.
                transform_block(samples, first, framing, work, spare)
                _emit(work, framing[4], magnitudes, first_span[3], phases, second_span[3], first)
