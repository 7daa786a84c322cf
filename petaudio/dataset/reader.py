"""Reading runs of rows, in memory that does not depend on the size of a row group."""

import bisect
import heapq
import itertools
from collections.abc import Iterator, Sequence

import pyarrow as pa

from petaudio.dataset.dataset import Stored
from petaudio.dataset.pages import chunk_pages
from petaudio.dataset.parquet import BUFFER_BYTES, leaf_columns, open_parquet, reading
from petaudio.errors import DatasetError
from petaudio.units import KIB, MIB

_STEP_BYTES = 512 * KIB
_FOOTER_BYTES_PER_CHUNK = 1536
_GROUPS_EXAMINED = 4


class RowReader:
    """Keeps one file open, and its place in a group that was read in part, so reading on costs nothing extra."""

    def __init__(self, stored: Stored, columns: Sequence[str]) -> None:
        self._stored = stored
        self.schema = pa.schema([stored.index.schema.field(name) for name in columns])
        self._part: _OpenPart | None = None

    def read(self, start: int, stop: int) -> pa.Table:
        """Rows `start` to `stop` of the dataset."""
        tables: list[pa.Table] = []
        while start < stop:
            number, first = self._stored.find(start)
            rows = min(stop, self._stored.part_starts[number + 1]) - start
            with reading(self._stored.part_url(number)):
                if not self._part or self._part.number != number:
                    self.close()
                    self._part = _OpenPart(self._stored, number, self.schema)
                tables.extend(self._part.read(first, first + rows))
            start += rows
        return pa.concat_tables(tables) if tables else self.schema.empty_table()

    def close(self) -> None:
        if self._part:
            self._part.file.close()
            self._part = None


class _OpenPart:
    def __init__(self, stored: Stored, number: int, schema: pa.Schema) -> None:
        self.number, self._schema, self._entry = number, schema, stored.index.parts[number]
        self.file = stored.storage.open_native(stored.part_url(number))
        if (size := self.file.size()) != self._entry.size_bytes:
            self.file.close()
            raise DatasetError(
                f"{stored.part_url(number)} has {size:,} bytes where the index says {self._entry.size_bytes:,}; "
                "restore the file, or write the dataset again"
            )
        self._parquet = open_parquet(self.file)
        present = self._parquet.schema_arrow.names
        self._columns = [name for name in schema.names if name in present]
        self._group_starts = [0, *itertools.accumulate(self._entry.group_rows)]
        self._steps: Iterator[pa.RecordBatch] = iter(())
        self._ahead: pa.RecordBatch | None = None
        self._group, self._position = -1, 0

    def read(self, start: int, stop: int) -> Iterator[pa.Table]:
        starts = self._group_starts
        while start < stop:
            group, whole_until = bisect.bisect_right(starts, start) - 1, bisect.bisect_right(starts, stop) - 1
            if start == starts[group] and whole_until > group:
                end = starts[whole_until]
                table = self._parquet.read_row_groups(range(group, whole_until), self._columns, use_threads=False)
            else:
                end = min(stop, starts[group + 1])
                table = pa.Table.from_batches(list(self._read_in_group(group, start, end)))
            yield self._conform(table, end - start)
            start = end

    def _read_in_group(self, group: int, start: int, stop: int) -> Iterator[pa.RecordBatch]:
        if group != self._group or start < self._position:
            step_rows = max(1, self._entry.group_rows[group] * _STEP_BYTES // max(1, self._entry.group_bytes[group]))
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

    def _conform(self, table: pa.Table, rows: int) -> pa.Table:
        if table.schema == self._schema:
            return table.replace_schema_metadata()
        columns = [
            table[field.name].cast(field.type)
            if field.name in self._columns
            else pa.repeat(pa.scalar(self._entry.partition.get(field.name), field.type), rows)
            for field in self._schema
        ]
        return pa.Table.from_arrays(columns, schema=self._schema)


def reader_bytes(stored: Stored, columns: Sequence[str]) -> int:
    """What a RowReader holds besides the rows that it returns: a footer, pages and buffers."""
    parts = stored.index.parts
    most_groups = max((len(part.group_rows) for part in parts), default=0)
    footer = most_groups * len(leaf_columns(stored.index.schema)) * _FOOTER_BYTES_PER_CHUNK
    largest = heapq.nlargest(
        _GROUPS_EXAMINED, ((max(part.group_bytes, default=0), number) for number, part in enumerate(parts))
    )
    page_bytes = (4 * size if size <= MIB else _page_bytes(stored, number, columns) for size, number in largest)
    return footer + max(page_bytes, default=0) + 2 * _STEP_BYTES


def _page_bytes(stored: Stored, number: int, columns: Sequence[str]) -> int:
    """For the largest group of a file. A page is held compressed and not, and a dictionary decoded as well."""
    sizes = stored.index.parts[number].group_bytes
    with reading(url := stored.part_url(number)), stored.storage.open_native(url) as file:
        parquet = open_parquet(file)
        group = parquet.metadata.row_group(sizes.index(max(sizes)))
        pages = [
            max((page.size_bytes for page in chunk_pages(file, group.column(leaf))), default=0)
            for leaf, column in enumerate(leaf_columns(parquet.schema_arrow))
            if column in columns
        ]
    return sum(4 * page + BUFFER_BYTES for page in pages)
