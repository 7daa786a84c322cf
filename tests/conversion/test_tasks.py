"""How work is shared among a cluster's cores, and what a job shows of itself."""

import logging
import os
import threading
from types import SimpleNamespace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import petaudio
from petaudio.conversion.engines import LocalEngine
from petaudio.conversion.run import Run
from petaudio.sources import tasks
from petaudio.sources.tasks import Workload
from petaudio.storage.waiting import AbandonedError, interruptible
from tests.support import convert, paths, rows_of, write_lines, write_noise


@pytest.mark.parametrize(
    ("rows", "seconds", "cores", "tasks"),
    [(30_000, 0, 2, 30), (1000, 3600, 2, 100), (3000, 600, 200, 1000), (40, 4, 200, 1), (10**6, 0, 200, 800)],
)
def test_tasks_follow_the_audio_and_the_cores_and_not_the_row_groups(rows, seconds, cores, tasks):
    runs = Workload(48_000, True, seconds).runs(rows, SimpleNamespace(cores=cores))
    assert len(runs) == tasks and [row for run in runs for row in range(*run)] == list(range(rows))


def test_few_heavy_rows_make_many_tasks(tmp_path, engine, request, monkeypatch):
    monkeypatch.setattr("petaudio.sources.tasks._TASK_SECONDS", (2, 100))
    rows = [(n, str(write_noise(tmp_path / f"{n}.flac", 1)) if n != 7 else "gone.flac") for n in range(12)]
    if engine == "spark":
        source = request.getfixturevalue("spark").createDataFrame(rows, "id long, path string").coalesce(1)
    else:
        source = write_lines(tmp_path / "m.json", [{"id": n, "path": path} for n, path in rows])
    dataset = convert(source, tmp_path / "out", engine=engine)
    assert len(paths(dataset)) == 6 and [row["id"] for row in rows_of(dataset)] == [n for n in range(12) if n != 7]
    assert dataset.rejects()["row"].tolist() == [7]


def test_each_task_has_a_partition_of_its_own_and_the_cores_are_known(spark):
    from pyspark.sql import functions

    from petaudio.base.spark import task_frame
    from petaudio.conversion.spark import SparkEngine

    for count in (3, 40):
        found = task_frame(spark, range(count)).select("number", functions.spark_partition_id()).collect()
        assert sorted(map(tuple, found)) == [(n, n) for n in range(count)]
    assert SparkEngine(spark).cores == 2


def test_jobs_are_described_and_the_callers_description_comes_back(spark, tmp_path, monkeypatch):
    from petaudio.conversion.spark import SparkEngine

    connect = os.environ.get("PETAUDIO_TEST_SPARK") == "connect"

    def description():
        return " ".join(spark.getTags()) if connect else spark.sparkContext.getLocalProperty("spark.job.description")

    seen, run, before = [], SparkEngine.run, description()
    monkeypatch.setattr(SparkEngine, "run", lambda *given: seen.append(description()) or run(*given))
    convert(pa.table({"id": [1]}), tmp_path, engine="spark", shuffle=True)
    assert [("converting" in text, "shuffling" in text, str(tmp_path) in text) for text in seen] == [
        (1, 0, 1),
        (0, 1, 1),
    ]
    assert description() == before


def test_messages_go_to_logging_where_that_is_set_up(tmp_path, caplog, capsys):
    with caplog.at_level(logging.INFO, "petaudio"):
        convert(pa.table({"id": [1]}), tmp_path, progress=True)
    assert "with the local engine" in caplog.text and not capsys.readouterr().out


def test_a_task_has_one_progress_file_however_long_it_runs(tmp_path, monkeypatch):
    monkeypatch.setattr("petaudio.conversion.task._REPORT_SECONDS", -1)
    counts, tidy = [], Run.tidy
    monkeypatch.setattr(
        Run, "tidy", lambda *given: counts.append(len(list(tmp_path.glob("*/*/progress/*")))) or tidy(*given)
    )
    convert(pa.table({"id": range(20_000)}), tmp_path, rows_per_group=10_000)
    assert counts == [2]


def test_metadata_has_statistics_and_long_values_have_none(tmp_path):
    table = pa.table({"id": range(6), "lang": list("aabbcc"), "story": ["x" * 100] * 6, "blob": [b"x"] * 6})
    group = pq.read_metadata(paths(convert(table, tmp_path, rows_per_group=2))[0]).row_group(1)
    found = [(each := group.column(n).statistics) and (each.min, each.max) for n in range(4)]
    assert found == [(2, 3), ("b", "b"), None, None]


def test_the_summary_gives_the_cost_of_tiny_groups(notes, tmp_path, monkeypatch):
    monkeypatch.setattr("petaudio.dataset.summary._MANY_GROUPS", 10)
    spec = petaudio.make_transform_spec("nsynth")
    tiny, large = (
        convert(notes, tmp_path / name, spec, memory_budget="750MiB", reader=name) for name in ("petastorm", "petaudio")
    )
    assert "times as many groups" in str(tiny) and "reader='petaudio' gives about 1" in str(tiny)
    assert "times as many" not in str(large)


def test_few_tasks_share_a_long_mp3_file(tmp_path, monkeypatch):
    monkeypatch.setattr(tasks, "_TASK_SECONDS", (1, 100))
    for name, counts in (("a.mp3", range(2, 6)), ("a.flac", range(20, 41))):
        rows = [
            {"audio_filepath": str(path), "offset": n, "duration": 1}
            for path in [write_noise(tmp_path / name, 40)]
            for n in range(40)
        ]
        assert len(convert(pa.Table.from_pylist(rows), tmp_path / "out", overwrite=True).file_urls) in counts


def test_ctrl_c_makes_local_tasks_give_up_a_store_that_does_not_answer(monkeypatch):
    monkeypatch.setattr(LocalEngine, "cores", 2)
    asked, answered, gave_up = threading.Event(), threading.Event(), threading.Event()

    def interrupted():
        asked.wait()
        raise KeyboardInterrupt

    def stalled():
        try:
            interruptible(lambda: (asked.set(), answered.wait()))
        except AbandonedError:
            gave_up.set()

    try:
        with pytest.raises(KeyboardInterrupt):
            LocalEngine().run([interrupted, stalled])
        assert gave_up.wait(30)
    finally:
        answered.set()
