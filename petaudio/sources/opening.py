"""Opening what a user passes as a source."""

import dataclasses
import sys
from typing import Any

import pyarrow as pa

from petaudio.dataset.dataset import BaseDataset, stored_of
from petaudio.dataset.opening import open_together
from petaudio.dataset.stored import Stored
from petaudio.errors import OptionError
from petaudio.sources.base import Source
from petaudio.sources.formats import Recognised, audio_folder, find_format, parquet, plain_records
from petaudio.sources.given import Given, Reading
from petaudio.sources.tables.memory import TableSource, from_pandas
from petaudio.sources.tables.parquet import ParquetSource
from petaudio.storage import urls
from petaudio.storage.files import Storage

_NO_NAMES = "column_names is for lists with no header, and this source is not one; leave it out"
# So few rows would all come to the driver anyway, as the sample.
_TRIAL_ROWS = 128


def is_spark_frame(source: Any) -> bool:
    """Whether this is a DataFrame of classic Spark or of Spark Connect. Neither is imported."""
    return any(
        kind.__name__ == "DataFrame" and kind.__module__.startswith("pyspark.sql") for kind in type(source).__mro__
    )


def open_source(source: Any, storage: Storage, reading: Reading, *, on_spark: bool) -> Source:
    """Open a table, a dataset or files as a Source, with what the user has said of its meaning."""
    opened = _open_table(source, storage, reading.limit, on_spark=on_spark)
    if opened and reading.column_names:
        raise OptionError(_NO_NAMES)
    opened = opened or _open_files(Given(source, storage), reading)
    opened.hints = dataclasses.replace(opened.hints, meaning=reading.meaning.or_else(opened.hints.meaning))
    return opened


def _open_files(given: Given, reading: Reading) -> Source:
    found = find_format(given)
    if not reading.column_names:
        return found.open(reading)
    if found.format in (parquet, audio_folder):
        raise OptionError(_NO_NAMES)
    return Recognised(given, plain_records, given.files).open(reading)


def _open_table(source: Any, storage: Storage, limit: int | None, *, on_spark: bool) -> Source | None:
    if is_spark_frame(source):
        from petaudio.base.spark import limited
        from petaudio.sources.tables.dataframe import DataFrameSource

        frame = DataFrameSource(limited(source, limit) if limit else source)
        if limit and limit <= _TRIAL_ROWS:
            return TableSource(frame.first_rows(limit))
        return frame if on_spark else TableSource(frame.to_table())
    if stored := stored_of(source) if isinstance(source, BaseDataset) else open_datasets(source, storage):
        return ParquetSource(stored, limit)
    table = as_table(source)
    return None if table is None else TableSource(table.slice(0, limit))


def as_table(source: Any) -> pa.Table | None:
    """Bring the rows of a Spark, pandas or Arrow table into memory here. None for any other source."""
    if is_spark_frame(source):
        from petaudio.sources.tables.dataframe import DataFrameSource

        return DataFrameSource(source).to_table()
    if isinstance(source, pa.Table | pa.RecordBatch):
        return pa.table(source)
    if "pandas" in sys.modules and isinstance(source, sys.modules["pandas"].DataFrame):
        return from_pandas(source)
    return None


def open_datasets(source: Any, storage: Storage) -> Stored | None:
    """Open a list that has datasets in it, and perhaps URLs, as one. None for any other source."""
    if not isinstance(source, list | tuple) or not any(isinstance(each, BaseDataset) for each in source):
        return None
    places = [stored_of(each) if isinstance(each, BaseDataset) else urls.normalize(each) for each in source]
    return open_together(places, storage)
