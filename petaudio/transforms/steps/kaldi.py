"""The step that makes Kaldi's filter banks."""

import dataclasses
import functools
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from petaudio.audio.arrays import Shapes, filled
from petaudio.audio.kaldi import DITHER_PERIOD, WINDOWS, Fbank
from petaudio.audio.spectra import WIDEST_VECTOR
from petaudio.base.checks import (
    require_choice,
    require_flag,
    require_int,
    require_number,
    require_positive,
    require_probability,
)
from petaudio.errors import OptionError
from petaudio.transforms.draws import whole_numbers
from petaudio.transforms.piece import Piece
from petaudio.transforms.schema import Field, Schema
from petaudio.transforms.steps.base import floats, require_mono, require_rate
from petaudio.transforms.steps.spectral import Framing

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(kw_only=True)
class KaldiFbank(Framing):
    """Write the log mel filter banks of a mono waveform as float32 [frames, n_mels], as Kaldi does.

    These are the features of icefall, WeNet, ESPnet and most speaker models. The defaults are Kaldi's, but for `n_mels`
    and `dither`. icefall and Lhotse use `scale=1, snip_edges=False, fmax=-400`.

    Time is the first axis, so pad the result with `Pad("fbank", axis=0)`. Crops, `Normalize`, `SpecAugment`
    and `petaudio.feature_statistics` know that by themselves.

    Args:
        field: The waveform to read, "audio" by default.
        into: The field to write, "fbank" by default.
        n_mels: The number of mel bands, 80 by default.
        dither: The standard deviation of the noise that is added to each sample after `scale`. The default is 0, for
            none, as it always is with `training=False`.
        sample_rate: The rate that the waveform must have, in Hz. The default is 16000, and another rate is refused.
        frame_length_ms: The length of a frame in milliseconds, 25 by default.
        frame_shift_ms: The milliseconds from one frame's start to the next, 10 by default.
        snip_edges: Whether only frames that lie wholly within the clip are made, which is the default. Otherwise the
            clip is reflected at its ends, and there is a frame for each shift.
        window: "povey" (the default), "hanning", "hamming", "blackman" or "rectangular".
        preemphasis: The share of the sample before it that is taken from each sample, from 0 to 1. The default is 0.97.
        remove_dc_offset: Whether each frame's mean is taken from it. True by default.
        fmin: The lower edge of the lowest band in Hz, 20 by default.
        fmax: The upper edge of the highest band in Hz. A value of 0, the default, or less counts from half the sample
            rate.
        scale: The factor by which samples are first multiplied. The default of 32768 gives them Kaldi's 16-bit range.

    Examples:
        >>> spec = petaudio.make_transform_spec([steps.LoadAudio(), steps.Resample(16000), steps.KaldiFbank()])
        >>> spec.apply(audio, 16000)["fbank"].shape
        (98, 80)
    """

    into: str = "fbank"
    n_mels: int = 80
    dither: float = 0.0
    sample_rate: int = 16000
    frame_length_ms: float = 25.0
    frame_shift_ms: float = 10.0
    snip_edges: bool = True
    window: str = "povey"
    preemphasis: float = 0.97
    remove_dc_offset: bool = True
    fmin: float = 20.0
    fmax: float = 0.0
    scale: float = 32768.0

    def __post_init__(self) -> None:
        for name in ("n_mels", "sample_rate"):
            require_int(name, getattr(self, name))
        for name in ("frame_length_ms", "frame_shift_ms", "scale"):
            require_positive(name, getattr(self, name))
        for name in ("dither", "fmin", "fmax"):
            require_number(name, getattr(self, name))
        for name in ("snip_edges", "remove_dc_offset"):
            require_flag(name, getattr(self, name))
        require_choice("window", self.window, WINDOWS)
        require_probability("preemphasis", self.preemphasis)
        if not (1 <= self.stft.hop_length <= self.stft.length >= WIDEST_VECTOR):
            raise OptionError(
                f"frame_length_ms={self.frame_length_ms} and frame_shift_ms={self.frame_shift_ms} are "
                f"{self.stft.length} and {self.stft.hop_length} samples; give in milliseconds a frame of "
                f"{WIDEST_VECTOR} samples or more, and a shift from one sample up to the frame's length"
            )
        if not 0 <= self.fmin < self.stft.fmax <= self.sample_rate / 2:
            raise OptionError(f"fmin={self.fmin} and fmax={self.fmax} must lie in order, up to half the sample rate")

    @functools.cached_property
    def stft(self) -> Fbank:
        length, hop = (int(self.sample_rate * ms / 1000) for ms in (self.frame_length_ms, self.frame_shift_ms))
        shaping = self.window, self.remove_dc_offset, self.preemphasis, self.dither, self.scale
        fmax = self.fmax if self.fmax > 0 else self.sample_rate / 2 + self.fmax
        return Fbank(self.sample_rate, length, hop, self.snip_edges, *shaping, self.n_mels, self.fmin, fmax)

    def bind(self, schema: Schema) -> None:
        self.reads = [self.field]
        if schema.training is False:
            self.dither = 0.0
            self.stft = dataclasses.replace(self.stft, dither=0.0)
        audio = schema[self.field]
        features = Field(
            np.float32,
            (audio.length and int(self.stft.frames(np.array(audio.length))), self.n_mels),
            time_axis=0,
            sample_rate=self._frame_rate,
            first_frame=(self.stft.length / 2 - self.stft.lead) / self.stft.hop_length,
            stacks=audio.stacks,
        )
        schema.derive(self.into, features, self.field)

    def lengths(self, shapes: Mapping[str, Shapes]) -> Mapping[str, Shapes]:
        audio = shapes[self.field]
        require_rate(audio, self.field, self, self.sample_rate)
        frames = self.stft.frames(audio.lengths)
        leading: list[tuple[int, ...]] = [(count,) for count in frames.tolist()]
        bands = filled(len(frames), self.n_mels)
        return {self.into: Shapes(leading, frames, bands, filled(len(frames), self._frame_rate))}

    def run(self, piece: Piece) -> None:
        audio = floats(piece, self.field, require_mono)
        starts = np.zeros(len(audio), np.int64)
        if self.dither:
            starts = whole_numbers(piece.uniform(1)[:, 0], DITHER_PERIOD)
        self.stft.fill(audio, starts, piece.allocate(self.into, self.lengths({self.field: audio})[self.into]))

    @property
    def _frame_rate(self) -> float:
        return self.sample_rate / self.stft.hop_length

    def runs_on_device(self, fields: Mapping[str, Field], on_device: Collection[str]) -> bool:
        return not self.dither and self.field not in on_device and super().runs_on_device(fields, on_device)

    def device_arguments(self, piece: Piece, fields: Mapping[str, Field]) -> tuple[Mapping[str, Shapes], np.ndarray]:
        audio = floats(piece, self.field, require_mono)
        return self.lengths({self.field: audio}), np.empty((len(audio), 0))

    def run_on_device(self, values: "Tensor", arguments: "Tensor", host_arguments: np.ndarray) -> dict[str, "Tensor"]:
        from petaudio.audio import tensors

        return {self.into: tensors.fbank(self.stft, values, int(host_arguments[:, 0].max()))}
