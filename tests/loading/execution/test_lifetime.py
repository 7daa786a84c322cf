import gc
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time

import pytest
import torch

import petaudio
from petaudio import TransformSpec, make_torch_dataloader, make_transform_spec
from petaudio.steps import Map, Tokenize
from tests.support import flat, ids, numbered


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return numbered(tmp_path_factory.mktemp("numbered"), 400, 100, name=[f"n{n}" for n in range(400)])


def threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("petaudio")]


def test_breaking_out_ends_the_threads_and_the_work(dataset):
    seen = []
    spec = make_transform_spec([Map(lambda row: seen.append(time.sleep(0.005)) or {})])
    loader = make_torch_dataloader(dataset, spec, batch_size=4, workers_count=2)
    assert not threads()
    for _ in loader:
        assert threads()
        break
    assert not threads() and len(seen) < 60
    assert flat(loader) == list(range(400))


def test_iterators_can_be_taken_at_any_time_and_each_sees_its_whole_epoch(dataset):
    plain = make_torch_dataloader(dataset, batch_size=50, shuffle=True)
    expected = [ids(plain) for _ in range(3)]
    with make_torch_dataloader(dataset, batch_size=50, shuffle=True, workers_count=2) as loader:
        first, second = iter(loader), iter(loader)
        pairs = [(next(first), next(second)) for _ in range(3)]
        assert len(threads()) <= 3
    assert not threads()
    assert ids([pair[0] for pair in pairs]) + ids(first) == expected[0]
    assert ids([pair[1] for pair in pairs]) + ids(second) == expected[1]
    assert ids(loader) == expected[2]


def test_an_iterator_outlives_its_loader_and_ends_when_collected(dataset):
    cycle = [iter(make_torch_dataloader(dataset, batch_size=1))]
    cycle.append(cycle)
    gc.collect()
    assert next(cycle[0])["id"].tolist() == [0]
    del cycle
    gc.collect()
    assert not threads()


def fail_at_42(number, error):
    if number in (42, 43, 70):
        raise error("boom")
    return number


@pytest.mark.parametrize("error", [ValueError, StopIteration])
@pytest.mark.parametrize("kind", ["steps", "frames"])
def test_an_exception_comes_in_its_place_with_its_row_and_cause(dataset, kind, error):
    spec = TransformSpec(lambda frame: frame.assign(y=[fail_at_42(n, error) for n in frame["id"]]))
    if kind == "steps":
        spec = make_transform_spec([Map(lambda row: {"y": fail_at_42(row["id"], error)})])
    batches = []
    with pytest.raises(
        petaudio.PetaudioError, match=rf"\.parquet row 42 \(name='n42'\): {error.__name__}: boom"
    ) as raised:
        for batch in make_torch_dataloader(dataset, spec, batch_size=20, workers_count=4):
            batches.append(batch)
    assert flat(batches) == list(range(40)) and isinstance(raised.value.__cause__, error) and not threads()


def test_an_exit_in_a_transform_reaches_the_caller(dataset):
    spec = make_transform_spec([Map(lambda row: {"y": fail_at_42(row["id"], SystemExit)})])
    with pytest.raises(SystemExit):
        list(make_torch_dataloader(dataset, spec, on_error="skip"))


def test_workers_run_torch_on_one_thread_and_leave_the_callers_setting(dataset):
    before = torch.get_num_threads()
    spec = make_transform_spec([Map(lambda row: {"threads": torch.get_num_threads()})])
    assert set(next(iter(make_torch_dataloader(dataset, spec)))["threads"].tolist()) == {1}
    later = []
    thread = threading.Thread(target=lambda: later.append(torch.get_num_threads()))
    thread.start(), thread.join()
    assert later == [before] == [torch.get_num_threads()]


INTERRUPTED = """
import signal, sys, threading, time, petaudio
signal.signal(signal.SIGINT, signal.default_int_handler)
def slow(row):
    if threading.current_thread() is not threading.main_thread():
        print("working", flush=True) if row["id"] == 1 else None
        time.sleep(0.1)
    return {}
loader = petaudio.make_torch_dataloader(sys.argv[1], petaudio.make_transform_spec([petaudio.steps.Map(slow)]),
                                        batch_size=400, workers_count=2)
try:
    list(loader)
except KeyboardInterrupt:
    print("threads", threading.active_count(), "batches", loader.stats.batches)
unfinished = iter(petaudio.make_torch_dataloader(sys.argv[1], num_epochs=None))
next(unfinished)
"""


def test_ctrl_c_leaves_no_thread_and_an_exit_in_mid_epoch_is_clean(dataset):
    with subprocess.Popen([sys.executable, "-c", INTERRUPTED, dataset.url], stdout=-1, stderr=-1, text=True) as process:
        assert process.stdout.readline() == "working\n"
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=60) == ("threads 1 batches 0\n", "")
    assert process.returncode == 0


OUTLASTS = """
import sys, threading, time, warnings, petaudio, petaudio.loading.execution.pipeline as pipeline
pipeline._JOIN_SECONDS, began = 0.01, threading.Event()
warnings.simplefilter("ignore")
def slow(row):
    if row["id"] == 1:
        began.set(), time.sleep(1.5), print("returned")
    return {}
for _ in petaudio.make_torch_dataloader(sys.argv[1], petaudio.make_transform_spec([petaudio.steps.Map(slow)]),
                                        batch_size=1):
    began.wait()
    break
"""


def test_the_interpreter_waits_for_a_function_that_outlasted_its_loader(dataset):
    assert subprocess.run([sys.executable, "-c", OUTLASTS, dataset.url], capture_output=True).stdout == b"returned\n"


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("forking", ["main thread", "another thread", "with a process"])
def test_a_fork_in_mid_epoch_leaves_both_sides_a_whole_epoch(tmp_path, forking):
    spec = make_transform_spec([Tokenize(tokenizer=lambda text: time.sleep(0.002) or [1])], keep=["id"])
    rows, context = numbered(tmp_path / "out", 60, text=["a"] * 60), multiprocessing.get_context("fork")
    if forking == "another thread":  # The threads then run on through the fork, so they must hold no lock.
        spec = TransformSpec(lambda frame: time.sleep(0.01) or frame)
    with make_torch_dataloader(rows, spec, batch_size=6, process=forking == "with a process") as loader:
        batches, results = iter(loader), context.SimpleQueue()
        first = flat([next(batches)])
        fork = context.Process(target=lambda: results.put((flat(batches), flat(loader))), daemon=True)
        starter = threading.Thread(target=fork.start)
        (starter.start if forking == "another thread" else starter.run)()
        if starter.is_alive():
            starter.join()
        assert first + flat(batches) == list(range(60))
        fork.join(60)
        assert fork.exitcode == 0
        assert results.get() == (list(range(6, 60)), list(range(60)))
        assert flat(loader) == list(range(60))


def test_a_transform_may_fork(tmp_path):
    def forking(frame):
        if not (child := os.fork()):
            os._exit(0)
        return frame.assign(status=os.waitpid(child, 0)[1])

    assert flat(make_torch_dataloader(numbered(tmp_path / "out", 3), TransformSpec(forking))) == [0, 1, 2]
