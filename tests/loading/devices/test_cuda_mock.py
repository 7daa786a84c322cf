"""A loader's use of CUDA, against a mock of the rules that CUDA and torch document. Its tensors stay on the CPU."""

import collections
import contextlib
import ctypes
import functools
import os
import threading
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
import torch

import petaudio
from petaudio import make_torch_dataloader, make_transform_spec, steps
from petaudio.audio import tensors
from petaudio.loading.devices import cuda, transfer
from petaudio.loading.memory.buffers import BufferPool
from tests.support import convert, numbered, write_noise

WIDE = make_transform_spec([steps.Map(lambda row: {"x": np.full(50_000, row["id"], np.float32)})])
GLOBAL, RELAXED = 0, 2


class Cuda:
    """While `capturing`, a thread that is not in relaxed mode may not allocate, pin or wait, as with another's graph.

    A failed call leaves its error for the thread's next kernel, unless that is fetched. Each thread has its own current
    device, which starts as 0, and its own current stream.
    """

    def __init__(self):
        self.pinned, self.pins, self.copies, self.spoilt = {}, 0, [], []
        self.unpinned, self.capturing, self.refusing = set(), False, False
        self.created, self.on_pinning = [], lambda: None
        self._thread = threading.local()

    def current(self, name):
        return getattr(self._thread, name, 0)

    @contextlib.contextmanager
    def using(self, name, value):
        before = self.current(name)
        setattr(self._thread, name, getattr(value, "index", value))
        try:
            yield
        finally:
            setattr(self._thread, name, before)

    def create_stream(self, reference, flags):
        self.unsafe("create a stream")
        self.created.append((self.current("device"), flags))
        reference._obj.value = 1000 + len(self.created)
        return 0

    def unsafe(self, call):
        if self.capturing and getattr(self._thread, "mode", GLOBAL) != RELAXED:
            self.spoilt.append(call)

    def register(self, address, size_bytes, flags):
        self.unsafe("register")
        self._thread.error = 2 * self.refusing
        if not self.refusing:
            assert address not in self.pinned
            self.pinned[address], self.pins = size_bytes, self.pins + 1
            self.on_pinning()
        return self._thread.error

    def unregister(self, address):
        self.unsafe("unregister")
        self.unpinned.add(address)
        self.on_pinning()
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
        "device_count": lambda: 2,
        "is_initialized": lambda: True,
        "current_device": functools.partial(mock.current, "device"),
        "device": functools.partial(mock.using, "device"),
        "stream": functools.partial(mock.using, "stream"),
        "ExternalStream": lambda handle, device: handle,
        "current_stream": lambda device: None,
        "is_current_stream_capturing": bool,
        "Event": lambda blocking: event,
        "get_device_properties": lambda device: SimpleNamespace(total_memory=80 << 30),
        "cudart": lambda: SimpleNamespace(cudaHostRegister=mock.register, cudaHostUnregister=mock.unregister),
        "check_error": mock.check_error,
    }.items():
        monkeypatch.setattr(torch.cuda, name, value)

    def to(tensor, target, **options):
        return mock.copy(tensor) if getattr(target, "type", "") == "cuda" else original(tensor, target, **options)

    functions = {"ThreadExchangeStreamCaptureMode": mock.exchange_mode, "GetLastError": mock.last_error}
    functions["StreamCreateWithFlags"] = mock.create_stream
    monkeypatch.setattr(torch.Tensor, "to", to)
    monkeypatch.setattr(cuda, "runtime_function", functions.__getitem__)
    yield mock
    cuda.side_stream.cache_clear()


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


@pytest.fixture(scope="module")
def uneven(tmp_path_factory):
    folder = tmp_path_factory.mktemp("uneven")
    seconds = np.random.default_rng(0).uniform(2.5, 30, 8)
    files = [str(write_noise(folder / f"{at}.wav", length, 16000)) for at, length in enumerate(seconds)]
    return convert(pa.table({"audio_filepath": files * 8, "id": range(64)}), folder / "out")


def in_smallest_budget(dataset, spec, **options):
    with pytest.raises(petaudio.MemoryBudgetError) as refusal:
        make_torch_dataloader(dataset, spec, memory_budget=1, **options)
    return make_torch_dataloader(dataset, spec, memory_budget=refusal.value.needed_bytes, **options)


@pytest.mark.parametrize(
    ("more", "options"),
    [
        ([], {"batch_size": 2}),
        ([], {"max_batch_seconds": 60}),
        ([], {"batch_size": 2, "process": True}),
        ([steps.Map(lambda row: {"audio": row["audio"][row["id"] :]})], {"batch_size": 2}),
        ([], {"batch_size": 2, "frame_rows": "group"}),
    ],
    ids=["rows", "seconds", "process", "function", "groups"],
)
def test_uneven_batches_in_the_smallest_budget_are_sent_from_slots_that_are_pinned_once(uneven, gpu, more, options):
    spec = make_transform_spec([steps.LoadAudio(), *more, steps.Pad("audio")], keep=["id"])
    options = options | {"shuffle": True, "workers_count": 4}
    expected = list(make_torch_dataloader(uneven, spec, **options | {"process": False}))
    with in_smallest_budget(uneven, spec, device="cuda", **options) as loader:
        next(iter(loader))  # What was made ahead of this is thrown away, but for its buffers.
        loader.load_state_dict(make_torch_dataloader(uneven, spec, **options | {"process": False}).state_dict())
        for got, wanted in zip(loader, expected, strict=True):
            assert torch.equal(got["audio"], wanted["audio"])
        assert not gpu.unpinned
    assert all(pinned for _, pinned in gpu.copies) and len(gpu.copies) > len(expected)
    assert gpu.pins <= 3 and not gpu.pinned


def test_no_thread_waits_for_the_pool_while_a_buffer_is_pinned_or_unpinned(dataset, gpu, monkeypatch):
    pools, held, start = [], [], BufferPool.start
    monkeypatch.setattr(BufferPool, "start", lambda pool, pin: (pools.append(pool), start(pool, pin)))
    gpu.on_pinning = lambda: held.append(pools[0].lock._is_owned())
    with make_torch_dataloader(dataset, WIDE, batch_size=2, device="cuda") as loader:
        assert rows_of(loader) == list(range(40))
    assert held == [False] * 2 * gpu.pins != []


def test_rows_that_outgrow_their_slot_get_larger_buffers_in_place_of_the_old(dataset, gpu):
    loader = make_torch_dataloader(dataset, make_transform_spec([steps.Map(grows_later)]), batch_size=1, device="cuda")
    GROWTH.append(50_000)
    try:
        with loader:
            assert rows_of(loader) == list(range(40))
            assert len(gpu.pinned) <= gpu.pins / 2
    finally:
        GROWTH.clear()
    assert all(pinned for _, pinned in gpu.copies) and not gpu.pinned


GROWTH = []


def grows_later(row):
    return {"x": np.full(50_000 + sum(GROWTH) * (int(row["id"]) // 10), row["id"], np.float32)}


@pytest.mark.parametrize(("callers", "device", "stream"), [(1, "cuda", 1001), (0, "cuda:1", 1001), (1, "cpu", 0)])
def test_collate_fn_runs_with_the_ranks_gpu_current(dataset, gpu, callers, device, stream):
    def collate(rows):
        return gpu.current("device"), gpu.current("stream")

    with torch.cuda.device(callers):
        assert set(make_torch_dataloader(dataset, batch_size=8, device=device, collate_fn=collate)) == {(1, stream)}


def test_each_device_has_one_side_stream_of_its_own_that_waits_for_no_other(dataset, gpu):
    gpu.capturing = True
    for device in ("cuda:1", "cuda:0", "cuda:1"):
        list(make_torch_dataloader(dataset, device=device))
    assert gpu.created == [(1, 1), (0, 1)] and not gpu.spoilt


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
