"""A dataset's rows as Spark and pandas tables, and what other writers do to its folder."""

import hashlib
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import petaudio
from petaudio.dataset.columns import POINTER_COLUMNS
from tests.support import convert, flat, numbered, write_noise


def test_tables_have_exactly_the_committed_rows(spark, tmp_path):
    numbered(folder := tmp_path / "a [b]*", 30, big=[None, *[2**60 + 1] * 29])
    dataset = convert(pa.table({"id": [30], "big": [1], "new.name": [["x"]]}), folder, append=True)
    stray = next(folder.glob("*.parquet"))
    stray.with_name(stray.name[:-16] + "00000000.parquet").write_bytes(stray.read_bytes())  # As a killed task leaves.
    view = dataset.split({"a": 0.5, "b": 0.5}, stable=True)["a"]
    for each in (dataset, view, petaudio.open_dataset(folder, version=1)):
        ids = flat(petaudio.make_torch_dataloader(each))
        wanted = [(n, {0: None, 30: 1}.get(n, 2**60 + 1)) for n in ids]
        assert [tuple(row) for row in each.to_pandas(["id", "big"]).astype(object).values] == wanted
        assert sorted((row.id, row.big) for row in each.to_spark().collect()) == wanted
        assert each.to_spark().columns == each.schema.names and each.to_spark(["big"]).columns == ["big"]
    with pytest.raises(petaudio.PetaudioError, match="did you mean 'big'"):
        dataset.to_pandas(["bigs"])


def test_partitions_and_types_that_spark_lacks_reach_it(spark, tmp_path):
    pq.write_to_dataset(pa.table({"n": pa.array([255], pa.uint8()), "lang": ["fr"]}), tmp_path, ["lang"])
    assert [tuple(row) for row in petaudio.open_dataset(tmp_path).to_spark().collect()] == [(255, "fr")]


def test_ml_vectors_arrive_as_tensors(spark, tmp_path):
    from pyspark.ml.linalg import Vectors

    frame = spark.createDataFrame([(Vectors.sparse(3, {1: 4.0}),), (Vectors.dense([1, 2, 3]),)], ["v"]).coalesce(1)
    frame.write.parquet(path := str(tmp_path / "plain"))
    loaders = [
        petaudio.make_torch_dataloader(each) for each in (frame, convert(frame, tmp_path / "out", engine="spark"))
    ]
    loaders += [petaudio.make_torch_dataloader(path, petaudio.TransformSpec(lambda rows: rows))]
    with petaudio.make_spark_converter(path).make_torch_dataloader(num_epochs=1) as converters:
        for (batch,) in (*loaders, converters):
            assert batch["v"].tolist() == [[0, 4, 0], [1, 2, 3]]


def test_data_frames_are_mixed_whatever_their_columns_are_called(spark):
    frames = [spark.createDataFrame([(number, f"a/{number}", 1)], ["id", "url", "rows_per_value"]) for number in (0, 1)]
    for first in (frames[0], frames[0].toPandas()):
        (batch,) = petaudio.make_torch_dataloader(petaudio.mix([first, frames[1]]), audio_column=False)
        assert sorted(zip(batch["id"].tolist(), batch["source"], strict=True)) == [(0, "0"), (1, "1")]


def test_one_file_stands_for_itself(tmp_path):
    pq.write_table(pa.table({"id": range(6)}), file := tmp_path / "train.parquet")
    pq.write_table(pa.table({"id": ["x"]}), tmp_path / "other.parquet")
    numbered(tmp_path / "inner", 3)
    assert len(petaudio.open_dataset(petaudio.open_dataset(file).url)) == 6
    with petaudio.make_spark_converter(file).make_torch_dataloader(num_epochs=1) as loader:
        assert sorted(flat(loader)) == [*range(6)]


def test_files_that_others_add_are_refused(tmp_path):
    numbered(tmp_path, 5)
    pq.write_table(pa.table({"id": [5]}), tmp_path / "part-00000-c000.snappy.parquet")
    for use in (petaudio.open_dataset, petaudio.make_torch_dataloader):
        with pytest.raises(petaudio.PetaudioError, match=r"part-00000-c000\.snappy\.parquet.*append=True"):
            use(tmp_path)


def test_a_loader_whose_dataset_is_replaced_says_so(tmp_path):
    loader = petaudio.make_torch_dataloader(numbered(tmp_path, 9))
    convert(pa.table({"id": [1]}), tmp_path, overwrite=True)
    with pytest.raises(petaudio.PetaudioError, match=r"was replaced.*open it again"):
        list(loader)


@pytest.mark.parametrize("rows", [96, 100_000])
def test_a_state_is_refused_once_its_plain_parquet_is_rewritten(tmp_path, rows):
    def write(ids):
        pq.write_table(pa.table({"id": ids}), tmp_path / "a.parquet", compression="none", use_dictionary=False)
        return petaudio.make_torch_dataloader(tmp_path, batch_size=8), petaudio.open_dataset(tmp_path).fingerprint

    loader, fingerprint = write(np.arange(rows))
    state = loader.state_dict()
    write(np.arange(rows))[0].load_state_dict(state)
    loader, other = write(np.arange(rows)[::-1])
    with pytest.raises(petaudio.PetaudioError, match="have been rewritten"):
        loader.load_state_dict(state)
    loader.load_state_dict({key: value for key, value in state.items() if key != "contents"})  # As first released.
    assert other != fingerprint


@pytest.fixture
def stored(tmp_path):
    """A dataset of pairs with stored audio, and the bytes of each row's two files."""
    paths = [write_noise(tmp_path / f"{number}.wav", 0.1, seed=number) for number in range(12)]
    table = pa.table(
        {"id": range(6), "path": [str(each) for each in paths[:6]], "clean": [str(each) for each in paths[6:]]}
    )
    dataset = convert(table, tmp_path / "first", embed_audio=True, audio_column=["path", "clean"])
    return dataset, {number: (paths[number].read_bytes(), paths[number + 6].read_bytes()) for number in range(6)}


def clips_in(rows):
    return {row.id: (bytes(row.audio_encoded), bytes(row.clean_audio_encoded)) for row in rows}


def test_a_pandas_table_has_the_audio_and_its_origin_and_no_pointer(stored, tmp_path):
    dataset, clips = stored
    moved = petaudio.open_dataset(shutil.move(dataset.url, tmp_path / "moved"))
    frame = moved.to_pandas()
    assert clips_in(frame.itertuples()) == clips
    assert not [name for name in frame if name.endswith(POINTER_COLUMNS)]
    assert frame[frame.id > 1].attrs == {"petaudio": {"path": moved.url, "version": 1}}
    with pytest.raises(petaudio.PetaudioError, match="'audio_tar', which is not a column"):
        moved.to_pandas(["audio_tar"])
    shutil.rmtree(tmp_path / "moved" / "__audio")
    assert sorted(moved.to_pandas(["id"]).id) == list(range(6))


def test_a_spark_table_has_the_audio_and_its_origin_and_outlasts_an_edit(spark, stored):
    dataset, clips = stored
    frame = dataset.to_spark()
    assert frame.columns == dataset.schema.names
    assert all(field.metadata == {"petaudio": {"path": dataset.url, "version": 1}} for field in frame.schema)
    edited = dataset.delete(("id", "<", 2))
    assert clips_in(frame.collect()) == clips
    assert clips_in(petaudio.open_dataset(dataset.url, version=1).to_spark().collect()) == clips
    assert clips_in(edited.to_spark().collect()) == {number: clips[number] for number in range(2, 6)}


def test_spark_reads_only_the_audio_that_a_query_uses(spark, stored, tmp_path):
    dataset, clips = stored
    for tar in (tmp_path / "first" / "__audio").iterdir():
        tar.write_bytes(tar.read_bytes().replace(clips[0][0], bytes(len(clips[0][0]))))
    frame = dataset.to_spark()
    assert frame.select("id", "clean_audio_encoded").count() == 6
    assert clips_in(frame.where("id > 0").collect()) == {number: clips[number] for number in range(1, 6)}
    with pytest.raises(Exception, match="is damaged"):
        frame.collect()


def test_spark_reads_stored_audio_from_s3_in_several_steps(spark, s3, tmp_path, monkeypatch):
    monkeypatch.setattr("petaudio.dataset.frames._PARTITION_BYTES", (2**30, 2**30))
    paths = [write_noise(tmp_path / f"{number}.wav", 200, seed=number) for number in range(4)]
    table = pa.table({"path": [str(each) for each in paths]})
    dataset = convert(table, f"{s3[0]}/long", embed_audio=True, storage_options=s3[1])
    found = dataset.to_spark().selectExpr("path", "md5(audio_encoded)").collect()
    assert dict(map(tuple, found)) == {str(each): hashlib.md5(each.read_bytes()).hexdigest() for each in paths}
