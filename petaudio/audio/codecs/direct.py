"""Decoding WAV and FLAC with petaudio's own kernel, several clips in one call and without the GIL.

libsndfile takes several times as long over FLAC, and calls back into Python for a tar member or embedded audio. It
still gets every file that is unusual or damaged.
"""

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from petaudio.audio.arrays import Arrays, Shapes
from petaudio.audio.codecs.clip import ClipBytes
from petaudio.audio.codecs.decoder import BLOCK_SAMPLES, Decoder, UndecodableError
from petaudio.audio.kernels.clip_table import (
    ADDRESS,
    CHANNELS,
    DONE,
    FIRST_FRAME,
    FRAMES,
    IS_FLAC,
    KEEP,
    MEAN,
    OFFSET,
    RATE,
    SIZE,
)

_PICKS = {"mean": MEAN, "keep": KEEP}
_thread = threading.local()


def read_clips(paths: Sequence[bytes], clips: np.ndarray, channels: str | int, output: Arrays) -> list[int]:
    """Fill `output` from a table of `clips`, and return the rows that are left for another decoder.

    A clip with no ADDRESS is in the file at its path. `channels` is "mean", "keep" or the number of the one to take.
    """
    from petaudio.audio.kernels.reading import make_scratch, read_flacs, read_wavs

    if not hasattr(_thread, "scratch"):
        _thread.scratch = make_scratch()
    texts = np.array(paths, f"S{max(map(len, paths)) + 1}").view(np.uint8).reshape(len(paths), -1)
    pick, outcomes = _PICKS[channels] if isinstance(channels, str) else int(channels), np.empty(len(paths), np.uint8)
    arguments = texts, clips, output.data, output.spans, pick, _thread.scratch, outcomes
    read_wavs(*arguments)
    if IS_FLAC in outcomes.tolist():
        read_flacs(*arguments)
    return (outcomes != DONE).nonzero()[0].tolist()


class FlacDecoder:
    """A decoder of one FLAC clip, which hands over to a `fallback` where the kernel stops.

    Of a remote clip, the kernel has only the `head` that has been fetched.
    """

    lossy = False

    def __init__(self, opened: ClipBytes, head: bytes | memoryview, fallback: Callable[[ClipBytes], Decoder]) -> None:
        self._fallback = fallback
        self._opened, clip, self._table = opened, opened.clip, np.zeros((1, 7), np.int64)
        self._held = pa.py_buffer(head if clip.encoded is None else clip.encoded)
        self._path = clip.url.encode(errors="surrogateescape") if opened.is_local else b""
        if opened.is_local:
            self._table[0, [OFFSET, SIZE]] = clip.offset_bytes, opened.size_bytes
        else:
            self._table[0, [ADDRESS, SIZE]] = self._held.address, self._held.size
        if read_clips([self._path], self._table, "mean", Arrays.empty(Shapes.alike(1, (0,)))):
            raise UndecodableError("it is not common FLAC")
        self.sample_rate, self.channels, self.frames = self._table[0, [RATE, CHANNELS, FRAMES]].tolist()

    def blocks(self, start: int, stop: float) -> Iterator[np.ndarray]:
        while (frames := int(min(stop, self.frames, start + BLOCK_SAMPLES // self.channels) - start)) > 0:
            block, self._table[0, FIRST_FRAME] = np.empty((1, self.channels, frames), np.float32), start
            if read_clips([self._path], self._table, "keep", Arrays.of_block(block)):
                with contextlib.closing(self._fallback(self._opened)) as rest:
                    yield from rest.blocks(start, stop)
                return
            yield block[0].T
            start += frames

    def close(self) -> None:
        pass
