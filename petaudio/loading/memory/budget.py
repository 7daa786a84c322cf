"""Dividing a memory budget among reading, workers and batches. Nothing here reads a file."""

from dataclasses import dataclass

from petaudio.base.units import MIB, format_bytes
from petaudio.errors import MemoryBudgetError
from petaudio.storage.waiting import MAX_REQUESTS

# Thread stacks, allocator arenas, and what Arrow's pool keeps between windows.
_OVERHEAD_BYTES = 20 * MIB
_THREAD_BYTES = 2 * MIB
# Part of the overhead, which units may use when their text or their clips run longer than those measured.
_SLACK_BYTES = 4 * MIB
# One unit with the caller, and one being made.
MIN_SLOTS = 2


@dataclass(frozen=True)
class Needs:
    """A *unit* is what the workers make together: a batch, or a frame whose rows are then copied into batches.

    `rebatch_bytes` is the memory of those batches. `wanted_slots` is the number of units beyond which more memory
    would buy no speed. Each request in flight to an object store takes `request_bytes`. A process of the loader's own
    takes `process_bytes`.
    """

    reading_bytes: int
    worker_bytes: int
    unit_bytes: int
    unit_name: str
    wanted_slots: int
    rebatch_bytes: int = 0
    request_bytes: int = 0
    process_bytes: int = 0

    def smallest_budget(self, workers: int = 1) -> int:
        return self.outside_units(workers) + MIN_SLOTS * self.unit_bytes

    def outside_units(self, workers: int) -> int:
        fixed = _OVERHEAD_BYTES + self.reading_bytes + self.rebatch_bytes + self.process_bytes
        return fixed + workers * (self.worker_bytes + _THREAD_BYTES)


@dataclass(frozen=True)
class Allocation:
    """`workers` threads, `slots` units and `requests` in flight fit the budget."""

    budget_bytes: int
    needs: Needs
    workers: int
    slots: int
    requests: int = 0

    def slots_for(self, unit_bytes: int, batch_bytes: int = 0) -> int:
        """How many units fit, now that one has turned out to take `unit_bytes`, or a re-made batch `batch_bytes`."""
        outside = self.needs.outside_units(self.workers) + max(0, MIN_SLOTS * batch_bytes - self.needs.rebatch_bytes)
        outside += self.requests * self.needs.request_bytes
        slots = (self.budget_bytes - outside + _SLACK_BYTES) // max(1, unit_bytes)
        if slots < MIN_SLOTS:
            needed = whole_mib(outside + MIN_SLOTS * unit_bytes)
            raise MemoryBudgetError(
                f"rows have turned out larger than those measured, and two batches of them do not fit "
                f"memory_budget={format_bytes(self.budget_bytes)}. Raise it to at least {needed // MIB}MiB, "
                "lower batch_size or frame_rows, or crop the clips",
                needed,
            )
        return min(slots, self.slots)


def divide(budget_bytes: int, needs: Needs, workers: int) -> Allocation:
    """Two units and one worker come first, then the other workers, then requests and more units."""
    if budget_bytes < (smallest := needs.smallest_budget()):
        shares = [
            f"two of {needs.unit_name}, {format_bytes(needs.unit_bytes)} each",
            *([f"two batches, {format_bytes(needs.rebatch_bytes)}"] if needs.rebatch_bytes else []),
            *([f"the loader's process, {format_bytes(needs.process_bytes)}"] if needs.process_bytes else []),
            f"reading Parquet, {format_bytes(needs.reading_bytes)}",
            f"one worker and overhead, {format_bytes(needs.worker_bytes + _THREAD_BYTES + _OVERHEAD_BYTES)}",
        ]
        raise MemoryBudgetError(
            f"memory_budget={format_bytes(budget_bytes)} is too small; the smallest that works is "
            f"{whole_mib(smallest) // MIB}MiB ({'; '.join(shares)}). Raise it, or lower batch_size",
            whole_mib(smallest),
        )
    workers = min(workers, 1 + (budget_bytes - smallest) // (needs.worker_bytes + _THREAD_BYTES))
    spare = budget_bytes - needs.smallest_budget(workers)
    requests = min(MAX_REQUESTS, 3 * spare // 4 // needs.request_bytes) if needs.request_bytes else 0
    slots = MIN_SLOTS + (spare - requests * needs.request_bytes) // max(1, needs.unit_bytes)
    return Allocation(budget_bytes, needs, workers, max(MIN_SLOTS, min(slots, needs.wanted_slots)), requests)


def whole_mib(size: int) -> int:
    return -(-size // MIB) * MIB
