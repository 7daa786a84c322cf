"""Decoding one FLAC frame to whole samples.

Functions take and return a position in bits; -1 means that what lies there is not a whole and valid frame. The
stream is read only through `peek`, and every count that it gives is checked against the scratch before it is used.
"""

from typing import Any

import numpy as np

from petaudio.audio.kernels.bits import PEEKED_BITS, first_bits, leading_zeros, peek, signed, unsigned
from petaudio.audio.kernels.compiled import inlined, inner

MAX_ORDER = 32
_FIXED_WEIGHTS = np.array([[0, 0, 0, 0], [1, 0, 0, 0], [2, -1, 0, 0], [3, -3, 1, 0], [4, -6, 4, -1]])
_SAMPLE_BITS = np.array([0, 8, 12, -1, 16, 20, 24, 32])
_LEFT_SIDE, _SIDE_RIGHT, _MID_SIDE = 8, 9, 10


def _crc_tables(bits: int, polynomial: int) -> np.ndarray:
    """Make a table whose row `n` has the CRC of each byte followed by `n` zero bytes."""
    crc, rows = np.arange(256) << bits - 8, []
    for _ in range(8):
        for _ in range(8):
            crc = (crc << 1 ^ (crc >> bits - 1) * polynomial) % (1 << bits)
        rows.append(crc)
    return np.array(rows, np.uint16)


_CRC, _CRC8 = _crc_tables(16, 0x8005), _crc_tables(8, 0x07)[0]


@inner
def _crc16(content: Any, start: int, stop: int) -> int:
    crc, tail = 0, stop - (stop - start) % 8
    for byte in range(start, tail, 8):
        word, crc = peek(content, 8 * byte) ^ crc << 48, 0
        for place in range(8):
            crc ^= _CRC[place, word >> 8 * place & 255]
    for byte in range(tail, stop):
        crc = (crc << 8 & 0xFFFF) ^ _CRC[0, crc >> 8 ^ content[byte]]
    return crc


@inner
def _rice(content: Any, bit: int, width: int, values: Any, at: int, stop: int) -> int:
    """Decode Rice-coded residuals into `values[at:stop]`.

    Each word gives a fixed number of codes, chosen so that they nearly always fit: the branches are predictable.
    """
    codes = PEEKED_BITS // (width + 4)
    while at < stop:
        word, used = peek(content, bit), 0
        for _ in range(min(codes, stop - at)):
            zeros = leading_zeros(word)
            length = zeros + 1 + width
            if used + length > PEEKED_BITS:
                break
            folded = ((zeros - 1) << width) + first_bits(word, length)
            values[np.uintp(at)] = folded >> 1 ^ -(folded & 1)
            word, used, at = word << length, used + length, at + 1
        bit += used
        if not used:
            start = bit
            while not unsigned(content, bit, 1):
                bit += 1
                if bit > 8 * content.size:
                    return -1
            folded = (bit - start) << width | unsigned(content, bit + 1, width)
            values[at], bit, at = folded >> 1 ^ -(folded & 1), bit + 1 + width, at + 1
    return bit


@inner
def _residuals(content: Any, bit: int, values: Any, order: int, frames: int) -> int:
    method, parts = unsigned(content, bit, 2), 1 << unsigned(content, bit + 2, 4)
    if method > 1 or frames % parts or frames // parts < order:
        return -1
    bit, at = bit + 6, MAX_ORDER + order
    for part in range(parts):
        stop = MAX_ORDER + (part + 1) * (frames // parts)
        width, bit = unsigned(content, bit, 4 + method), bit + 4 + method
        if width == (16 << method) - 1:
            bit = _verbatim(content, bit + 5, unsigned(content, bit, 5), values, at, stop)
        else:
            bit = _rice(content, bit, width, values, at, stop)
        if bit < 0:
            return -1
        at = stop
    return bit


@inner
def _verbatim(content: Any, bit: int, width: int, values: Any, start: int, stop: int) -> int:
    for at in range(start, stop):
        values[at] = signed(content, bit, width)
        bit += width
    return bit


@inlined
def _four_terms(values: Any, weights: Any, at: int, first: int) -> int:
    total = weights[first] * values[np.uintp(at - first - 1)] + weights[first + 1] * values[np.uintp(at - first - 2)]
    return total + (
        weights[first + 2] * values[np.uintp(at - first - 3)] + weights[first + 3] * values[np.uintp(at - first - 4)]
    )


@inner
def _predict(values: Any, weights: Any, order: int, shift: int, frames: int) -> None:
    """Turn residuals into samples. The latest four stay in registers, since each sample waits for the one before."""
    start = MAX_ORDER + order
    a, b, c, d = values[start - 1], values[start - 2], values[start - 3], values[start - 4]
    wa, wb, wc, wd = weights[0], weights[1], weights[2], weights[3]
    for at in range(start, MAX_ORDER + frames):
        older = 0
        if order > 4:
            older = _four_terms(values, weights, at, 4)
            first = 8
            while first < order:
                older += _four_terms(values, weights, at, first)
                first += 4
        a, b, c, d = values[np.uintp(at)] + (older + wd * d + wc * c + wb * b + wa * a >> shift), a, b, c
        values[np.uintp(at)] = a


@inner
def _subframe(content: Any, bit: int, width: int, frames: int, wanted: int, values: Any, weights: Any) -> int:
    """Decode one channel of a frame, leaving its first `wanted` samples in `values` from `MAX_ORDER` on."""
    kind = unsigned(content, bit, 7)
    wasted = 1 + leading_zeros(peek(content, bit + 8)) if unsigned(content, bit + 7, 1) else 0
    bit, width = bit + 8 + wasted, width - wasted
    order = kind - 31 if kind >= 32 else kind - 8
    if width < 1 or order > frames or not (kind < 2 or 8 <= kind <= 12 or 32 <= kind < 64):
        return -1
    if kind == 0:
        values[MAX_ORDER : MAX_ORDER + frames] = signed(content, bit, width)
        bit += width
    elif kind == 1:
        bit = _verbatim(content, bit, width, values, MAX_ORDER, MAX_ORDER + frames)
    else:
        bit, shift = _verbatim(content, bit, width, values, MAX_ORDER, MAX_ORDER + order), 0
        weights[:] = 0
        if kind < 32:
            for term in range(order):
                weights[term] = _FIXED_WEIGHTS[order, term]
        else:
            precision, shift = unsigned(content, bit, 4) + 1, signed(content, bit + 4, 5)
            if precision == 16 or shift < 0:
                return -1
            bit = _verbatim(content, bit + 9, precision, weights, 0, order)
        bit = _residuals(content, bit, values, order, frames)
        if bit < 0:
            return -1
        _predict(values, weights, order, shift, wanted)
    if wasted:
        for at in range(MAX_ORDER, MAX_ORDER + wanted):
            values[at] <<= wasted
    return bit


@inner
def frame_header(content: Any, width: int, channels: int, block_frames: int) -> tuple[int, int, int, int]:
    """Parse the header that starts `content`: where it ends, the frame's length and channels, and its first sample."""
    length_code, rate_code = unsigned(content, 16, 4), unsigned(content, 20, 4)
    layout, own_width = unsigned(content, 24, 4), _SAMPLE_BITS[unsigned(content, 28, 3)]
    ones = leading_zeros(~peek(content, 32))  # The frame's number is coded as UTF-8 is.
    if unsigned(content, 0, 15) != 0x7FFC or not length_code or (own_width and own_width != width) or ones > 7:
        return -1, 0, 0, 0
    number, bit = unsigned(content, 33 + ones, 7 - ones), 40
    for _ in range(ones - 1):
        number, bit = number << 6 | unsigned(content, bit + 2, 6), bit + 8
    if 6 <= length_code <= 7:
        frames, bit = unsigned(content, bit, 8 * (length_code - 5)) + 1, bit + 8 * (length_code - 5)
    else:
        frames = 192 if length_code == 1 else 144 << length_code if length_code < 6 else 1 << length_code
    bit, crc = bit + 8 + (0 if rate_code < 12 else 8 if rate_code == 12 else 16), 0
    for place in range(0, bit, 8):
        crc = _CRC8[crc ^ unsigned(content, place, 8)]
    fitting = layout <= _MID_SIDE and channels == (layout + 1 if layout < _LEFT_SIDE else 2)
    if crc or frames > block_frames or rate_code == 15 or not fitting:
        return -1, 0, 0, 0
    return bit, frames, layout, number * (1 if unsigned(content, 15, 1) else block_frames)


@inner
def _to_left_and_right(first: Any, second: Any, layout: int) -> None:
    for at in range(first.size):
        if layout == _LEFT_SIDE:
            second[at] = first[at] - second[at]
        elif layout == _SIDE_RIGHT:
            first[at] += second[at]
        else:
            mid, side = first[at] << 1 | second[at] & 1, second[at]
            first[at], second[at] = mid + side >> 1, mid - side >> 1


@inner
def decode_frame(
    content: Any, width: int, channels: int, block_frames: int, position: int, stop: int, scratch: Any
) -> tuple[int, int]:
    """Decode the frame that starts `content`, which must begin at sample `position`, as far as sample `stop`.

    Each channel is left in a row of `scratch`, from `MAX_ORDER` on. Returns the frame's bytes, or 0, and its length.
    """
    bit, frames, layout, first = frame_header(content, width, channels, block_frames)
    wanted = min(frames, stop - position)
    for channel in range(channels):
        if bit < 0 or first != position:
            return 0, 0
        is_side = layout >= _LEFT_SIDE and channel == (0 if layout == _SIDE_RIGHT else 1)
        values = scratch[channel]
        bit = _subframe(content, bit, width + is_side, frames, wanted, values, values[-MAX_ORDER:])
    end = (bit + 7) // 8 + 2
    if bit < 0 or end > content.size or _crc16(content, 0, end):
        return 0, 0
    if layout >= _LEFT_SIDE:
        _to_left_and_right(scratch[0][MAX_ORDER:][:wanted], scratch[1][MAX_ORDER:][:wanted], layout)
    return end, frames
