"""Applying a transform to a Spark DataFrame, lazily and on the executors."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import cloudpickle
import pyarrow as pa
from pyspark.sql import functions

from petaudio.base.messages import logger
from petaudio.base.spark import make_unpickler, spark_schema
from petaudio.conversion.applying.applier import Applier
from petaudio.errors import TransformError


@dataclass(frozen=True)
class _Work:
    """The work on a batch that has the columns of `read`, and then each row's key."""

    applier: Applier
    read: pa.Schema
    schema: pa.Schema
    handed: pa.Schema
    skips: bool

    def __call__(self, batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
        table = pa.Table.from_arrays(batch.columns[:-1], self.read.names).cast(self.read)
        for made in self.applier.tables(table, batch.columns[-1].to_numpy(), self.schema, self._on_failure):
            yield from made.cast(self.handed).to_batches()

    def _on_failure(self, message: str, error: Exception) -> None:
        if not self.skips:
            raise TransformError(f"{message}. on_error='skip' would leave such rows out") from error
        logger.warning("left out %s", message)


def apply_to_frame(frame: Any, read: pa.Schema, applier: Applier, schema: pa.Schema, *, skips: bool) -> Any:
    """Make the DataFrame of a transform's outputs. Only the columns of `read` are sent to Python."""
    spark_types, handed = spark_schema(schema)
    task, unpickled = cloudpickle.dumps(_Work(applier, read, schema, handed, skips)), make_unpickler()

    def transform(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        work = unpickled(task)
        for batch in batches:
            yield from work(batch)

    # mapInArrow looks columns up by name, and fails on one with a dot.
    plain = [f"c{number}" for number in range(len(frame.columns))]
    chosen = [plain[frame.columns.index(name)] for name in read.names]
    keyed = frame.toDF(*plain).select(*chosen, functions.monotonically_increasing_id().alias("key"))
    return keyed.mapInArrow(transform, spark_types)
