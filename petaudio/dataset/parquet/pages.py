"""The sizes of Parquet pages, which a reader must hold whole but which no footer lists and pyarrow does not tell.

Each page starts with a header in Thrift's compact encoding.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import pyarrow as pa

_DICTIONARY_PAGE = 2
_HEADER_BYTES = (1 << 10, 1 << 14, 1 << 24)  # Statistics of long values make long headers.


class Page(NamedTuple):
    """A page's size, and its `dictionary_values`, which is 0 for a page of data."""

    size_bytes: int
    dictionary_values: int


def chunk_pages(file: pa.NativeFile, chunk: Any) -> Iterator[Page]:
    """Yield the pages of a column chunk. One that cannot be walked counts as a single page."""
    starts = (chunk.data_page_offset, chunk.dictionary_page_offset if chunk.has_dictionary_page else 0)
    position = min((start for start in starts if start), default=0)
    end = position + chunk.total_compressed_size
    while position < end:
        if not (found := _page_at(file, position)):
            yield Page(chunk.total_uncompressed_size, 0)
            return
        page, stored_bytes = found
        yield page
        position += stored_bytes


def _page_at(file: pa.NativeFile, position: int) -> tuple[Page, int] | None:
    for size in _HEADER_BYTES:
        thrift = _Thrift(file.read_at(size, position))
        try:
            header = thrift.struct()
            values = header[7][1] if header[1] == _DICTIONARY_PAGE else 0
            return (Page(header[2], values), thrift.position + header[3]) if header[3] >= 0 else None
        except IndexError:
            continue
        except (KeyError, TypeError, ValueError, RecursionError):
            break
    return None


class _Thrift:
    """A reader of the few Thrift types that page headers use. Raises IndexError where the data runs out."""

    def __init__(self, data: bytes) -> None:
        self._data, self.position = data, 0

    def struct(self) -> dict[int, Any]:
        fields: dict[int, Any] = {}
        number = 0
        while tag := self._byte():
            number = number + (tag >> 4) if tag >> 4 else self._integer()
            kind = tag & 15
            if kind in (4, 5, 6):
                fields[number] = self._integer()
            elif kind == 8:
                length = self._unsigned()
                self.position += length
            elif kind == 12:
                fields[number] = self.struct()
            elif kind not in (1, 2):  # A boolean's value is its type.
                raise ValueError(f"unexpected Thrift type {kind}")
        return fields

    def _byte(self) -> int:
        self.position += 1
        return self._data[self.position - 1]

    def _unsigned(self) -> int:
        value = 0
        for shift in range(0, 70, 7):
            byte = self._byte()
            value |= (byte & 127) << shift
            if byte < 128:
                return value
        raise ValueError("an integer is too long")

    def _integer(self) -> int:
        value = self._unsigned()
        return (value >> 1) ^ -(value & 1)
