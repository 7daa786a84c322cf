"""The bytes of one clip, for a decoding kernel: in memory, or read through a window. They are summed as they pass."""

from typing import Any

import numpy as np

from petaudio.audio.checksum import HEAD_BYTES, MASK, WEIGHT
from petaudio.audio.kernels.clip_table import ADDRESS, KEEP, OFFSET, READER, SIZE
from petaudio.audio.kernels.compiled import inner, viewing
from petaudio.audio.kernels.libc import array_at, call_reader, memmove, pread

# A source is an int64 array: the ADDRESS, OFFSET, SIZE and READER of the table of clips, and then these. The file is
# open as DESCRIPTOR, and the window, of CAPACITY bytes at WINDOW, now has HELD of the clip's bytes from HELD_AT on.
DESCRIPTOR, WINDOW, CAPACITY, HELD_AT, HELD = range(4, 9)
# SUM is the checksum's sum of the clip's first SUMMED bytes. While SUMMING is set, it keeps up with the window.
SUM, SUMMED, SUMMING = range(9, 12)
SOURCE_FIELDS = 12
_WORD_MASK = 0xFFFFFFFF


@inner
def _word_sum(address: int, count: int, offset: int) -> np.int64:
    """Sum `count` bytes, which lie at `offset` in their clip, as `petaudio.audio.checksum.word_sum` does."""
    words = array_at(address, count // 4, np.uint32)
    weight = (offset // 2 + 1) * WEIGHT
    total = np.int64(0)
    for at in range(words.size):
        total += np.int64(words[at]) * (weight & _WORD_MASK)
        weight += 2 * WEIGHT
    rest = array_at(address + 4 * words.size, count % 4, np.uint8)
    for at in range(rest.size):
        total += (np.int64(rest[at]) << 8 * at) * (weight & _WORD_MASK)
    return total


@inner
def _move_window(source: Any, at: int, count: int) -> None:
    """Make the window hold `count` bytes from `at` on, in whole words. What it has of them is not read again."""
    first = at & -4
    wanted = min(source[SIZE] - first, (at - first + count + 3) & -4, source[CAPACITY])
    kept = 0
    if source[HELD_AT] <= first < source[HELD_AT] + source[HELD]:
        kept = source[HELD_AT] + source[HELD] - first
        memmove(source[WINDOW], source[WINDOW] + first - source[HELD_AT], kept)
    read = 0
    if wanted > kept and source[READER]:
        read = call_reader(source[READER], source[WINDOW] + kept, wanted - kept, first + kept)
    elif wanted > kept:
        read = pread(source[DESCRIPTOR], source[WINDOW] + kept, wanted - kept, source[OFFSET] + first + kept)
    source[HELD_AT] = first
    source[HELD] = kept + max(0, read)


@inner
def _sum_until(source: Any, stop: int) -> None:
    """Add the bytes before `stop` to the sum, as far as they can be read."""
    while source[SUMMED] < stop:
        at = source[SUMMED]
        if source[ADDRESS]:
            address = source[ADDRESS] + at
            count = stop - at
        else:
            if not source[HELD_AT] <= at < source[HELD_AT] + source[HELD]:
                _move_window(source, at, stop - at)
            address = source[WINDOW] + at - source[HELD_AT]
            count = min(stop, source[HELD_AT] + source[HELD]) - at
        if count <= 0:
            return
        source[SUM] += _word_sum(address, count, at)
        source[SUMMED] += count


@inner
def _checksum_until(source: Any, stop: int) -> int:
    _sum_until(source, stop)
    return max(1, (source[SUM] + source[SIZE] * WEIGHT) & MASK) if source[SUMMED] == stop else 0


@inner
def head_checksum(source: Any) -> int:
    """Take the checksum of a clip's head, before anything else is summed. It is 0 if that cannot be read."""
    return _checksum_until(source, min(HEAD_BYTES, source[SIZE]))


@inner
def whole_checksum(source: Any) -> int:
    """Take the checksum of a clip, reading what has not been summed yet. It is 0 if that cannot be read."""
    return _checksum_until(source, source[SIZE])


@inner
def _fetch(source: Any, at: int, least: int, likely: int) -> tuple[int, int]:
    left = max(0, source[SIZE] - at)
    if source[ADDRESS] or not left:
        return source[ADDRESS] + at, left
    if at < source[HELD_AT] or at + min(least, left) > source[HELD_AT] + source[HELD]:
        if source[SUMMING]:
            _sum_until(source, at & -4)
        _move_window(source, at, max(least, likely))
        if source[SUMMING] and source[SUMMED] >= source[HELD_AT]:
            _sum_until(source, source[HELD_AT] + source[HELD])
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
