"""Resampling by any ratio, in two stages, as a non-uniform FFT does it.

Blocks of the clip are filtered in the frequency domain, and transformed back at a *fine* rate, of at least 1.5 times
the lower of the two rates. Each sample of the result is then interpolated from TAPS fine samples. So few taps dull the
high frequencies, and the filter makes up for that.
"""

from typing import Any

import numpy as np

from petaudio.audio.kernels.compiled import inlined, inner, kernel
from petaudio.audio.kernels.fft import inverse_fft, mirrored_bins, put_mirrored_bins
from petaudio.audio.kernels.framing import aligned, transform_block
from petaudio.audio.kernels.lanes import LANES, load, load_sums, splat, store
from petaudio.audio.kernels.levels import line_of
from petaudio.audio.kernels.libc import address_of, array_at, memmove, memset

TAPS = 8
_KAISER_BETA = 16.5
# A position among the fine samples is a fixed-point number. The first bits of its fraction choose a row of weights.
_FRACTION_BITS = 40
_PHASE_BITS = 9
_REST_BITS = _FRACTION_BITS - _PHASE_BITS
_AT_ONCE = 16 * LANES


def _weight(distance: np.ndarray) -> np.ndarray:
    """Weigh a fine sample at some distance from a position, by a Kaiser window that ends at 0."""
    inside = np.sqrt(np.maximum(0, 1 - (2 * distance / TAPS) ** 2))
    return np.asarray((np.i0(_KAISER_BETA * inside) - 1) / np.i0(_KAISER_BETA))


def make_weights() -> np.ndarray:
    """Make a vector of weights for each fraction of a sample, from 0 to 1."""
    fractions = np.linspace(0, 1, (1 << _PHASE_BITS) + 1)
    return _weight(np.arange(LANES) - (TAPS // 2 - 1) - fractions[:, None]).astype(np.float32).reshape(-1)


def interpolation_gains(cycles: np.ndarray) -> np.ndarray:
    """Find the gain of those weights at some frequencies, in cycles for each fine sample."""
    step = 1 / 8
    distances = np.arange(-TAPS / 2, TAPS / 2, step)
    return np.asarray((np.cos(2 * np.pi * np.outer(cycles, distances)) * _weight(distances)).sum(axis=1) * step)


def make_scratch(n_fft: int, fine_n_fft: int) -> np.ndarray:
    return np.empty((3 * (max(n_fft, fine_n_fft) + _AT_ONCE) + 1) * LANES, np.float32)


@inlined
def _filtered(work: Any, plan: Any, gains: Any, k: int) -> Any:
    if k >= gains.size:
        return splat(0.0), splat(0.0)
    point, _ = mirrored_bins(work, plan[1], plan[2], k)
    gain = splat(gains[np.uintp(k)])
    return point[0] * gain, point[1] * gain


@inner
def _filter(work: Any, plan: Any, gains: Any, fine_work: Any, fine_plan: Any) -> None:
    last = fine_plan[2].size - 1
    for k in range(last // 2 + 1):
        low = _filtered(work, plan, gains, k)
        high = _filtered(work, plan, gains, last - k)
        put_mirrored_bins(fine_work, fine_plan[1], k, low, high)


@inner
def _interpolate(fine: Any, weights: Any, position: int, step: int, result: Any, products: Any) -> None:
    """Fill `result` with the values at a `position`, counted from the first tap, and at each `step` from there."""
    for start in range(0, result.size, _AT_ONCE):
        count = min(_AT_ONCE, result.size - start)
        for number in range(count):
            row = (position >> _REST_BITS & (1 << _PHASE_BITS) - 1) * LANES
            rest = splat(np.float32(position & (1 << _REST_BITS) - 1) * np.float32(0.5**_REST_BITS))
            before = load(weights, row)
            own = before + rest * (load(weights, row + LANES) - before)
            store(products, number * LANES, own * load(fine, position >> _FRACTION_BITS))
            position += step
        whole = count // LANES * LANES
        for at in range(0, whole, LANES):
            store(result, start + at, load_sums(products, at * LANES))
        if whole < count:
            store(products, 0, load_sums(products, whole * LANES))
            memmove(address_of(result[start + whole :]), address_of(products), 4 * (count - whole))


@inner
def _resample_line(samples: Any, rates: Any, gains: Any, plans: Any, scratch: Any, result: Any) -> None:
    framing, fine_plan, weights = plans
    hop, margin, _, window, plan = framing
    fine_n_fft = fine_plan[1].size // 2
    fine_hop = hop * fine_n_fft // window.size
    fine_margin = margin * fine_n_fft // window.size
    size = scratch.size // 3
    work, spare, fine = scratch[:size], scratch[size : 2 * size], scratch[2 * size :]
    # A pass makes LANES hops of fine samples. It starts LANES samples early, and keeps as many of the pass before.
    made = LANES * fine_hop
    memset(address_of(fine[LANES + made :]), 0, 4 * LANES)
    numerator, denominator = rates[0] * fine_hop, rates[1] * hop
    step = round(numerator / denominator * 2.0**_FRACTION_BITS)
    done = first = 0
    while done < result.size:
        transform_block(samples, first, framing, work, spare)
        _filter(work, plan, gains, spare, fine_plan)
        inverse_fft(spare, fine_plan, fine_margin - LANES, fine_hop, fine[LANES:], work)
        earlier = first * fine_hop
        reach = earlier + made - LANES - TAPS // 2
        stop = min(result.size, -(-reach * denominator // numerator))
        whole, remainder = divmod(done * numerator, denominator)
        position = (whole - earlier + 2 * LANES - (TAPS // 2 - 1)) << _FRACTION_BITS
        position += int(remainder / denominator * 2.0**_FRACTION_BITS)
        _interpolate(fine, weights, position, step, result[done:stop], work)
        store(fine, 0, load(fine, made))
        done = stop
        first += LANES


@kernel
def resample(
    data: Any, spans: Any, rates: Any, gains: Any, plans: Any, scratch: Any, copy: Any, result: Any, result_spans: Any
) -> None:
    """Resample each row between its two `rates`, through its own `gains`.

    `plans` has the framing of a clip, the plan of the fine transform, and the weights. Unless `copy` is empty, a row is
    first copied there, so that its result may overlap it.
    """
    passes = aligned(scratch)[: scratch.size - LANES]
    for row in range(len(spans)):
        _, height, length, _ = spans[row]
        if 0 < copy.size < height * length or height != result_spans[row, 1]:
            raise ValueError("the scratch or the result does not fit a row")
        for line in range(height if copy.size else 0):
            memmove(address_of(copy[line * length :]), address_of(line_of(data, spans[row], line)), 4 * length)
        # soxr rounds a length to the nearest sample, and librosa rounds it up with a zero.
        heard = (2 * length * rates[row, 1] + rates[row, 0]) // (2 * rates[row, 0])
        for line in range(height):
            start = address_of(copy[line * length :]) if copy.size else address_of(line_of(data, spans[row], line))
            target = line_of(result, result_spans[row], line)
            _resample_line(array_at(start, length, np.float32), rates[row], gains[row], plans, passes, target[:heard])
            memset(address_of(target[heard:]), 0, 4 * target[heard:].size)
