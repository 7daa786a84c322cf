"""Reading a clip's structure: small ranges, searches, and the ID3 tags that may come before any format."""

import re
from collections.abc import Iterator

from petaudio.audio.codecs.clip import ClipBytes, UndecodableError
from petaudio.base.units import KIB

STEP_BYTES = 64 * KIB
_LONGEST_MATCH_BYTES = 32
_ID3_HEADER_BYTES = 10


def peek(opened: ClipBytes, offset: int, size: int) -> bytes:
    """Read a range through the blocks that decoders use. This gives fewer bytes only at the end."""
    stop = min(offset + size, opened.size_bytes)
    content = b""
    while offset < stop and (piece := opened.read_at(offset, stop - offset)):
        content += piece
        offset += len(piece)
    return content


def find_all(opened: ClipBytes, pattern: re.Pattern[bytes], start: int) -> Iterator[int]:
    """Yield each offset from `start` on at which a short pattern matches."""
    for offset in range(start, opened.size_bytes, STEP_BYTES):
        for match in pattern.finditer(peek(opened, offset, STEP_BYTES + _LONGEST_MATCH_BYTES)):
            if match.start() < STEP_BYTES:
                yield offset + match.start()


def after_id3(opened: ClipBytes, offset: int) -> int:
    """Pass over the ID3v2 tags at `offset`, if there are any."""
    header = peek(opened, offset, _ID3_HEADER_BYTES)
    while header.startswith(b"ID3") and len(header) == _ID3_HEADER_BYTES:
        size = sum((byte & 0x7F) << 7 * place for place, byte in enumerate(reversed(header[6:])))
        has_footer = header[5] & 0x10
        offset += size + _ID3_HEADER_BYTES * (2 if has_footer else 1)
        header = peek(opened, offset, _ID3_HEADER_BYTES)
    return offset


def require_end(opened: ClipBytes, stop: int) -> None:
    """Refuse a clip that ends before byte `stop`, which its own structure says that it reaches."""
    if stop > opened.size_bytes:
        raise UndecodableError(f"it is cut short: it has {opened.size_bytes:,} bytes of at least {stop:,}")
