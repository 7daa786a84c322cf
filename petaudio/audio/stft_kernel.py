"""Window, FFT, magnitude and phase in one compiled pass, for an `n_fft` that is a power of two.

Each vector lane holds one frame. The butterflies then need no shuffles, and the result comes out as
[bins, frames], the layout of a batch, with no transposition. `work` holds `n_fft / 2` complex points, each
as a vector of real parts followed by a vector of imaginary parts.
"""

import math
from typing import Any

import numpy as np

from petaudio.audio.compiled import inlined, kernel
from petaudio.audio.lanes import LANES, absolute, copysign, load, splat, sqrt, store, where_less

Tables = tuple[np.ndarray, np.ndarray, np.ndarray]

_POINT = 2 * LANES
_SKIPPED = np.empty(0, np.float32)


@inlined
def _put_rotated(work: Any, at: int, real: Any, imag: Any, twiddles: Any, turn: int) -> None:
    cos, sin = splat(twiddles[turn, 0]), splat(twiddles[turn, 1])
    store(work, at, real * cos - imag * sin)
    store(work, at + LANES, real * sin + imag * cos)


@kernel
def _gather(samples: Any, hop: int, tile: Any, window: Any, work: Any) -> None:
    """Put LANES windowed frames side by side. Overlapping frames share one transposition through `tile`."""
    n_fft, (phases, width) = window.size, tile.shape
    for column in range(width):
        run = samples[column * hop : column * hop + phases]
        for phase in range(run.size):
            tile[np.uintp(phase), np.uintp(column)] = run[phase]
    for shift in range((n_fft + hop - 1) // hop):
        first = shift * hop
        for phase in range(min(hop, n_fft - first)):
            weight = splat(window[np.uintp(first + phase)])
            store(work, (first + phase) * LANES, load(tile, phase * width + shift) * weight)


@kernel
def _fft(work: Any, points: int, twiddles: Any) -> None:
    """Complex FFT in place, by radix-4 decimation in frequency. Leaves the points in bit-reversed order."""
    span = points
    while span >= 4:
        quarter = span // 4
        gap = quarter * _POINT
        step = 2 * points // span
        for start in range(0, points, span):
            for j in range(quarter):
                a = (start + j) * _POINT
                b, c, d = a + gap, a + 2 * gap, a + 3 * gap
                ar, ai, br, bi = load(work, a), load(work, a + LANES), load(work, b), load(work, b + LANES)
                cr, ci, dr, di = load(work, c), load(work, c + LANES), load(work, d), load(work, d + LANES)
                pr, pi, qr, qi = ar + cr, ai + ci, ar - cr, ai - ci
                rr, ri, sr, si = br + dr, bi + di, br - dr, bi - di
                store(work, a, pr + rr)
                store(work, a + LANES, pi + ri)
                _put_rotated(work, b, pr - rr, pi - ri, twiddles, np.uintp(2 * j * step))
                _put_rotated(work, c, qr + si, qi - sr, twiddles, np.uintp(j * step))
                _put_rotated(work, d, qr - si, qi + sr, twiddles, np.uintp(3 * j * step))
        span = quarter
    if span == 2:
        for pair in range(0, points * _POINT, 2 * _POINT):
            for a in (pair, pair + LANES):
                first, second = load(work, a), load(work, a + _POINT)
                store(work, a, first + second)
                store(work, a + _POINT, first - second)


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
def untangled(work: Any, order: Any, twiddles: Any, k: int) -> Any:
    """Bin `k` of the real signal, as (real, imaginary), from the half-length FFT."""
    a = order[np.uintp(k & (order.size - 1))] * _POINT
    b = order[np.uintp(-k & (order.size - 1))] * _POINT
    ar, ai, br, bi = load(work, a), load(work, a + LANES), load(work, b), load(work, b + LANES)
    cos, sin = splat(twiddles[k, 0]), splat(twiddles[k, 1])
    odd_real, odd_imag = ai + bi, br - ar
    return ar + br + odd_real * cos - odd_imag * sin, ai - bi + odd_real * sin + odd_imag * cos


@inlined
def aligned(memory: Any) -> Any:
    return memory[(-np.intp(memory.ctypes.data) // 4) % LANES :]


@inlined
def transform_block(samples: Any, hop: int, tables: Any, tile: Any, work: Any) -> None:
    """Leave in `work` the half-length FFT of the first LANES frames."""
    half_window, twiddles, order = tables
    _gather(samples, hop, tile, half_window, work)
    _fft(work, order.size, twiddles)


@kernel
def _emit(work: Any, order: Any, twiddles: Any, magnitude: Any, phase: Any, at: int, stride: int) -> None:
    """Store the bins `stride` apart from `at`."""
    for k in range(order.size + 1):
        real, imag = untangled(work, order, twiddles, k)
        if magnitude.size:
            store(magnitude, at + k * stride, sqrt(real * real + imag * imag))
        if phase.size:
            store(phase, at + k * stride, _angle(real, imag))


@kernel
def _polar_stft(
    samples: Any, hop: int, frames: int, tables: Any, tile: Any, unaligned: Any, magnitude: Any, phase: Any
) -> None:
    _, twiddles, order = tables
    work = aligned(unaligned)
    for block in range(0, frames, LANES):
        first = min(block, frames - LANES)  # The last block overlaps the one before it.
        transform_block(samples[first * hop :], hop, tables, tile, work)
        _emit(work, order, twiddles, magnitude, phase, first, frames)


def make_tables(window: np.ndarray) -> Tables:
    """The window times the 1/2 that the untangling needs, exp(-2 pi i k / n_fft), and the bit reversal."""
    n_fft = len(window)
    twiddles = np.exp(-2j * np.pi * np.arange(n_fft) / n_fft).astype(np.complex64)
    order = np.zeros(1, np.int64)
    while len(order) < n_fft // 2:
        order = np.concatenate([2 * order, 2 * order + 1])
    return (window / 2).astype(np.float32), twiddles.view(np.float32).reshape(-1, 2), order


def make_scratch(n_fft: int, hop: int) -> tuple[np.ndarray, np.ndarray]:
    """`tile`, and `work` before it is aligned."""
    tile = np.zeros((min(hop, n_fft), LANES + (n_fft - 1) // hop), np.float32)
    return tile, np.empty((n_fft + 1) * LANES, np.float32)


def flat(output: np.ndarray | None) -> np.ndarray:
    """An output as kernels take it: empty if it is not wanted."""
    return _SKIPPED if output is None else output.reshape(-1)


def polar_stft(
    samples: np.ndarray, hop: int, frames: int, tables: Tables, magnitude: np.ndarray | None, phase: np.ndarray | None
) -> None:
    """Fill contiguous float32 [bins, frames] arrays. `frames` is at least LANES, and `samples` covers them all."""
    _polar_stft(samples, hop, frames, tables, *make_scratch(len(tables[0]), hop), flat(magnitude), flat(phase))
