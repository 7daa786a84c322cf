"""The boxes of an MP4 or M4A file."""

import math
import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

from petaudio.audio.codecs.clip import ClipBytes, UndecodableError
from petaudio.audio.codecs.containers.searching import peek, require_end

_NAME = re.compile(rb"[ -~]{4}")


class _Box(NamedTuple):
    name: bytes
    start: int
    stop: int


def walk(opened: ClipBytes, sample_rate: int) -> Iterator[float]:
    yield math.inf
    has_audio = False
    for box in _boxes(opened, 0, opened.size_bytes):
        if box.name in (b"mdat", b"moov", b"moof"):
            require_end(opened, box.stop)
        if box.name == b"ftyp" and has_audio:
            raise UndecodableError(f"a second file is joined to it at byte {box.start - 8:,}")
        has_audio |= box.name == b"mdat"


def has_steady_stamps(opened: ClipBytes) -> bool:
    """Whether the first audio track's packets are evenly spaced in time, so that a time stamp counts samples.

    They are not once a recorder has dropped a moment. A file in fragments has no table that would tell.
    """
    movie = _inside(opened, _Box(b"", 0, opened.size_bytes), b"moov")
    if not movie or _inside(opened, movie, b"mvex"):
        return False
    for track in _boxes(opened, movie.start, movie.stop):
        handler = _inside(opened, track, b"mdia", b"hdlr") if track.name == b"trak" else None
        if handler and peek(opened, handler.start + 8, 4) == b"soun":
            table = _inside(opened, track, b"mdia", b"minf", b"stbl", b"stts")
            return table is not None and _is_steady(peek(opened, table.start + 4, 20))
    return False


def _is_steady(table: bytes) -> bool:
    """Whether a table of packets' durations has one run, and perhaps a last packet of another length."""
    runs = int.from_bytes(table[:4])
    return runs == 1 or (runs == 2 and int.from_bytes(table[12:16]) == 1)


def _inside(opened: ClipBytes, box: _Box, *names: bytes) -> _Box | None:
    """Follow a path of names down from a box."""
    for name in names:
        found = next((each for each in _boxes(opened, box.start, box.stop) if each.name == name), None)
        if not found:
            return None
        box = found
    return box


def _boxes(opened: ClipBytes, offset: int, stop: int) -> Iterator[_Box]:
    while offset + 8 <= min(stop, opened.size_bytes):
        size, name = struct.unpack(">I4s", peek(opened, offset, 8))
        start = offset + 8
        if size == 1:
            size = int.from_bytes(peek(opened, start, 8))
            start += 8
        size = size or stop - offset
        if offset + size < start or not _NAME.fullmatch(name):
            return
        offset += size
        yield _Box(name, start, offset)
