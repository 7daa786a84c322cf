"""Ranges of remote files on a local disk, within a size limit, shared by any number of processes.

An entry appears by a rename, so it is whole or absent. One file, locked while it changes, counts the bytes.
"""

import contextlib
import errno
import fcntl
import hashlib
import os
import random
import time
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from petaudio.base.units import KIB
from petaudio.errors import PetaudioWarning, StorageError

_DISK_BLOCK_BYTES = 4 * KIB
_PARTIAL = ".partial"
_ABANDONED_SECONDS = 3600
# As on Lustre mounted with noflock, on NFS without its lock service, and on some FUSE mounts.
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP)
_RANDOM = random.SystemRandom()


@contextlib.contextmanager
def locked(path: Path) -> Iterator[int]:
    """Lock a file against other threads and processes. The system lets go of the lock if its holder dies."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        stack.callback(os.close, descriptor := os.open(path, os.O_RDWR | os.O_CREAT, 0o666))
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        except OSError as error:
            if error.errno not in _NO_LOCKS:
                raise
            raise StorageError(
                f"the cache in {path.parent} needs file locking, which its filesystem lacks (flock: {error.strerror}); "
                "set cache_dir to a folder on a local disk"
            ) from error
        # Closing is not enough if a fork has copied the descriptor.
        stack.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)
        yield descriptor


@dataclass(frozen=True)
class RangeCache:
    """A cache of byte ranges. `scope` stands for one version of one dataset, within which no URL's content changes."""

    folder: Path
    limit_bytes: int
    scope: str

    def get(self, *key: object) -> bytes | None:
        try:
            content = (path := self._path(key)).read_bytes()
        except OSError:
            return None
        with contextlib.suppress(OSError):
            os.utime(path)
        return content

    def put(self, content: bytes | memoryview, *key: object) -> None:
        path, size = self._path(key), _on_disk(len(content))
        if size > self.limit_bytes:
            return
        partial = path.with_name(f"{path.name}-{_RANDOM.getrandbits(48):x}{_PARTIAL}")
        try:
            with self._count() as used:  # Counted first, so that a crash leaves the count too high and not too low.
                if used[0] + size > self.limit_bytes:
                    used[0] = self._evict(used[0], self.limit_bytes - size)
                if used[0] + size > self.limit_bytes:  # Others are writing what fills it.
                    return
                used[0] += size
            path.parent.mkdir(exist_ok=True)
            partial.write_bytes(content)
            with self._count() as used:
                with contextlib.suppress(FileNotFoundError):  # Else another rank has fetched the same range.
                    used[0] -= _on_disk(path.stat().st_size)
                partial.replace(path)
        except StorageError as error:
            warnings.warn(f"{error}. Meanwhile data is fetched again", PetaudioWarning, stacklevel=1)
        except OSError as error:
            with contextlib.suppress(OSError):
                partial.unlink()
            message = f"the cache in {self.folder} cannot be written ({error.strerror}), so data is fetched again"
            remedy = "lower cache_limit, or " * (error.errno in (errno.ENOSPC, errno.EDQUOT))
            warnings.warn(f"{message}; {remedy}choose another cache_dir", PetaudioWarning, stacklevel=1)

    def _path(self, key: tuple[object, ...]) -> Path:
        digest = hashlib.sha256(repr((self.scope, *key)).encode()).hexdigest()
        return self.folder / digest[:2] / digest[2:40]

    @contextlib.contextmanager
    def _count(self) -> Iterator[list[int]]:
        with locked(self.folder / "bytes") as descriptor:
            used = [int.from_bytes(os.pread(descriptor, 8, 0), "little")]
            try:
                yield used
            finally:
                os.pwrite(descriptor, max(0, used[0]).to_bytes(8, "little"), 0)

    def _evict(self, used: int, room: int) -> int:
        """Delete the least recently used eighth of one subfolder after another; listing all would be too slow."""
        subfolders = [path for path in self.folder.iterdir() if len(path.name) == 2]
        while used > room:
            _RANDOM.shuffle(subfolders)
            left = deleted = 0
            for subfolder in subfolders:
                entries = sorted(_entries(subfolder))
                left += sum(size for _, size, _ in entries)
                for used_at, size, path in entries[: 1 + len(entries) // 8]:
                    if not path.endswith(_PARTIAL) or time.time() - used_at > _ABANDONED_SECONDS:
                        os.unlink(path)
                        used, left, deleted = used - size, left - size, deleted + 1
                if used <= room:
                    return used
            if not deleted:  # The count was wrong, as when someone has cleared the folder.
                return left
        return used


def _entries(folder: Path) -> Iterator[tuple[float, int, str]]:
    for entry in os.scandir(folder):
        with contextlib.suppress(FileNotFoundError):
            yield entry.stat().st_mtime, _on_disk(entry.stat().st_size), entry.path


def _on_disk(size_bytes: int) -> int:
    return -(-size_bytes // _DISK_BLOCK_BYTES) * _DISK_BLOCK_BYTES
