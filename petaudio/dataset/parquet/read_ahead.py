"""Reading a remote dataset with many requests in flight."""

import collections
import itertools
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures
from typing import NamedTuple

import pyarrow as pa

from petaudio.base.units import KIB
from petaudio.dataset.parquet.reader import WHOLE_GROUP_BYTES, Footers, RowReader, footer_bytes
from petaudio.dataset.stored import Stored
from petaudio.storage import urls
from petaudio.storage.waiting import RequestPool, result_of

_PIECE_BYTES = 512 * KIB


class _Piece(NamedTuple):
    """A run of whole groups of one file. One too large to hold has no `rows`, and is read when its turn comes."""

    start: int
    stop: int
    rows: "futures.Future[pa.Table] | None"


def open_reader(
    stored: Stored, columns: Sequence[str], requests: int, check: Callable[[], None] = lambda: None
) -> RowReader:
    """Open a reader, which reads ahead if the dataset is remote. `check` is called while waiting, and may raise."""
    if urls.is_local(stored.url) or not requests:
        return RowReader(stored, columns)
    return _ReadAhead(stored, columns, requests, check)


def request_bytes(stored: Stored, columns: Sequence[str]) -> int:
    """Estimate the memory that each request in flight takes: its bytes, its pages, its rows, and a footer."""
    if urls.is_local(stored.url):
        return 0
    share = read_share(stored, columns)
    groups = (size * share for part in stored.index.parts for size in part.physical.group_bytes)
    largest = max((size for size in groups if size <= WHOLE_GROUP_BYTES), default=0)
    return 3 * int(max(largest, _PIECE_BYTES)) + footer_bytes(stored)


def read_share(stored: Stored, columns: Sequence[str]) -> float:
    """Give the share of the bytes in the dataset's Parquet that these columns take."""
    sizes = {name: stored.index.column_bytes.get(name, 0) for name in stored.index.schema.names}
    return sum(sizes.get(name, 0) for name in columns) / max(1, sum(sizes.values()))


class _ReadAhead(RowReader):
    def __init__(self, stored: Stored, columns: Sequence[str], requests: int, check: Callable[[], None]) -> None:
        super().__init__(stored, columns, Footers(requests + 1))
        self._requests, self._check, self._share = requests, check, read_share(stored, columns)
        self._pool = RequestPool(requests)
        self._plan: Iterator[_Piece] = iter(())
        self._queue: collections.deque[_Piece] = collections.deque()

    def close(self) -> None:
        self._pool.shutdown()
        self._queue.clear()
        super().close()

    def expect(self, ranges: Iterator[tuple[int, int]]) -> None:
        futures.wait([piece.rows for piece in self._queue if piece.rows and not piece.rows.cancel()])
        self._queue.clear()
        self._plan = self._pieces(ranges)

    def read_files(self, start: int, stop: int) -> pa.Table:
        tables = [self.file_schema.empty_table()]
        while start < stop:
            self._queue.extend(itertools.islice(self._plan, self._requests - len(self._queue)))
            piece = self._queue[0] if self._queue else _Piece(start, stop, None)
            if not piece.start <= start < piece.stop:
                self._queue.popleft()
                continue
            end = min(stop, piece.stop)
            if piece.rows:
                tables.append(result_of(piece.rows, self._check)[start - piece.start : end - piece.start])
            else:
                tables.append(super().read_files(start, end))
            start = end
        return pa.concat_tables(tables)

    def _pieces(self, ranges: Iterator[tuple[int, int]]) -> Iterator[_Piece]:
        stored, last = self._stored, (0, 0)
        for start, stop in ranges:
            start = last[1] if last[0] <= start < last[1] else start
            while start < stop:
                number, _ = stored.find(start)
                part, first, size = stored.index.parts[number], None, 0
                end = stored.part_starts[number]
                for rows, group_bytes in zip(part.group_rows, part.physical.group_bytes, strict=True):
                    if first is not None and (end >= stop or size + group_bytes > _PIECE_BYTES):
                        break
                    if end + rows > start:
                        first, size = end if first is None else first, size + group_bytes
                    end += rows
                last, start = (first or 0, end), end
                yield _Piece(
                    *last, self._pool.submit(self._fetch, *last) if size * self._share <= WHOLE_GROUP_BYTES else None
                )

    def _fetch(self, start: int, stop: int) -> pa.Table:
        with RowReader(self._stored, self.file_schema.names, self._footers) as reader:
            return reader.read_files(start, stop)
