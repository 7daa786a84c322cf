"""Log mel filter banks, with Kaldi's conventions."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from petaudio.audio.arrays import Arrays
from petaudio.audio.mel import packed_bands
from petaudio.audio.spectra import PAD_MODES, WIDEST_VECTOR

WINDOWS = {
    "povey": lambda turn: (0.5 - 0.5 * np.cos(turn)) ** 0.85,
    "hanning": lambda turn: 0.5 - 0.5 * np.cos(turn),
    "hamming": lambda turn: 0.54 - 0.46 * np.cos(turn),
    "blackman": lambda turn: 0.42 - 0.5 * np.cos(turn) + 0.08 * np.cos(2 * turn),
    "rectangular": np.ones_like,
}
# Dither is read from a table of Gaussian noise, from a place that each row draws. A prime keeps frames from recurring.
DITHER_PERIOD = 262_147
_SYMMETRIC = PAD_MODES.index("symmetric")


@dataclass(frozen=True)
class Fbank:
    """The options of Kaldi's `compute-fbank-feats`, with the frames' `length` and `hop_length` in samples."""

    sample_rate: int
    length: int
    hop_length: int
    snip_edges: bool
    window: str
    remove_dc_offset: bool
    preemphasis: float
    dither: float
    scale: float
    n_mels: int
    fmin: float
    fmax: float

    @property
    def n_fft(self) -> int:
        return 1 << (self.length - 1).bit_length()

    @property
    def lead(self) -> int:
        """The samples by which the first frame starts before the clip."""
        return 0 if self.snip_edges else self.length // 2 - self.hop_length // 2

    @property
    def margin(self) -> int:
        """The samples at either end of a clip that are enough for any frame."""
        return 0 if self.snip_edges else self.length // 2 + 1

    @property
    def taper(self) -> np.ndarray:
        return np.asarray(WINDOWS[self.window](2 * np.pi * np.arange(self.length) / (self.length - 1)))  # type: ignore[operator]

    def frames(self, samples: np.ndarray) -> np.ndarray:
        more = self.hop_length - self.length if self.snip_edges else self.hop_length // 2
        return np.maximum(0, (samples + more) // self.hop_length)

    def filters(self) -> np.ndarray:
        """Make the filters, as [n_mels, bins]: triangles that are straight in mels, and leave out the last bin."""
        low, high, mels = (
            1127 * np.log1p(np.asarray(hertz) / 700)
            for hertz in (self.fmin, self.fmax, np.arange(self.n_fft // 2) * self.sample_rate / self.n_fft)
        )
        distances = (mels - low) * (self.n_mels + 1) / (high - low) - np.arange(1, self.n_mels + 1)[:, None]
        return np.pad(np.maximum(0, 1 - np.abs(distances)), ((0, 0), (0, 1)))

    def fill(self, audio: Arrays, dither_starts: np.ndarray, result: Arrays) -> None:
        from petaudio.audio.kernels.speech import kaldi_fbank

        framing, *tables = self._plan
        scratch = np.empty((3 * self.n_fft + 4) * WIDEST_VECTOR, np.float32)
        narrow = np.empty(self.n_mels * WIDEST_VECTOR, np.float32)
        kaldi_fbank(
            audio.data, audio.spans, framing, scratch, result.data, result.spans, *tables, dither_starts, narrow
        )

    def pad(self, audio: Arrays, padded: Arrays) -> None:
        """Copy mono `audio` with its margins."""
        from petaudio.audio.kernels.framing import pad_lines

        pad_lines(audio.data, audio.spans, self.margin, _SYMMETRIC, padded.data, padded.spans)

    @functools.cached_property
    def _plan(self) -> tuple[Any, ...]:
        from petaudio.audio.kernels.framing import make_framing

        inside, period = np.arange(self.n_fft) < self.length, DITHER_PERIOD * bool(self.dither)
        noise = np.random.default_rng(0).standard_normal(period, np.float32)
        noise = np.resize(noise, period and period + (WIDEST_VECTOR + 1) * self.n_fft)
        return (
            make_framing(self.scale * inside, self.hop_length, self.lead, _SYMMETRIC),
            packed_bands(self.filters()),
            (self.taper.astype(np.float32), bool(self.remove_dc_offset), float(self.preemphasis)),
            (noise, period, (self.dither / 2 * inside).astype(np.float32)),
        )
