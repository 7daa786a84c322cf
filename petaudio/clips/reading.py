"""Decoding the audio of one row, whatever its format and wherever it is."""

import functools
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from petaudio.audio.codecs.decode import open_decoder, read_blocks
from petaudio.audio.codecs.decoder import between, mix_channels
from petaudio.clips.finders import Clips
from petaudio.dataset.columns import SAMPLE_RATE
from petaudio.errors import AudioError
from petaudio.storage import urls
from petaudio.storage.files import Storage

# Another encoding of a recording, or another version of a decoder, may give a few frames fewer.
_SHORTFALL_SECONDS = 0.1
# A seek costs about as much as decoding a few crops.
_LEAST_CROPS_TO_SEEK = 8


class Stretch(NamedTuple):
    """The part of a row's clip to read: `most_frames(rate)` from its start, or else a crop after `skipped` frames.

    Where a conversion has probed the clip, `frames` are expected of its `stored_frames`. Decoding more than
    `most_samples` is an error.
    """

    most_frames: Callable[[int], float]
    skipped: int | None = None
    frames: int = 0
    stored_frames: int = 0
    most_samples: int | None = None


def read_row(
    clips: Clips,
    row: Mapping[str, Any],
    storage: Storage,
    stretch: Stretch,
    channels: str | int,
    place: np.ndarray | None,
) -> tuple[np.ndarray, int]:
    """Decode a row's audio, and return it with its rate. The result is `place` itself if it fills that exactly.

    `channels` is "mean", "keep" or the number of the one to take.
    """
    (clip, segment), (_, skipped, expected, stored_frames, most_samples) = clips.find(row), stretch
    # A distant clip is read from its start, so that a cache sees the same requests in every epoch.
    near = clip.encoded is not None or not urls.is_distant(clip.url)
    seeks = bool(skipped) and near and stored_frames >= _LEAST_CROPS_TO_SEEK * expected
    share = (
        0.0 if segment.offset_seconds or seeks else expected / stored_frames if expected and skipped is None else 1.0
    )
    with open_decoder(clip, storage, share, compiled=True) as decoder:
        rate = decoder.sample_rate
        origin, most = segment.start(rate), stretch.most_frames(rate) if skipped is None else expected
        start, slack = origin + (skipped or 0), segment.slack_frames(rate)
        stop = min(segment.span(rate)[1], start + most + slack + 1) - (not slack)
        first = start if seeks else origin
        blocks = between(read_blocks(decoder, first, stop, most_samples), first, start, stop)
        mixed = functools.partial(mix_channels, clip, channels)
        samples = _gathered(map(mixed, blocks), mixed(np.empty((0, decoder.channels), np.float32)), place)
    if slack and segment.seconds < math.inf:
        samples = samples[..., : int(min(segment.kept(samples.shape[-1], rate), most))]
    elif samples.shape[-1] > most:
        samples = samples[..., : int(most)]
    seconds, expected_seconds = samples.shape[-1] / rate, expected and expected / int(row[SAMPLE_RATE])
    if seconds < expected_seconds - _SHORTFALL_SECONDS or (skipped and not seconds):
        raise AudioError(
            f"audio file {clip} gives {seconds:.2f} s where it gave {expected_seconds:.2f} s when it was converted; "
            "restore it, or convert again"
        )
    return samples, rate


def _gathered(blocks: Iterator[np.ndarray], empty: np.ndarray, place: np.ndarray | None) -> np.ndarray:
    """Join blocks along their last axis, in `place` for as long as they fit there."""
    place, done = place if place is not None and place.shape[:-1] == empty.shape[:-1] else empty, 0
    for block in blocks:
        if done + block.shape[-1] > place.shape[-1]:
            return np.concatenate([place[..., :done], block, *blocks], axis=-1)
        place[..., done : done + block.shape[-1]] = block
        done += block.shape[-1]
    return place if done == place.shape[-1] else place[..., :done]
