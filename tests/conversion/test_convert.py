import datetime
import decimal
import hashlib
import json
import subprocess
import sys

import pandas as pd
import pyarrow as pa
import pytest

import petaudio
from benchmarks.notes import write_notes
from tests.support import REPOSITORY, assert_nsynth_batch, convert, group_rows, paths, rows_of, write_lines

SPEC = petaudio.make_transform_spec("nsynth")


@pytest.mark.spark
@pytest.mark.own_spark
def test_real_nsynth_goes_through_spark_submit_and_the_loader(data, tmp_path):
    source = data / "nsynth/examples.json"
    job = ["jobs/convert.py", source, tmp_path / "out", "--config", "conf/nsynth.yaml"]
    command = ["spark-submit", "--master", "local[2]", "--conf", "spark.ui.enabled=false", *job]
    result = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr[-3000:]
    assert "with the spark engine" in result.stdout
    batches = list(petaudio.make_torch_dataloader(tmp_path / "out", SPEC, batch_size=8))
    assert [name for batch in batches for name in batch["note_str"]] == list(json.loads(source.read_text()))
    for batch in batches:
        assert_nsynth_batch(batch, data / "nsynth/audio")


@pytest.fixture(scope="module")
def many_notes(tmp_path_factory):
    return write_notes(tmp_path_factory.mktemp("many"), 2300, distinct=5)


def test_rows_keep_their_order_and_values_in_groups_of_seven(many_notes, tmp_path, engine):
    dataset = convert(many_notes, tmp_path, rows_per_group=7, engine=engine)
    records = list(json.loads(many_notes.read_text()).values())
    audio = {"audio_rate_hz": 16000, "audio_channels": 1, "audio_frames": 64000}
    assert rows_of(dataset) == [
        record | audio | {"audio_uri": f"{many_notes.parent}/audio/{record['note_str']}.wav"} for record in records
    ]
    assert len(dataset.file_urls) > 1 and group_rows(paths(dataset)) == [7] * 328 + [4]
    assert list(pd.read_parquet(tmp_path)["note"]) == list(range(2300))


def test_groups_follow_the_plan_and_the_index_describes_the_files(notes, tmp_path):
    plan = petaudio.plan_row_groups(notes, SPEC, memory_budget="930MiB", engine="local")
    assert plan.rows_per_group == 7
    for options in ({"plan": plan}, {"transform_spec": SPEC, "memory_budget": "930MiB"}):
        dataset = convert(notes, tmp_path, overwrite=True, **options)
        assert group_rows(paths(dataset)) == [7] * 5 + [5]
    (index,) = [json.loads(path.read_text()) for path in tmp_path.glob("_petaudio/index-*")]
    (part,) = index["parts"]
    assert part["sha256"] == hashlib.sha256((tmp_path / part["name"]).read_bytes()).hexdigest()
    assert (index["format_version"], index["plan"]["rows_per_group"], part["group_rows"]) == (2, 7, [7] * 5 + [5])


def test_groups_in_a_file_are_capped(tmp_path):
    dataset = convert(pa.table({"id": range(600)}), tmp_path, rows_per_group=1)
    assert [len(group_rows([path])) for path in paths(dataset)] == [256, 256, 88]
    assert [row["id"] for row in rows_of(dataset)] == list(range(600))


def test_spark_reads_the_output_and_passes_over_the_rejects(spark, tmp_path):
    rows = [{"id": n, "tags": ["a"] * n, "info": {"x": 0.5}, "none": None} for n in range(9)]
    dataset = convert(write_lines(tmp_path / "in.json", [*rows, "{"]), tmp_path / "out", rows_per_group=7)
    assert len(dataset.rejects()) == 1
    for read in (spark.read.parquet(dataset.url), spark.read.parquet(*dataset.file_urls)):
        assert [row.asDict(True) for row in read.orderBy("id").collect()] == rows
    assert len(pd.read_parquet(dataset.url)) == 9


def test_tables_of_every_kind_give_the_same_rows(spark, notes, note_dataset, tmp_path):
    records = list(json.loads(notes.read_text()).values())
    columns = ["note_str", "pitch", "velocity", "qualities_str"]
    rows = [[record[name] for name in columns] for record in records]
    frame = spark.createDataFrame(rows, "note_str string, pitch long, velocity long, qualities_str array<string>")
    arrow = pa.Table.from_pylist(records).select(columns)
    expected = [
        {name: row[name] for name in row if name in columns or "audio_" in name} for row in rows_of(note_dataset)
    ]
    for source, engine in ((frame, "auto"), (frame, "local"), (arrow, "spark"), (arrow.to_pandas(), "local")):
        dataset = convert(source, tmp_path, SPEC, audio_root=notes.parent, engine=engine, overwrite=True)
        assert rows_of(dataset) == expected


def test_a_dataframe_keeps_its_types(spark, tmp_path):
    schema = (
        "i int, f float, d decimal(6,2), day date, t timestamp, b binary, m map<string,int>, s struct<x:array<short>>"
    )
    moment = datetime.datetime(2020, 1, 2, 3, 4, 5, tzinfo=datetime.UTC)
    row = (1, 0.5, decimal.Decimal("1.25"), moment.date(), moment, b"\0", {"k": 1}, ([1, 2],))
    frame = spark.createDataFrame([row, (None,) * 8], schema).repartition(5)
    dataset = convert(frame, tmp_path, engine="auto")
    read = spark.read.parquet(dataset.url)
    assert read.dtypes == frame.dtypes
    assert read.orderBy("i").collect() == frame.orderBy("i").collect()


def test_pandas_types_are_stored_as_spark_reads_them(spark, tmp_path):
    frame = pd.DataFrame({"kind": pd.Categorical(["a", "b"]), "at": pd.to_datetime([0, 10**9], utc=True), "none": None})
    read = spark.read.parquet(convert(frame, tmp_path).url)
    assert read.dtypes == [("kind", "string"), ("at", "timestamp"), ("none", "string")]
    assert [row.kind for row in read.collect()] == ["a", "b"]


def test_an_empty_table_gives_an_empty_dataset(tmp_path, engine):
    dataset = convert(pa.table({"id": pa.array([], pa.int64())}), tmp_path, engine=engine)
    assert len(petaudio.open_dataset(tmp_path)) == 0 and list(pd.read_parquet(tmp_path).columns) == ["id"]
    assert list(petaudio.make_torch_dataloader(dataset, shuffle=True, num_epochs=None)) == []


def test_an_active_session_is_used_and_left_as_it_was(spark, notes, tmp_path, capsys):
    def settings():
        return sorted(map(tuple, spark.sql("SET").collect()))

    before = settings()
    petaudio.convert(notes, tmp_path, SPEC)
    summary = " ".join(capsys.readouterr().out.split())
    assert "with the spark engine" in summary and "rows 40 rejects 0" in summary
    assert settings() == before


def test_executors_with_another_petaudio_are_refused(spark, notes, tmp_path, monkeypatch):
    monkeypatch.setattr("petaudio.base.spark.__version__", "0.0.1")
    with pytest.raises(petaudio.PetaudioError, match=r"driver has petaudio 0\.0\.1.*install the same petaudio"):
        convert(notes, tmp_path, engine="spark")


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc, which looks different to each process")
@pytest.mark.parametrize("hidden", ["source", "audio", "output"])
def test_a_path_that_only_the_driver_sees_is_explained(spark, notes, tmp_path, hidden):
    import os

    descriptor = os.dup2(opened := os.open(tmp_path if hidden == "output" else notes.parent, os.O_RDONLY), 900)
    private = f"/proc/self/fd/{descriptor}"
    source = f"{private}/examples.json" if hidden == "source" else notes
    output = f"{private}/out" if hidden == "output" else tmp_path
    try:
        with pytest.raises(petaudio.PetaudioError, match=r"every node.*engine='local'"):
            convert(source, output, audio_root=private if hidden == "audio" else None, engine="spark")
    finally:
        os.close(descriptor), os.close(opened)
