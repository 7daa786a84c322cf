"""A corpus whose rows were listed and joined on the driver. Their texts are read where the work is done."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from petaudio.dataset.rejects import SKIPPED, Place
from petaudio.sources.base import Chunk, Hints, Runner, Source, Split
from petaudio.sources.side_files import POINTER, read_texts
from petaudio.sources.tables.memory import TableSource
from petaudio.sources.tasks import Workload
from petaudio.storage.files import Storage

# Columns that are not stored: the file and the line that a row is from, and why it cannot be used.
FILE, LINE, FAULT = "_file", "_line", "_fault"


class ListedSource(TableSource):
    """A table in which a column of the type POINTER stands for texts."""

    def __init__(self, table: pa.Table, storage: Storage, hints: Hints, name: str = "") -> None:
        super().__init__(table, name, hints)
        self._storage, self.in_files = storage, FILE in table.column_names
        own = (field for field in self._schema if field.name not in (FILE, LINE, FAULT))
        self.schema = pa.schema((field.name, pa.string() if field.type == POINTER else field.type) for field in own)

    def _split(self, start: int, rows: int) -> Split:
        return _ListedSplit(super()._split(start, rows), self.schema, self._storage)


@dataclass(frozen=True)
class _ListedSplit:
    listing: Split
    schema: pa.Schema
    storage: Storage

    def read(self) -> Iterator[Chunk]:
        for chunk in self.listing.read():
            table, places, faults = chunk.table, chunk.places, dict[int, str]()
            if FILE in table.column_names:
                lines = zip(table[FILE].to_pylist(), table[LINE].to_pylist(), places, strict=True)
                places = [Place(file, line, place.row) for file, line, place in lines]
            columns = {name: table[name] for name in self.schema.names}
            for name in (name for name, column in columns.items() if column.type == POINTER):
                columns[name], unread = read_texts(table[name].to_pylist(), self.storage)
                faults |= unread
            if FAULT in table.column_names:
                faults |= {row: fault for row, fault in enumerate(table[FAULT].to_pylist()) if fault}
            whole = Chunk(pa.table(columns, schema=self.schema), places)
            yield whole.without({row: ("malformed", fault) for row, fault in faults.items()})


def with_fault(table: pa.Table, where: Any, fault: Any) -> pa.Table:
    """Give a fault to those rows, `where` a mask is true, that have none yet."""
    faults = pc.coalesce(table[FAULT], pc.if_else(where, fault, pa.scalar(None, pa.string())))
    return table.set_column(table.column_names.index(FAULT), FAULT, faults)


def collected(source: Source, runner: Runner) -> pa.Table:
    """Have the tasks read a source, and list all its rows here, those with faults too, but none that are no data."""
    tables = [table for some in source.process(_listing, Workload(1), runner) for table in some]
    return pa.concat_tables(tables, promote_options="default")


def _listing(number: int, split: Split) -> list[pa.Table]:
    tables = []
    for chunk in split.read():
        rejects = [reject for reject in chunk.rejects if reject.kind != SKIPPED]
        places = [*chunk.places, *(reject.place for reject in rejects)]
        own = chunk.table.take(pa.array([*range(len(chunk.places)), *[None] * len(rejects)], pa.int64()))
        faults = [None] * len(chunk.places) + [reject.reason for reject in rejects]
        own = own.append_column(FILE, pa.array([place.source for place in places], pa.string()))
        own = own.append_column(LINE, pa.array([place.line for place in places], pa.int64()))
        tables.append(own.append_column(FAULT, pa.array(faults, pa.string())))
    return tables
