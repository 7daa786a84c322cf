"""Dividing a memory budget among reading, workers and batches. Nothing here reads a file."""

from collections.abc import Callable
from dataclasses import dataclass

from petaudio.base.units import MIB, format_bytes
from petaudio.errors import MemoryBudgetError
from petaudio.storage.waiting import MAX_REQUESTS

# Thread stacks, allocator arenas, and what Arrow's pool keeps between windows.
_OVERHEAD_BYTES = 20 * MIB
# A thread's stack, and its decoders' buffers.
_THREAD_BYTES = 3 * MIB
# Part of the overhead, which tasks may use when their text or their functions' output is larger than was measured.
_SLACK_BYTES = 4 * MIB
# A piece is cut to fit a worker's scratch, and a larger row is a piece by itself. Larger pieces take less Python for
# each row, so scratch grows where the budget has room.
SCRATCH_BYTES = 4 * MIB
MOST_SCRATCH_BYTES = 40 * MIB
# One task with the caller, and one being made.
MIN_SLOTS = 2


@dataclass(frozen=True)
class MemoryNeeds:
    """The memory of a loader's parts. A *task* is what workers make together: a batch, or a frame to cut them from.

    `task_bytes` is the largest task, and `rebatch_bytes` the batches cut from frames. Beyond `wanted_slots` tasks at
    once, more memory would buy no speed. A piece with a very long clip takes `large_piece_bytes` more than others.
    Each request in flight to an object store takes `request_bytes`, and a process of the loader's own `process_bytes`.
    That counts two tasks in the caller's process too; with `pool_mapped_twice`, all further ones are there as well.
    """

    reading_bytes: int
    worker_bytes: int
    large_piece_bytes: int
    task_bytes: int
    task_name: str
    wanted_slots: int
    rebatch_bytes: int = 0
    request_bytes: int = 0
    process_bytes: int = 0
    pool_mapped_twice: bool = False
    task_remedy: str = ""
    wanted_scratch_bytes: int = 0

    def smallest_budget(self, workers: int = 1) -> int:
        fixed = _OVERHEAD_BYTES + self.reading_bytes + self.rebatch_bytes + self.process_bytes + self.large_piece_bytes
        return fixed + workers * (self.worker_bytes + _THREAD_BYTES) + MIN_SLOTS * self.task_bytes

    def remedies(self, budget_bytes: int) -> list[str]:
        """List the changes that could each make a smaller budget do."""
        savings = {
            self.task_remedy: MIN_SLOTS * self.task_bytes + self.rebatch_bytes,
            "pass process=False": self.process_bytes,
            "read fewer columns, or convert the data into smaller row groups": self.reading_bytes,
        }
        lacking = self.smallest_budget() - budget_bytes
        return [remedy for remedy, saved in savings.items() if remedy and saved > lacking]


@dataclass(frozen=True)
class Allocation:
    """A budget as it is spent: on `workers`, on `large_pieces` and `requests` at once, and `pool_bytes` on tasks."""

    budget_bytes: int
    needs: MemoryNeeds
    workers: int
    large_pieces: int
    requests: int
    pool_bytes: int
    scratch_bytes: int

    @property
    def slots(self) -> int:
        """The number of the largest tasks that are in flight at once."""
        return min(self.needs.wanted_slots, self.pool_bytes // max(1, self.needs.task_bytes))

    def pool_bytes_after(self, task_bytes: int, batch_bytes: int) -> int:
        """Find the room for tasks, now that one has turned out to take `task_bytes`, and a cut batch `batch_bytes`."""
        room = self.pool_bytes - max(0, MIN_SLOTS * batch_bytes - self.needs.rebatch_bytes)
        if (lacking := MIN_SLOTS * task_bytes - room) > _SLACK_BYTES:
            needed = whole_mib(self.budget_bytes + lacking * (2 if self.needs.pool_mapped_twice else 1))
            raise MemoryBudgetError(
                f"rows have turned out larger than those measured, and two batches of them do not fit "
                f"memory_budget={format_bytes(self.budget_bytes)}. Raise it to at least {needed // MIB}MiB, "
                f"{self.needs.task_remedy and f'{self.needs.task_remedy}, '}or crop the clips",
                needed,
            )
        return room


def divide(budget_bytes: int, needs: MemoryNeeds, workers: int, deciding_clip: Callable[[], str] = str) -> Allocation:
    """Spend a budget: on two tasks and one worker, then on the other workers, then on requests, tasks and scratch."""
    if budget_bytes < (smallest := needs.smallest_budget()):
        worker_bytes = needs.worker_bytes + needs.large_piece_bytes + _THREAD_BYTES + _OVERHEAD_BYTES
        shares = [
            f"two of {needs.task_name}, {format_bytes(needs.task_bytes)} each",
            *([f"two batches, {format_bytes(needs.rebatch_bytes)}"] if needs.rebatch_bytes else []),
            *([f"the loader's process, {format_bytes(needs.process_bytes)}"] if needs.process_bytes else []),
            f"reading Parquet, {format_bytes(needs.reading_bytes)}",
            f"one worker and overhead, {format_bytes(worker_bytes)}",
        ]
        remedies = ", or ".join(["Raise it", *needs.remedies(budget_bytes)])
        raise MemoryBudgetError(
            f"memory_budget={format_bytes(budget_bytes)} is too small; the smallest that works is "
            f"{whole_mib(smallest) // MIB}MiB ({'; '.join(shares)}). {remedies}{deciding_clip()}",
            whole_mib(smallest),
        )
    workers = min(workers, 1 + (budget_bytes - smallest) // (needs.worker_bytes + _THREAD_BYTES))
    spare = budget_bytes - needs.smallest_budget(workers)
    more_large = min(workers - 1, spare // needs.large_piece_bytes) if needs.large_piece_bytes else 0
    spare -= more_large * needs.large_piece_bytes
    requests = min(MAX_REQUESTS, 3 * spare // 4 // needs.request_bytes) if needs.request_bytes else 0
    spare -= requests * needs.request_bytes
    unwanted = max(0, spare - (needs.wanted_slots - MIN_SLOTS) * needs.task_bytes)
    more_scratch = min(max(0, needs.wanted_scratch_bytes - SCRATCH_BYTES), unwanted // (2 * workers))
    spare -= more_scratch * workers
    pool_bytes = MIN_SLOTS * needs.task_bytes + (spare // 2 if needs.pool_mapped_twice else spare)
    return Allocation(budget_bytes, needs, workers, 1 + more_large, requests, pool_bytes, SCRATCH_BYTES + more_scratch)


def whole_mib(size: int) -> int:
    return -(-size // MIB) * MIB
