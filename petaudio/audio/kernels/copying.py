"""Copying and padding the lines of `Arrays`. These work on bytes, so that one compilation serves every dtype."""

from typing import Any

from petaudio.audio.kernels.compiled import kernel
from petaudio.audio.kernels.libc import address_of, memmove, memset


@kernel
def copy_lines(source: int, source_spans: Any, offsets: Any, target: Any, spans: Any, item_bytes: int) -> None:
    """Do the work of `Arrays.copy_from`. `source` is an address, and may lie in `target`."""
    for row in range(len(spans)):
        start, height, length, stride = spans[row]
        source_start, _, source_length, source_stride = source_spans[row]
        copied = max(0, min(length, source_length - offsets[row])) * item_bytes
        for line in range(height):
            to = address_of(target) + (start + line * stride) * item_bytes
            origin = source + (source_start + line * source_stride + offsets[row]) * item_bytes
            if to != origin:
                memmove(to, origin, copied)
            memset(to + copied, 0, length * item_bytes - copied)


@kernel
def fill_gaps(target: Any, spans: Any, value: Any) -> None:
    """Do the work of `Arrays.pad`. `value` is the bytes of one element."""
    zero = True
    for byte in value:
        zero &= byte == 0
    for row in range(len(spans)):
        start, height, length, stride = spans[row]
        gap = (stride - length) * value.size
        for line in range(height if gap else 0):
            to = address_of(target) + (start + line * stride + length) * value.size
            if zero:
                memset(to, 0, gap)
                continue
            memmove(to, address_of(value), value.size)
            done = value.size
            while done < gap:
                memmove(to + done, to, min(done, gap - done))
                done *= 2
