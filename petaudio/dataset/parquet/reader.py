"""Reading runs of rows, in memory that does not depend on the size of a row group."""

import bisect
import functools
import heapq
import itertools
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, Self

import cachetools
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from petaudio.base.units import KIB, MIB
from petaudio.dataset import folder
from petaudio.dataset.columns import (
    CHECKSUM,
    ENCODED,
    POINTER_COLUMNS,
    TAR,
    missing_column,
    pointer_prefixes,
    public_schema,
)
from petaudio.dataset.index import Part
from petaudio.dataset.kept import RowNumbers
from petaudio.dataset.parquet.files import BUFFER_BYTES, leaf_columns, open_parquet, reading
from petaudio.dataset.parquet.pages import chunk_pages
from petaudio.dataset.parquet.remote_part import HELD_BYTES, RemotePart, is_fetched_whole
from petaudio.dataset.stored import Stored
from petaudio.dataset.stored_audio import read_clips, with_tars_in
from petaudio.errors import DatasetError
from petaudio.storage import urls

_STEP_BYTES = 512 * KIB
_FOOTER_BYTES_PER_CHUNK = 1536
_GROUPS_EXAMINED = 4
# A remote group up to this size is read in one piece.
WHOLE_GROUP_BYTES = 8 * MIB


class Footers:
    """The footers of the files used last, each read once, for readers in several threads. A small file is kept too."""

    def __init__(self, count: int) -> None:
        self._entries: cachetools.LRUCache[int, tuple[threading.Lock, dict[str, Any]]]
        self._entries = cachetools.LRUCache(count)
        self._lock = threading.Lock()

    def get(self, number: int, what: Literal["footer", "content"], read: Callable[[], Any]) -> Any:
        with self._lock:
            lock, held = self._entries.setdefault(number, (threading.Lock(), {}))
        with lock:
            if what not in held:
                held[what] = read()
            return held[what]


class RowReader:
    """A reader of rows. It keeps one file open, and its place in a group read in part, so reading on costs no extra.

    The `columns` may be those of the files, and `audio_encoded`, which is then read from the dataset's tar files.
    """

    def __init__(self, stored: Stored, columns: Sequence[str], footers: Footers | None = None) -> None:
        self._stored, self._footers = stored, footers
        in_files, public = stored.index.schema, public_schema(stored.index.schema)
        self.schema = pa.schema((in_files if name in in_files.names else public).field(name) for name in columns)
        self._clip_prefixes = [prefix for prefix in pointer_prefixes(in_files.names) if prefix + ENCODED in columns]
        for_clips = (prefix + name for prefix in self._clip_prefixes for name in (*POINTER_COLUMNS, CHECKSUM))
        names = dict.fromkeys([*columns, *for_clips])
        self.file_schema = pa.schema(in_files.field(name) for name in names if name in in_files.names)
        self._part: _OpenPart | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def expect(self, ranges: Iterator[tuple[int, int]]) -> None:
        """Note which rows will be read next, in that order. That is of no use for local files."""

    def read(self, start: int, stop: int) -> pa.Table:
        """Read rows `start` to `stop` of the dataset."""
        table, stored = self.read_files(start, stop), self._stored
        if not self._clip_prefixes:
            return table
        columns = dict(zip(table.column_names, table.columns, strict=True))
        for prefix in self._clip_prefixes:
            clips = read_clips(table, prefix, stored.storage, lambda row: stored.where(start + row))
            in_rows = columns.get(prefix + ENCODED)  # Those of a format 1 dataset that was opened with this one.
            columns[prefix + ENCODED] = clips if in_rows is None else pc.coalesce(in_rows, clips)
        return pa.Table.from_arrays([columns[name] for name in self.schema.names], schema=self.schema)

    def close(self) -> None:
        self._close_part()

    def read_files(self, start: int, stop: int) -> pa.Table:
        tables: list[pa.Table] = []
        while start < stop:
            number, first = self._stored.find(start)
            rows = min(stop, self._stored.part_starts[number + 1]) - start
            tables += self._read_part(number, first, first + rows)
            start += rows
        return pa.concat_tables(tables) if tables else self.file_schema.empty_table()

    def _read_part(self, number: int, start: int, stop: int) -> list[pa.Table]:
        """Read rows of one file, and follow the file if a commit moves it."""
        stored, part = self._stored, self._stored.index.parts[number]
        url = self._part.url if self._part and self._part.number == number else stored.part_url(number)
        tried = set[str]()
        while True:
            try:
                with reading(url):
                    if not self._part or self._part.number != number:
                        self._close_part()
                        self._part = _OpenPart(stored, number, url, self.file_schema, self._footers)
                    return list(self._part.read(start, stop))
            except DatasetError as error:
                self._close_part()
                tried.add(url)
                if (url := stored.locate(part)) in tried:
                    _explain_if_removed(stored, part, error)
                    raise

    def _close_part(self) -> None:
        if self._part:
            self._part.file.close()
            self._part = None


def _explain_if_removed(stored: Stored, part: Part, error: DatasetError) -> None:
    """Explain a file that cannot be read because no version of its dataset has it any more."""
    home = folder.home_of(named := urls.join(stored.url, part.name))
    newest = folder.Control(home, stored.storage).newest_index() if folder.run_of_part(named) else None
    if newest and not {urls.name(place) for place in folder.places(named)} & newest.kept_names:
        raise DatasetError(
            f"the dataset in {home} was replaced, with overwrite=True or by compact(), after it was opened; open it "
            "again. Appends, updates and deletes leave running loaders alone"
        ) from error


class _OpenPart:
    def __init__(self, stored: Stored, number: int, url: str, schema: pa.Schema, footers: Footers | None) -> None:
        part = stored.index.parts[number]
        self.number, self.url, self._schema, self._entry, self._kept = number, url, schema, part.physical, part.kept
        self._pointers = [name for name in schema.names if name.endswith(TAR) and folder.run_of_part(url)]
        self._remote: RemotePart | None = None
        if urls.is_local(url):
            self.file = stored.storage.open_native(url)
        elif is_fetched_whole(stored.storage.size(url), _chunks(stored, part)):
            read = functools.partial(stored.storage.read, url)
            self.file = pa.BufferReader(footers.get(number, "content", read) if footers else read())
        else:
            self._remote = RemotePart(url, stored.storage, _chunks(stored, part))
            self.file = pa.PythonFile(self._remote, "r")
        if (size := self.file.size()) != part.size_bytes:
            self.file.close()
            raise DatasetError(
                f"{url} has {size:,} bytes where the index says {part.size_bytes:,}; "
                "restore the file, or write the dataset again"
            )
        footer = footers and footers.get(number, "footer", lambda: open_parquet(self.file).metadata)
        self._parquet = open_parquet(self.file, footer)
        present = self._parquet.schema_arrow
        numbered = [name for name, value in self._entry.partition.items() if isinstance(value, RowNumbers)]
        self._columns = [name for name in schema.names if name in present.names and name not in numbered]
        if self._remote is not None:
            self._leaves = [leaf for leaf, name in enumerate(leaf_columns(present)) if name in self._columns]
        # Arrow doubles its buffer of clips as it reads, and copies them each time.
        self._in_steps = self._remote is None and any(name.endswith(ENCODED) for name in self._columns)
        self._group_starts = [0, *itertools.accumulate(self._entry.group_rows)]
        self._steps: Iterator[pa.RecordBatch] = iter(())
        self._ahead: pa.RecordBatch | None = None
        self._group, self._position = -1, 0

    def read(self, start: int, stop: int) -> Iterator[pa.Table]:
        if not self._kept:
            yield from self._read_all(start, stop)
            return
        positions, whole = self._kept.positions(start, stop), self._entry
        while len(positions):
            group = bisect.bisect_right(self._group_starts, first := int(positions[0])) - 1
            step = max(1, whole.group_rows[group] * _STEP_BYTES // max(1, whole.group_bytes[group]))
            near, positions = np.split(
                positions, [np.searchsorted(positions, min(first + step, self._group_starts[group + 1]))]
            )
            yield pa.concat_tables(self._read_all(first, int(near[-1]) + 1)).take(near - first)

    def _expect(self, groups: range) -> None:
        if self._remote is not None:
            self._remote.expect(map(self._parquet.metadata.row_group, groups), self._leaves)

    def _read_all(self, start: int, stop: int) -> Iterator[pa.Table]:
        starts = self._group_starts
        while start < stop:
            group, whole_until = bisect.bisect_right(starts, start) - 1, bisect.bisect_right(starts, stop) - 1
            if start == starts[group] and whole_until > group and not self._in_steps:
                end = starts[whole_until]
                self._expect(range(group, whole_until))
                table = self._parquet.read_row_groups(range(group, whole_until), self._columns, use_threads=False)
            else:
                end = min(stop, starts[group + 1])
                table = pa.Table.from_batches(list(self._read_in_group(group, start, end)))
            table = self._conform(table, start, end)
            for name in self._pointers:  # A folder that was copied or moved reads its own audio.
                table = with_tars_in(table, name, urls.join(folder.home_of(self.url), folder.AUDIO))
            yield table
            start = end

    def _read_in_group(self, group: int, start: int, stop: int) -> Iterator[pa.RecordBatch]:
        if group != self._group or start < self._position:
            step_rows = max(1, self._entry.group_rows[group] * _STEP_BYTES // max(1, self._entry.group_bytes[group]))
            self._expect(range(group, group + 1))
            self._steps = self._parquet.iter_batches(min(step_rows, 1 << 16), [group], self._columns, use_threads=False)
            self._group, self._position, self._ahead = group, self._group_starts[group], None
        while self._position < stop:
            step = self._ahead or next(self._steps, None)
            if step is None:
                raise OSError("it has fewer rows than its index says")
            used = min(step.num_rows, stop - self._position)
            if (skipped := max(0, start - self._position)) < used:
                yield step.slice(skipped, used - skipped)
            self._ahead = step.slice(used)
            self._position += used

    def _conform(self, table: pa.Table, start: int, stop: int) -> pa.Table:
        if table.schema == self._schema:
            return table.replace_schema_metadata()
        columns = [
            table[field.name].cast(field.type)
            if field.name in self._columns
            else value.between(start, stop)
            if isinstance(value := self._entry.partition.get(field.name), RowNumbers)
            else missing_column(field, stop - start, value)
            for field in self._schema
        ]
        return pa.Table.from_arrays(columns, schema=self._schema)


def reader_bytes(stored: Stored, columns: Sequence[str]) -> int:
    """Estimate what a RowReader holds besides the rows that it returns: a footer, pages and buffers."""
    parts, remote = [part.physical for part in stored.index.parts], not urls.is_local(stored.url)
    largest = heapq.nlargest(
        _GROUPS_EXAMINED, ((max(part.group_bytes, default=0), number) for number, part in enumerate(parts))
    )
    # Examining a remote file's pages takes a request for each.
    unexamined = WHOLE_GROUP_BYTES if remote else MIB
    page_bytes = (4 * size if size <= unexamined else _page_bytes(stored, number, columns) for size, number in largest)
    blocks = min(HELD_BYTES, max((part.size_bytes for part in parts), default=0)) if remote else 0
    return footer_bytes(stored) + max(page_bytes, default=0) + blocks + (4 if stored.is_view else 2) * _STEP_BYTES


def footer_bytes(stored: Stored) -> int:
    """Estimate the size of the largest footer, once it is parsed, and of a small remote file that is held with it."""
    parts = stored.index.parts
    if not parts:
        return 0
    chunks = _chunks(stored, max(parts, key=lambda part: len(part.group_rows)))
    sizes = [] if urls.is_local(stored.url) else [part.size_bytes for part in parts]
    whole_bytes = max((size for size in sizes if is_fetched_whole(size, chunks)), default=0)
    return chunks * _FOOTER_BYTES_PER_CHUNK + whole_bytes


def _chunks(stored: Stored, part: Part) -> int:
    return len(part.group_rows) * len(leaf_columns(stored.index.schema))


def _page_bytes(stored: Stored, number: int, columns: Sequence[str]) -> int:
    """Estimate the pages held for a file's largest group: each compressed and not, and a dictionary decoded as well."""
    sizes = stored.index.parts[number].physical.group_bytes
    with reading(url := stored.locate(stored.index.parts[number])), stored.storage.open_native(url) as file:
        parquet = open_parquet(file)
        group = parquet.metadata.row_group(sizes.index(max(sizes)))
        pages = [
            max((page.size_bytes for page in chunk_pages(file, group.column(leaf))), default=0)
            for leaf, column in enumerate(leaf_columns(parquet.schema_arrow))
            if column in columns
        ]
    return sum(4 * page + BUFFER_BYTES for page in pages)
