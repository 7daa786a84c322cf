"""The stored rows at an epoch's positions, read one window at a time."""

from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa

from petaudio.dataset.read_ahead import open_reader
from petaudio.dataset.stored import Stored
from petaudio.loading.order import EpochOrder, ids_of


class StoppedError(Exception):
    """The pipeline was told to stop while a thread was reading or waiting."""


class RowStream:
    def __init__(self, stored: Stored, columns: Sequence[str], requests: int, stopped: Callable[[], bool]) -> None:
        self._stopped, self._reader = stopped, open_reader(stored, columns, requests, self._check)
        self._window: tuple[EpochOrder, int] | None = None
        self._table = self._reader.schema.empty_table()
        self._ids = self._places = np.empty(0, np.int64)

    def take(self, order: EpochOrder, start: int, stop: int) -> tuple[pa.Table, np.ndarray]:
        """A copy of the rows from position `start` to `stop`, and their numbers in the dataset."""
        tables, ids = [], []
        while start < stop:
            window = order.window_at(start)
            if self._window != (order, window):
                self._load(order, window)
            first, last = order.window_edges[window : window + 2].tolist()
            span = slice(start - first, stop - first)
            tables.append(self._table.take(self._places[span]))
            ids.append(self._ids[span])
            start = last
        return pa.concat_tables(tables), np.concatenate(ids)

    def close(self) -> None:
        self._reader.close()
        self._table = self._reader.schema.empty_table()
        pa.default_memory_pool().release_unused()

    def _check(self) -> None:
        if self._stopped():
            raise StoppedError

    def _load(self, order: EpochOrder, window: int) -> None:
        self._table = self._reader.schema.empty_table()
        if self._window != (order, window - 1):
            later = range(window, len(order.window_edges) - 1)
            self._reader.expect(span for each in later for span in _reading_order(order, each))
        ranges, tables = _reading_order(order, window), []
        for start, stop in ranges:
            self._check()
            tables.append(self._reader.read(start, stop))
        self._table = pa.concat_tables(tables).combine_chunks()  # Or each `take` would combine them again.
        del tables
        pa.default_memory_pool().release_unused()
        read, self._ids = ids_of(ranges), order.row_ids(window)
        sorter = np.argsort(read)
        self._places = sorter[np.searchsorted(read, self._ids, sorter=sorter)]
        self._window = (order, window)


def _reading_order(order: EpochOrder, window: int) -> list[tuple[int, int]]:
    """File by file. The first and the last run stay put, as each may share a group with the window beside it."""
    ranges, whole = order.ranges(window), len(order.window_edges) == 2
    ordered = sorted(ranges) if whole else [ranges[0], *sorted(ranges[1:-1]), *ranges[1:][-1:]]
    merged = ordered[:1]
    for start, stop in ordered[1:]:
        if start == merged[-1][1]:
            merged[-1] = (merged[-1][0], stop)
        else:
            merged.append((start, stop))
    return merged
