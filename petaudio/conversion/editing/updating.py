"""Setting and adding columns in the rows that match a table's.

The join runs twice. The first time only checks the table, so that a bad one is refused before any row file is written.
"""

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from petaudio.base.checks import require_names, suggest
from petaudio.clips.deciding import deciding_columns
from petaudio.conversion.editing.committing import commit, require_editable
from petaudio.conversion.editing.joins import Changes, Join, LocalJoin, describe_key, open_table, refuse_repeated
from petaudio.conversion.editing.migration import finished_index, migrated_schema, rewriter_for
from petaudio.conversion.editing.rewriting import Rewriter, Rewritten, row_files
from petaudio.conversion.editing.values import are_comparable, first_difference, fitted_column
from petaudio.conversion.engines import Engine
from petaudio.conversion.evaluated import evaluated_once
from petaudio.conversion.run import Run
from petaudio.conversion.shapes import ShapeRanges, check_shapes, joined_ranges, shape_ranges
from petaudio.dataset.columns import (
    AUDIO_TYPES,
    RECORDING_ID,
    ROW_ID,
    ROW_INDEX,
    ROW_KEY,
    WINDOW_START,
    audio_prefixes,
    is_bookkeeping,
    public_schema,
)
from petaudio.dataset.index import Index
from petaudio.dataset.row_keys import lasting_keys
from petaudio.dataset.stored import Stored
from petaudio.dataset.views.mixture import with_row_index
from petaudio.dataset.views.selection import scan, select
from petaudio.errors import ConversionError, OptionError
from petaudio.sources.text_column import TEXT


@dataclass(frozen=True)
class _Columns:
    """The part that each column of an update's table has. `schema` has them all, in the types to store.

    Rows are matched by `keys`. The `locked` ones decide the audio, and must equal the dataset's. The `written` ones are
    the rest, and the dataset gains the `added` ones. `audio_column` is the user's own column for the audio.
    """

    schema: pa.Schema
    keys: list[str]
    locked: list[str]
    written: list[str]
    added: list[pa.Field]
    audio_column: str | None


def update(base: Stored, table: Any, on: str | Sequence[str], engine: Engine) -> Stored:
    """Commit a version in which the rows that match those of `table` have its other columns."""
    require_editable(base, "update")
    keys = list(dict.fromkeys(require_names("on", [on] if isinstance(on, str) else on)))
    table, given = open_table(table, base.storage, engine)
    keyed = _numbered(base, given, engine) if ROW_INDEX in keys else base
    _check_keys(keyed, given, keys)
    columns = _sort_columns(keyed, base.index, given, keys)
    with evaluated_once(table, engine, base.url, base.storage) as rows:
        return _check_and_commit(base, _open_join(keyed, rows, given, keys, engine), columns, engine)


def _check_and_commit(base: Stored, join: Join, columns: _Columns, engine: Engine) -> Stored:
    files = row_files(base)
    with engine.doing(f"checking an update of {base.url}"):
        found = join.run({number: functools.partial(_check, columns, file) for number, file in files.items()})
    if not any(rows for rows, _ in found):
        raise ConversionError(f"the table has no rows, so there is nothing to update in {base.url}")
    check_shapes(base, joined_ranges(shapes for _, shapes in found))

    def write(run: Run) -> Index:
        rewriter = rewriter_for(run, base, columns.added)
        tasks = {number: functools.partial(_write, columns, rewriter, number, file) for number, file in files.items()}
        with engine.doing(f"updating {base.url}"):
            return finished_index(rewriter, base, filter(None, join.run(tasks)), engine)

    return commit(base, write)


def _numbered(base: Stored, given: pa.Schema, engine: Engine) -> Stored:
    """Give a dataset with the rows' numbers as `row_index`.

    A stored column of that name must say the same, unless the table is from `petaudio.apply` and so means the numbers.
    """
    if ROW_INDEX not in base.index.schema.names or ROW_KEY in given.names:
        return with_row_index(base)
    files = row_files(base).items()
    if not all(engine.run([functools.partial(_counts_from, file, base.part_starts[number]) for number, file in files])):
        raise OptionError(
            f"on={ROW_INDEX!r} is ambiguous, since {base.url} has a column of that name whose values are not its rows' "
            "numbers; match by another column"
        )
    return base


def _counts_from(file: Stored, first: int) -> bool:
    stored = np.concatenate([table[ROW_INDEX].to_numpy() for table in scan(file, [ROW_INDEX])])
    return np.array_equal(stored, np.arange(first, first + file.rows))


def _check_keys(keyed: Stored, given: pa.Schema, keys: Sequence[str]) -> None:
    own = public_schema(keyed.index.schema)
    if not keys:
        raise OptionError("on is empty; name the column to match rows by, or 'row_index'")
    for name in keys:
        for owner, schema in (("the dataset", own), ("the table", given)):
            if name not in schema.names:
                raise OptionError(f"on names {name!r}, which is not a column of {owner}; {suggest(name, schema.names)}")
        kind = own.field(name).type
        if pa.types.is_nested(kind) or name not in keyed.index.schema.names:
            raise OptionError(f"on names {name!r}, which holds {kind}; match by a column of numbers, text or times")
        if not are_comparable(given.field(name).type, kind):
            raise ConversionError(
                f"the key {name!r} is {given.field(name).type} in the table, and {kind} in {keyed.url}; "
                "cast the table's to that type"
            )


def _sort_columns(keyed: Stored, index: Index, given: pa.Schema, keys: list[str]) -> _Columns:
    before, after = public_schema(keyed.index.schema), public_schema(migrated_schema(index))
    # The dataset keeps its own ids. A table's may be an earlier version's, or those that `petaudio.apply` gave it.
    others = [name for name in given.names if name not in keys and not name.endswith((ROW_ID, ROW_KEY, RECORDING_ID))]
    new = pa.schema(given.field(name) for name in others if name not in after.names)
    reserved = {prefix + name for prefix in ["", *audio_prefixes(after.names)] for name in AUDIO_TYPES}
    deciding = reserved | {WINDOW_START} | deciding_columns(index, new)
    locked = [name for name in others if name in deciding or is_bookkeeping(name)]
    for name in new.names:
        if name == ROW_INDEX:
            raise OptionError(f"the table has the column {name!r}; match by it with on={name!r}, or leave it out")
        if name in locked and name not in before.names:
            raise ConversionError(
                f"the table's new column {name!r} would decide the rows' audio, which update leaves as it is; give it "
                "another name, or pass the whole table to petaudio.convert, where it takes effect"
            )
    written = [name for name in others if name not in locked]
    origin = index.source.get("text_origin")
    if origin in written and TEXT in after.names and TEXT not in written:
        raise ConversionError(
            f"the table sets {origin!r}, which the conversion copied to {TEXT!r}, and recipes read that copy; "
            f"give the table the column {TEXT!r} too"
        )
    if not written and not locked:
        raise OptionError(f"the table has no column besides {', '.join(map(repr, keys))}; add those to set")
    types = {field.name: field.type for field in [*given, *after]}
    types |= {name: before.field(name).type for name in [*keys, *locked]}
    types[ROW_KEY] = pa.int64()
    added = [field for field in new if field.name in written]
    if ROW_ID not in after.names:
        added.append(pa.field(ROW_ID, pa.int64()))
    schema = pa.schema((name, types[name]) for name in given.names)
    return _Columns(schema, keys, locked, written, added, index.audio.column if index.audio else None)


def _fitted(columns: _Columns, changes: Changes) -> Iterator[tuple[np.ndarray, pa.Table]]:
    """Yield the positions of a file's changes, and their values in the types to store."""
    last = -1
    for given in changes:
        positions = given.columns[-1].to_numpy()
        values = [fitted_column(column, field) for column, field in zip(given.columns, columns.schema, strict=False)]
        table = pa.Table.from_arrays(values, schema=columns.schema)
        repeated = np.flatnonzero(np.diff(positions, prepend=last) == 0)
        if len(repeated):
            refuse_repeated(describe_key(table.select(columns.keys), int(repeated[0])))
        last = positions[-1]
        yield positions, table


def _check(columns: _Columns, file: Stored, changes: Changes) -> tuple[int, ShapeRanges]:
    """Check a file's changes. Count them, and give the shapes of their arrays."""
    rows, shapes = 0, ShapeRanges()
    for positions, table in _fitted(columns, changes):
        rows += table.num_rows
        shapes = joined_ranges([shapes, shape_ranges(table.select(columns.written))])
        if ROW_INDEX in columns.keys and ROW_KEY in table.column_names:
            _require_same_rows(columns, file, positions, table)
        if columns.locked:
            _require_unchanged(columns, file, positions, table)
    return rows, shapes


def _scan_at(file: Stored, positions: np.ndarray, names: Sequence[str]) -> Iterator[pa.Table]:
    mask = np.zeros(file.rows, bool)
    mask[positions] = True
    return scan(select(file, mask), names)


def _require_same_rows(columns: _Columns, file: Stored, positions: np.ndarray, new: pa.Table) -> None:
    """Refuse a result of `petaudio.apply` whose numbers have since gone to other rows."""
    tables = _scan_at(file, positions, file.index.schema.names)
    own = np.concatenate([lasting_keys(old, columns.audio_column) for old in tables])
    is_other = pc.not_equal(new[ROW_KEY], pa.array(own)).fill_null(False).to_numpy()
    if is_other.any():
        key = describe_key(new.select(columns.keys), int(is_other.argmax()))
        raise ConversionError(
            f"the table's row with {key} was made from another row than has that number in {file.url}, as happens "
            "after a delete or another conversion; run petaudio.apply on this version, restore the version that it "
            "ran on, or match by a column of your own"
        )


def _require_unchanged(columns: _Columns, file: Stored, positions: np.ndarray, new: pa.Table) -> None:
    for old in _scan_at(file, positions, columns.locked):
        for name in columns.locked:
            row = first_difference(old[name], new[name].slice(0, old.num_rows))
            if row is not None:
                raise ConversionError(
                    f"the table changes {name!r} from {old[name][row].as_py()!r:.80} to {new[name][row].as_py()!r:.80} "
                    f"in the row with {describe_key(new.select(columns.keys), row)}. That column decides the row's "
                    "audio, which update leaves as it is; leave it out, or pass the changed rows to petaudio.convert"
                )
        new = new.slice(old.num_rows)


def _write(columns: _Columns, rewriter: Rewriter, number: int, file: Stored, changes: Changes) -> Rewritten | None:
    """Write a file again if it has changes, or lacks a column. Other readers need the same columns in every file."""
    fitted = _fitted(columns, changes)
    first = list(itertools.islice(fitted, 1))
    if not first and not columns.added:
        return None
    edit = functools.partial(_merged, columns, itertools.chain(first, fitted))
    return rewriter.rewrite(range(number, number + 1), file, edit)


def _merged(
    columns: _Columns, changes: Iterator[tuple[np.ndarray, pa.Table]], tables: Iterator[pa.Table]
) -> Iterator[pa.Table]:
    """Go through a file's rows and its changes side by side, so that only a few of either are held."""
    pending, first = next(changes, None), 0
    for table in tables:
        for field in columns.added:
            table = table.append_column(field, pa.nulls(table.num_rows, field.type))
        stop = first + table.num_rows
        while pending and pending[0][0] < stop:
            positions, values = pending
            used = int(np.searchsorted(positions, stop))
            rows = int(positions[used - 1]) + 1 - first
            yield _changed(columns, table.slice(0, rows), positions[:used] - first, values.slice(0, used))
            table = table.slice(rows)
            first += rows
            pending = (positions[used:], values.slice(used)) if used < len(positions) else next(changes, None)
        yield table
        first = stop


def _changed(columns: _Columns, table: pa.Table, positions: np.ndarray, values: pa.Table) -> pa.Table:
    """Put values into some rows. Those keep the key that they had, by which an append knows them."""
    row_ids = pa.array(lasting_keys(table.take(positions), columns.audio_column))
    values = values.select(columns.written).append_column(ROW_ID, row_ids)
    chosen = np.arange(table.num_rows)
    chosen[positions] = table.num_rows + np.arange(len(positions))
    for name in values.column_names:
        field = table.schema.field(name)
        both = pa.chunked_array([*table[name].chunks, *values[name].chunks], field.type)
        table = table.set_column(table.column_names.index(name), field, both.take(chosen))
    return table


def _open_join(base: Stored, table: Any, schema: pa.Schema, keys: Sequence[str], engine: Engine) -> Join:
    """Join what `open_table` gave to a dataset, by columns that both have."""
    if engine.name == "spark":
        from petaudio.conversion.editing.spark_join import SparkJoin

        return SparkJoin(base, table, schema, keys, engine)
    if isinstance(table, Stored):
        pieces = (piece.cast(schema) for piece in scan(table, schema.names))
        table = pa.concat_tables([schema.empty_table(), *pieces])
    return LocalJoin(base, table, keys, engine)
