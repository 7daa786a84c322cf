"""Probing and decoding of clips: plain PCM and FLAC directly, else with libsndfile, else with PyAV."""

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from petaudio.audio.codecs import flac, wav
from petaudio.audio.codecs.clip import Clip, ClipBytes, likely_bytes, open_clip
from petaudio.audio.codecs.decoder import Decoder, UndecodableError
from petaudio.audio.codecs.ffmpeg import FfmpegDecoder
from petaudio.audio.codecs.sndfile import SndfileDecoder
from petaudio.errors import AudioError
from petaudio.storage.files import Storage

MAX_CLIP_SAMPLES = 1 << 30
# Memory for more is taken only as samples turn out to exist.
_MAX_CLAIMED_SAMPLES = 1 << 25
# Given a sample rate: the first frame wanted, and the one after the last, which may be infinite.
Span = Callable[[int], tuple[int, float]]
# Given frames, channels and a sample rate: contiguous float32 [frames, channels].
Empty = Callable[[int, int, int], np.ndarray]


class AudioInfo(NamedTuple):
    sample_rate: int
    channels: int
    frames: int


def whole(sample_rate: int) -> tuple[int, float]:
    return 0, math.inf


def probe(clip: Clip, storage: Storage, span: Span = whole, share: float = 1.0) -> AudioInfo:
    """Rate, channels and the frames of `span` that decode. Only plain PCM is believed without decoding it."""
    try:
        with open_clip(clip, storage, share) as opened:
            if pcm := wav.parse_header(opened.read_at(0, wav.HEAD_BYTES), opened.size_bytes):
                return AudioInfo(pcm.sample_rate, pcm.channels, _frames(pcm, *span(pcm.sample_rate)))
            with contextlib.closing(_decoder(opened)) as decoder:
                frames = sum(map(len, _blocks(decoder, *span(decoder.sample_rate))))
                return AudioInfo(decoder.sample_rate, decoder.channels, frames)
    except UndecodableError as error:
        raise _refusal(clip, error) from error


def decode(
    clip: Clip, storage: Storage, span: Span = whole, share: float | None = None, empty: Empty | None = None
) -> tuple[np.ndarray, int]:
    """The samples, as float32 [frames, channels], and their rate. `share` is as for `open_clip`, if it is known.

    With `empty`, WAV and FLAC are decoded into the memory that it gives. FLAC then imports numba, which is slow.
    """
    try:
        with open_clip(clip, storage, 1.0 if share is None else share) as opened:
            head = opened.read_at(0, likely_bytes(opened.size_bytes, share or 0))
            if pcm := wav.parse_header(head, opened.size_bytes):
                start, stop = span(pcm.sample_rate)
                samples = (empty or new_samples)(_frames(pcm, start, stop), pcm.channels, pcm.sample_rate)
                wav.fill(opened, head, pcm, start, samples)
                return samples, pcm.sample_rate
            if empty and (layout := flac.parse_header(head, opened)):
                start, stop = span(layout.sample_rate)
                frames = int(min(stop, layout.frames))
                if not start and frames * layout.channels <= _MAX_CLAIMED_SAMPLES:
                    samples = empty(frames, layout.channels, layout.sample_rate)
                    if flac.fill(opened, head, layout, samples):
                        return samples, layout.sample_rate
            with contextlib.closing(_decoder(opened)) as decoder:
                blocks = list(_blocks(decoder, *span(decoder.sample_rate)))
    except UndecodableError as error:
        raise _refusal(clip, error) from error
    if len(blocks) == 1:
        return blocks[0], decoder.sample_rate
    return np.concatenate([np.empty((0, decoder.channels), np.float32), *blocks]), decoder.sample_rate


def new_samples(frames: int, channels: int, sample_rate: int) -> np.ndarray:
    return np.empty((frames, channels), np.float32)


def _refusal(clip: Clip, error: UndecodableError) -> AudioError:
    return AudioError(f"audio file {clip} cannot be decoded ({error}); replace it, or save it as WAV or FLAC")


def _frames(pcm: wav.Pcm16, start: int, stop: float) -> int:
    frames = int(max(0, min(stop, pcm.frames) - start))
    _require_short(frames * pcm.channels)
    return frames


def _decoder(opened: ClipBytes) -> Decoder:
    if not opened.size_bytes:
        raise UndecodableError("it is empty")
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
