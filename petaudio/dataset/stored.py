"""A folder of Parquet with its index, and how one is opened."""

import bisect
import hashlib
import itertools
import posixpath
from collections.abc import Sequence

import numpy as np

from petaudio.dataset import folder
from petaudio.dataset.index import Index
from petaudio.dataset.parquet import plain
from petaudio.errors import DatasetError
from petaudio.storage import urls
from petaudio.storage.files import Storage


class Stored:
    """A folder and its index: the dataset as the rest of the package sees it."""

    def __init__(self, url: str, index: Index, storage: Storage) -> None:
        self.url, self.index, self.storage = url, index, storage
        self.part_starts = [0, *itertools.accumulate(part.rows for part in index.parts)]
        self.rows = self.part_starts[-1]

    def part_url(self, number: int) -> str:
        return urls.join(self.url, self.index.parts[number].name)

    def find(self, row: int) -> tuple[int, int]:
        """Find the number of the file that holds `row`, and its position in that file."""
        number = bisect.bisect_right(self.part_starts, row) - 1
        return number, row - self.part_starts[number]

    def positions(self, start: int, stop: int) -> np.ndarray:
        """Find where some rows of one file really are in it, which in a view is further on than `find` says."""
        number, first = self.find(start)
        kept = self.index.parts[number].kept
        return kept.positions(first, first + stop - start) if kept else np.arange(first, first + stop - start)

    def where(self, row: int) -> str:
        """Name a row's file and its place there, for a message."""
        return f"{self.part_url(self.find(row)[0])} row {self.positions(row, row + 1)[0]}"

    @property
    def is_view(self) -> bool:
        return any(part.kept for part in self.index.parts)

    def fingerprint(self) -> str:
        """Make a hash that stands for the rows and their groups, wherever the folder is."""
        digest = hashlib.sha256()
        for part in self.index.parts:
            digest.update(repr((part.sha256 or (part.name, part.size_bytes), part.group_rows)).encode())
            digest.update(part.kept.bits if part.kept else b"")
        return digest.hexdigest()[:32]


def open_stored(url: str, storage: Storage) -> Stored:
    """Open a petaudio dataset, a folder of plain Parquet, or one Parquet file."""
    if storage.is_file(url):
        return open_files([url], storage)
    if not storage.is_folder(url):
        raise DatasetError(f"there is no dataset at {url}: no such file or folder; check the path")
    control = folder.Control(url, storage)
    if index := control.newest_index():
        return Stored(url, index, storage)
    if control.runs or control.index_numbers:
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
