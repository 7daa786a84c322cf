"""A folder of Parquet with its index."""

import bisect
import dataclasses
import hashlib
import itertools
from collections.abc import Collection

import numpy as np

from petaudio.base.units import KIB
from petaudio.dataset import folder
from petaudio.dataset.index import Index, Part
from petaudio.storage import urls
from petaudio.storage.files import Storage
from petaudio.storage.waiting import map_requests

_SAMPLED_BYTES = 64 * KIB


class Stored:
    """A folder and its index: the dataset as the rest of the package sees it."""

    def __init__(self, url: str, index: Index, storage: Storage) -> None:
        self.url, self.index, self.storage = url, index, storage
        self.part_starts = [0, *itertools.accumulate(part.rows for part in index.parts)]
        self.rows = self.part_starts[-1]

    @property
    def location(self) -> str:
        """The URL that opens these rows: the folder, or the one file that they were opened from."""
        return self.part_url(0) if self.index.single_file else self.url

    def part_url(self, number: int) -> str:
        """Give the URL that a file of rows had when the dataset was opened."""
        part = self.index.parts[number]
        return urls.join(self.url, part.place or part.name)

    def locate(self, part: Part) -> str:
        """Find where a file of rows or of rejects is now. A commit may have moved it."""
        return folder.locate(self.url, part, self.storage)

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
            content = part.digest or part.sha256 or (part.name, part.size_bytes)
            digest.update(repr((content, list(part.group_rows))).encode())
            digest.update(part.kept.bits if part.kept else b"")
        return digest.hexdigest()[:32]

    def sampled_content(self) -> str | None:
        """Hash the start, middle and end of each plain Parquet file, whose name and size say little. Else None."""
        if self.index.version is not None:
            return None

        def sampled(number: int) -> bytes:
            url, size = self.part_url(number), self.index.parts[number].size_bytes
            step = _SAMPLED_BYTES if size > 3 * _SAMPLED_BYTES else size
            starts = sorted({0, (size - step) // 2, size - step})
            return hashlib.sha256(b"".join(self.storage.read_range(url, start, step) for start in starts)).digest()

        hashes = map_requests(sampled, range(len(self.index.parts)), remote=urls.is_distant(self.url))
        return hashlib.sha256(b"".join(hashes)).hexdigest()[:32]


def with_places(stored: Stored, at_top: Collection[str]) -> Stored:
    """Note the place of each file of rows that is not `at_top`: an earlier version's, or one not yet published."""
    if all(part.name in at_top for part in stored.index.parts):
        return stored
    sizes, parts = folder.file_sizes(stored.url, stored.storage), []
    for part in stored.index.parts:
        place = next((name for name in folder.places(part.name) if sizes.get(name) == part.size_bytes), None)
        parts.append(dataclasses.replace(part, place=place))
    return Stored(stored.url, dataclasses.replace(stored.index, parts=parts), stored.storage)
