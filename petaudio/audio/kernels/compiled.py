"""How kernels are compiled: without the GIL, and cached on disk where there is a place to write.

A kernel takes its scratch memory from its caller. Sizing uses tracemalloc, and stopping that can crash Python 3.11
if another thread allocates without the GIL at that moment. So kernels are compiled without numba's runtime, which also
keeps its atomic counting of references out of their loops.
"""

from collections.abc import Callable
from typing import Any

import numba

# Fused multiply-add only: the other fast-math flags would let a NaN in the audio turn into a number.
_OPTIONS: dict[str, Any] = {"nogil": True, "fastmath": {"contract"}, "error_model": "numpy", "_nrt": False}


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile `function` on its first call."""
    try:
        return numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # A read-only install, or a zip shipped with --py-files.
        return numba.njit(**_OPTIONS)(function)


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile `function` as a part of each kernel that calls it."""
    return numba.njit(forceinline=True, **_OPTIONS)(function)
