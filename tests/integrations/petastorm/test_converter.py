import os
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch

import petaudio
from petaudio import SparkDatasetConverter, make_spark_converter
from tests.support import assert_nsynth_batch, flat, group_rows, paths

CONF = SparkDatasetConverter.PARENT_CACHE_DIR_URL_CONF


@pytest.fixture
def cache(spark, tmp_path):
    spark.conf.set(CONF, f"file://{tmp_path}/cache")
    yield tmp_path / "cache"
    spark.conf.unset(CONF)


def one_batch(converter, **options):
    (batch,) = converter.make_torch_dataloader(1000, num_epochs=1, shuffle_row_groups=False, **options)
    return batch


def test_the_same_plan_and_options_reuse_a_conversion(spark, cache, tmp_path):
    def url(frame=None, **options):
        return make_spark_converter(spark.range(9).where("id > 1") if frame is None else frame, **options).cache_dir_url

    first = url()
    assert first.startswith(f"file://{cache}/") and url() == first
    renamed = spark.range(9).where("id > 1").withColumnRenamed("id", "other")
    others = [url(spark.range(9).where("id > 2")), url(renamed), url(dtype=None), url(reuse=False)]
    others.append(url(parent_cache_dir_url=tmp_path))
    assert len({first, *others}) == 6
    sized = [url(transform_spec=petaudio.make_transform_spec([], keep=["id"])) for _ in range(2)]
    assert sized[0] == sized[1] != first


def test_a_converter_has_a_length_pickles_and_deletes_only_its_own(spark, cache):
    converter = make_spark_converter(spark.range(0, 50, 1, 3))
    copy = pickle.loads(pickle.dumps(converter))
    assert len(copy) == 50 and copy.file_urls == converter.file_urls and len(copy.file_urls) == 3
    assert one_batch(copy)["id"].tolist() == flat(petaudio.make_torch_dataloader(copy)) == list(range(50))
    by_path = make_spark_converter(converter.file_urls[0].removeprefix("file://"))
    assert len(by_path) == 16
    copy.delete()
    assert list(cache.iterdir()) == []
    assert len(one_batch(make_spark_converter(spark.range(0, 50, 1, 3)))["id"]) == 50


@pytest.mark.parametrize(
    ("options", "single", "double"),
    [
        ({}, torch.float32, torch.float32),
        ({"dtype": "float64"}, torch.float64, torch.float64),
        ({"dtype": None}, torch.float32, torch.float64),
    ],
)
def test_floats_and_vectors_take_the_dtype(spark, cache, options, single, double):
    from pyspark.ml.linalg import Vectors, VectorUDT
    from pyspark.sql.types import _parse_datatype_string

    schema = _parse_datatype_string("f float, d double, a array<double>").add("v", VectorUDT())
    rows = [(0.5, 0.25, [1.0], Vectors.dense([1, 2, 3])), (1.5, 2.0, [2.0], Vectors.sparse(3, {2: 7}))]
    batch = one_batch(make_spark_converter(spark.createDataFrame(rows, schema), **options))
    assert [batch[name].dtype for name in "fdav"] == [single, double, double, double]
    assert batch["v"].tolist() == [[1, 2, 3], [0, 0, 7]] and batch["d"].tolist() == [0.25, 2]


def test_any_dataframe_is_taken_as_it_is(spark, cache):
    rows = [("absent.wav", "nothing", 1, None), (None, None, None, None)]
    frame = spark.createDataFrame(rows, "`my.path` string, note_str string, audio_frames int, nothing void")
    batch = one_batch(make_spark_converter(frame, memory_budget="1GiB"))
    assert list(batch) == frame.columns and batch["my.path"] == ["absent.wav", None]
    empty = make_spark_converter(spark.range(9).where("id < 0"))
    assert len(empty) == 0 and list(empty.make_torch_dataloader()) == []


def test_a_spec_sizes_the_groups_and_a_row_without_audio_is_kept(spark, cache, notes):
    table = pd.read_json(notes, orient="index")[["note_str", "pitch", "velocity"]]
    rows = [*table.values.tolist(), ["absent", 60, 60]]
    frame = spark.createDataFrame(rows, "note_str string, pitch int, velocity int").coalesce(1)
    spec = petaudio.make_transform_spec("nsynth")
    converter = make_spark_converter(frame, transform_spec=spec, memory_budget="930MiB", audio_root=notes.parent)
    assert group_rows(paths(converter)) == [7] * 5 + [6]
    assert_nsynth_batch(
        next(iter(petaudio.make_torch_dataloader(converter, spec, batch_size=2))), notes.parent / "audio"
    )
    batches = iter(converter.make_torch_dataloader(40, transform_spec=spec, shuffle_row_groups=False, frame_rows=4))
    assert next(batches)["note_str"] == list(table["note_str"])
    with pytest.raises(petaudio.PetaudioError, match="'absent' not found"):
        next(batches)


def test_the_cache_folder_is_an_argument_where_settings_are_refused(spark, tmp_path, monkeypatch):
    frame = spark.range(3)
    with pytest.raises(petaudio.PetaudioError, match="parent_cache_dir_url"):
        make_spark_converter(frame)
    get = type(spark.conf).get
    monkeypatch.setattr(
        type(spark.conf), "get", lambda self, key, *rest: 1 / 0 if key == CONF else get(self, key, *rest)
    )
    with pytest.raises(petaudio.PetaudioError, match="parent_cache_dir_url"):
        make_spark_converter(frame)
    assert len(make_spark_converter(frame, parent_cache_dir_url=tmp_path)) == 3


@pytest.mark.parametrize(
    ("codec", "stored"), [(None, "UNCOMPRESSED"), ("GZIP", "GZIP"), ("snappy", "SNAPPY"), ("lz4", "LZ4")]
)
def test_codec_and_group_bytes_are_honoured(tmp_path, codec, stored):
    import pyarrow.parquet as pq

    converter = make_spark_converter(pd.DataFrame({"id": np.arange(2500)}), 8000, codec, parent_cache_dir_url=tmp_path)
    assert group_rows(paths(converter)) in ([1000, 1000, 500], [984, 984, 532])  # Old Arrow counts a validity bitmap.
    assert pq.read_metadata(paths(converter)[0]).row_group(0).column(0).compression.startswith(stored)


@pytest.mark.parametrize(
    "options", [{"dtype": "float16"}, {"compression_codec": "bzip2"}, {"parquet_row_group_size_bytes": 0}], ids=str
)
def test_a_bad_option_is_refused_by_name(tmp_path, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        make_spark_converter(pd.DataFrame({"id": [1]}), parent_cache_dir_url=tmp_path, **options)


def test_parquet_passed_by_path_is_never_deleted_and_tensorflow_is_refused(tmp_path):
    pd.DataFrame({"id": [1]}).to_parquet(tmp_path / "a.parquet")
    converter = make_spark_converter(f"file://{tmp_path}")
    with pytest.warns(petaudio.PetaudioWarning, match="so it stays"):
        converter.delete()
    assert one_batch(converter)["id"].tolist() == [1]
    with pytest.raises(petaudio.PetaudioError, match="TensorFlow"):
        converter.make_tf_dataset()


EXITS = """
import os, pickle, subprocess, sys, pandas, petaudio
converter = petaudio.make_spark_converter(pandas.DataFrame({"id": [1]}), parent_cache_dir_url=sys.argv[1])
if not os.fork():
    sys.exit()
os.wait()
unpickle = "import pickle, sys; pickle.load(sys.stdin.buffer)"
subprocess.run([sys.executable, "-c", unpickle], input=pickle.dumps(converter), check=True)
print(len(petaudio.open_dataset(converter.cache_dir_url)))
"""


def test_only_the_creating_process_cleans_up_at_exit(tmp_path):
    assert subprocess.run([sys.executable, "-c", EXITS, tmp_path], capture_output=True, check=True).stdout == b"1\n"
    assert os.listdir(tmp_path) == []


def test_the_cache_can_be_on_s3(spark, s3):
    from petaudio.storage.files import Storage

    bucket, options = s3
    converter = make_spark_converter(spark.range(9), parent_cache_dir_url=f"{bucket}/cache", storage_options=options)
    bare = SparkDatasetConverter(converter.cache_dir_url, converter.file_urls, 9)
    assert (
        one_batch(converter)["id"].tolist() == one_batch(bare, storage_options=options)["id"].tolist() == list(range(9))
    )
    storage = Storage(options)
    names = [entry.name for entry in storage.list(bucket, recursive=True)]
    assert names and not any(b"test-secret" in storage.read(f"{bucket}/{name}") for name in names)
    converter.delete()
    assert storage.list(bucket, recursive=True) == []
