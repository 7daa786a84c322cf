"""16-bit PCM WAV, read straight from the file. Every other kind of WAV is left to libsndfile."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from petaudio.audio.clip import ClipBytes
from petaudio.storage.range_file import RangeFile

HEAD_BYTES = 4096
_PCM = 1
_BLOCK_SAMPLES = 1 << 20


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


class PcmDecoder:
    def __init__(self, opened: ClipBytes, layout: Pcm16) -> None:
        self._opened, self._layout = opened, layout
        self.sample_rate, self.channels, self.known_frames = layout.sample_rate, layout.channels, layout.frames

    def blocks(self, start: int, stop: float) -> Iterator[np.ndarray]:
        file, frame_bytes = RangeFile(self._opened.read_at, self._opened.size_bytes), 2 * self.channels
        file.seek(self._layout.data_offset + start * frame_bytes)
        end, step = int(min(stop, self._layout.frames)), max(1, _BLOCK_SAMPLES // self.channels)
        for first in range(start, end, step):
            size = min(step, end - first) * frame_bytes
            if len(content := file.read_view(size)) < size:
                raise OSError("the file became shorter while it was read")
            pcm = np.frombuffer(content, "<i2").reshape(-1, self.channels)
            yield np.multiply(pcm, np.float32(1 / 32768), dtype=np.float32)

    def close(self) -> None:
        pass
