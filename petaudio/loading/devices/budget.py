"""How many batches a device's budget holds. Nothing here needs torch."""

import dataclasses
from dataclasses import dataclass

from petaudio.base.units import MIB, format_bytes
from petaudio.errors import MemoryBudgetError
from petaudio.loading.memory.budget import MIN_SLOTS, MemoryNeeds, whole_mib
from petaudio.loading.memory.estimate import MemoryEstimate, TaskShape
from petaudio.transforms.device import SCRATCH_BYTES, deferred_steps, device_bytes, workspace_bytes


@dataclass(frozen=True)
class DeviceUse:
    """A device that holds batches, which may be the host itself. `budget_bytes` is None unless the user gave one."""

    is_host: bool
    budget_bytes: int | None
    is_cuda: bool = False

    def planned_slots(self, estimate: MemoryEstimate, shape: TaskShape) -> int | None:
        if not self.budget_bytes:
            return None
        batch_bytes, scratch_bytes = _sizes(estimate, shape)
        scratch_bytes += workspace_bytes(deferred_steps(estimate.transform)) if self.is_cuda else 0
        return device_slots(self.budget_bytes, batch_bytes, scratch_bytes)

    def on_host(self, needs: MemoryNeeds, estimate: MemoryEstimate, shape: TaskShape) -> MemoryNeeds:
        """Add what the device takes, if it is the host. A thread's malloc keeps as much again as it once held."""
        if not self.is_host:
            return needs
        batch_bytes, scratch_bytes = _sizes(estimate, shape)
        return dataclasses.replace(
            needs,
            task_bytes=needs.task_bytes + batch_bytes,
            worker_bytes=needs.worker_bytes + 2 * scratch_bytes + batch_bytes,
            rebatch_bytes=needs.rebatch_bytes + MIN_SLOTS * batch_bytes,
        )


def _sizes(estimate: MemoryEstimate, shape: TaskShape) -> tuple[int, int]:
    """Bound a batch on the device, and the scratch for its features."""
    rows, steps = shape.rebatch_rows or shape.task_rows, deferred_steps(estimate.transform)
    waves = {step.wave: estimate.padded[step.wave] // 4 for step in steps if step.sends_wave}
    written, scratch = device_bytes(steps, waves, estimate.bins)
    batch_bytes = estimate.delivered_bytes(rows, shape) + estimate.most(written, rows, shape, padded=True)
    return batch_bytes, max(int(scratch.max()), min(SCRATCH_BYTES, rows * int(scratch.max()))) if steps else 0


def device_slots(budget_bytes: int, batch_bytes: int, scratch_bytes: int = 0) -> int:
    """Count the batches that may be in flight. One more is alive: the caller's last, until the next replaces it."""
    if (slots := (budget_bytes - scratch_bytes) // max(1, batch_bytes) - 1) < MIN_SLOTS:
        needed = whole_mib(scratch_bytes + (MIN_SLOTS + 1) * batch_bytes)
        scratch = f", and {format_bytes(scratch_bytes)} to make their features" if scratch_bytes else ""
        remedies = ["Raise it"]
        remedies += ["lower batch_size or max_batch_seconds"] if budget_bytes > scratch_bytes else []
        remedies += ["pass device_features=False"] if scratch_bytes else []
        raise MemoryBudgetError(
            f"device_memory_budget={format_bytes(budget_bytes)} is too small; the smallest that works is "
            f"{needed // MIB}MiB (three batches of {format_bytes(batch_bytes)}{scratch}). "
            f"{', or '.join(remedies)}",
            needed,
        )
    return slots
