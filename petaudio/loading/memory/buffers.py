"""The memory of batches: leased before a batch is made, and reused once nobody refers to it.

Buffers are mapped from the system and not taken from malloc, which would keep what is freed.
"""

import collections
import contextlib
import math
import mmap
import threading
import weakref
from collections.abc import Callable

import numpy as np

from petaudio.base.units import KIB, MIB
from petaudio.loading.execution.rows import StoppedError
from petaudio.loading.memory.shared import SharedMemory

_SMALLEST_MAPPED_BYTES = 128 * KIB
_RECHECK_SECONDS = 0.05

# Given a buffer's address and size, pins it and returns the function that unpins it.
Pin = Callable[[int, int], Callable[[], None]]


class _Buffer:
    def __init__(self, size_bytes: int, pin: Pin | None, shared: bool) -> None:
        private = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
        self.memory = SharedMemory.new(size_bytes) if shared else mmap.mmap(-1, size_bytes, flags=private)
        if size_bytes >= 4 * MIB and hasattr(mmap, "MADV_HUGEPAGE"):
            with contextlib.suppress(OSError):
                self.memory.madvise(mmap.MADV_HUGEPAGE)
        if pin:
            unpin = pin(np.frombuffer(self.memory, np.uint8).ctypes.data, size_bytes)
            weakref.finalize(self, lambda memory: unpin(), self.memory).atexit = False  # Keeps it mapped till then.


class Lease:
    """The right to hold one unit."""

    def __init__(self, pool: "BufferPool") -> None:
        self.pool = pool
        self.lent = 0

    def array(self, name: str, shape: tuple[int, ...], dtype: np.dtype, *, staging: bool = False) -> np.ndarray:
        """`staging` memory never leaves the unit, so it is neither pinned nor shared."""
        count = math.prod(shape)
        if count * dtype.itemsize < _SMALLEST_MAPPED_BYTES:
            return np.empty(shape, dtype)
        buffer = self.pool.lend(self, name, count * dtype.itemsize, staging)
        root = np.frombuffer(buffer.memory, dtype, count)
        # Every view and every tensor refers to `root`. A finaliser on a tensor would fire while its aliases live.
        weakref.finalize(root, self.pool.give_back, self, name, buffer).atexit = False
        return root.reshape(shape)


class BufferPool:
    """At most `slots` leases count at a time.

    The unit last delivered counts. The one before it counts until the caller lets go of it, or else until the
    caller asks for yet another: then the caller is evidently keeping it, and its memory is the caller's.
    """

    def __init__(self, slots: int, *, shared: bool = False) -> None:
        self._slots, self._shared = slots, shared
        self._pin: Pin | None = None
        self._changed = threading.Condition()
        self._counted: set[Lease] = set()
        self._last: Lease | None = None
        self._previous: Lease | None = None
        self._free: dict[str, list[_Buffer]] = {}
        self._returns: collections.deque[tuple[Lease, str, _Buffer]] = collections.deque()
        self._open = False

    def start(self, pin: Pin | None) -> None:
        with self._changed:
            self._open, self._pin = True, pin

    def stop(self) -> None:
        """Drop undelivered leases, and wake whoever waits. Spare buffers stay, as new pages are slow to get."""
        with self._changed:
            self._settle()
            self._counted &= {self._last, self._previous}
            self._changed.notify_all()

    def after_fork(self) -> None:
        self._changed = threading.Condition()

    def close(self) -> None:
        with self._changed:
            self._open = False
            self._settle()
            self._free.clear()

    def acquire(self, stopped: Callable[[], bool] = bool, *, by_caller: bool = False) -> Lease:
        with self._changed:
            while not stopped():
                if by_caller:  # Again each time, as another of the caller's threads may have been served meanwhile.
                    self.asking()
                self._settle()
                if len(self._counted) < self._slots:
                    self._counted.add(lease := Lease(self))
                    return lease
                self._changed.wait(_RECHECK_SECONDS)
        raise StoppedError

    def limit(self, slots: int) -> None:
        with self._changed:
            if slots < self._slots:
                self._slots = slots
                self._free.clear()

    def asking(self) -> None:
        """The caller wants another unit."""
        with self._changed:
            self._settle()
            if self._previous:
                self._counted.discard(self._previous)
                self._previous = None
                self._changed.notify_all()

    def delivered(self, lease: Lease) -> None:
        with self._changed:
            self._counted -= {self._previous}
            self._previous, self._last = self._last, lease
            self._changed.notify_all()

    def lend(self, lease: Lease, name: str, size_bytes: int, staging: bool) -> _Buffer:
        with self._changed:
            self._settle()
            lease.lent += 1
            spare = self._free.get(name)
            if spare and len((buffer := spare.pop()).memory) >= size_bytes:
                return buffer
            return _Buffer(size_bytes, None if staging else self._pin, self._shared and not staging)

    def give_back(self, lease: Lease, name: str, buffer: _Buffer) -> None:
        """A finaliser: it can run in any thread at any moment, even inside this class, so it only leaves a note."""
        if self._open and lease in self._counted:
            self._returns.append((lease, name, buffer))
            with self._changed:
                self._changed.notify_all()

    def _settle(self) -> None:
        while self._returns:
            lease, name, buffer = self._returns.popleft()
            lease.lent -= 1
            if lease in self._counted:
                self._free.setdefault(name, []).append(buffer)
        if self._previous and not self._previous.lent:
            self._counted.discard(self._previous)
            self._previous = None
