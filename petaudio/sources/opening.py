"""From what a user passes as a source to a Source."""

import os
import sys
from typing import Any

import pyarrow as pa

from petaudio.errors import OptionError, SourceError
from petaudio.sources.base import Runner, Source
from petaudio.sources.json_files import JsonSource
from petaudio.sources.tables import TableSource, from_pandas
from petaudio.storage import urls
from petaudio.storage.files import Storage
from petaudio.storage.patterns import expand


def is_spark_frame(source: Any) -> bool:
    """True on classic Spark and on Spark Connect, without importing either."""
    return any(
        kind.__name__ == "DataFrame" and kind.__module__.startswith("pyspark.sql") for kind in type(source).__mro__
    )


def open_source(source: Any, storage: Storage, runner: Runner, *, on_spark: bool) -> Source:
    if is_spark_frame(source):
        from petaudio.sources.dataframe import DataFrameSource

        frame = DataFrameSource(source)
        return frame if on_spark else TableSource(frame.to_table())
    if isinstance(source, pa.Table | pa.RecordBatch):
        return TableSource(pa.table(source))
    if "pandas" in sys.modules and isinstance(source, sys.modules["pandas"].DataFrame):
        return TableSource(from_pandas(source))
    patterns = source if isinstance(source, list | tuple) else [source]
    if not patterns or not all(isinstance(pattern, str | os.PathLike) for pattern in patterns):
        raise OptionError(
            f"source={source!r:.80} cannot be read; give a path, a pattern, a list of them, "
            "or a Spark, pandas or Arrow table"
        )
    files = [_file_of(url, storage) for pattern in patterns for url in expand(urls.normalize(pattern), storage)]
    return JsonSource(files, storage, runner)


def _file_of(url: str, storage: Storage) -> str:
    if not storage.is_folder(url):
        return url
    if storage.is_file(examples := urls.join(url, "examples.json")):
        return examples
    raise SourceError(f"source {url} is a folder with no examples.json; name the files in it, as in {url}/*.json")
