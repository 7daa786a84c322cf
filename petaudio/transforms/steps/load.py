"""The step that loads a row's audio."""

import dataclasses
import functools
import math
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from petaudio.audio.codecs.clip import Clip
from petaudio.audio.codecs.decode import decode, new_samples
from petaudio.base.checks import require_choice, require_int, require_positive
from petaudio.clips.finders import Clips, NamedClips, StoredClips
from petaudio.clips.locator import Locator, known_audio_key
from petaudio.clips.moves import Relocator
from petaudio.clips.shards import normalize_root
from petaudio.dataset.columns import ENCODED, FRAMES, SAMPLE_RATE, URI, has_stored_audio
from petaudio.errors import AudioError, OptionError
from petaudio.storage import urls
from petaudio.storage.files import Storage
from petaudio.transforms.step import Row, RowContext, Step
from petaudio.transforms.steps.functions import DropEmpty
from petaudio.transforms.steps.padding import Pad
from petaudio.transforms.steps.waveforms import CropOrPad, Resample
from petaudio.transforms.transform import Field, Inputs

# The resampler looks ahead, by up to this many samples of the lower of its two rates.
_RESAMPLER_MARGIN = 2048
# Another encoding of a recording, or another version of a decoder, may give a few frames fewer.
_SHORTFALL_SECONDS = 0.1
# A seek costs about as much as decoding a few crops.
_LEAST_CROPS_TO_SEEK = 8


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
            return _Load(self, StoredClips.of(inputs.names, column, Relocator(moved or None)), inputs.storage)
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
    """`crop` is the step that next cuts the audio, and `rate` the one that it is resampled to before that.

    It is `last` if no step after those can change the audio.
    """

    options: LoadAudio
    clips: Clips
    storage: Storage
    rate: int | None = None
    crop: CropOrPad | None = None
    last: bool = False

    @property
    def title(self) -> str:
        return self.options.title

    def needs(self) -> Collection[str]:
        return self.clips.columns

    def gives(self, known: Mapping[str, Field]) -> Mapping[str, Field]:
        return self.options.gives(known)

    def apply(self, row: Row, context: RowContext) -> None:
        clip, segment = self.clips.find(row)
        field, to_the_end, skipped, share, expected = self.options.field, segment.seconds == math.inf, None, None, 0.0
        if isinstance(self.clips, StoredClips):
            frames, stored_rate = int(row[FRAMES]), int(row[SAMPLE_RATE])
            if self.crop and self.crop.random and not context.largest:
                skipped = self._draw_start(clip, frames, stored_rate, context)
            expected = min(frames, self._most_frames(stored_rate, skipped)) / stored_rate
            share = 0.0 if segment.offset_seconds or skipped else expected * stored_rate / (frames or 1)
        placed: np.ndarray | None = None

        def span(rate: int) -> tuple[int, float]:
            start, most = segment.start(rate) + (skipped or 0), self._most_frames(rate, skipped)
            if to_the_end or skipped is not None:
                return start, start + most
            return start, min(segment.span(rate)[1], start + most + segment.slack_frames(rate) + 1)

        def empty(frames: int, channels: int, rate: int) -> np.ndarray:
            nonlocal placed
            if channels == 1 and to_the_end and self._is_final(frames, rate):
                placed = context.place(field, (frames,))
                return placed[:, None]
            return new_samples(frames, channels, rate)

        samples, rate = decode(clip, self.storage, span, share, empty)
        frames = len(samples)
        if not to_the_end:
            frames = int(min(segment.kept(frames, rate), self._most_frames(rate, skipped)))
        if frames / rate < expected - _SHORTFALL_SECONDS or (skipped and not frames):
            raise AudioError(
                f"audio file {clip} gives {frames / rate:.2f} s where it gave {expected:.2f} s when it was "
                "converted; restore it, or convert again"
            )
        context.sample_rates[field] = rate
        if placed is not None and np.may_share_memory(placed, samples):
            row[field] = placed
        else:
            row[field] = self._channels(clip, samples[:frames])

    def _channels(self, clip: Clip, samples: np.ndarray) -> np.ndarray:
        channels, count = self.options.channels, samples.shape[1]
        if channels == "keep":
            return samples.T
        if channels == "mean":  # numpy's own mean is several times slower over so short an axis.
            return samples[:, 0] if count == 1 else functools.reduce(np.add, samples.T) / np.float32(count)
        if int(channels) < count:
            return samples[:, int(channels)]
        raise AudioError(f"{clip} has {count} channel(s), so none numbered {channels}; use channels='mean'")

    def _is_final(self, frames: int, rate: int) -> bool:
        """Whether mono audio of this length and rate goes into the batch as it is."""
        unchanged = self.rate in (None, rate) and (not self.crop or self.crop.samples == frames)
        return self.last and unchanged and self.options.channels in ("mean", 0)

    def _draw_start(self, clip: Clip, frames: int, rate: int, context: RowContext) -> int | None:
        """The draw that the crop would make, made here where a seek is exact and cheap. It then finds none to make."""
        assert self.crop
        if self.options.max_seconds is not None:
            frames = min(frames, math.ceil(self.options.max_seconds * rate))
        near = clip.encoded is not None or not urls.is_distant(clip.url)
        if not near or self.rate not in (None, rate) or frames < _LEAST_CROPS_TO_SEEK * self.crop.samples:
            return None
        return int(context.random.integers(frames - self.crop.samples + 1))

    def _most_frames(self, rate: int, skipped: int | None) -> float:
        most = math.inf if self.options.max_seconds is None else math.ceil(self.options.max_seconds * rate)
        if not self.crop or (self.crop.random and skipped is None):
            return most
        samples, target = self.crop.samples, self.rate or rate
        if target != rate:
            samples = math.ceil(rate * (samples / target + _RESAMPLER_MARGIN / min(rate, target)))
        return min(most, samples)


def bind_steps(steps: Sequence[Step], inputs: Inputs) -> list[Step]:
    """Of audio that the next steps crop, only that part is read."""
    bound = [step.bind(inputs) for step in steps]
    for at, step in enumerate(bound):
        if isinstance(step, _Load):
            field, after, rate, crop = step.options.field, bound[at + 1 :], None, None
            if after and isinstance(next_ := after[0], Resample) and next_.field == field and not next_.source_rate:
                rate, after = next_.sample_rate, after[1:]
            if after and isinstance(next_ := after[0], CropOrPad) and next_.field == field:
                crop, after = next_, after[1:]
            last = all(isinstance(later, Pad | DropEmpty) for later in after)
            bound[at] = dataclasses.replace(step, rate=rate, crop=crop, last=last)
    return bound
