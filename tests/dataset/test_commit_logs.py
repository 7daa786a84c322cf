import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import petaudio
from tests.support import convert, flat, numbered, upload


def write(path, content):
    """Write Parquet with a list of ids, or text."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, list):
        pq.write_table(pa.table({"id": content}), path)
    else:
        path.write_text(content)
    return path.name


def part(folder, job, row):
    return write(folder / f"part-{row:05}-tid-{job}-0a1b-{row}-1-c000.snappy.parquet", [row])


def commit(folder, job, added, removed=()):
    write(folder / f"_started_{job}", "")
    write(folder / f"_committed_{job}", json.dumps({"added": added, "removed": list(removed)}))


@pytest.fixture
def written(tmp_path):
    """What jobs on Databricks leave. The ids of the live rows are 1 to 4."""
    folder = tmp_path / "table"
    part(folder, 10, 1)  # Its markers have been cleared.
    replaced = [part(folder, 11, 90), write(folder / "part-00000-c000.parquet", [91])]
    commit(folder, 11, replaced[:1])
    commit(folder, 12, [part(folder, 12, 2), part(folder, 12, 3)], replaced)
    part(folder, 12, 92)  # A task's failed attempt.
    part(folder, 13, 93)  # A job that failed.
    write(folder / "_started_13", "")
    part(folder, 14, 94)  # A job that is committing.
    write(folder / "_started_14", "")
    write(folder / "_committed_14", "")
    write(folder / "_committed_vacuum77", json.dumps({"added": [], "removed": ["_started_9"]}))
    write(folder / "part-00004.parquet", [4])
    return folder


def ids_of(source, **options):
    return sorted(petaudio.open_dataset(source, **options).to_pandas()["id"])


def test_only_committed_rows_are_read_however_the_files_are_named(written, tmp_path):
    assert ids_of(written) == [1, 2, 3, 4]
    for source in (written, f"{written}/*.parquet", sorted(written.glob("*.parquet"))):
        assert sorted(flat(petaudio.make_torch_dataloader(source))) == [1, 2, 3, 4]
        assert sorted(convert(source, tmp_path / "out", overwrite=True).to_pandas()["id"]) == [1, 2, 3, 4]
    beside_a_dataset = [numbered(tmp_path / "other", 1), *written.glob("*.parquet")]
    assert sorted(flat(petaudio.make_torch_dataloader(beside_a_dataset))) == [0, 1, 2, 3, 4]
    with pytest.raises(petaudio.PetaudioError, match=r"never committed.*give its folder"):
        ids_of(next(written.glob("*-tid-13-*")))


def test_markers_are_honoured_in_a_store(written, s3):
    assert ids_of(upload(written, f"{s3[0]}/table", s3[1]), storage_options=s3[1]) == [1, 2, 3, 4]


def test_each_partition_has_its_own_markers(tmp_path):
    commit(tmp_path / "day=1", 7, [part(tmp_path / "day=1", 7, 1)])
    commit(tmp_path / "day=2", 7, [part(tmp_path / "day=2", 7, 2)])
    commit(tmp_path / "day=2", 8, [part(tmp_path / "day=2", 8, 3)], [part(tmp_path / "day=2", 7, 2)])
    assert ids_of(tmp_path) == [1, 3] and ids_of(tmp_path / "day=2") == [3]


@pytest.mark.parametrize("content", ["{", "[]", '{"added": 1, "removed": []}'])
def test_a_damaged_marker_is_refused(written, content):
    write(written / "_committed_12", content)
    with pytest.raises(petaudio.PetaudioError, match="_committed_12 is damaged"):
        ids_of(written)


@pytest.mark.parametrize(
    ("log", "message"),
    [
        ("metadata/00001-0a1b.metadata.json", r"Iceberg table .*/t,.*spark\.table"),
        ("metadata/v2.gz.metadata.json", "Iceberg table"),
        (".hoodie/hoodie.properties", r"Hudi table .*format\('hudi'\)\.load\('.*/t'\)"),
        ("_spark_metadata/0", r"streaming .*spark\.read\.parquet\('.*/t'\)"),
    ],
)
@pytest.mark.parametrize("given", ["", "t", "t/data", "t/data/day=1", "t/data/*/*.parquet", "t/data/day=1/a.parquet"])
def test_other_tables_are_refused_from_above_and_from_within(tmp_path, log, message, given):
    write(tmp_path / "in/t/data/day=1/a.parquet", [1])
    write(tmp_path / "in/t" / log, "{}")
    for use in (lambda source: convert(source, tmp_path / "out"), petaudio.make_torch_dataloader):
        with pytest.raises(petaudio.PetaudioError, match=message):
            use(f"{tmp_path}/in/{given}")


def test_a_corpus_with_folders_named_as_icebergs_is_no_table(tmp_path):
    write(tmp_path / "data/a.parquet", [1])
    write(tmp_path / "metadata/speakers.json", "{}")
    assert ids_of(tmp_path) == ids_of(tmp_path / "data") == [1]


def test_the_remedy_for_a_real_streaming_sink_gives_its_committed_rows(tmp_path, spark):
    write(tmp_path / "in/a.parquet", [1, 2])
    stream = spark.readStream.schema("id long").parquet(str(tmp_path / "in")).writeStream.trigger(availableNow=True)
    stream.start(
        sink := str(tmp_path / "sink"), "parquet", checkpointLocation=str(tmp_path / "state")
    ).awaitTermination()
    write(tmp_path / "sink/part-00000-failed.parquet", [90])
    with pytest.raises(petaudio.PetaudioError, match=r"spark\.read\.parquet"):
        convert(sink, tmp_path / "out")
    assert sorted(convert(spark.read.parquet(sink), tmp_path / "out", engine="spark").to_pandas()["id"]) == [1, 2]
