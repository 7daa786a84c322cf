"""From columns to tensors on the device that the caller asked for."""

import contextlib
import copy
from collections.abc import Callable, Mapping, MutableMapping
from typing import Any

import numpy as np
import torch

from petaudio.errors import OptionError
from petaudio.loading.buffers import Pin
from petaudio.transforms.piece import Column

Batch = dict[str, Any]
Collate = Callable[[list[dict[str, Any]]], Any]

# torch can hold these but do next to nothing with them.
_WIDER = {np.dtype(np.uint16): np.int32, np.dtype(np.uint32): np.int64}
_CUDA_HOST_REGISTER_PORTABLE = 1


def parse_device(device: Any) -> torch.device:
    try:
        parsed = torch.device("cpu" if device is None else device)
    except (RuntimeError, TypeError) as error:
        raise OptionError(f"device={device!r} is not a device ({error}); use 'cpu', 'cuda' or 'cuda:N'") from error
    if parsed.type == "cuda" and (parsed.index or 0) >= torch.cuda.device_count():
        raise OptionError(f"device={device!r}, and torch sees {torch.cuda.device_count()} GPU(s); use device='cpu'")
    return parsed


class Transfer:
    """`send` runs where a batch is finished, and `receive` in the caller's thread."""

    pin: Pin | None = None

    def __init__(self, device: torch.device, collate_fn: Collate | None) -> None:
        self.device, self._collate_fn = device, collate_fn

    def send(self, columns: Mapping[str, Column]) -> Any:
        if self._collate_fn:
            batch = self._collate_fn(_as_rows(columns))
        else:
            batch = _map_leaves(dict(columns), np.ndarray, _to_tensor)
        return batch if self.device.type == "cpu" else _map_leaves(batch, torch.Tensor, self._copy)

    def receive(self, batch: Any) -> Any:
        return batch

    def _copy(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.to(self.device)


class CudaTransfer(Transfer):
    """Copies from pinned buffers on a stream of its own, so that the copy overlaps the caller's kernels."""

    def __init__(self, device: torch.device, collate_fn: Collate | None) -> None:
        index = torch.cuda.current_device() if device.index is None else device.index
        super().__init__(torch.device("cuda", index), collate_fn)
        self._stream = torch.cuda.Stream(self.device)
        self.pin = self._pin

    def send(self, columns: Mapping[str, Column]) -> Any:
        with torch.cuda.device(self.device), torch.cuda.stream(self._stream):
            batch = super().send(columns)
            copied = torch.cuda.Event(blocking=True)
            copied.record(self._stream)
            copied.synchronize()  # `columns` is still alive here, so no buffer is reused under the copy.
        return batch

    def receive(self, batch: Any) -> Any:
        stream = torch.cuda.current_stream(self.device)
        _map_leaves(batch, torch.Tensor, lambda tensor: tensor.record_stream(stream))
        return batch

    def _copy(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.to(self.device, non_blocking=True)

    def _pin(self, address: int, size_bytes: int) -> Callable[[], None]:
        """In place: torch's own pinned allocator rounds up to a power of two, and never frees."""
        runtime: Any = torch.cuda.cudart()
        with torch.cuda.device(self.device):
            torch.cuda.check_error(runtime.cudaHostRegister(address, size_bytes, _CUDA_HOST_REGISTER_PORTABLE))

        def unpin() -> None:
            with contextlib.suppress(RuntimeError), torch.cuda.device(self.device):  # CUDA may be shutting down.
                runtime.cudaHostUnregister(address)

        return unpin


def make_transfer(device: torch.device, collate_fn: Collate | None = None) -> Transfer:
    return (CudaTransfer if device.type == "cuda" else Transfer)(device, collate_fn)


def _as_rows(columns: Mapping[str, Column]) -> list[dict[str, Any]]:
    """Arrays become tensors, and single numbers Python's."""
    values = (each.tolist() if isinstance(each, np.ndarray) and each.ndim == 1 else each for each in columns.values())
    rows = zip(*values, strict=True)
    return [_map_leaves(dict(zip(columns, row, strict=True)), np.ndarray, _to_tensor) for row in rows]


def _to_tensor(array: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(array.astype(_WIDER.get(array.dtype, array.dtype.newbyteorder("=")), copy=False))


def _map_leaves(value: Any, kind: type, function: Callable[[Any], Any]) -> Any:
    if isinstance(value, kind):
        return function(value)
    if isinstance(value, MutableMapping):
        mapped = copy.copy(value)
        mapped.update({key: _map_leaves(item, kind, function) for key, item in value.items()})
        return mapped
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(_map_leaves(item, kind, function) for item in value)
    if isinstance(value, list) and not set(map(type, value)) <= {str, bytes}:
        return [_map_leaves(item, kind, function) for item in value]
    return value
