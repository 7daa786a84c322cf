"""How many batches a device's budget holds. Nothing here needs torch."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from petaudio.errors import MemoryBudgetError
from petaudio.loading.budget import MIN_SLOTS, whole_mib
from petaudio.loading.demand import Shape
from petaudio.loading.row_cost import RowCost
from petaudio.transforms.deferred import Deferred
from petaudio.transforms.spectral import Framing
from petaudio.units import MIB, format_bytes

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


@dataclass(frozen=True)
class DeviceBudget:
    """`steps` are those that run on the device."""

    budget_bytes: int
    steps: Sequence[Deferred]

    def planned_slots(self, cost: RowCost, shape: Shape) -> int:
        rows = shape.rebatch_rows or shape.unit_rows
        waves = {step.wave: cost.padded_bytes[step.wave] // 4 for step in self.steps if step.sends_wave}
        written, scratch_bytes = row_bytes(self.steps, waves)
        share = shape.loose_bytes(rows, cost) / (rows * cost.loose_bytes) if cost.loose_bytes else 1
        batch_bytes = int(rows * (cost.slot_bytes + share * (cost.loose_bytes + written)))
        return self.slots(batch_bytes, max(scratch_bytes, min(SCRATCH_BYTES, rows * scratch_bytes)))

    def slots(self, batch_bytes: int, scratch_bytes: int = 0) -> int:
        """One more batch than that is alive: the caller's last, until the next one replaces it."""
        if (slots := (self.budget_bytes - scratch_bytes) // max(1, batch_bytes) - 1) < MIN_SLOTS:
            needed = whole_mib(scratch_bytes + (MIN_SLOTS + 1) * batch_bytes)
            raise MemoryBudgetError(
                f"device_memory_budget={format_bytes(self.budget_bytes)} is too small; the smallest that works is "
                f"{needed // MIB}MiB (three batches of {format_bytes(batch_bytes)}, and "
                f"{format_bytes(scratch_bytes)} to make their features). Raise it, or lower batch_size",
                needed,
            )
        return slots
