import collections
import errno
import itertools
import json
import random
import resource
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest

import petaudio
from petaudio.conversion.engines import LocalEngine
from petaudio.conversion.task import WriteTask
from petaudio.dataset.dataset import stored_of
from petaudio.inspection.verification.verify import verify
from petaudio.storage.files import Storage
from tests.conversion import killing
from tests.support import (
    REPOSITORY,
    convert,
    flat,
    loaded,
    numbered,
    rows_of,
    staged_parts,
    upload,
    wav_bytes,
    write_tar,
)

STORAGE_CALLS = ("list", "create", "delete", "read", "move")


def run_program(name, *arguments):
    command = [sys.executable, "-m", f"tests.conversion.{name}", *map(str, arguments)]
    return subprocess.run(command, stdout=subprocess.PIPE, cwd=REPOSITORY, timeout=900)


def ids_in(folder):
    dataset = petaudio.open_dataset(folder)
    assert all("not of this dataset" in each.message for each in verify(stored_of(dataset), None).problems)
    return [row["id"] for row in rows_of(dataset)]


def before_each(patch, names, action):
    def watched(call):
        return lambda *given, **more: (action(), call(*given, **more))[1]

    for name in names:
        patch.setattr(Storage, name, watched(getattr(Storage, name)))


@pytest.mark.parametrize(("first", "count"), [(0, 50), (50, 300)])
@pytest.mark.slow
def test_a_kill_leaves_the_old_dataset_the_new_one_or_none_and_a_rerun_succeeds(tmp_path, first, count):
    done = run_program("killing", tmp_path, first, count)
    assert done.returncode == 0
    trials = json.loads(done.stdout)
    left, resumed = collections.Counter(each["left"] for each in trials), sum(each["kept_parts"] > 0 for each in trials)
    print(f"{count} kills left {dict(left)}; {resumed} reruns kept parts")
    assert left.keys() == {"none", "old", "new"} and left.total() == count and resumed > count / 5


@pytest.mark.slow
@pytest.mark.spark
@pytest.mark.own_spark
def test_spark_outlives_its_executors_and_a_dead_drivers_work_is_kept(tmp_path, monkeypatch):
    done, output = run_program("killing_spark", tmp_path, 0, 6), tmp_path / "out"
    assert done.returncode == -signal.SIGKILL
    struck = json.loads(done.stdout)
    assert len(struck) == 6 and all(struck)
    assert killing.state_of(output) == "old"
    monkeypatch.setattr("petaudio.sources.tasks._TASK_ROWS", (15, 15))
    before = staged_parts(output)
    convert(tmp_path / "new.json", output, rows_per_group=5, overwrite=True)
    killing.require_only_the_new(output)
    assert before & set(output.glob("*.parquet"))


def test_second_attempts_leave_nothing_whether_they_end_before_the_commit_or_after(tmp_path, monkeypatch):
    committed, chunks, late = threading.Event(), WriteTask._chunks, []

    def straggle(*given):
        yield from chunks(*given)
        if threading.current_thread().name.startswith("late"):
            committed.wait(60)

    with ThreadPoolExecutor(3, "late") as stragglers, ThreadPoolExecutor(2) as twins:

        def speculate(self, tasks):
            late.extend(map(stragglers.submit, tasks))
            return [list(twins.map(lambda attempt: attempt(), [task, task]))[n % 2] for n, task in enumerate(tasks)]

        monkeypatch.setattr(WriteTask, "_chunks", straggle)
        monkeypatch.setattr(LocalEngine, "run", speculate)
        dataset = numbered(tmp_path, 2500, rows_per_group=100)
        committed.set()
    assert [type(attempt.exception()).__name__ for attempt in late] == ["ConversionError"] * 3
    assert ids_in(tmp_path) == list(range(2500)) and not verify(stored_of(dataset), None).problems


@pytest.mark.parametrize("rival_ids", [[1], [2]], ids=["the same source", "another source"])
def test_a_rival_conversion_at_any_step_leaves_one_dataset_whole(tmp_path, rival_ids):
    outcomes = set()
    for step in itertools.count():
        numbered(output := tmp_path / str(step), 1)
        calls, rival = itertools.count(), []

        def intrude(calls=calls, step=step, output=output, rival=rival):
            if next(calls) == step:
                rival.append(convert(pa.table({"id": rival_ids}), output, overwrite=True, rows_per_group=5))

        with pytest.MonkeyPatch.context() as patch:
            before_each(patch, STORAGE_CALLS, intrude)
            try:
                convert(pa.table({"id": [1]}), output, overwrite=True, rows_per_group=5)
                outcomes.add("both commit")
            except petaudio.PetaudioError as error:
                outcomes.add("overtaken")
                assert "one conversion or edit at a time" in str(error) and ids_in(output) == rival_ids
        assert ids_in(output) in ([1], rival_ids) and len(list(output.glob("*.parquet"))) == 1, step
        if not rival:
            break
    assert len(outcomes) == 2


@pytest.mark.parametrize("seeds", [range(10), pytest.param(range(10, 300), marks=pytest.mark.slow)], ids=len)
def test_conversions_that_race_leave_one_dataset_whole(tmp_path, monkeypatch, seeds):
    chance = random.Random()
    before_each(monkeypatch, STORAGE_CALLS, lambda: time.sleep(0.02 * chance.random() ** 12))

    def attempt(output, value):
        try:
            return convert(pa.table({"id": [value]}), output, overwrite=True, rows_per_group=5) and [value]
        except petaudio.PetaudioError:
            return None

    for seed in seeds:
        chance.seed(seed)
        with ThreadPoolExecutor(3) as pool:
            committed = list(pool.map(attempt, [output := tmp_path / str(seed)] * 3, (1, 1, 2)))
        assert ids_in(output) in committed, seed
        assert attempt(output, 3) == ids_in(output) and len(list(output.glob("*.parquet"))) == 1, seed


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_file_that_cannot_grow_fails_the_conversion_and_spares_the_old_dataset(tmp_path, shuffle):
    numbered(tmp_path, 3)
    table, limits = (
        pa.table({"id": np.random.default_rng(0).permutation(200_000)}),
        resource.getrlimit(resource.RLIMIT_FSIZE),
    )
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        with pytest.raises(petaudio.PetaudioError, match=f"cannot write.* {tmp_path}.*too large"):
            convert(table, tmp_path, overwrite=True, shuffle=shuffle, rows_per_group=200_000)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert ids_in(tmp_path) == [0, 1, 2] and sum(path.stat().st_size for path in tmp_path.rglob("*.*")) < 10_000


def test_a_disk_that_fills_at_any_file_gives_an_error_and_a_rerun_succeeds(tmp_path):
    killing.write_sources(tmp_path)
    for step in itertools.count():
        shutil.rmtree(output := tmp_path / "out", ignore_errors=True)
        killing.convert(tmp_path / "old.json", output, engine="local")
        calls = itertools.count()

        def fill(calls=calls, step=step):
            if next(calls) >= step:
                raise OSError(errno.ENOSPC, "full")

        with pytest.MonkeyPatch.context() as patch:
            before_each(patch, ["create"], fill)
            try:
                killing.convert(tmp_path / "new.json", output, engine="local", embed_audio=True)
                break
            except petaudio.PetaudioError as error:
                assert f"{output}" in str(error) and "No space left on device" in str(error)
        assert killing.state_of(output) == "old"
        killing.convert(tmp_path / "new.json", output, engine="local", embed_audio=True)
        killing.require_only_the_new(output)
    assert step > 8


def test_a_damaged_index_can_be_overwritten_and_a_newer_one_cannot(tmp_path):
    numbered(tmp_path, 3)
    (tmp_path / "_petaudio/index-000001.json").write_text('{"format_version": 1}')
    with pytest.raises(petaudio.PetaudioError, match=r"damaged.*overwrite=True"):
        petaudio.open_dataset(tmp_path)
    assert len(convert(pa.table({"id": [0]}), tmp_path, overwrite=True)) == 1
    (tmp_path / "_petaudio/index-000002.json").write_text('{"format_version": 3}')
    with pytest.raises(petaudio.PetaudioError, match="upgrade petaudio"):
        convert(pa.table({"id": [0]}), tmp_path, overwrite=True)


@pytest.fixture
def remote_shard(s3, tmp_path):
    write_tar(tmp_path / "in/s.tar", {f"{n}.wav": wav_bytes(0.2, n) for n in range(6)})
    return f"{upload(tmp_path / 'in', *s3)}/s.tar", [row["samples"] for row in loaded(tmp_path / "in/s.tar")]


@pytest.mark.parametrize(
    "fault", ["busy", *(pytest.param(fault, marks=pytest.mark.slow) for fault in ("cut", "stall"))]
)
def test_a_stores_passing_faults_change_nothing(s3, proxied, remote_shard, fault):
    (proxy, options), (source, samples), chance = proxied, remote_shard, random.Random(0)
    options |= {"timeout_seconds": 1}
    proxy.spoiled_methods = {"GET", "HEAD", "PUT", "POST", "DELETE"}
    share = 0.25 if fault == "cut" else 0.05
    proxy.faults = [fault if chance.random() < share else None for _ in range(1000)]
    dataset = convert(source, f"{s3[0]}/out", storage_options=options)
    proxy.faults = [None, fault, None] * 3
    assert np.array_equal([row["samples"] for row in loaded(dataset)], samples) and fault not in proxy.faults


@pytest.mark.parametrize("every", [37, pytest.param(3, marks=pytest.mark.slow)])
def test_a_store_that_goes_down_at_any_request_commits_all_or_nothing(s3, proxied, remote_shard, every):
    (proxy, options), (source, samples) = proxied, remote_shard
    proxy.spoiled_methods = {"GET", "HEAD", "PUT", "POST", "DELETE"}
    for step in itertools.count(every, every):
        proxy.faults, output = [None] * step + ["busy"] * 1000, f"{s3[0]}/{step}"
        try:
            convert(source, output, storage_options=options | {"attempts": 1})
        except petaudio.PetaudioError as error:
            assert s3[0] in str(error)
            convert(source, output, storage_options=s3[1], overwrite=True)
        assert np.array_equal([row["samples"] for row in loaded(output, storage_options=s3[1])], samples)
        if len(proxy.faults) >= 1000:
            break
    assert step > every


@pytest.mark.parametrize("fault", ["busy", "cut", pytest.param("stall", marks=pytest.mark.slow)])
def test_a_loader_reports_a_store_that_stays_down_and_then_goes_on(s3, proxied, fault):
    (proxy, options), table = proxied, pa.table({"id": np.arange(3000)})
    convert(table, url := f"{s3[0]}/out", storage_options=s3[1], rows_per_group=512)
    options |= {"attempts": 1, "timeout_seconds": 1}
    loader = petaudio.make_torch_dataloader(url, batch_size=500, storage_options=options)
    proxy.faults = [fault] * 1000
    with pytest.raises(petaudio.PetaudioError, match=f"cannot read {url}/part"):
        list(loader)
    proxy.faults = []
    assert flat(loader) == list(range(3000))
