"""How kernels are compiled: without the GIL, and cached on disk where there is a place to write.

A kernel takes its scratch memory from its caller. It is compiled without numba's runtime, which keeps the atomic
counting of references out of its loops. numba cannot compile `:=`.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import numba
from numba.core.ccallback import CFunc
from numba.core.compiler_lock import global_compiler_lock

from petaudio.audio.kernels.cache import cache_for

# Fused multiply-add only: the other fast-math flags would let a NaN in the audio turn into a number.
_OPTIONS: dict[str, Any] = {"nogil": True, "fastmath": {"contract"}, "error_model": "numpy", "_nrt": False}


def kernel(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """Compile `function` on its first call."""
    dispatcher = _jit(function, **options)
    dispatcher._cache = cache_for(function)
    return dispatcher


def inner(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """Compile a function that only kernels call, which is quicker to do."""
    return _jit(function, no_cpython_wrapper=True, **options)


def summing(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile an inner function whose sums may be reordered, so that they run in vectors."""
    return inner(function, fastmath={"contract", "reassoc"})


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile `function` as a part of each kernel that calls it."""
    return inner(function, forceinline=True)


def viewing(function: Callable[..., Any]) -> Callable[..., Any]:
    """Paste a function that returns a view into its callers. Without the runtime, numba cannot return one."""
    return _jit(function, inline="always")


def callback(signature: Any) -> Callable[[Callable[..., Any]], Any]:
    """Compile a function now, for C to call at its `address`."""

    def compiled(function: Callable[..., Any]) -> Any:
        result: Any = CFunc(function, (signature.args, signature.return_type), locals={}, options={"_nrt": False})
        result._cache = cache_for(function)
        with _compiling():
            result.compile()
        return result

    return compiled


def _jit(function: Callable[..., Any], **options: Any) -> Any:
    with _compiling():
        dispatcher = numba.njit(no_cfunc_wrapper=True, **_OPTIONS | options)(function)
    typed_call = dispatcher.get_call_template  # It would compile the function anew for each constant that is passed.
    dispatcher.get_call_template = lambda kinds, named: typed_call(tuple(map(numba.types.unliteral, kinds)), named)
    if numba.config.DISABLE_JIT:
        dispatcher.compile = _compiling()(dispatcher.compile)
    return dispatcher


@contextlib.contextmanager
def _compiling() -> Iterator[None]:
    """Set NUMBA_DISABLE_JIT aside for a while. It is for the user's own functions; kernels cannot run as Python."""
    with global_compiler_lock:
        disabled, numba.config.DISABLE_JIT = numba.config.DISABLE_JIT, False
        try:
            yield
        finally:
            numba.config.DISABLE_JIT = disabled
