"""Opening, reading and decoding the WAV and FLAC clips of several rows in one call."""

import os
from typing import Any

import numpy as np

from petaudio.audio.kernels.bits import unsigned
from petaudio.audio.kernels.clip_bytes import CAPACITY, DESCRIPTOR, HELD, WINDOW, bytes_at
from petaudio.audio.kernels.clip_table import (
    ADDRESS,
    ANY_FRAMES,
    CHANNELS,
    DONE,
    FIRST_FRAME,
    FRAMES,
    IS_FLAC,
    KEEP,
    LEFT,
    MEAN,
    OFFSET,
    RATE,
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
    return np.zeros(8, np.int64), np.empty(_WINDOW_BYTES, np.uint8), make_samples()


@inner
def _open(path: Any, clip: Any, source: Any, window: Any) -> int:
    """Make `source` that of a clip, and return its first four bytes, or 0 if it cannot be opened.

    The `path` of a file must be absolute, and be followed by zeros alone.
    """
    source[ADDRESS], source[OFFSET], source[SIZE] = clip[ADDRESS], clip[OFFSET], clip[SIZE]
    source[DESCRIPTOR], source[WINDOW], source[CAPACITY], source[HELD] = -1, address_of(window), window.size, 0
    if not source[ADDRESS]:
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
    return unsigned(bytes_at(source, 0, 4, 1024), 0, 32)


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
        magic = _open(paths[row], clips[row], source, window)
        outcomes[row] = IS_FLAC if magic == FLAC else LEFT
        if magic == RIFF:
            layout = parse_wav(source)
            fits = _fits(layout, clips[row], spans[row], pick)
            if fits and decode_wav(source, layout, clips[row, FIRST_FRAME], data, spans[row], pick):
                outcomes[row] = DONE
        _finish(source, clips[row, CHANNELS] * (outcomes[row] == DONE), data, spans[row], pick)


@kernel
def read_flacs(paths: Any, clips: Any, data: Any, spans: Any, pick: int, scratch: Any, outcomes: Any) -> None:
    """Go on with the rows that `read_wavs` found to be FLAC. WAV alone need not wait for this to compile."""
    source, window, samples = scratch
    for row in range(len(clips)):
        if outcomes[row] != IS_FLAC:
            continue
        outcomes[row] = LEFT
        if _open(paths[row], clips[row], source, window) == FLAC:
            layout = parse_flac(source)
            fits = _fits(layout, clips[row], spans[row], pick)
            if fits and decode_flac(source, layout, clips[row, FIRST_FRAME], data, spans[row], pick, samples):
                outcomes[row] = DONE
        _finish(source, clips[row, CHANNELS] * (outcomes[row] == DONE), data, spans[row], pick)
