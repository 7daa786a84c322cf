import errno
import itertools
import json
import random
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest

import petaudio
from petaudio.conversion.engines import LocalEngine
from tests.conversion.editing.killing import EDITS, rows_of
from tests.conversion.editing.support import contents, corpus, delivery, require_sound
from tests.conversion.test_faults import STORAGE_CALLS, before_each
from tests.support import REPOSITORY, convert

KINDS = ["update", "delete", "restore", "compact"]


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    """The folder of a dataset at version 4, from which speaker 1 has been deleted. Not to be changed."""
    folder = tmp_path_factory.mktemp("start")
    corpus(folder).delete(("speaker", "=", 1), engine="local")
    return folder / "out"


@pytest.mark.parametrize(("first", "count"), [(0, 50), (50, 300)])
@pytest.mark.slow
def test_a_kill_leaves_the_old_version_or_the_new_and_a_rerun_succeeds(tmp_path, first, count):
    command = [sys.executable, "-m", "tests.conversion.editing.killing", *map(str, (tmp_path, first, count))]
    trials = json.loads(subprocess.run(command, stdout=subprocess.PIPE, cwd=REPOSITORY, timeout=900, check=True).stdout)
    assert len(trials) == count and {left for _, left in trials} == {"old", "new"}


def try_append(rows, output):
    try:
        return bool(convert(rows, output, append=True))
    except petaudio.PetaudioError:
        return False


def try_edit(edit, dataset):
    try:
        return bool(EDITS[edit](dataset))
    except petaudio.PetaudioError:
        return False


def require_no_commit_lost(output, edit, *, edited, appended):
    """What reported success is in the newest version, and each of the two is there wholly or not at all."""
    rows_of(output)
    rows = petaudio.open_dataset(output).to_pandas()
    uids = set(rows.uid)
    assert len(uids) == len(rows) and uids & {100, 104} in ({100, 104}, *[set()] * (not appended))
    before = {uid for uid in range(24) if uid % 4 != 1}
    after = {"delete": {uid for uid in before if uid % 4 != 2}, "restore": set(range(24))}.get(edit, before)
    assert uids - {100, 104} in (after, *[before] * (not edited))
    if edit == "update" and edited:
        assert rows.n.sum() == 2


@pytest.mark.parametrize("every", [7, pytest.param(1, marks=pytest.mark.slow)])
@pytest.mark.parametrize("first", ["edit", "append"])
@pytest.mark.parametrize("edit", KINDS)
def test_an_edit_and_an_append_that_meet_at_any_step_lose_nothing(start, tmp_path, edit, first, every):
    rows, outcomes = delivery(tmp_path, [100, 104]), set()
    for step in itertools.count(0, every):
        dataset = petaudio.open_dataset(output := shutil.copytree(start, tmp_path / str(step)))
        actions = {"edit": lambda: try_edit(edit, dataset), "append": lambda: try_append(rows, output)}  # noqa: B023
        calls, done, outer = itertools.count(), {}, actions.pop(first)

        def intrude(calls=calls, step=step, actions=actions, done=done):
            if next(calls) == step:
                done.update({name: action() for name, action in actions.items()})

        with pytest.MonkeyPatch.context() as patch:
            before_each(patch, STORAGE_CALLS, intrude)
            done[first] = outer()
        if len(done) == 1:
            break
        assert any(done.values()), step
        require_no_commit_lost(output, edit, edited=done["edit"], appended=done["append"])
        outcomes.add(done["edit"])
    assert outcomes == {True, False} or first == "append"


@pytest.mark.parametrize("seeds", [range(4), pytest.param(range(4, 200), marks=pytest.mark.slow)], ids=len)
def test_edits_that_race_with_appends_lose_nothing(start, tmp_path, monkeypatch, seeds):
    chance, rows = random.Random(), delivery(tmp_path, [100, 104])
    before_each(monkeypatch, STORAGE_CALLS, lambda: time.sleep(0.02 * chance.random() ** 12))
    for seed in seeds:
        chance.seed(seed)
        edit, output = KINDS[seed % 4], shutil.copytree(start, tmp_path / str(seed))
        dataset = petaudio.open_dataset(output)
        with ThreadPoolExecutor(2) as pool:
            appended = pool.submit(try_append, rows, output)
            time.sleep(0.1 * chance.random())
            edited = pool.submit(try_edit, edit, dataset)
        require_no_commit_lost(output, edit, edited=edited.result(), appended=appended.result())
        last = convert(delivery(tmp_path, [108]), output, append=True).compact(engine="local")
        assert sorted(pd.read_parquet(output).uid) == sorted(last.to_pandas().uid), seed
        require_sound(last)


def test_of_two_edits_of_one_version_at_most_one_commits(start, tmp_path, monkeypatch):
    chance = random.Random(0)
    before_each(monkeypatch, STORAGE_CALLS, lambda: time.sleep(0.02 * chance.random() ** 12))
    for number, pair in enumerate(itertools.combinations_with_replacement(KINDS, 2)):
        dataset = petaudio.open_dataset(output := shutil.copytree(start, tmp_path / str(number)))
        with ThreadPoolExecutor(2) as pool:
            committed = list(pool.map(try_edit, pair, [dataset] * 2))
        assert sum(committed) <= 1, pair
        rows_of(output)
        for edit in itertools.compress(pair, committed):
            require_no_commit_lost(output, edit, edited=True, appended=False)


@pytest.mark.parametrize("edit", KINDS)
def test_a_disk_that_fills_at_any_file_leaves_a_whole_version(start, tmp_path, edit):
    old = rows_of(start)
    new = EDITS[edit](petaudio.open_dataset(shutil.copytree(start, tmp_path / "whole"))).to_pandas().to_csv()
    for step in itertools.count():
        calls, output = itertools.count(), shutil.copytree(start, tmp_path / str(step))

        def fill(calls=calls, step=step):
            if next(calls) >= step:
                raise OSError(errno.ENOSPC, "full")

        with pytest.MonkeyPatch.context() as patch:
            before_each(patch, ["create"], fill)
            if try_edit(edit, petaudio.open_dataset(output)):
                break
        assert rows_of(output) == old and len(pd.read_parquet(output)) == 18, step
    assert step > 2 and rows_of(output) == new


@pytest.mark.parametrize("edit", KINDS)
def test_a_task_that_runs_twice_leaves_no_file_behind(start, tmp_path, monkeypatch, edit):
    once, twice = (shutil.copytree(start, tmp_path / name) for name in ("once", "twice"))
    EDITS[edit](petaudio.open_dataset(once))
    write = LocalEngine.run

    def run_twice(self, tasks):
        write(self, tasks)
        return write(self, tasks)

    monkeypatch.setattr(LocalEngine, "run", run_twice)
    EDITS[edit](petaudio.open_dataset(twice))
    assert rows_of(twice) == rows_of(once) and len(contents(twice)) == len(contents(once))
