"""Unpacking a corpus that is still in its tar files, for as long as it is converted."""

import contextlib
import hashlib
import shutil
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import IO

from petaudio.base.units import MIB
from petaudio.clips import tars
from petaudio.errors import SourceError
from petaudio.sources.base import Runner
from petaudio.storage import urls
from petaudio.storage.cache import locked
from petaudio.storage.files import Storage, explained
from petaudio.storage.unpacking import open_unpacked

_UNPACK_IT = "unpack it yourself, and give that folder"


class Unpacker(contextlib.ExitStack):
    """An unpacker into a `folder` of the cache. What it has unpacked is deleted when its context ends."""

    def __init__(self, cache_dir: Path) -> None:
        super().__init__()
        self.folder = cache_dir.absolute() / "unpacked"

    def unpack(self, archives: Sequence[str], storage: Storage, runner: Runner) -> str:
        """Unpack tar files, and give the folder that has their files.

        The same archives always get the same folder, so that an append knows their rows again.
        """
        key = hashlib.sha256(ascii(list(archives)).encode()).hexdigest()[:16]
        top = self.folder / key
        with explained("write to", str(self.folder), remedy="set PETAUDIO_CACHE_DIR to another folder"):
            self.enter_context(locked(self.folder / f".{key}.lock"))
            shutil.rmtree(top, ignore_errors=True)  # A conversion that was killed has left it.
            self.callback(shutil.rmtree, top, ignore_errors=True)
            for url in archives:
                _extract(url, storage, top / urls.name(url).partition(".t")[0] if archives[1:] else top)
        if not all(runner.run([top.is_dir])):
            raise SourceError(
                f"{archives[0]} is a packed folder, and Spark's executors cannot see {top}, where it is unpacked; "
                "set PETAUDIO_CACHE_DIR to a folder that they share, or pass engine='local'"
            )
        while len(inside := list(top.iterdir())) == 1 and inside[0].is_dir():
            top = inside[0]
        return str(top)


def _extract(url: str, storage: Storage, folder: Path) -> None:
    with open_unpacked(url, storage) as (file, _):
        try:
            for member in tars.members(file):
                name = PurePosixPath(member.name.lstrip("/"))
                if member.is_link or ".." in name.parts:
                    raise SourceError(f"{url} has {member.name}, which is a link or leads outside it; {_UNPACK_IT}")
                _copy(file, member, folder / name)
        except tars.DamagedTarError as error:
            raise SourceError(f"{url}: {error}; copy it again") from None


def _copy(file: IO[bytes], member: tars.TarMember, path: Path) -> None:
    with explained("write to", str(path), remedy="set PETAUDIO_CACHE_DIR to another folder"):
        path.parent.mkdir(parents=True, exist_ok=True)
        file.seek(member.offset_bytes)
        with path.open("wb") as copy:
            for start in range(0, member.size_bytes, MIB):
                copy.write(file.read(min(MIB, member.size_bytes - start)))
