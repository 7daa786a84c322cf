"""Formats whose headers state how many bytes of audio follow: WAV and its relatives, AIFF, AU, CAF, SPHERE and ASF."""

import math
import re
import struct
from collections.abc import Callable, Iterator
from typing import NamedTuple

from petaudio.audio.codecs.clip import ClipBytes, UndecodableError
from petaudio.audio.codecs.containers.searching import STEP_BYTES, peek, require_end
from petaudio.base.units import KIB

# Fewer bytes than this after the end of a WAV are taken for padding or a tag.
WAV_PADDING_BYTES = KIB
_UNKNOWN = b"\xff" * 4
# A program that writes to a pipe puts in a size near one of these: SoX in AIFF; SoX, ALSA and GStreamer; FFmpeg.
_STAND_IN_SIZES = (0x7F000000, 1 << 31, 1 << 32)
_STAND_IN_SLACK_BYTES = 64 * KIB
_CHUNK_NAME = re.compile(rb"[ -~]{4}")
_SPHERE_NUMBER = re.compile(rb"^(sample_count|channel_count|sample_n_bytes) -\w+ (\d{1,18})", re.MULTILINE)


class _Chunk(NamedTuple):
    name: bytes
    start: int
    size: int

    @property
    def stop(self) -> int:
        return self.start + self.size


def walk(opened: ClipBytes, sample_rate: int) -> Iterator[float]:
    yield math.inf
    if check := _CHECKS.get(peek(opened, 0, 4)):
        check(opened)


def with_wav_size(opened: ClipBytes) -> ClipBytes | None:
    """Mend a WAV whose recorder left its size at 0, so that decoders read to its end. None for any other clip."""
    if opened.head[:4] not in (b"RIFF", b"RIFX", b"RF64"):
        return None
    data = _wav_data(opened)
    if not data or data.size or data.start == opened.size_bytes or _is_chunk(opened, data.start):
        return None
    header = peek(opened, 0, data.start)
    if _has_long_sizes(opened):
        header = header[:20] + struct.pack("<QQ", opened.size_bytes - 8, opened.size_bytes - data.start) + header[36:]
    return opened.part(0, opened.size_bytes, header[:4] + _UNKNOWN + header[8:-4] + _UNKNOWN)


def _chunks(opened: ClipBytes, offset: int, form: str, alignment: int, *, counts_header: bool) -> Iterator[_Chunk]:
    """Yield the chunks from `offset` on, whose headers are a name and a size in struct's `form`."""
    header_bytes = struct.calcsize(form)
    while offset + header_bytes <= opened.size_bytes:
        name, size = struct.unpack(form, peek(opened, offset, header_bytes))
        if not name.strip(b"\0"):
            return
        chunk = _Chunk(name[:4], offset + header_bytes, max(0, size - header_bytes) if counts_header else size)
        yield chunk
        offset = chunk.stop + -chunk.size % alignment


def _named(chunks: Iterator[_Chunk], *names: bytes) -> _Chunk | None:
    return next((chunk for chunk in chunks if chunk.name in names), None)


def _is_stand_in(size: int) -> bool:
    return size >= 1 << 62 or any(abs(size - each) <= _STAND_IN_SLACK_BYTES for each in _STAND_IN_SIZES)


def _require_chunk(opened: ClipBytes, chunk: _Chunk | None) -> None:
    if chunk and not _is_stand_in(chunk.size):
        _require_last(opened, chunk.stop)


def _require_last(opened: ClipBytes, stop: int) -> None:
    """Refuse a clip that ends before its audio does, at byte `stop`, or goes on with another file."""
    require_end(opened, stop)
    if peek(opened, stop, 4) == opened.head[:4]:
        raise UndecodableError(f"a second file is joined to it at byte {stop:,}")


def _byte_order(opened: ClipBytes) -> str:
    return ">" if opened.head[:4] == b"RIFX" else "<"


def _wav_data(opened: ClipBytes) -> _Chunk | None:
    data = _named(_chunks(opened, 12, _byte_order(opened) + "4sI", 2, counts_header=False), b"data")
    if data and _has_long_sizes(opened):
        return data._replace(size=int.from_bytes(peek(opened, 28, 8), "little"))
    return data


def _has_long_sizes(opened: ClipBytes) -> bool:
    return opened.head[12:16] == b"ds64"


def _is_chunk(opened: ClipBytes, offset: int) -> bool:
    """Whether a chunk of a WAV's metadata lies at `offset`, and not samples or another file."""
    chunk = next(_chunks(opened, offset, _byte_order(opened) + "4sI", 2, counts_header=False), None)
    if not chunk or chunk.name in _CHECKS:
        return False
    return bool(_CHUNK_NAME.fullmatch(chunk.name)) and chunk.stop <= opened.size_bytes


def _check_wav(opened: ClipBytes) -> None:
    data = _wav_data(opened)
    # Some programs state the size of the file, or of its outer chunk, in place of that of the samples.
    if not data or data.size in (opened.size_bytes, opened.size_bytes - 8):
        return
    _require_chunk(opened, data)
    (outer_bytes,) = struct.unpack(_byte_order(opened) + "I", peek(opened, 4, 4))
    end = max(8 + outer_bytes, data.stop + data.size % 2)
    if opened.size_bytes - end < WAV_PADDING_BYTES or _is_chunk(opened, end):
        return
    following = peek(opened, end, WAV_PADDING_BYTES)
    if any(following) and not following.startswith((b"ID3", b"APETAGEX")):
        raise UndecodableError(
            f"{opened.size_bytes - end:,} bytes follow the samples that its header counts, so the header is out of "
            "date or files were joined"
        )


def _check_rf64(opened: ClipBytes) -> None:
    _require_chunk(opened, _wav_data(opened))


def _check_wave64(opened: ClipBytes) -> None:
    _require_chunk(opened, _named(_chunks(opened, 40, "<16sQ", 8, counts_header=True), b"data"))


def _check_aiff(opened: ClipBytes) -> None:
    _require_chunk(opened, _named(_chunks(opened, 12, ">4sI", 2, counts_header=False), b"SSND", b"BODY"))
    outer_stop = 8 + int.from_bytes(peek(opened, 4, 4))
    _require_last(opened, min(opened.size_bytes, outer_stop + outer_stop % 2))


def _check_caf(opened: ClipBytes) -> None:
    for chunk in _chunks(opened, 8, ">4sQ", 1, counts_header=False):
        if chunk.name in (b"data", b"pakt"):  # The table of packets may come last.
            _require_chunk(opened, chunk)


def _check_asf(opened: ClipBytes) -> None:
    _require_chunk(opened, _named(_chunks(opened, 0, "<16sQ", 1, counts_header=True), b"\x36\x26\xb2\x75"))


def _check_au(opened: ClipBytes) -> None:
    start, size = struct.unpack(">II" if opened.head[:4] == b".snd" else "<II", peek(opened, 4, 8))
    _require_chunk(opened, _Chunk(b"", start, size))


def _check_sphere(opened: ClipBytes) -> None:
    header_size = peek(opened, 8, 8).strip()
    if not header_size.isdigit():
        return
    header = peek(opened, 0, min(int(header_size), STEP_BYTES))
    numbers = {name: int(value) for name, value in _SPHERE_NUMBER.findall(header)}
    if b"embedded-" not in header:  # A compressed file does not state its size.
        frame_bytes = numbers.get(b"channel_count", 1) * numbers.get(b"sample_n_bytes", 1)
        count = numbers.get(b"sample_count", 0)
        # In some telephone corpora, the count is that of all channels together.
        if opened.size_bytes != len(header) + count * numbers.get(b"sample_n_bytes", 1):
            _require_last(opened, len(header) + count * frame_bytes)


_CHECKS: dict[bytes, Callable[[ClipBytes], None]] = {
    b"RIFF": _check_wav,
    b"RIFX": _check_wav,
    b"RF64": _check_rf64,
    b"BW64": _check_rf64,
    b"riff": _check_wave64,
    b"FORM": _check_aiff,
    b"caff": _check_caf,
    b".snd": _check_au,
    b"dns.": _check_au,
    b"NIST": _check_sphere,
    b"\x30\x26\xb2\x75": _check_asf,
}
