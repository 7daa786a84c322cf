"""Reading, writing, listing and deleting files, wherever they are."""

import contextlib
import functools
import io
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import IO, Any

import pyarrow as pa
from pyarrow import fs

from petaudio.base.units import MIB
from petaudio.errors import MissingFileError, OptionError, StorageError
from petaudio.storage import urls
from petaudio.storage.cache import RangeCache
from petaudio.storage.credentials import redact
from petaudio.storage.filesystems import RetryPolicy, filesystem_of
from petaudio.storage.range_file import RangeFile
from petaudio.storage.remote import OpenObjects, RemoteObject

_LOCAL = fs.LocalFileSystem()


@dataclass(frozen=True)
class Entry:
    """A file in a listing; `name` is relative to the folder listed."""

    name: str
    size_bytes: int
    modified_ns: int | None = None


@contextlib.contextmanager
def explained(action: str, url: str, options: Mapping[str, Any] | None = None) -> Iterator[None]:
    """Turn the system's error into one that names the action and the file."""
    try:
        yield
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else str(error) or type(error).__name__
        if isinstance(error, FileNotFoundError) and not error.errno:
            cause = "not found" + (f" ({error.__cause__})" if error.__cause__ else "")
        message = f"cannot {action} {url}: {cause}"
        safe = redact(message, options)
        kind = MissingFileError if isinstance(error, FileNotFoundError) else StorageError
        raise kind(safe) from (error if safe == message else None)


@dataclass(frozen=True)
class Storage:
    """The files at normalised URLs. It can be pickled, to go to an executor, and never prints its options."""

    options: Mapping[str, Any] | None = field(default=None, repr=False)
    cache: RangeCache | None = None
    _objects: OpenObjects = field(default_factory=OpenObjects, repr=False, compare=False)

    def __post_init__(self) -> None:
        if not isinstance(self.options, Mapping | None):
            raise OptionError("storage_options must be a dict")
        object.__setattr__(self, "options", dict(self.options or {}))
        RetryPolicy.of(self.options or {})

    def resolve(self, url: str) -> tuple[fs.FileSystem, str]:
        if urls.is_local(url):
            return _LOCAL, url
        scheme, _, rest = url.partition("://")
        authority, slash, path = rest.partition("/")
        filesystem, root = filesystem_of(scheme, authority, self.options or {})
        return filesystem, root.rstrip("/") + slash + path

    def is_file(self, url: str) -> bool:
        return os.path.isfile(url) if urls.is_local(url) else self._info(url).type == fs.FileType.File

    def is_folder(self, url: str) -> bool:
        return bool(self._info(url).type == fs.FileType.Directory)

    def list(self, folder: str, *, recursive: bool = False) -> list[Entry]:
        """List the files in `folder`, by name; none if there is no such folder."""
        filesystem, path = self.resolve(folder)
        with explained("list", folder, self.options):
            infos = filesystem.get_file_info(fs.FileSelector(path, allow_not_found=True, recursive=recursive))
        skip = len(path.rstrip("/")) + 1
        files = (Entry(info.path[skip:], info.size, info.mtime_ns) for info in infos if info.type == fs.FileType.File)
        return sorted(files, key=lambda entry: entry.name)

    def entry(self, url: str) -> Entry | None:
        """Look up the file at `url`, if there is one."""
        info = self._info(url)
        return Entry(urls.name(url), info.size, info.mtime_ns) if info.type == fs.FileType.File else None

    def can_open(self, url: str) -> bool:
        """Whether a file that is about to be read exists. Unlike with `is_file`, one request serves for both."""
        if urls.is_local(url):
            return os.path.isfile(url)
        try:
            self.size(url)
        except MissingFileError:
            return False
        return True

    def size(self, url: str) -> int:
        """Give the size in bytes of a remote file."""
        if self.cache and len(known := self.cache.get(url) or b"") == 8:
            return int.from_bytes(known, "little")
        size = self._object(url).size_bytes
        if self.cache:
            self.cache.put(size.to_bytes(8, "little"), url)
        return size

    def stamp(self, url: str) -> str:
        """Give text that changes when the file does, by the request that opens it; empty if it cannot be reached."""
        try:
            if urls.is_local(url):
                status = os.stat(url)
                return f"{status.st_size} {status.st_mtime_ns}"
            return self._object(url).stamp
        except (OSError, StorageError):
            return ""

    def read_range(self, url: str, offset: int, size: int) -> bytes:
        """Read a range of bytes. A remote file's comes from the cache, if this very range has been read before."""
        if urls.is_local(url):
            with explained("read", url), open(url, "rb") as file:
                file.seek(offset)
                return file.read(size)
        if self.cache and len(content := self.cache.get(url, offset, size) or b"") == size:
            return content
        with explained("read", url, self.options):
            content = self._object(url).read(offset, size)
        if self.cache:
            self.cache.put(content, url, offset, size)
        return content

    def open_native(self, url: str) -> pa.NativeFile:
        """Open a seekable file for Arrow."""
        if not urls.is_local(url):
            return pa.PythonFile(self._range_file(url), "r")
        with explained("read", url):
            return _LOCAL.open_input_file(url)

    def open(self, url: str) -> IO[bytes]:
        """Open a seekable, buffered Python file."""
        if not urls.is_local(url):
            return io.BufferedReader(self._range_file(url), MIB)
        with explained("read", url):
            return open(url, "rb")

    def read(self, url: str) -> bytes:
        with self.open(url) as file, explained("read", url):
            return file.read()

    def create(self, url: str) -> pa.NativeFile:
        """Open a new file to write once from start to end, the only way that every store has."""
        filesystem, path = self.resolve(url)
        self._objects.forget(url)
        with explained("write", url, self.options):
            if urls.is_local(url):
                os.makedirs(urls.parent(url), exist_ok=True)
            return filesystem.open_output_stream(path, compression=None)

    def write(self, url: str, content: bytes) -> None:
        with explained("write", url, self.options), self.create(url) as file:
            file.write(content)

    def delete(self, url: str) -> None:
        filesystem, path = self.resolve(url)
        self._objects.forget(url)
        with explained("delete", url, self.options), contextlib.suppress(FileNotFoundError):
            filesystem.delete_file(path)

    def delete_if_empty(self, folder: str) -> None:
        """Delete a local folder if it is empty. Object stores have no folders."""
        if urls.is_local(folder):
            with contextlib.suppress(OSError):
                os.rmdir(folder)

    def _info(self, url: str) -> Any:
        filesystem, path = self.resolve(url)
        with explained("look up", url, self.options):
            return filesystem.get_file_info(path)

    def _object(self, url: str) -> RemoteObject:
        with explained("read", url, self.options):
            return self._objects.get(
                url, lambda: RemoteObject(*self.resolve(url), RetryPolicy.of(self.options or {}).attempts)
            )

    def _range_file(self, url: str) -> RangeFile:
        return RangeFile(functools.partial(self.read_range, url), self.size(url))
