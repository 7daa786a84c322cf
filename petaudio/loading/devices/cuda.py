"""The calls to CUDA's runtime that a loader's threads need beside torch's own."""

import contextlib
import ctypes
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch

_HOST_REGISTER_PORTABLE = 1
_CAPTURE_MODE_RELAXED = 2
_STREAM_NON_BLOCKING = 1


@contextlib.contextmanager
def beside_captures(device: torch.device) -> Iterator[None]:
    """Make `device` current, and let this thread allocate and wait while another captures a CUDA graph.

    By default a capture forbids such calls to every thread, and one of them spoils it.
    """
    mode = ctypes.c_int(_CAPTURE_MODE_RELAXED)
    with torch.cuda.device(device):
        _call("ThreadExchangeStreamCaptureMode", ctypes.byref(mode))
        try:
            yield
        finally:
            _call("ThreadExchangeStreamCaptureMode", ctypes.byref(mode))


def pin(device: torch.device, address: int, size_bytes: int) -> Callable[[], None]:
    """Pin a buffer in place, and return the function that unpins it. Raises RuntimeError if CUDA refuses.

    torch's own pinned allocator rounds up to a power of two, and never frees.
    """
    runtime: Any = torch.cuda.cudart()
    with beside_captures(device):
        _check(runtime.cudaHostRegister(address, size_bytes, _HOST_REGISTER_PORTABLE))

    def unpin() -> None:
        with contextlib.suppress(RuntimeError), beside_captures(device):  # CUDA may be shutting down.
            _check(runtime.cudaHostUnregister(address))

    return unpin


@functools.cache
def side_stream(device: torch.device) -> torch.cuda.Stream:
    """Give a device's one side stream for all epochs, since torch keeps freed memory for the stream that took it.

    `torch.cuda.Stream()` hands out the same 32 streams in turn, so NCCL or a graph's capture could get the loader's.
    The stream that `torch.cuda.cudart()` can create would wait for the default stream.
    """
    if not (create := runtime_function("StreamCreateWithFlags")):
        return torch.cuda.Stream(device)
    handle = ctypes.c_void_p()
    with beside_captures(device):
        _check(create(ctypes.byref(handle), _STREAM_NON_BLOCKING))
    return torch.cuda.ExternalStream(handle.value, device)


def _check(status: Any) -> None:
    if int(status):
        _call("GetLastError")  # That clears it, or torch would raise it at this thread's next kernel.
        torch.cuda.check_error(int(status))


def _call(name: str, *arguments: Any) -> None:
    if function := runtime_function(name):
        function(*arguments)


@functools.cache
def runtime_function(name: str) -> Callable[..., int] | None:
    """Find a function that torch does not wrap, in the runtime that it uses. None if that is linked statically."""
    return getattr(ctypes.CDLL(torch._C.__file__), f"{'hip' if torch.version.hip else 'cuda'}{name}", None)
