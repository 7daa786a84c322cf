"""A Spark DataFrame as a source. Its partitions are the splits, and only its sample comes to the driver."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import pyarrow as pa
from pyspark.sql import functions, types

from petaudio.errors import SourceError
from petaudio.sources.base import Chunk, Result, Split
from petaudio.sources.formats.tables import BatchSplit, from_ipc, has_durations, require_distinct

_SAMPLE_BYTES = 1 << 26
_SCALARS = {
    "BooleanType": pa.bool_(),
    "ByteType": pa.int8(),
    "ShortType": pa.int16(),
    "IntegerType": pa.int32(),
    "LongType": pa.int64(),
    "FloatType": pa.float32(),
    "DoubleType": pa.float64(),
    "BinaryType": pa.binary(),
    "DateType": pa.date32(),
    "TimestampType": pa.timestamp("us", "UTC"),
    "TimestampNTZType": pa.timestamp("us"),
    "DayTimeIntervalType": pa.duration("us"),
    **dict.fromkeys(("StringType", "CharType", "VarcharType", "NullType"), pa.string()),
}


class DataFrameSource:
    def __init__(self, frame: Any) -> None:
        if frame.isStreaming:
            raise SourceError("a streaming DataFrame has no end to convert to; read the table with spark.read")
        require_distinct(frame.columns)
        # mapInArrow looks columns up by name, and fails on one with a dot. The schema has their real names.
        self._frame = frame.toDF(*(f"c{number}" for number in range(len(frame.columns))))
        self.schema = pa.schema((field.name, _arrow_type(field.name, field.dataType)) for field in frame.schema.fields)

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

    def process(self, work: Callable[[int, Split], Result], rows_per_group: int, runner: Any) -> list[Result]:
        return list(runner.run_on_partitions(self._frame, _PartitionWork(work, self.schema)))

    def to_table(self) -> pa.Table:
        """Collect every row on the driver, for the local engine."""
        return pa.concat_tables([self.schema.empty_table(), *(chunk.table for chunk in self._collect(self._frame, ""))])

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


def _arrow_type(column: str, kind: Any) -> pa.DataType:
    """Convert a Spark type to Arrow's. Spark's own function for this is private, and changes between versions."""
    if isinstance(kind, types.UserDefinedType):
        return _arrow_type(column, kind.sqlType())
    if isinstance(kind, types.ArrayType):
        return pa.list_(_arrow_type(column, kind.elementType))
    if isinstance(kind, types.MapType):
        return pa.map_(_arrow_type(column, kind.keyType), _arrow_type(column, kind.valueType))
    if isinstance(kind, types.StructType) and kind.fields:
        return pa.struct([(field.name, _arrow_type(column, field.dataType)) for field in kind.fields])
    if isinstance(kind, types.DecimalType):
        return pa.decimal128(kind.precision, kind.scale)
    if (name := type(kind).__name__) in _SCALARS:
        return _SCALARS[name]
    raise SourceError(f"column {column!r} holds {kind.simpleString()}, which cannot be stored; cast or drop it")
