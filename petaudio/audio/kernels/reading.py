"""Opening, reading and decoding the WAV and FLAC clips of several rows in one call."""

import os
from typing import Any

import numpy as np

from petaudio.audio.kernels.bits import unsigned
from petaudio.audio.kernels.clip_bytes import (
    CAPACITY,
    DESCRIPTOR,
    SOURCE_FIELDS,
    SUMMING,
    WINDOW,
    bytes_at,
    head_checksum,
    whole_checksum,
)
from petaudio.audio.kernels.clip_table import (
    ADDRESS,
    ANY_FRAMES,
    CHANNELS,
    CHECKSUM,
    DONE,
    FIRST_FRAME,
    FRAMES,
    HEAD_CHECKSUM,
    IS_FLAC,
    KEEP,
    LEFT,
    MEAN,
    OFFSET,
    RATE,
    READER,
    SIZE,
)
from petaudio.audio.kernels.compiled import inner, kernel
from petaudio.audio.kernels.flac import FLAC, decode_flac, make_samples, parse_flac
from petaudio.audio.kernels.levels import line_of
from petaudio.audio.kernels.libc import address_of, close, lseek, open_file
from petaudio.audio.kernels.wav import RIFF, decode_wav, parse_wav

_READ_ONLY, _SEEK_END = os.O_RDONLY | os.O_CLOEXEC, os.SEEK_END
_SLASH = ord("/")
_WINDOW_BYTES = 1 << 18


def make_scratch() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Make a source, its window, and room for a FLAC frame's samples."""
    return np.zeros(SOURCE_FIELDS, np.int64), np.empty(_WINDOW_BYTES, np.uint8), make_samples()


@inner
def _open(path: Any, clip: Any, source: Any, window: Any) -> int:
    """Make `source` that of a clip, and return its first four bytes, or 0 if it cannot be opened.

    The `path` of a file must be absolute, and be followed by zeros alone.
    """
    for field in range(source.size):
        source[field] = clip[field] if field <= READER else 0
    source[DESCRIPTOR] = -1
    source[WINDOW] = address_of(window)
    source[CAPACITY] = window.size
    if not (source[ADDRESS] or source[READER]):
        for at in range(1, path.size):
            if path[at] and not path[at - 1]:
                return 0
        if path[0] != _SLASH or path[-1]:
            return 0
        source[DESCRIPTOR] = open_file(address_of(path), _READ_ONLY)
        file_bytes = lseek(source[DESCRIPTOR], 0, _SEEK_END)
        source[SIZE] = source[SIZE] or file_bytes
        if source[OFFSET] < 0 or not 0 < source[SIZE] <= file_bytes - source[OFFSET]:
            return 0
    return unsigned(bytes_at(source, 0, 4, 64), 0, 32)


@inner
def _has_head(source: Any, clip: Any) -> bool:
    return not clip[HEAD_CHECKSUM] or head_checksum(source) == clip[HEAD_CHECKSUM]


@inner
def _expect_whole(source: Any, clip: Any, frames: int, span: Any) -> None:
    """Have a clip summed as it is decoded, if more than half of its `frames` are."""
    source[SUMMING] = clip[CHECKSUM] != 0 and 2 * span[2] > frames


@inner
def _is_sound(source: Any, clip: Any) -> bool:
    return not source[SUMMING] or whole_checksum(source) == clip[CHECKSUM]


@inner
def _fits(layout: Any, clip: Any, span: Any, pick: int) -> bool:
    """Check a file's header against the table, and against the row that is to be filled. It may have changed."""
    rate, channels, frames, _, _ = layout
    if not clip[RATE]:
        clip[RATE], clip[CHANNELS], clip[FRAMES] = rate, channels, frames
    if not rate or rate != clip[RATE] or channels != clip[CHANNELS] or clip[FRAMES] not in (frames, ANY_FRAMES):
        return False
    lines = channels if pick == KEEP else 1
    return pick < channels and span[1] == lines and 0 <= clip[FIRST_FRAME] <= frames - span[2]


@inner
def _finish(source: Any, channels: int, data: Any, span: Any, pick: int) -> None:
    """Close the file, and turn the sum of several channels into their mean."""
    if source[DESCRIPTOR] >= 0:
        close(source[DESCRIPTOR])
    sums = line_of(data, span, 0)
    for at in range(sums.size if pick == MEAN and channels > 1 else 0):
        sums[at] /= np.float32(channels)


@kernel
def read_wavs(paths: Any, clips: Any, data: Any, spans: Any, pick: int, scratch: Any, outcomes: Any) -> None:
    """Fill the rows of `Arrays` whose clips are WAV, and note each row's outcome."""
    source, window, _ = scratch
    for row in range(len(clips)):
        clip = clips[row]
        span = spans[row]
        magic = _open(paths[row], clip, source, window)
        outcomes[row] = IS_FLAC if magic == FLAC else LEFT
        if magic == RIFF and _has_head(source, clip):
            layout = parse_wav(source)
            _expect_whole(source, clip, layout[2], span)
            fits = _fits(layout, clip, span, pick)
            if fits and decode_wav(source, layout, clip[FIRST_FRAME], data, span, pick) and _is_sound(source, clip):
                outcomes[row] = DONE
        _finish(source, clip[CHANNELS] * (outcomes[row] == DONE), data, span, pick)


@kernel
def read_flacs(paths: Any, clips: Any, data: Any, spans: Any, pick: int, scratch: Any, outcomes: Any) -> None:
    """Go on with the rows that `read_wavs` found to be FLAC. WAV alone need not wait for this to compile."""
    source, window, samples = scratch
    for row in range(len(clips)):
        if outcomes[row] != IS_FLAC:
            continue
        outcomes[row] = LEFT
        clip = clips[row]
        span = spans[row]
        if _open(paths[row], clip, source, window) == FLAC and _has_head(source, clip):
            layout = parse_flac(source)
            _expect_whole(source, clip, layout[2], span)
            fits = _fits(layout, clip, span, pick)
            if fits and decode_flac(source, layout, clip, data, span, pick, samples) and _is_sound(source, clip):
                outcomes[row] = DONE
        _finish(source, clip[CHANNELS] * (outcomes[row] == DONE), data, span, pick)
