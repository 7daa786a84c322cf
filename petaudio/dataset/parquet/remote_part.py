"""A Parquet file in an object store, read in few requests. With a cache they are the same ones every time."""

import bisect
from collections.abc import Iterable, Sequence
from typing import Any

import cachetools

from petaudio.base.units import KIB, MIB
from petaudio.storage.files import Storage
from petaudio.storage.range_file import RangeFile

HELD_BYTES = 12 * MIB
_WHOLE_FILE_BYTES = MIB
_REQUEST_BYTES = 4 * MIB
_GRID_BYTES = 128 * KIB
_GAP_BYTES = 32 * KIB
_FOOTER_BYTES_PER_CHUNK = 128


def is_fetched_whole(size_bytes: int, column_chunks: int) -> bool:
    """Whether the request for a file's footer would bring half of it, so that the rest may as well come too."""
    return size_bytes <= min(_WHOLE_FILE_BYTES, 2 * _tail_bytes(column_chunks))


def _tail_bytes(column_chunks: int) -> int:
    """Choose how much of a file's end to ask for, so that one request brings its footer."""
    return min(_REQUEST_BYTES, max(_GRID_BYTES, 16 * KIB + column_chunks * _FOOTER_BYTES_PER_CHUNK))


class RemotePart(RangeFile):
    """A remote Parquet file.

    The footer takes one request, and so do the wanted columns of the groups that are read at once. All else is read
    on a grid: small groups that are read one after another, and with a cache all small groups.
    """

    def __init__(self, url: str, storage: Storage, column_chunks: int) -> None:
        super().__init__(self._read_block, storage.size(url))
        self._url, self._storage = url, storage
        self._tail = max(0, self.size_bytes - _tail_bytes(column_chunks))
        self._extents: list[tuple[int, int]] = []
        self._expected_until = self.size_bytes
        self._held: cachetools.LRUCache[tuple[int, int], memoryview]
        self._held = cachetools.LRUCache(HELD_BYTES - _REQUEST_BYTES, len)  # And one more is on its way.

    def read_buffer(self, size: int) -> bytes | memoryview:
        """Read without a copy where that is possible. Arrow prefers this to `read`."""
        return self.read_view(size)

    def expect(self, groups: Iterable[Any], leaves: Sequence[int]) -> None:
        """Plan the requests for the row `groups` (metadata) about to be read, in the columns numbered `leaves`."""
        if self._storage.cache:
            large = (group for group in groups if group.total_byte_size >= _GRID_BYTES)
            runs = [run for group in large for run in self._runs([group], leaves)]
        else:
            runs = self._runs(groups, leaves)
            follows = bool(runs) and 0 <= runs[0][0] - self._expected_until <= _GRID_BYTES
            self._expected_until = runs[-1][1] if runs else self._expected_until
            if follows and runs[-1][1] - runs[0][0] < _GRID_BYTES // 2:
                runs = []
        self._extents = sorted(
            (at, min(stop, at + _REQUEST_BYTES)) for start, stop in runs for at in range(start, stop, _REQUEST_BYTES)
        )

    def close(self) -> None:
        self._held.clear()
        super().close()

    def _runs(self, groups: Iterable[Any], leaves: Sequence[int]) -> list[list[int]]:
        """List the start and stop of each run of the wanted chunks that lie close together."""
        runs: list[list[int]] = []
        for chunk in (group.column(leaf) for group in groups for leaf in leaves):
            start = chunk.data_page_offset
            if chunk.has_dictionary_page and chunk.dictionary_page_offset:
                start = min(start, chunk.dictionary_page_offset)
            if not runs or not 0 <= start - runs[-1][1] <= _GAP_BYTES:
                runs.append([start, start])
            runs[-1][1] = min(self.size_bytes, start + chunk.total_compressed_size)
        return runs

    def _read_block(self, offset: int, size: int) -> memoryview:
        start, stop = block = self._block_at(offset)
        if block not in self._held:
            self._held[block] = memoryview(self._storage.read_range(self._url, start, stop - start))
        return self._held[block][offset - start : offset - start + size]

    def _block_at(self, offset: int) -> tuple[int, int]:
        number = bisect.bisect_right(self._extents, offset, key=lambda extent: extent[0]) - 1
        if number >= 0 and self._extents[number][0] < self._tail and offset < self._extents[number][1]:
            return self._extents[number]
        if offset >= self._tail:
            return self._tail, self.size_bytes
        start = offset - offset % _GRID_BYTES
        return start, min(start + _GRID_BYTES, self._tail)
