"""The names of the files in a dataset's folder. A name tells whether petaudio wrote the file, and in which run."""

import re
import secrets

from petaudio.dataset.index import Index, parse_index
from petaudio.errors import MissingFileError
from petaudio.storage import urls
from petaudio.storage.files import Storage

CONTROL = "_petaudio"
REJECTS = "_rejects"
LENGTHS = "_lengths"
FAILED_REJECTS = f"{CONTROL}/rejects-of-failed-run.parquet"

_INDEX = re.compile(r"index-(\d{6,})\.json")
_MARKER = re.compile(r"run-(\d{6,})-([0-9a-f]{12})\.started")
_PART = re.compile(r"part-(\d{6,})-\d{5,}-([0-9a-f]{12})-[0-9a-f]{8}\.parquet")


def new_run_id() -> str:
    return secrets.token_hex(6)


def marker_name(run_id: str, number: int) -> str:
    return f"{CONTROL}/run-{number:06}-{run_id}.started"


def index_name(number: int) -> str:
    return f"{CONTROL}/index-{number:06}.json"


def part_name(run_id: str, task: int, number: int) -> str:
    """Make a part's file name, which sorts in row order, and differs between two attempts at one task."""
    return f"part-{task:06}-{number:05}-{run_id}-{secrets.token_hex(4)}.parquet"


def run_of_part(name: str) -> str | None:
    match = _PART.fullmatch(urls.name(name))
    return match[2] if match else None


def task_of_part(name: str) -> int:
    match = _PART.fullmatch(urls.name(name))
    return int(match[1]) if match else 0


def is_parquet_name(name: str) -> bool:
    return name.lower().endswith((".parquet", ".parq", ".pq"))


def part_sizes(url: str, storage: Storage) -> dict[str, int]:
    """Give the size of each file in the places where a conversion puts parts."""
    return {
        urls.join(subfolder, entry.name): entry.size_bytes
        for subfolder in ("", REJECTS, LENGTHS)
        for entry in storage.list(urls.join(url, subfolder) if subfolder else url)
    }


class Control:
    """The markers and the indexes that a folder holds now. `runs` has the number of each run, by its id."""

    def __init__(self, url: str, storage: Storage) -> None:
        self._url, self._storage = url, storage
        self._list()

    @property
    def highest_number(self) -> int:
        return max([0, *self.index_numbers, *self.runs.values()])

    def newest_index(self, lowest: int = 0) -> Index | None:
        return self.newest(lowest)[1]

    def newest(self, lowest: int = 0) -> tuple[int, Index | None]:
        """Find the whole index with the highest number, and that number, unless it is below `lowest`."""
        for number in reversed(listed := self.index_numbers):
            url = urls.join(self._url, index_name(number))
            try:
                if number >= lowest and (index := parse_index(self._storage.read(url), url)):
                    return number, index
            except MissingFileError:  # A commit has replaced it since the listing.
                self._list()
                if self.index_numbers == listed:
                    raise
                return self.newest(lowest)
        return 0, None

    def _list(self) -> None:
        folder, storage = urls.join(self._url, CONTROL), self._storage
        names = [entry.name for entry in storage.list(folder)] if storage.is_folder(folder) else []
        self.runs = {match[2]: int(match[1]) for name in names if (match := _MARKER.fullmatch(name))}
        self.index_numbers = sorted(int(match[1]) for name in names if (match := _INDEX.fullmatch(name)))
