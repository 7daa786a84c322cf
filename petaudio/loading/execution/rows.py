"""The stored rows at an order's positions, read one window at a time."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from petaudio.dataset.parquet.read_ahead import open_reader
from petaudio.dataset.stored import Stored
from petaudio.loading.sampling.jobs import RowRange
from petaudio.loading.sampling.order import Order


class StoppedError(Exception):
    """The pipeline was told to stop while a thread was reading or waiting."""


class Rows(NamedTuple):
    """A copy of some rows of one dataset, with their numbers in it and the keys of their random draws."""

    source: int
    table: pa.Table
    ids: np.ndarray
    keys: np.ndarray

    def part(self, start: int, rows: int) -> "Rows":
        span = slice(start, start + rows)
        return Rows(self.source, self.table.slice(start, rows), self.ids[span], self.keys[span])


class RowStream:
    def __init__(self, stored: Stored, columns: Sequence[str], requests: int, stopped: Callable[[], bool]) -> None:
        self._stopped, self._reader = stopped, open_reader(stored, columns, requests, self._check)
        self._window: tuple[Order, int] | None = None
        self._table = self._reader.schema.empty_table()
        self._ids = self._places = np.empty(0, np.int64)

    def take(self, take: RowRange) -> Rows:
        source, order, start, stop, keys = take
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
        row_ids = np.concatenate(ids)
        return Rows(source, pa.concat_tables(tables), row_ids, row_ids if keys is None else keys)

    def close(self) -> None:
        self._reader.close()
        self._table = self._reader.schema.empty_table()
        pa.default_memory_pool().release_unused()

    def _check(self) -> None:
        if self._stopped():
            raise StoppedError

    def _load(self, order: Order, window: int) -> None:
        self._table = self._reader.schema.empty_table()
        if self._window != (order, window - 1):
            later = range(window, len(order.window_edges) - 1)
            self._reader.expect(span for each in later for span in order.reads(each))
        self._ids = order.row_ids(window)
        wanted, inverse = np.unique(self._ids, return_inverse=True)
        places, tables, held = np.empty_like(wanted), [], 0
        for start, stop in order.reads(window):
            self._check()
            table, (first, last) = self._reader.read(start, stop), np.searchsorted(wanted, [start, stop]).tolist()
            tables.append(table if last - first == stop - start else table.take(wanted[first:last] - start))
            places[first:last] = np.arange(held, held := held + last - first)
        self._table = pa.concat_tables(tables).combine_chunks()  # Or each `take` would combine them again.
        del tables, table
        pa.default_memory_pool().release_unused()
        self._places, self._window = places[inverse], (order, window)
