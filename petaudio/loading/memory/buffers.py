"""The memory that a loader reuses once nobody refers to it: the buffers of batches, and each worker's scratch."""

import bisect
import collections
import contextlib
import mmap
import os
import threading
import weakref
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from petaudio.base.units import KIB, MIB
from petaudio.loading.memory.budget import MIN_SLOTS
from petaudio.loading.memory.shared import Pin, SharedMemory, keep_pinned
from petaudio.transforms.piece import StoppedError

# A thread's malloc may keep this much of the temporary arrays that it has freed.
KEPT_TEMPORARY_BYTES = 64 * MIB
_SMALLEST_SCRATCH_BYTES = 16 * KIB
_ALIGNMENT = 64
_SMALLEST_MAPPED_BYTES = 128 * KIB
_RECHECK_SECONDS = 0.05


class Slot(NamedTuple):
    """The most that any task is foreseen to take: in all, and for each of its fields."""

    task_bytes: int
    field_bytes: Mapping[str, int]


class _Buffer:
    def __init__(self, size_bytes: int, pin: Pin | None, shared: bool) -> None:
        self.size_bytes, self.owner = size_bytes, os.getpid()
        if shared:
            self.memory: mmap.mmap = SharedMemory.new(size_bytes)
        elif pin:  # After a fork, a write to a private page may go to a copy of it, which the GPU does not see.
            self.memory = mmap.mmap(-1, size_bytes, flags=mmap.MAP_SHARED | mmap.MAP_ANONYMOUS)
        else:
            self.memory = anonymous_memory(size_bytes)
        if size_bytes >= 4 * MIB and hasattr(mmap, "MADV_HUGEPAGE"):
            with contextlib.suppress(OSError):
                self.memory.madvise(mmap.MADV_HUGEPAGE)
        if pin:
            keep_pinned(self, pin, np.frombuffer(self.memory, np.uint8))


class Lease:
    """The right to hold one task. It is charged `size_bytes`, and the `waste_bytes` of buffers larger than it needs."""

    def __init__(self, pool: "BufferPool", size_bytes: int) -> None:
        self.pool, self.size_bytes = pool, size_bytes
        self.used_bytes = self.waste_bytes = self.lent = 0

    def array(self, name: str, count: int, dtype: np.dtype, *, staging: bool = False) -> np.ndarray:
        """Take memory for `count` values. `staging` memory is neither pinned nor shared with another process."""
        self.use(size_bytes := count * dtype.itemsize)
        if size_bytes < _SMALLEST_MAPPED_BYTES:
            return np.empty(count, dtype)
        buffer = self.pool.lend(self, name, size_bytes, staging)
        root = np.frombuffer(buffer.memory, dtype, count)
        # Every view and every tensor refers to `root`. A finaliser on a tensor would fire while its aliases live.
        weakref.finalize(root, self.pool.give_back, self, name, buffer).atexit = False
        return root

    def use(self, size_bytes: int) -> None:
        """Count memory that the task is about to take. The pool may raise, if that is more than was foreseen."""
        with self.pool.lock:
            self.used_bytes += size_bytes
            if self.used_bytes > self.size_bytes:
                self.size_bytes = self.used_bytes
                self.pool.overrun(self.used_bytes)


class BufferPool:
    """A pool of at most `slots` leases, of at most `limit_bytes` in all; but two are always allowed.

    The task last delivered counts. The one before it counts until the caller lets go of it, or else until the caller
    asks for yet another: then the caller is evidently keeping it, and its memory is the caller's. `grown` hears of
    each task that outgrows all before it, and may raise.

    Pinning a buffer is slow, and unpinning one waits for the GPU. So where buffers are pinned, here or in the process
    that they are shared with, every lease takes a whole `slot`, and each buffer is made once, at its field's largest.
    """

    def __init__(
        self,
        slots: int,
        limit_bytes: int,
        grown: Callable[["BufferPool", int], None],
        slot: Slot,
        *,
        shared: bool = False,
        pinned_elsewhere: bool = False,
    ) -> None:
        self.slots, self.limit_bytes, self._grown, self._shared = slots, limit_bytes, grown, shared
        self.overrun_bytes = 0
        self._slot = slot
        self._pin: Pin | None = None
        self._pinned_elsewhere = shared and pinned_elsewhere
        self._pinned: weakref.WeakSet[_Buffer] = weakref.WeakSet()
        self._spare_pinned: list[tuple[str, _Buffer]] = []
        self._counted: set[Lease] = set()
        self._last: Lease | None = None
        self._previous: Lease | None = None
        self._spare: list[tuple[str, _Buffer]] = []
        self._returns: collections.deque[tuple[Lease, str, _Buffer]] = collections.deque()
        self._open = False
        self.after_fork()

    def start(self, pin: Pin | None) -> None:
        with self.lock:
            self._open, self._pin = True, pin

    def stop(self) -> None:
        """Drop undelivered leases, and wake whoever waits. Spare buffers stay, as new pages are slow to get."""
        with self.lock:
            self._settle()
            self._counted &= {self._last, self._previous}
            self._changed.notify_all()

    def after_fork(self) -> None:
        self.lock = threading.RLock()
        self._changed = threading.Condition(self.lock)

    def close(self) -> None:
        with self.lock:
            self._open = False
            self._settle()
            self._spare.clear()
            dropped, self._spare_pinned = self._spare_pinned, []
        dropped.clear()  # That unpins them, which no other thread should wait for.

    def acquire(self, size_bytes: int, stopped: Callable[[], bool] = bool, *, by_caller: bool = False) -> Lease:
        """Wait for room for a task. Once one has been larger than foreseen, each is charged at least as much."""
        with self.lock:
            while not stopped():
                if by_caller:  # Again each time, as another of the caller's threads may have been served meanwhile.
                    self.asking()
                self._settle()
                charge, leases = max(size_bytes, self.overrun_bytes, self._slot_bytes()), len(self._counted)
                fits = leases < self._whole_slots() if self._pins() else charge <= self._room()
                if leases < MIN_SLOTS or (leases < self.slots and fits):
                    self._counted.add(lease := Lease(self, charge))
                    return lease
                self._changed.wait(_RECHECK_SECONDS)
        raise StoppedError

    def overrun(self, size_bytes: int) -> None:
        if size_bytes > self.overrun_bytes:
            self._grown(self, size_bytes)
            self.overrun_bytes = size_bytes

    def asking(self) -> None:
        """Note that the caller wants another task."""
        with self.lock:
            self._settle()
            if self._previous:
                self._counted.discard(self._previous)
                self._previous = None
                self._changed.notify()

    def delivered(self, lease: Lease) -> None:
        with self.lock:
            self._counted.discard(self._previous)
            self._previous, self._last = self._last, lease
            if not (self._previous and self._previous.lent):
                self._changed.notify()

    def lend(self, lease: Lease, name: str, size_bytes: int, staging: bool) -> _Buffer:
        """Give a lease the smallest spare buffer of that name that will do, or else a new one in place of a spare."""
        if self._pins() and not staging:
            return self._lend_pinned(lease, name, size_bytes)
        with self.lock:
            if self._returns:
                self._settle()
            lease.lent += 1
            most_waste = min(self._room(), self.limit_bytes // MIN_SLOTS - lease.size_bytes - lease.waste_bytes)
            own: list[tuple[int, int]] = []
            for at, (known, each) in enumerate(self._spare):
                if known == name:
                    bisect.insort(own, (each.size_bytes, at))
            for spare_bytes, at in own:
                if 0 <= spare_bytes - size_bytes <= max(0, most_waste):
                    lease.waste_bytes += spare_bytes - size_bytes
                    return self._spare.pop(at)[1]
            if own:  # Their sizes vary, and new pages are slow to get, so leave room for the next to be larger.
                del self._spare[own[0][1]]
                lease.waste_bytes += (waste := max(0, min(most_waste, size_bytes // 16)))
                size_bytes += waste
            self.trim()
            return _Buffer(size_bytes, None, self._shared and not staging)

    def trim(self) -> None:
        """Free the spare buffers for which the leases leave no room."""
        with self.lock:
            while self._spare and sum([buffer.size_bytes for _, buffer in self._spare]) > self._room():
                del self._spare[0]

    def give_back(self, lease: Lease, name: str, buffer: _Buffer) -> None:
        """Take back a buffer, as its finaliser. That can run in any thread, even in here, so it only leaves a note."""
        if self._open and (lease in self._counted or buffer in self._pinned):
            self._returns.append((lease, name, buffer))
            with self.lock:
                self._changed.notify()

    def _lend_pinned(self, lease: Lease, name: str, size_bytes: int) -> _Buffer:
        with self.lock:
            self._settle()
            lease.lent += 1
            for at, (known, each) in enumerate(self._spare_pinned):
                # In a fork, the parent still sends from the buffers that it made.
                if known == name and each.size_bytes >= size_bytes and each.owner == os.getpid():
                    return self._spare_pinned.pop(at)[1]
            foreseen_bytes = self._slot.field_bytes.get(name, 0)
            if size_bytes > foreseen_bytes:  # Leave room for the next to be larger still.
                size_bytes += max(0, min(size_bytes // 16, self._room() // self._whole_slots()))
            size_bytes = max(size_bytes, foreseen_bytes)
            dropped = self._make_way(name, size_bytes)
        dropped.clear()
        buffer = _Buffer(size_bytes, self._pin, self._shared)
        with self.lock:
            self._pinned.add(buffer)
        return buffer

    def _make_way(self, name: str, size_bytes: int) -> list[tuple[str, _Buffer]]:
        """Take out the pinned spares that a new buffer replaces, and any others for which it leaves no room."""
        dropped = [spare for spare in self._spare_pinned if spare[0] == name]
        self._spare_pinned = [spare for spare in self._spare_pinned if spare[0] != name]
        total_bytes = size_bytes + sum(each.size_bytes for each in self._pinned)
        while self._spare_pinned and total_bytes - sum(each.size_bytes for _, each in dropped) > self.limit_bytes:
            dropped.append(self._spare_pinned.pop(0))
        return dropped

    def _pins(self) -> bool:
        return bool(self._pin) or self._pinned_elsewhere

    def _slot_bytes(self) -> int:
        return max(self._slot.task_bytes, self.overrun_bytes) if self._pins() else 0

    def _whole_slots(self) -> int:
        return max(MIN_SLOTS, min(self.slots, self.limit_bytes // max(1, self._slot_bytes())))

    def _room(self) -> int:
        """Count the bytes that are free. A slot keeps its pinned buffers while it has no lease."""
        idle_bytes = max(0, self._whole_slots() - len(self._counted)) * self._slot_bytes()
        return self.limit_bytes - idle_bytes - sum(lease.size_bytes + lease.waste_bytes for lease in self._counted)

    def _settle(self) -> None:
        while self._returns:
            lease, name, buffer = self._returns.popleft()
            lease.lent -= 1
            if buffer in self._pinned:
                self._spare_pinned.append((name, buffer))
            elif lease in self._counted:
                self._spare.append((name, buffer))
        if self._previous and not self._previous.lent:
            self._counted.discard(self._previous)
            self._previous = None


def anonymous_memory(size_bytes: int) -> mmap.mmap:
    """Map memory from the system, which unlike malloc's goes back as soon as it is freed."""
    return mmap.mmap(-1, size_bytes, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)


class Scratch:
    """A stack of arrays in one buffer, whose pages are touched once. An array's room is free once nothing views it."""

    def __init__(self, size_bytes: int) -> None:
        self._memory = anonymous_memory(size_bytes)
        self._taken: list[tuple[weakref.ref[np.ndarray], int]] = []

    def allocate(self, count: int, dtype: np.dtype) -> np.ndarray:
        if (size_bytes := count * dtype.itemsize) < _SMALLEST_SCRATCH_BYTES:
            return np.empty(count, dtype)
        while self._taken and self._taken[-1][0]() is None:
            self._taken.pop()
        start = self._taken[-1][1] if self._taken else 0
        if start + size_bytes > len(self._memory):
            return np.frombuffer(anonymous_memory(size_bytes), dtype)
        array = np.frombuffer(self._memory, dtype, count, start)
        self._taken.append((weakref.ref(array), start - -size_bytes // _ALIGNMENT * _ALIGNMENT))
        return array
