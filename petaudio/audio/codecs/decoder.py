"""The interface of the decoders, and the code that they share."""

import abc
import functools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from petaudio.audio.codecs.clip import Clip, ClipBytes
from petaudio.errors import AudioError
from petaudio.storage.range_file import RangeFile, ReadAt

# A decoder holds about this many samples at a time, however long the clip is.
BLOCK_SAMPLES = 1 << 18


class UndecodableError(Exception):
    """A decoder's failure on a clip, with the reason in the decoder's own words."""


class Decoder(abc.ABC):
    """An open clip. `frames` is the length that its header declares, or 0; only decoding tells the true one."""

    sample_rate: int
    channels: int
    frames: int
    lossy = False

    def __init__(self, opened: ClipBytes) -> None:
        self.opened = opened

    def blocks(self, start: int, stop: float) -> Iterator[np.ndarray]:
        """Yield the frames from `start` to `stop` or the end, as float32 [frames, channels]. Call it only once.

        If they are more than half of the clip, all of it is checked before the last block is given.
        """
        if not self.opened.clip.checksum:
            yield from self._blocks(start, stop)
            return
        is_most = 2 * (min(stop, self.frames or stop) - start) > self.frames
        if is_most:
            self.opened.expect_whole()
        last = None
        frames = 0
        for block in self._blocks(start, stop):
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
