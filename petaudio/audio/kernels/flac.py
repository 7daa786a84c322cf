"""Decoding any stretch of a FLAC stream of 8, 16 or 24 bits and a stated length. The format is RFC 9639's."""

from typing import Any

import numpy as np

from petaudio.audio.kernels.bits import unsigned
from petaudio.audio.kernels.clip_bytes import bytes_at, target_of
from petaudio.audio.kernels.clip_table import FIRST_FRAME, LAST_BLOCK_BYTE, LAST_BLOCK_FRAME, MEAN, SIZE
from petaudio.audio.kernels.compiled import inner
from petaudio.audio.kernels.flac_frames import MAX_ORDER, decode_frame, frame_header

FLAC = int.from_bytes(b"fLaC")
_STREAM_INFO_BYTES = 34
_MAX_METADATA_BLOCKS = 64
_MAX_CHANNELS, _MAX_BLOCK_FRAMES = 8, 16384
_MAX_SEEKS = 64
_HEADER_BYTES = 16


def make_samples() -> np.ndarray:
    """Make, for each channel: room that weights of zero reach back into, a block's samples, and the weights."""
    return np.empty((_MAX_CHANNELS, MAX_ORDER + _MAX_BLOCK_FRAMES + MAX_ORDER), np.int64)


@inner
def parse_flac(source: Any) -> tuple[int, int, int, int, int]:
    """Find the rate, the channels, the frames that the header claims, where they start, and a sample's bits.

    The rate is 0 for any other kind of file.
    """
    head = bytes_at(source, 0, 8 + _STREAM_INFO_BYTES, 0)
    rate, channels, bits = unsigned(head, 144, 20), unsigned(head, 164, 3) + 1, unsigned(head, 167, 5) + 1
    frames, at = unsigned(head, 172, 36), 4
    if unsigned(head, 33, 31) == _STREAM_INFO_BYTES and frames and bits in (8, 16, 24):
        for _ in range(_MAX_METADATA_BLOCKS):
            block = unsigned(bytes_at(source, at, 4, 1024), 0, 32)
            at += 4 + (block & 0xFFFFFF)
            if block >> 31:
                return rate, channels, frames, at, bits
    return 0, 0, 0, 0, 0


@inner
def _seek(source: Any, layout: Any, block_frames: int, frame_bytes: int, clip: Any) -> tuple[int, int]:
    """Find a frame that begins at most a block or two before the FIRST_FRAME: its byte, and its first sample.

    Other bytes may look like a header. The search then ends in the wrong place, where decoding fails its checksum.
    """
    _, channels, high_sample, low, bits = layout
    start = clip[FIRST_FRAME]
    low_sample = 0
    high = source[SIZE]
    if 0 < clip[LAST_BLOCK_FRAME] <= start:
        low = clip[LAST_BLOCK_BYTE]
        low_sample = clip[LAST_BLOCK_FRAME]
    for attempt in range(_MAX_SEEKS):
        if start - low_sample < 2 * block_frames or high <= low + 1:
            break
        # Interpolation is quick where the bit rate is steady, and halving is sure.
        share = 0.5 if attempt % 3 == 2 else (start - block_frames - low_sample) / max(1, high_sample - low_sample)
        guess = low + max(1, int(share * (high - low)))
        content, at, sample = bytes_at(source, guess, frame_bytes + _HEADER_BYTES, 0), 0, -1
        for at in range(min(content.size - 1, frame_bytes)):
            if content[at] == 0xFF and content[at + 1] >> 1 == 0x7C:
                end, _, _, sample = frame_header(content[at:], bits, channels, block_frames)
                if end > 0 and low_sample < sample <= high_sample:
                    break
                sample = -1
        if 0 <= sample <= start:
            low, low_sample = guess + at, sample
        else:
            high, high_sample = guess, high_sample if sample < 0 else sample
    return low, low_sample


@inner
def _to_floats(values: Any, bits: int, target: Any, add: bool) -> bool:
    """Scale whole samples into `target`, or add them to it. False unless all fit in `bits`."""
    scale, half, seen = np.float32(0.5) ** (bits - 1), 1 << bits - 1, 0
    for at in range(target.size):
        value, seen = np.float32(np.int32(values[at])) * scale, seen | values[at] + half
        target[at] = target[at] + value if add else value
    return not seen >> bits


@inner
def decode_flac(source: Any, layout: Any, clip: Any, data: Any, span: Any, pick: int, scratch: Any) -> bool:
    """Fill a row of `Arrays` with the frames from the clip's FIRST_FRAME on. False unless all were there and valid."""
    _, channels, total, _, bits = layout
    start = clip[FIRST_FRAME]
    stop = start + span[2]
    head = bytes_at(source, 0, 18, 0)
    block_frames = unsigned(head, 80, 16)
    if block_frames > _MAX_BLOCK_FRAMES:
        return False
    frame_bytes = 64 + channels * (8 + block_frames * (bits + 1) // 8)  # That of samples stored as they are.
    stated_bytes = unsigned(head, 120, 24)  # The largest frame's, or 0.
    if stated_bytes:
        frame_bytes = min(frame_bytes, stated_bytes)
    at, position = _seek(source, layout, block_frames, frame_bytes, clip)
    while position < stop:
        likely = int(source[SIZE] * (stop - position) / total)
        content = bytes_at(source, at, frame_bytes, likely)
        used, frames = decode_frame(content, bits, channels, block_frames, position, stop, scratch)
        if not used:
            return False
        first, last = max(start, position), min(stop, position + frames)
        for channel in range(channels if first < last else 0):
            target = target_of(data, span, channel, pick, first - start, last - first)
            values = scratch[channel][MAX_ORDER + first - position :]
            if not _to_floats(values, bits, target, pick == MEAN and channel > 0):
                return False
        clip[LAST_BLOCK_BYTE] = at
        clip[LAST_BLOCK_FRAME] = position
        at += used
        position += frames
    return True
