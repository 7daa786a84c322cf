"""A worker's memory for the arrays that pass from step to step."""

import mmap
import weakref

import numpy as np

from petaudio.base.units import KIB, MIB

# A piece is cut to fit this, so that it stays in the processor's cache. A larger row is a piece by itself.
SCRATCH_BYTES = 4 * MIB
# A thread's malloc may keep this much of the temporary arrays that it has freed.
KEPT_TEMPORARY_BYTES = 64 * MIB
_SMALLEST_BYTES = 16 * KIB
_ALIGNMENT = 64


def anonymous_memory(size_bytes: int) -> mmap.mmap:
    """Map memory from the system, which unlike malloc's goes back as soon as it is freed."""
    return mmap.mmap(-1, size_bytes, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)


class Scratch:
    """A stack of arrays in one buffer, whose pages are touched once. An array's room is free once nothing views it."""

    def __init__(self) -> None:
        self._memory = anonymous_memory(SCRATCH_BYTES)
        self._taken: list[tuple[weakref.ref[np.ndarray], int]] = []

    def allocate(self, count: int, dtype: np.dtype) -> np.ndarray:
        if (size_bytes := count * dtype.itemsize) < _SMALLEST_BYTES:
            return np.empty(count, dtype)
        while self._taken and self._taken[-1][0]() is None:
            self._taken.pop()
        start = self._taken[-1][1] if self._taken else 0
        if start + size_bytes > SCRATCH_BYTES:
            return np.frombuffer(anonymous_memory(size_bytes), dtype)
        array = np.frombuffer(self._memory, dtype, count, start)
        self._taken.append((weakref.ref(array), start - -size_bytes // _ALIGNMENT * _ALIGNMENT))
        return array
