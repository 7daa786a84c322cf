import signal
import subprocess
import sys

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import petaudio
from petaudio.conversion.engines import LocalEngine
from petaudio.conversion.run import Run
from tests.support import convert, numbered, paths, rows_of, staged_parts, write_lines

DIES = """
import os, signal, sys, pyarrow as pa, petaudio
from petaudio.conversion.run import Run
setattr(Run, sys.argv[2], lambda *_, **__: os.kill(os.getpid(), signal.SIGKILL))
petaudio.convert(pa.table({"id": range(3000)}), sys.argv[1], rows_per_group=50, overwrite=True)
"""


def die_in(step, folder):
    assert subprocess.run([sys.executable, "-c", DIES, folder, step]).returncode == -signal.SIGKILL


def assert_only_live_parts(folder, rows):
    dataset = petaudio.open_dataset(folder)
    assert sorted(map(str, folder.glob("*.parquet"))) == paths(dataset)
    assert list(pd.read_parquet(paths(dataset))["id"]) == list(range(rows))
    assert len(list((folder / "_petaudio").iterdir())) == 2


def test_a_first_conversion_that_dies_leaves_no_dataset_and_can_be_run_again(tmp_path):
    die_in("commit", tmp_path)
    assert staged_parts(tmp_path) and not list(tmp_path.rglob("*.parquet"))
    with pytest.raises(petaudio.PetaudioError, match="there is no dataset"):
        petaudio.open_dataset(tmp_path)
    numbered(tmp_path, 5)
    assert_only_live_parts(tmp_path, 5)


@pytest.mark.parametrize(("step", "rows"), [("report", 9), ("commit", 9), ("tidy", 3000)])
def test_an_overwrite_that_dies_leaves_one_dataset_whole(tmp_path, step, rows):
    numbered(tmp_path, 9)
    die_in(step, tmp_path)
    assert [row["id"] for row in rows_of(petaudio.open_dataset(tmp_path))] == list(range(rows))
    assert len(pd.read_parquet(tmp_path)) == 9
    convert(pa.table({"id": range(4)}), tmp_path, overwrite=True)
    assert_only_live_parts(tmp_path, 4)


def test_a_dataset_is_replaced_only_when_asked_and_only_by_a_success(tmp_path):
    numbered(output := tmp_path / "out", 9)
    with pytest.raises(petaudio.PetaudioError, match="overwrite=True"):
        numbered(output, 2)
    with pytest.raises(petaudio.PetaudioError, match="line 2"):
        convert(write_lines(tmp_path / "in.json", [{"id": 0}, "{"]), output, overwrite=True, on_error="raise")
    assert_only_live_parts(output, 9)


def test_other_peoples_files_are_never_deleted(tmp_path):
    (tmp_path / "_rejects").mkdir()
    theirs = [tmp_path / "README.md", tmp_path / "_rejects/why.txt"]
    for path in theirs:
        path.write_text("mine")
    numbered(tmp_path, 3)
    convert(pa.table({"id": [0]}), tmp_path, overwrite=True)
    pq.write_table(pa.table({"id": [0]}), tmp_path / "part-00000.parquet")
    with pytest.raises(petaudio.PetaudioError, match=r"part-00000\.parquet.*will not delete"):
        convert(pa.table({"id": [0]}), tmp_path, overwrite=True)
    assert all(path.exists() for path in [*theirs, tmp_path / "part-00000.parquet"])


def test_what_a_retried_task_left_is_removed(tmp_path, monkeypatch):
    monkeypatch.setattr(LocalEngine, "run", lambda self, tasks: [task() and task() for task in tasks])
    numbered(tmp_path, 2500, rows_per_group=100)
    assert_only_live_parts(tmp_path, 2500)


def test_a_run_overtaken_by_another_commits_nothing(tmp_path, monkeypatch):
    commit = Run.commit

    def overtaken(*arguments, **options):
        monkeypatch.undo()
        numbered(tmp_path, 4)
        commit(*arguments, **options)

    monkeypatch.setattr(Run, "commit", overtaken)
    with pytest.raises(petaudio.PetaudioError, match="one conversion or edit at a time"):
        convert(pa.table({"id": range(9)}), tmp_path, overwrite=True)
    assert_only_live_parts(tmp_path, 4)
