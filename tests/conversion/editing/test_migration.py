"""Edits of datasets in format 1.

`format_1/` has two that were written in that format from the talks `<id>.wav`, each with a `text` and a `duration`, and
cut into two windows. Version 1 has the ids 0 to 2, and version 2 has 3 and 4 too. Embedded rows were shuffled.
"""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import petaudio
from petaudio.dataset.dataset import stored_of
from petaudio.inspection.verification.verify import verify
from tests.conversion.editing.support import column, contents
from tests.released.features_1 import samples

RELEASED = Path(__file__).parents[2] / "released/fixtures_1_features"
NAMES = sorted(each.parent.name for each in RELEASED.glob("*/_petaudio"))


def copy_of(folder, name, tmp_path):
    shutil.copytree(RELEASED / "audio", tmp_path / "audio")
    return petaudio.open_dataset(shutil.copytree(folder / name, tmp_path / name))


def rows_of(dataset, names=None):
    rows = [dataset[number] for number in range(len(dataset))]
    return [{name: np.asarray(row[name]).tolist() for name in names or row} for row in rows]


@pytest.mark.parametrize("edit", ["update", "delete", "restore", "compact"])
@pytest.mark.parametrize("name", NAMES)
def test_an_edit_keeps_the_rows_of_format_1_and_their_order(tmp_path, name, edit):
    before = copy_of(RELEASED, name, tmp_path)
    rows, fingerprint = rows_of(before), before.fingerprint
    arguments = {"update": [pd.DataFrame({"id": [3], "n": 1}), "id"], "delete": [("id", "=", 3)], "compact": []}
    after = getattr(before, edit)(*arguments.get(edit, [before.version]), engine="local")
    assert rows_of(after, rows[0]) == [row for row in rows if edit != "delete" or row["id"] != 3]
    assert stored_of(after).index.format_version == 2 and not verify(stored_of(after), None).problems
    for path in (tmp_path / name).glob("*.parquet"):
        assert "audio_encoded" not in pq.read_schema(path).names
    if edit != "compact":
        past = petaudio.open_dataset(tmp_path / name, version=before.version)
        assert (rows_of(past), past.fingerprint) == (rows, fingerprint)


@pytest.mark.spark_once
def test_audio_that_was_embedded_is_erased_too(tmp_path, engine):
    dataset = copy_of(RELEASED, "wav", tmp_path).delete(("id", "=", 3), engine=engine).compact(engine=engine)
    left = b"".join(contents(tmp_path / "wav").values())
    assert [row for row in range(8) if samples(row)[:100].tobytes() not in left] == [3] and len(dataset) == 7


def test_rows_keep_their_side_of_a_split_when_they_are_migrated(tmp_path):
    before = copy_of(RELEASED, "embedded_windows", tmp_path)
    sides = [column(before.split({"a": 0.5, "b": 0.5})["a"], "id")]
    sides.append(column(before.compact(engine="local").split({"a": 0.5, "b": 0.5})["a"], "id"))
    assert sides[0] == sides[1]


@pytest.mark.parametrize("name", ["windows", "embedded_windows"])
def test_windows_give_up_the_text_and_duration_of_their_recording(tmp_path, name):
    before = copy_of(Path(__file__).with_name("format_1"), name, tmp_path)
    old = before.to_pandas()
    after = before.update(pd.DataFrame({"row_index": [1], "text": "a window's"}), on="row_index", engine="local")
    new = after.to_pandas()
    assert new.recording_text.tolist() == old.text.tolist() and "duration" not in new
    assert new.text.dropna().to_dict() == {1: "a window's"}
    first = after.restore(1, engine="local").to_pandas()
    assert first.recording_text.tolist() == old.text[:6].tolist() and "text" not in first


def test_a_delete_names_the_columns_that_the_dataset_was_opened_with(tmp_path):
    before = copy_of(Path(__file__).with_name("format_1"), "embedded_windows", tmp_path)
    assert sorted(column(before.delete(("text", "!=", "talk 4"), engine="local"), "id")) == [4, 4]


def test_clips_that_were_shuffled_together_are_known_as_such(tmp_path):
    after = copy_of(Path(__file__).with_name("format_1"), "embedded_windows", tmp_path).compact(engine="local")
    shuffles = [tar.shuffle for tar in stored_of(after).index.tars]
    assert len(set(shuffles) - {""}) == len(shuffles) == 2


@pytest.mark.parametrize("name", ["wav", "embedded_pairs"])
def test_the_result_of_apply_updates_a_dataset_that_has_no_recording_ids(tmp_path, name):
    before = copy_of(RELEASED, name, tmp_path)
    steps = [petaudio.steps.LoadAudio(), petaudio.steps.Measure()]
    measured = petaudio.apply(before.to_pandas(), petaudio.make_transform_spec(steps, removed_fields=["audio"]))
    after = before.update(measured, on="id", engine="local")
    assert column(after, "peak_db") == measured.peak_db.tolist() and "audio_recording_id" not in after.schema.names
