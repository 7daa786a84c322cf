"""The names of the files in a dataset's folder. A name tells whether petaudio wrote the file, and in which run."""

import re
import secrets

from petaudio.dataset.index import Index, parse_index
from petaudio.storage import urls
from petaudio.storage.files import Storage

CONTROL = "_petaudio"
REJECTS = "_rejects"
LENGTHS = "_lengths"

_INDEX = re.compile(r"index-(\d{6,})\.json")
_MARKER = re.compile(r"run-([0-9a-f]{12})\.started")
_PART = re.compile(r"part-\d{6,}-\d{5,}-([0-9a-f]{12})-[0-9a-f]{8}\.parquet")


def new_run_id() -> str:
    return secrets.token_hex(6)


def marker_name(run_id: str) -> str:
    return f"{CONTROL}/run-{run_id}.started"


def index_name(number: int) -> str:
    return f"{CONTROL}/index-{number:06}.json"


def part_name(run_id: str, task: int, number: int) -> str:
    """Sorts in row order, and differs between two attempts at one task."""
    return f"part-{task:06}-{number:05}-{run_id}-{secrets.token_hex(4)}.parquet"


def run_of_part(name: str) -> str | None:
    match = _PART.fullmatch(urls.name(name))
    return match[1] if match else None


def is_parquet_name(name: str) -> bool:
    return name.lower().endswith((".parquet", ".parq", ".pq"))


class Control:
    """The markers and the indexes that a folder holds now."""

    def __init__(self, url: str, storage: Storage) -> None:
        self._url, self._storage = url, storage
        folder = urls.join(url, CONTROL)
        names = [entry.name for entry in storage.list(folder)] if storage.is_folder(folder) else []
        self.run_ids = [match[1] for name in names if (match := _MARKER.fullmatch(name))]
        self.index_numbers = sorted(int(match[1]) for name in names if (match := _INDEX.fullmatch(name)))

    def newest_index(self) -> Index | None:
        for number in reversed(self.index_numbers):
            url = urls.join(self._url, index_name(number))
            if index := parse_index(self._storage.read(url), url):
                return index
        return None
