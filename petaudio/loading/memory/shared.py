"""Memory that one process fills and another maps."""

import ctypes
import functools
import math
import mmap
import os
import tempfile
import weakref
from typing import NamedTuple, Self

import numpy as np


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
        return memory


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


class Mapped:
    """A Block in this process, for `np.asarray`. Python's `mmap` would hold a descriptor for each batch kept."""

    def __init__(self, block: Block, descriptor: int, loan: object) -> None:
        self._loan = loan  # Alive for as long as any array is.
        libc, size_bytes = _libc(), math.prod(block.shape) * block.dtype.itemsize
        address = libc.mmap(None, size_bytes, mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED, descriptor, 0)
        if address == ctypes.c_void_p(-1).value:
            raise OSError(ctypes.get_errno(), "a batch could not be mapped")
        self.__array_interface__ = {
            "data": (address, False),
            "shape": block.shape,
            "typestr": block.dtype.str,
            "version": 3,
        }
        weakref.finalize(self, libc.munmap, address, size_bytes).atexit = False


@functools.cache
def _libc() -> ctypes.CDLL:
    libc = ctypes.CDLL(None, use_errno=True)
    libc.mmap.restype = ctypes.c_void_p
    libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long]
    libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
    return libc
