"""Steps that turn waveforms into spectra."""

import functools
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from petaudio.audio.spectra import Stft
from petaudio.errors import OptionError
from petaudio.transforms.step import Row, RowContext, Step
from petaudio.transforms.steps.waveforms import leading_axes, waveform
from petaudio.transforms.transform import Field


@dataclass(frozen=True, kw_only=True)
class Framing(Step):
    """The options of `librosa.stft`, for the waveform in `field`."""

    field: str = "audio"
    n_fft: int = 1024
    hop_length: int | None = None
    win_length: int | None = None
    window: str = "hann"
    center: bool = True
    pad_mode: str = "constant"

    @functools.cached_property
    def _stft(self) -> Stft:
        length = self.win_length or self.n_fft
        quarter = max(1, length // 4) if isinstance(length, int | np.integer) else 1
        hop_length = quarter if self.hop_length is None else self.hop_length
        return Stft(self.n_fft, hop_length, self.win_length, self.window, self.center, self.pad_mode)

    def needs(self) -> Collection[str]:
        return (self.field,)


@dataclass(frozen=True, kw_only=True)
class Spectrogram(Framing):
    """Linear magnitude, and phase in radians, of `field`: float32 [n_fft / 2 + 1, frames], as `librosa.stft`.

    `magnitude` and `phase` name the fields to write; None leaves one out. `hop_length` is by default a quarter
    of the window.
    """

    magnitude: str | None = "spectrogram"
    phase: str | None = "phase"

    def __post_init__(self) -> None:
        if self.magnitude == self.phase:
            raise OptionError(f"magnitude and phase are both {self.phase!r}; name at least one, and each differently")
        self._stft  # noqa: B018 - checks the options

    def gives(self, known: Mapping[str, Field]) -> Mapping[str, Field]:
        samples = (known[self.field].shape or (None,))[-1] if self.field in known else None
        shape = (*leading_axes(known, self.field), self._stft.bins, samples and self._stft.frames(samples))
        return {name: Field(np.float32, shape) for name in (self.magnitude, self.phase) if name}

    def apply(self, row: Row, context: RowContext) -> None:
        audio, stft = waveform(row, self.field), self._stft
        shape = (*audio.shape[:-1], stft.bins, stft.frames(audio.shape[-1]))
        outputs = []
        for name in (self.magnitude, self.phase):
            outputs.append(context.empty(name, shape) if name else None)
            if name:
                row[name] = outputs[-1]
        if audio.ndim == 1:
            stft.fill(audio, *outputs)
            return
        for channel, samples in enumerate(audio):
            stft.fill(samples, *(None if output is None else output[channel] for output in outputs))
