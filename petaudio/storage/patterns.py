"""Lists, globs and brace patterns, as NeMo and WebDataset write them."""

import glob
import itertools
import os
import re
from collections import Counter
from collections.abc import Sequence

from braceexpand import braceexpand

from petaudio.errors import OptionError, SourceError
from petaudio.storage import pipes, urls
from petaudio.storage.files import Entry, Storage
from petaudio.storage.waiting import map_requests

MAX_EXPANSION = 1_000_000
_MAX_BRACES = 64
_NEMO_RANGE = re.compile(r"(?:_OP_|[(\[<])(\d+\.\.\d+)(?:_CL_|[)\]>])")
_RANGE = re.compile(r"\{(-?\d+)\.\.(-?\d+)\}")
_SEPARATOR = re.compile(r"::(?![^\[]*\])|,(?![^{]*\})")
_WILDCARD = re.compile(r"[*?[]")
_GLOB_TOKENS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
# For more names than this in one remote folder, listing it takes fewer requests than asking for each.
_LISTED_FROM = 100


def expand(patterns: Sequence[urls.PathLike], storage: Storage) -> list[str]:
    """List in order the files and folders that `patterns` stand for. A name that exists as written is no pattern."""
    names: list[str] = []
    for pattern in patterns:
        names += names_of(os.fspath(pattern), storage)
        _require_few(len(names), pattern)
    found = []
    for name, entry in zip(names, entries(names, storage), strict=True):
        if entry or storage.is_folder(name):
            found.append(name)
        elif matches := _glob(name, storage):
            found += matches
        else:
            storage.require_allowed([name])
            raise SourceError(f"source {name} not found; {_why_not_found(name)}")
    return found


def names_of(pattern: str, storage: Storage) -> list[str]:
    """Expand the lists and braces in a pattern, whether or not the names exist."""
    if not pattern.startswith(pipes.PREFIX):
        whole, several = urls.normalize(pattern), re.search(r"::|[,{]|\.\.", pattern)
        if not several or (not re.search(r"//.*://", pattern) and _exists(whole, storage)):
            return [whole]
    names: list[str] = []
    for piece in filter(None, map(str.strip, _SEPARATOR.split(pattern))):
        piece = _NEMO_RANGE.sub(r"{\1}", piece)
        url = urls.normalize(pipes.url_of_pipe(piece) if piece.startswith(pipes.PREFIX) else piece)
        names += _unbraced(url)
    if not names:
        raise OptionError(f"{pattern!r} names no file; give a path")
    return names


def entries(names: Sequence[str], storage: Storage) -> list[Entry | None]:
    """Look up the file that each URL names, if any."""
    remote = Counter(urls.parent(name) for name in names if not urls.is_local(name))
    listed = {
        urls.join(folder, entry.name): entry
        for folder, count in remote.items()
        if count >= _LISTED_FROM and not urls.is_web(folder) and not storage.hides_missing(folder)
        for entry in storage.list(folder)
    }
    return map_requests(lambda name: listed.get(name) or storage.entry(name), names, remote=bool(remote))


def _why_not_found(name: str) -> str:
    if urls.is_web(name) and "*" in name:
        return "a web server cannot be searched, so list the files, or write a range such as {000..099}"
    return "no file matches it, so check the pattern" if "*" in name else "check the path"


def _unbraced(url: str) -> list[str]:
    if url.count("{") > _MAX_BRACES:
        raise SourceError(f"{url:.200} has more than {_MAX_BRACES} pairs of braces; list the files")
    count = 1
    for first, last in _RANGE.findall(url):  # braceexpand would build each range before giving a name.
        count *= abs(int(last[:30]) - int(first[:30])) + 1
    _require_few(count, url)
    try:
        names = list(itertools.islice(braceexpand(url, escape=False), MAX_EXPANSION + 1))
    except ValueError:  # Unbalanced braces.
        return [url]
    _require_few(len(names), url)
    return names


def _require_few(count: int, pattern: object) -> None:
    if count > MAX_EXPANSION:
        raise SourceError(f"{pattern} stands for more than {MAX_EXPANSION:,} names; convert it in parts")


def _glob(pattern: str, storage: Storage) -> list[str]:
    if urls.is_local(pattern):
        return sorted(glob.glob(pattern, recursive=True))
    if urls.is_web(pattern) or not (wildcard := _WILDCARD.search(pattern)):
        return []
    folder = urls.parent(pattern[: wildcard.start()] + "x")
    rest = pattern[len(folder) + 1 :]
    tokens = re.findall(r"\*\*/?|\[!?\w[\w-]*\]|.", rest)
    regex = "".join(
        _GLOB_TOKENS.get(token) or (token.replace("!", "^") if len(token) > 1 else re.escape(token)) for token in tokens
    )
    listing = storage.list(folder, recursive="/" in rest or "**" in rest)
    return [urls.join(folder, entry.name) for entry in listing if re.fullmatch(regex, entry.name)]


def _exists(url: str, storage: Storage) -> bool:
    return os.path.exists(url) if urls.is_local(url) else storage.is_file(url) or storage.is_folder(url)
