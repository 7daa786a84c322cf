"""A DataFrame's work is done once."""

import datetime

import pytest

import petaudio
from petaudio.steps import Map
from petaudio.storage.files import Storage
from tests.support import convert, rows_of, write_noise


def counted(frame, file):
    """The same rows, each of which adds a byte to a file when it is computed."""

    def count(batches):
        for batch in batches:
            with open(file, "a") as counter:
                counter.write("x" * batch.num_rows)
            yield batch

    return frame.mapInArrow(count, frame.schema)


def counting_spec(file):
    def count(row):
        with open(file, "a") as counter:
            counter.write("x")
        return {"twice": 2 * row["id"]}

    return petaudio.make_transform_spec([Map(count)])


def left_behind(folder):
    return [path for path in folder.rglob("*") if "staged" in path.parts]


def test_convert_and_update_evaluate_a_dataframe_once(spark, tmp_path, monkeypatch):
    monkeypatch.setattr("petaudio.conversion.evaluated._READ_BYTES", 100_000)
    path = write_noise(tmp_path / "a.wav", 0.1)
    frame = spark.range(0, 300, 1, 3).selectExpr("id", "repeat('x', 3000) AS wide")
    frame = frame.selectExpr("*", f"if(id = 250, 'gone.wav', '{path}') AS path").where("id < 100 OR id >= 200")
    dataset = convert(counted(frame, tmp_path / "converted"), tmp_path / "out", engine="spark")
    assert (tmp_path / "converted").stat().st_size == 200
    assert [row["id"] for row in rows_of(dataset)] == [*range(100), *range(200, 250), *range(251, 300)]
    assert dataset.rejects()[["source", "row"]].to_numpy().tolist() == [["DataFrame partition 2", 50]]

    scores = spark.range(0, 100, 1, 2).selectExpr("id", "id / 2 AS score")
    dataset = dataset.update(counted(scores, tmp_path / "updated"), on="id")
    assert (tmp_path / "updated").stat().st_size == 100
    assert dataset.to_pandas()["score"].dropna().tolist() == [n / 2 for n in range(100)]
    assert dataset.version == 2 and not left_behind(tmp_path / "out")


def test_a_refused_job_leaves_none_of_the_rows(spark, tmp_path):
    with pytest.raises(petaudio.PetaudioError, match="not a column"):
        convert(spark.range(5), tmp_path / "out", audio_column="path", engine="spark")
    assert not (tmp_path / "out").exists()


def test_a_trial_evaluates_only_the_first_partition_and_keeps_each_value(spark, tmp_path):
    frame = spark.range(0, 120, 1, 6).selectExpr(
        "id", "map('a', array(id)) AS m", "struct(timestamp'2020-01-01 12:00' AS t, x'ff' AS b, 1.50 AS d) AS s"
    )
    rows = rows_of(convert(counted(frame, tmp_path / "count"), tmp_path / "out", limit=10, engine="spark"))
    assert (tmp_path / "count").stat().st_size == 20
    moment = datetime.datetime(2020, 1, 1, 12, tzinfo=datetime.UTC)
    assert rows == [{"id": n, "m": [("a", [n])], "s": {"t": moment, "b": b"\xff", "d": 1.5}} for n in range(10)]


@pytest.mark.parametrize("is_dataset", [False, True])
def test_a_trial_of_an_applied_spec_runs_it_on_just_those_rows(spark, tmp_path, is_dataset):
    rows = spark.range(0, 500, 1, 1)
    rows = convert(rows.toPandas(), tmp_path / "rows") if is_dataset else rows
    applied = petaudio.apply(rows, counting_spec(tmp_path / "count"))
    (tmp_path / "count").unlink()
    trial = convert(applied, tmp_path / "out", limit=10, engine="spark")
    assert (tmp_path / "count").stat().st_size == 10
    assert trial.to_pandas()["twice"].tolist() == list(range(0, 20, 2))


def test_the_rows_can_be_put_by_in_an_object_store(spark, s3):
    bucket, options = s3
    dataset = convert(spark.range(0, 20, 1, 2), f"{bucket}/out", storage_options=options, engine="spark")
    assert dataset.to_pandas()["id"].tolist() == list(range(20))
    assert not [entry for entry in Storage(options).list(f"{bucket}/out", recursive=True) if "staged" in entry.name]
