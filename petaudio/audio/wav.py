"""16-bit PCM WAV, read straight from the file. Every other kind of WAV is left to libsndfile."""

import os
import struct
from typing import NamedTuple

import numpy as np

HEAD_BYTES = 4096
_PCM = 1


class Pcm16(NamedTuple):
    sample_rate: int
    channels: int
    frames: int
    data_offset: int


def parse_header(head: bytes, file_bytes: int) -> Pcm16 | None:
    """The layout of a file that starts with `head`, or None if it is anything but plain 16-bit PCM."""
    if head[:4] != b"RIFF" or head[8:12] != b"WAVE":
        return None
    position, sample_rate, channels = 12, 0, 0
    while position + 8 <= len(head):
        chunk, size = struct.unpack_from("<4sI", head, position)
        position += 8
        if chunk == b"fmt " and size >= 16 and position + 16 <= len(head):
            codec, channels, sample_rate, _, frame_bytes, bits = struct.unpack_from("<HHIIHH", head, position)
            if codec != _PCM or bits != 16 or frame_bytes != 2 * channels:
                return None
        elif chunk == b"data":
            # A size of 0 or past the end comes from a writer that was cut off, and libsndfile knows those cases.
            if not (0 < sample_rate < 1 << 31 and channels and 0 < size <= file_bytes - position):
                return None
            return Pcm16(sample_rate, channels, size // (2 * channels), position)
        position += size + size % 2
    return None


def read_samples(descriptor: int, layout: Pcm16, frames: int) -> np.ndarray:
    """The first `frames` frames, as float32 [frames, channels]."""
    pcm = np.empty((frames, layout.channels), "<i2")
    view, done = pcm.reshape(-1).view(np.uint8).data, 0
    while done < pcm.nbytes:
        count = os.preadv(descriptor, [view[done:]], layout.data_offset + done)
        if not count:
            raise OSError("the file became shorter while it was read")
        done += count
    return np.multiply(pcm, np.float32(1 / 32768), dtype=np.float32)
