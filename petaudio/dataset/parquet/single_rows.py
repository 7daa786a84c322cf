"""Reading rows one at a time, as `dataset[i]` does. A footer and a row group are each larger than a short clip."""

import bisect
import itertools
import threading
import weakref

import cachetools
import pyarrow as pa

from petaudio.base.units import KIB, MIB
from petaudio.dataset.columns import public_schema
from petaudio.dataset.parquet.reader import Footers, RowReader, footer_bytes
from petaudio.dataset.stored import Stored

_FOOTERS_BYTES = 64 * MIB
_GROUPS_BYTES = 16 * MIB
_SMALL_GROUP_BYTES = 256 * KIB


class _Recent:
    """The footers and the small row groups of one dataset that were read last."""

    def __init__(self, stored: Stored) -> None:
        self.footers = Footers(max(1, _FOOTERS_BYTES // max(1, footer_bytes(stored))))
        self.groups: cachetools.LRUCache[int, pa.Table]
        self.groups = cachetools.LRUCache(_GROUPS_BYTES, pa.Table.get_total_buffer_size)
        self.lock = threading.Lock()


_recent: "weakref.WeakKeyDictionary[Stored, _Recent]" = weakref.WeakKeyDictionary()


def read_single_row(stored: Stored, row: int) -> pa.Table:
    """Read the columns that users see of one row, its stored audio included."""
    if stored not in _recent:
        _recent[stored] = _Recent(stored)
    with _SingleRowReader(stored, _recent[stored]) as reader:
        return reader.read(row, row + 1)


class _SingleRowReader(RowReader):
    def __init__(self, stored: Stored, recent: _Recent) -> None:
        super().__init__(stored, public_schema(stored.index.schema).names, recent.footers)
        self._recent = recent

    def read_files(self, start: int, stop: int) -> pa.Table:
        number, _ = self._stored.find(start)
        part = self._stored.index.parts[number]
        edges = list(itertools.accumulate(part.group_rows, initial=self._stored.part_starts[number]))
        group = bisect.bisect_right(edges, start) - 1
        if part.physical.group_bytes[group] > _SMALL_GROUP_BYTES:
            return super().read_files(start, stop)
        first = edges[group]
        with self._recent.lock:
            rows = self._recent.groups.get(first)
        if rows is None:
            rows = super().read_files(first, edges[group + 1])
            with self._recent.lock:
                self._recent.groups[first] = rows
        return rows[start - first : stop - first]
