"""A dataset's committed rows as a pandas or a Spark DataFrame, with their audio and a note of where they are from."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import cloudpickle
import numpy as np
import pyarrow as pa

from petaudio.base import arrow
from petaudio.base.units import MIB
from petaudio.dataset.columns import (
    AUDIO_TYPES,
    CHECKSUM,
    ENCODED,
    POINTER_COLUMNS,
    SIZE_BYTES,
    TAR,
    pointer_prefixes,
    public_schema,
)
from petaudio.dataset.parquet.reader import RowReader
from petaudio.dataset.stored import Stored
from petaudio.dataset.stored_audio import read_clips
from petaudio.dataset.views.selection import run_of_rows, scan
from petaudio.errors import OptionError
from petaudio.storage.files import Storage

_PARTITIONS = 64
_PARTITION_BYTES = (MIB, 128 * MIB)
_CLIP_STEP_BYTES = 16 * MIB
_CLIP_COLUMNS = (*POINTER_COLUMNS, CHECKSUM)


def to_pandas(stored: Stored, columns: Sequence[str]) -> Any:
    schema = public_schema(stored.index.schema)
    empty = pa.schema(schema.field(name) for name in columns).empty_table()
    frame = arrow.to_pandas(pa.concat_tables([empty, *scan(stored, columns)]))
    frame.attrs.update(_origin(stored))
    return frame


def to_spark(stored: Stored, columns: Sequence[str]) -> Any:
    """Make a lazy DataFrame, which petaudio reads on the executors, so that it follows files that an edit moves.

    Stored audio is read by a function of the pointers. Spark calls that only for the rows and columns that are used.
    """
    try:
        from petaudio.base import spark
    except ImportError as error:
        raise OptionError(f"to_spark needs pyspark ({error}); install the extra [spark]") from error

    file_schema = RowReader(stored, columns).file_schema
    rows = _file_rows(spark, stored, file_schema)
    found = {name: rows[f"c{number}"] for number, name in enumerate(file_schema.names)}
    for prefix in pointer_prefixes(stored.index.schema.names):
        if (name := prefix + ENCODED) in columns:
            pointers = {each: found[prefix + each] for each in _CLIP_COLUMNS}
            clips = spark.binary_column(_clip_function(spark.make_unpickler(), stored), pointers)
            # A format 1 dataset that was opened with this one has its clips in its rows.
            found[name] = spark.first_set(found[name], clips) if name in found else clips
    return rows.select([found[name].alias(name, metadata=_origin(stored)) for name in columns])


def _origin(stored: Stored) -> dict[str, Any]:
    """Make the note by which a conversion knows a table for a version of the dataset that it is to replace."""
    if not stored.index.written_to or stored.index.version is None:
        return {}
    return {"petaudio": {"path": stored.url, "version": stored.index.version}}


def _file_rows(spark: Any, stored: Stored, file_schema: pa.Schema) -> Any:
    """Make a DataFrame of some columns of the files. They are named by number, since Spark parses a name."""
    session = spark.active_session() or spark.new_session()
    schema, handed = spark.spark_schema(file_schema)
    schema = type(schema)([type(each)(f"c{number}", each.dataType) for number, each in enumerate(schema)])
    if not stored.rows:
        return session.createDataFrame([], schema)
    unpickled, names = spark.make_unpickler(), schema.names

    def read(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for task in (task for batch in batches for task in batch["task"].to_pylist()):
            for table in unpickled(task)():
                yield from table.cast(handed).rename_columns(names).to_batches()

    # A partition's size counts the audio that its pointers lead to.
    counted = {name.replace(TAR, ENCODED) for name in file_schema.names}
    size = sum(stored.index.column_bytes.get(name, 0) for name in counted)
    wanted = min(max(size // _PARTITIONS, _PARTITION_BYTES[0]), _PARTITION_BYTES[1])
    step = max(1, stored.rows * wanted // max(1, size))
    runs = (run_of_rows(stored, start, min(stored.rows, start + step)) for start in range(0, stored.rows, step))
    tasks = [functools.partial(scan, own, file_schema.names, start, stop) for own, start, stop in runs]
    return spark.task_frame(session, tasks).mapInArrow(read, schema)


def _clip_function(unpickled: Callable[[bytes], Any], stored: Stored) -> Any:
    """Make the function from pointers to clips, with the annotations by which Spark knows its kind."""
    import pandas as pd

    task = cloudpickle.dumps(functools.partial(_clips_in_steps, stored.url, stored.storage))

    def read(frames: Iterator[pd.DataFrame]) -> Iterator[pd.Series]:
        for frame in frames:
            for clips in unpickled(task)(frame):
                yield pd.Series(clips, dtype=object)

    return read


def _clips_in_steps(url: str, storage: Storage, pointers: Any) -> Iterator[list[bytes | None]]:
    """Read the clips of a pandas frame of pointers a few at a time, since Spark hands over thousands at once."""
    schema = pa.schema((name, AUDIO_TYPES[name]) for name in _CLIP_COLUMNS)
    table = pa.Table.from_pandas(pointers, schema, preserve_index=False)
    steps = np.cumsum(table[SIZE_BYTES].fill_null(0).to_numpy()) // _CLIP_STEP_BYTES
    starts = np.flatnonzero(np.diff(steps, prepend=-1)).tolist()
    for start, stop in itertools.pairwise([*starts, table.num_rows]):
        yield read_clips(table[start:stop], "", storage, lambda _: f"a row of {url}").to_pylist()
