"""16-bit PCM WAV, read straight from the file. Every other kind of WAV is left to libsndfile."""

import struct
from typing import NamedTuple

import numpy as np

from petaudio.audio.codecs.clip import ClipBytes

HEAD_BYTES = 4096
_PCM = 1
_BLOCK_SAMPLES = 1 << 20
_SCALE = np.float32(1 / 32768)


class Pcm16(NamedTuple):
    sample_rate: int
    channels: int
    frames: int
    data_offset: int


def parse_header(head: bytes | memoryview, file_bytes: int) -> Pcm16 | None:
    """The layout of a file that starts with `head`, or None if it is anything but plain 16-bit PCM."""
    if head[:4] != b"RIFF" or head[8:12] != b"WAVE":
        return None
    position, sample_rate, channels = 12, 0, 0
    while position + 8 <= min(len(head), HEAD_BYTES):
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


def fill(opened: ClipBytes, head: bytes | memoryview, layout: Pcm16, start: int, samples: np.ndarray) -> None:
    """Read the frames from `start` on into contiguous float32 [frames, channels], taking what it can from `head`."""
    offset, flat = layout.data_offset + 2 * start * layout.channels, samples.reshape(-1)
    done = max(0, min(len(flat), (len(head) - offset) // 2))
    if done:
        np.multiply(np.frombuffer(head, "<i2", done, offset), _SCALE, out=flat[:done])
    for first in range(done, len(flat), _BLOCK_SAMPLES):
        block = flat[first : first + _BLOCK_SAMPLES]
        if len(content := opened.read(offset + 2 * first, 2 * len(block))) < 2 * len(block):
            raise OSError("the file became shorter while it was read")
        np.multiply(np.frombuffer(content, "<i2"), _SCALE, out=block)
