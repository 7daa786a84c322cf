"""The bytes of one clip, for a decoding kernel: in memory, or read from an open file through a window."""

from typing import Any

import numpy as np

from petaudio.audio.kernels.clip_table import ADDRESS, KEEP, OFFSET, SIZE
from petaudio.audio.kernels.compiled import inner, viewing
from petaudio.audio.kernels.libc import array_at, pread

# A source is an int64 array: the ADDRESS, OFFSET and SIZE of the table of clips, and then these. The file is open as
# DESCRIPTOR, and the window, of CAPACITY bytes at WINDOW, now has HELD of the clip's bytes from HELD_AT on.
DESCRIPTOR, WINDOW, CAPACITY, HELD_AT, HELD = range(3, 8)


@inner
def _fetch(source: Any, at: int, least: int, likely: int) -> tuple[int, int]:
    left = max(0, source[SIZE] - at)
    if source[ADDRESS]:
        return source[ADDRESS] + at, left
    if at < source[HELD_AT] or at + min(least, left) > source[HELD_AT] + source[HELD]:
        wanted = min(left, max(least, likely), source[CAPACITY])
        source[HELD] = max(0, pread(source[DESCRIPTOR], source[WINDOW], wanted, source[OFFSET] + at))
        source[HELD_AT] = at
    skipped = at - source[HELD_AT]
    return source[WINDOW] + skipped, max(0, source[HELD] - skipped)


@viewing
def bytes_at(source: Any, at: int, least: int, likely: int) -> Any:
    """View the clip from byte `at` on: `least` bytes or more, unless the clip or the window ends sooner.

    If the file has to be read, `likely` bytes are read with them.
    """
    address, count = _fetch(source, at, least, likely)
    return array_at(address, count, np.uint8)


@viewing
def target_of(data: Any, span: Any, channel: int, pick: int, start: int, count: int) -> Any:
    """View where `count` frames of a channel go, from frame `start` of the row on; nowhere if it is not wanted."""
    first = span[0] + channel * span[3] * (pick == KEEP) + start
    return data[first : first + count * ((pick < 0) | (channel == pick))]
