import datetime
import json
import sys

import deltalake
import pandas as pd
import pyarrow as pa
import pytest

import petaudio
from petaudio.cli.main import main
from petaudio.dataset import delta
from petaudio.storage.files import Storage
from tests.storage.servers import ForwardingProxy
from tests.support import convert, flat, loaded, upload, write_noise

DAY = datetime.date(2020, 1, 2)


@pytest.fixture
def table(tmp_path):
    """Version 0 has the ids 0 to 5, version 1 has lost 1, and version 2 has 6, with one more column."""
    rows = pa.table({"id": range(6), "lang": ["fr", "fr", "a b%/c", "a b%/c", None, "007"], "day": [DAY] * 6})
    deltalake.write_deltalake(folder := tmp_path / "my table", rows, partition_by=["lang", "day"])
    deltalake.DeltaTable(folder).delete("id = 1")
    more = pa.table({"id": [6], "lang": ["fr"], "day": [DAY], "note": ["new"]})
    deltalake.write_deltalake(folder, more, mode="append", schema_mode="merge")
    return folder


def commit(folder, *actions):
    number = len(list(folder.glob("_delta_log/*.json")))
    (folder / f"_delta_log/{number:020}.json").write_text("\n".join(map(json.dumps, actions)))


def first_action(folder, kind):
    lines = min(folder.glob("_delta_log/*.json")).read_text().splitlines()
    return next(action[kind] for action in map(json.loads, lines) if kind in action)


def with_feature(name):
    features = {"readerFeatures": [name], "writerFeatures": [name]}
    return {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features}}


def test_a_table_gives_its_live_rows_at_any_version(table, tmp_path, engine):
    dataset = petaudio.open_dataset(table)
    rows = dataset.to_pandas().sort_values("id")
    assert rows["id"].tolist() == [0, 2, 3, 4, 5, 6] and set(rows["day"]) == {DAY} and dataset.version == 2
    assert rows["lang"].fillna("-").tolist() == ["fr", "a b%/c", "a b%/c", "-", "007", "fr"]
    assert rows["note"].fillna("-").tolist() == [*"-----", "new"]
    assert sorted(flat(petaudio.make_torch_dataloader(table, filters=("lang", "==", "fr")))) == [0, 6]
    assert convert(table, tmp_path / "out", engine=engine).to_pandas().equals(dataset.to_pandas())
    first = petaudio.open_dataset(table, version=0)
    assert sorted(flat(petaudio.make_torch_dataloader(first))) == [*range(6)] and "note" not in first.schema.names
    assert main(["convert", str(table), str(tmp_path / "old"), "--dataset-version", "1", "--engine", "local"]) == 0
    assert len(petaudio.open_dataset(tmp_path / "old")) == 5
    with pytest.raises(petaudio.PetaudioError, match="at version 9"):
        petaudio.open_dataset(table, version=9)


def test_a_state_names_the_tables_version(table):
    state = petaudio.make_torch_dataloader(petaudio.open_dataset(table, version=0)).state_dict()
    with pytest.raises(petaudio.PetaudioError, match=r"open_dataset\(.*version=0\)"):
        petaudio.make_torch_dataloader(table).load_state_dict(state)


def test_audio_is_found_and_an_emptied_table_has_no_rows(tmp_path):
    deltalake.write_deltalake(folder := tmp_path / "t", pa.table({"path": [str(write_noise(tmp_path / "a.wav", 0.1))]}))
    assert loaded(folder)[0]["samples"].shape == (1600, 1)
    deltalake.DeltaTable(folder).delete()
    assert len(dataset := petaudio.open_dataset(folder)) == 0 and list(petaudio.make_torch_dataloader(dataset)) == []


def test_a_table_in_a_store_opens(table, s3):
    url = upload(table, f"{s3[0]}/t", s3[1])
    assert (
        petaudio.open_dataset(url, storage_options=s3[1]).to_pandas().equals(petaudio.open_dataset(table).to_pandas())
    )


def test_options_for_a_store_reach_the_reader_of_the_log_or_are_refused(s3, monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    synonyms = {"key": "aws_access_key_id", "secret": "password"}
    renamed = {synonyms.get(name, name): value for name, value in s3[1].items()} | {"verify": True}
    assert delta._options(s3[0], Storage(renamed)) == delta._options(s3[0], Storage(s3[1]))
    with pytest.raises(petaudio.PetaudioError, match="'requester_pays', which is not followed"):
        delta.describe(s3[0], None, Storage(s3[1] | {"requester_pays": True}))


def test_deletion_vectors_are_refused(tmp_path):
    deltalake.write_deltalake(tmp_path, pa.table({"id": range(40)}))
    added = first_action(tmp_path, "add")
    inline = "wi5b=000010000siXQKl0rr91000f55c8Xg0@@D72lkbi5=-{L"  # The Delta protocol's own example.
    vector = {"storageType": "i", "pathOrInlineDv": inline, "sizeInBytes": 40, "cardinality": 6}
    commit(tmp_path, with_feature("deletionVectors"))
    commit(
        tmp_path, {"remove": {"path": added["path"], "dataChange": True}}, {"add": added | {"deletionVector": vector}}
    )
    with pytest.raises(petaudio.PetaudioError, match=r"(deletion ?[vV]ectors).*spark\.table"):
        petaudio.open_dataset(tmp_path)


def test_column_mapping_is_refused(tmp_path):
    deltalake.write_deltalake(tmp_path, pa.table({"id": [1]}))
    metadata = first_action(tmp_path, "metaData")
    schema = json.loads(metadata["schemaString"])
    schema["fields"][0] |= {
        "name": "new",
        "metadata": {"delta.columnMapping.id": 1, "delta.columnMapping.physicalName": "id"},
    }
    metadata |= {"schemaString": json.dumps(schema), "configuration": {"delta.columnMapping.mode": "name"}}
    commit(tmp_path, {"protocol": {"minReaderVersion": 2, "minWriterVersion": 5}}, {"metaData": metadata})
    with pytest.raises(petaudio.PetaudioError, match=r"column mapping.*spark\.table"):
        petaudio.open_dataset(tmp_path)


@pytest.mark.parametrize("inside", ["lang=fr", "*/*/*.parquet"])
def test_files_inside_a_table_are_refused(table, tmp_path, inside):
    for use in (lambda source: convert(source, tmp_path / "out"), petaudio.make_torch_dataloader):
        with pytest.raises(petaudio.PetaudioError, match=r"lie inside the Delta table .*my table"):
            use(f"{table}/{inside}")


def test_a_table_is_never_written_to_and_needs_its_package(table, monkeypatch):
    with pytest.raises(petaudio.PetaudioError, match="only reads"):
        convert(pd.DataFrame({"id": [1]}), table, append=True)
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(petaudio.PetaudioError, match=r"\[delta\].*spark\.table"):
        petaudio.open_dataset(table)


@pytest.mark.parametrize("scheme", ["s3", "s3a", "s3n"])
def test_the_log_is_read_from_the_endpoint_and_region_of_the_environment(table, s3, monkeypatch, scheme):
    url = upload(table, f"{s3[0]}/t", s3[1]).replace("s3", scheme, 1)
    with ForwardingProxy(s3[1]["endpoint_url"]) as endpoint:
        monkeypatch.setenv("AWS_ENDPOINT_URL_S3", endpoint.url)
        monkeypatch.setenv("AWS_DEFAULT_REGION", "eu-west-3")
        assert delta._options(url, Storage())["aws_endpoint_url"] == endpoint.url  # Or it would ask AWS itself.
        assert len(petaudio.open_dataset(url)) == 6
    for_log = [headers for _, path, headers in endpoint.requests if path.endswith(".json")]
    assert for_log and all("/eu-west-3/s3/" in headers["Authorization"] for headers in for_log)


def test_the_log_is_read_in_the_region_that_was_found_for_its_bucket(monkeypatch):
    monkeypatch.setattr("petaudio.storage.filesystems._opened", {})
    monkeypatch.setattr("petaudio.storage.s3._region_of", lambda *_: "ap-south-1")
    assert delta._options("s3://bucket/t", Storage({"anon": True}))["aws_region"] == "ap-south-1"
