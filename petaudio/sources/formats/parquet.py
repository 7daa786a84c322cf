"""Parquet files and folders, Delta tables, and petaudio's own datasets."""

from petaudio.dataset.opening import open_together
from petaudio.dataset.parquet import plain
from petaudio.sources.base import Source
from petaudio.sources.given import Given, Reading
from petaudio.sources.tables.parquet import ParquetSource


def recognise(given: Given) -> list[str]:
    first, storage = given.files[0], given.storage
    return given.files if first in given.folders or plain.starts_as_parquet(first, storage) else []


def rows(files: list[str], given: Given, reading: Reading) -> Source:
    return ParquetSource(open_together(files, given.storage), reading.limit)
