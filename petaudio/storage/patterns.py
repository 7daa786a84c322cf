"""Globs and brace patterns."""

import glob
import itertools

from braceexpand import braceexpand

from petaudio.errors import SourceError
from petaudio.storage import urls
from petaudio.storage.files import Storage

MAX_EXPANSION = 1_000_000


def expand(pattern: str, storage: Storage) -> list[str]:
    """The files and folders that `pattern` stands for. A name that exists as written is not a pattern."""
    if _exists(pattern, storage):
        return [pattern]
    try:
        names = list(itertools.islice(braceexpand(pattern, escape=False), MAX_EXPANSION + 1))
    except ValueError:  # Unbalanced braces.
        names = [pattern]
    if len(names) > MAX_EXPANSION:
        raise SourceError(f"{pattern} stands for more than {MAX_EXPANSION:,} names; convert it in parts")
    found = []
    for name in names:
        if _exists(name, storage):
            found.append(name)
        elif urls.is_local(name) and (matches := sorted(glob.glob(name, recursive=True))):
            found.extend(matches)
        else:
            raise SourceError(f"source {name} not found; check the path")
    return found


def _exists(url: str, storage: Storage) -> bool:
    return storage.is_file(url) or storage.is_folder(url)
