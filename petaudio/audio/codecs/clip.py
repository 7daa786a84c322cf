"""Where a recording's encoded bytes are, reading them, and checking that they are those that were converted."""

import contextlib
import os
from collections.abc import Iterator
from typing import NamedTuple

from petaudio.audio.checksum import HEAD_BYTES, checksum, finished, head_checksum, word_sum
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
_TAIL_BYTES = 4 * KIB
_OTHER_HEAD = "its size or its first bytes differ"
_OTHER_BYTES = "its checksum differs"


class UndecodableError(Exception):
    """The failure to decode a clip, or all of it, with a reason that does not name the clip."""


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

    def changed(self, how: str) -> AudioError:
        """Make the error for a clip that is not the one that was converted."""
        return AudioError(
            f"audio file {self} was replaced or damaged after it was converted: {how}; "
            "restore it, or convert its source again"
        )


class ClipBytes:
    """An open clip, whose bytes `fetch` gives. It has a `descriptor` where a local file holds it and nothing else.

    Its `first_bytes` are fetched at once and kept, and so are its `likely_bytes` once a read passes those. The rest is
    fetched exactly as it is asked for, or `in_blocks` on a grid that coarsens. Blocks take fewer requests, and the same
    requests whatever is read, which is what lets a cache answer them.

    Decoding checks that its audio is whole, unless it `is_probed`: a conversion has then settled its length.
    """

    def __init__(
        self,
        clip: Clip,
        fetch: ReadAt,
        size_bytes: int,
        first_bytes: int,
        likely_bytes: int = 0,
        *,
        descriptor: int | None = None,
        in_blocks: bool = False,
    ) -> None:
        self.clip = clip
        self.size_bytes = size_bytes
        self.descriptor = descriptor
        self.is_probed = False
        self._fetch = fetch
        self._first_bytes = min(size_bytes, first_bytes)
        self._likely_bytes = max(self._first_bytes, likely_bytes)
        self._in_blocks = in_blocks
        self.is_local = clip.encoded is None and urls.is_local(clip.url)
        self._head: bytes | memoryview | None = None
        self._blocks: dict[int, bytes | memoryview] = {}
        # The sum of the words from `likely_bytes` to `_summed_bytes`, taken while the whole clip is being checked.
        self._summing = False
        self._summed_bytes = self._likely_bytes
        self._sum = 0

    @property
    def head(self) -> bytes | memoryview:
        """The start of the clip, as far as it is kept."""
        if self._head is None:
            self._head = self._fetched(0, self._first_bytes)
        return self._head

    def read(self, offset: int, size: int) -> bytes | memoryview:
        """Read a range of the clip, and no more unless it is read in blocks. This gives fewer bytes only at the end."""
        if self._in_blocks:
            file = RangeFile(self.read_at, self.size_bytes)
            file.seek(offset)
            return file.read_view(size)
        stop = min(offset + size, self.size_bytes)
        kept = memoryview(self.head)[offset:stop]
        if offset + len(kept) >= stop:
            return kept
        rest = self._fetched(offset + len(kept), stop)
        return b"".join([kept, rest]) if kept else rest

    def read_at(self, offset: int, size: int) -> bytes | memoryview:
        """Read some of a range, for a library that makes many small reads."""
        if offset < self._likely_bytes:
            head = self.head if offset < len(self.head) else self._likely_head()
            return memoryview(head)[offset : offset + size]
        if self.is_local and not self._in_blocks:
            return self.read(offset, size)
        start, stop = self._block_at(offset)
        return memoryview(self._block(start, stop))[offset - start : offset - start + size]

    def part(self, start: int, stop: int, header: bytes = b"") -> "ClipBytes":
        """View a range as a clip of its own, with no checksums. A `header` replaces as many of its first bytes."""

        def fetch(offset: int, size: int) -> bytes | memoryview:
            return header[offset : offset + size] or self.read_at(start + offset, size)

        part = ClipBytes(self.clip._replace(checksum=0, head_checksum=0), fetch, stop - start, HEAD_BYTES)
        part.is_probed = self.is_probed
        return part

    def check_head(self) -> None:
        if self.clip.head_checksum and head_checksum(self.head, self.size_bytes) != self.clip.head_checksum:
            raise self.clip.changed(_OTHER_HEAD)

    def expect_whole(self) -> None:
        """Note that `check_whole` will follow, so that what is read until then need not be fetched twice."""
        if self.clip.checksum:
            self._summing = True
            self._in_blocks = True

    def check_whole(self) -> None:
        if not self.clip.checksum:
            return
        self._sum_until(self.size_bytes)
        if finished(word_sum(self._likely_head()) + self._sum, self.size_bytes) != self.clip.checksum:
            raise self.clip.changed(_OTHER_BYTES)

    def _fetched(self, start: int, stop: int) -> bytes | memoryview:
        content = self._fetch(start, stop - start) if start < stop else b""
        while len(content) < stop - start:
            more = self._fetch(start + len(content), stop - start - len(content))
            if not more:
                raise OSError("the file became shorter while it was read")
            content = b"".join([content, more])
        return content

    def _likely_head(self) -> bytes | memoryview:
        if len(self.head) < self._likely_bytes:
            self._head = b"".join([self.head, self._fetched(len(self.head), self._likely_bytes)])
        return self.head

    def _block_at(self, offset: int) -> tuple[int, int]:
        # Decoders look at the tail for tags and for the length.
        tail = max(self._likely_bytes, _whole_words(self.size_bytes - _TAIL_BYTES))
        if offset >= tail:
            return tail, self.size_bytes
        beyond = offset - self._likely_bytes
        size = min(_BLOCK_BYTES[1], max(_BLOCK_BYTES[0], 1 << beyond.bit_length() >> 1))
        start = offset - beyond % size
        return start, min(start + size, tail)

    def _block(self, start: int, stop: int) -> bytes | memoryview:
        if self._summing:
            self._sum_until(start)
        block = self._blocks.pop(start, None) or self._fetched(start, stop)
        self._blocks[start] = block
        if len(self._blocks) > _BLOCKS_KEPT:
            del self._blocks[next(iter(self._blocks))]
        if self._summing and start == self._summed_bytes:
            self._sum += word_sum(block, start)
            self._summed_bytes = stop
        return block

    def _sum_until(self, offset: int) -> None:
        self._summing = True
        while self._summed_bytes < offset:
            self._block(*self._block_at(self._summed_bytes))


@contextlib.contextmanager
def open_clip(clip: Clip, storage: Storage, share: float = 1.0, *, seeks: bool = False) -> Iterator[ClipBytes]:
    """Open a clip for reading, and check its head.

    `share` is how much of the clip, from its start, is likely to be read. With `seeks`, only a later part of that is
    wanted, so nothing but the head is fetched ahead.
    """
    try:
        with _opened(clip, storage, share, seeks) as opened:
            opened.check_head()
            yield opened
    except (FileNotFoundError, MissingFileError) as error:
        raise AudioError(
            f"audio file {one_line(clip.url)} not found; restore it, or set audio_root or path_map"
        ) from error
    except StorageError as error:
        raise AudioError(f"audio file {clip} cannot be read ({error}); check the store and storage_options") from error
    except OSError as error:  # One with no number is ours, for a file that is too short.
        remedy = "check its permissions and its disk" if error.errno else "restore it, or convert again"
        raise AudioError(f"audio file {clip} cannot be read ({error}); {remedy}") from error


def read_clip(clip: Clip, storage: Storage) -> bytes:
    """Read and check all of a clip's encoded bytes, to embed them."""
    with open_clip(clip._replace(head_checksum=0), storage) as opened:  # Checking it first would take a request.
        require_embeddable(clip, opened.size_bytes)
        content = clip.encoded
        if content is None:
            content = storage.read_range(clip.url, clip.offset_bytes, opened.size_bytes)
    if clip.head_checksum and head_checksum(content, len(content)) != clip.head_checksum:
        raise clip.changed(_OTHER_HEAD)
    if clip.checksum and checksum(content) != clip.checksum:
        raise clip.changed(_OTHER_BYTES)
    return content


def require_embeddable(clip: object, size_bytes: int, limit_bytes: int | None = None) -> None:
    if size_bytes > (limit_bytes := limit_bytes or MAX_EMBEDDED_BYTES):
        raise AudioError(
            f"{clip} takes more than the {format_bytes(limit_bytes)} that a row may embed; cut it into segments "
            "with windows= or with offset and duration, or convert without embed_audio and transcode"
        )


@contextlib.contextmanager
def _opened(clip: Clip, storage: Storage, share: float, seeks: bool) -> Iterator[ClipBytes]:
    if clip.encoded is not None:
        view = memoryview(clip.encoded)
        yield ClipBytes(clip, lambda offset, size: view[offset : offset + size], len(view), len(view))
    elif urls.is_local(clip.url):
        descriptor = os.open(clip.url, os.O_RDONLY)
        try:
            yield ClipBytes(
                clip,
                lambda offset, size: os.pread(descriptor, size, clip.offset_bytes + offset),
                _size(clip, os.fstat(descriptor).st_size),
                HEAD_BYTES,
                descriptor=descriptor if clip.size_bytes is None else None,
            )
        finally:
            os.close(descriptor)
    else:
        size_bytes = _size(clip, storage.size(clip.url))
        likely_bytes = _likely_bytes(size_bytes, share)
        in_blocks = storage.cache is not None or (share > 0.5 and not seeks)
        yield ClipBytes(
            clip,
            lambda offset, size: storage.read_range(clip.url, clip.offset_bytes + offset, size),
            size_bytes,
            HEAD_BYTES if seeks and not in_blocks else likely_bytes,
            likely_bytes,
            in_blocks=in_blocks,
        )


def _size(clip: Clip, file_bytes: int) -> int:
    if clip.size_bytes is None:
        return file_bytes
    if clip.offset_bytes + clip.size_bytes > file_bytes:
        raise OSError("the file ends before the member does")
    return clip.size_bytes


def _likely_bytes(size_bytes: int, share: float) -> int:
    """Estimate how much of a clip holds its header and that share of its audio."""
    estimate = HEAD_BYTES + _whole_words(int(1.25 * share * size_bytes)) if share else _HEADER_BYTES
    return min(size_bytes, _FIRST_BLOCK_BYTES, estimate)


def _whole_words(size_bytes: int) -> int:
    """Round down to where a piece of a checksum may start."""
    return size_bytes - size_bytes % 4
