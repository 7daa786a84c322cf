"""The elements of a Matroska or WebM file, as in RFC 8794 and RFC 9559."""

from collections.abc import Iterator

from petaudio.audio.codecs.clip import ClipBytes, UndecodableError
from petaudio.audio.codecs.containers.searching import peek, require_end

_FILE_HEADER = b"\x1a\x45\xdf\xa3"
_SEGMENT = b"\x18\x53\x80\x67"
_CLUSTER = b"\x1f\x43\xb6\x75"
_TIMESTAMP = b"\xe7"
_LONGEST_HEADER_BYTES = 12
# A file may choose another unit, and none is known to. That would change only how soon damage is noticed.
_TICK_SECONDS = 0.001


def walk(opened: ClipBytes, sample_rate: int) -> Iterator[float]:
    offset = 0
    # A live recorder states neither of these.
    segment_stop = None
    cluster_stop = None
    while offset < opened.size_bytes:
        header = peek(opened, offset, _LONGEST_HEADER_BYTES)
        if offset == segment_stop and not header.startswith(_FILE_HEADER):  # A tag or padding follows.
            return
        name_bytes = _number_bytes(header[0])
        size_bytes = _number_bytes(header[name_bytes]) if name_bytes < len(header) else 1
        name = header[:name_bytes]
        unknown_size = (1 << 7 * size_bytes) - 1
        size = int.from_bytes(header[name_bytes : name_bytes + size_bytes]) & unknown_size
        outlasts_cluster = offset < (cluster_stop or 0) < offset + name_bytes + size_bytes + size
        if name_bytes > 4 or size_bytes > 8 or outlasts_cluster:
            raise UndecodableError(f"it is damaged at byte {offset:,}, so audio is missing there")
        offset += name_bytes + size_bytes
        if name == _SEGMENT:
            segment_stop = None if size == unknown_size else offset + size
        elif name == _CLUSTER:
            cluster_stop = None if size == unknown_size else offset + size
        else:
            require_end(opened, offset + size)
            if name == _TIMESTAMP:
                yield int.from_bytes(peek(opened, offset, min(size, 8))) * _TICK_SECONDS
            offset += size
    require_end(opened, max(offset, segment_stop or 0, cluster_stop or 0))


def _number_bytes(first_byte: int) -> int:
    """Give the length of a number, which is one more than the zero bits that it starts with."""
    return 9 - first_byte.bit_length()
