"""A Parquet file in an object store, read in few requests: the same ones every time, so that a cache can answer."""

import bisect
from collections.abc import Iterable, Sequence
from typing import Any

import cachetools

from petaudio.base.units import KIB, MIB
from petaudio.storage.files import Storage
from petaudio.storage.range_file import RangeFile

HELD_BYTES = 12 * MIB
_REQUEST_BYTES = 4 * MIB
_GRID_BYTES = 128 * KIB
_GAP_BYTES = 32 * KIB
_FOOTER_BYTES_PER_CHUNK = 128


class RemotePart(RangeFile):
    """A remote Parquet file.

    A large group's wanted columns take one request, and so does the footer. All else is read on a grid.
    """

    def __init__(self, url: str, storage: Storage, column_chunks: int) -> None:
        super().__init__(self._read_block, storage.size(url))
        self._url, self._storage = url, storage
        footer_bytes = max(_GRID_BYTES, 16 * KIB + column_chunks * _FOOTER_BYTES_PER_CHUNK)
        self._tail = max(0, self.size_bytes - min(footer_bytes, _REQUEST_BYTES))
        self._extents: list[tuple[int, int]] = []
        self._held: cachetools.LRUCache[tuple[int, int], memoryview]
        self._held = cachetools.LRUCache(HELD_BYTES - _REQUEST_BYTES, len)  # And one more is on its way.

    def read_buffer(self, size: int) -> bytes | memoryview:
        """Read without a copy where that is possible. Arrow prefers this to `read`."""
        return self.read_view(size)

    def expect(self, groups: Iterable[Any], leaves: Sequence[int]) -> None:
        """Plan the requests for the row `groups` (metadata) about to be read, in the columns numbered `leaves`."""
        self._extents = []
        for group in groups:
            if group.total_byte_size < _GRID_BYTES:
                continue
            runs: list[list[int]] = []
            for chunk in map(group.column, leaves):
                start = chunk.data_page_offset
                if chunk.has_dictionary_page and chunk.dictionary_page_offset:
                    start = min(start, chunk.dictionary_page_offset)
                if not runs or not 0 <= start - runs[-1][1] <= _GAP_BYTES:
                    runs.append([start, start])
                runs[-1][1] = min(self.size_bytes, start + chunk.total_compressed_size)
            for start, stop in runs:
                self._extents += [(at, min(stop, at + _REQUEST_BYTES)) for at in range(start, stop, _REQUEST_BYTES)]
        self._extents.sort()

    def close(self) -> None:
        self._held.clear()
        super().close()

    def _read_block(self, offset: int, size: int) -> memoryview:
        start, stop = block = self._block_at(offset)
        if block not in self._held:
            self._held[block] = memoryview(self._storage.read_range(self._url, start, stop - start))
        return self._held[block][offset - start : offset - start + size]

    def _block_at(self, offset: int) -> tuple[int, int]:
        number = bisect.bisect_right(self._extents, offset, key=lambda extent: extent[0]) - 1
        if self._tail and number >= 0 and offset < self._extents[number][1]:
            return self._extents[number]
        if offset >= self._tail:
            return self._tail, self.size_bytes
        start = offset - offset % _GRID_BYTES
        return start, min(start + _GRID_BYTES, self._tail)
