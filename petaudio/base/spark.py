"""What every user of Spark here needs: a session, tasks that each have a partition, and types.

Only the DataFrame API is relied on, and no session is ever configured or stopped.
"""

import contextlib
import os
import re
import shutil
import sys
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import cloudpickle
import pyarrow as pa
from pyspark.sql import SparkSession, functions, types

from petaudio.base.version import __version__
from petaudio.errors import ConversionError, SourceError

# Spark's increasing ids have the partition above this many bits of the row.
ID_ROW_BITS = 33
_DESCRIPTION = "spark.job.description"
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
# Arrow's types that Spark lacks, and the ones that hold their values.
_WIDER = {
    pa.uint8(): pa.int16(),
    pa.uint16(): pa.int32(),
    pa.uint32(): pa.int64(),
    pa.uint64(): pa.decimal128(20, 0),
    pa.float16(): pa.float32(),
    pa.large_string(): pa.string(),
    pa.large_binary(): pa.binary(),
    pa.null(): pa.string(),
    pa.date64(): pa.date32(),
}
_CHEAP_LIMITS: weakref.WeakKeyDictionary[Any, Callable[[int], Any]] = weakref.WeakKeyDictionary()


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
        if shutil.which("java", path=f"{home}/bin" if (home := os.environ.get("JAVA_HOME")) else None):
            remedy = "its own messages above say why. Check that Java is version 17 or 21, or start a session yourself"
        else:
            remedy = "JAVA_HOME has no bin/java, so correct it" if home else "install Java 17"
        raise ConversionError(
            f"Spark did not start ({error}); {remedy}. With engine='local', convert needs no Spark"
        ) from error


@contextlib.contextmanager
def described(session: Any, description: str) -> Iterator[None]:
    """Name this thread's jobs in Spark's UI. Connect has no descriptions, so there they get a tag."""
    with contextlib.ExitStack() as stack:
        try:
            context = session.sparkContext
            stack.callback(context.setLocalProperty, _DESCRIPTION, context.getLocalProperty(_DESCRIPTION))
            context.setJobDescription(description)
        except Exception:  # Connect and shared clusters refuse the context, each with an error of its own.
            with contextlib.suppress(Exception):
                session.addTag(tag := re.sub(r"[^\w./:-]+", "_", description))
                stack.callback(session.removeTag, tag)
        yield


def task_frame(session: Any, tasks: Sequence[Any]) -> Any:
    """Make a DataFrame of each task's `number` and its pickled self, one to a partition.

    Round-robin would start afresh in each input partition, and so leave some empty. Ranges are exact here, since
    Spark's sample for them has every row.
    """
    rows = [(number, cloudpickle.dumps(task)) for number, task in enumerate(tasks)]
    frame = session.createDataFrame(rows, "number long, task binary")
    return frame.repartitionByRange(len(rows), "number") if len(rows) > 1 else frame.coalesce(1)


def with_cheap_limit(frame: Any, first_rows: Callable[[int], Any]) -> Any:
    """Note how to make just a DataFrame's first rows. Spark's own limit comes after mapInArrow has done its work."""
    _CHEAP_LIMITS[frame] = first_rows
    return frame


def limited(frame: Any, rows: int) -> Any:
    return _CHEAP_LIMITS.get(frame, frame.limit)(rows)


def binary_column(function: Any, columns: Mapping[str, Any]) -> Any:
    """Make a column by a function from an iterator of pandas frames, with these columns, to one of series of bytes."""
    arguments = functions.struct(*(column.alias(name) for name, column in columns.items()))
    return functions.pandas_udf(function, "binary")(arguments)  # type: ignore[call-overload]


def first_set(*columns: Any) -> Any:
    return functions.coalesce(*columns)


def make_unpickler() -> Callable[[bytes], Any]:
    """Make the function that unpickles a task on an executor, or raises ImportError if petaudio differs there.

    Being nested, it travels by value, and so can report that petaudio is missing.
    """
    wanted = __version__

    def unpickled(task: bytes) -> Any:
        import importlib
        import pickle

        try:
            found = getattr(importlib.import_module("petaudio"), "__version__", "an unknown version")
        except ImportError as error:
            found = f"none ({error})"
        if found != wanted:
            raise ImportError(
                f"the driver has petaudio {wanted}, and the executors' {sys.executable} has {found}; install the "
                "same petaudio on every node (on Databricks, with %pip or as a cluster library), or point "
                "PYSPARK_PYTHON at a Python that has it"
            )
        return pickle.loads(task)

    return unpickled


def arrow_type(column: str, kind: Any) -> pa.DataType:
    """Convert a Spark type to Arrow's. Spark's own functions for this are private, and change between versions."""
    if isinstance(kind, types.UserDefinedType):
        return arrow_type(column, kind.sqlType())
    if isinstance(kind, types.ArrayType):
        return pa.list_(arrow_type(column, kind.elementType))
    if isinstance(kind, types.MapType):
        return pa.map_(arrow_type(column, kind.keyType), arrow_type(column, kind.valueType))
    if isinstance(kind, types.StructType) and kind.fields:
        return pa.struct([(field.name, arrow_type(column, field.dataType)) for field in kind.fields])
    if isinstance(kind, types.DecimalType):
        return pa.decimal128(kind.precision, kind.scale)
    if (name := type(kind).__name__) in _SCALARS:
        return _SCALARS[name]
    raise SourceError(f"column {column!r} holds {kind.simpleString()}, which cannot be stored; cast or drop it")


def spark_schema(schema: pa.Schema) -> tuple[Any, pa.Schema]:
    """Give the Spark schema that holds an Arrow schema's values, and the Arrow schema to hand them over in."""
    fields = [types.StructField(field.name, _spark_type(field.name, field.type)) for field in schema]
    return types.StructType(fields), pa.schema((each.name, arrow_type(each.name, each.dataType)) for each in fields)


def _spark_type(column: str, kind: pa.DataType) -> Any:
    kind = _WIDER.get(kind, kind)
    if pa.types.is_map(kind):
        return types.MapType(_spark_type(column, kind.key_type), _spark_type(column, kind.item_type))
    if pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind):
        return types.ArrayType(_spark_type(column, kind.value_type))
    if pa.types.is_struct(kind):
        return types.StructType([types.StructField(each.name, _spark_type(column, each.type)) for each in kind])
    if pa.types.is_decimal128(kind):
        return types.DecimalType(kind.precision, kind.scale)
    if pa.types.is_timestamp(kind):
        kind = pa.timestamp("us", kind.tz and "UTC")
    elif pa.types.is_duration(kind):
        kind = pa.duration("us")
    if name := next((name for name, arrow in _SCALARS.items() if arrow == kind), None):
        return getattr(types, name)()
    raise SourceError(f"column {column!r} holds {kind}, for which Spark has no type; cast it, or leave it out")
