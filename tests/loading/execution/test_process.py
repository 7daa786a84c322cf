import gc
import os
import signal
import subprocess
import sys
import threading
import time

import psutil
import pytest

from petaudio import (
    MemoryBudgetError,
    PetaudioError,
    PetaudioWarning,
    TransformSpec,
    make_torch_dataloader,
    make_transform_spec,
)
from tests.support import flat, ids, numbered


def children():
    return [each for each in psutil.Process().children() if "execution.child" in " ".join(each.cmdline())]


@pytest.fixture(autouse=True)
def no_process_is_left():
    yield
    gc.collect()
    assert not children()


def test_batches_are_those_of_threads_and_kept_ones_stay_whole_within_a_budget_for_both_processes(note_dataset):
    spec, options = make_transform_spec("nsynth"), {"batch_size": 4, "shuffle": True}
    with pytest.raises(MemoryBudgetError, match="the loader's process") as refusal:
        make_torch_dataloader(note_dataset, spec, process=True, memory_budget="64MiB", **options)
    threaded, needed = make_torch_dataloader(note_dataset, spec, **options), refusal.value.needed_bytes + (32 << 20)
    with make_torch_dataloader(note_dataset, spec, process=True, memory_budget=needed, **options) as loader:
        for _ in range(3):
            for batch in loader:
                batch["phase"].sum()
        assert children()[0].memory_info().rss // 2 < loader.stats.peak_bytes <= needed
        assert not any("libtorch" in each.path for each in children()[0].memory_maps())
        descriptors, kept = psutil.Process().num_fds(), list(loader)
        assert psutil.Process().num_fds() == descriptors
        list(loader)
        assert (loader.stats.rows, "Spectrogram" in loader.stats.stage_seconds) == (5 * len(note_dataset), True)
    assert not children()
    threaded.set_epoch(3)
    for got, expected in zip(kept, threaded, strict=True):
        assert got["note_str"] == expected["note_str"]
        assert all(got[name].equal(expected[name]) for name in ("spectrogram", "synth_phase", "pitch"))


def test_a_local_function_runs_there_and_its_warnings_and_errors_arrive(tmp_path):
    def where(frame):
        if 5 in frame.id.values:
            raise KeyError("five")
        return frame.assign(pid=os.getpid())

    dataset, spec = numbered(tmp_path / "out", 8), TransformSpec(where)
    with make_torch_dataloader(dataset, spec, process=True, on_error="skip", collate_fn=tuple) as loader:
        with pytest.warns(PetaudioWarning, match="skipped .* row 5"):
            (batch,) = loader
        assert {row["pid"] for row in batch} == {children()[0].pid}
        assert loader.stats.skipped_rows == 1
    with pytest.raises(PetaudioError, match="row 5: KeyError") as raised:
        list(make_torch_dataloader(dataset, spec, process=True))
    assert "in where" in raised.value.__notes__[0]
    del raised
    lock = threading.Lock()
    with pytest.raises(PetaudioError, match="cannot be pickled"):
        make_torch_dataloader(dataset, TransformSpec(lambda frame: lock and frame), process=True)


def test_a_killed_process_is_an_error_after_which_no_row_is_lost(tmp_path):
    with make_torch_dataloader(numbered(tmp_path / "out", 20), batch_size=2, process=True) as loader:
        batches = iter(loader)
        seen = flat([next(batches)])
        children()[0].terminate()  # As a scheduler does, to ask for a checkpoint.
        seen += flat([next(batches)])
        children()[0].kill()
        with pytest.raises(PetaudioError, match="ended with status -9"):
            next(batches)
        loader.load_state_dict(loader.state_dict())
        batches = iter(loader)
        seen += flat([next(batches)])
        assert ids(loader)[0] == [4, 5]  # Another iterator, in between, which takes that one for a look.
        loader.close()
        assert seen + flat(batches) == list(range(20))


def test_a_batch_that_was_fetched_ahead_is_neither_counted_nor_lost(tmp_path):
    options = {"batch_size": 2, "process": True, "collate_fn": lambda rows: [row["id"] for row in rows]}
    with make_torch_dataloader(numbered(tmp_path / "out", 8), **options) as loader:
        batches = iter(loader)
        assert [next(batches), next(batches)] == [[0, 1], [2, 3]]
        assert (loader.stats.rows, loader.state_dict()["stints"][0]["steps"]) == (4, 2)
        loader.close()
        assert list(batches) == [[4, 5], [6, 7]]


def test_ctrl_c_ends_a_process_whose_function_hangs(tmp_path):
    flag = tmp_path / "hang"
    spec = TransformSpec(lambda frame: time.sleep(600 * flag.exists()) or frame)
    loader = make_torch_dataloader(numbered(tmp_path / "out", 4), spec, process=True)
    flag.touch()
    threading.Timer(0.3, signal.pthread_kill, (threading.get_ident(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        next(iter(loader))
    assert not children()


def test_the_process_does_not_outlive_a_killed_trainer(tmp_path):
    program = """if True:
        import os, sys, petaudio, psutil
        loader = petaudio.make_torch_dataloader(sys.argv[1], process=True, num_epochs=None)
        next(batches := iter(loader))
        print(psutil.Process().children()[0].pid, flush=True)
        os.kill(os.getpid(), 9)
    """
    # Its output ends only when the loader's process, which shares it, has gone too.
    ran = subprocess.run(
        [sys.executable, "-c", program, numbered(tmp_path / "out", 4).url], capture_output=True, timeout=60
    )
    assert (ran.returncode, ran.stdout.strip().isdigit(), ran.stderr) == (-9, True, b"")


def test_audio_that_has_moved_is_found_there_too(notes, note_dataset):
    spec, moved = TransformSpec(selected_fields=["audio_uri"]), {str(notes.parent): "/new"}
    with make_torch_dataloader(note_dataset, spec, process=True, path_map=moved) as loader:
        found = [uri for batch in loader for uri in batch["audio_uri"]]
    assert len(found) == len(note_dataset)
    assert all(uri.startswith("/new/") for uri in found)
