"""Lookups, listings and ranged reads in an object store."""

import contextlib
import os
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import cachetools
from pyarrow import fs

from petaudio.errors import PetaudioError
from petaudio.storage import urls
from petaudio.storage.retries import WordedError, as_os_error, retried
from petaudio.storage.waiting import Result, holding

_OPEN_OBJECTS = 256
_OPEN_SECONDS = 60.0
_FOLDERS_KEPT = 4096
# What the stores, and fsspec's packages for them, call the things that change with a file's content.
_VERSION_KEYS = (
    "ETag", "etag", "generation", "blob_id", "Last-Modified", "LastModified", "last_modified", "updated", "mtime",
)  # fmt: skip
_TYPES = {"file": fs.FileType.File, "directory": fs.FileType.Directory}


class Info(NamedTuple):
    """What a lookup tells of a path. `version` changes when the file does, as far as its store shows that."""

    path: str
    type: fs.FileType = fs.FileType.NotFound
    size_bytes: int = 0
    version: str = ""

    @classmethod
    def from_arrow(cls, info: fs.FileInfo) -> "Info":
        return cls(info.path, info.type, info.size, str(info.mtime_ns))

    @classmethod
    def from_fsspec(cls, info: Mapping[str, Any]) -> "Info":
        return cls(
            info["name"], _TYPES.get(info["type"], fs.FileType.Unknown), info.get("size", 0), str(_version(info))
        )


class Store:
    """A bucket or a server, behind Arrow's filesystem or fsspec's. `root` is its own path in that filesystem.

    fsspec's is asked directly, since Arrow's adapter for it takes any failure for a missing file.
    """

    def __init__(self, filesystem: Any, root: str, attempts: int) -> None:
        native = isinstance(filesystem, fs.FileSystem)
        self.arrow = filesystem if native else fs.PyFileSystem(fs.FSSpecHandler(filesystem))
        self.fsspec: Any = None if native else filesystem
        self.root, self._attempts = root, 1 if isinstance(filesystem, fs.S3FileSystem) else attempts  # It retries.

    def ask(self, request: Callable[[], Result]) -> Result:
        """Make a request that changes nothing, and so can be repeated or left behind."""
        return retried(request, self._attempts)

    @contextlib.contextmanager
    def changing(self) -> Iterator[fs.FileSystem]:
        """Give the filesystem for a write or a deletion. None is left behind, as it could then undo a later one."""
        try:
            yield self.arrow
        except PetaudioError:
            raise
        except Exception as error:
            raise as_os_error(error) from error.__cause__

    def info(self, path: str) -> Info:
        if not self.fsspec:
            return Info.from_arrow(self.ask(lambda: self.arrow.get_file_info(path)))
        try:
            return Info.from_fsspec(self.ask(lambda: self.fsspec.info(path)))
        except FileNotFoundError:
            return Info(path)

    def list(self, path: str, *, recursive: bool) -> list[Info]:
        """List a folder as it is now; nothing if there is none."""
        if not self.fsspec or urls.is_web(path):
            selector = fs.FileSelector(path, allow_not_found=True, recursive=recursive)
            return list(map(Info.from_arrow, self.ask(lambda: self.arrow.get_file_info(selector))))
        self.fsspec.invalidate_cache(path)
        if (kind := self.info(path).type) == fs.FileType.NotFound:
            return []
        if kind != fs.FileType.Directory:
            raise NotADirectoryError("it is a file, and not a folder")
        try:
            found = self.ask(
                lambda: self.fsspec.find(path, detail=True).values() if recursive else self.fsspec.ls(path, detail=True)
            )
        except FileNotFoundError:
            return []
        return [Info.from_fsspec(each) for each in found if each["name"].rstrip("/") != path]


def _version(info: Mapping[str, Any]) -> Any:
    return next(filter(None, map(info.get, _VERSION_KEYS)), None)


class RemoteObject:
    """A file in an object store, safe for many threads to read. Opening takes one request, and each read one more."""

    def __init__(self, store: Store, path: str) -> None:
        self._store, self._path = store, path
        if store.fsspec:
            info = store.ask(lambda: store.fsspec.info(path))
            if info.get("type") == "directory":
                raise FileNotFoundError(path)
            if info.get("size") is None:
                raise OSError(
                    "the server does not tell its size, or sends it only compressed, so it cannot be read in ranges; "
                    "download it"
                )
            self.size_bytes = int(info["size"])
        else:
            self._file = store.ask(lambda: store.arrow.open_input_file(path))
            self.size_bytes = self._file.size()
            info = self._file.metadata()
        self.stamp = ascii([self.size_bytes, _version(info)])

    def read(self, offset: int, size: int) -> bytes:
        size = min(size, self.size_bytes - offset)
        return self._store.ask(lambda: self._read(offset, size)) if size > 0 else b""

    def _read(self, offset: int, size: int) -> bytes:
        if filesystem := self._store.fsspec:
            from fsspec import AbstractFileSystem

            # Without a cat_file of its own, a filesystem opens a file, and that reads megabytes ahead unless told.
            opens_file = getattr(filesystem.cat_file, "__func__", None) is AbstractFileSystem.cat_file
            unbuffered = {"cache_type": "none"} if opens_file else {}
            content = filesystem.cat_file(self._path, start=offset, end=offset + size, **unbuffered)
            if len(content) == self.size_bytes > size:  # A plain web server may ignore the range.
                content = content[offset : offset + size]
        else:
            content = self._file.read_at(size, offset)
        if len(content) != size:
            raise WordedError(
                f"{len(content):,} bytes came of {size:,}; if the file has just changed, start again, "
                "and otherwise download it"
            )
        return bytes(content)


class _Entry:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.opened: RemoteObject | None = None


class OpenObjects:
    """The objects used last, so that reading on needs no request to open one. None outlives a pickle or a fork."""

    def __init__(self) -> None:
        self._objects: cachetools.TTLCache[tuple[int, str], _Entry]
        self._objects = cachetools.TTLCache(_OPEN_OBJECTS, _OPEN_SECONDS)
        self._hiding: cachetools.LRUCache[str, bool] = cachetools.LRUCache(_FOLDERS_KEPT)
        self.has_hidden_files = False
        self._stores = weakref.WeakSet[Store]()
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return OpenObjects, ()

    def use(self, store: Store) -> None:
        """On the first use of a store, drop the listings that its filesystem has kept from earlier work."""
        with self._lock:
            if store.fsspec and store not in self._stores:
                self._stores.add(store)
                store.fsspec.invalidate_cache()

    def get(self, url: str, open_object: Callable[[], RemoteObject]) -> RemoteObject:
        key = (os.getpid(), url)
        with self._lock:
            entry = self._objects.get(key)
            if entry is None:
                entry = self._objects[key] = _Entry()
        with holding(entry.lock):  # Threads that all want one tar file then open it once.
            entry.opened = entry.opened or open_object()
            return entry.opened

    def hides_missing(self, folder: str, ask: Callable[[], bool]) -> bool:
        """Remember what `ask` finds of a folder: whether it answers 403 for files that it lacks."""
        with self._lock:
            hides = self._hiding.get(folder)
        if hides is None:
            hides = ask()
            with self._lock:
                self._hiding[folder] = hides
                self.has_hidden_files |= hides
        return hides

    def forget(self, url: str) -> None:
        with self._lock:
            self._objects.pop((os.getpid(), url), None)
