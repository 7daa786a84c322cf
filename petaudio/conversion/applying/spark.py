"""Applying a transform to a Spark DataFrame or to a dataset, lazily and on the executors."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import cloudpickle
import pyarrow as pa
from pyspark.sql import functions, types

from petaudio.base.messages import logger
from petaudio.base.spark import arrow_type, limited, make_unpickler, spark_schema, with_cheap_limit
from petaudio.conversion.applying.applier import Applier, refuse_row
from petaudio.conversion.applying.stored import StoredWork
from petaudio.conversion.spark import frame_of
from petaudio.errors import SourceError
from petaudio.sources.tasks import Workload


@dataclass(frozen=True)
class _Work:
    """The work on a batch that has the columns of `read`, then those that are `carried`, and then each row's key.

    The carried ones take the place of their outputs as Spark handed them over.
    """

    applier: Applier
    read: pa.Schema
    carried: list[str]
    schema: pa.Schema
    handed: pa.Schema
    skips: bool

    def __call__(self, batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
        table = pa.Table.from_arrays(batch.columns[: len(self.read)], self.read.names).cast(self.read)
        carried = dict(zip(self.carried, batch.columns[len(self.read) : -1], strict=True))
        keys = batch.columns[-1].to_numpy()
        for made, positions in self.applier.placed_tables(table, keys, self.schema, _on_failure(self.skips)):
            columns = [
                carried[each.name].take(positions) if each.name in carried else made[each.name].cast(each.type)
                for each in self.handed
            ]
            yield from pa.table(columns, self.handed.names).to_batches()


def readable(frame: Any) -> Any:
    """Give a DataFrame with text in place of the columns that have no type in Arrow, such as variants."""
    plain = _plainly_named(frame)
    columns = []
    for field, name in zip(frame.schema.fields, plain.columns, strict=True):
        try:
            arrow_type(field.name, field.dataType)
            columns.append(plain[name])
        except SourceError:
            columns.append(plain[name].cast("string"))
    return plain.select(columns).toDF(*frame.columns)


def apply_to_frame(frame: Any, read: pa.Schema, applier: Applier, schema: pa.Schema, *, skips: bool) -> Any:
    """Make the DataFrame of a transform's outputs. Only the columns of `read` are sent to Python."""
    spark_types, handed = spark_schema(schema)
    own = {field.name: field.dataType for field in frame.schema.fields}
    carried = [name for name in schema.names if name in own and applier.passes(name) and _is_special(name, own[name])]
    fields = [types.StructField(each.name, own[each.name]) if each.name in carried else each for each in spark_types]
    task = cloudpickle.dumps(_Work(applier, read, carried, schema, handed, skips))
    unpickled = make_unpickler()

    def transform(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        work = unpickled(task)
        for batch in batches:
            yield from work(batch)

    def applied(rows: Any) -> Any:
        plain = _plainly_named(rows)
        columns = dict(zip(rows.columns, plain.columns, strict=True))
        texts = {field.name for field in read if field.type == pa.string()}
        chosen = [plain[columns[name]].cast("string") if name in texts else plain[columns[name]] for name in read.names]
        chosen += [plain[columns[name]] for name in carried]
        keyed = _plainly_named(plain.select(*chosen, functions.monotonically_increasing_id()))
        return keyed.mapInArrow(transform, types.StructType(fields))

    if skips or applier.transform.drops_rows:
        return applied(frame)
    return with_cheap_limit(applied(frame), lambda rows: applied(limited(frame, rows)))


def apply_to_dataset(work: StoredWork, engine: Any, *, skips: bool) -> Any:
    """Make the DataFrame of a transform's outputs, with a partition for each run of a dataset's rows."""
    stored = work.stored
    seconds = stored.index.audio.seconds / max(1, stored.rows) if stored.index.audio else 0.0

    def applied(rows: int) -> Any:
        readers = [
            work.task(start, stop, _on_failure(skips))
            for start, stop in Workload(1, True, seconds).runs(min(rows, stored.rows), engine)
        ]
        return frame_of(engine.session, readers, work.schema)

    if skips or work.applier.transform.drops_rows:
        return applied(stored.rows)
    return with_cheap_limit(applied(stored.rows), applied)


def _plainly_named(frame: Any) -> Any:
    """Name the columns by number. mapInArrow looks them up by name, and fails on one with a dot."""
    return frame.toDF(*(f"c{number}" for number in range(len(frame.columns))))


def _is_special(name: str, kind: Any) -> bool:
    """Whether a column would come back from Arrow as another type, as a vector does."""
    try:
        (back,) = spark_schema(pa.schema([(name, arrow_type(name, kind))]))[0]
    except SourceError:
        return True
    return bool(back.dataType.simpleString() != kind.simpleString())


def _on_failure(skips: bool) -> Any:
    return _log_row if skips else refuse_row


def _log_row(message: str, error: Exception) -> None:
    logger.warning("left out %s", message)
