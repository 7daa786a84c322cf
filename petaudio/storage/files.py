"""Reading, writing, listing and deleting files, wherever they are."""

import contextlib
import io
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import IO, Any

import pyarrow as pa
from pyarrow import fs

from petaudio.errors import OptionError, StorageError
from petaudio.storage import urls
from petaudio.storage.filesystems import filesystem_of

_LOCAL = fs.LocalFileSystem()


@dataclass(frozen=True)
class Entry:
    """A file in a listing; `name` is relative to the folder listed."""

    name: str
    size_bytes: int


@contextlib.contextmanager
def explained(action: str, url: str) -> Iterator[None]:
    """Turn the system's error into one that names the action and the file."""
    try:
        yield
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else str(error)
        raise StorageError(f"cannot {action} {url}: {cause}") from error


@dataclass(frozen=True)
class Storage:
    """Access to normalised URLs. It can be pickled, to go with a task to an executor, and never prints its options."""

    options: Mapping[str, Any] | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if not isinstance(self.options, Mapping | None):
            raise OptionError("storage_options must be a dict")
        object.__setattr__(self, "options", dict(self.options or {}))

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
        """The files in `folder`, by name; none if there is no such folder."""
        filesystem, path = self.resolve(folder)
        with explained("list", folder):
            infos = filesystem.get_file_info(fs.FileSelector(path, allow_not_found=True, recursive=recursive))
        skip = len(path.rstrip("/")) + 1
        files = (Entry(info.path[skip:], info.size) for info in infos if info.type == fs.FileType.File)
        return sorted(files, key=lambda entry: entry.name)

    def open_native(self, url: str) -> pa.NativeFile:
        """A seekable file that Arrow reads without the GIL."""
        filesystem, path = self.resolve(url)
        with explained("read", url):
            return filesystem.open_input_file(path)

    def open(self, url: str) -> IO[bytes]:
        """A seekable, buffered Python file."""
        with explained("read", url):
            return open(url, "rb") if urls.is_local(url) else io.BufferedReader(self.open_native(url), 1 << 20)

    def read(self, url: str) -> bytes:
        with self.open(url) as file, explained("read", url):
            return file.read()

    def create(self, url: str) -> pa.NativeFile:
        """A new file to write once from start to end, the only way that every store has."""
        filesystem, path = self.resolve(url)
        with explained("write", url):
            if urls.is_local(url):
                os.makedirs(urls.parent(url), exist_ok=True)
            return filesystem.open_output_stream(path, compression=None)

    def write(self, url: str, content: bytes) -> None:
        with explained("write", url), self.create(url) as file:
            file.write(content)

    def delete(self, url: str) -> None:
        filesystem, path = self.resolve(url)
        with explained("delete", url), contextlib.suppress(FileNotFoundError):
            filesystem.delete_file(path)

    def delete_if_empty(self, folder: str) -> None:
        """Object stores have no folders, so this concerns local ones only."""
        if urls.is_local(folder):
            with contextlib.suppress(OSError):
                os.rmdir(folder)

    def _info(self, url: str) -> Any:
        filesystem, path = self.resolve(url)
        with explained("look up", url):
            return filesystem.get_file_info(path)
