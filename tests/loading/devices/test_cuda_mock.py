"""A loader's use of CUDA, against a mock of the rules that CUDA and torch document. Its tensors stay on the CPU."""

import collections
import contextlib
import ctypes
import os
import threading
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import petaudio
from petaudio import make_torch_dataloader, make_transform_spec, steps
from petaudio.audio import tensors
from petaudio.loading.devices import cuda, transfer
from tests.support import numbered

WIDE = make_transform_spec([steps.Map(lambda row: {"x": np.full(50_000, row["id"], np.float32)})])
GLOBAL, RELAXED = 0, 2


class Cuda:
    """While `capturing`, a thread that is not in relaxed mode may not allocate, pin or wait, as with another's graph.

    A failed call leaves its error for the thread's next kernel, unless that is fetched.
    """

    def __init__(self):
        self.pinned, self.pins, self.copies, self.spoilt = {}, 0, [], []
        self.unpinned, self.capturing, self.refusing = set(), False, False
        self._thread = threading.local()

    def unsafe(self, call):
        if self.capturing and getattr(self._thread, "mode", GLOBAL) != RELAXED:
            self.spoilt.append(call)

    def register(self, address, size_bytes, flags):
        self.unsafe("register")
        self._thread.error = 2 * self.refusing
        if not self.refusing:
            assert address not in self.pinned
            self.pinned[address], self.pins = size_bytes, self.pins + 1
        return self._thread.error

    def unregister(self, address):
        self.unsafe("unregister")
        self.unpinned.add(address)
        if not self.pinned.pop(address, 0):
            self.spoilt.append("unpin what this process has not pinned")
        return 0

    def exchange_mode(self, reference):
        self._thread.mode, reference._obj.value = reference._obj.value, getattr(self._thread, "mode", GLOBAL)

    def last_error(self):
        self._thread.error = 0

    def check_error(self, status):
        raise RuntimeError(f"out of memory ({status})")

    def copy(self, tensor):
        self.unsafe("allocate")
        assert not getattr(self._thread, "error", 0)
        if tensor.nbytes > 1 << 17:
            self.copies.append((tensor.data_ptr(), tensor.nbytes <= self.pinned.get(tensor.data_ptr(), 0)))
        return tensor.clone()


@pytest.fixture
def gpu(monkeypatch):
    mock, original = Cuda(), torch.Tensor.to
    event = SimpleNamespace(record=lambda stream: None, synchronize=lambda: mock.unsafe("wait"))
    for name, value in {
        "device_count": lambda: 1,
        "current_device": lambda: 0,
        "device": contextlib.nullcontext,
        "stream": contextlib.nullcontext,
        "current_stream": lambda device: None,
        "is_current_stream_capturing": bool,
        "Event": lambda blocking: event,
        "get_device_properties": lambda device: SimpleNamespace(total_memory=80 << 30),
        "cudart": lambda: SimpleNamespace(cudaHostRegister=mock.register, cudaHostUnregister=mock.unregister),
        "check_error": mock.check_error,
    }.items():
        monkeypatch.setattr(torch.cuda, name, value)

    def to(tensor, target, **options):
        return mock.copy(tensor) if target == torch.device("cuda:0") else original(tensor, target, **options)

    functions = {"ThreadExchangeStreamCaptureMode": mock.exchange_mode, "GetLastError": mock.last_error}
    monkeypatch.setattr(torch.Tensor, "to", to)
    monkeypatch.setattr(cuda, "runtime_function", functions.__getitem__)
    monkeypatch.setattr(transfer, "_side_stream", lambda device: None)
    return mock


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return numbered(tmp_path_factory.mktemp("numbered"), 40)


def rows_of(batches):
    rows = []
    for batch in batches:
        assert (batch["x"].numpy() == batch["id"].numpy()[:, None]).all()  # torch's own threads hang in a fork.
        rows += batch["id"].tolist()
    return rows


@pytest.mark.parametrize("options", [{}, {"frame_rows": "group"}, {"process": True}], ids=str)
def test_copies_are_from_buffers_that_are_pinned_once_and_spoil_no_capture(dataset, gpu, options):
    gpu.capturing = True
    with make_torch_dataloader(dataset, WIDE, batch_size=2, device="cuda", workers_count=1, **options) as loader:
        assert rows_of(loader) == rows_of(loader) == list(range(40))
    assert [pinned for _, pinned in gpu.copies] == [True] * 40
    assert gpu.pins <= 10 and not gpu.pinned and not gpu.spoilt


def test_a_buffer_that_the_loaders_process_frees_is_unpinned_here(gpu):
    from petaudio.loading.memory.shared import Block, Mapper, SharedMemory, living_inodes

    mapper, memories = Mapper(), [SharedMemory.new(4096), SharedMemory.new(8192)]
    pin = transfer.make_transfer(transfer.Destination(torch.device("cuda"))).pin
    for at in (0, 1, 0):
        mapper.array(Block((3,), np.dtype("f4")), memories[at].descriptor, None, pin)
    del memories[0]
    mapper.keep_only(living_inodes())
    assert (gpu.pins, list(gpu.pinned.values())) == (2, [8192])


@pytest.mark.parametrize("on_error", ["raise", "skip"])
def test_a_failure_to_pin_costs_one_warning_and_no_row(dataset, gpu, on_error):
    gpu.refusing = True
    loader = make_torch_dataloader(dataset, WIDE, batch_size=2, device="cuda", on_error=on_error)
    with pytest.warns(petaudio.PetaudioWarning, match=r"could not pin .*out of memory \(2\)") as heard:
        assert rows_of(loader) == list(range(40))
    assert len(heard) == 1 and not loader.stats.skipped_rows


def test_a_failure_to_pin_is_not_left_for_the_threads_next_kernel(gpu):
    gpu.refusing, device = True, torch.device("cuda:0")
    with pytest.raises(RuntimeError, match="out of memory"):
        cuda.pin(device, 4096, 4096)
    assert torch.ones(1).to(device).item() == 1


@pytest.mark.filterwarnings("ignore:.*multi-threaded")
def test_a_fork_neither_moves_pinned_pages_nor_uses_them(dataset, gpu):
    """The fork stands in for the GPU too: like it, it keeps the pages that the buffers had."""
    loader = make_torch_dataloader(dataset, WIDE, batch_size=1, device="cuda", workers_count=1)
    batches = iter(loader)
    rows = rows_of(next(batches) for _ in range(10))
    asked, ask = os.pipe()
    if not (pid := os.fork()):
        try:
            os.close(ask)
            address, row = map(int, os.read(asked, 64).split())
            current = ctypes.c_float.from_address(address).value == row
            gpu.pinned.clear()
            own = rows_of(next(batches) for _ in range(10)) == list(range(10, 20))
            os._exit(0 if current and own and not gpu.spoilt else 1)
        finally:
            os._exit(2)
    try:
        gpu.unpinned.clear()
        before = set(gpu.pinned)  # The fork has stopped the loader, and freed what it had made ahead.
        assert rows + rows_of(batches) == list(range(40))
        row, address = max((int(ctypes.c_float.from_address(each).value), each) for each in before - gpu.unpinned)
        assert row >= 20
        os.write(ask, f"{address} {row}".encode())
    finally:
        os.close(asked), os.close(ask)
        status = os.waitpid(pid, 0)[1]
    assert status == 0
    assert ctypes.c_float.from_address(address).value == row


def test_one_thread_multiplies_and_its_workspace_is_in_the_budget(note_dataset, gpu, monkeypatch):
    threads, mel_power = collections.Counter(), tensors.mel_power

    def watched(*arguments):
        gpu.unsafe("multiply")
        threads[threading.current_thread()] += 1
        return mel_power(*arguments)

    def needed(step, device="cuda"):
        with pytest.raises(petaudio.MemoryBudgetError, match="or pass device_features=False") as refusal:
            load(step, device=device, device_features=True, device_memory_budget=1)
        return refusal.value.needed_bytes

    def load(step, **options):
        spec = make_transform_spec([steps.LoadAudio(), steps.CropOrPad(4000), step], keep=[])
        return make_torch_dataloader(note_dataset, spec, batch_size=4, workers_count=4, **options)

    monkeypatch.setattr(tensors, "mel_power", watched)
    monkeypatch.delenv("CUBLAS_WORKSPACE_CONFIG", raising=False)
    gpu.capturing = True
    assert len(list(load(steps.LogMel(), device="cuda", num_epochs=2))) == 20
    assert list(threads.values()) == [20] and not gpu.spoilt and not any(each.is_alive() for each in threads)
    assert needed(steps.LogMel()) - needed(steps.LogMel(), "cpu") == 32 << 20
    assert needed(steps.Spectrogram()) == needed(steps.Spectrogram(), "cpu")
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:2:1024:1")
    assert needed(steps.LogMel()) - needed(steps.LogMel(), "cpu") == 9 << 20
