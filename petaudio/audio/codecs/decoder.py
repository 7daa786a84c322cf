"""The interface of the decoders, and the code that they share."""

import abc
import functools
import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from petaudio.audio.codecs.clip import Clip, ClipBytes, UndecodableError
from petaudio.audio.codecs.containers import flac, matroska, mp3, mp4, ogg, sized
from petaudio.base.units import KIB
from petaudio.errors import AudioError
from petaudio.storage.range_file import RangeFile, ReadAt

# A decoder holds about this many samples at a time, however long the clip is.
BLOCK_SAMPLES = 1 << 18
_MOST_EMPTY_BYTES = 8 * KIB
_WALKS = {"mp3": mp3.walk, "mov": mp4.walk, "ogg": ogg.walk, "matroska": matroska.walk}


class Decoder(abc.ABC):
    """An open clip. `frames` is the length that its header declares, or 0; only decoding tells the true one.

    `container` is the library's name for the file's format, in lower case.
    """

    sample_rate: int
    channels: int
    frames: int
    lossy = False
    container = ""

    def __init__(self, opened: ClipBytes) -> None:
        self.opened = opened

    def blocks(self, start: int, stop: float) -> Iterator[np.ndarray]:
        """Yield the frames from `start` to `stop` or the end, as float32 [frames, channels]. Call it only once.

        If they are more than half of the clip, all of it is checked before the last block is given.
        """
        blocks = self._blocks(start, stop) if self.opened.is_probed else self._whole_blocks(start, stop)
        if not self.opened.clip.checksum:
            yield from blocks
            return
        is_most = 2 * (min(stop, self.frames or stop) - start) > self.frames
        if is_most:
            self.opened.expect_whole()
        last = None
        frames = 0
        for block in blocks:
            if last is not None:
                yield last
            last = block
            frames += len(block)
        # A header may overstate the length, which shows when the clip ends before `stop`.
        if is_most or start < frames < stop - start:
            self.opened.check_whole()
        if last is not None:
            yield last

    @abc.abstractmethod
    def _blocks(self, start: int, stop: float) -> Iterator[np.ndarray]: ...

    def _whole_blocks(self, start: int, stop: float) -> Iterator[np.ndarray]:
        """Yield the blocks, but none that follows a hole in the file. If they reach its end, that must be all there."""
        walk = _WALKS.get(self.container, sized.walk)(self.opened, self.sample_rate)
        sound_seconds = 0.0
        position = start
        for block in self._blocks(start, stop):
            position += len(block)
            while sound_seconds * self.sample_rate < position and (seconds := next(walk, None)) is not None:
                sound_seconds = seconds
            yield block
        if position < stop:
            sound_seconds = max([sound_seconds, *walk])
            self._require_end(position, sound_seconds if sound_seconds < math.inf else 0.0)
            if not position and self.opened.size_bytes > _MOST_EMPTY_BYTES:
                raise UndecodableError(f"its header counts no samples, though it has {self.opened.size_bytes:,} bytes")

    def _require_end(self, position: int, walked_seconds: float) -> None:  # noqa: B027
        """Refuse a clip whose audio goes on after `position`, where decoding ended, as its header or its walk shows."""

    def _require_flac_end(self, position: int) -> None:
        if position < self.frames and not flac.is_excerpt(self.opened, position):
            self._require_frames(position, self.frames)

    def _require_frames(self, position: int, frames: float) -> None:
        if position < frames:
            raise UndecodableError(
                f"it is cut short or damaged: only {position / self.sample_rate:,.2f} s of "
                f"{frames / self.sample_rate:,.2f} s can be read"
            )

    def close(self) -> None:  # noqa: B027
        """Free what a library holds."""


class CallbackFile(RangeFile):
    """A file for a C library, which would take an exception for the end of the file. `check` raises it afterwards."""

    def __init__(self, read_at: ReadAt, size_bytes: int) -> None:
        super().__init__(read_at, size_bytes)
        self._error: BaseException | None = None

    def readinto(self, buffer: Any) -> int:
        try:
            return 0 if self._error else super().readinto(buffer)
        except BaseException as error:
            self._error = error
            return 0

    def check(self) -> None:
        if self._error:
            raise self._error


def mix_channels(clip: Clip, channels: str | int, block: np.ndarray) -> np.ndarray:
    """Turn [frames, channels] into their "mean" or the numbered one, as [frames]; or "keep" [channels, frames]."""
    count = block.shape[1]
    if channels == "keep":
        return block.T
    if channels == "mean":  # numpy's own mean is several times slower over so short an axis.
        return block[:, 0] if count == 1 else functools.reduce(np.add, block.T) / np.float32(count)
    if int(channels) < count:
        return block[:, int(channels)]
    raise AudioError(f"{clip} has {count} channel(s), so none numbered {channels}; use channels='mean'")


def finite(block: np.ndarray) -> np.ndarray:
    if not np.isfinite(block).all():
        raise UndecodableError("it has samples that are NaN or infinite")
    return block


def between(blocks: Iterable[np.ndarray], position: int, start: int, stop: float) -> Iterator[np.ndarray]:
    """Yield what lies from `start` to `stop` in blocks that begin at frame `position`."""
    for block in blocks:
        wanted = block[max(0, start - position) : int(max(0, min(len(block), stop - position)))]
        if len(wanted):
            yield wanted
        position += len(block)
        if position >= stop:
            return
