"""Where a recording's encoded bytes are, and reading them."""

import contextlib
import functools
import os
from collections.abc import Iterator
from typing import NamedTuple

from petaudio.base.display import one_line
from petaudio.base.units import KIB, MIB, format_bytes
from petaudio.errors import AudioError, MissingFileError, StorageError
from petaudio.storage import urls
from petaudio.storage.files import Storage
from petaudio.storage.range_file import RangeFile, ReadAt

MAX_EMBEDDED_BYTES = 256 * MIB
_HEADER_BYTES = 16 * KIB
_FIRST_BLOCK_BYTES = 2 * MIB
_BLOCK_BYTES = (16 * KIB, 512 * KIB)
_BLOCKS_KEPT = 3


class Clip(NamedTuple):
    """A recording's bytes: a file, `size_bytes` of it from `offset_bytes` (a tar member), or `encoded`, from `url`.

    `checksum` and `head_checksum` are those that the bytes had when they were converted, or 0 where that is unknown.
    """

    url: str
    offset_bytes: int = 0
    size_bytes: int | None = None
    encoded: bytes | None = None
    checksum: int = 0
    head_checksum: int = 0

    def __str__(self) -> str:
        return one_line(self.url) + ("" if self.size_bytes is None else f" (the member at byte {self.offset_bytes})")


class ClipBytes(NamedTuple):
    """An open clip. It has a `descriptor` where a local file holds the clip and nothing else."""

    clip: Clip
    read_at: ReadAt
    size_bytes: int
    descriptor: int | None = None

    @property
    def is_local(self) -> bool:
        return self.clip.encoded is None and urls.is_local(self.clip.url)

    def read(self, offset: int, size: int) -> bytes | memoryview:
        """Read a range of the clip. Unlike `read_at`, this gives fewer bytes only at the end."""
        file = RangeFile(self.read_at, self.size_bytes)
        file.seek(offset)
        return file.read_view(size)


@contextlib.contextmanager
def open_clip(clip: Clip, storage: Storage, share: float = 1.0) -> Iterator[ClipBytes]:
    """Open a clip for reading. `share` is how much of the clip, from its start, is likely to be read."""
    try:
        if clip.encoded is not None:
            view = memoryview(clip.encoded)
            yield ClipBytes(clip, lambda offset, size: view[offset : offset + size], len(view))
        elif urls.is_local(clip.url):
            descriptor, start = os.open(clip.url, os.O_RDONLY), clip.offset_bytes
            try:
                held = _size(clip, os.fstat(descriptor).st_size)
                yield ClipBytes(
                    clip,
                    lambda offset, size: os.pread(descriptor, min(size, held - offset), start + offset),
                    held,
                    descriptor if clip.size_bytes is None else None,
                )
            finally:
                os.close(descriptor)
        else:
            held = _size(clip, storage.size(clip.url))
            yield ClipBytes(clip, _Blocks(clip, held, storage, share).read_at, held)
    except (FileNotFoundError, MissingFileError) as error:
        raise AudioError(
            f"audio file {one_line(clip.url)} not found; restore it, or set audio_root or path_map"
        ) from error
    except StorageError as error:
        raise AudioError(f"audio file {clip} cannot be read ({error}); check the store and storage_options") from error
    except OSError as error:  # One with no number is ours, for a file that is too short.
        remedy = "check its permissions and its disk" if error.errno else "restore it, or convert again"
        raise AudioError(f"audio file {clip} cannot be read ({error}); {remedy}") from error


def likely_bytes(size_bytes: int, share: float) -> int:
    """Estimate how much of a clip to read at first, to have its header and that share of its audio."""
    return min(size_bytes, _FIRST_BLOCK_BYTES, _HEADER_BYTES + int(1.25 * share * size_bytes))


def read_clip(clip: Clip, storage: Storage) -> bytes:
    """Read all of a clip's encoded bytes, to embed them."""
    with open_clip(clip, storage) as opened:
        require_embeddable(clip, opened.size_bytes)
        if clip.encoded is not None:
            return clip.encoded
        return storage.read_range(clip.url, clip.offset_bytes, opened.size_bytes)


def require_embeddable(clip: object, size_bytes: int, limit_bytes: int | None = None) -> None:
    if size_bytes > (limit_bytes := limit_bytes or MAX_EMBEDDED_BYTES):
        raise AudioError(
            f"{clip} takes more than the {format_bytes(limit_bytes)} that a row may embed; cut it into segments "
            "with windows= or with offset and duration, or convert without embed_audio and transcode"
        )


def _size(clip: Clip, file_bytes: int) -> int:
    if clip.size_bytes is None:
        return file_bytes
    if clip.offset_bytes + clip.size_bytes > file_bytes:
        raise OSError("the file ends before the member does")
    return clip.size_bytes


class _Blocks:
    """A remote clip. The first request is for what is likely to be read; later ones lie on a grid that coarsens.

    The same reads always make the same requests, which is what lets a cache answer them.
    """

    def __init__(self, clip: Clip, size_bytes: int, storage: Storage, share: float) -> None:
        self._offset_bytes, self._size_bytes = clip.offset_bytes, size_bytes
        self._first_bytes = likely_bytes(size_bytes, share)
        self._read = functools.lru_cache(_BLOCKS_KEPT)(functools.partial(storage.read_range, clip.url))

    def read_at(self, offset: int, size: int) -> memoryview:
        start, stop = self._block_at(offset)
        return memoryview(self._read(self._offset_bytes + start, stop - start))[offset - start : offset - start + size]

    def _block_at(self, offset: int) -> tuple[int, int]:
        if offset < self._first_bytes:
            return 0, self._first_bytes
        tail = max(self._first_bytes, self._size_bytes - 4 * KIB)  # Decoders look there for tags and for the length.
        if offset >= tail:
            return tail, self._size_bytes
        beyond = offset - self._first_bytes
        size = min(_BLOCK_BYTES[1], max(_BLOCK_BYTES[0], 1 << beyond.bit_length() >> 1))
        start = offset - beyond % size
        return start, min(start + size, tail)
