"""Probing and decoding of clips: plain PCM directly, else with libsndfile, else with PyAV."""

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from petaudio.audio import wav
from petaudio.audio.clip import Clip, ClipBytes, open_clip
from petaudio.audio.decoder import Decoder, UndecodableError
from petaudio.audio.ffmpeg import FfmpegDecoder
from petaudio.audio.sndfile import SndfileDecoder
from petaudio.errors import AudioError
from petaudio.storage.files import Storage

MAX_CLIP_SAMPLES = 1 << 30
# Given a sample rate: the first frame wanted, and the one after the last, which may be infinite.
Span = Callable[[int], tuple[int, float]]


class AudioInfo(NamedTuple):
    sample_rate: int
    channels: int
    frames: int


def whole(sample_rate: int) -> tuple[int, float]:
    return 0, math.inf


def probe(clip: Clip, storage: Storage, span: Span = whole, share: float = 1.0) -> AudioInfo:
    """Rate, channels and the frames of `span` that decode. Only plain PCM is believed without decoding it."""
    with _decoding(clip, storage, share) as decoder:
        start, stop = span(decoder.sample_rate)
        if decoder.known_frames is None:
            frames = sum(map(len, _blocks(decoder, start, stop)))
        else:
            frames = int(max(0, min(stop, decoder.known_frames) - start))
            _require_short(frames * decoder.channels)
        return AudioInfo(decoder.sample_rate, decoder.channels, frames)


def decode(clip: Clip, storage: Storage, span: Span = whole, share: float = 1.0) -> tuple[np.ndarray, int]:
    """The samples, as float32 [frames, channels], and their rate. `share` is as for `open_clip`."""
    with _decoding(clip, storage, share) as decoder:
        blocks = list(_blocks(decoder, *span(decoder.sample_rate)))
    if len(blocks) == 1:
        return blocks[0], decoder.sample_rate
    return np.concatenate([np.empty((0, decoder.channels), np.float32), *blocks]), decoder.sample_rate


@contextlib.contextmanager
def _decoding(clip: Clip, storage: Storage, share: float) -> Iterator[Decoder]:
    try:
        with open_clip(clip, storage, share) as opened, contextlib.closing(_decoder(opened)) as decoder:
            yield decoder
    except UndecodableError as error:
        raise AudioError(
            f"audio file {clip} cannot be decoded ({error}); replace it, or save it as WAV or FLAC"
        ) from error


def _decoder(opened: ClipBytes) -> Decoder:
    if not opened.size_bytes:
        raise UndecodableError("it is empty")
    if layout := wav.parse_header(bytes(opened.read_at(0, wav.HEAD_BYTES)), opened.size_bytes):
        return wav.PcmDecoder(opened, layout)
    try:
        return SndfileDecoder(opened)
    except UndecodableError as error:
        return FfmpegDecoder(opened, str(error))


def _blocks(decoder: Decoder, start: int, stop: float) -> Iterator[np.ndarray]:
    samples = 0
    for block in decoder.blocks(start, stop):
        samples += block.size
        _require_short(samples)
        yield block


def _require_short(samples: int) -> None:
    if samples > MAX_CLIP_SAMPLES:
        raise UndecodableError(f"it has more than {MAX_CLIP_SAMPLES:,} samples, unless offset and duration cut it")
