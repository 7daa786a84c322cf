"""The stored rows at an order's positions, read one window at a time."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from petaudio.base.units import KIB, MIB
from petaudio.dataset.columns import ENCODED
from petaudio.dataset.parquet.read_ahead import open_reader
from petaudio.loading.execution.clips import ClipStream
from petaudio.loading.sampling.jobs import RowRange
from petaudio.loading.sampling.order import Order
from petaudio.loading.source import LoaderInput
from petaudio.transforms.piece import StoppedError

_STEP_BYTES = 4 * MIB
# A window may be this much larger than its dataset's sizes foretold, before only a part of it is held.
_WINDOW_SLACK = 1.25
# Format 1's clips of this size stay where Parquet's reader put them. Copying them would take longer than decoding.
_LARGE_CLIP_BYTES = 16 * KIB


class Rows(NamedTuple):
    """Some rows of one dataset, with their numbers in it, and what their random draws are keyed by."""

    source: int
    table: pa.Table
    ids: np.ndarray
    keys: np.ndarray
    epochs_on: int
    size_bytes: int

    def part(self, start: int, stop: int) -> "Rows":
        size_bytes = self.size_bytes * (stop - start) // len(self.ids)
        own = slice(start, stop)
        return Rows(self.source, self.table[own], self.ids[own], self.keys[own], self.epochs_on, size_bytes)


class _Window:
    """The rows that are held. Each column is joined into one array, or each `take` would do so; but not large clips."""

    def __init__(self, table: pa.Table) -> None:
        self._clips = {
            number: (name, column.chunks, np.cumsum([0, *map(len, column.chunks)]))
            for number, (name, column) in enumerate(zip(table.column_names, table.columns, strict=True))
            if name.endswith(ENCODED)
            and column.nbytes > _LARGE_CLIP_BYTES * table.num_rows > 0
            and table.num_columns > 1
        }
        self._table = table.select([at for at in range(table.num_columns) if at not in self._clips]).combine_chunks()

    def take(self, places: np.ndarray) -> tuple[pa.Table, int]:
        """Give some rows, and their size."""
        table = self._table.take(places)
        size_bytes = table.get_total_buffer_size()
        for number, (name, chunks, starts) in self._clips.items():
            owners = starts.searchsorted(places, "right") - 1
            clips = zip(owners.tolist(), (places - starts[owners]).tolist(), strict=True)
            column = pa.chunked_array([chunks[owner].slice(at, 1) for owner, at in clips])
            table, size_bytes = table.add_column(number, name, column), size_bytes + column.nbytes
        return table, size_bytes


class RowStream:
    """A reader that holds the rows of one window of an order, or of as many of its positions as fit `window_bytes`.

    A window is cut by the groups' sizes, so it can be far larger than foreseen where a filter keeps the large rows.
    Clips that are fetched from the dataset's tar files have windows of `audio_bytes`.
    """

    def __init__(
        self, source: LoaderInput, window_bytes: int, audio_bytes: int, requests: int, stopped: Callable[[], bool]
    ) -> None:
        stored = source.stored
        self._source, self._stopped = source, stopped
        self._reader = open_reader(stored, source.file_columns, requests, self._check)
        self._clips = ClipStream(source, audio_bytes, requests, self._check) if source.clip_prefixes else None
        self._most_bytes = max(_STEP_BYTES, _WINDOW_SLACK * window_bytes)
        groups = (
            each for part in stored.index.parts for each in zip(part.physical.group_bytes, part.group_rows, strict=True)
        )
        # In a view, the rows that are kept of a group may be all of its bytes.
        row_bytes = max((size // rows for size, rows in groups if rows), default=1) if stored.is_view else 1
        self._step_rows = max(1, _STEP_BYTES // max(1, row_bytes)) if stored.is_view else stored.rows
        self._order: Order | None = None
        self._first = self._last = 0
        self._window = _Window(self._reader.file_schema.empty_table())
        self._ids = self._places = np.empty(0, np.int64)

    def take(self, wanted: RowRange) -> Rows:
        source, order, start, stop, keys, epochs_on = wanted
        tables, ids, size_bytes = [], [], 0
        while start < stop:
            if not (order is self._order and self._first <= start < self._last):
                self._load(order, start)
            span = slice(start - self._first, stop - self._first)
            table, taken_bytes = self._window.take(self._places[span])
            if self._clips:
                table = self._clips.add_to(table, span.start, functools.partial(self._where, span.start))
                taken_bytes += sum(table[prefix + ENCODED].nbytes for prefix in self._source.clip_prefixes)
                table = table.select(self._source.table_columns)
            tables.append(table)
            size_bytes += taken_bytes
            ids.append(self._ids[span])
            start = self._last
        table, row_ids = (tables[0], ids[0]) if len(ids) == 1 else (pa.concat_tables(tables), np.concatenate(ids))
        return Rows(source, table, row_ids, row_ids if keys is None else keys, epochs_on, size_bytes)

    def close(self) -> None:
        self._reader.close()
        if self._clips:
            self._clips.close()
        self._window = _Window(self._reader.file_schema.empty_table())
        pa.default_memory_pool().release_unused()

    def _where(self, first_place: int, row: int) -> str:
        return self._source.stored.where(int(self._ids[first_place + row]))

    def _check(self) -> None:
        if self._stopped():
            raise StoppedError

    def _load(self, order: Order, start: int) -> None:
        """Hold the rows from position `start` to the end of its window, or to where they no longer fit."""
        self._window, window = _Window(self._reader.file_schema.empty_table()), order.window_at(start)
        edge = int(order.window_edges[window])
        if not (order is self._order and self._last == edge):
            later = range(window, len(order.window_edges) - 1)
            self._reader.expect(span for each in later for span in order.reads(each))
        ids = order.row_ids(window)[start - edge :]
        wanted, held, size_bytes = _distinct(ids), [], 0
        for first, last in self._steps(order.reads(window)):
            own = wanted[slice(*np.searchsorted(wanted, [first, last]))]
            if len(own):
                self._check()
                table = self._reader.read_files(first, last)
                held.append((own, table if len(own) == last - first else table.take(own - first)))
                size_bytes += held[-1][1].nbytes
            while size_bytes > self._most_bytes and len(ids) > 1:
                wanted = _distinct(ids := ids[: len(ids) // 2])
                held = [(own[kept], table.filter(kept)) for own, table in held for kept in [np.isin(own, wanted)]]
                size_bytes = sum(table.nbytes for _, table in held)
        held_ids = np.concatenate([own for own, _ in held])
        self._window = _Window(pa.concat_tables([table for _, table in held]))
        del held, table
        pa.default_memory_pool().release_unused()
        rising = np.argsort(held_ids, kind="stable")
        same = np.array_equal(held_ids, ids)
        self._ids, self._places = ids, np.arange(len(ids)) if same else rising[np.searchsorted(held_ids[rising], ids)]
        self._order, self._first, self._last = order, start, start + len(ids)
        if self._clips and self._source.has_distant_clips:
            edges = np.clip(order.audio_edges(window), self._first, self._last) - start
            self._clips.expect(self._window.take(self._places)[0], edges)

    def _steps(self, runs: Sequence[tuple[int, int]]) -> Iterator[tuple[int, int]]:
        for start, stop in runs:
            yield from ((first, min(stop, first + self._step_rows)) for first in range(start, stop, self._step_rows))


def _distinct(ids: np.ndarray) -> np.ndarray:
    """Sort the distinct ids, as `np.unique` does, which no longer gains from ids that come in rising runs."""
    ids = np.sort(ids, kind="stable")
    return ids[np.diff(ids, prepend=-1) > 0]
