"""An append leaves out, and counts, the rows that the dataset has."""

import shutil

import pandas as pd
import pyarrow as pa
import pytest

import petaudio
from petaudio.conversion.run import Run
from petaudio.storage.files import Storage
from tests.support import convert, write_lines, write_noise

FORMS = {
    "linked": {},
    "embedded": {"embed_audio": True},
    "opus": {"transcode": {"format": "opus", "sample_rate": 16000}},
    "windows": {"windows": {"seconds": 0.05}},
}


def clips(folder, numbers):
    files = [str(write_noise(folder / f"{n}.wav", 0.1, seed=n)) for n in numbers]
    return pd.DataFrame({"uid": numbers, "path": files, "speaker": "a"})


def uids(dataset):
    return sorted(dataset.to_pandas(["uid"])["uid"])


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.spark_once
def test_an_overlapping_delivery_adds_only_its_new_rows(tmp_path, form, engine):
    rows, each = clips(tmp_path, range(12)), 2 if form == "windows" else 1
    convert(rows[:8], tmp_path / "out", **FORMS[form])
    grown = convert(rows[3:], tmp_path / "out", append=True, engine=engine)
    assert uids(grown) == sorted([*range(12)] * each)
    assert f"{5 * each} rows were left out" in str(grown)


@pytest.mark.parametrize("form", ["linked", "embedded"])
def test_a_row_is_known_after_a_rewrite_and_from_another_folder(tmp_path, form):
    rows = clips(tmp_path / "in", range(6))
    first = convert(rows, tmp_path / "out", **FORMS[form])
    convert(first.to_pandas().assign(score=0.5), tmp_path / "out", overwrite=True)
    shutil.copytree(tmp_path / "in", tmp_path / "again")
    moved = rows.assign(path=rows["path"].str.replace("/in/", "/again/"), uid=rows["uid"] * 1.0)
    with pytest.warns(petaudio.PetaudioWarning, match="has all 6 of these rows"):
        assert convert(moved, tmp_path / "out", append=True).version == 2


@pytest.mark.parametrize("form", ["linked", "embedded"])
def test_other_audio_under_the_same_name_and_another_caption_are_new_rows(tmp_path, form):
    rows = clips(tmp_path / "monday", [0])
    convert(rows, tmp_path / "out", **FORMS[form])
    other = rows.assign(path=str(write_noise(tmp_path / "tuesday/0.wav", 0.1, seed=9)))
    assert len(convert(pd.concat([rows, other, rows.assign(speaker="b")]), tmp_path / "out", append=True)) == 3


def test_a_known_row_that_brings_a_new_column_is_refused(tmp_path):
    convert(pa.table({"id": [0, 1]}), tmp_path)
    with pytest.raises(petaudio.PetaudioError, match=r"row 1 is in the dataset already.*'score'.*update"):
        convert(pa.table({"id": [2, 1], "score": [0.5, 0.25]}), tmp_path, append=True)
    assert len(convert(pa.table({"id": [2, 1], "score": [0.5, None]}), tmp_path, append=True)) == 3


@pytest.mark.parametrize(("theirs", "lands"), [([5, 6], True), ([2, 6], False)])
def test_appends_at_one_time_both_land_unless_they_overlap(tmp_path, monkeypatch, theirs, lands):
    convert(pa.table({"id": [0]}), tmp_path)
    earlier, announce = Run.begin(str(tmp_path), Storage()), Run.announce_commit

    def after_the_earlier_run(run):
        monkeypatch.undo()
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Run, "begin", lambda *_: earlier)
            convert(pa.table({"id": theirs}), tmp_path, append=True)
        announce(run)

    monkeypatch.setattr(Run, "announce_commit", after_the_earlier_run)
    if not lands:
        with pytest.raises(petaudio.PetaudioError, match="run this again"):
            convert(pa.table({"id": [1, 2]}), tmp_path, append=True)
    ids = convert(pa.table({"id": [1, 2]}), tmp_path, append=True).to_pandas()["id"]
    assert sorted(ids) == sorted({0, 1, 2, *theirs})


@pytest.mark.parametrize("through_pandas", [False, True])
@pytest.mark.parametrize("form", FORMS)
def test_a_corrected_row_is_known_however_its_audio_is_stored_later(tmp_path, form, through_pandas):
    rows = clips(tmp_path, range(4)).assign(text="wrong")
    corrected = convert(rows, tmp_path / "out").update(pa.table({"uid": [1], "text": ["right"]}), "uid", engine="local")
    again = convert(
        corrected.to_pandas() if through_pandas else corrected, corrected.url, overwrite=True, **FORMS[form]
    )
    with pytest.warns(petaudio.PetaudioWarning, match=f"has all {len(again)} of these rows"):
        convert(rows, corrected.url, append=True)


def test_a_segment_is_known_in_a_copy_that_has_lost_its_transcoding(tmp_path):
    rows = clips(tmp_path, range(4)).assign(start=0.02, end=0.07)
    copy = convert(convert(rows, tmp_path / "out", transcode={"sample_rate": 8000}), tmp_path / "copy")
    assert uids(convert(clips(tmp_path, range(5)).assign(start=0.02, end=0.07), copy.url, append=True)) == [*range(5)]


def test_another_channel_processed_samples_and_further_windows_are_new_rows(tmp_path):
    rows = pd.DataFrame({"path": [str(write_noise(tmp_path / "call.wav", 0.2, channels=2))]})
    convert(rows, tmp_path / "out", transcode={"channels": 0})
    both = convert(rows, tmp_path / "out", append=True, transcode={"channels": 1})
    louder = petaudio.make_transform_spec([petaudio.steps.LoadAudio(), petaudio.steps.Normalize(method="peak")])
    plain = convert(rows, tmp_path / "plain", embed_audio=True)
    assert len(both) == len(convert(petaudio.apply(plain.to_pandas(), louder), plain.url, append=True)) == 2
    windows = convert(rows, tmp_path / "windows", windows={"seconds": 0.05}).to_pandas()
    convert(windows[:2], tmp_path / "grown")
    assert len(convert(windows[1:], tmp_path / "grown", append=True)) == 4


def test_a_delivery_that_is_named_for_a_split_is_kept_apart(tmp_path):
    train, dev, test, more = (
        write_lines(tmp_path / f"{name}.json", [{"id": number}])
        for number, name in enumerate(["train", "dev", "test", "tuesday"])
    )
    convert(train, tmp_path / "alone")
    convert(more, tmp_path / "alone", append=True)
    with pytest.raises(petaudio.PetaudioError, match=r"named for the split 'test'.*made from 'train'"):
        convert(test, tmp_path / "alone", append=True)
    convert([train, dev], tmp_path / "both")
    assert list(convert(test, tmp_path / "both", append=True).split()) == ["dev", "test", "train"]
