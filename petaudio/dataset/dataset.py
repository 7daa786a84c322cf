"""A dataset as users see it, and how one is opened."""

import bisect
import itertools
import posixpath
from collections.abc import Sequence
from typing import TYPE_CHECKING

import pyarrow as pa

from petaudio.dataset import folder, plain, rejects
from petaudio.dataset.index import Index
from petaudio.dataset.parquet import open_parquet, reading
from petaudio.dataset.summary import summary_lines
from petaudio.display import as_html, as_text
from petaudio.errors import DatasetError
from petaudio.storage import urls
from petaudio.storage.files import Storage

if TYPE_CHECKING:
    import pandas as pd


class Stored:
    """A folder and its index: the dataset as the rest of the package sees it."""

    def __init__(self, url: str, index: Index, storage: Storage) -> None:
        self.url, self.index, self.storage = url, index, storage
        self.part_starts = [0, *itertools.accumulate(part.rows for part in index.parts)]
        self.rows = self.part_starts[-1]

    def part_url(self, number: int) -> str:
        return urls.join(self.url, self.index.parts[number].name)

    def find(self, row: int) -> tuple[int, int]:
        """The number of the file that holds `row`, and its position in that file."""
        number = bisect.bisect_right(self.part_starts, row) - 1
        return number, row - self.part_starts[number]


class Dataset:
    """Rows in Parquet files. Get one from `petaudio.convert` or `petaudio.open_dataset`."""

    def __init__(self, stored: Stored) -> None:
        self._stored = stored

    def __len__(self) -> int:
        return self._stored.rows

    def __repr__(self) -> str:
        return f"<petaudio.Dataset {self.url}: {len(self):,} rows in {len(self._stored.index.parts):,} files>"

    def __str__(self) -> str:
        return as_text(f"Dataset {self.url}", summary_lines(self.url, self._stored.index))

    def _repr_html_(self) -> str:
        columns = ", ".join(f"{field.name}: {field.type}" for field in self.schema)
        return as_html(f"Dataset {self.url}", [*summary_lines(self.url, self._stored.index), ("columns", columns)])

    @property
    def url(self) -> str:
        """The dataset's folder."""
        return self._stored.url

    @property
    def schema(self) -> pa.Schema:
        return self._stored.index.schema

    @property
    def file_urls(self) -> list[str]:
        """The Parquet files in row order, with a scheme, for Spark, Petastorm and other readers."""
        return [urls.with_scheme(urls.join(self.url, part.name)) for part in self._stored.index.parts]

    def rejects(self) -> "pd.DataFrame":
        """The input rows left out: `source`, `line`, `row`, `key`, `kind`, `reason` and the `record` itself."""
        tables = [rejects.SCHEMA.empty_table()]
        for part in self._stored.index.reject_parts:
            with reading(url := urls.join(self.url, part.name)), self._stored.storage.open_native(url) as file:
                tables.append(open_parquet(file).read())
        return pa.concat_tables(tables).to_pandas()


def stored_of(dataset: Dataset) -> Stored:
    return dataset._stored


def open_stored(url: str, storage: Storage) -> Stored:
    """Open a petaudio dataset, a folder of plain Parquet, or one Parquet file."""
    if storage.is_file(url):
        return open_files([url], storage)
    if not storage.is_folder(url):
        raise DatasetError(f"there is no dataset at {url}: no such file or folder; check the path")
    control = folder.Control(url, storage)
    if index := control.newest_index():
        return Stored(url, index, storage)
    if control.run_ids or control.index_numbers:
        raise DatasetError(
            f"there is no dataset at {url}: a conversion started there and has not finished; run it again"
        )
    if not (names := plain.parquet_names(url, storage)):
        raise DatasetError(f"there is no dataset at {url}: it holds no Parquet files; make one with petaudio.convert")
    return Stored(url, plain.describe(url, names, storage), storage)


def open_files(file_urls: Sequence[str], storage: Storage) -> Stored:
    """Open the given Parquet files, in that order, as one dataset."""
    if not file_urls:
        raise DatasetError("the list of Parquet files is empty; give at least one")
    prefix = posixpath.commonprefix(list(file_urls))
    prefix = prefix[: prefix.rfind("/") + 1]
    if not plain.starts_as_parquet(file_urls[0], storage):
        raise DatasetError(f"{file_urls[0]} is not a Parquet file; make a dataset of it with petaudio.convert")
    url = prefix.rstrip("/") or prefix
    return Stored(url, plain.describe(url, [name[len(prefix) :] for name in file_urls], storage), storage)
