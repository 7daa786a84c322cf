"""The memory that deferred steps take on their device. Nothing here needs torch."""

import math
from collections.abc import Mapping, Sequence

from petaudio.base.units import MIB
from petaudio.transforms.deferred import Deferred
from petaudio.transforms.steps.spectral import Framing

# Deferred steps work on as many rows at a time as fit this, and on at least one.
SCRATCH_BYTES = 64 * MIB
# cuFFT makes a plan for each number of frames, so that number is rounded up to a multiple of this.
FRAME_STEP = 64
# For each sample of a frame: windowed, transformed, the FFT's own workspace, and magnitudes in float64.
_FRAMED_SAMPLE_BYTES = 24
# For each value that a step writes: it, and the copies made on the way.
_VALUE_BYTES = 24


def row_bytes(steps: Sequence[Deferred], wave_samples: Mapping[str, int]) -> tuple[int, int]:
    """What the steps write for one row, and the scratch that they take to do so."""
    lengths: dict[str, int] = {}
    values: dict[str, int] = {}
    framed = 0
    for deferred in steps:
        step, shapes = deferred.step, {name: field.shape or () for name, field in deferred.fields.items()}
        length = next(iter(shapes.values()))[-1] or lengths.get(getattr(step, "field", ""), 0)
        if isinstance(step, Framing):
            stft = step._stft
            length = 1 + wave_samples[deferred.wave] // stft.hop_length if deferred.sends_wave else length
            framed = max(framed, (length + FRAME_STEP) * max(stft.n_fft, stft.hop_length))
        lengths |= dict.fromkeys(shapes, length)
        values |= {name: length * math.prod(size or 1 for size in shape[:-1]) for name, shape in shapes.items()}
    most = max(values.values(), default=0)
    return 4 * sum(values.values()), max(framed * _FRAMED_SAMPLE_BYTES, most * _VALUE_BYTES) + 4 * sum(values.values())
