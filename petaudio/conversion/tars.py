"""Writing clips into a dataset's tar files."""

import contextlib
import tarfile
from collections.abc import Callable

import pyarrow as pa

from petaudio.base.units import MIB
from petaudio.dataset.index import Tar
from petaudio.dataset.parquet.writer import HashedSink
from petaudio.errors import StorageError
from petaudio.storage import urls
from petaudio.storage.files import Storage, explained

_FILE_BYTES = 512 * MIB
# By a clip's first bytes. These are for people who unpack a file; petaudio does not go by them.
_ENDINGS = {
    b"RIFF": "wav",
    b"RF64": "wav",
    b"fLaC": "flac",
    b"OggS": "ogg",
    b"FORM": "aiff",
    b"ID3": "mp3",
    b"\xff": "mp3",
}


class TarWriter:
    """A writer of uncompressed tar files. `next_name(n)` names file number n.

    A member's name is its file's and a number, so it tells nothing of a row, and no two are alike.
    """

    def __init__(self, url: str, storage: Storage, next_name: Callable[[int], str]) -> None:
        self.tars: list[Tar] = []
        self._folder, self._storage, self._next_name = url, storage, next_name
        self._names: list[str] = []
        self._sink: HashedSink | None = None
        self._clips = 0

    def add(self, clip: memoryview) -> tuple[str, int]:
        """Store a clip, and return its tar file's bare name and its offset there."""
        if self._sink and self._sink.size_bytes + len(clip) > _FILE_BYTES:
            self.finish()
        with explained("write to", self._folder):
            if not self._sink:
                self._names.append(self._next_name(len(self.tars)))
                file = self._storage.create(urls.join(self._folder, self._names[-1]))
                self._sink, self._clips = HashedSink(pa.BufferedOutputStream(file, MIB)), 0
            name, start = urls.name(self._names[-1]), bytes(clip[:4])
            ending = next((ending for magic, ending in _ENDINGS.items() if start.startswith(magic)), "audio")
            member = tarfile.TarInfo(f"{name.removesuffix('.tar')}-{self._clips:07}.{ending}")
            member.size = len(clip)
            self._sink.write(member.tobuf(tarfile.USTAR_FORMAT))
            offset = self._sink.size_bytes
            self._sink.write(clip)
            self._sink.write(bytes(-len(clip) % tarfile.BLOCKSIZE))
        self._clips += 1
        return name, offset

    def finish(self) -> None:
        if sink := self._sink:
            with explained("write to", self._folder):
                sink.write(bytes(2 * tarfile.BLOCKSIZE))
                sink.close()
            self.tars.append(Tar(self._names[-1], sink.size_bytes, self._clips, sink.hash.hexdigest()))
            self._sink = None

    def discard(self) -> None:
        """Delete what was written before a failure, as far as the store allows."""
        if self._sink:
            with contextlib.suppress(OSError, ValueError):
                self._sink.close()
        with contextlib.suppress(StorageError):
            for name in self._names:
                self._storage.delete(urls.join(self._folder, name))
