"""How many batches a device's budget holds. Nothing here needs torch."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

from petaudio.base.units import MIB, format_bytes
from petaudio.errors import MemoryBudgetError
from petaudio.loading.memory.budget import MIN_SLOTS, Needs, whole_mib
from petaudio.loading.memory.estimate import Shape
from petaudio.loading.row_cost import RowCost
from petaudio.transforms.deferred import Deferred
from petaudio.transforms.device_memory import SCRATCH_BYTES, row_bytes


@dataclass(frozen=True)
class DeviceUse:
    """`steps` run on the device, which may be the host itself. `budget_bytes` is None unless the user gave one."""

    steps: Sequence[Deferred]
    is_host: bool
    budget_bytes: int | None

    def planned_slots(self, cost: RowCost, shape: Shape) -> int | None:
        return self.budget_bytes and device_slots(self.budget_bytes, *self._sizes(cost, shape))

    def on_host(self, needs: Needs, cost: RowCost, shape: Shape) -> Needs:
        """Each thread's malloc keeps about as much again as the scratch that it once held."""
        if not (self.is_host and self.steps):
            return needs
        batch_bytes, scratch_bytes = self._sizes(cost, shape)
        return dataclasses.replace(
            needs,
            unit_bytes=needs.unit_bytes + batch_bytes,
            worker_bytes=needs.worker_bytes + 2 * scratch_bytes + batch_bytes,
            rebatch_bytes=needs.rebatch_bytes + MIN_SLOTS * batch_bytes,
        )

    def _sizes(self, cost: RowCost, shape: Shape) -> tuple[int, int]:
        """Of a batch, and of the scratch for its features."""
        rows = shape.rebatch_rows or shape.unit_rows
        waves = {step.wave: cost.padded_bytes[step.wave] // 4 for step in self.steps if step.sends_wave}
        written, scratch_bytes = row_bytes(self.steps, waves)
        share = shape.loose_bytes(rows, cost) / (rows * cost.loose_bytes) if cost.loose_bytes else 1
        batch_bytes = int(rows * (cost.slot_bytes + share * (cost.loose_bytes + written)))
        return batch_bytes, max(scratch_bytes, min(SCRATCH_BYTES, rows * scratch_bytes))


def device_slots(budget_bytes: int, batch_bytes: int, scratch_bytes: int = 0) -> int:
    """One more batch than that is alive: the caller's last, until the next one replaces it."""
    if (slots := (budget_bytes - scratch_bytes) // max(1, batch_bytes) - 1) < MIN_SLOTS:
        needed = whole_mib(scratch_bytes + (MIN_SLOTS + 1) * batch_bytes)
        scratch = f", and {format_bytes(scratch_bytes)} to make their features" if scratch_bytes else ""
        raise MemoryBudgetError(
            f"device_memory_budget={format_bytes(budget_bytes)} is too small; the smallest that works is "
            f"{needed // MIB}MiB (three batches of {format_bytes(batch_bytes)}{scratch}). "
            "Raise it, or lower batch_size",
            needed,
        )
    return slots
