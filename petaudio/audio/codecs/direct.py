"""Decoding WAV and FLAC with petaudio's own kernel, several clips in one call and without the GIL.

libsndfile takes several times as long over FLAC, and calls back into Python for a tar member or embedded audio. It
still gets every file that is unusual or damaged.
"""

import contextlib
import ctypes
import functools
import threading
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from petaudio.audio.arrays import Arrays, Shapes
from petaudio.audio.codecs.clip import ClipBytes, UndecodableError
from petaudio.audio.codecs.containers import flac
from petaudio.audio.codecs.decoder import BLOCK_SAMPLES, CallbackFile, Decoder
from petaudio.audio.kernels.clip_table import (
    ADDRESS,
    CHANNELS,
    DONE,
    FIRST_FRAME,
    FRAMES,
    IS_FLAC,
    KEEP,
    LAST_BLOCK_BYTE,
    MEAN,
    RATE,
    READER,
    SIZE,
    make_table,
)

_PICKS = {"mean": MEAN, "keep": KEEP}
# The address to fill, the bytes to read and their offset, as for pread. It returns the bytes read.
_Reader = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64, ctypes.c_int64, ctypes.c_int64)
# One type serves for any size, since ctypes makes a class for each.
_Memory = ctypes.c_char * (1 << 30)
_thread = threading.local()


def read_clips(paths: Sequence[bytes], clips: np.ndarray, channels: str | int, output: Arrays) -> list[int]:
    """Fill `output` from a table of `clips`, and return the rows that are left for another decoder.

    A clip with no ADDRESS or READER is in the file at its path. `channels` is "mean", "keep" or the number of the one
    to take. A clip that fails its checksum is left too, and the other decoder then says what is wrong with it.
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


class KernelDecoder(Decoder):
    """A decoder of one open WAV or FLAC clip, which hands over to a `fallback` where the kernel stops."""

    def __init__(self, opened: ClipBytes, fallback: Callable[[ClipBytes], Decoder]) -> None:
        super().__init__(opened)
        self._fallback = fallback
        self._file = CallbackFile(opened.read, opened.size_bytes)
        self._table = make_table(1)
        self._table[0, SIZE] = opened.size_bytes
        if len(opened.head) == opened.size_bytes:
            self._table[0, ADDRESS] = pa.py_buffer(opened.head).address
        else:
            self._reader = _Reader(functools.partial(_read_into, self._file))
            self._table[0, READER] = ctypes.cast(self._reader, ctypes.c_void_p).value
        if not self._decode("mean", Arrays.empty(Shapes.alike(1, (0,)))):
            raise UndecodableError("it is not common WAV or FLAC")
        self.sample_rate, self.channels, self.frames = self._table[0, [RATE, CHANNELS, FRAMES]].tolist()

    def _blocks(self, start: int, stop: float) -> Iterator[np.ndarray]:
        end = int(min(stop, self.frames))
        step = max(1, BLOCK_SAMPLES // self.channels)
        # The kernel seeks by the frames' numbers. From the start, it notices by itself that they are wrong.
        is_renumbered = start > 0 and self.opened.head[:4] == b"fLaC" and flac.first_sample(self.opened) > 0
        for first in range(start, end, step):
            block = np.empty((1, self.channels, min(step, end - first)), np.float32)
            self._table[0, FIRST_FRAME] = first
            if is_renumbered or not self._decode("keep", Arrays.of_block(block)):
                with contextlib.closing(self._fallback(self.opened)) as rest:
                    yield from rest._blocks(first, stop)
                return
            yield block[0].T

    def _require_end(self, position: int, walked_seconds: float) -> None:
        self._require_flac_end(position)
        if read_bytes := int(self._table[0, LAST_BLOCK_BYTE]):
            flac.require_one_stream(self.opened, read_bytes)

    def _decode(self, channels: str, output: Arrays) -> bool:
        left = read_clips([b""], self._table, channels, output)
        self._file.check()
        return not left


def _read_into(file: CallbackFile, address: int, size: int, offset: int) -> int:
    file.seek(offset)
    return file.readinto(memoryview(_Memory.from_address(address))[:size])
