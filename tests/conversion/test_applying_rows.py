"""The rows that `apply` takes: datasets, segments, and columns that it only passes on."""

import shutil

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import petaudio
from petaudio.steps import LoadAudio, Map, MapBatches
from tests.clips.test_uncut import SEGMENTS
from tests.support import convert, samples_of, write_noise

LOAD = petaudio.make_transform_spec([LoadAudio(field="samples")])
STEPS = [LoadAudio(), Map(lambda row: {"first": float(row["audio"][0]), "count": len(row["audio"])})]
DESCRIBE = petaudio.make_transform_spec(STEPS, removed_fields=["audio"])


def windows(folder, **options):
    paths = [str(write_noise(folder / f"{n}.wav", 1.25, seed=n)) for n in range(4)]
    rows = pa.table({"path": paths, "words": [[{"start": 0.6, "end": 0.7}]] * 4})
    return convert(rows, folder / "out", windows={"seconds": 0.5}, **options)


def assert_described(rows):
    assert rows
    for row in rows:
        assert (row["first"], row["count"]) == (row["audio"][0], len(row["audio"]))


@pytest.mark.parametrize("embed", [False, True])
@pytest.mark.spark_once
def test_the_result_for_a_dataset_goes_straight_to_update(tmp_path, engine, embed):
    dataset = windows(tmp_path, embed_audio=embed)
    result = petaudio.apply(dataset, DESCRIBE, engine=engine)
    assert isinstance(result, pd.DataFrame) == (engine == "local")
    assert {"row_index", "path"} <= set(result.columns) and not {"audio_encoded", "audio_tar"} & set(result.columns)
    updated = dataset.update(result, on="row_index", engine=engine)
    assert_described(list(updated))
    assert set(updated.schema.names) - set(dataset.schema.names) == {"first", "count", "petaudio_row_id"}


def test_a_splits_rows_have_their_numbers_in_the_whole_dataset(tmp_path):
    dataset = windows(tmp_path, embed_audio=True)
    part = dataset.split({"a": 0.5, "b": 0.5}, stable=False)["b"]
    spec = petaudio.make_transform_spec(STEPS, keep=[], removed_fields=["audio"])
    updated = dataset.update(petaudio.apply(part, spec, engine="local"), on="row_index", engine="local")
    described = [row for row in updated if row["count"] is not None]
    assert_described(described)
    assert [row["path"] for row in described] == part.to_pandas()["path"].tolist()


def test_an_update_by_the_result_leaves_times_and_moved_paths_as_they_are_stored(tmp_path):
    dataset = windows(tmp_path)
    (tmp_path / "moved").mkdir()
    for path in tmp_path.glob("*.wav"):
        shutil.move(path, tmp_path / "moved")
    spec = petaudio.make_transform_spec(STEPS, timed=["words"], removed_fields=["audio"])
    result = petaudio.apply(dataset, spec, engine="local", path_map={str(tmp_path): tmp_path / "moved"})
    rows = dataset.update(result, on="row_index", engine="local").to_pandas()
    assert rows["count"].tolist() == [8000, 8000, 4000] * 4
    assert all(list(words) == [{"start": 0.6, "end": 0.7}] for words in rows["words"])


def test_stored_windows_without_their_audio_are_not_converted_as_whole_recordings(tmp_path):
    dataset = windows(tmp_path, embed_audio=True, shuffle=False)
    with pytest.raises(petaudio.PetaudioError, match="rejected"):
        convert(petaudio.apply(dataset, DESCRIBE, engine="local"), tmp_path / "again")


@pytest.mark.parametrize("is_held", [False, True])
@pytest.mark.parametrize("name", SEGMENTS)
def test_a_tables_segments_are_cut_as_convert_cuts_them(tmp_path, name, is_held):
    path = write_noise(tmp_path / "a.wav", 4)
    audio = {"bytes": path.read_bytes(), "path": "a.wav"} if is_held else str(path)
    table = pa.table({"audio": [audio] * 2, **SEGMENTS[name]})
    first, second = petaudio.apply(table, LOAD)["samples"].to_pylist()
    np.testing.assert_array_equal([first, second], samples_of(path)[np.r_[:16000, 40000:56000]].reshape(2, -1))
    assert [len(each) for each in petaudio.apply(table, LOAD, segments=False)["samples"]] == [64000] * 2


def test_segments_in_plain_parquet_and_in_a_dataframe_are_cut(tmp_path, engine, request):
    path = write_noise(tmp_path / "a.flac", 4)
    table = pa.table({"id": [0, 1, 2], "path": ["a.flac"] * 3, "a": [0, 9000, 2500], "b": [1000, 9500, 3000]})
    if engine == "spark":
        rows = request.getfixturevalue("spark").createDataFrame(table.to_pandas())
        options = {"audio_root": tmp_path}
    else:
        pq.write_table(table, tmp_path / "plain.parquet")
        rows = petaudio.open_dataset(tmp_path / "plain.parquet")
        options = {"engine": "local"}
    options["segments"] = {"start": "a", "end": "b", "unit": "ms"}
    if engine == "local":
        with pytest.raises(petaudio.PetaudioError, match=r"row 1 .*a is 9000.*on_error='skip'"):
            petaudio.apply(rows, DESCRIBE, **options)
        with pytest.warns(petaudio.PetaudioWarning, match="1 row"):
            result = petaudio.apply(rows, DESCRIBE, on_error="skip", **options)
    else:
        result = petaudio.apply(rows, DESCRIBE, on_error="skip", **options).toPandas()
    samples = samples_of(path)[:, 0]
    assert result[["id", "first", "count"]].to_numpy().tolist() == [[0, samples[0], 16000], [2, samples[40000], 8000]]


@pytest.mark.parametrize("embed", [False, True])
def test_converted_rows_follow_their_new_or_edited_bounds(tmp_path, embed):
    path = write_noise(tmp_path / "a.wav", 4)
    samples = samples_of(path)[:, 0]
    whole = convert(pa.table({"path": [str(path)]}), tmp_path / "whole", embed_audio=embed).to_pandas()
    cut = convert(whole.assign(start=1.0, end=3.0), tmp_path / "cut").to_pandas()
    for rows, first, count in [
        (whole.assign(start=0.5, end=1.5), 8000, 16000),
        (cut, 16000, 32000),
        (cut.assign(start=2.5), 40000, 8000),
    ]:
        assert petaudio.apply(rows, DESCRIBE)[["first", "count"]].to_numpy().tolist() == [[samples[first], count]]


def test_sparks_own_types_pass_through(spark):
    from pyspark.ml.functions import array_to_vector

    columns = ["map('a', id, 'b', null) AS m", "array(map(id, struct(1 AS x))) AS `n.m`", "null AS nothing"]
    columns += ["parse_json('{\"a\": 1}') AS v"] if spark.version >= "4" else []
    frame = spark.range(0, 4, 1, 1).selectExpr("id", "array(1d, id) AS a", *columns)
    frame = frame.withColumn("vector", array_to_vector("a"))
    steps = [petaudio.steps.Filter(lambda row: row["id"] % 2), Map(lambda row: {"twice": 2 * row["id"]})]
    result = petaudio.apply(frame, petaudio.make_transform_spec(steps)).drop("twice")
    assert result.dtypes == frame.dtypes
    assert str(result.collect()) == str(frame.where("id % 2 = 1").collect())


MAPS = {
    "counts": pa.array([[("a", 2**60 + 1), ("b", None)], None], pa.map_(pa.string(), pa.int64())),
    "numbers": pa.array([[(1, 0.5), (2, 0.25)], []], pa.map_(pa.int32(), pa.float32())),
    "nested": pa.array([[[("a", [1, 2])]], [[("b", [])]]], pa.list_(pa.map_(pa.string(), pa.list_(pa.int64())))),
}


@pytest.mark.parametrize(
    "spec",
    [
        petaudio.make_transform_spec([Map(lambda row: {**row, "half": row["id"] / 2})]),
        petaudio.TransformSpec(lambda frame: frame.assign(half=frame["id"] / 2)),
    ],
    ids=["rows", "frames"],
)
def test_maps_pass_through_a_function_that_returns_all_columns_and_through_an_update(tmp_path, spec):
    table = pa.table({"id": [0, 1], **MAPS})
    assert petaudio.apply(table, spec).drop_columns(["half"]).equals(table)
    dataset = convert(table, tmp_path)
    updated = dataset.update(petaudio.apply(dataset, spec, engine="local"), on="row_index", engine="local")
    rows = [{name: row[name] for name in [*table.column_names, "half"]} for row in updated]
    assert rows == table.append_column("half", [[0.0, 0.5]]).to_pylist()


ONLY_NEW = petaudio.make_transform_spec(STEPS, keep=[], removed_fields=["audio"])


@pytest.mark.spark_once
def test_a_result_is_refused_once_its_numbers_have_gone_to_other_pieces(tmp_path, engine):
    dataset = windows(tmp_path)
    result = petaudio.apply(dataset, ONLY_NEW, engine=engine)
    shorter = dataset.delete(("row_index", "=", 0), engine="local")
    with pytest.raises(petaudio.PetaudioError, match=r"row_index=\d was made from another row"):
        shorter.update(result[result.row_index < 2], on="row_index", engine=engine)
    assert petaudio.open_dataset(dataset.url).version == shorter.version


def test_a_result_is_refused_by_the_same_rows_in_another_order(tmp_path):
    dataset = windows(tmp_path)
    backwards = convert(dataset.to_pandas()[::-1], tmp_path / "backwards")
    with pytest.raises(petaudio.PetaudioError, match="was made from another row"):
        backwards.update(petaudio.apply(dataset, ONLY_NEW, engine="local"), on="row_index", engine="local")


@pytest.mark.parametrize("embed", [False, True])
def test_a_result_outlasts_appends_updates_and_compaction(tmp_path, embed):
    dataset = windows(tmp_path, embed_audio=embed)
    result = petaudio.apply(dataset, ONLY_NEW, engine="local")
    more = pa.table({"path": [str(write_noise(tmp_path / "more.wav", 0.5, seed=9))], "words": [None], "new": [1]})
    dataset = convert(more, dataset.url, append=True)
    fixes = pa.table({"row_index": [1, 5], "words": [[{"start": 0.1, "end": 0.2}]] * 2, "score": [1, 2]})
    dataset = dataset.update(fixes, on="row_index", engine="local").compact(engine="local")
    for _ in range(2):
        dataset = dataset.update(result, on="row_index", engine="local")
    assert_described(list(dataset)[:12])


def test_a_stored_row_index_gives_way_to_the_rows_numbers(tmp_path):
    result = petaudio.apply(windows(tmp_path), petaudio.make_transform_spec([]), engine="local")
    dataset = convert(result[1::2], tmp_path / "odd")
    assert "petaudio_row_key" not in dataset.schema.names
    result = petaudio.apply(dataset, DESCRIBE, engine="local")
    assert result["row_index"].tolist() == list(range(6))
    rows = list(dataset.update(result, on="row_index", engine="local"))
    assert_described(rows)
    assert [row["row_index"] for row in rows] == list(range(1, 12, 2))


def find_words(name):
    """A model that hears a word at 0.125 s of each clip of half a second, and none in a shorter one."""

    def model(columns, _):
        word = {"start": 0.125, "end": 0.25}
        return {name: [[word] * (len(audio) == 8000) for audio in columns["audio"]], "n": [1] * len(columns["audio"])}

    return model


@pytest.mark.parametrize("is_declared", [False, True])
@pytest.mark.parametrize(("name", "embed"), [("words", False), ("heard", True)])
def test_times_that_a_model_writes_are_stored_in_seconds_of_the_recording(tmp_path, name, embed, is_declared):
    dataset = windows(tmp_path, embed_audio=embed, shuffle=False).delete(("row_index", "<", 2), engine="local")
    writes = {name: (object, (None,)), "n": ("int64", ())} if is_declared else None
    steps = [LoadAudio(), MapBatches(find_words(name), writes=writes)]
    spec = petaudio.make_transform_spec(steps, timed=[name], keep=[], removed_fields=["audio"])
    dataset = dataset.update(petaudio.apply(dataset, spec, engine="local"), on="row_index", engine="local")
    wanted = [[{"start": 0.125, "end": 0.25}], [{"start": 0.625, "end": 0.75}], []] * 4
    assert [row[name] for row in dataset] == wanted[2:]


def test_a_timed_column_that_a_model_writes_unannounced_is_not_lost(tmp_path):
    steps = [LoadAudio(), MapBatches(find_words("words"), writes={"n": ("int64", ())})]
    spec = petaudio.make_transform_spec(steps, timed=["words"], keep=[], removed_fields=["audio"])
    with pytest.raises(petaudio.PetaudioError, match=r"changed the timed column 'words'.*writes="):
        petaudio.apply(windows(tmp_path), spec, engine="local")


def test_a_timed_column_that_a_function_only_hands_on_stays_out(tmp_path):
    steps = [LoadAudio(), petaudio.steps.RandomCrop(3200), Map(lambda row: {**row, "n": 1})]
    spec = petaudio.make_transform_spec(steps, timed=["words"], removed_fields=["audio"])
    result = petaudio.apply(windows(tmp_path), spec, engine="local")
    assert "n" in result and "words" not in result


def test_integers_take_their_declared_type_if_it_holds_them():
    step = Map(lambda row: {"codes": np.full((2, 3), row["code"], np.int64)}, writes={"codes": ("int16", (2, None))})
    spec = petaudio.make_transform_spec([step])
    codes = petaudio.apply(pa.table({"code": [-32768, 32767]}), spec)["codes"]
    assert codes.type == pa.list_(pa.list_(pa.int16()))
    assert codes.to_pylist() == [[[-32768] * 3] * 2, [[32767] * 3] * 2]
    with pytest.raises(petaudio.PetaudioError, match=r"^the field 'codes' has the value 32768, and its type int16"):
        petaudio.apply(pa.table({"code": [1, 32768]}), spec)
