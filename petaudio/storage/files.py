"""Reading, writing, listing and deleting files, wherever they are."""

import contextlib
import errno
import functools
import io
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import IO, Any

import pyarrow as pa
from pyarrow import fs

from petaudio.base.units import MIB
from petaudio.errors import MissingFileError, OptionError, StorageError
from petaudio.storage import urls
from petaudio.storage.cache import RangeCache
from petaudio.storage.credentials import redact
from petaudio.storage.filesystems import store_of
from petaudio.storage.range_file import RangeFile
from petaudio.storage.remote import Info, OpenObjects, RemoteObject, Store
from petaudio.storage.retries import MissingOrForbiddenError, RetryPolicy

_NO_SUCH_FILE = "petaudio-no-such-file"
_LOCAL = fs.LocalFileSystem()
_REMEDIES = {
    **dict.fromkeys((errno.ENOSPC, errno.EDQUOT), "free some space there"),
    errno.EMFILE: "raise the limit with `ulimit -n`",
}


@dataclass(frozen=True)
class Entry:
    """A file in a listing; `name` is relative to the folder listed, and `version` changes when the file does."""

    name: str
    size_bytes: int
    version: str = ""


class ForbiddenError(StorageError):
    """The error for a 403. Where a store `hides_missing` files, the file may just not be there."""


@contextlib.contextmanager
def explained(action: str, url: str, options: Mapping[str, Any] | None = None, *, remedy: str = "") -> Iterator[None]:
    """Turn the system's error into one that names the action, the file, and any `remedy`."""
    try:
        yield
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else str(error) or type(error).__name__
        if isinstance(error, FileNotFoundError) and not error.errno:
            cause = "not found" + (f" ({error.__cause__})" if error.__cause__ else "")
        remedies = ", or ".join(filter(None, (_REMEDIES.get(error.errno or 0), remedy)))
        message = f"cannot {action} {url}: {cause}" + f"; {remedies}" * bool(remedies)
        safe = redact(message, options)
        kind: type[StorageError] = MissingFileError if isinstance(error, FileNotFoundError) else StorageError
        kind = ForbiddenError if isinstance(error, MissingOrForbiddenError) else kind
        raise kind(safe) from (error if safe == message else None)


@dataclass(frozen=True)
class Storage:
    """The files at normalised URLs. It can be pickled, to go to an executor, and never prints its options."""

    options: Mapping[str, Any] | None = field(default=None, repr=False)
    cache: RangeCache | None = None
    _objects: OpenObjects = field(default_factory=OpenObjects, repr=False, compare=False)

    def __post_init__(self) -> None:
        if not isinstance(self.options, Mapping | None):
            raise OptionError(
                f"storage_options is a {type(self.options).__name__}; give a dict such as {{'anon': True}}"
            )
        object.__setattr__(self, "options", dict(self.options or {}))
        RetryPolicy.of(self.options or {})

    def is_file(self, url: str) -> bool:
        return os.path.isfile(url) if urls.is_local(url) else self._info(url).type == fs.FileType.File

    def is_folder(self, url: str) -> bool:
        return not urls.is_web(url) and bool(self._info(url).type == fs.FileType.Directory)

    def may_be_folder(self, url: str) -> bool:
        """Whether there is a folder at `url`, or its store does not tell."""
        if urls.is_web(url):
            return True
        try:
            return bool(self._look_up(url).type == fs.FileType.Directory)
        except ForbiddenError:
            return True

    def list_if_folder(self, folder: str) -> Sequence[Entry]:
        """List a folder only if `is_folder`, but without the requests that asking this first would take."""
        if urls.is_web(folder):
            return []
        try:
            return self.list(folder)
        except ForbiddenError:
            if self.is_folder(folder):
                raise
            return []

    def list(self, folder: str, *, recursive: bool = False) -> list[Entry]:
        """List the files in `folder`, by name; none if there is no such folder."""
        with explained("list", folder, self.options):
            if urls.is_local(path := folder):
                selector = fs.FileSelector(path, allow_not_found=True, recursive=recursive)
                infos = list(map(Info.from_arrow, _LOCAL.get_file_info(selector)))
            else:
                store, path = self._locate(folder)
                infos = store.list(path, recursive=recursive)
        skip = len(path.rstrip("/")) + 1
        files = (
            Entry(info.path[skip:], info.size_bytes, info.version) for info in infos if info.type == fs.FileType.File
        )
        return sorted(files, key=lambda entry: entry.name)

    def entry(self, url: str) -> Entry | None:
        """Look up the file at `url`, if there is one."""
        info = self._info(url)
        return Entry(urls.name(url), info.size_bytes, info.version) if info.type == fs.FileType.File else None

    def look_up(self, paths: Sequence[str]) -> Sequence[fs.FileInfo]:
        """Look up local paths in one call, which lets go of the GIL. Only a regular file has a size."""
        return list(fs.LocalFileSystem().get_file_info(paths))

    def can_open(self, url: str) -> bool:
        """Whether a file that is about to be read exists. Unlike with `is_file`, one request serves for both."""
        if urls.is_local(url):
            return os.path.isfile(url)
        try:
            self.size(url)
        except MissingFileError:
            return False
        except ForbiddenError:
            if not self.hides_missing(urls.parent(url)):
                raise
            return False
        return True

    def hides_missing(self, folder: str) -> bool:
        """Whether a store answers 403 for a name that is not in a folder, as S3 does where that may not be listed.

        Only there is a 403 taken for a missing file. Elsewhere it is an error, since the file is there.
        """
        if urls.is_local(folder):  # So is the "parent" of a bucket, which has no scheme left.
            return False

        def ask() -> bool:
            try:
                self._look_up(urls.join(folder, _NO_SUCH_FILE))
            except ForbiddenError:
                return True
            return False

        return self._objects.hides_missing(folder, ask)

    def region(self, url: str) -> str | None:
        """Give the region in which a bucket on S3 is reached, if that is known."""
        return getattr(self._locate(url)[0].arrow, "region", None)

    def require_allowed(self, missing: Iterable[str]) -> None:
        """Raise a store's 403, if that is why one of these files seemed to be missing.

        Call this before telling the user that a file is not found.
        """
        for url in missing:
            if not urls.is_local(url) and self._objects.has_hidden_files:
                self._look_up(url)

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
        with self._changing("write", url) as (filesystem, path):
            if urls.is_local(url):
                os.makedirs(urls.parent(url), exist_ok=True)
            return filesystem.open_output_stream(path, compression=None)

    def write(self, url: str, content: bytes) -> None:
        with self._changing("write", url), self.create(url) as file:
            file.write(content)

    def delete(self, url: str) -> None:
        with self._changing("delete", url) as (filesystem, path), contextlib.suppress(FileNotFoundError):
            filesystem.delete_file(path)

    def copy(self, url: str, to: str) -> None:
        """Copy a file within one disk or store."""
        try:
            with self._changing("write", to) as (filesystem, path):
                if urls.is_local(to):
                    os.makedirs(urls.parent(to), exist_ok=True)
                filesystem.copy_file(url if urls.is_local(url) else self._locate(url)[1], path)
        except StorageError as error:
            if self.is_file(url):
                raise
            raise MissingFileError(f"cannot copy {url}: not found") from error

    def move(self, url: str, to: str) -> None:
        """Move a file within one disk or store. Volumes and object stores cannot rename, so it is copied there."""
        if urls.is_distant(url):
            self.copy(url, to)
            self.delete(url)
            return
        with explained("move", url):
            os.makedirs(urls.parent(to), exist_ok=True)
            os.replace(url, to)

    def sync(self, url: str) -> None:
        """Make a file, or a folder's list of names, outlast a power cut. A store has done so when the write ends."""
        if urls.is_distant(url):
            return
        with explained("sync", url):
            descriptor = os.open(url, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            except OSError as error:
                if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # These say that the filesystem has no such call.
                    raise
            finally:
                os.close(descriptor)

    def delete_if_empty(self, folder: str) -> None:
        """Delete a local folder if it is empty. Object stores have no folders."""
        if urls.is_local(folder):
            with contextlib.suppress(OSError):
                os.rmdir(folder)

    def _locate(self, url: str) -> tuple[Store, str]:
        """Give a remote file's store, and its path there."""
        scheme, _, rest = url.partition("://")
        authority, slash, path = rest.partition("/")
        self._objects.use(store := store_of(scheme, authority, self.options or {}))
        return store, store.root.rstrip("/") + slash + path

    @contextlib.contextmanager
    def _changing(self, action: str, url: str) -> Iterator[tuple[fs.FileSystem, str]]:
        if urls.is_web(url):
            raise StorageError(f"cannot {action} {url}: a web server can only be read; use a folder or a bucket")
        with explained(action, url, self.options):
            if urls.is_local(url):
                yield _LOCAL, url
                return
            store, path = self._locate(url)
            self._objects.forget(url)
            with store.changing() as filesystem:
                yield filesystem, path

    def _info(self, url: str) -> Info:
        try:
            return self._look_up(url)
        except ForbiddenError:
            if not self.hides_missing(urls.parent(url)):
                raise
            return Info(url)

    def _look_up(self, url: str) -> Info:
        with explained("look up", url, self.options):
            if urls.is_local(url):
                return Info.from_arrow(_LOCAL.get_file_info(url))
            store, path = self._locate(url)
            return store.info(path)

    def _object(self, url: str) -> RemoteObject:
        with explained("read", url, self.options):
            return self._objects.get(url, lambda: RemoteObject(*self._locate(url)))

    def _range_file(self, url: str) -> RangeFile:
        return RangeFile(functools.partial(self.read_range, url), self.size(url))
