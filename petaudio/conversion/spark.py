"""The Spark engine."""

import contextlib
import functools
import itertools
import pickle
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import cloudpickle
import pyarrow as pa
from pyspark.sql import functions

from petaudio.base.spark import ID_ROW_BITS, described, make_unpickler, spark_schema, task_frame
from petaudio.conversion.editing.values import fitted_column
from petaudio.errors import ConversionError, StorageError
from petaudio.sources.base import Result

_OUTCOME = "number long, outcome binary"


class SparkEngine:
    """An engine on Spark's executors. It pickles only petaudio's own tasks and statistics, nothing read from data."""

    name = "spark"

    def __init__(self, session: Any) -> None:
        self.session = session

    @functools.cached_property
    def cores(self) -> int:
        """The cluster's cores. Connect does not tell them, but Spark makes a partition of a range for each."""
        numbers = self.session.range(1 << 16).select(functions.spark_partition_id().alias("partition"))
        return int(numbers.agg(functions.max("partition")).first()[0]) + 1

    def doing(self, description: str) -> contextlib.AbstractContextManager[None]:
        return described(self.session, f"petaudio: {description}")

    def run(self, tasks: Sequence[Callable[[], Result]]) -> list[Result]:
        if not tasks:
            return []
        call = _make_caller()

        def run_tasks(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            for batch in batches:
                for row in batch.to_pylist():
                    yield call(row["number"], row["task"])

        return _results(task_frame(self.session, tasks).mapInArrow(run_tasks, _OUTCOME))

    def run_on_partitions(self, frame: Any, work: Callable[[int, Iterator[pa.RecordBatch]], Result]) -> list[Result]:
        """Call `work` with a number and the rows of each partition that has any. The numbers rise with the rows."""
        call, task = _make_caller(), cloudpickle.dumps(work)

        def run_partition(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            if (first := next((batch for batch in batches if batch.num_rows), None)) is None:
                return
            # This is the partition's own number. Were the ids made before the rows are dealt out, it would be the
            # place of its first row, and so still unlike any other's.
            number = sum(divmod(first.columns[-1][0].as_py(), 1 << ID_ROW_BITS))
            own = (batch.select(range(batch.num_columns - 1)) for batch in itertools.chain([first], batches))
            outcome = call(number, task, number, own)
            for _ in batches:  # Spark can stall on a worker that leaves its input unread.
                pass
            yield outcome

        # Databricks supports TaskContext only from Runtime 16.3, and not in mapInArrow. A sample of everything keeps
        # Spark from numbering a local table's rows on the driver, where all are in partition 0.
        numbered = frame.sample(fraction=1.0, seed=0).withColumn("id", functions.monotonically_increasing_id())
        return _results(numbered.mapInArrow(run_partition, _OUTCOME))

    def run_on_runs(self, frame: Any, work: Callable[[int, Iterator[pa.RecordBatch]], Result]) -> list[Result]:
        """Call `work` with the number and the rows of each run of rows that have one number in their last column."""
        call, task = _make_caller(), cloudpickle.dumps(work)

        def run_runs(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            def runs() -> Iterator[tuple[int, pa.RecordBatch]]:
                for batch in batches:
                    start = 0
                    for number, rows in itertools.groupby(batch.columns[-1].to_pylist()):
                        yield number, batch.slice(start, count := len(list(rows)))
                        start += count

            for number, own in itertools.groupby(runs(), lambda run: run[0]):
                yield call(number, task, number, (batch for _, batch in own))

        return _results(frame.mapInArrow(run_runs, _OUTCOME))


def frame_of(session: Any, readers: Sequence[Callable[[], Iterator[pa.Table]]], schema: pa.Schema) -> Any:
    """Make a lazy DataFrame of what some functions yield on the executors."""
    spark_types, handed = spark_schema(schema)
    if not readers:
        return session.createDataFrame([], spark_types)
    unpickled = make_unpickler()

    def read(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            for task in batch["task"].to_pylist():
                yield from unpickled(task)()

    tasks = [functools.partial(_handed_over, reader, handed) for reader in readers]
    return task_frame(session, tasks).mapInArrow(read, spark_types)


def _handed_over(reader: Callable[[], Iterator[pa.Table]], schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    for table in reader():
        columns = [fitted_column(column, field) for column, field in zip(table.columns, schema, strict=True)]
        yield from pa.Table.from_arrays(columns, schema=schema).to_batches()


def _make_caller() -> Callable[..., pa.RecordBatch]:
    """Make the function that runs a task. Being nested, it travels by value, and can report a missing petaudio."""
    unpickled = make_unpickler()

    def call(number: int, task: bytes, *arguments: Any) -> pa.RecordBatch:
        outcome: tuple[str, Any]
        try:
            function = unpickled(task)
        except ImportError as error:
            outcome = ("setup", str(error))
        else:
            from petaudio.errors import PetaudioError

            try:
                outcome = ("result", function(*arguments))
            except PetaudioError as error:  # Raised, Spark would retry it and bury it in a Java trace.
                outcome = ("error", error)
        return pa.RecordBatch.from_pydict({"number": [number], "outcome": [pickle.dumps(outcome)]})

    return call


def _results(outcomes: Any) -> list[Any]:
    results = []
    for row in sorted(outcomes.collect(), key=lambda row: row.number):
        kind, value = pickle.loads(row.outcome)
        if kind == "setup":
            raise ConversionError(value)
        if kind == "error" and isinstance(value, StorageError):
            remedy = "If only the driver can do that, give every node the same files and access, or use engine='local'"
            raise StorageError(f"on a Spark executor: {value}. {remedy}")
        if kind == "error":
            raise value
        results.append(value)
    return results
