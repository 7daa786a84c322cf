"""Probing and decoding one clip of any kind: plain PCM directly, else with libsndfile, else with PyAV."""

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from petaudio.audio.codecs import wav
from petaudio.audio.codecs.clip import Clip, ClipBytes, likely_bytes, open_clip
from petaudio.audio.codecs.decoder import Decoder, UndecodableError
from petaudio.audio.codecs.direct import FlacDecoder
from petaudio.audio.codecs.ffmpeg import FfmpegDecoder
from petaudio.audio.codecs.sndfile import SndfileDecoder
from petaudio.errors import AudioError
from petaudio.storage.files import Storage

MAX_CLIP_SAMPLES = 1 << 30
# Given a sample rate, returns the first frame wanted and the one after the last, which may be infinite.
Span = Callable[[int], tuple[int, float]]


class _TooLongError(Exception):
    """A clip has more samples than may be held."""


class AudioInfo(NamedTuple):
    sample_rate: int
    channels: int
    frames: int


def whole(sample_rate: int) -> tuple[int, float]:
    return 0, math.inf


@contextlib.contextmanager
def open_decoder(clip: Clip, storage: Storage, share: float = 1.0, *, compiled: bool = False) -> Iterator[Decoder]:
    """Open the decoder that suits a clip. `share` is how much of the clip, from its start, is likely to be read.

    With `compiled`, FLAC goes to petaudio's kernel, which needs numba.
    """
    try:
        with open_clip(clip, storage, share) as opened:
            head = opened.read_at(0, wav.HEAD_BYTES if opened.is_local else likely_bytes(opened.size_bytes, share))
            with contextlib.closing(_decoder(opened, head, compiled)) as decoder:
                yield decoder
    except _TooLongError as error:
        remedy = "cut it with windows= in petaudio.convert, or give its rows an offset and a duration"
        raise AudioError(f"audio file {clip} {error}; {remedy}") from None
    except UndecodableError as error:
        message = f"audio file {clip} cannot be decoded ({error}); replace it, or save it as WAV or FLAC"
        raise AudioError(message) from error


def read_blocks(decoder: Decoder, start: int, stop: float, most_samples: int | None = None) -> Iterator[np.ndarray]:
    """Yield the decoder's blocks, and refuse a clip that turns out to be too long."""
    samples = 0
    for block in decoder.blocks(start, stop):
        require_short(samples := samples + block.size, most_samples)
        yield block


def probe(clip: Clip, storage: Storage, span: Span = whole, share: float = 1.0) -> AudioInfo:
    """Find the rate, the channels and the frames of `span` that decode."""
    with open_decoder(clip, storage, share) as decoder:
        return AudioInfo(decoder.sample_rate, decoder.channels, count_frames(decoder, *span(decoder.sample_rate)))


def count_frames(decoder: Decoder, start: int, stop: float) -> int:
    """Count the frames from `start` to `stop` that decode. Only plain PCM is believed undecoded."""
    if not isinstance(decoder, wav.WavDecoder):
        return sum(map(len, read_blocks(decoder, start, stop)))
    frames = int(max(0, min(stop, decoder.frames) - start))
    require_short(frames * decoder.channels)
    return frames


def _decoder(opened: ClipBytes, head: bytes | memoryview, compiled: bool) -> Decoder:
    if not opened.size_bytes:
        raise UndecodableError("it is empty")
    if layout := wav.parse_header(head, opened.size_bytes):
        return wav.WavDecoder(opened, layout)
    if compiled and head[:4] == b"fLaC":
        with contextlib.suppress(UndecodableError):
            return FlacDecoder(opened, head, _library_decoder)
    return _library_decoder(opened)


def _library_decoder(opened: ClipBytes) -> Decoder:
    try:
        return SndfileDecoder(opened)
    except UndecodableError as error:
        return FfmpegDecoder(opened, str(error))


def require_short(samples: int, most_samples: int | None = None) -> None:
    if samples > (most := most_samples or MAX_CLIP_SAMPLES):
        raise _TooLongError(f"has more than {most:,} samples")
