"""Finding a manifest's audio among the members of tar files."""

import functools
import posixpath
import re
import threading
from collections.abc import Sequence
from typing import Any

import cachetools

from petaudio.audio.codecs.clip import Clip
from petaudio.clips import nemo, tars
from petaudio.clips.names import is_audio_name
from petaudio.errors import AudioError, OptionError, SourceError
from petaudio.storage import pipes, urls
from petaudio.storage.files import Storage
from petaudio.storage.patterns import expand, names_of
from petaudio.storage.unpacking import open_unpacked
from petaudio.storage.waiting import waiting

_TAR = re.compile(r"\.(tar(\.(gz|bz2|xz))?|tgz)$", re.IGNORECASE)
_NUMBER = re.compile(r"(\d+)\D*$")
_MAX_SEARCHED = 256
_MEMBERS_KEPT = 500_000


def is_tar_name(name: str) -> bool:
    return bool(_TAR.search(name))


def normalize_root(root: Any) -> str:
    """Normalise `audio_root` to one text. It is a folder, or tar files: a pattern or a list of them."""
    if isinstance(root, Sequence) and not isinstance(root, str):
        names = [normalize_root(each) for each in root]
        if not names or not all(map(is_tar_name, names)):
            raise OptionError(f"audio_root={root!r:.80} must be one folder, or tar files")
        return "::".join(names)
    if isinstance(root, str) and root.startswith(pipes.PREFIX):
        return urls.normalize(pipes.url_of_pipe(root))
    if isinstance(root, str) and is_tar_name(root):
        return "::".join(map(urls.normalize, re.split(r"(?<=\.tar)\s*(?:,|::)\s*", root)))
    return urls.normalize(root)


class _Index:
    """The members of one shard, by name and by name without extension. It is read once, whoever asks first."""

    def __init__(self, url: str) -> None:
        self.url, self._lock = url, threading.Lock()
        self.members: dict[str, tuple[int, int]] = {}
        self.damage: str | None = None
        self._complete = False

    def load(self, storage: Storage) -> None:
        if self._complete:
            return
        with waiting(), self._lock:
            if not self._complete:
                self._read(storage)
                self._complete = True

    def _read(self, storage: Storage) -> None:
        with open_unpacked(self.url, storage) as (file, packed):
            if packed:
                raise SourceError(f"{self.url} is compressed, so a manifest cannot point into it; unpack it to a .tar")
            try:
                for member in tars.members(file):
                    if not member.is_link:
                        self.members[member.name] = place = (member.offset_bytes, member.size_bytes)
                        if is_audio_name(member.name):
                            self.members.setdefault(posixpath.splitext(member.name)[0] + ".*", place)
            except tars.DamagedTarError as error:
                self.damage = str(error)


class Shards:
    """The tar files of `pattern`; or with None, the `audio_<shard_id>.tar` that NeMo writes beside a manifest."""

    def __init__(self, pattern: str | None, storage: Storage) -> None:
        self._pattern, self._storage = pattern, storage
        self._indexes: cachetools.LRUCache[str, _Index] = cachetools.LRUCache(_MEMBERS_KEPT, _weight)
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Shards, (self._pattern, self._storage)

    @functools.cached_property
    def files(self) -> list[str]:
        if not self._pattern:
            return []
        return (
            expand([self._pattern], self._storage) if "*" in self._pattern else names_of(self._pattern, self._storage)
        )

    @functools.cached_property
    def _by_number(self) -> dict[int, list[str]]:
        numbered: dict[int, list[str]] = {}
        for url in self.files:
            if match := _NUMBER.search(urls.name(url)):
                numbered.setdefault(int(match[1]), []).append(url)
        return numbered

    def candidates(self, shard_id: int | None, folder: str) -> list[str]:
        """List the shards to search. Of two with one number, as in NeMo's buckets, the nearer to `folder` is first."""
        if not self._pattern:
            return [urls.join(each, f"audio_{shard_id}.tar") for each in (folder, urls.parent(folder))]
        if shard_id in self._by_number:
            near = (folder, urls.parent(folder))
            return sorted(self._by_number[shard_id], key=lambda url: [urls.parent(url) != each for each in near])
        if len(self.files) > _MAX_SEARCHED:
            found = "the row has no shard_id" if shard_id is None else f"no tar file has the row's shard_id, {shard_id}"
            raise AudioError(
                f"{found}, and {len(self.files):,} tar files are too many to search; "
                "set shard_id to the last number in the name of the row's tar file"
            )
        return self.files

    def find(self, name: str, shard_urls: Sequence[str]) -> Clip:
        names = [*nemo.member_names(name.removeprefix("./"))]
        names += [(posixpath.splitext(each)[0] if is_audio_name(each) else each) + ".*" for each in names]
        notes = []
        for url in shard_urls:
            index = self._index(url)
            if place := next(filter(None, map(index.members.get, names)), None):
                return Clip(url, *place)
            notes.append(url + (f": {index.damage}" if index.damage else ""))
        more = f" and {len(notes) - 3} more" if len(notes) > 3 else ""
        raise AudioError(
            f"audio file {name!r} is not a member of {', '.join(notes[:3])}{more}; "
            "check shard_id, or set audio_root to the right tar files"
        )

    def _index(self, url: str) -> _Index:
        with self._lock:
            index = self._indexes.setdefault(url, _Index(url))
        index.load(self._storage)
        with self._lock:
            self._indexes[url] = index  # Again, now that its weight is known.
        return index


def _weight(index: _Index) -> int:
    return min(_MEMBERS_KEPT, len(index.members) + 100)
