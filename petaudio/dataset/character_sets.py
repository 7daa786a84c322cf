"""The characters of a column of text, and the record of them that an index has for each file."""

import base64
import sys
import zlib

import numpy as np
import pyarrow as pa

_TEXT_TYPES = ("string", "large_string", "string_view", "binary", "large_binary", "binary_view")
_MAX_BITMAP_BYTES = (sys.maxunicode + 1) // 8


class CharacterSet:
    """The distinct characters of the columns that have been added."""

    def __init__(self) -> None:
        self._is_seen = np.zeros(128, bool)

    def add(self, column: pa.ChunkedArray) -> None:
        points = code_points(as_strings(column))
        missing = int(points.max(initial=0)) + 1 - len(self._is_seen)
        if missing > 0:
            self._is_seen = np.pad(self._is_seen, (0, missing))
        self._is_seen[points] = True

    def record(self) -> str:
        """Give a bit for each code point, compressed and in base64."""
        return base64.b64encode(zlib.compress(np.packbits(self._is_seen).tobytes())).decode()


def recorded_code_points(record: str | None) -> np.ndarray | None:
    """Read a `CharacterSet`'s record. None if there is none or it is damaged, so that the text has to be read."""
    if record is None:
        return None
    decompressor = zlib.decompressobj()
    try:
        bitmap = decompressor.decompress(base64.b64decode(record), _MAX_BITMAP_BYTES)
    except (ValueError, zlib.error):
        return None
    if not decompressor.eof:
        return None
    return np.flatnonzero(np.unpackbits(np.frombuffer(bitmap, np.uint8)).view(bool))


def is_text(kind: pa.DataType) -> bool:
    """Whether a type holds strings, or bytes that are taken for UTF-8."""
    if pa.types.is_dictionary(kind):
        return is_text(kind.value_type)
    return str(kind) in _TEXT_TYPES


def as_strings(column: pa.ChunkedArray) -> pa.LargeStringArray:
    """Give a column of text as one array. A null becomes empty, and bytes that are no UTF-8 become U+FFFD."""
    encoded = column.cast(pa.large_binary()).combine_chunks()
    if encoded.null_count:
        encoded = encoded.fill_null(b"")
    try:
        return encoded.cast(pa.large_string())
    except pa.ArrowInvalid:
        return pa.array([value.decode(errors="replace") for value in encoded.to_pylist()], pa.large_string())


def code_points(strings: pa.LargeStringArray) -> np.ndarray:
    """Give the code points of strings with no nulls, end to end."""
    _, offsets, content = strings.buffers()
    if not len(strings) or content is None:
        return np.empty(0, np.uint32)
    edges = np.frombuffer(offsets, np.int64, strings.offset + len(strings) + 1)
    text = str(memoryview(content)[edges[strings.offset] : edges[-1]], "utf-8")
    return np.frombuffer(text.encode("utf-32-le"), "<u4")
