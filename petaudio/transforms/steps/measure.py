"""The step that measures a clip, so that silent, clipped and duplicate ones can be found."""

import hashlib
import math
from dataclasses import dataclass

import numpy as np

from petaudio.base.checks import require_int, require_number, require_positive
from petaudio.transforms.piece import Piece
from petaudio.transforms.schema import TEXT, Field, Schema
from petaudio.transforms.step import Memory, Step
from petaudio.transforms.steps.base import floats, require_rates

_FIGURES = ("rms_db", "peak_db", "clipped_share", "silent_share")
_FRAME_SECONDS = 0.02
_LEAST_POWER = 1e-20  # Digital silence is -200 dB, which can be averaged, as minus infinity cannot.


@dataclass(kw_only=True)
class Measure(Step):
    """Measure a waveform, so that silent, clipped and duplicate clips can be found.

    With `petaudio.apply`, the figures become columns that SQL can filter. It writes these fields, of which the first
    four are float32:

    - `rms_db` and `peak_db` are levels in dB of full scale. Digital silence is -200, and a clip with a NaN gets NaN.
    - `clipped_share` is the share of samples whose magnitude is at least `clip_level`.
    - `silent_share` is the share of 20 ms frames whose RMS is below `silence_db`.
    - `samples_hash` is text that is equal where the decoded samples and their rate are, as for a WAV file and its FLAC
      copy. A lossy copy differs.

    Args:
        field: The waveform to read, "audio" by default.
        clip_level: The magnitude from which a sample counts as clipped, where 1 is full scale. The default is 0.999.
        silence_db: The RMS below which a frame counts as silent, in dB of full scale. The default is -60.
        sample_rate: The rate of `field` in Hz, needed only for audio that no step loaded or made, or that a function of
            yours resampled. By default it is the rate that earlier steps left, and one that disagrees with that is
            refused.

    Examples:
        >>> spec = petaudio.make_transform_spec([steps.LoadAudio(), steps.Measure()], removed_fields=["audio"])
        >>> half_silent = np.concatenate([audio, 0 * audio])
        >>> float(spec.apply(half_silent, 16000)["silent_share"])
        0.5
    """

    field: str = "audio"
    clip_level: float = 0.999
    silence_db: float = -60.0
    sample_rate: int | None = None

    memory = Memory()

    def __post_init__(self) -> None:
        require_positive("clip_level", self.clip_level)
        require_number("silence_db", self.silence_db)
        if self.sample_rate is not None:
            require_int("sample_rate", self.sample_rate)

    def bind(self, schema: Schema) -> None:
        self.reads = [self.field]
        for name in _FIGURES:
            schema[name] = Field(np.float32, ())
        schema["samples_hash"] = TEXT

    def run(self, piece: Piece) -> None:
        audio = floats(piece, self.field)
        rates = require_rates(audio, self.field, self, self.sample_rate)
        unpadded = audio.shortened(audio.unpadded(-1))
        measured = piece.each(self._measure, unpadded.rows(), rates.tolist())
        figures = np.array([each for each, _ in measured], np.float32).reshape(-1, len(_FIGURES))
        piece.columns |= dict(zip(_FIGURES, np.ascontiguousarray(figures.T), strict=True))
        piece.columns["samples_hash"] = [digest for _, digest in measured]

    def _measure(self, samples: np.ndarray, rate: int) -> tuple[list[float], str]:
        """Go through a clip some frames at a time, so that a long one takes no more memory."""
        samples = np.atleast_2d(samples)
        frame = max(1, round(_FRAME_SECONDS * rate))
        digest = hashlib.sha256(f"{rate} {len(samples)} ".encode())
        step = frame * max(1, (1 << 15) // frame)
        energy = 0.0
        peak = np.float32(0)
        clipped = 0
        silent = 0
        for start in range(0, samples.shape[1] if samples.size else 0, step):
            block = samples[:, start : start + step] + np.float32(0)  # That makes -0.0 the same as 0.0.
            digest.update(np.ascontiguousarray(block, "<f4").data)
            np.abs(block, out=block)
            peak = np.maximum(peak, block.max())
            clipped += int(np.count_nonzero(block >= self.clip_level))
            edges = np.arange(0, block.shape[1], frame)
            sums = np.add.reduceat(np.square(block, out=block).sum(axis=0), edges, dtype=float)
            counts = len(block) * np.diff(edges, append=block.shape[1])
            energy += sums.sum()
            silent += int(np.count_nonzero(sums < counts * 10 ** (self.silence_db / 10)))
        size = max(1, samples.size)
        frames = math.ceil(samples.shape[1] / frame)
        levels = [10 * math.log10(np.maximum(power, _LEAST_POWER)) for power in (energy / size, float(peak) ** 2)]
        return [*levels, clipped / size, silent / frames if frames else 1.0], digest.hexdigest()[:32]
