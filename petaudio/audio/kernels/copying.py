"""Copying and padding the lines of `Arrays`. These work on bytes, so that one compilation serves every dtype."""

from typing import Any

from petaudio.audio.kernels.compiled import inner, kernel
from petaudio.audio.kernels.libc import address_of, memmove, memset
from petaudio.audio.kernels.streaming import outgrows_cache, stream_zeros

_LONG_GAP_BYTES = 1 << 14


@inner
def _clear(target: Any, address: int, size_bytes: int) -> None:
    if size_bytes >= _LONG_GAP_BYTES and outgrows_cache(target):
        stream_zeros(address, size_bytes)
    else:
        memset(address, 0, size_bytes)


@kernel
def copy_lines(source: int, source_spans: Any, offsets: Any, target: Any, spans: Any, item_bytes: int) -> None:
    """Copy lines between spans, for `Arrays.copy_from`. `source` is an address, and may lie in `target`."""
    for row in range(len(spans)):
        start, height, length, stride = spans[row]
        source_start, _, source_length, source_stride = source_spans[row]
        copied = max(0, min(length, source_length - offsets[row])) * item_bytes
        for line in range(height):
            to = address_of(target) + (start + line * stride) * item_bytes
            origin = source + (source_start + line * source_stride + offsets[row]) * item_bytes
            if to != origin:
                memmove(to, origin, copied)
            _clear(target, to + copied, length * item_bytes - copied)


@kernel
def fill_gaps(target: Any, spans: Any, value: Any) -> None:
    """Fill the gap after each line, for `Arrays.pad`. `value` is the bytes of one element."""
    zero = True
    for byte in value:
        zero &= byte == 0
    for row in range(len(spans)):
        start, height, length, stride = spans[row]
        gap = (stride - length) * value.size
        for line in range(height if gap else 0):
            to = address_of(target) + (start + line * stride + length) * value.size
            if zero:
                _clear(target, to, gap)
                continue
            memmove(to, address_of(value), value.size)
            done = value.size
            while done < gap:
                memmove(to + done, to, min(done, gap - done))
                done *= 2
