"""The pages of an Ogg file, as in RFC 3533."""

import re
import struct
import zlib
from collections.abc import Iterator
from typing import NamedTuple

from petaudio.audio.codecs.clip import ClipBytes, UndecodableError
from petaudio.audio.codecs.containers.searching import find_all, peek, require_end
from petaudio.base.units import KIB

_MAGIC = b"OggS\0"
_HEADER = struct.Struct("<5sBqIIIB")
_SERIAL = slice(14, 18)
_CRC = slice(22, 26)
_BEGINS, _ENDS = 2, 4
_FIRST_PAGE = re.compile(rb"OggS\0\x02\0{8}")
_ANY_PAGE = re.compile(_MAGIC)
# The last page is looked for in a short tail first. No page is longer than the last of these.
_TAIL_BYTES = (4 * KIB, 16 * KIB, 64 * KIB)
_OPUS_RATE = 48000
_REVERSED_BITS = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


class _Page(NamedTuple):
    """A page's header. `granule` is the number of samples up to its end, or -1."""

    flags: int
    granule: int
    serial: int
    number: int
    size_bytes: int


def walk(opened: ClipBytes, sample_rate: int) -> Iterator[float]:
    granule_rate = _OPUS_RATE if b"OpusHead" in peek(opened, 0, 64) else sample_rate
    latest: dict[int, _Page] = {}
    first_granule = 0  # A recording of a broadcast does not count from 0.
    is_broadcast = False
    offset = 0
    while offset < opened.size_bytes:
        page = _page_at(opened, offset)
        if is_broadcast and offset + (page.size_bytes if page else _HEADER.size) > opened.size_bytes:
            return  # It was joined at any moment, and left at any byte.
        if not page:
            has_ended = all(each.flags & _ENDS for each in latest.values())
            if has_ended and next(find_all(opened, _ANY_PAGE, offset), None) is None:  # A tag or padding follows.
                return
            raise UndecodableError(f"it is cut short or damaged at byte {offset:,}")
        require_end(opened, offset + page.size_bytes)
        content = peek(opened, offset, page.size_bytes)
        before = latest.get(page.serial)
        if before and page.flags & _BEGINS:
            raise UndecodableError(f"a second file with the same serial number is joined to it at byte {offset:,}")
        if _crc(content) != content[_CRC] or (before and not _follows(page, before)):
            raise UndecodableError(f"it is damaged at byte {offset:,}, so audio is missing there")
        is_broadcast |= before is not None and page.number > before.number + 1
        latest[page.serial] = page
        offset += page.size_bytes
        if page.granule > 0 and len(latest) == 1:  # Beside video, granules may count pictures.
            first_granule = first_granule or page.granule
            yield (page.granule - first_granule) / granule_rate


def part_starts(opened: ClipBytes) -> list[int]:
    """Find where each link of a chain starts. Only a clip that ends in another stream than it began is searched."""
    first = _page_at(opened, 0)
    last = _last_page(opened)
    if not first or not last or first.serial == last.serial:
        return [0]
    starts = [0]
    after_first_page = 0
    for offset in find_all(opened, _FIRST_PAGE, 0):
        if page := _page_at(opened, offset):
            if offset != after_first_page:  # Streams that play together have their first pages in a row.
                starts.append(offset)
            after_first_page = offset + page.size_bytes
    return starts


def opus_end_seconds(opened: ClipBytes) -> float:
    """Give the time at which an Opus stream says that it ends, without the samples that a decoder skips at first."""
    last = _last_page(opened)
    skipped = int.from_bytes(peek(opened, 0, 64).partition(b"OpusHead")[2][2:4], "little")
    return (last.granule - skipped) / _OPUS_RATE if last else 0.0


def fix_serial(content: memoryview) -> None:
    """Replace a stream's random serial number, so that the same samples always give the same bytes."""
    while content:
        body = _HEADER.size + content[_HEADER.size - 1]
        page = content[: body + sum(content[_HEADER.size : body])]
        page[_SERIAL] = (1).to_bytes(4, "little")
        page[_CRC] = _crc(bytes(page))
        content = content[len(page) :]


def _follows(page: _Page, before: _Page) -> bool:
    """Whether no page is lost between two. A broadcast goes on from its headers with whichever page is being sent."""
    return page.number == before.number + 1 or not before.granule


def _page_at(opened: ClipBytes, offset: int) -> _Page | None:
    header = peek(opened, offset, _HEADER.size + 255)
    if len(header) < _HEADER.size or not header.startswith(_MAGIC):
        return None
    _, flags, granule, serial, number, _, segments = _HEADER.unpack_from(header)
    body = _HEADER.size + segments
    return _Page(flags, granule, serial, number, body + sum(header[_HEADER.size : body]))


def _last_page(opened: ClipBytes) -> _Page | None:
    for size in _TAIL_BYTES:
        start = max(0, opened.size_bytes - size)
        at = peek(opened, start, size).rfind(_MAGIC)
        if at >= 0:
            return _page_at(opened, start + at)
    return None


def _crc(page: bytes) -> bytes:
    """Take Ogg's CRC, which is zlib's with each byte's bits in the other order, and no inversion before or after."""
    summed = page[: _CRC.start] + bytes(4) + page[_CRC.stop :]
    crc = zlib.crc32(summed.translate(_REVERSED_BITS), 0xFFFFFFFF) ^ 0xFFFFFFFF
    return crc.to_bytes(4, "big").translate(_REVERSED_BITS)
