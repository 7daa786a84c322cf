"""The step that loads a row's audio."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from petaudio.audio.decode import decode
from petaudio.checks import require_choice, require_int, require_positive
from petaudio.dataset.columns import URI
from petaudio.errors import AudioError, OptionError
from petaudio.sources.locator import Locator, known_audio_key
from petaudio.storage import urls
from petaudio.storage.files import Storage
from petaudio.transforms.step import Row, RowContext, Step
from petaudio.transforms.transform import Field, Inputs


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
            object.__setattr__(self, "audio_root", urls.normalize(self.audio_root))

    def bind(self, inputs: Inputs) -> Step:
        column = self.column or inputs.audio_column or known_audio_key(inputs.names)
        root = inputs.audio_root or (self.audio_root and os.fspath(self.audio_root))
        if URI in inputs.names and inputs.audio_column in (None, column) and not (root and column in inputs.names):
            return _Load(self, None, inputs.storage)
        if column is None:
            raise OptionError("the transform loads audio, and no column is known to name it; set audio_column")
        inputs.require([column], "loading audio")
        return _Load(self, Locator(column, root or inputs.default_root or os.getcwd(), inputs.storage), inputs.storage)

    def gives(self, known: Mapping[str, Field]) -> Mapping[str, Field]:
        return {self.field: Field(np.float32, (None, None) if self.channels == "keep" else (None,))}


@dataclass(frozen=True)
class _Load(Step):
    options: LoadAudio
    locator: Locator | None
    storage: Storage

    def needs(self) -> Collection[str]:
        return (self.locator.column if self.locator else URI,)

    def gives(self, known: Mapping[str, Field]) -> Mapping[str, Field]:
        return self.options.gives(known)

    def apply(self, row: Row, context: RowContext) -> None:
        url = self.locator.find(row[self.locator.column]) if self.locator else row[URI]
        field, channels = self.options.field, self.options.channels
        samples, context.sample_rates[field] = decode(url, self.storage, self.options.max_seconds)
        if channels == "keep":
            row[field] = samples.T
        elif channels == "mean":
            row[field] = samples[:, 0] if samples.shape[1] == 1 else samples.mean(axis=1)
        elif int(channels) < samples.shape[1]:
            row[field] = samples[:, int(channels)]
        else:
            raise AudioError(
                f"{url} has {samples.shape[1]} channel(s), so none numbered {channels}; use channels='mean'"
            )


def bind_steps(steps: Sequence[Step], inputs: Inputs) -> list[Step]:
    return [step.bind(inputs) for step in steps]
