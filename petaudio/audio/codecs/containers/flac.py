"""The first and the last frame of a FLAC file, as in RFC 9639. Its decoders check the frames between them.

FFmpeg can cut a file without decoding it. The excerpt keeps the frames' numbers, and a header with the old length.
"""

import functools
import re

from petaudio.audio.codecs.clip import ClipBytes, UndecodableError
from petaudio.audio.codecs.containers.searching import after_id3, find_all, peek
from petaudio.base.units import KIB

_STREAM_START = re.compile(rb"fLaC[\0\x80]\0\0\x22")
_SYNC = re.compile(rb"\xff[\xf8\xf9]")
_BY_FFMPEG = re.compile(rb"Lavf|ffmpeg")
_READ_AHEAD_BYTES = 16 * KIB
_LONGEST_HEADER_BYTES = 16
_LONGEST_FRAME_BYTES = 256 * KIB
# Samples may look like a frame's header by chance, so a few are tried.
_LAST_HEADERS = 3
# The bytes that a frame's header has after its number, by its codes for the block's size and for the sample rate.
_SIZE_BYTES = {6: 1, 7: 2}
_RATE_BYTES = {12: 1, 13: 2, 14: 2}


def require_one_stream(opened: ClipBytes, read_bytes: int) -> None:
    """Refuse joined files, of which a decoder has read only the first `read_bytes`."""
    start = max(after_id3(opened, 0) + 1, read_bytes - _READ_AHEAD_BYTES)
    offset = next(find_all(opened, _STREAM_START, start), None)
    if offset is not None:
        raise UndecodableError(f"a second file is joined to it at byte {offset:,}")


def first_sample(opened: ClipBytes) -> int:
    """Give the number of the first sample, which is 0 unless the file is an excerpt."""
    offset = after_id3(opened, 0) + 4
    is_last = False
    while not is_last and offset < opened.size_bytes:
        block = peek(opened, offset, 4)
        is_last = block[0] >= 0x80
        offset += 4 + int.from_bytes(block[1:])
    return _sample_at(opened, offset) or 0


def is_excerpt(opened: ClipBytes, decoded_frames: int) -> bool:
    """Whether FFmpeg wrote the file, it ends exactly where a frame does, and decoding reached that frame."""
    if not _BY_FFMPEG.search(opened.head):
        return False
    syncs = find_all(opened, _SYNC, max(0, opened.size_bytes - _LONGEST_FRAME_BYTES))
    headers = [(offset, sample) for offset in syncs if (sample := _sample_at(opened, offset)) is not None]
    for offset, sample in reversed(headers[-_LAST_HEADERS:]):
        if not _crc(peek(opened, offset, opened.size_bytes - offset), 16, 0x8005):
            return decoded_frames > sample - first_sample(opened)
    return False


def _sample_at(opened: ClipBytes, offset: int) -> int | None:
    """Give the number of the first sample of the frame at `offset`. None if no frame's header is there."""
    header = peek(opened, offset, _LONGEST_HEADER_BYTES).ljust(_LONGEST_HEADER_BYTES, b"\0")
    if not _SYNC.match(header):
        return None
    # The number is coded as a character is in UTF-8.
    leading_ones = 8 - (header[4] ^ 0xFF).bit_length()
    number_stop = 4 + max(1, leading_ones)
    number = header[4] & 0x7F >> leading_ones
    for byte in header[5:number_stop]:
        number = number << 6 | byte & 0x3F
    stop = number_stop + _SIZE_BYTES.get(header[2] >> 4, 0) + _RATE_BYTES.get(header[2] & 15, 0) + 1
    if _crc(header[:stop], 8, 0x07):
        return None
    counts_samples = header[1] & 1
    return number if counts_samples else number * int.from_bytes(peek(opened, after_id3(opened, 0) + 10, 2))


def _crc(content: bytes, bits: int, polynomial: int) -> int:
    """Take a CRC, which is 0 for bytes that end with their own."""
    table = _crc_table(bits, polynomial)
    crc = 0
    for byte in content:
        crc = (crc << 8) % (1 << bits) ^ table[crc >> bits - 8 ^ byte]
    return crc


@functools.cache
def _crc_table(bits: int, polynomial: int) -> list[int]:
    table = [byte << bits - 8 for byte in range(256)]
    for _ in range(8):
        table = [(crc << 1 ^ (crc >> bits - 1) * polynomial) % (1 << bits) for crc in table]
    return table
