"""Applying a transform to a dataset, whose audio is read in place."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from petaudio.conversion.applying.applier import Applier, OnFailure
from petaudio.dataset.columns import public_schema
from petaudio.dataset.stored import Stored
from petaudio.dataset.views.selection import scan
from petaudio.sources.tables.memory import portable_type


def read_rows(stored: Stored, columns: Sequence[str], stop: int) -> pa.Table:
    """Read the rows before `stop` as one table."""
    schema = _portable_schema(stored, columns)
    tables = scan(stored, columns, 0, min(stop, stored.rows))
    return pa.concat_tables([schema.empty_table(), *(table.cast(schema) for table in tables)])


def apply_to_rows(
    stored: Stored, start: int, stop: int, first_key: int, applier: Applier, schema: pa.Schema, on_failure: OnFailure
) -> Iterator[pa.Table]:
    """Yield the outputs for some rows. The first stands as `first_key` in random draws and in messages."""
    read = _portable_schema(stored, applier.columns)
    for table in scan(stored, read.names, start, stop):
        keys = np.arange(first_key, first_key + table.num_rows)
        yield from applier.tables(table.cast(read), keys, schema, on_failure)
        first_key += table.num_rows


def _portable_schema(stored: Stored, columns: Sequence[str]) -> pa.Schema:
    kinds = {field.name: field.type for field in [*stored.index.schema, *public_schema(stored.index.schema)]}
    return pa.schema((name, portable_type(kinds[name])) for name in columns)
