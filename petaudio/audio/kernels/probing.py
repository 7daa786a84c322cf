"""Reading many short WAV files whole in one call, for their headers, their checksums and their recordings' ids."""

import os
from typing import Any

import numpy as np

from petaudio.audio.checksum import HEAD_BYTES, MASK
from petaudio.audio.codecs.containers.sized import WAV_PADDING_BYTES
from petaudio.audio.kernels.bits import unsigned
from petaudio.audio.kernels.clip_bytes import SUM, SUMMED, head_checksum, whole_checksum
from petaudio.audio.kernels.clip_table import ADDRESS, SIZE
from petaudio.audio.kernels.compiled import inner, kernel
from petaudio.audio.kernels.libc import address_of, array_at, call_reader, close, open_file, pread
from petaudio.audio.kernels.wav import RIFF, parse_wav

_READ_ONLY = os.O_RDONLY | os.O_CLOEXEC
# The scratch memory has room for a digest, and then for what is hashed: a file's size, and its bytes.
_SIZE_AT, CONTENT_AT = 32, 40
_FORMAT = int.from_bytes(b"fmt ")
_PCM = int.from_bytes(b"\1\0")


@kernel
def probe_wavs(paths: Any, sizes: Any, sha256: int, source: Any, scratch: Any, found: Any) -> None:
    """Fill a row of `found` for each file that has its size and is plain 16-bit PCM, as `WavFiles` lists the values.

    Each of the `paths` ends in a zero. `sha256` is the address of OpenSSL's function of that name.
    """
    start = address_of(scratch)
    words = array_at(start, CONTENT_AT // 8, np.int64)
    content = scratch[CONTENT_AT:]
    for row in range(len(sizes)):
        size = sizes[row]
        descriptor = open_file(address_of(paths[row]), _READ_ONLY)
        if descriptor < 0:
            continue
        read = pread(descriptor, start + CONTENT_AT, min(size + 1, content.size), 0)
        close(descriptor)
        source[ADDRESS] = start + CONTENT_AT
        source[SIZE] = size
        source[SUM] = source[SUMMED] = 0
        if read != size:
            continue
        layout = parse_wav(source)
        if not _is_plain(content[:size], layout):
            continue
        values = found[row]
        values[0], values[1], values[2] = layout[:3]
        values[3] = head_checksum(source)
        values[4] = whole_checksum(source)
        words[_SIZE_AT // 8] = size
        if not call_reader(sha256, start + _SIZE_AT, 8 + size, start):
            values[0] = 0
        values[5] = max(1, words[0] & MASK)


@inner
def _is_plain(content: Any, layout: Any) -> bool:
    """Whether `codecs.wav.parse_header` would give the layout that `parse_wav` has found."""
    rate, channels, frames, data_offset, sample_bytes = layout
    if sample_bytes != 2 or rate >= 1 << 31 or data_offset > HEAD_BYTES:
        return False
    if unsigned(content, 0, 32) != RIFF or unsigned(content, 96, 32) != _FORMAT or unsigned(content, 160, 16) != _PCM:
        return False
    return bool(content.size - data_offset - 2 * channels * frames < WAV_PADDING_BYTES)
