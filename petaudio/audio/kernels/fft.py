"""The real FFT of LANES windowed frames at once, for lengths whose only factors are 2, 3 and 5.

Each vector lane holds one frame. The butterflies then need no shuffles, and the result comes out as [bins, frames],
the layout of a batch. `work` holds `n_fft / 2` complex points, each as a vector of real parts followed by a vector of
imaginary parts. In the code, a point is a pair of vectors.
"""

import math
from typing import Any

import numpy as np

from petaudio.audio.kernels.compiled import inlined, inner
from petaudio.audio.kernels.lanes import LANES, load, splat, store, store_transposed

_POINT = 2 * LANES
_SIN_THIRD = math.sin(2 * math.pi / 3)
_COS_FIFTH, _SIN_FIFTH = math.cos(2 * math.pi / 5), math.sin(2 * math.pi / 5)
_COS_TWO_FIFTHS, _SIN_TWO_FIFTHS = math.cos(4 * math.pi / 5), math.sin(4 * math.pi / 5)


def radices_of(points: int) -> list[int] | None:
    """List the passes of a complex FFT, if there can be one. Fours come last, where they need no twiddles."""
    radices: list[int] = []
    for radix in (4, 2, 3, 5):
        while points % radix == 0:
            radices, points = [radix, *radices], points // radix
    return radices if points == 1 else None


def make_plan(n_fft: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Plan an FFT: its radices; exp(-2 pi i k / n_fft), as pairs; and each point's place in `work`, the first twice."""
    radices, places = radices_of(n_fft // 2) or [], np.zeros(1, np.int64)
    for radix in reversed(radices):
        places = (places[:, None] + len(places) * np.arange(radix)).reshape(-1)
    twiddles = np.exp(-2j * np.pi * np.arange(n_fft) / n_fft).astype(np.complex64).view(np.float32)
    return np.array(radices, np.int64), twiddles, np.append(places, 0) * _POINT


@inlined
def _get(work: Any, at: int) -> Any:
    return load(work, at), load(work, at + LANES)


@inlined
def _put(work: Any, at: int, point: Any) -> None:
    store(work, at, point[0])
    store(work, at + LANES, point[1])


@inlined
def _turned(point: Any, twiddles: Any, turn: int) -> Any:
    cos, sin = splat(twiddles[np.uintp(2 * turn)]), splat(twiddles[np.uintp(2 * turn + 1)])
    return point[0] * cos - point[1] * sin, point[0] * sin + point[1] * cos


@inlined
def _both(a: Any, b: Any) -> Any:
    """Compute a + b and a - b."""
    return (a[0] + b[0], a[1] + b[1]), (a[0] - b[0], a[1] - b[1])


@inlined
def _crossed(a: Any, b: Any) -> Any:
    """Compute a - ib and a + ib."""
    return (a[0] + b[1], a[1] - b[0]), (a[0] - b[1], a[1] + b[0])


@inlined
def _added(a: Any, weight: float, b: Any) -> Any:
    return a[0] + splat(weight) * b[0], a[1] + splat(weight) * b[1]


@inlined
def _scaled(weight: float, a: Any) -> Any:
    return splat(weight) * a[0], splat(weight) * a[1]


@inlined
def _two(work: Any, at: int, gap: int) -> Any:
    return _both(_get(work, at), _get(work, at + gap))


@inlined
def _three(work: Any, at: int, gap: int) -> Any:
    first, (total, difference) = _get(work, at), _two(work, at + gap, gap)
    one, two = _crossed(_added(first, -0.5, total), _scaled(_SIN_THIRD, difference))
    return _added(first, 1.0, total), one, two


@inlined
def _four(work: Any, at: int, gap: int) -> Any:
    (p, q), (r, s) = _two(work, at, 2 * gap), _two(work, at + gap, 2 * gap)
    (zero, two), (one, three) = _both(p, r), _crossed(q, s)
    return zero, one, two, three


@inlined
def _five(work: Any, at: int, gap: int) -> Any:
    first, (p, q), (r, s) = _get(work, at), _two(work, at + gap, 3 * gap), _two(work, at + 2 * gap, gap)
    near = _added(_added(first, _COS_FIFTH, p), _COS_TWO_FIFTHS, r)
    far = _added(_added(first, _COS_TWO_FIFTHS, p), _COS_FIFTH, r)
    one, four = _crossed(near, _added(_scaled(_SIN_FIFTH, q), _SIN_TWO_FIFTHS, s))
    two, three = _crossed(far, _added(_scaled(_SIN_TWO_FIFTHS, q), -_SIN_FIFTH, s))
    return _added(_added(first, 1.0, p), 1.0, r), one, two, three, four


@inlined
def _put_turned(work: Any, at: int, gap: int, points: Any, twiddles: Any, turn: int) -> None:
    _put(work, at, points[0])
    for number in range(1, len(points)):
        _put(work, at + number * gap, _turned(points[number], twiddles, number * turn))


@inner
def fft(work: Any, plan: Any) -> None:
    """Compute the complex FFT of half the length, in place, by decimation in frequency."""
    radices, twiddles, places = plan
    size = span = (places.size - 1) * _POINT
    for radix in radices:
        gap, step = span // radix, 2 * size // span
        if radix == 4 and gap == _POINT:
            for at in range(0, size, 4 * _POINT):
                for number, point in enumerate(_four(work, at, _POINT)):
                    _put(work, at + number * _POINT, point)
            return
        for start in range(0, size, span):
            for j in range(gap // _POINT):
                at = start + j * _POINT
                if radix == 4:
                    _put_turned(work, at, gap, _four(work, at, gap), twiddles, j * step)
                elif radix == 2:
                    _put_turned(work, at, gap, _two(work, at, gap), twiddles, j * step)
                elif radix == 3:
                    _put_turned(work, at, gap, _three(work, at, gap), twiddles, j * step)
                else:
                    _put_turned(work, at, gap, _five(work, at, gap), twiddles, j * step)
        span = gap


@inlined
def mirrored_bins(work: Any, twiddles: Any, places: Any, k: int) -> Any:
    """Compute twice the bins `k` and `n_fft / 2 - k` of the real signal, from the result of `fft`."""
    a, b = _get(work, places[np.uintp(k)]), _get(work, places[np.uintp(places.size - 1 - k)])
    even, odd = (a[0] + b[0], a[1] - b[1]), _turned((a[1] + b[1], b[0] - a[0]), twiddles, k)
    return (even[0] + odd[0], even[1] + odd[1]), (even[0] - odd[0], odd[1] - even[1])


@inlined
def put_mirrored_bins(work: Any, twiddles: Any, k: int, low: Any, high: Any) -> None:
    """Set the bins `k` and `n_fft / 2 - k` of a real signal, for `inverse_fft`. `work` needs room for one more point.

    The points are stored with their parts swapped, which turns the forward transform into the inverse one.
    """
    even = low[0] + high[0], low[1] - high[1]
    odd_imag, odd_real = _turned((low[1] + high[1], low[0] - high[0]), twiddles, k)
    _put(work, k * _POINT, (even[1] + odd_real, even[0] - odd_imag))
    _put(work, (twiddles.size // 4 - k) * _POINT, (odd_real - even[1], even[0] + odd_imag))


@inner
def inverse_fft(work: Any, plan: Any, first: int, count: int, result: Any, square: Any) -> None:
    """Lay the signals of the bins in `work` end to end in `result`: `count` samples of each, from `first` on.

    `first` is even, and `count` a multiple of LANES. The samples are `n_fft` times too large. `square` is room for
    LANES vectors.
    """
    fft(work, plan)
    places = plan[2]
    for at in range(0, count, LANES):
        for pair in range(LANES // 2):
            odd, even = _get(work, places[np.uintp((first + at) // 2 + pair)])
            _put(square, pair * _POINT, (even, odd))
        store_transposed(result, at, count, square, 0, LANES, splat(1.0))
