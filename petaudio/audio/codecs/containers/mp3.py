"""The frames of MPEG audio, and the Xing header in which an encoder counts them."""

import functools
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from petaudio.audio.codecs.clip import ClipBytes, UndecodableError
from petaudio.audio.codecs.containers.searching import STEP_BYTES, after_id3, find_all, peek, require_end
from petaudio.base.units import KIB

# By the version's two bits: MPEG 2.5, 2 and 1.
_SAMPLE_RATES = {0: (11025, 12000, 8000), 2: (22050, 24000, 16000), 3: (44100, 48000, 32000)}
# In kbit/s, by whether the version is MPEG 1, and by layer.
_BIT_RATES = {
    (True, 1): range(32, 449, 32),
    (True, 2): (32, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 384),
    (True, 3): (32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320),
    (False, 1): (32, 48, 56, 64, 80, 96, 112, 128, 144, 160, 176, 192, 224, 256),
    (False, 2): (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160),
    (False, 3): (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160),
}
_SYNC = re.compile(rb"\xff(?=[\xe2-\xff])")
_XING = re.compile(rb"Xing|Info")
_TAGS = (b"ID3", b"TAG", b"APETAGEX", b"LYRICSBEGIN")
# A picture in a tag has bytes that look like a header, but not this many in a row.
_FRAMES_IN_A_ROW = 3
# So few bytes after those that the Xing header counts are taken for tags, and not searched when a clip is opened.
_TAG_BYTES = 2 * KIB
# The most that a decoder drops: the Xing header's frame, and the delay and the padding that it states in 12 bits each.
_UNHEARD_SAMPLES = 1152 + 2 * 4096


class _Stream(NamedTuple):
    """A kind of stream: the length of its frames, and their `sizes` in bytes by the first three bytes of a header."""

    frame_seconds: float
    sizes: dict[bytes, int]


class _Counts(NamedTuple):
    """What a Xing header counts: the `frames`, with its own, and their bytes. Either is 0 if it is left out."""

    frames: int = 0
    size_bytes: int = 0


def walk(opened: ClipBytes, sample_rate: int) -> Iterator[float]:
    start = next_frame(opened, 0)
    if start is None:  # The bit rate is "free", so frames state no size.
        return
    stream = _stream_at(opened, start)
    declared = _counts_at(opened, start).frames
    # A recording of a broadcast that begins within a frame may end within one too.
    is_broadcast = not declared and start > after_id3(opened, 0) and any(peek(opened, max(0, start - 16), 16)[:start])
    frames = 0
    while True:
        stop = start
        for count, stop in _frames(opened, start, stream):  # noqa: B007
            frames += count
            yield frames * stream.frame_seconds - _UNHEARD_SAMPLES / sample_rate
        if is_broadcast and stop + 4 > opened.size_bytes:
            return
        require_end(opened, stop)
        following = next_frame(opened, stop)
        if following is None:
            if peek(opened, stop, 1) == b"\xff":  # It may end within a header.
                require_end(opened, stop + 4)
            break
        if _stream_at(opened, following) is not stream:
            raise UndecodableError("its sample rate or its channels change part of the way through")
        if not peek(opened, stop, 16).startswith(_TAGS):
            raise UndecodableError(f"it is damaged from byte {stop:,} to {following:,}, so audio is missing there")
        start = following
    if frames < declared - 1:  # Encoders differ in whether they count the header's own frame.
        raise UndecodableError(f"it is cut short: it has {frames:,} of the {declared:,} frames that its header counts")


def part_starts(opened: ClipBytes) -> list[int]:
    """Find where each of some joined files starts, since a decoder stops after the frames that a Xing header counts."""
    starts = [0]
    start = next_frame(opened, 0)
    while start is not None:
        counts = _counts_at(opened, start)
        if not counts.frames or opened.size_bytes - start - counts.size_bytes <= _TAG_BYTES:
            break
        stop = max(stop for _, stop in _frames(opened, start, _stream_at(opened, start), counts.frames))
        start = next_frame(opened, stop)
        if start is not None:
            starts.append(start)
    return starts


def frames_stop(opened: ClipBytes) -> int | None:
    """Find where the frames end. None if there are none, or more of them follow a gap."""
    start = next_frame(opened, 0)
    if start is None:
        return None
    stop = max(stop for _, stop in _frames(opened, start, _stream_at(opened, start)))
    return stop if next_frame(opened, stop) is None else None


def has_length(opened: ClipBytes) -> bool:
    """Whether a Xing header counts the frames. Without one, a decoder guesses the length from the first bit rate."""
    start = next_frame(opened, 0)
    return start is not None and _counts_at(opened, start).frames > 0


def next_frame(opened: ClipBytes, offset: int) -> int | None:
    """Find the first frame from `offset` on."""
    offset = after_id3(opened, offset)
    if _starts_frames(opened, offset):
        return offset
    return next((at for at in find_all(opened, _SYNC, offset) if _starts_frames(opened, at, searched=True)), None)


def _starts_frames(opened: ClipBytes, offset: int, *, searched: bool = False) -> bool:
    """Whether a frame starts at `offset`. One that was `searched` for needs others after it, or the clip's end."""
    stream = _streams().get(peek(opened, offset, 3))
    if not stream or not searched:
        return bool(stream)
    for _ in range(_FRAMES_IN_A_ROW):
        size = stream.sizes.get(peek(opened, offset, 3))
        if not size:
            return offset == opened.size_bytes
        offset += size
    return True


def _frames(opened: ClipBytes, offset: int, stream: _Stream, most: int | None = None) -> Iterator[tuple[int, int]]:
    """Follow the frames from `offset` while they last, a block at a time. Yield each block's count, and its end."""
    size_of = stream.sizes.get
    left = most or opened.size_bytes
    while left:
        block = peek(opened, offset, STEP_BYTES)
        at = 0
        count = 0
        while count < left and (size := size_of(block[at : at + 3])):
            at += size
            count += 1
        if not count:
            return
        offset += at
        left -= count
        yield count, offset


def _counts_at(opened: ClipBytes, offset: int) -> _Counts:
    frame = peek(opened, offset, 56)
    tag = _XING.search(frame, 4, 42)
    if not tag:
        return _Counts()
    flags, frames, size_bytes = (int.from_bytes(frame[at : at + 4]) for at in range(tag.end(), tag.end() + 12, 4))
    if not (flags & 1 and frames):
        return _Counts()
    return _Counts(frames + 1, size_bytes if flags & 2 else 0)


def _stream_at(opened: ClipBytes, offset: int) -> _Stream:
    return _streams()[peek(opened, offset, 3)]


@functools.cache
def _streams() -> dict[bytes, _Stream]:
    """Give the kind of stream for each valid start of a frame's header."""
    streams: dict[bytes, _Stream] = {}
    for version, layer, rate_code in itertools.product(_SAMPLE_RATES, (1, 2, 3), range(3)):
        rate = _SAMPLE_RATES[version][rate_code]
        samples = {1: 384, 2: 1152, 3: 1152 if version == 3 else 576}[layer]
        slot_bytes = 4 if layer == 1 else 1
        sizes = {}
        for code, kilobits in enumerate(_BIT_RATES[version == 3, layer], 1):
            slots = samples * kilobits * 1000 // (8 * slot_bytes * rate)
            for lacks_crc, padding, private in itertools.product((0, 1), repeat=3):
                second = 0xE0 | version << 3 | (4 - layer) << 1 | lacks_crc
                third = code << 4 | rate_code << 2 | padding << 1 | private
                sizes[bytes([0xFF, second, third])] = (slots + padding) * slot_bytes
        streams |= dict.fromkeys(sizes, _Stream(samples / rate, sizes))
    return streams
