"""Shuffling a conversion's rows on any engine, at a cost that is linear in their size.

Tasks first put their rows by, in the run's own folder. Short runs of rows are then dealt at random into windows, and
each window is shuffled in memory. A dataset that fits one window is shuffled uniformly.

Rows that name whole clips are put by as they are read, and their audio is copied once, in the shuffled order. Other
rows are put by once they are prepared, since a recording is decoded once for all of its pieces.
"""

import base64
import contextlib
import json
import math
import secrets
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from petaudio.base.shuffling import hashes, permutation
from petaudio.base.units import KIB, MIB
from petaudio.conversion.run import Run
from petaudio.dataset.parquet.writer import GroupRule
from petaudio.dataset.rejects import Place
from petaudio.errors import StorageError
from petaudio.sources.base import CHUNK_ROWS, Chunk
from petaudio.storage import urls
from petaudio.storage.files import Storage, explained
from petaudio.storage.waiting import map_requests

WINDOW_BYTES = 64 * MIB
RUN_BYTES = 128 * KIB
# More audio than this is shared among tasks, so that a few hundred long recordings keep many cores busy.
_WINDOW_SECONDS = 3600
_TASKS_WANTED = 64
_MAX_TASK_WINDOWS = 8
_CHUNK_BYTES = 8 * MIB
_PLACE = "petaudio_place"
# Such rows are fetched one at a time, each with its whole batch.
_UNPREPARED_BATCH_ROWS = 8


@dataclass
class Staged:
    """A file of Arrow record batches, one after another, with the rows and the size of each, and their `schema`."""

    url: str
    schema: str = ""
    rows: list[int] = field(default_factory=list)
    sizes: list[int] = field(default_factory=list)


class StageWriter:
    """A writer of rows to put by. Rows that are `unprepared` take their places in the source with them."""

    def __init__(self, run: Run, number: int, *, unprepared: bool) -> None:
        self.staged, self._storage = Staged(run.staged_url(f"{number}-{secrets.token_hex(4)}")), run.storage
        self._unprepared = unprepared
        self._file: pa.NativeFile | None = None

    def write(self, chunk: Chunk) -> None:
        table = chunk.table
        if not table.num_rows:
            return
        step = max(1, table.num_rows * RUN_BYTES // max(1, table.nbytes))
        if self._unprepared:
            table = table.append_column(_PLACE, pa.array([json.dumps(place) for place in chunk.places]))
            step = min(step, _UNPREPARED_BATCH_ROWS)
        self.staged.schema = self.staged.schema or base64.b64encode(table.schema.serialize()).decode()
        with explained("write", self.staged.url):
            self._file = self._file or self._storage.create(self.staged.url)
            for batch in (table if step == 1 else table.combine_chunks()).to_batches(step):
                if batch.num_rows:
                    self.staged.rows.append(batch.num_rows)
                    self.staged.sizes.append(self._file.write(batch.serialize()))

    def finish(self) -> None:
        if self._file:
            with explained("write", self.staged.url):
                self._file.close()

    def discard(self) -> None:
        if self._file:
            with contextlib.suppress(OSError):
                self._file.close()
            with contextlib.suppress(StorageError):
                self._storage.delete(self.staged.url)


class StagedRead(NamedTuple):
    """A read of `rows` rows, `skip` rows into some adjacent batches. The first is `first_row` of the source's."""

    url: str
    offset_bytes: int
    size_bytes: int
    skip: int
    rows: int
    first_row: int

    def fetch(self, schema: pa.Schema, storage: Storage) -> pa.Table:
        content = pa.py_buffer(storage.read_range(self.url, self.offset_bytes, self.size_bytes))
        batches = [pa.ipc.read_record_batch(message, schema) for message in pa.ipc.MessageReader.open_stream(content)]
        return pa.Table.from_batches(batches, schema).slice(self.skip, self.rows)


@dataclass(frozen=True)
class ShuffledSplit:
    windows: Sequence[Sequence[StagedRead]]
    schema: pa.Schema
    storage: Storage
    seed: int

    def read(self) -> Iterator[Chunk]:
        for reads in self.windows:
            remote = urls.is_distant(reads[0].url)
            table = pa.concat_tables(
                map_requests(lambda read: read.fetch(self.schema, self.storage), reads, remote=remote)
            )
            ids = np.concatenate([np.arange(read.first_row, read.first_row + read.rows) for read in reads])
            order = np.argsort(hashes(ids, self.seed))
            step = max(1, min(CHUNK_ROWS, len(ids) * _CHUNK_BYTES // max(1, table.nbytes)))
            table = table if step == 1 else table.combine_chunks()  # Rows that large are not copied.
            for start in range(0, len(ids), step):
                chosen = order[start : start + step]
                yield _as_chunk(table.slice(chosen[0], 1) if step == 1 else table.take(chosen), ids[chosen])
            del table


def _as_chunk(table: pa.Table, ids: np.ndarray) -> Chunk:
    if _PLACE in table.column_names:
        return Chunk(table.drop_columns([_PLACE]), [Place(*json.loads(each)) for each in table[_PLACE].to_pylist()])
    return Chunk(table, [Place("the shuffled rows", None, row) for row in ids.tolist()])


def shuffled_splits(
    files: Sequence[Staged], storage: Storage, rule: GroupRule, seed: int, decoded_seconds: float = 0.0
) -> list[ShuffledSplit]:
    """Deal staged rows at random into splits. A task has yet to decode so many seconds for each.

    Runs and windows are counted in rows, so the order does not depend on how tasks shared the source.
    """
    batches = StagedBatches(files)
    if not (rows := int(batches.row_edges[-1])):
        return []
    schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(next(file.schema for file in files if file.rows))))
    row_bytes = 1 << round(np.log2(max(1.0, batches.byte_edges[-1] / rows)))
    if _PLACE in schema.names:  # Such a row stands for its clip, which a task has yet to copy.
        row_bytes = RUN_BYTES
    run_rows = max(1, RUN_BYTES // row_bytes)
    rows_per_group = max(1, int(min(rule.rows, rule.stored_bytes / row_bytes)))
    window_rows = -(-max(1, WINDOW_BYTES // row_bytes) // rows_per_group) * rows_per_group
    windows: list[list[StagedRead]] = []
    ranges, room = [], window_rows
    for start in (permutation(-(-rows // run_rows), seed) * run_rows).tolist():
        stop = min(rows, start + run_rows)
        while start < stop:
            end = min(stop, start + room)
            ranges.append((start, end))
            room, start = room - (end - start), end
            if not room:
                windows += map(batches.reads, _shares(ranges, decoded_seconds, seed))
                ranges, room = [], window_rows
    if ranges:
        windows += map(batches.reads, _shares(ranges, decoded_seconds, seed))
    step = min(_MAX_TASK_WINDOWS, -(-len(windows) // _TASKS_WANTED))
    return [ShuffledSplit(windows[at : at + step], schema, storage, seed) for at in range(0, len(windows), step)]


def _shares(window: list[tuple[int, int]], decoded_seconds: float, seed: int) -> list[list[tuple[int, int]]]:
    """Cut a window's ranges of rows into smaller windows, if it has too much audio. The rows keep their order."""
    rows = sum(stop - start for start, stop in window)
    count = min(rows, math.ceil(rows * decoded_seconds / _WINDOW_SECONDS))
    if count <= 1:
        return [window]
    ids = np.concatenate([np.arange(start, stop) for start, stop in window])
    shares = np.array_split(ids[np.argsort(hashes(ids, seed))], count)
    return [[(row, row + 1) for row in share.tolist()] for share in shares]


class StagedBatches:
    """The staged batches of all files, in source order."""

    def __init__(self, files: Sequence[Staged]) -> None:
        self._files = files
        self.row_edges = np.cumsum([0, *(rows for file in files for rows in file.rows)])
        self.byte_edges = np.cumsum([0, *(size for file in files for size in file.sizes)])
        self._file_edges = np.cumsum([0, *(len(file.rows) for file in files)])

    def reads(self, ranges: list[tuple[int, int]]) -> list[StagedRead]:
        merged: list[list[int]] = []
        for start, stop in sorted(ranges):
            if not merged or merged[-1][1] != start:
                merged.append([start, start])
            merged[-1][1] = stop
        reads = []
        for start, stop in merged:
            while start < stop:
                first = int(np.searchsorted(self.row_edges, start, "right")) - 1
                file = int(np.searchsorted(self._file_edges, first, "right")) - 1
                after = min(int(np.searchsorted(self.row_edges, stop)), int(self._file_edges[file + 1]))
                end, at = min(stop, int(self.row_edges[after])), self.byte_edges
                offset, size = int(at[first] - at[self._file_edges[file]]), int(at[after] - at[first])
                reads.append(
                    StagedRead(
                        self._files[file].url, offset, size, start - int(self.row_edges[first]), end - start, start
                    )
                )
                start = end
        return reads
