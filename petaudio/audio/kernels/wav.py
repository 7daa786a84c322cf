"""Decoding WAV of 16, 24 or 32-bit integers or of float32, to the values that libsndfile gives."""

from typing import Any

import numpy as np

from petaudio.audio.kernels.bits import unsigned
from petaudio.audio.kernels.clip_bytes import bytes_at, target_of
from petaudio.audio.kernels.clip_table import MEAN, READER, SIZE
from petaudio.audio.kernels.compiled import inlined, inner
from petaudio.audio.kernels.libc import address_of, array_at
from petaudio.audio.kernels.streaming import outgrows_cache, stream_pcm

RIFF, _WAVE, _FORMAT, _DATA = (int.from_bytes(tag) for tag in (b"RIFF", b"WAVE", b"fmt ", b"data"))
_PCM, _FLOAT, _EXTENSIBLE = 1, 3, 0xFFFE
_MAX_CHUNKS = 64
_READ_BYTES = 1 << 16


@inlined
def _little(content: Any, at: int, count: int) -> int:
    value = 0
    for place in range(count):
        value |= unsigned(content, 8 * (at + place), 8) << 8 * place
    return value


@inner
def parse_wav(source: Any) -> tuple[int, int, int, int, int]:
    """Find the rate, the channels, the frames, where they start, and a sample's bytes, which for float32 are -4.

    The rate is 0 for any other kind of file.
    """
    rate, channels, sample_bytes, at = 0, 0, 0, 12
    for _ in range(_MAX_CHUNKS if unsigned(bytes_at(source, 0, 12, 0), 64, 32) == _WAVE else 0):
        chunk = bytes_at(source, at, 34, 1024)
        tag, size = unsigned(chunk, 0, 32), _little(chunk, 4, 4)
        if tag == _FORMAT and size >= 16:
            codec, channels, bits = _little(chunk, 8, 2), _little(chunk, 10, 2), _little(chunk, 22, 2)
            codec = _little(chunk, 32, 2) if codec == _EXTENSIBLE and size >= 40 else codec
            known = (codec == _PCM and bits in (16, 24, 32)) or (codec == _FLOAT and bits == 32)
            if not (known and channels and _little(chunk, 20, 2) == channels * bits // 8):
                break
            rate, sample_bytes = _little(chunk, 12, 4), -4 if codec == _FLOAT else bits // 8
        elif tag == _DATA:
            # A size of 0 or past the end comes from a writer that was cut off, and is left to other decoders.
            if rate and 0 < size <= source[SIZE] - at - 8:
                return rate, channels, size // (channels * abs(sample_bytes)), at + 8, sample_bytes
            break
        at += 8 + size + size % 2
    return 0, 0, 0, 0, 0


@inlined
def _convert(values: Any, channel: int, channels: int, scale: float, target: Any, add: bool) -> None:
    if channels == 1:  # Apart, so that it is vectorised.
        for at in range(target.size):
            target[at] = np.float32(values[at]) * np.float32(scale)
        return
    for at in range(target.size):
        value = np.float32(values[np.uintp(at * channels + channel)]) * np.float32(scale)
        target[at] = target[at] + value if add else value


@inner
def _convert_24_bits(content: Any, channel: int, channels: int, target: Any, add: bool) -> None:
    for at in range(target.size):
        byte = 3 * (at * channels + channel)
        low, middle, high = content[np.uintp(byte)], content[np.uintp(byte + 1)], content[np.uintp(byte + 2)]
        value = np.float32(np.int8(high) * 65536 + np.int64(middle) * 256 + np.int64(low)) * np.float32(0.5**23)
        target[at] = target[at] + value if add else value


@inner
def _convert_any(content: Any, sample_bytes: int, channel: int, channels: int, target: Any, add: bool) -> None:
    first, count = address_of(content), target.size * channels
    if sample_bytes == 2:
        _convert(array_at(first, count, np.int16), channel, channels, 0.5**15, target, add)
    elif sample_bytes == 3:
        _convert_24_bits(content, channel, channels, target, add)
    elif sample_bytes == 4:
        _convert(array_at(first, count, np.int32), channel, channels, 0.5**31, target, add)
    else:
        _convert(array_at(first, count, np.float32), channel, channels, 1.0, target, add)


@inner
def _are_finite(content: Any, count: int) -> bool:
    bits, largest = array_at(address_of(content), count, np.int32), 0
    for at in range(count):
        largest = max(largest, bits[at] & 0x7FFFFFFF)
    return largest < 0x7F800000


@inner
def decode_wav(source: Any, layout: Any, start: int, data: Any, span: Any, pick: int) -> bool:
    """Fill a row of `Arrays` with the frames from `start` on. False if it has become shorter, or has a NaN."""
    _, channels, _, offset, sample_bytes = layout
    frame_bytes = channels * abs(sample_bytes)
    done = 0
    while done < span[2]:
        left = (span[2] - done) * frame_bytes
        wanted = max(frame_bytes, min(_READ_BYTES, left))
        likely = left if source[READER] else 0  # Each of a reader's reads may be a request.
        content = bytes_at(source, offset + (start + done) * frame_bytes, wanted, likely)
        count = min(span[2] - done, content.size // frame_bytes)
        if not count or (sample_bytes < 0 and not _are_finite(content, count * channels)):
            return False
        for channel in range(channels):
            target = target_of(data, span, channel, pick, done, count)
            if sample_bytes == frame_bytes == 2 and outgrows_cache(data):
                stream_pcm(array_at(address_of(content), count, np.int16), target)
            else:
                _convert_any(content, sample_bytes, channel, channels, target, pick == MEAN and channel > 0)
        done += count
    return True
