"""A dataset's committed rows as a Spark DataFrame."""

from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from petaudio.base.spark import active_session, make_unpickler, new_session, spark_schema, task_frame
from petaudio.base.units import MIB
from petaudio.dataset.columns import RANGE_COLUMNS
from petaudio.dataset.stored import Stored
from petaudio.dataset.views.selection import run_of_rows, scan
from petaudio.storage import urls

_PARTITIONS = 64
_PARTITION_BYTES = (MIB, 128 * MIB)


def to_spark(stored: Stored, columns: Sequence[str]) -> Any:
    """Make a lazy DataFrame. Spark reads the files itself where they hold just these rows, and petaudio otherwise."""
    session, index = active_session() or new_session(), stored.index
    schema, handed = spark_schema(pa.schema(index.schema.field(name) for name in columns))
    if not stored.rows:
        return session.createDataFrame([], schema)
    same_types = all(index.schema.field(field.name).type == field.type for field in handed)
    if index.written_to and urls.is_local(stored.url) and not stored.is_view and same_types:
        paths = (urls.for_spark(stored.part_url(number)) for number in range(len(index.parts)))
        frame = session.read.schema(schema).parquet(*paths)
        return frame.fillna(0, ranges) if (ranges := [name for name in columns if name in RANGE_COLUMNS]) else frame
    unpickled = make_unpickler()

    def read(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for task in (task for batch in batches for task in batch["task"].to_pylist()):
            for table in unpickled(task).tables():
                yield from table.cast(handed).to_batches()

    size = sum(index.column_bytes.get(name, 0) for name in columns)
    wanted = min(max(size // _PARTITIONS, _PARTITION_BYTES[0]), _PARTITION_BYTES[1])
    step = max(1, stored.rows * wanted // max(1, size))
    runs = (run_of_rows(stored, start, min(stored.rows, start + step)) for start in range(0, stored.rows, step))
    return task_frame(session, [_Read(*run, columns) for run in runs]).mapInArrow(read, schema)


class _Read:
    def __init__(self, stored: Stored, start: int, stop: int, columns: Sequence[str]) -> None:
        self._arguments = stored, columns, start, stop

    def tables(self) -> Iterator[pa.Table]:
        return scan(*self._arguments)
