"""Turning columns into tensors on the device that the caller asked for."""

import contextlib
import copy
import dataclasses
import functools
import threading
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import torch

from petaudio.base.checks import require_flag
from petaudio.base.units import parse_bytes
from petaudio.errors import OptionError
from petaudio.loading.devices.budget import DeviceUse, device_slots
from petaudio.loading.devices.features import add_features, with_narrow_waves
from petaudio.loading.memory.buffers import Pin
from petaudio.loading.options import Collate
from petaudio.transforms.deferred import Deferred
from petaudio.transforms.fields import Padding
from petaudio.transforms.values import Values

Batch = dict[str, Any]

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


@dataclass(frozen=True)
class DeviceOptions:
    """A loader's options on its device, checked."""

    device: torch.device
    features: bool
    budget_bytes: int | None

    @classmethod
    def of(cls, device: Any, features: bool | None, budget: int | str | None, collate_fn: Collate | None) -> Self:
        parsed = parse_device(device)
        if features is not None:
            require_flag("device_features", features)
        if features and collate_fn:
            raise OptionError("collate_fn takes rows on the host, so device_features cannot go with it; drop either")
        chosen = parsed.type == "cuda" and not collate_fn if features is None else features
        return cls(parsed, chosen, None if budget is None else parse_bytes(budget, "device_memory_budget"))

    def use(self, deferred: Sequence[Deferred]) -> DeviceUse | None:
        is_host = self.device.type == "cpu"
        return DeviceUse(is_host, self.budget_bytes) if deferred or not is_host else None


@dataclass(frozen=True)
class Destination:
    """A batch's device and last stage: `collate_fn`, or else the `deferred` steps there, `padded` as it says."""

    device: torch.device
    collate_fn: Collate | None = None
    deferred: Sequence[Deferred] = ()
    padded: Mapping[str, Padding] = field(default_factory=dict)
    budget_bytes: int | None = None


class Transfer:
    """A mover of batches to a device.

    `send` runs where a batch is finished, and `receive` in the caller's thread. `limit` hears how many fit.
    """

    pin: Pin | None = None

    def __init__(self, destination: Destination) -> None:
        self._destination, self.device = destination, destination.device
        self.copies, self._budget_bytes = (
            self.device.type != "cpu" or bool(destination.deferred),
            destination.budget_bytes,
        )
        self._lock = threading.Lock()  # So that there is one batch's scratch at a time.

    def send(self, columns: Mapping[str, Values], limit: Callable[[int], None] = lambda slots: None) -> Any:
        to = self._destination
        if to.collate_fn:
            return self.place(to.collate_fn(_as_rows(columns)), limit)
        columns = with_narrow_waves(to.deferred, columns) if to.deferred else columns
        batch = {
            name: _to_tensor(each) if isinstance(each, np.ndarray) else _map_leaves(each, np.ndarray, _to_tensor)
            for name, each in columns.items()
        }
        if not self.copies:
            return batch
        with self._streaming():
            batch = self._moved(batch)
            if to.deferred:
                with self._lock:
                    add_features(to.deferred, to.padded, columns, batch)
        return self._apply_budget(batch, limit)

    def cut(self, columns: Mapping[str, Values], size: int) -> Iterator[Batch]:
        """Cut columns of single numbers or texts into batches of `size` rows, ready for the caller."""
        parts = [
            map(torch.from_numpy, map(np.ndarray.copy, _widened(column).reshape(-1, size)))
            if isinstance(column, np.ndarray)
            else [column[start : start + size] for start in range(0, len(column), size)]
            for column in columns.values()
        ]
        batches = map(dict, map(functools.partial(zip, columns), zip(*parts, strict=True)))
        return (self.receive(self.place(batch)) for batch in batches) if self.copies else batches

    def place(self, batch: Any, limit: Callable[[int], None] = lambda slots: None) -> Any:
        """Send what `collate_fn` made."""
        with self._streaming():
            return self._apply_budget(self._moved(batch), limit)

    def receive(self, batch: Any) -> Any:
        return batch

    def _streaming(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def _moved(self, batch: Any) -> Any:
        if self.device.type == "cpu":
            return batch
        return _map_leaves(batch, torch.Tensor, lambda tensor: tensor.to(self.device, non_blocking=bool(self.pin)))

    def _apply_budget(self, batch: Any, limit: Callable[[int], None]) -> Any:
        if self.copies and self._budget_bytes:
            sizes: list[int] = []
            _map_leaves(batch, torch.Tensor, lambda tensor: sizes.append(tensor.nbytes))
            limit(device_slots(self._budget_bytes, sum(sizes)))
        return batch


class CudaTransfer(Transfer):
    """A transfer that copies from pinned buffers and makes features on its own stream, beside the caller's kernels."""

    def __init__(self, destination: Destination) -> None:
        super().__init__(destination)
        if self.device.index is None:
            self.device = torch.device("cuda", torch.cuda.current_device())
        self._stream = _side_stream(self.device)
        self._caller_reached: torch.cuda.Event | None = None
        self.pin = self._pin
        # Not known sooner: asking starts CUDA, after which ranks can no longer be forked.
        self._budget_bytes = self._budget_bytes or torch.cuda.get_device_properties(self.device).total_memory // 4

    def receive(self, batch: Any) -> Any:
        stream = torch.cuda.current_stream(self.device)
        _map_leaves(batch, torch.Tensor, lambda tensor: tensor.record_stream(stream))
        reached = torch.cuda.Event(blocking=True)
        reached.record(stream)
        self._caller_reached = reached
        return batch

    @contextlib.contextmanager
    def _streaming(self) -> Iterator[None]:
        if reached := self._caller_reached:
            reached.synchronize()  # Batches that the caller has let go of take memory until its kernels have run.
        with torch.cuda.device(self.device), torch.cuda.stream(self._stream):
            yield
            done = torch.cuda.Event(blocking=True)
            done.record(self._stream)
            done.synchronize()  # The columns are still alive here, so no buffer is reused under its copy.

    def _pin(self, address: int, size_bytes: int) -> Callable[[], None]:
        """Pin a buffer in place, since torch's own pinned allocator rounds up to a power of two, and never frees."""
        runtime: Any = torch.cuda.cudart()
        with torch.cuda.device(self.device):
            torch.cuda.check_error(runtime.cudaHostRegister(address, size_bytes, _CUDA_HOST_REGISTER_PORTABLE))

        def unpin() -> None:
            with contextlib.suppress(RuntimeError), torch.cuda.device(self.device):  # CUDA may be shutting down.
                runtime.cudaHostUnregister(address)

        return unpin


@functools.cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    """Give a device's one side stream for all epochs, since torch keeps freed memory for the stream that took it."""
    return torch.cuda.Stream(device)


def make_transfer(destination: Destination) -> Transfer:
    return (CudaTransfer if destination.device.type == "cuda" else Transfer)(destination)


def as_numpy(batch: Batch) -> Any:
    """View a batch's tensors as arrays, which keep its memory for as long as they live."""
    return _map_leaves(batch, torch.Tensor, torch.Tensor.numpy)


def _as_rows(columns: Mapping[str, Values]) -> list[dict[str, Any]]:
    """Turn columns into rows, in which arrays are tensors and single numbers are Python's."""
    values = (each.tolist() if isinstance(each, np.ndarray) and each.ndim == 1 else each for each in columns.values())
    rows = zip(*values, strict=True)
    return [_map_leaves(dict(zip(columns, row, strict=True)), np.ndarray, _to_tensor) for row in rows]


def _to_tensor(array: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(array if array.dtype.isnative and array.dtype.kind != "u" else _widened(array))


def _widened(array: np.ndarray) -> np.ndarray:
    return array.astype(_WIDER.get(array.dtype, array.dtype.newbyteorder("=")), copy=False)


def _map_leaves(value: Any, kind: type, function: Callable[[Any], Any]) -> Any:
    if isinstance(value, kind):
        return function(value)
    if isinstance(value, list):
        return value if set(map(type, value)) <= {str, bytes} else [_map_leaves(item, kind, function) for item in value]
    if isinstance(value, MutableMapping):
        mapped = copy.copy(value)
        mapped.update({key: _map_leaves(item, kind, function) for key, item in value.items()})
        return mapped
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        changed = copy.copy(value)
        for each in dataclasses.fields(value):
            object.__setattr__(changed, each.name, _map_leaves(getattr(value, each.name), kind, function))
        return changed
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(_map_leaves(item, kind, function) for item in value)
    return value
