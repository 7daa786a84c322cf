"""Common Voice's `validated.tsv`, whose rows get the split of the `train.tsv`, `dev.tsv` or `test.tsv` beside it."""

import functools
import hashlib
from typing import Any

import numpy as np

from petaudio.sources.base import Hints, Source
from petaudio.sources.given import Given, Reading
from petaudio.sources.records.reshaping import Reshaper
from petaudio.sources.records.source import RecordSource
from petaudio.sources.side_files import read_lines
from petaudio.sources.splits import SPLIT, UNASSIGNED, Splits
from petaudio.storage import urls
from petaudio.storage.files import Storage

_VALIDATED = "validated.tsv"
# A clip that is in two is held out.
_SPLITS = ("test", "dev", "train")


def recognise(given: Given) -> list[str]:
    if not all(urls.name(url) == _VALIDATED for url in given.files) or "path" not in _header(given.first_lines):
        return []
    beside = (urls.join(urls.parent(url), f"{name}.tsv") for url in given.files for name in _SPLITS)
    tables = [url for url in beside if given.storage.is_file(url)]
    return [*given.files, *tables] if tables else []


def rows(files: list[str], given: Given, reading: Reading) -> Source:
    tables = files[len(given.files) :]
    # Every task carries these, so they are hashes and not names.
    members = {}
    for name in _SPLITS:
        hashes = [each for url in tables if urls.name(url) == f"{name}.tsv" for each in _hashes(url, given.storage)]
        if hashes:
            members[name] = np.sort(np.array(hashes, np.uint64))
    hints = Hints("Common Voice, with its own splits", "path", splits=Splits("", None, tuple(sorted(members))))
    reshaper = Reshaper(functools.partial(_with_split, members), "a row of Common Voice")
    return RecordSource(given.files, given, reading, hints if members else None, reshaper if members else None)


def _header(lines: list[str]) -> list[str]:
    return lines[0].split("\t") if lines else []


def _hashes(url: str, storage: Storage) -> list[int]:
    lines = (line.text.split("\t") for line in read_lines(url, storage))
    header = next(lines, [])
    at = header.index("path") if "path" in header else len(header)
    return [_hash(cells[at]) for cells in lines if at < len(cells)]


def _hash(path: str) -> int:
    return int.from_bytes(hashlib.blake2b(path.encode(errors="replace"), digest_size=8).digest())


def _with_split(members: dict[str, np.ndarray], record: dict[str, Any], url: str) -> list[dict[str, Any]]:
    wanted = np.uint64(_hash(record["path"] or ""))
    for name, hashes in members.items():
        at = hashes.searchsorted(wanted)
        if at < len(hashes) and hashes[at] == wanted:
            return [record | {SPLIT: name}]
    return [record | {SPLIT: UNASSIGNED}]
