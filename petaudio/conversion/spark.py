"""The Spark engine. It uses the DataFrame API alone, and never configures or stops a session."""

import os
import pickle
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import pyarrow as pa
from pyspark.sql import SparkSession

from petaudio.base.version import __version__
from petaudio.errors import ConversionError, StorageError
from petaudio.sources.base import Result

_OUTCOME = "number long, outcome binary"


def active_session() -> Any:
    try:
        return SparkSession.active()
    except Exception:  # Spark's class for "there is none" differs between versions.
        return None


def new_session() -> Any:
    if "PYSPARK_GATEWAY_PORT" not in os.environ:  # Not under spark-submit, which makes this choice itself.
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    try:
        return SparkSession.builder.appName("petaudio").getOrCreate()
    except Exception as error:
        raise ConversionError(f"Spark did not start ({error}); install Java 17, or use engine='local'") from error


class SparkEngine:
    """An engine on Spark's executors. It pickles only petaudio's own tasks and statistics, nothing read from data."""

    name = "spark"

    def __init__(self, session: Any) -> None:
        self._session = session

    def run(self, tasks: Sequence[Callable[[], Result]]) -> list[Result]:
        if not tasks:
            return []
        call = _make_caller()

        def run_tasks(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            for batch in batches:
                for row in batch.to_pylist():
                    yield call(row["number"], row["task"])

        rows = [(number, pickle.dumps(task)) for number, task in enumerate(tasks)]
        frame = self._session.createDataFrame(rows, "number long, task binary")
        frame = frame.repartition(len(tasks)) if len(tasks) > 1 else frame.coalesce(1)
        return _results(frame.mapInArrow(run_tasks, _OUTCOME))

    def run_on_partitions(self, frame: Any, work: Callable[[int, Iterator[pa.RecordBatch]], Result]) -> list[Result]:
        call, task = _make_caller(), pickle.dumps(work)

        def run_partition(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            from pyspark import TaskContext

            number = TaskContext.get().partitionId()  # type: ignore[union-attr]
            outcome = call(number, task, number, batches)
            for _ in batches:  # Spark can stall on a worker that leaves its input unread.
                pass
            yield outcome

        return _results(frame.mapInArrow(run_partition, _OUTCOME))


def _make_caller() -> Callable[..., pa.RecordBatch]:
    """Make the function that runs a task. Being nested, it travels by value, and can report a missing petaudio."""
    wanted = __version__

    def call(number: int, task: bytes, *arguments: Any) -> pa.RecordBatch:
        try:
            import importlib

            petaudio = importlib.import_module("petaudio")
            found = getattr(petaudio, "__version__", "an unknown version")
        except ImportError as error:
            found = f"none ({error})"
        outcome: tuple[str, Any]
        if found != wanted:
            outcome = ("setup", f"the driver has petaudio {wanted}, and the executors' {sys.executable} has {found}")
        else:
            try:
                outcome = ("result", pickle.loads(task)(*arguments))
            except petaudio.PetaudioError as error:  # Raised, Spark would retry it and bury it in a Java trace.
                outcome = ("error", error)
        return pa.RecordBatch.from_pydict({"number": [number], "outcome": [pickle.dumps(outcome)]})

    return call


def _results(outcomes: Any) -> list[Any]:
    results = []
    for row in sorted(outcomes.collect(), key=lambda row: row.number):
        kind, value = pickle.loads(row.outcome)
        if kind == "setup":
            raise ConversionError(
                f"{value}; install the same petaudio on every node (on Databricks, with %pip or as a cluster "
                "library), or point PYSPARK_PYTHON at a Python that has it"
            )
        if kind == "error" and isinstance(value, StorageError):
            raise StorageError(f"on a Spark executor: {value}; every node must reach this path, or use engine='local'")
        if kind == "error":
            raise value
        results.append(value)
    return results
