"""The memory that deferred steps take on their device. Nothing here needs torch."""

import math
import os
import re
from collections.abc import Mapping, Sequence

import numpy as np

from petaudio.audio.arrays import Shapes
from petaudio.audio.spectra import DEVICE_FRAME_STEP
from petaudio.base.units import KIB, MIB
from petaudio.transforms.deferred import Deferred
from petaudio.transforms.steps.spectral import Framing, Spectrogram

# Deferred steps work on as many rows at a time as fit this, and on at least one.
SCRATCH_BYTES = 64 * MIB
# For each sample of a frame: windowed, transformed, the FFT's own workspace, and magnitudes in float64.
_FRAMED_SAMPLE_BYTES = 24
# For each value that a step writes: it, and the copies made on the way.
_VALUE_BYTES = 24
# torch's default on Hopper and later; earlier GPUs take 8 MiB. Asking which this one is would start CUDA.
_WORKSPACE_BYTES = 32 * MIB


def workspace_bytes(steps: Sequence[Deferred]) -> int:
    """Bound cuBLAS's workspace on CUDA, which is taken once any step multiplies by a bank of filters."""
    if not any(isinstance(each.step, Framing) and not isinstance(each.step, Spectrogram) for each in steps):
        return 0
    chosen = re.findall(r":(\d+):(\d+)", os.environ.get("CUBLAS_WORKSPACE_CONFIG", ""))
    return sum(int(size) * int(count) * KIB for size, count in chosen) if chosen else _WORKSPACE_BYTES


def device_bytes(
    steps: Sequence[Deferred], waves: Mapping[str, np.ndarray], rows: int
) -> tuple[np.ndarray, np.ndarray]:
    """Find what the steps write for each row, and the scratch that they take, from the lengths of the sent `waves`."""
    known: dict[str, Shapes] = {}
    values: dict[str, np.ndarray] = {}
    scratch = np.zeros(rows, np.int64)
    for deferred in steps:
        step = deferred.step
        if deferred.sends_wave and isinstance(step, Framing):
            known[step.field] = Shapes.alike(rows, (0,)).with_lengths(waves[deferred.wave] - 2 * step.stft.margin)
        shapes = step.output_shapes(known)
        for name, field in deferred.fields.items():
            *axes, length = field.shape or (None,)
            known[name] = shapes.get(name) or Shapes.alike(rows, (length or 0,))
            values[name] = known[name].lengths * math.prod(size or 1 for size in axes)
            scratch = np.maximum(scratch, _VALUE_BYTES * values[name])
        if isinstance(step, Framing):
            framed = (known[name].lengths + DEVICE_FRAME_STEP) * max(step.stft.n_fft, step.stft.hop_length)
            scratch = np.maximum(scratch, _FRAMED_SAMPLE_BYTES * framed)
    written = 4 * sum(values.values(), np.zeros(rows, np.int64))
    return written, np.maximum(1, scratch + written)
