"""A pandas or Arrow table as a source."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from petaudio.base.arrow import nested_lists
from petaudio.base.maps import inferred_type
from petaudio.base.units import MIB
from petaudio.clips import nsynth
from petaudio.dataset.rejects import Place
from petaudio.errors import SourceError
from petaudio.sources.base import CHUNK_ROWS, Chunk, Hints, Result, Runner, Split, spread
from petaudio.sources.tasks import Workload

_CHUNK_BYTES = 8 * MIB


@dataclass(frozen=True)
class BatchSplit:
    """A split of Arrow batches, whose rows are numbered from `first_row` in the source called `name`."""

    name: str
    batches: Iterable[pa.RecordBatch]
    schema: pa.Schema
    first_row: int = 0

    def read(self) -> Iterator[Chunk]:
        row = self.first_row
        for batch in self.batches:
            step = max(1, min(CHUNK_ROWS, batch.num_rows * _CHUNK_BYTES // max(1, batch.nbytes)))
            for start in range(0, batch.num_rows, step):
                table = pa.Table.from_batches([batch.slice(start, step)]).rename_columns(self.schema.names)
                table = table.cast(self.schema)
                yield Chunk(table, [Place(self.name, None, row + step) for step in range(table.num_rows)])
                row += table.num_rows


class TableSource:
    in_files = False

    def __init__(self, table: pa.Table, name: str = "table", hints: Hints | None = None) -> None:
        require_distinct(table.column_names)
        self._table, self._name, self.hints = table, name, hints or Hints("a table")
        self.rows = table.num_rows
        self.schema = self._schema = pa.schema((name, _stored_type(table[name])) for name in table.column_names)
        for field in self.schema:
            with _storing(field.name):
                first = pa.table({field.name: table[field.name][:1].cast(field.type)})
                pq.write_table(first, pa.BufferOutputStream())

    def sample(self, rows: int) -> Iterator[Chunk]:
        chosen = set(spread(self.rows, rows))
        if has_durations(self.schema) and self.rows:
            durations = self._table["duration"]
            chosen.add(max(0, pc.index(durations, pc.max(durations)).as_py()))
        for row in sorted(chosen):
            yield from self._split(row, 1).read()

    def first_chunks(self, rows: int) -> Iterator[Chunk]:
        return self._split(0, rows).read()

    def process(self, work: Callable[[int, Split], Result], workload: Workload, runner: Runner) -> list[Result]:
        splits = (self._split(start, stop - start) for start, stop in workload.runs(self.rows, runner))
        return runner.run([functools.partial(work, number, split) for number, split in enumerate(splits)])

    def _split(self, start: int, rows: int) -> Split:
        return BatchSplit(self._name, _Slice(self._table.slice(start, rows)), self._schema, start)


class _Slice:
    """A slice of a table that pickles as its own rows. Arrow's would take the whole table's buffers with it."""

    def __init__(self, table: pa.Table) -> None:
        self._table = table

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        return iter(self._table.to_batches())

    def __getstate__(self) -> bytes:
        return to_ipc(self._table)

    def __setstate__(self, state: bytes) -> None:
        self._table = from_ipc(state)


def to_ipc(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as stream:
        stream.write_table(table)
    return bytes(sink.getvalue().to_pybytes())


def from_ipc(data: bytes) -> pa.Table:
    return pa.ipc.open_stream(pa.py_buffer(data)).read_all()


def from_pandas(frame: Any) -> pa.Table:
    """Convert a DataFrame. A named index becomes a column, as does the unnamed one of `read_json(orient="index")`."""
    if any(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index()
    elif (
        nsynth.AUDIO_COLUMN not in frame.columns and "pitch" in frame.columns and frame.index.inferred_type == "string"
    ):
        frame = frame.rename_axis(nsynth.AUDIO_COLUMN).reset_index()
    require_distinct([str(name) for name in frame.columns])
    columns = {}
    for name in frame.columns:
        with _storing(str(name)):
            columns[str(name)] = _from_series(frame[name])
    return pa.table(columns)


def _from_series(series: Any) -> Any:
    """Convert a column. Arrow takes arrays of one axis as lists, and those of more are made lists of lists here."""
    first = next((value for value in series if value is not None), None) if series.dtype == object else None
    if isinstance(first, np.ndarray) and first.ndim > 1:
        return pa.chunked_array([nested_lists([value], first.ndim, first.dtype) for value in series])
    try:
        return pa.array(series, from_pandas=True)
    except pa.ArrowException:
        return pa.array(series.tolist(), inferred_type(series.tolist()), from_pandas=True)


@contextlib.contextmanager
def _storing(column: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OverflowError, TypeError, ValueError) as error:
        raise SourceError(
            f"column {column!r} cannot be stored ({error}); convert it, as with astype(str), or drop it"
        ) from error


def has_durations(schema: pa.Schema) -> bool:
    return "duration" in schema.names and str(schema.field("duration").type).startswith(("int", "float", "double"))


def require_distinct(names: list[str]) -> None:
    if not names:
        raise SourceError("the table has no columns; give it some")
    if repeated := sorted({name for name in names if names.count(name) > 1}):
        raise SourceError(f"the table has more than one column named {repeated[0]!r}; rename or drop one")


def portable_type(kind: pa.DataType) -> pa.DataType:
    """Give the type for the same values that Spark, Petastorm and older versions of Arrow all read."""
    if pa.types.is_dictionary(kind):
        return portable_type(kind.value_type)
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        return pa.list_(portable_type(kind.value_type))
    if pa.types.is_struct(kind):
        return pa.struct([(member.name, portable_type(member.type)) for member in kind])
    if str(kind) in ("large_string", "string_view", "null"):
        return pa.string()
    return pa.binary() if str(kind) in ("large_binary", "binary_view") else kind


def _stored_type(column: pa.ChunkedArray) -> pa.DataType:
    if pa.types.is_timestamp(column.type):  # Spark refuses nanoseconds, which few columns that have them use.
        with contextlib.suppress(pa.ArrowInvalid):
            return column.cast(pa.timestamp("us", column.type.tz)).type
    return portable_type(column.type)
