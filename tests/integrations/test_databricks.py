"""Against local Spark. Nothing here has met a real workspace."""

import ast
import json
import re
import runpy
import sys
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import soundfile

import petaudio
from petaudio.storage import urls
from tests.support import REPOSITORY, convert, flat, group_rows, paths, plan, write_tones


def run_notebook(name, spark, stand_ins=(), **widgets):
    """Run each Python cell as Databricks does, and return the notebook's variables and the HTML that cells showed.

    After each cell, `stand_ins` take the place of the variables of their names.
    """
    text = (REPOSITORY / "notebooks" / f"{name}.py").read_text()
    assert text.startswith("# Databricks notebook source\n")
    dbutils = SimpleNamespace(
        widgets=SimpleNamespace(text=lambda name, default: widgets[name], get=lambda name: str(widgets[name])),
        library=SimpleNamespace(restartPython=lambda: None),
    )
    names, shown = {"__name__": "__main__", "spark": spark, "dbutils": dbutils}, []
    for cell in text.split("# COMMAND ----------"):
        tree = ast.parse(cell)
        last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
        exec(compile(tree, name, "exec"), names)
        names.update(stand_ins)
        if last and hasattr(value := eval(compile(ast.Expression(last.value), name, "eval"), names), "_repr_html_"):
            shown.append(value._repr_html_())
    return names, shown


def test_the_training_notebook_learns(spark, notes, tmp_path):
    names, shown = run_notebook("nsynth_training", spark, source=notes, output=tmp_path)
    assert len(names["dataset"]) == 40 and names["losses"][-1] < names["losses"][0]
    assert "row groups" in shown[0] and ">120 in 3 batches<" in shown[-1]


@pytest.mark.filterwarnings("ignore:.*non-interactive")
def test_the_sizing_notebook_plots_and_writes_the_plan(spark, notes, tmp_path, monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "agg")
    names, shown = run_notebook("sizing", spark, source=notes, output=tmp_path / "out")
    assert max(group_rows(paths(names["dataset"]))) == names["plan"].rows_per_group and "rows per group" in shown[0]
    memory = dict(zip(*names["axes"].lines[0].get_data(), strict=True))
    assert memory[8] < 1 < memory[32]


def test_the_common_voice_notebook_measures_filters_transcodes_splits_and_appends(spark, data, tmp_path):
    header, *lines = (data / "commonvoice/validated.tsv").read_text().splitlines()
    (tmp_path / "clips").mkdir()
    for clip in (data / "commonvoice/clips").iterdir():
        (tmp_path / "clips" / clip.name).symlink_to(clip)
    name = lines[0].split("\t")[1]
    (tmp_path / "clips/twin.mp3").symlink_to(data / "commonvoice/clips" / name)
    soundfile.write(tmp_path / "clips/silent.mp3", [0.0] * 32000, 32000)
    bad = [lines[0].replace(name, other) for other in ("twin.mp3", "silent.mp3")]
    (source := tmp_path / "first.tsv").write_text("\n".join([header, *lines[:8], *bad]))
    (delivery := tmp_path / "later.tsv").write_text("\n".join([header, *lines[7:]]))
    names, _ = run_notebook("common_voice", spark, source=source, delivery=delivery, output=tmp_path / "out")
    rows = names["grown"].to_pandas(["path", "audio_rate_hz"])
    assert sorted(rows["path"]) == sorted(line.split("\t")[1] for line in lines) and set(rows["audio_rate_hz"]) == {
        16000
    }
    assert (len(names["corpus"]), names["grown"].version) == (8, 2)
    for side, view in names["before"].items():
        assert set(view.to_pandas()["path"]) <= set(names["after"][side].to_pandas()["path"])


def test_the_curation_notebook_cuts_labels_filters_splits_and_trains(spark, tmp_path):
    def name_the_tone(columns, words):
        tones = [abs(np.fft.rfft(audio)).argmax() * 16000 / len(audio) for audio in columns["audio"]]
        numbers = [round(tone / 100) for tone in tones]
        return {"text": [words[number] for number in numbers], "confidence": [number / 10 for number in numbers]}

    hundreds = [[3, 5, 6], [7, 8], [9, 10], [11, 12], [13], [3, 5, 6]]
    for number, tones in enumerate(hundreds):
        write_tones(tmp_path / "recordings" / f"{number}.flac", [100 * tone for tone in tones])
    stand_ins = {"load_model": lambda: [f"tone {number}" for number in range(14)], "transcribe": name_the_tone}
    widgets = {"source": tmp_path / "recordings", "output": tmp_path, "model": "none"}
    names, _ = run_notebook("speech_curation", spark, stand_ins, **widgets)
    labelled = names["labelled"].to_pandas().sort_values(["audio_uri", "window_start_seconds"])
    assert labelled["text"].tolist() == [f"tone {tone}" for tones in hundreds for tone in tones]
    assert sorted(names["corpus"].to_pandas()["text"]) == sorted(f"tone {tone}" for tone in range(5, 14))
    train, validation = (set(side.to_pandas()["audio_uri"]) for side in names["sides"].values())
    assert train and validation and train.isdisjoint(validation)
    assert names["losses"][-1] < names["losses"][0]


def test_the_petastorm_notebook_streams_and_cleans_up(spark, notes, tmp_path):
    names, _ = run_notebook("from_petastorm", spark, source=notes, output=tmp_path)
    assert names["shapes"] == [(16, 513, 251)] * 4 and list(tmp_path.iterdir()) == []


@pytest.mark.own_spark
@pytest.mark.slow
def test_the_distributed_notebook_gives_two_processes_equal_steps(spark, notes, tmp_path, monkeypatch):
    monkeypatch.setenv("PET_LOCAL_ADDR", "127.0.0.1")
    names, _ = run_notebook("distributed_training", spark, source=notes, output=tmp_path)
    assert names["counts"] == [{"batches": 3, "rows": 20}] * 2


def test_the_job_definition_runs_in_the_existing_session(spark, notes, tmp_path, monkeypatch, capsys):
    text = (REPOSITORY / "conf/databricks_job.json").read_text().replace("/Workspace/Shared/petaudio", str(REPOSITORY))
    for name, value in {"source": notes, "output": tmp_path}.items():
        text = text.replace(f"{{{{job.parameters.{name}}}}}", str(value))
    task = json.loads(text)["tasks"][0]["spark_python_task"]
    monkeypatch.setattr(sys, "argv", [task["python_file"], *task["parameters"]])
    runpy.run_path(task["python_file"], run_name="__main__")
    assert "with the spark engine" in capsys.readouterr().out
    assert spark.read.parquet(str(tmp_path)).count() == 40


def test_databricks_paths_mean_their_mounts(tmp_path, monkeypatch):
    for url in ("/Volumes/c/s/v/x", "dbfs:/Volumes/c/s/v/x", "file:/Volumes/c/s/v/x"):
        assert urls.normalize(url) == "/Volumes/c/s/v/x"
    assert urls.normalize("file:///dbfs/x") == "/dbfs/x"
    monkeypatch.setattr(urls, "DBFS_MOUNT", str(tmp_path / "dbfs"))
    with pytest.raises(petaudio.PetaudioError, match="use a /Volumes"):
        convert(pa.table({"id": [1]}), "dbfs:/tmp/out")
    (tmp_path / "dbfs").mkdir()
    assert convert(pa.table({"id": [1]}), "dbfs:/tmp/out").url == f"{tmp_path}/dbfs/tmp/out"
    assert flat(petaudio.make_torch_dataloader("dbfs:///tmp/out")) == [1]


def test_spark_on_databricks_is_given_no_file_url_for_a_mount(monkeypatch):
    monkeypatch.setenv("DATABRICKS_RUNTIME_VERSION", "15.4")
    spelled = [urls.for_spark(path) for path in ("/Volumes/c/s/v/x[1]", "/dbfs/x", "/data/x")]
    assert spelled == [r"/Volumes/c/s/v/x\[1\]", "dbfs:/x", "file:///data/x"]
    monkeypatch.delenv("DATABRICKS_RUNTIME_VERSION")
    assert urls.for_spark("/dbfs/x") == "file:///dbfs/x"
    assert urls.with_scheme("/Volumes/c/s/v/x") == "file:///Volumes/c/s/v/x"  # For Petastorm.


@pytest.mark.parametrize("notebook", sorted((REPOSITORY / "notebooks").glob("*.py")), ids=lambda path: path.stem)
def test_a_notebook_installs_from_an_absolute_path(notebook):
    (target,) = re.findall(r'%pip install --quiet "?(.*)', notebook.read_text())
    assert target.startswith("/Workspace/")


def test_partitions_are_numbered_without_a_task_context(spark):
    from petaudio.conversion.spark import SparkEngine

    def work(number, batches):
        return number, [row for batch in batches for row in batch.to_pylist()]

    def without_context(batches):
        from pyspark import TaskContext

        context = TaskContext.get()
        TaskContext._setTaskContext(None)
        try:
            yield from given(batches)
        finally:
            TaskContext._setTaskContext(context)

    def map_in_arrow(frame, function, schema):
        nonlocal given
        given = function
        return plain(frame, without_context, schema)

    # Spark works on a table of values in the driver, before its rows have partitions.
    local, sparse = (
        spark.sql("select * from values (0), (1), (2), (3) as t(c0)"),
        spark.range(0, 3, 1, 3).where("id != 1"),
    )
    given, plain = None, type(local).mapInArrow
    with mock.patch.object(type(local), "mapInArrow", map_in_arrow):
        found = [SparkEngine(spark).run_on_partitions(frame, work) for frame in (local, sparse.toDF("c0"))]
    assert [number for number, _ in found[0]] == list(range(len(found[0]))) and len(found[0]) > 1
    assert [row["c0"] for _, rows in found[0] for row in rows] == [0, 1, 2, 3]
    assert found[1] == [(0, [{"c0": 0}]), (2, [{"c0": 2}])]


def test_users_text_is_escaped_in_html(tmp_path):
    table = pd.DataFrame({"<script>": [1]})
    converter = petaudio.make_spark_converter(table, parent_cache_dir_url=tmp_path / "<script>")
    for report in (plan(table), convert(table, tmp_path / "out"), converter):
        assert "&lt;script&gt;" in report._repr_html_() and "<script>" not in report._repr_html_()
