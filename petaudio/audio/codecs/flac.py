"""The start of a FLAC file, or all of it, decoded by a kernel that never needs the GIL.

libsndfile takes several times as long, and calls back into Python for a tar member or embedded audio. It still gets
every file that is unusual or damaged, and every segment that needs a seek.
"""

import functools
import struct
from typing import Any, NamedTuple

import numpy as np

from petaudio.audio.codecs.clip import ClipBytes
from petaudio.base.units import KIB, MIB

_WIDTHS = (8, 16, 24)
_START = struct.Struct(">4sI2xH6xQ")
_STREAM_INFO_BYTES = 34
_MAX_METADATA_BLOCKS = 64


class FlacLayout(NamedTuple):
    """`frames` is what the header claims."""

    sample_rate: int
    channels: int
    frames: int
    sample_bits: int
    block_frames: int
    data_offset: int


def parse_header(head: bytes | memoryview, opened: ClipBytes) -> FlacLayout | None:
    """The layout of a clip that starts with `head`, or None if it is anything but common FLAC of a stated length."""
    if len(head) < _START.size:
        return None
    magic, block, block_frames, packed = _START.unpack_from(head)
    if magic != b"fLaC" or block & 0x7FFFFFFF != _STREAM_INFO_BYTES:
        return None
    rate, channels, width, frames = packed >> 44, (packed >> 41 & 7) + 1, (packed >> 36 & 31) + 1, packed % (1 << 36)
    if not (rate and frames and width in _WIDTHS):
        return None
    position = 4
    for _ in range(_MAX_METADATA_BLOCKS):
        if position + 4 > opened.size_bytes:
            break
        block = int.from_bytes(head[position : position + 4] if position + 4 <= len(head) else opened.read(position, 4))
        position += 4 + (block & 0xFFFFFF)
        if block >> 31:
            return FlacLayout(rate, channels, frames, width, block_frames, position)
    return None


def fill(opened: ClipBytes, head: bytes | memoryview, layout: FlacLayout, samples: np.ndarray) -> bool:
    """Decode the first frames into contiguous float32 [frames, channels]. False unless all were there and valid."""
    kernels = _kernels()
    scratch, content = (
        kernels.make_scratch(layout.channels, layout.block_frames),
        memoryview(head)[layout.data_offset :],
    )
    offset, done = max(len(head), layout.data_offset), 0
    while True:
        used, done = kernels.decode_frames(np.frombuffer(content, np.uint8), layout.sample_bits, scratch, samples, done)
        if done == len(samples):
            return True
        content, left = content[used:], opened.size_bytes - offset
        if left <= 0 or len(content) > scratch.nbytes:  # No block is as large as its samples in int64.
            return False
        likely = 1.25 * opened.size_bytes * (len(samples) - done + layout.block_frames) / layout.frames
        if not (more := opened.read_at(offset, min(left, MIB, 4 * KIB + int(likely)))):
            return False
        content, offset = memoryview(b"".join((content, more))), offset + len(more)


@functools.cache
def _kernels() -> Any:
    """Executors never need numba, which is slow to import; and an import statement costs too much for every row."""
    from petaudio.audio.kernels import flac as flac_kernel

    return flac_kernel
