"""A dataset of format 1 that is appended to, or edited, keeps its rows, its versions and the states saved on them."""

import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import petaudio
from petaudio.cli.main import main
from tests.released import features_1
from tests.released.features_1 import ROWS
from tests.released.test_features_1 import FOLDER, RECORDS
from tests.support import convert, ids, loaded, write_lines

WITH_AUDIO = ["wav", "flac", "opus", "grown", "windows", "embedded_windows", "pairs", "embedded_pairs", "segments"]


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(FOLDER, tmp_path / "copy")


def append(folder, name):
    row = {"audio_filepath": "audio/1.wav", "id": ROWS, "label": "a"}
    row |= (
        {"onset": 10, "until": 110} if name == "segments" else {"clean": "audio/1-clean.wav"} if "pairs" in name else {}
    )
    return convert(write_lines(folder / "more.json", [row]), folder / name, append=True)


def update(folder, name):
    return petaudio.open_dataset(folder / name).update(pa.table({"id": [3], "label": ["c"]}), on="id", engine="local")


def in_order(dataset):
    return [(row["id"], row["samples"].tolist()) for row in loaded(dataset)]


@pytest.mark.parametrize("change", [append, update])
@pytest.mark.parametrize("name", WITH_AUDIO)
def test_the_first_change_keeps_every_row_in_order_and_every_version(folder, name, change):
    old = petaudio.open_dataset(folder / name)
    before, rejects = in_order(old), old.rejects()
    new = change(folder, name)
    assert in_order(new)[: len(before)] == before and new.rejects().equals(rejects)
    assert sum(pq.read_metadata(path).num_rows for path in (folder / name).rglob("*.parquet")) == len(new)
    again = petaudio.open_dataset(folder / name, version=old.version)
    assert again.fingerprint == old.fingerprint and in_order(again) == in_order(old) == before
    assert main(["verify", new.url, "--audio"]) == 0
    compacted = new.compact(engine="local")
    assert in_order(compacted)[: len(before)] == before and compacted.rejects().equals(rejects)


@pytest.mark.parametrize("change", [append, update])
def test_states_go_on_at_their_versions_after_a_change(folder, change):
    change(folder, "grown")
    assert [petaudio.open_dataset(folder / "grown", version=n).fingerprint for n in (1, 2)] == RECORDS["fingerprints"]
    record = RECORDS["first_version"]
    assert features_1.two_epochs(folder, "first_version", record["state"]) == record["batches"]


def test_a_running_loader_goes_on_through_a_migration(folder):
    loader = petaudio.make_torch_dataloader(
        folder / "wav", petaudio.TransformSpec(selected_fields=["id"]), batch_size=1
    )
    before = ids(loader)
    append(folder, "wav")
    assert np.array_equal(ids(loader), before)
