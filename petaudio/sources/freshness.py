"""The record of the files that a cached conversion read, which tells whether any has changed since."""

import contextlib
import hashlib
import json
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from petaudio.errors import StorageError
from petaudio.storage import urls
from petaudio.storage.files import Storage
from petaudio.storage.waiting import map_requests

# For this many files in one remote folder, listing it takes fewer requests than asking for each.
_LISTED_FROM = 100


def write_record(path: Path, stamps: Mapping[str, str], storage: Storage) -> None:
    """Record the files, given the `stamps` that they had before they were read."""
    files = list(stamps)
    storage = Storage(storage.options)  # One that has no remote file open, and so asks again.
    state = _state(files, storage)
    unchanged = _stamps(files, storage) == list(stamps.values())
    partial = path.with_suffix(".partial")
    partial.write_text(json.dumps({"files": files, "state": state if unchanged else None}))
    partial.replace(path)


def is_fresh(path: Path, storage: Storage) -> bool:
    """Whether every file of a record is as it was. False if the record cannot be read."""
    try:
        record = json.loads(path.read_text())
        files, state = record["files"], record["state"]
    except (OSError, ValueError, KeyError, TypeError):
        return False
    return bool(state == _state(files, storage))


def _state(files: Sequence[str], storage: Storage) -> str:
    """Hash the files' sizes and versions."""
    remote = Counter(urls.parent(url) for url in files if not (urls.is_local(url) or urls.is_web(url)))
    listings: dict[str, dict[str, object]] = {}
    for folder in (folder for folder, count in remote.items() if count >= _LISTED_FROM):
        with contextlib.suppress(StorageError):  # A store may allow reading and no listing.
            listings[folder] = {entry.name: (entry.size_bytes, entry.version) for entry in storage.list(folder)}
    listed = [listings[urls.parent(url)].get(urls.name(url)) for url in files if urls.parent(url) in listings]
    asked = _stamps([url for url in files if urls.parent(url) not in listings], storage)
    return hashlib.sha256(ascii([listed, asked]).encode()).hexdigest()


def _stamps(files: Sequence[str], storage: Storage) -> list[str]:
    return map_requests(storage.stamp, files, remote=any(map(urls.is_distant, files)))
