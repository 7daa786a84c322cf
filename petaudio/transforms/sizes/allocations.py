"""Counting the memory that numpy takes in one thread.

tracemalloc would count other threads too, and disturb a caller who uses it. numpy lets a thread choose its own
allocator (NEP 49). An array calls that allocator again when it is freed, which may be while an exception is in flight
or Python is ending, so the allocator is compiled, and lives as long as the process.
"""

import ctypes
import functools
import importlib
import threading
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numba import types

from petaudio.audio.kernels.compiled import callback, inlined
from petaudio.audio.kernels.libc import array_at, calloc, free, realloc

Result = TypeVar("Result")

# Each allocation starts with its size, in a header that keeps the data aligned.
_HEADER_BYTES = 64
_SET_HANDLER = 304  # The place of PyDataMem_SetHandler in numpy's C API.
_LONG = types.int64
_LOCK = threading.Lock()


class _Handler(ctypes.Structure):
    """The struct of numpy's PyDataMem_Handler, followed by our counts and by the name of its capsule."""

    _fields_ = (
        ("name", ctypes.c_char * 127),
        ("version", ctypes.c_uint8),
        ("context", ctypes.c_void_p),
        ("functions", ctypes.c_void_p * 4),
        ("now_bytes", ctypes.c_int64),
        ("peak_bytes", ctypes.c_int64),
        ("capsule_name", ctypes.c_char * 16),
    )


def with_peak_bytes(function: Callable[[], Result]) -> tuple[Result, int]:
    """Call `function`, and return its result with the most that the arrays which it made took at once."""
    with _LOCK:
        handler, capsule, set_handler = _allocator()
        before = handler.peak_bytes = handler.now_bytes
        theirs = set_handler(capsule)
        try:
            return function(), handler.peak_bytes - before
        finally:
            set_handler(theirs)


@inlined
def _counted(counts: int, block: int, size: int) -> int:
    """Note a block's new size, in its header and in the counts, and return the address of its data."""
    if not block:
        return 0
    header, totals = array_at(block, 1, np.int64), array_at(counts, 2, np.int64)
    totals[0] += size - header[0]
    totals[1], header[0] = max(totals[0], totals[1]), size
    return block + _HEADER_BYTES


@callback(_LONG(_LONG, _LONG))
def _malloc(counts: int, size: int) -> int:
    return _counted(counts, calloc(1, size + _HEADER_BYTES), size)


@callback(_LONG(_LONG, _LONG, _LONG))
def _calloc(counts: int, items: int, item_bytes: int) -> int:
    return _counted(counts, calloc(1, items * item_bytes + _HEADER_BYTES), items * item_bytes)


@callback(_LONG(_LONG, _LONG, _LONG))
def _realloc(counts: int, data: int, size: int) -> int:
    block = realloc(data - _HEADER_BYTES, size + _HEADER_BYTES) if data else calloc(1, size + _HEADER_BYTES)
    return _counted(counts, block, size)


@callback(types.void(_LONG, _LONG, _LONG))
def _free(counts: int, data: int, size: int) -> None:
    if data:
        free(_counted(counts, data - _HEADER_BYTES, 0) - _HEADER_BYTES)


@functools.cache
def _allocator() -> tuple[_Handler, Any, Callable[[Any], Any]]:
    pointer, anything, python = ctypes.c_void_p, ctypes.py_object, ctypes.pythonapi
    address = ctypes.CFUNCTYPE(pointer, ctypes.c_size_t, ctypes.c_size_t)(("calloc", python))(
        1, ctypes.sizeof(_Handler)
    )
    handler = _Handler.from_address(address)
    handler.name, handler.version, handler.capsule_name = b"petaudio", 1, b"mem_handler"
    handler.context = address + _Handler.now_bytes.offset
    handler.functions[:] = [each.address for each in (_malloc, _calloc, _realloc, _free)]
    new_capsule = ctypes.PYFUNCTYPE(anything, pointer, pointer, pointer)(("PyCapsule_New", python))
    contents = ctypes.PYFUNCTYPE(ctypes.POINTER(pointer), anything, pointer)(("PyCapsule_GetPointer", python))
    core = importlib.import_module(f"numpy.{'core' if np.__version__.startswith('1.') else '_core'}._multiarray_umath")
    set_handler = ctypes.PYFUNCTYPE(anything, anything)(contents(core._ARRAY_API, None)[_SET_HANDLER])
    return handler, new_capsule(address, address + _Handler.capsule_name.offset, None), set_handler
