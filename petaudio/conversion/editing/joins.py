"""Finding the rows of a dataset that each row of an update's table is for.

A join gives each row file its changes: tables with the columns of the update's table, and then the position in that
file of the row that each is for. They come in the order of those positions.
"""

import functools
import itertools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NoReturn, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from petaudio.base.units import MIB
from petaudio.conversion.editing.values import fitted_column
from petaudio.conversion.engines import Engine
from petaudio.dataset.columns import public_schema
from petaudio.dataset.dataset import BaseDataset, stored_of
from petaudio.dataset.opening import open_together
from petaudio.dataset.stored import Stored
from petaudio.dataset.views.selection import scan
from petaudio.errors import ConversionError, OptionError
from petaudio.sources.base import Result
from petaudio.sources.formats import find_format, parquet
from petaudio.sources.given import Given
from petaudio.sources.opening import as_table, is_spark_frame, open_datasets
from petaudio.sources.tables.memory import TableSource, portable_type
from petaudio.storage.files import Storage

Changes = Iterator[pa.Table]

_STEP_BYTES = 4 * MIB


class Join(Protocol):
    def run(self, tasks: Mapping[int, Callable[[Changes], Result]]) -> list[Result]:
        """Call the task of each row file, by the file's number, with its changes. The results are in that order."""


def open_table(table: Any, storage: Storage, engine: Engine) -> tuple[Any, pa.Schema]:
    """Open an update's table as an Arrow table, stored rows or a DataFrame's source, and give its schema as stored."""
    if is_spark_frame(table) and engine.name == "spark":
        from petaudio.sources.tables.dataframe import DataFrameSource

        source = DataFrameSource(table)
        return source, source.schema
    if (rows := as_table(table)) is not None:
        return rows, TableSource(rows).schema
    stored = stored_of(table) if isinstance(table, BaseDataset) else open_datasets(table, storage)
    stored = stored or _open_parquet(table, storage)
    return stored, pa.schema((field.name, portable_type(field.type)) for field in public_schema(stored.index.schema))


def describe_key(keys: pa.Table, row: int) -> str:
    return ", ".join(f"{name}={keys[name][row].as_py()!r:.100}" for name in keys.column_names)


def refuse_repeated(key: str) -> NoReturn:
    raise ConversionError(f"the table has the key {key} more than once; keep one row for each key")


def refuse_unmatched(key: str, count: int, url: str) -> NoReturn:
    raise ConversionError(
        f"{count:,} row(s) of the table match no row of {url}, such as the one with {key}; "
        "correct those keys or leave their rows out. New rows are added by convert(..., append=True)"
    )


class LocalJoin:
    """A join in this process, which holds the table and streams the keys of the dataset past it."""

    def __init__(self, base: Stored, table: pa.Table, keys: Sequence[str], engine: Engine) -> None:
        self._engine, self._batches = engine, [batch for batch in table.to_batches() if batch.num_rows]
        self._batch_starts = np.cumsum([0, *(batch.num_rows for batch in self._batches)])
        self._step = max(1, table.num_rows * _STEP_BYTES // max(1, table.nbytes))
        self._part_starts = base.part_starts
        own_keys = pa.table({name: fitted_column(table[name], base.index.schema.field(name)) for name in keys})
        self._dataset_rows, self._table_rows = _matches(base, own_keys)

    def run(self, tasks: Mapping[int, Callable[[Changes], Result]]) -> list[Result]:
        return self._engine.run([functools.partial(self._call, task, number) for number, task in tasks.items()])

    def _call(self, task: Callable[[Changes], Result], number: int) -> Result:
        return task(self._changes(number))

    def _changes(self, number: int) -> Changes:
        first, stop = np.searchsorted(self._dataset_rows, self._part_starts[number : number + 2])
        for start in range(first, stop, self._step):
            chosen = slice(start, min(stop, start + self._step))
            positions = pa.array(self._dataset_rows[chosen] - self._part_starts[number])
            yield self._take(self._table_rows[chosen]).append_column("", positions)

    def _take(self, rows: np.ndarray) -> pa.Table:
        """Take rows from each batch in turn. `Table.take` would first copy the whole table into one."""
        order = np.argsort(rows)
        ascending = rows[order]
        edges = itertools.pairwise(np.searchsorted(ascending, self._batch_starts))
        taken = [
            batch.take(ascending[start:stop] - first)
            for batch, first, (start, stop) in zip(self._batches, self._batch_starts, edges, strict=False)
            if start < stop
        ]
        return pa.Table.from_batches(taken).take(np.argsort(order))


def _matches(base: Stored, keys: pa.Table) -> tuple[np.ndarray, np.ndarray]:
    """Find the rows of a dataset that have one of these keys, and the row of `keys` for each."""
    complete, lookup = _complete_keys(keys)
    if not lookup.is_unique:
        refuse_repeated(describe_key(keys, int(complete[lookup.duplicated().argmax()])))
    dataset_rows, table_rows = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
    first = 0
    for piece in scan(base, keys.column_names):
        rows, wanted = _complete_keys(piece)
        found = lookup.get_indexer(wanted)
        dataset_rows.append(first + rows[found >= 0])
        table_rows.append(complete[found[found >= 0]])
        first += piece.num_rows
    matched = np.concatenate(table_rows)
    unmatched = np.flatnonzero(np.bincount(matched, minlength=keys.num_rows) == 0)
    if len(unmatched):
        refuse_unmatched(describe_key(keys, int(unmatched[0])), len(unmatched), base.url)
    return np.concatenate(dataset_rows), matched


def _complete_keys(keys: pa.Table) -> tuple[np.ndarray, Any]:
    """Give the rows whose key has no null, and a pandas index of their keys. It is hashed once, unlike Arrow's sets."""
    import pandas as pd

    complete = functools.reduce(pc.and_, (column.is_valid() for column in keys.columns))
    columns = [column.to_numpy() for column in keys.filter(complete).columns]
    indexes = [pd.Index(column, dtype=object if column.dtype == object else None) for column in columns]
    return np.flatnonzero(complete.to_numpy()), indexes[0] if len(indexes) == 1 else pd.MultiIndex.from_arrays(indexes)


def _open_parquet(table: Any, storage: Storage) -> Stored:
    paths = table if isinstance(table, list | tuple) else [table]
    if paths and all(isinstance(path, str | os.PathLike) for path in paths):
        found = find_format(Given(table, storage))
        if found.format is parquet:
            return open_together(found.files, storage)
    raise OptionError(
        f"table={table!r:.80} is neither a Spark, pandas or Arrow table nor Parquet; "
        "read it with pandas or Spark, and pass that table or write it as Parquet"
    )
