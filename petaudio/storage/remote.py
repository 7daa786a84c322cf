"""Ranged reads from an object store."""

import os
import random
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

import cachetools
import pyarrow as pa
from pyarrow import fs

from petaudio.storage.waiting import waiting

Result = TypeVar("Result")

_OPEN_OBJECTS = 256
_OPEN_SECONDS = 60.0
_FIRST_PAUSE_SECONDS = 0.2
# What the stores, and fsspec's packages for them, call the things that change with a file's content.
_VERSION_KEYS = ("ETag", "etag", "generation", "Last-Modified", "LastModified", "last_modified", "updated", "mtime")
_RANDOM = random.SystemRandom()


class RemoteObject:
    """A file in an object store, safe for many threads to read. Opening takes one request, and each read one more."""

    def __init__(self, filesystem: fs.FileSystem, path: str, attempts: int) -> None:
        self._path, self._attempts = path, 1 if isinstance(filesystem, fs.S3FileSystem) else attempts  # It retries.
        # fsspec's files read megabytes ahead, so its filesystems are asked for ranges directly.
        self._fsspec: Any = getattr(getattr(filesystem, "handler", None), "fs", None)
        if self._fsspec:
            info = self._retried(lambda: self._fsspec.info(path))
            if info.get("type") == "directory":
                raise FileNotFoundError(path)
            if info.get("size") is None:
                raise OSError("the server does not tell its size, so it cannot be read in ranges; download it")
            self.size_bytes = int(info["size"])
        else:
            self._file = self._retried(lambda: filesystem.open_input_file(path))
            self.size_bytes = self._file.size()
            info = self._file.metadata()
        self.stamp = ascii([self.size_bytes, next(filter(None, map(info.get, _VERSION_KEYS)), None)])

    def read(self, offset: int, size: int) -> bytes:
        size = min(size, self.size_bytes - offset)
        return self._retried(lambda: self._read(offset, size)) if size > 0 else b""

    def _read(self, offset: int, size: int) -> bytes:
        if self._fsspec:
            content = self._fsspec.cat_file(self._path, start=offset, end=offset + size)
            if len(content) == self.size_bytes > size:  # A plain web server may ignore the range.
                content = content[offset : offset + size]
        else:
            content = self._file.read_at(size, offset)
        if len(content) != size:
            raise OSError(f"{len(content):,} bytes came of {size:,}; the file has changed, or the connection broke")
        return bytes(content)

    def _retried(self, request: Callable[[], Result]) -> Result:
        attempt = 1
        with waiting():
            while True:
                try:
                    return request()
                except Exception as error:  # Each of fsspec's packages has errors of its own.
                    if attempt >= self._attempts or not _is_transient(error):
                        raise error if isinstance(error, OSError) else OSError(repr(error)) from error.__cause__
                time.sleep(_FIRST_PAUSE_SECONDS * 2 ** min(attempt - 1, 6) * _RANDOM.uniform(0.5, 1.5))
                attempt += 1


def _is_transient(error: BaseException) -> bool:
    status = getattr(error, "status", None)
    if isinstance(status, int):
        return status >= 500 or status in (408, 429)
    if isinstance(error, FileNotFoundError):  # fsspec's HTTP says this of any failure, with the real one as its cause.
        return error.__cause__ is not None and hasattr(error.__cause__, "status") and _is_transient(error.__cause__)
    return not isinstance(error, PermissionError | IsADirectoryError | pa.ArrowInvalid)


class OpenObjects:
    """The objects used last, so that reading on needs no request to open one. None outlives a pickle or a fork."""

    def __init__(self) -> None:
        self._objects: cachetools.TTLCache[tuple[int, str], RemoteObject]
        self._objects = cachetools.TTLCache(_OPEN_OBJECTS, _OPEN_SECONDS)
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return OpenObjects, ()

    def get(self, url: str, open_object: Callable[[], RemoteObject]) -> RemoteObject:
        key = (os.getpid(), url)
        with self._lock:
            opened = self._objects.get(key)
        if opened is None:
            opened = open_object()
            with self._lock:
                self._objects[key] = opened
        return opened

    def forget(self, url: str) -> None:
        with self._lock:
            self._objects.pop((os.getpid(), url), None)
