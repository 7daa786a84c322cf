"""A Spark DataFrame as a source. Only its sample comes to the driver."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import pyarrow as pa
from pyspark.sql import functions

from petaudio.base.spark import ID_ROW_BITS, arrow_type
from petaudio.errors import SourceError
from petaudio.sources.base import Chunk, Hints, Result, Split
from petaudio.sources.tables.memory import BatchSplit, from_ipc, has_durations, require_distinct
from petaudio.sources.tasks import Workload

_SAMPLE_BYTES = 1 << 26


class DataFrameSource:
    hints, in_files = Hints("a table"), False

    def __init__(self, frame: Any) -> None:
        if frame.isStreaming:
            raise SourceError("a streaming DataFrame has no end to convert to; read the table with spark.read")
        require_distinct(frame.columns)
        # mapInArrow looks columns up by name, and fails on one with a dot. The schema has their real names.
        self._frame = frame.toDF(*(f"c{number}" for number in range(len(frame.columns))))
        self.schema = pa.schema((field.name, arrow_type(field.name, field.dataType)) for field in frame.schema.fields)

    @property
    def rows(self) -> int:
        return sum(self._partition_rows)

    @functools.cached_property
    def _partition_rows(self) -> list[int]:
        numbered = self._frame.select(functions.spark_partition_id().alias("partition"))
        return [row[1] for row in numbered.groupBy("partition").count().collect()]

    def sample(self, rows: int) -> Iterator[Chunk]:
        frame = self._frame
        chosen = [frame.sample(fraction=min(1.0, rows / max(1, self.rows)), seed=0)]
        if has_durations(self.schema):
            chosen.append(frame.orderBy(functions.desc(f"c{self.schema.names.index('duration')}")).limit(1))
        for part in chosen:
            yield from self._collect(part, "a sample of the DataFrame", _SAMPLE_BYTES)

    def process(self, work: Callable[[int, Split], Result], workload: Workload, runner: Any) -> list[Result]:
        """Make a task of each partition; or, where those are too few or too large, of each run of a partition."""
        largest = max(self._partition_rows, default=0) if workload.row_bytes else 0
        if not (largest and (step := workload.partition_rows(self.rows, largest, runner))):
            return list(runner.run_on_partitions(self._frame, _PartitionWork(work, self.schema)))
        runs = -(-largest // step)
        row = f"(id & {(1 << ID_ROW_BITS) - 1})"
        number = f"shiftright(id, {ID_ROW_BITS}) * {runs} + least({row} div {step}, {runs - 1})"
        frame = self._frame.withColumn("id", functions.monotonically_increasing_id())
        frame = frame.withColumn("task", functions.expr(number))
        frame = frame.repartitionByRange(sum(-(-rows // step) for rows in self._partition_rows), "task")
        return list(runner.run_on_runs(frame.sortWithinPartitions("id"), _RunWork(work, self.schema)))

    def to_table(self) -> pa.Table:
        """Collect every row on the driver, for the local engine."""
        return pa.concat_tables([self.schema.empty_table(), *(chunk.table for chunk in self._collect(self._frame, ""))])

    def first_chunks(self, rows: int) -> Iterator[Chunk]:
        return self._collect(self._frame.limit(rows), "the start of the DataFrame", _SAMPLE_BYTES)

    def head(self, rows: int) -> pa.Table:
        """Collect the first rows, or fewer if they are large."""
        return pa.concat_tables([self.schema.empty_table(), *(chunk.table for chunk in self.first_chunks(rows))])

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


@dataclasses.dataclass(frozen=True)
class _RunWork:
    """The work on a run of one partition's rows, which have their id and their task's number as two more columns."""

    work: Callable[[int, Split], Any]
    schema: pa.Schema

    def __call__(self, number: int, batches: Iterator[pa.RecordBatch]) -> Any:
        first = next(batches)
        partition, row = divmod(first.columns[-2][0].as_py(), 1 << ID_ROW_BITS)
        own = (batch.select(range(len(self.schema))) for batch in itertools.chain([first], batches))
        return self.work(number, BatchSplit(f"DataFrame partition {partition}", own, self.schema, row))
