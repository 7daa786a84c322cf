"""Memory that one process fills, and that another process or a GPU reads."""

import ctypes
import functools
import math
import mmap
import os
import tempfile
import weakref
from collections.abc import Callable, Collection
from typing import NamedTuple, Self

import numpy as np

# Given a buffer's address and size, pins it and returns the function that unpins it.
Pin = Callable[[int, int], Callable[[], None]]
_ALIVE: "weakref.WeakValueDictionary[int, SharedMemory]" = weakref.WeakValueDictionary()


def keep_pinned(owner: object, pin: Pin, memory: np.ndarray) -> None:
    """Pin `memory`, and keep it mapped, for as long as `owner` lives. A fork leaves the unpinning to its parent."""
    unpin, pid = pin(memory.ctypes.data, memory.nbytes), os.getpid()
    weakref.finalize(owner, lambda mapped: unpin() if os.getpid() == pid else None, memory).atexit = False


class SharedMemory(mmap.mmap):
    """A mapping to share by descriptor.

    It has no name, so none is left behind and the size of /dev/shm does not limit it.
    """

    descriptor: int

    @classmethod
    def new(cls, size_bytes: int) -> Self:
        if hasattr(os, "memfd_create"):
            descriptor = os.memfd_create("petaudio")
        else:
            with tempfile.TemporaryFile() as file:
                descriptor = os.dup(file.fileno())
        os.ftruncate(descriptor, size_bytes)
        memory = cls(descriptor, size_bytes)
        memory.descriptor = descriptor
        weakref.finalize(memory, os.close, descriptor)
        _ALIVE[os.fstat(descriptor).st_ino] = memory
        return memory


def living_inodes() -> list[int]:
    """List the inodes of the shared memory that this process has made and still holds."""
    return [each.key for each in _ALIVE.valuerefs()]  # Iterating would fail when another thread adds one.


class Block(NamedTuple):
    """An array at the start of some shared memory."""

    shape: tuple[int, ...]
    dtype: np.dtype


def descriptor_of(value: object) -> int | None:
    """Give the descriptor of the shared memory that `value` starts, if it is a Block."""
    if not (isinstance(value, np.ndarray) and isinstance(root := value.base, np.ndarray)):
        return None
    memory = getattr(root.base, "obj", root.base)
    whole = value.flags.c_contiguous and value.size and value.ctypes.data == root.ctypes.data
    return memory.descriptor if whole and isinstance(memory, SharedMemory) else None


class _Mapping:
    """The start of some shared memory, in this process. Python's `mmap` would hold a descriptor for each batch kept."""

    def __init__(self, descriptor: int, size_bytes: int) -> None:
        libc = _libc()
        address = libc.mmap(None, size_bytes, mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED, descriptor, 0)
        if address == ctypes.c_void_p(-1).value:
            code = ctypes.get_errno()
            raise OSError(code, f"a batch could not be mapped ({os.strerror(code)}); keep fewer, or pass process=False")
        self.__array_interface__ = {"data": (address, False), "shape": (size_bytes,), "typestr": "|u1", "version": 3}
        weakref.finalize(self, libc.munmap, address, size_bytes).atexit = False


class _Pinned:
    def __init__(self, descriptor: int, size_bytes: int, pin: Pin) -> None:
        self.memory = np.asarray(_Mapping(descriptor, size_bytes))
        keep_pinned(self, pin, self.memory)


class _View:
    """A Block at the start of `memory`, for `np.asarray`. What it `keeps` is alive for as long as any array is."""

    def __init__(self, block: Block, memory: np.ndarray, *keeps: object) -> None:
        self._kept = memory, keeps
        self.__array_interface__ = {
            "data": (memory.ctypes.data, False),
            "shape": block.shape,
            "typestr": block.dtype.str,
            "version": 3,
        }


class Mapper:
    """A mapper of another process's Blocks. Pinning is slow, so a pinned buffer stays mapped for its later batches."""

    def __init__(self) -> None:
        self._pinned: dict[int, _Pinned] = {}

    def array(self, block: Block, descriptor: int, loan: object, pin: Pin | None) -> np.ndarray:
        """View a Block. `loan` lives for as long as the array or any view of it does."""
        if not pin:
            mapping = _Mapping(descriptor, math.prod(block.shape) * block.dtype.itemsize)
            return np.asarray(_View(block, np.asarray(mapping), loan))
        status = os.fstat(descriptor)
        pinned = self._pinned.get(status.st_ino) or _Pinned(descriptor, status.st_size, pin)
        self._pinned[status.st_ino] = pinned
        return np.asarray(_View(block, pinned.memory, pinned, loan))

    def keep_only(self, inodes: Collection[int]) -> None:
        """Let go of the pinned buffers that the other process has freed."""
        self._pinned = {inode: each for inode, each in self._pinned.items() if inode in inodes}


@functools.cache
def _libc() -> ctypes.CDLL:
    libc = ctypes.CDLL(None, use_errno=True)
    libc.mmap.restype = ctypes.c_void_p
    libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long]
    libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
    return libc
