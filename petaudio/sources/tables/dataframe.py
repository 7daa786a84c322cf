"""A Spark DataFrame as a source. Only its sample comes to the driver."""

import dataclasses
import datetime
import functools
from collections.abc import Callable, Iterator
from typing import Any

import pyarrow as pa
from pyspark.sql import functions, types

from petaudio.base.spark import arrow_type
from petaudio.errors import SourceError
from petaudio.sources.base import Chunk, Hints, Result, Split
from petaudio.sources.tables.memory import BatchSplit, from_ipc, has_durations, require_distinct
from petaudio.sources.tasks import Workload

_SAMPLE_BYTES = 1 << 26


class DataFrameSource:
    hints, in_files = Hints("a table"), False
    # Each pass over the rows computes them again.
    is_lazy = True

    def __init__(self, frame: Any) -> None:
        if frame.isStreaming:
            raise SourceError("a streaming DataFrame has no end to convert to; read the table with spark.read")
        require_distinct(frame.columns)
        # mapInArrow looks columns up by name, and fails on one with a dot. The schema has their real names.
        self._frame = frame.toDF(*(f"c{number}" for number in range(len(frame.columns))))
        self.schema = pa.schema((field.name, arrow_type(field.name, field.dataType)) for field in frame.schema.fields)

    @functools.cached_property
    def rows(self) -> int:
        return int(self._frame.count())

    def sample(self, rows: int) -> Iterator[Chunk]:
        frame = self._frame
        chosen = [frame.sample(fraction=min(1.0, rows / max(1, self.rows)), seed=0)]
        if has_durations(self.schema):
            chosen.append(frame.orderBy(functions.desc(f"c{self.schema.names.index('duration')}")).limit(1))
        for part in chosen:
            yield from self._collect(part, "a sample of the DataFrame", _SAMPLE_BYTES)

    def process(self, work: Callable[[int, Split], Result], workload: Workload, runner: Any) -> list[Result]:
        """Make a task of each partition."""
        return list(runner.run_on_partitions(self._frame, _PartitionWork(work, self.schema)))

    def to_table(self) -> pa.Table:
        """Collect every row on the driver, for the local engine."""
        return pa.concat_tables([self.schema.empty_table(), *(chunk.table for chunk in self._collect(self._frame, ""))])

    def first_chunks(self, rows: int) -> Iterator[Chunk]:
        return self._collect(self._frame.limit(rows), "the start of the DataFrame", _SAMPLE_BYTES)

    def head(self, rows: int) -> pa.Table:
        """Collect the first rows, or fewer if they are large."""
        if not any(word in str(kind) for kind in self.schema.types for word in ("binary", "list")):
            return self.first_rows(rows)
        return pa.concat_tables([self.schema.empty_table(), *(chunk.table for chunk in self.first_chunks(rows))])

    def first_rows(self, rows: int) -> pa.Table:
        """Collect a few rows, of any size. Only in this way does Spark leave alone the partitions that come later."""
        collected = self._frame.limit(rows).collect()
        columns = [
            pa.array([_plain(row[number], field.dataType) for row in collected], self.schema.types[number])
            for number, field in enumerate(self._frame.schema.fields)
        ]
        return pa.Table.from_arrays(columns, schema=self.schema)

    def _collect(self, frame: Any, name: str, max_bytes: float = float("inf")) -> Iterator[Chunk]:
        def serialize(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            # Nested, so that it is pickled by value and works before executors are known to have petaudio.
            sent = 0
            for batch in batches:
                if sent + batch.nbytes > max_bytes:
                    batch = batch.slice(0, max(not sent, int((max_bytes - sent) * batch.num_rows // batch.nbytes)))
                sent += batch.nbytes
                sink = pa.BufferOutputStream()
                with pa.ipc.new_stream(sink, batch.schema) as stream:
                    stream.write_batch(batch)
                yield pa.RecordBatch.from_pydict({"rows": [sink.getvalue().to_pybytes()]})

        pieces = frame.mapInArrow(serialize, "rows binary").collect()
        batches = (batch for piece in pieces for batch in from_ipc(bytes(piece.rows)).to_batches())
        return BatchSplit(name, batches, self.schema).read()


@dataclasses.dataclass(frozen=True)
class _PartitionWork:
    work: Callable[[int, Split], Any]
    schema: pa.Schema

    def __call__(self, partition: int, batches: Iterator[pa.RecordBatch]) -> Any:
        return self.work(partition, BatchSplit(f"DataFrame partition {partition}", batches, self.schema))


def _plain(value: Any, kind: Any) -> Any:
    """Turn a value that `collect` gave into one that Arrow takes."""
    if value is None:
        return None
    if isinstance(kind, types.UserDefinedType):
        return _plain(kind.serialize(value), kind.sqlType())
    if isinstance(kind, types.ArrayType):
        return [_plain(each, kind.elementType) for each in value]
    if isinstance(kind, types.MapType):
        return [(_plain(key, kind.keyType), _plain(each, kind.valueType)) for key, each in value.items()]
    if isinstance(kind, types.StructType):
        return {field.name: _plain(each, field.dataType) for field, each in zip(kind.fields, value, strict=True)}
    return value.astimezone(datetime.UTC) if isinstance(kind, types.TimestampType) else value
