"""The members of a tar file, found by their headers alone."""

import io
import tarfile
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

from petaudio.base.units import MIB

BLOCK_BYTES = tarfile.BLOCKSIZE
_MAX_HEADER_BYTES = MIB


class DamagedTarError(Exception):
    """The damage in a tar file past which no more members can be found."""


class TarMember(NamedTuple):
    """A member of a tar, with its header at `header_bytes` and its content at `offset_bytes`. A link has none."""

    name: str
    header_bytes: int
    offset_bytes: int
    size_bytes: int
    is_link: bool


def starts_as_tar(head: bytes) -> bool:
    try:
        tarfile.TarInfo.frombuf(head[:BLOCK_BYTES], "utf-8", "replace")
    except tarfile.HeaderError:
        return head == bytes(BLOCK_BYTES)  # A tar of nothing.
    return True


class _LastReadFile:
    """A file that remembers its last read, since tarfile takes a damaged header for the end of the archive."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self.seek, self.tell, self.last = file, file.seek, file.tell, b""

    def read(self, size: int) -> bytes:
        if not 0 <= size <= _MAX_HEADER_BYTES:
            raise tarfile.ReadError("a header is longer than 1 MiB")
        self.last = self._file.read(size)
        return self.last


def members(file: IO[bytes], start: int = 0) -> Iterator[TarMember]:
    """Yield files and links from byte `start` on. The file is only read forwards, also by a caller reading a member."""
    file.seek(start)
    tracked: Any = _LastReadFile(file)
    position = start
    try:
        while True:
            with tarfile.open(fileobj=tracked, mode="r:", encoding="utf-8") as archive:
                while (info := archive.next()) is not None:
                    archive.members.clear()  # type: ignore[attr-defined]
                    if info.size < 0 or archive.offset <= position:
                        raise tarfile.ReadError("a member has a negative size")
                    position = archive.offset
                    if not (info.isdir() or _is_clutter(info.name)):
                        is_link = not info.isreg() or info.issparse()
                        yield TarMember(info.name.removeprefix("./"), info.offset, info.offset_data, info.size, is_link)
            if tracked.last != bytes(BLOCK_BYTES):
                raise tarfile.ReadError("a damaged header" if len(tracked.last) == BLOCK_BYTES else "it is cut short")
            while (block := file.read(BLOCK_BYTES)) and not any(block):
                pass
            if not block:
                return
            file.seek(-len(block), io.SEEK_CUR)  # Archives joined with `cat`.
    except (tarfile.TarError, ValueError, RecursionError) as error:
        raise DamagedTarError(f"the shard cannot be read past byte {position:,} ({error})") from error


def _is_clutter(name: str) -> bool:
    return name.rpartition("/")[2].startswith(("._", ".DS_Store")) or name.startswith("__MACOSX/")
