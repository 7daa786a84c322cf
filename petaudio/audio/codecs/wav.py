"""16-bit PCM WAV without numba or libsndfile, for conversions and for clips that the kernel does not open."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from petaudio.audio.checksum import HEAD_BYTES
from petaudio.audio.codecs.clip import ClipBytes
from petaudio.audio.codecs.containers.sized import WAV_PADDING_BYTES
from petaudio.audio.codecs.decoder import BLOCK_SAMPLES, Decoder

_PCM = 1
_SCALE = np.float32(1 / 32768)


class Pcm16(NamedTuple):
    sample_rate: int
    channels: int
    frames: int
    data_offset: int


def parse_header(head: bytes | memoryview, file_bytes: int) -> Pcm16 | None:
    """Find the layout of a file that starts with `head`, or return None if it is anything but plain 16-bit PCM."""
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
            # A size that disagrees with the file's is left to the decoders that check whether a clip is whole.
            if not (0 < sample_rate < 1 << 31 and channels and 0 < size <= file_bytes - position):
                return None
            outer_stop = 8 + int.from_bytes(head[4:8], "little")
            if file_bytes - max(outer_stop, position + size) >= WAV_PADDING_BYTES:
                return None
            return Pcm16(sample_rate, channels, size // (2 * channels), position)
        position += size + size % 2
    return None


class WavDecoder(Decoder):
    """A decoder of 16-bit PCM that reads just the bytes of the frames wanted."""

    def __init__(self, opened: ClipBytes, layout: Pcm16) -> None:
        super().__init__(opened)
        self.sample_rate, self.channels, self.frames, self._data_offset = layout

    def _blocks(self, start: int, stop: float) -> Iterator[np.ndarray]:
        end = int(min(stop, self.frames))
        step = max(1, BLOCK_SAMPLES // self.channels)
        frame_bytes = 2 * self.channels
        for first in range(start, end, step):
            content = self.opened.read(self._data_offset + first * frame_bytes, min(step, end - first) * frame_bytes)
            yield np.frombuffer(content, "<i2").reshape(-1, self.channels) * _SCALE
