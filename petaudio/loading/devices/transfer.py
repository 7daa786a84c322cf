"""Turning columns into tensors on the device that the caller asked for."""

import contextlib
import functools
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import torch

from petaudio.base.checks import require_flag
from petaudio.base.units import parse_bytes
from petaudio.errors import OptionError, PetaudioWarning
from petaudio.loading.devices import cuda
from petaudio.loading.devices.budget import DeviceUse, device_slots
from petaudio.loading.devices.containers import map_leaves, tensors_in
from petaudio.loading.devices.features import add_features, with_narrow_waves
from petaudio.loading.memory.shared import Pin
from petaudio.loading.options import Collate
from petaudio.transforms.device import Deferred, workspace_bytes
from petaudio.transforms.plan import Padding
from petaudio.transforms.values import Values

Batch = dict[str, Any]

# torch can hold these but do next to nothing with them.
_WIDER = {np.dtype(np.uint16): np.int32, np.dtype(np.uint32): np.int64}
# The types of nearly all fields, which torch takes as they are.
_READY = frozenset(map(np.dtype, (np.float32, np.float64, np.int16, np.int32, np.int64, np.uint8, np.bool_)))
_FEATURE_THREAD = "petaudio-features"
# Apple's GPUs have no numbers of double precision.
_SINGLE = {torch.float64: torch.float32, torch.complex128: torch.complex64}


def parse_device(device: Any) -> torch.device:
    try:
        parsed = torch.device("cpu" if device is None else device)
    except (RuntimeError, TypeError) as error:
        raise OptionError(f"device={device!r} is not a device ({error}); use 'cpu', 'cuda' or 'cuda:N'") from error
    if parsed.type == "cuda" and (parsed.index or 0) >= (count := torch.cuda.device_count()):
        remedy = "check CUDA_VISIBLE_DEVICES and the driver, or use device='cpu'"
        if count:
            remedy = "they are numbered from 0 among those of CUDA_VISIBLE_DEVICES, and 'cuda' is the current one"
        elif not torch.backends.cuda.is_built():
            remedy = f"torch {torch.__version__} is built without CUDA; install a build with it, or use device='cpu'"
        raise OptionError(f"device={device!r}, and torch sees {count} GPU(s); {remedy}")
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
        if features and parsed.type == "mps":
            raise OptionError("device_features computes in float64, which device='mps' lacks; leave it unset")
        chosen = parsed.type == "cuda" and not collate_fn if features is None else features
        return cls(parsed, chosen, None if budget is None else parse_bytes(budget, "device_memory_budget"))

    def use(self, deferred: Sequence[Deferred]) -> DeviceUse | None:
        is_host = self.device.type == "cpu"
        use = DeviceUse(is_host, self.budget_bytes, is_cuda=self.device.type == "cuda")
        return use if deferred or not is_host else None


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
    _workspace_bytes = 0

    def __init__(self, destination: Destination) -> None:
        self._destination, self.device = destination, destination.device
        self.copies, self._budget_bytes = (
            self.device.type != "cpu" or bool(destination.deferred),
            destination.budget_bytes,
        )
        self._lock = threading.Lock()  # So that there is one batch's scratch at a time.
        self._callers_gpu = torch.cuda.current_device() if torch.cuda.is_initialized() else None

    def send(self, columns: Mapping[str, Values], limit: Callable[[int], None] = lambda slots: None) -> Any:
        to = self._destination
        if to.collate_fn:
            with self._streaming():
                batch = self._moved(to.collate_fn(_as_rows(columns)))
            return self._apply_budget(batch, limit)
        columns = with_narrow_waves(to.deferred, columns) if to.deferred else columns
        batch = {
            name: torch.from_numpy(each)
            if isinstance(each, np.ndarray) and each.dtype in _READY
            else map_leaves(each, np.ndarray, _to_tensor)
            for name, each in columns.items()
        }
        if not self.copies:
            return batch
        with self._streaming():
            batch = self._moved(batch)
            if to.deferred:
                self._make_features(functools.partial(add_features, to.deferred, to.padded, columns, batch))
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

    def close(self) -> None:
        """End any thread of the transfer's own."""

    def _streaming(self) -> contextlib.AbstractContextManager[None]:
        """Prepare a thread to send a batch. In a new one GPU 0 is current, whichever the caller has chosen."""
        return contextlib.nullcontext() if self._callers_gpu is None else torch.cuda.device(self._callers_gpu)

    def _make_features(self, add: Callable[[], None]) -> None:
        with self._lock:
            add()

    def _moved(self, batch: Any) -> Any:
        if self.device.type == "cpu":
            return batch
        if self.device.type == "mps":
            batch = _in_single_precision(batch)
        return map_leaves(batch, torch.Tensor, lambda tensor: tensor.to(self.device, non_blocking=bool(self.pin)))

    def _apply_budget(self, batch: Any, limit: Callable[[int], None]) -> Any:
        if self.copies and self._budget_bytes:
            size_bytes = sum(part.nbytes for tensor in tensors_in(batch) for part in _dense_parts(tensor))
            limit(device_slots(self._budget_bytes, size_bytes, self._workspace_bytes))
        return batch


class CudaTransfer(Transfer):
    """A transfer that copies from pinned buffers and makes features on its own stream, beside the caller's kernels."""

    def __init__(self, destination: Destination) -> None:
        super().__init__(destination)
        if self.device.index is None:
            self.device = torch.device("cuda", torch.cuda.current_device())
        self._stream = cuda.side_stream(self.device)
        # torch keeps a cuBLAS workspace for each thread that multiplies, and passes it on when the thread ends.
        self._feature_thread = ThreadPoolExecutor(1, _FEATURE_THREAD)
        self._caller_reached: torch.cuda.Event | None = None
        self._note_caller()  # A `collate_fn` may read tensors that the caller's stream is still making.
        self._pin_failure, self._warned = "", False
        self.pin, self._workspace_bytes = self._pin, workspace_bytes(destination.deferred)
        # Not known sooner: asking starts CUDA, after which ranks can no longer be forked.
        self._budget_bytes = self._budget_bytes or torch.cuda.get_device_properties(self.device).total_memory // 4

    def receive(self, batch: Any) -> Any:
        if self._pin_failure and not self._warned:  # Not where it failed, which may be within a row's step.
            self._warned = True
            warnings.warn(
                f"CUDA could not pin a batch's memory ({self._pin_failure}), so batches are copied from unpinned "
                "memory, which gives the same values more slowly; if the host is short of memory, lower memory_budget",
                PetaudioWarning,
                stacklevel=2,
            )
        stream = torch.cuda.current_stream(self.device)
        for part in (part for tensor in tensors_in(batch) if tensor.is_cuda for part in _dense_parts(tensor)):
            part.record_stream(stream)
        self._note_caller()
        return batch

    def close(self) -> None:
        # The garbage collector may close an iterator from that very thread.
        self._feature_thread.shutdown(wait=not threading.current_thread().name.startswith(_FEATURE_THREAD))

    def _note_caller(self) -> None:
        if not torch.cuda.is_current_stream_capturing():  # No thread may wait for an event that is part of a graph.
            reached = torch.cuda.Event(blocking=True)
            reached.record(torch.cuda.current_stream(self.device))
            self._caller_reached = reached

    @contextlib.contextmanager
    def _streaming(self) -> Iterator[None]:
        with cuda.beside_captures(self.device), torch.cuda.stream(self._stream):
            if reached := self._caller_reached:
                reached.synchronize()  # Batches that the caller has let go of take memory until its kernels have run.
            yield
            done = torch.cuda.Event(blocking=True)
            done.record(self._stream)
            done.synchronize()  # The columns are still alive here, so no buffer is reused under its copy.

    def _make_features(self, add: Callable[[], None]) -> None:
        waiting = [add]  # The thread lets go of its last job only after the answer, and `add` holds the batch.

        def run() -> None:
            with cuda.beside_captures(self.device), torch.cuda.stream(self._stream):
                waiting.pop()()

        self._feature_thread.submit(run).result()

    def _pin(self, address: int, size_bytes: int) -> Callable[[], None]:
        if not self._pin_failure:
            try:
                return cuda.pin(self.device, address, size_bytes)
            except RuntimeError as error:
                self._pin_failure = str(error)
        return lambda: None


def make_transfer(destination: Destination) -> Transfer:
    return (CudaTransfer if destination.device.type == "cuda" else Transfer)(destination)


def as_numpy(batch: Batch) -> Any:
    """View a batch's tensors as arrays, which keep its memory for as long as they live."""
    return map_leaves(batch, torch.Tensor, torch.Tensor.numpy)


def _as_rows(columns: Mapping[str, Values]) -> list[dict[str, Any]]:
    """Turn columns into rows, in which arrays are tensors and single numbers are Python's."""
    values = (each.tolist() if isinstance(each, np.ndarray) and each.ndim == 1 else each for each in columns.values())
    rows = zip(*values, strict=True)
    return [map_leaves(dict(zip(columns, row, strict=True)), np.ndarray, _to_tensor) for row in rows]


def _to_tensor(array: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(array if array.dtype.isnative and array.dtype.kind != "u" else _widened(array))


def _widened(array: np.ndarray) -> np.ndarray:
    return array.astype(_WIDER.get(array.dtype, array.dtype.newbyteorder("=")), copy=False)


def _dense_parts(tensor: torch.Tensor) -> list[torch.Tensor]:
    """List the tensors that hold a tensor's memory. A sparse one has none of its own."""
    if tensor.layout == torch.sparse_coo:
        return [tensor._indices(), tensor._values()]
    if tensor.layout == torch.sparse_csr:
        return [tensor.crow_indices(), tensor.col_indices(), tensor.values()]
    return [tensor.values() if tensor.is_nested else tensor]


def _in_single_precision(batch: Any, name: str = "a tensor of the batch") -> Any:
    """Round float64 and complex128 to half their bits, unless that would change a whole number or overflow."""
    if type(batch) is dict:
        return {key: _in_single_precision(value, f"the field {key!r}") for key, value in batch.items()}

    def rounded(tensor: torch.Tensor) -> torch.Tensor:
        if tensor.dtype not in _SINGLE:
            return tensor
        single = tensor.to(_SINGLE[tensor.dtype])
        spoilt = tensor.isfinite() & ~single.isfinite()
        if not tensor.is_complex():
            spoilt |= (tensor.frac() == 0) & (single != tensor)
        if spoilt.any():
            raise OptionError(
                f"device='mps' has no float64, and {name} holds {tensor[spoilt][0].item()!r}, which would become "
                f"{single[spoilt][0].item()!r}; leave the field out, or cast it yourself in a Map"
            )
        return single

    return map_leaves(batch, torch.Tensor, rounded)
