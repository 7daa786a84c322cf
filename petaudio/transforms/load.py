"""The step that loads a row's audio."""

import dataclasses
import math
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from petaudio.audio.decode import decode
from petaudio.checks import require_choice, require_int, require_positive
from petaudio.dataset.columns import ENCODED, FRAMES, SAMPLE_RATE, URI, has_stored_audio
from petaudio.errors import AudioError, OptionError
from petaudio.sources.clips import Clips, NamedClips, StoredClips
from petaudio.sources.locator import Locator, known_audio_key
from petaudio.sources.moves import Mover
from petaudio.sources.shards import normalize_root
from petaudio.storage import urls
from petaudio.storage.files import Storage
from petaudio.transforms.step import Row, RowContext, Step
from petaudio.transforms.transform import Field, Inputs
from petaudio.transforms.waveforms import CropOrPad, Resample

# The resampler looks ahead, by up to this many samples of the lower of its two rates.
_RESAMPLER_MARGIN = 2048
# Another encoding of a recording, or another version of a decoder, may give a few frames fewer.
_SHORTFALL_SECONDS = 0.1


@dataclass(frozen=True, kw_only=True)
class LoadAudio(Step):
    """Decode the row's audio into `field`, at its own sample rate.

    A converted dataset knows where its audio is. Elsewhere `column` names the file, relative to `audio_root`.
    `channels` is "mean", "keep", or the number of the one to take. Nothing after `max_seconds` is read.
    """

    field: str = "audio"
    column: str | None = None
    audio_root: urls.PathLike | None = None
    channels: str | int = "mean"
    max_seconds: float | None = None

    def __post_init__(self) -> None:
        if isinstance(self.channels, str):
            require_choice("channels", self.channels, ("mean", "keep"))
        else:
            require_int("channels", self.channels, 0)
        if self.max_seconds is not None:
            require_positive("max_seconds", self.max_seconds)
        if self.audio_root is not None:
            object.__setattr__(self, "audio_root", normalize_root(self.audio_root))

    def bind(self, inputs: Inputs) -> Step:
        column = self.column or inputs.audio_column or known_audio_key(inputs.names)
        own_root = os.fspath(self.audio_root) if self.audio_root and not inputs.audio_root else None
        if has_stored_audio(inputs.names) and inputs.audio_column in (None, column):
            named = column if column and column in inputs.names else URI
            moved = (
                own_root and ENCODED not in inputs.names and Locator(named, own_root, inputs.storage, inputs.path_map)
            )
            return _Load(self, StoredClips.of(inputs.names, column, Mover(moved or None)), inputs.storage)
        column = column or next((name for name in (URI, self.field) if name in inputs.names), None)
        if column is None:
            raise OptionError("the transform loads audio, and no column is known to name it; set audio_column")
        inputs.require([column], "loading audio")
        root = inputs.audio_root or own_root or inputs.default_root or os.getcwd()
        locator = Locator(column, root, inputs.storage, inputs.path_map)
        return _Load(self, NamedClips.of(inputs.names, locator), inputs.storage)

    def gives(self, known: Mapping[str, Field]) -> Mapping[str, Field]:
        return {self.field: Field(np.float32, (None, None) if self.channels == "keep" else (None,))}


@dataclass(frozen=True)
class _Load(Step):
    """`crop` is the samples that later steps keep, and the rate at which they count them if it is not the file's."""

    options: LoadAudio
    clips: Clips
    storage: Storage
    crop: tuple[int, int | None] | None = None

    @property
    def title(self) -> str:
        return self.options.title

    def needs(self) -> Collection[str]:
        return self.clips.columns

    def gives(self, known: Mapping[str, Field]) -> Mapping[str, Field]:
        return self.options.gives(known)

    def apply(self, row: Row, context: RowContext) -> None:
        clip, segment = self.clips.find(row)
        field, channels = self.options.field, self.options.channels

        def span(rate: int) -> tuple[int, float]:
            start, stop = segment.span(rate)
            return start, min(stop, start + self._most_frames(rate) + segment.slack_frames(rate) + 1)

        share, expected = 1.0, 0.0
        if isinstance(self.clips, StoredClips):
            expected = min(row[FRAMES], self._most_frames(row[SAMPLE_RATE])) / row[SAMPLE_RATE]
            share = 0.0 if segment.offset_seconds else expected * row[SAMPLE_RATE] / max(1, row[FRAMES])
        samples, rate = decode(clip, self.storage, span, share)
        samples = samples[: int(min(segment.kept(len(samples), rate), self._most_frames(rate)))]
        if len(samples) / rate < expected - _SHORTFALL_SECONDS:
            raise AudioError(
                f"audio file {clip} gives {len(samples) / rate:.2f} s where it gave {expected:.2f} s when it was "
                "converted; restore it, or convert again"
            )
        context.sample_rates[field] = rate
        if channels == "keep":
            row[field] = samples.T
        elif channels == "mean":
            row[field] = samples[:, 0] if samples.shape[1] == 1 else samples.mean(axis=1)
        elif int(channels) < samples.shape[1]:
            row[field] = samples[:, int(channels)]
        else:
            raise AudioError(
                f"{clip} has {samples.shape[1]} channel(s), so none numbered {channels}; use channels='mean'"
            )

    def _most_frames(self, rate: int) -> float:
        most = math.inf if self.options.max_seconds is None else math.ceil(self.options.max_seconds * rate)
        if not self.crop:
            return most
        samples, target = self.crop
        if target not in (None, rate):
            samples = math.ceil(rate * (samples / (target or rate) + _RESAMPLER_MARGIN / min(rate, target or rate)))
        return min(most, samples)


def bind_steps(steps: Sequence[Step], inputs: Inputs) -> list[Step]:
    """Audio that the next steps crop is read only that far."""
    bound = [step.bind(inputs) for step in steps]
    for at, step in enumerate(bound):
        if isinstance(step, _Load):
            after = [
                later if getattr(later, "field", None) == step.options.field else None for later in steps[at + 1 :]
            ]
            resample = after.pop(0) if after and isinstance(after[0], Resample) and not after[0].source_rate else None
            if after and isinstance(crop := after[0], CropOrPad) and not crop.random:
                bound[at] = dataclasses.replace(step, crop=(crop.samples, getattr(resample, "sample_rate", None)))
    return bound
