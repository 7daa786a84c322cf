"""The files in a dataset's folder. A name tells whether petaudio wrote the file, and in which run.

Only the current version's files of rows lie at the top and end in `.parquet`, so other readers of the folder see just
those. Such a file moves one way: it is written to STAGED, its commit brings it to the top, and the commit that replaces
it takes it to HISTORY. An index always calls it by its name at the top.
"""

import re
import secrets

from petaudio.dataset.index import Index, Part
from petaudio.dataset.index_json import parse_index
from petaudio.errors import MissingFileError
from petaudio.storage import urls
from petaudio.storage.files import Storage

CONTROL = "_petaudio"
# Spark and pandas pass over a folder whose name starts with one underscore. Hugging Face's datasets needs two.
STAGED = "__staged"
HISTORY = "__history"
AUDIO = "__audio"
REJECTS = "__rejects"
SUBFOLDERS = (STAGED, HISTORY, AUDIO, REJECTS, "_rejects", "_lengths")  # The last two are format 1's.
FAILED_REJECTS = f"{CONTROL}/rejects-of-failed-run"

_INDEX = re.compile(r"index-(\d{6,})\.json")
_MARKER = re.compile(r"run-(\d{6,})-([0-9a-f]{12})\.started")
_FILE = re.compile(r"part-(\d{6,})-\d{5,}-([0-9a-f]{12})-[0-9a-f]{8}\.(parquet|rows|tar|rejects|index)")


def new_run_id() -> str:
    return secrets.token_hex(6)


def marker_name(run_id: str, number: int) -> str:
    return f"{CONTROL}/run-{number:06}-{run_id}.started"


def index_name(number: int) -> str:
    return f"{CONTROL}/index-{number:06}.json"


def part_name(run_id: str, task: int, number: int, ending: str = "parquet") -> str:
    """Make a file's name, which sorts in row order, and differs between two attempts at one task."""
    return f"part-{task:06}-{number:05}-{run_id}-{secrets.token_hex(4)}.{ending}"


def tar_name(run_id: str, task: int, number: int) -> str:
    return f"{AUDIO}/{part_name(run_id, task, number, 'tar')}"


def rejects_name(run_id: str, task: int, number: int) -> str:
    return f"{REJECTS}/{part_name(run_id, task, number, 'rejects')}"


def earlier_index_name(run_id: str, version: int) -> str:
    return f"{HISTORY}/{part_name(run_id, version, 0, 'index')}"


def run_of_part(name: str) -> str | None:
    match = _FILE.fullmatch(urls.name(name))
    return match[2] if match else None


def task_of_part(name: str) -> int:
    match = _FILE.fullmatch(urls.name(name))
    return int(match[1]) if match else 0


def is_parquet_name(name: str) -> bool:
    return name.lower().endswith((".parquet", ".parq", ".pq"))


def home_of(url: str) -> str:
    """Give the dataset's folder, from the URL of one of its files."""
    parent = urls.parent(url)
    return urls.parent(parent) if urls.name(parent) in SUBFOLDERS else parent


def places(url: str) -> list[str]:
    """List the places that a file passes through, in that order, from its URL at any of them. Most files have one."""
    if not (run_of_part(url) and url.endswith((".parquet", ".rows"))):
        return [url]
    home, stem = home_of(url), urls.name(url).partition(".")[0]
    top = url if url.endswith(".parquet") else urls.join(home, f"{stem}.parquet")
    return [urls.join(home, STAGED, f"{stem}.rows"), top, urls.join(home, HISTORY, f"{stem}.rows")]


def locate(url: str, part: Part, storage: Storage) -> str:
    """Find where a file of the dataset in `url` is now. One that is missing or cut short is said to be at the top."""
    named = urls.join(url, part.name)
    if len(candidates := places(named)) > 1:
        for place in candidates:
            if (entry := storage.entry(place)) and entry.size_bytes == part.size_bytes:
                return place
    return named


def file_sizes(url: str, storage: Storage) -> dict[str, int]:
    """Give the size of each file that is named as petaudio's are, by its name within the folder."""
    return {
        urls.join(subfolder, entry.name): entry.size_bytes
        for subfolder in (STAGED, "", *SUBFOLDERS[1:])  # In the order that files move in, so that none is missed.
        for entry in storage.list(urls.join(url, subfolder) if subfolder else url)
        if run_of_part(entry.name)
    }


class Control:
    """The markers and the indexes that a folder holds now. `runs` has the number of each run, by its id."""

    def __init__(self, url: str, storage: Storage) -> None:
        self.url, self.storage = url, storage
        self._list()

    @property
    def highest_number(self) -> int:
        return max([0, *self.index_numbers, *self.runs.values()])

    def newest_index(self, lowest: int = 0) -> Index | None:
        return self.newest(lowest)[1]

    def newest(self, lowest: int = 0) -> tuple[int, Index | None]:
        """Find the whole index with the highest number, and that number, unless it is below `lowest`."""
        for number in reversed(listed := self.index_numbers):
            url = urls.join(self.url, index_name(number))
            try:
                if number >= lowest and (index := parse_index(self.storage.read(url), url)):
                    return number, index
            except MissingFileError:  # A commit has replaced it since the listing.
                self._list()
                if self.index_numbers == listed:
                    raise
                return self.newest(lowest)
        return 0, None

    def _list(self) -> None:
        names = [entry.name for entry in self.storage.list_if_folder(urls.join(self.url, CONTROL))]
        self.runs = {match[2]: int(match[1]) for name in names if (match := _MARKER.fullmatch(name))}
        self.index_numbers = sorted(int(match[1]) for name in names if (match := _INDEX.fullmatch(name)))
