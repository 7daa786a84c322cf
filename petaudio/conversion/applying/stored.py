"""Applying a transform to a dataset, whose audio is read in place."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from petaudio.conversion.applying.applier import Applier, OnFailure
from petaudio.dataset.columns import ROW_KEY, public_schema
from petaudio.dataset.row_keys import lasting_keys
from petaudio.dataset.stored import Stored
from petaudio.dataset.views.selection import run_of_rows, scan
from petaudio.sources.tables.memory import portable_type


def read_rows(stored: Stored, columns: Sequence[str], stop: int) -> pa.Table:
    """Read the rows before `stop` as one table."""
    schema = _portable_schema(stored, columns)
    tables = scan(stored, columns, 0, min(stop, stored.rows))
    return pa.concat_tables([schema.empty_table(), *(table.cast(schema) for table in tables)])


@dataclass(frozen=True)
class StoredWork:
    """An applier, with the types of its `outputs`, for the `numbered` rows of a dataset that is `stored` so.

    Each row of the result gets the key of its stored row, by which an update knows that its number still holds.
    """

    stored: Stored
    numbered: Stored
    applier: Applier
    outputs: pa.Schema

    @property
    def schema(self) -> pa.Schema:
        return pa.schema([*(field for field in self.outputs if field.name != ROW_KEY), (ROW_KEY, pa.int64())])

    def task(self, start: int, stop: int, on_failure: OnFailure) -> Callable[[], Iterator[pa.Table]]:
        """Make a function that yields the result for some rows, and carries only their files."""
        if start == stop:
            return lambda: iter(())
        stored, first, last = run_of_rows(self.stored, start, stop)
        work = dataclasses.replace(self, stored=stored, numbered=run_of_rows(self.numbered, start, stop)[0])
        audio = self.stored.index.audio
        return functools.partial(work._tables, first, last, start, audio.column if audio else None, on_failure)

    def _tables(
        self, start: int, stop: int, first_draw: int, audio_column: str | None, on_failure: OnFailure
    ) -> Iterator[pa.Table]:
        """Yield the result for some rows. The first stands as `first_draw` in random draws and in messages."""
        read = _portable_schema(self.numbered, self.applier.columns)
        for table in scan(self.numbered, read.names, start, stop):
            whole_rows = scan(self.stored, self.stored.index.schema.names, start, start + table.num_rows)
            row_keys = np.concatenate([lasting_keys(rows, audio_column) for rows in whole_rows])
            draws = np.arange(first_draw, first_draw + table.num_rows)
            for made, positions in self.applier.placed_tables(table.cast(read), draws, self.outputs, on_failure):
                yield made.select(self.schema.names[:-1]).append_column(ROW_KEY, pa.array(row_keys[positions]))
            start += table.num_rows
            first_draw += table.num_rows


def _portable_schema(stored: Stored, columns: Sequence[str]) -> pa.Schema:
    kinds = {field.name: field.type for field in [*stored.index.schema, *public_schema(stored.index.schema)]}
    return pa.schema((name, portable_type(kinds[name])) for name in columns)
