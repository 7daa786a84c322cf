"""Opening what a user passes as a source."""

import os
import sys
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from petaudio.clips.names import is_audio_name
from petaudio.clips.shards import is_tar_name
from petaudio.dataset.dataset import Dataset, stored_of
from petaudio.dataset.opening import open_together
from petaudio.dataset.parquet import plain
from petaudio.dataset.stored import Stored
from petaudio.errors import OptionError, SourceError
from petaudio.sources.base import Runner, Source
from petaudio.sources.formats.folders import audio_table, files_of
from petaudio.sources.formats.parquet import ParquetSource
from petaudio.sources.formats.tables import TableSource, from_pandas
from petaudio.sources.record_files import RecordSource
from petaudio.storage import urls
from petaudio.storage.files import Storage
from petaudio.storage.patterns import expand


def is_spark_frame(source: Any) -> bool:
    """Whether this is a DataFrame of classic Spark or of Spark Connect. Neither is imported."""
    return any(
        kind.__name__ == "DataFrame" and kind.__module__.startswith("pyspark.sql") for kind in type(source).__mro__
    )


def open_source(source: Any, storage: Storage, runner: Runner, *, on_spark: bool, limit: int | None = None) -> Source:
    """Open a table, a dataset or files as a Source. With a `limit`, the source is its first rows."""
    if is_spark_frame(source) and on_spark:
        from petaudio.sources.formats.dataframe import DataFrameSource

        return DataFrameSource(source.limit(limit) if limit else source)
    if isinstance(source, Dataset):
        return ParquetSource(stored_of(source), limit)
    if joined := open_datasets(source, storage):
        return ParquetSource(joined, limit)
    if (table := as_table(source.limit(limit) if limit and is_spark_frame(source) else source)) is not None:
        return TableSource(table.slice(0, limit))
    files = source_files(source, storage)
    if all(map(is_audio_name, files)):
        return TableSource(audio_table(files[:limit]), "the list of audio files")
    if stored := open_parquet_files(files, storage):
        return ParquetSource(stored, limit)
    if len(kinds := {(is_tar_name(url), is_audio_name(url)): url for url in files}) > 1:
        raise SourceError(
            f"the source mixes {' and '.join(list(kinds.values())[:2])}; "
            "give the manifest or the table alone, and its tar files or its folder of audio as audio_root"
        )
    return RecordSource(files, storage, runner, limit)


def as_table(source: Any) -> pa.Table | None:
    """Bring the rows of a Spark, pandas or Arrow table into memory here. None for any other source."""
    if is_spark_frame(source):
        from petaudio.sources.formats.dataframe import DataFrameSource

        return DataFrameSource(source).to_table()
    if isinstance(source, pa.Table | pa.RecordBatch):
        return pa.table(source)
    if "pandas" in sys.modules and isinstance(source, sys.modules["pandas"].DataFrame):
        return from_pandas(source)
    return None


def source_files(source: Any, storage: Storage) -> list[str]:
    """List the files that paths and patterns stand for. A folder of Parquet stands for itself."""
    patterns = (
        [source] if isinstance(source, str | os.PathLike) else list(source) if isinstance(source, Sequence) else []
    )
    if not patterns or not all(isinstance(pattern, str | os.PathLike) for pattern in patterns):
        raise OptionError(
            f"source={source!r:.80} cannot be read; give a path, a pattern, a list of them, "
            "or a Spark, pandas or Arrow table"
        )
    files = []
    for url in expand(patterns, storage):
        # Asking a store about each of 60,000 shards again would take minutes.
        is_folder = not (is_tar_name(url) or is_audio_name(url)) and storage.is_folder(url)
        files += files_of(url, storage) if is_folder else [url]
    return files


def open_parquet_files(files: list[str], storage: Storage) -> Stored | None:
    """Open files or folders as one dataset. None if they are not Parquet."""
    if is_audio_name(files[0]) or not (storage.is_folder(files[0]) or plain.starts_as_parquet(files[0], storage)):
        return None
    return open_together(files, storage)


def open_datasets(source: Any, storage: Storage) -> Stored | None:
    """Open a list that has datasets in it, and perhaps URLs, as one. None for any other source."""
    if not isinstance(source, list | tuple) or not any(isinstance(each, Dataset) for each in source):
        return None
    places = [stored_of(each) if isinstance(each, Dataset) else urls.normalize(each) for each in source]
    return open_together(places, storage)
