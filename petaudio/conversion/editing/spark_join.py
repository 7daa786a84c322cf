"""The join of an update on Spark. Neither the table nor the dataset's keys come to the driver."""

import functools
import itertools
import pickle
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import cloudpickle
import pyarrow as pa
from pyspark.sql import functions

from petaudio.base.units import MIB
from petaudio.conversion.editing.joins import Changes, describe_key, refuse_unmatched
from petaudio.conversion.editing.rewriting import row_files
from petaudio.conversion.spark import frame_of
from petaudio.dataset.stored import Stored
from petaudio.dataset.views.selection import scan
from petaudio.sources.base import Result, Split
from petaudio.sources.tables.memory import from_ipc, to_ipc

_SLICE_BYTES = 8 * MIB
# The number of the task that gets the rows which match none of the dataset's.
_UNMATCHED = -1
_TASKS_PER_CORE = 4


class SparkJoin:
    """A join of an evaluated DataFrame, an Arrow table or stored rows."""

    def __init__(self, base: Stored, table: Any, schema: pa.Schema, keys: Sequence[str], engine: Any) -> None:
        self._url, self._names, self._keys, self._engine = base.url, schema.names, list(keys), engine
        # mapInArrow looks columns up by name, and fails on one with a dot.
        self._plain = [f"c{number}" for number in range(len(schema))]
        given = _as_frame(engine.session, table, schema).toDF(*self._plain)
        rows = _key_frame(engine.session, base, keys)
        # Spark would compare integers with floats as floats. A key that this cast changes is refused with its row.
        condition = [
            functions.expr(f"try_cast(c{schema.names.index(name)} AS {field.dataType.simpleString()}) = {field.name}")
            for name, field in zip(keys, rows.schema, strict=False)
        ]
        number = functions.coalesce(functions.col("file"), functions.lit(_UNMATCHED)).alias("number")
        position = functions.coalesce(functions.col("place"), functions.lit(0)).alias("position")
        self._joined = given.join(rows, condition, "left").select(*self._plain, position, number)

    def run(self, tasks: Mapping[int, Callable[[Changes], Result]]) -> list[Result]:
        """Sort each task in front of its changes, so that it travels only to the executor that runs it."""
        every = {_UNMATCHED: functools.partial(_require_none, self._keys, self._url), **tasks}
        pickled = [(number, -1, cloudpickle.dumps(task)) for number, task in every.items()]
        heads = self._engine.session.createDataFrame(pickled, "number long, position long, task binary")
        frame = self._joined.unionByName(heads, allowMissingColumns=True)
        partitions = min(len(every), _TASKS_PER_CORE * self._engine.cores)
        frame = frame.repartition(partitions, "number").sortWithinPartitions("number", "position")
        frame = frame.select(*self._plain, "position", "task", "number")
        return list(self._engine.run_on_runs(frame, functools.partial(_run_task, self._names))[1:])


def _run_task(names: Sequence[str], number: int, batches: Iterator[pa.RecordBatch]) -> Any:
    head = next(batches)
    task = pickle.loads(head.columns[-2][0].as_py())
    rest = itertools.chain([head.slice(1)], batches)
    return task(pa.Table.from_arrays(batch.columns[:-2], [*names, ""]) for batch in rest if batch.num_rows)


def _require_none(keys: Sequence[str], url: str, unmatched: Changes) -> None:
    if (first := next(unmatched, None)) is not None:
        count = first.num_rows + sum(table.num_rows for table in unmatched)
        refuse_unmatched(describe_key(first.select(keys), 0), count, url)


def _as_frame(session: Any, table: Any, schema: pa.Schema) -> Any:
    if isinstance(table, Stored):
        readers = [functools.partial(scan, file, schema.names) for file in row_files(table).values()]
    elif isinstance(table, pa.Table):
        step = max(1, table.num_rows * _SLICE_BYTES // max(1, table.nbytes))
        slices = (to_ipc(table.slice(start, step)) for start in range(0, table.num_rows, step))
        readers = [functools.partial(_unpacked, content) for content in slices]
    else:
        readers = [functools.partial(_tables_of, split) for split in table.partitions()]
    return frame_of(session, readers, schema)


def _tables_of(split: Split) -> Iterator[pa.Table]:
    return (chunk.table for chunk in split.read())


def _unpacked(content: bytes) -> Iterator[pa.Table]:
    yield from_ipc(content)


def _key_frame(session: Any, base: Stored, keys: Sequence[str]) -> Any:
    """Make a DataFrame of each row's keys, the number of its `file`, and its `place` there."""
    fields = [(f"k{number}", base.index.schema.field(name).type) for number, name in enumerate(keys)]
    schema = pa.schema([*fields, ("file", pa.int64()), ("place", pa.int64())])
    readers = [functools.partial(_keys_of, file, number, keys) for number, file in row_files(base).items()]
    return frame_of(session, readers, schema)


def _keys_of(file: Stored, number: int, keys: Sequence[str]) -> Iterator[pa.Table]:
    first = 0
    for table in scan(file, keys):
        places = pa.array(range(first, first + table.num_rows), pa.int64())
        yield table.append_column("file", pa.repeat(number, table.num_rows)).append_column("place", places)
        first += table.num_rows
