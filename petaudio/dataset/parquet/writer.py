"""The one Parquet writer, which both engines use."""

import bisect
import contextlib
import hashlib
import math
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from petaudio.base.arrow import is_whole_numbers, leaf_values
from petaudio.base.row_hashes import row_hashes
from petaudio.base.units import KIB, MIB
from petaudio.dataset import folder
from petaudio.dataset.character_sets import CharacterSet, is_text
from petaudio.dataset.columns import ENCODED, OFFSET_BYTES, SIZE_BYTES, TAR, clip_seconds, pointer_prefixes
from petaudio.dataset.index import Part
from petaudio.dataset.parquet.files import HAS_PAGE_CHECKSUMS
from petaudio.dataset.stored_audio import with_tars_in
from petaudio.errors import StorageError
from petaudio.storage import urls
from petaudio.storage.files import Storage, explained

# Every reader parses a file's whole footer, which grows with its groups; Petastorm does so for each group.
GROUPS_PER_FILE = 256
_FILE_BYTES = 512 * MIB
# A shuffled reader parses a footer for every group that it takes, so a file that is large enough ends sooner.
_LARGE_FILE = (64, 64 * MIB)
# What is allowed in memory for the folder in a pointer's URL.
_FOLDER_URL_BYTES = 128
_PAGE_BYTES = 256 * KIB
# The least and the greatest of longer texts would fill the footers, and nobody filters by them.
_STATISTICS_TEXT_BYTES = 64
# A plan's limit. Larger groups read no faster, and shuffle less well.
MAX_STORED_GROUP_BYTES = 4 * MIB


@dataclass(frozen=True)
class GroupRule:
    """The limits of a row group: `rows` rows, `target_bytes` after the transform, and `stored_bytes` as it is now."""

    rows: int
    target_bytes: int | None = None
    base_bytes: float = 0
    bytes_per_second: float = 0
    stored_bytes: float = math.inf

    def may_end(self, rows: int, stored_bytes: int) -> bool:
        return rows >= self.rows or stored_bytes > self.stored_bytes or self.bytes_per_second > 0

    def first_group_rows(self, table: pa.Table) -> int:
        """Count the rows of a table's first group: more than the table has, if the group is not complete yet."""
        head = table.slice(0, self.rows)
        fitting = head.num_rows
        if self.target_bytes is not None and self.bytes_per_second:
            sizes = np.cumsum(self.base_bytes + self.bytes_per_second * clip_seconds(head))
            fitting = int(np.searchsorted(sizes, self.target_bytes + 1))
        if self.stored_bytes < math.inf and head.nbytes > self.stored_bytes:
            counts = range(1, fitting + 1)
            fitting = bisect.bisect_right(counts, self.stored_bytes, key=lambda rows: head.slice(0, rows).nbytes)
        return self.rows if fitting == head.num_rows else max(1, fitting)


class PartWriter:
    """A writer that cuts the tables that it is given into groups and files. `next_name(n)` names file number n.

    A file is written to the first of its places. A row's pointer comes with its tar file's bare name, so that groups do
    not depend on where the folder is, and is stored with the whole URL, for readers that know nothing of the folder.
    Each part records the characters of those `transcript_columns` that it has.
    """

    def __init__(
        self,
        url: str,
        storage: Storage,
        next_name: Callable[[int], str],
        schema: pa.Schema,
        rule: GroupRule,
        compression: str = "snappy",
        transcript_columns: Collection[str] = (),
    ) -> None:
        self.parts: list[Part] = []
        self.column_bytes: Counter[str] = Counter()
        self._folder, self._storage, self._next_name = url, storage, next_name
        self._rule, self._compression = rule, compression
        self._pending, self._pending_rows, self._pending_bytes = [schema.empty_table()], 0, 0
        self._file: _PartFile | None = None
        self._places: list[str] = []
        self._prefixes = pointer_prefixes(schema.names)
        self._texts = [field.name for field in schema if field.name in transcript_columns and is_text(field.type)]

    def write(self, table: pa.Table) -> None:
        self._pending.append(table)
        self._pending_rows += table.num_rows
        self._pending_bytes += table.nbytes
        if self._rule.may_end(self._pending_rows, self._pending_bytes):
            rest = pa.concat_tables(self._pending)
            while (rows := self._rule.first_group_rows(rest)) <= rest.num_rows:
                self._write_group(rest.slice(0, rows))
                rest = rest.slice(rows)
            self._pending, self._pending_rows, self._pending_bytes = [rest], rest.num_rows, rest.nbytes

    def finish(self, *, even_if_empty: bool = False) -> None:
        if self._pending_rows or (even_if_empty and not self.parts and not self._file):
            self._write_group(pa.concat_tables(self._pending))
        self._close_file()

    def hand_over(self) -> list[Part]:
        """Give the finished parts, which `discard` then leaves alone."""
        self._places = []
        return self.parts

    def discard(self) -> None:
        """Delete what was written before a failure, as far as the store allows."""
        if self._file:
            with contextlib.suppress(OSError, ValueError):
                self._file.close()
        with contextlib.suppress(StorageError):
            for name in self._places:
                self._storage.delete(urls.join(self._folder, name))

    def _write_group(self, group: pa.Table) -> None:
        with explained("write to", self._folder):
            if not self._file:
                name = self._next_name(len(self.parts))
                self._places.append(place := folder.places(name)[0])
                sink = self._storage.create(urls.join(self._folder, place))
                self._file = _PartFile(name, sink, group, self._compression, self._texts)
            if group.num_rows:
                sizes = dict(zip(group.column_names, (column.nbytes for column in group.columns), strict=True))
                for prefix in self._prefixes:
                    sizes[prefix + TAR] += group.num_rows * _FOLDER_URL_BYTES
                    self.column_bytes[prefix + ENCODED] += self._file.count_clips(group, prefix)
                self._file.write(self._with_urls(group), sum(sizes.values()))
                self.column_bytes.update(sizes)
        groups, size = len(self._file.group_rows), sum(self._file.group_bytes)
        if groups >= GROUPS_PER_FILE or size >= _FILE_BYTES or (groups >= _LARGE_FILE[0] and size >= _LARGE_FILE[1]):
            self._close_file()

    def _with_urls(self, group: pa.Table) -> pa.Table:
        for prefix in self._prefixes:
            group = with_tars_in(group, prefix + TAR, urls.join(self._folder, folder.AUDIO))
        return group

    def _close_file(self) -> None:
        if self._file:
            with explained("write to", self._folder):
                self.parts.append(self._file.close())
            self._file = None


class _PartFile:
    def __init__(
        self, name: str, sink: pa.NativeFile, first_group: pa.Table, compression: str, texts: Collection[str]
    ) -> None:
        self._characters = {column: CharacterSet() for column in texts}
        self._filled = [field.name for field in first_group.schema if is_whole_numbers(field.type)]
        self.group_rows: list[int] = []
        self.group_bytes: list[int] = []
        self._clips, self._audio_bytes, self._digest = Counter[str](), 0, hashlib.sha256()
        self._name, self._hashed = name, HashedSink(sink)
        self._buffered = pa.BufferedOutputStream(pa.PythonFile(self._hashed, "w"), MIB)
        # Arrow looks at the size of a page only once in `write_batch_size` values, however large they are.
        blobs = (column for column in first_group.columns if column.type in (pa.binary(), pa.string()))
        value_bytes = max((column.nbytes // max(1, len(column)) for column in blobs), default=0)
        self._writer = pq.ParquetWriter(
            self._buffered,
            first_group.schema,
            compression=compression,
            use_dictionary=False,
            write_statistics=[name for name in first_group.column_names if _has_statistics(first_group[name])],
            **({"write_page_checksum": True} if HAS_PAGE_CHECKSUMS else {}),
            data_page_size=_PAGE_BYTES,
            write_batch_size=min(1024, 1 + _PAGE_BYTES // (1 + value_bytes)),
        )

    def count_clips(self, group: pa.Table, prefix: str) -> int:
        """Note the clips that one audio column of a group points to, and return their size."""
        for each in group[prefix + TAR].drop_null().value_counts().to_pylist():
            self._clips[urls.join(folder.AUDIO, each["values"])] += each["counts"]
        size = int(pc.sum(group[prefix + SIZE_BYTES]).as_py() or 0)
        self._audio_bytes += size
        return size

    def write(self, group: pa.Table, stored_bytes: int) -> None:
        if self._clips:
            without_places = [name for name in group.column_names if not name.endswith((TAR, OFFSET_BYTES))]
            self._digest.update(row_hashes(group.select(without_places)).tobytes())
        for column, characters in self._characters.items():
            characters.add(group[column])
        self._filled = [column for column in self._filled if not leaf_values(group[column]).null_count]
        self._writer.write_table(group, row_group_size=group.num_rows)
        self.group_rows.append(group.num_rows)
        self.group_bytes.append(stored_bytes)

    def close(self) -> Part:
        with contextlib.closing(self._buffered):
            self._writer.close()
        return Part(
            self._name,
            self._hashed.size_bytes,
            self.group_rows,
            self.group_bytes,
            self._hashed.hash.hexdigest(),
            clips=dict(self._clips),
            audio_bytes=self._audio_bytes,
            digest=self._digest.hexdigest() if self._clips else None,
            characters={column: characters.record() for column, characters in self._characters.items()},
            filled=self._filled,
        )


def _has_statistics(column: pa.ChunkedArray) -> bool:
    """Whether a column is metadata by which Spark can skip groups."""
    if column.type == pa.string():
        return bool((pc.max(pc.binary_length(column)).as_py() or 0) <= _STATISTICS_TEXT_BYTES)
    return bool(pa.types.is_primitive(column.type) or pa.types.is_decimal(column.type))


class HashedSink:
    """A sink that takes the checksum on the way out, so that no file is read back."""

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
