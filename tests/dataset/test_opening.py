import datetime
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import petaudio
from petaudio.dataset.dataset import stored_of
from petaudio.dataset.parquet.pages import chunk_pages
from petaudio.dataset.parquet.reader import RowReader
from tests.support import convert, flat, numbered, paths, rows_of


def test_hive_partitions_become_columns_and_hidden_files_are_passed_over(tmp_path):
    for number, folder in enumerate(["split=a%2Fb/fold=1", "split=__HIVE_DEFAULT_PARTITION__/fold=2", "_temporary"]):
        (tmp_path / folder).mkdir(parents=True)
        pq.write_table(pa.table({"id": [number]}), tmp_path / folder / "x.parquet")
    (tmp_path / "_SUCCESS").touch()
    (batch,) = petaudio.make_torch_dataloader(tmp_path)
    assert (batch["id"].tolist(), batch["split"], batch["fold"].tolist()) == ([1, 0], [None, "a/b"], [2, 1])
    (batch,) = petaudio.make_torch_dataloader(tmp_path, petaudio.TransformSpec(selected_fields=["fold"]))
    assert batch["fold"].tolist() == [2, 1]


def test_files_with_different_columns_open_together(tmp_path):
    pq.write_table(pa.table({"id": pa.array([0], pa.int32())}), tmp_path / "a.parquet")
    pq.write_table(pa.table({"text": ["x"], "id": [1]}), tmp_path / "b.parquet")
    (batch,) = petaudio.make_torch_dataloader(tmp_path)
    assert (batch["id"].tolist(), batch["text"]) == ([0, 1], [None, "x"])
    assert flat(petaudio.make_torch_dataloader([tmp_path / "b.parquet", tmp_path / "a.parquet"])) == [1, 0]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("_delta_log/0.json", r"spark\.table"),
        ("t/_delta_log/0.json", "holds the Delta table"),
        ("_petaudio/run-000001-0123456789ab.started", "has not finished"),
        ("train/_petaudio/index-000001.json", "has one inside it"),
        ("broken.parquet", "broken.parquet cannot be read as Parquet"),
    ],
)
def test_a_folder_that_only_looks_like_plain_parquet_is_refused(tmp_path, name, message):
    pq.write_table(pa.table({"id": [0]}), tmp_path / "a.parquet")
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_text("{}")
    with pytest.raises(petaudio.PetaudioError, match=message):
        petaudio.open_dataset(tmp_path)


def test_what_is_no_dataset_says_what_to_do(tmp_path, notes):
    for url, message in (
        (tmp_path / "no", "no such file"),
        (tmp_path, "no Parquet files"),
        (notes, "petaudio.convert"),
    ):
        with pytest.raises(petaudio.PetaudioError, match=message):
            petaudio.open_dataset(url)


def test_the_newest_whole_index_wins_and_a_newer_format_is_refused(tmp_path):
    numbered(tmp_path, 9)
    index = (tmp_path / "_petaudio/index-000001.json").read_text()
    (newer := tmp_path / "_petaudio/index-000002.json").write_text(index[:100])
    assert len(petaudio.open_dataset(tmp_path)) == 9
    newer.write_text(json.dumps(json.loads(index) | {"format_version": 3}))
    with pytest.raises(petaudio.PetaudioError, match=r"format version 3.*upgrade"):
        petaudio.open_dataset(tmp_path)


def test_a_part_cut_short_is_named(tmp_path):
    (path,) = paths(dataset := numbered(tmp_path, 9))
    with open(path, "r+b") as file:
        file.truncate(50)
    with pytest.raises(petaudio.PetaudioError, match=r"\.parquet has 50 bytes"):
        list(petaudio.make_torch_dataloader(dataset))


@pytest.fixture(scope="module")
def uneven(tmp_path_factory):
    folder, start = tmp_path_factory.mktemp("uneven"), 0
    for name, groups in {"a": [3, 40, 1], "b": [0], "c": [7, 7, 42]}.items():
        schema = pa.schema({"id": pa.int64(), "blob": pa.binary()})
        with pq.ParquetWriter(folder / f"{name}.parquet", schema) as writer:
            for rows in groups:
                writer.write_table(pa.table([range(start, start + rows), [bytes(60000)] * rows], schema=schema))
                start += rows
    return stored_of(petaudio.open_dataset(folder))


@given(st.lists(st.tuples(st.integers(0, 100), st.integers(0, 100)).map(sorted), max_size=5))
def test_any_runs_of_rows_can_be_read_in_any_order(uneven, runs):
    reader = RowReader(uneven, ["id"])
    for start, stop in runs:
        for run in ((start, (start + stop) // 2), ((start + stop) // 2, stop)):
            assert reader.read(*run)["id"].to_pylist() == list(range(*run))
    reader.close()


def test_values_in_a_dictionary_count_at_their_decoded_size(uneven):
    assert uneven.index.column_bytes["blob"] >= 100 * 60000


@pytest.mark.parametrize("version", ["1.0", "2.0"])
def test_page_sizes_are_read_from_their_headers(tmp_path, version):
    blobs = [np.random.default_rng(number).bytes(1000) for number in range(100)]
    options = {"use_dictionary": False, "data_page_size": 1, "write_batch_size": 10, "data_page_version": version}
    pq.write_table(pa.table({"blob": blobs}), path := tmp_path / "a.parquet", **options)
    with pa.OSFile(str(path)) as file:
        sizes = [page.size_bytes for page in chunk_pages(file, pq.read_metadata(path).row_group(0).column(0))]
    assert len(sizes) >= 10 and max(sizes) < 10200 and 100 * 1004 <= sum(sizes) < 100 * 1020


def test_categories_and_files_without_an_extension_are_read(tmp_path):
    for start, name in ((0, "000000_0"), (100, "a.parquet"), (200, "part-1.c000")):
        pd.DataFrame({"kind": pd.Categorical(map(str, range(start, start + 100)))}).to_parquet(tmp_path / name)
    (tmp_path / "LICENSE").write_text("text")
    (batch,) = petaudio.make_torch_dataloader(tmp_path, batch_size=300)
    assert batch["kind"] == list(map(str, range(300)))


TIMES = [datetime.datetime(9999, 12, 31, 23, 59, 59, 999999), datetime.datetime(1600, 1, 2), None]


def assert_has_times(folder, out):
    (batch,) = petaudio.make_torch_dataloader(folder)
    assert list(batch["at"]) == TIMES
    assert [each["at"] for each in batch["nested"]] == TIMES
    assert [row["at"] for row in rows_of(convert(folder, out))] == TIMES
    assert [each.year for each in petaudio.open_dataset(folder).to_pandas()["at"][:2]] == [9999, 1600]
    (late,) = petaudio.make_torch_dataloader(folder, filters=[("at", ">", datetime.datetime(2300, 1, 1))])
    assert list(late["at"]) == TIMES[:1]


def test_int96_time_stamps_do_not_wrap(tmp_path):
    table = pa.table({"at": TIMES, "nested": [{"at": time} for time in TIMES]})
    pq.write_table(table, tmp_path / "a.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    assert_has_times(tmp_path / "a.parquet", tmp_path / "out")


def test_the_time_stamps_that_spark_writes_do_not_wrap(tmp_path, spark):
    values = ", ".join(f"(timestamp'{time}')" if time else "(null)" for time in TIMES)
    frame = spark.sql(f"select `at`, struct(`at`) as nested from values {values} as t(`at`)").coalesce(1)
    spark.conf.set("spark.sql.parquet.int96RebaseModeInWrite", "CORRECTED")
    frame.write.parquet(str(tmp_path / "in"))
    spark.conf.unset("spark.sql.parquet.int96RebaseModeInWrite")
    assert pq.read_metadata(next(tmp_path.glob("in/*.parquet"))).schema.column(0).physical_type == "INT96"
    assert_has_times(tmp_path / "in", tmp_path / "out")
