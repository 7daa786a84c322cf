"""The one Parquet writer, which both engines use."""

import contextlib
import hashlib
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from petaudio.dataset.columns import clip_seconds
from petaudio.dataset.index import Part
from petaudio.storage import urls
from petaudio.storage.files import Storage, explained
from petaudio.units import KIB, MIB

# Every reader parses a file's whole footer, which grows with its groups; Petastorm does so for each group.
_GROUPS_PER_FILE = 256
_FILE_BYTES = 512 * MIB
_PAGE_BYTES = 256 * KIB


@dataclass(frozen=True)
class GroupRule:
    """A group ends at `rows` rows, or before its predicted post-transform size would pass `target_bytes`."""

    rows: int
    target_bytes: int | None = None
    base_bytes: float = 0
    bytes_per_second: float = 0

    def first_group_rows(self, table: pa.Table) -> int:
        if self.target_bytes is None or not self.bytes_per_second:
            return self.rows
        seconds = clip_seconds(table.slice(0, self.rows))
        sizes = np.cumsum(self.base_bytes + self.bytes_per_second * seconds)
        fitting = int(np.searchsorted(sizes, self.target_bytes + 1))
        return self.rows if fitting == len(sizes) else max(1, fitting)


class PartWriter:
    """Cuts the tables that it is given into groups and files. `next_name(n)` names file number n."""

    def __init__(
        self,
        folder: str,
        storage: Storage,
        next_name: Callable[[int], str],
        schema: pa.Schema,
        rule: GroupRule,
        compression: str = "snappy",
    ) -> None:
        self.parts: list[Part] = []
        self.column_bytes: Counter[str] = Counter()
        self._folder, self._storage, self._next_name = folder, storage, next_name
        self._schema, self._rule, self._compression = schema, rule, compression
        self._pending = schema.empty_table()
        self._file: _PartFile | None = None

    def write(self, table: pa.Table) -> None:
        self._pending = pa.concat_tables([self._pending, table]) if self._pending.num_rows else table
        while (rows := self._rule.first_group_rows(self._pending)) <= self._pending.num_rows:
            self._write_group(rows)

    def finish(self, *, even_if_empty: bool = False) -> None:
        if self._pending.num_rows or (even_if_empty and not self.parts and not self._file):
            self._write_group(self._pending.num_rows)
        self._close_file()

    def abandon(self) -> None:
        """Release the open file after a failure. The run that owns the folder deletes it."""
        if self._file:
            with contextlib.suppress(OSError, ValueError):
                self._file.close()

    def _write_group(self, rows: int) -> None:
        group, self._pending = self._pending.slice(0, rows), self._pending.slice(rows)
        with explained("write to", self._folder):
            if not self._file:
                name = self._next_name(len(self.parts))
                sink = self._storage.create(urls.join(self._folder, name))
                self._file = _PartFile(name, sink, group, self._compression)
            if rows:
                sizes = dict(zip(group.column_names, (column.nbytes for column in group.columns), strict=True))
                self._file.write(group, sum(sizes.values()))
                self.column_bytes.update(sizes)
        if len(self._file.group_rows) >= _GROUPS_PER_FILE or sum(self._file.group_bytes) >= _FILE_BYTES:
            self._close_file()

    def _close_file(self) -> None:
        if self._file:
            with explained("write to", self._folder):
                self.parts.append(self._file.close())
            self._file = None


class _PartFile:
    def __init__(self, name: str, sink: pa.NativeFile, first_group: pa.Table, compression: str) -> None:
        self.group_rows: list[int] = []
        self.group_bytes: list[int] = []
        self._name, self._hashed = name, _HashedSink(sink)
        self._buffered = pa.BufferedOutputStream(pa.PythonFile(self._hashed, "w"), MIB)
        # Arrow looks at the size of a page only once in `write_batch_size` values, however large they are.
        blobs = (column for column in first_group.columns if column.type in (pa.binary(), pa.string()))
        value_bytes = max((column.nbytes // max(1, len(column)) for column in blobs), default=0)
        self._writer = pq.ParquetWriter(
            self._buffered,
            first_group.schema,
            compression=compression,
            use_dictionary=False,
            write_statistics=False,
            data_page_size=_PAGE_BYTES,
            write_batch_size=min(1024, 1 + _PAGE_BYTES // (1 + value_bytes)),
        )

    def write(self, group: pa.Table, stored_bytes: int) -> None:
        self._writer.write_table(group, row_group_size=group.num_rows)
        self.group_rows.append(group.num_rows)
        self.group_bytes.append(stored_bytes)

    def close(self) -> Part:
        with contextlib.closing(self._buffered):
            self._writer.close()
        sink = self._hashed
        return Part(self._name, sink.size_bytes, self.group_rows, self.group_bytes, sink.hash.hexdigest())


class _HashedSink:
    """Takes the checksum on the way out, so that no file is read back."""

    def __init__(self, sink: pa.NativeFile) -> None:
        self.hash, self.size_bytes, self._sink = hashlib.sha256(), 0, sink

    @property
    def closed(self) -> bool:
        return bool(self._sink.closed)

    def write(self, data: Any) -> None:
        self.hash.update(data)
        self.size_bytes += self._sink.write(data)

    def flush(self) -> None:
        pass

    def close(self) -> None:
        self._sink.close()
