"""Convolution with a room's response, by uniformly partitioned overlap-save.

The response is cut into LANES parts of one block each, and a clip is taken LANES blocks at a time. A block of the
result is the sum of each part's spectrum times that of the block of the clip which lies as many blocks back.
"""

import math
from typing import Any

import numpy as np

from petaudio.audio.kernels.augmentation import amplify_row, energy_of
from petaudio.audio.kernels.compiled import inlined, inner, kernel
from petaudio.audio.kernels.fft import inverse_fft, mirrored_bins, put_mirrored_bins
from petaudio.audio.kernels.framing import Framing, aligned, make_framing, transform_block
from petaudio.audio.kernels.lanes import LANES, load, splat, store
from petaudio.audio.kernels.levels import line_of
from petaudio.audio.kernels.libc import address_of, array_at, memmove, memset

# Each bin of a response has the real parts of its LANES spectra, and then their imaginary parts.
_PARTS = 2 * LANES
# Each bin of a clip has the real parts of the blocks before and of the present ones, and then their imaginary parts.
_BLOCKS = 4 * LANES


def make_framings(block: int) -> tuple[Framing, Framing]:
    """Make the framing of a response, whose parts are followed by zeros, and that of a clip, whose frames overlap."""
    of_clip = make_framing(np.ones(2 * block), block, block, 0)
    window = np.repeat(
        np.array([0.25 / block, 0], np.float32), block
    )  # It also undoes the gain of the inverse transform.
    return (block, 0, 0, window, of_clip[4]), of_clip


def make_scratch(block: int, samples: int) -> np.ndarray:
    return np.empty(6 * (block + 1) * _PARTS + samples, np.float32)


@inner
def _store_spectra(work: Any, plan: Any, spectra: Any, stride: int) -> None:
    """Store each bin of the frames in `work` at the ends of the two halves of its `stride` values in `spectra`."""
    _, twiddles, places = plan
    last = places.size - 1
    for k in range(last // 2 + 1):
        low, high = mirrored_bins(work, twiddles, places, k)
        for at, point in ((k * stride - LANES, low), ((last - k) * stride - LANES, high)):
            store(spectra, at + stride // 2, point[0])
            store(spectra, at + stride, point[1])


@inlined
def _convolved_bin(blocks: Any, parts: Any, k: int) -> Any:
    """Convolve one bin along the blocks. The present ones then become those before."""
    reals = k * _BLOCKS + LANES
    imags = reals + 2 * LANES
    real_real = imag_imag = real_imag = imag_real = splat(0.0)  # Four sums, so that none waits for another.
    for part in range(LANES):
        real, imag = load(blocks, reals - part), load(blocks, imags - part)
        part_real = splat(parts[np.uintp(k * _PARTS + part)])
        part_imag = splat(parts[np.uintp(k * _PARTS + LANES + part)])
        real_real = real_real + real * part_real
        imag_imag = imag_imag + imag * part_imag
        real_imag = real_imag + real * part_imag
        imag_real = imag_real + imag * part_real
    store(blocks, reals - LANES, load(blocks, reals))
    store(blocks, imags - LANES, load(blocks, imags))
    return real_real - imag_imag, real_imag + imag_real


@inner
def _convolve_bins(blocks: Any, parts: Any, plan: Any, work: Any) -> None:
    _, twiddles, places = plan
    last = places.size - 1
    for k in range(last // 2):
        put_mirrored_bins(work, twiddles, k, _convolved_bin(blocks, parts, k), _convolved_bin(blocks, parts, last - k))
    middle = _convolved_bin(blocks, parts, last // 2)
    put_mirrored_bins(work, twiddles, last // 2, middle, middle)


@inner
def _peak_of(values: Any) -> int:
    """Find the first value of the largest magnitude. Magnitudes are in the order of their bits."""
    bits = array_at(address_of(values), values.size, np.int32)
    largest = 0
    for at in range(bits.size):
        largest = max(largest, bits[at] & 0x7FFFFFFF)
    at = 0
    while bits[at] & 0x7FFFFFFF != largest:
        at += 1
    return at


@kernel
def reverberate(
    data: Any, spans: Any, responses: Any, response_spans: Any, framings: Any, scratch: Any, is_silent: Any
) -> None:
    """Convolve each row with a response, unless that `is_silent`, and keep its length, power and direct path."""
    of_response, of_clip = framings
    block, plan = of_clip[0], of_clip[4]
    size = (block + 1) * _PARTS
    rest = aligned(scratch)
    work, spare, parts = rest[:size], rest[size : 2 * size], rest[2 * size : 3 * size]
    blocks, heard = rest[3 * size : 5 * size], rest[5 * size :]
    for row in range(len(spans)):
        span = spans[row]
        response = line_of(responses, response_spans[row], 0)
        if response.size > LANES * block or heard.size < span[2] + 2 * LANES * block:
            raise ValueError("the scratch is too small for a response or a clip")
        is_silent[row] = energy_of(response) == 0
        if is_silent[row]:
            continue
        direct = _peak_of(response)
        transform_block(response, 0, of_response, work, spare)
        _store_spectra(work, plan, parts, _PARTS)
        energy = heard_energy = 0.0
        for line in range(span[1]):
            samples = line_of(data, span, line)
            memset(address_of(blocks), 0, 4 * blocks.size)
            for start in range(0, direct + samples.size, LANES * block):
                transform_block(samples, start // block, of_clip, work, spare)
                _store_spectra(work, plan, blocks, _BLOCKS)
                _convolve_bins(blocks, parts, plan, work)
                inverse_fft(work, plan, block, block, heard[start:], spare)
            energy += energy_of(samples)
            memmove(address_of(samples), address_of(heard[direct:]), 4 * samples.size)
            heard_energy += energy_of(samples)
        if heard_energy:
            amplify_row(data, span, math.sqrt(energy / heard_energy))
