"""What a window keeps of the row that it was cut from, and cutting windows of rows that were converted before."""

import numpy as np
import pandas as pd
import pytest

import petaudio
from petaudio.clips.names import TRANSCRIPT_COLUMNS
from tests.support import convert, write_noise

FORMS = [{}, {"embed_audio": True}, {"transcode": {"sample_rate": 8000}}]


@pytest.fixture
def rows(tmp_path):
    return pd.DataFrame({"path": [str(write_noise(tmp_path / "a.wav", 10))], "text": "all of it", "duration": 10.0})


def cut(source, output, seconds, **options):
    return convert(source, output, windows={"seconds": seconds}, shuffle=False, **options)


@pytest.mark.parametrize("name", TRANSCRIPT_COLUMNS)
def test_a_window_has_its_recordings_transcript_and_duration_under_other_names(rows, tmp_path, name):
    windows = cut(rows.rename(columns={"text": name}), tmp_path / "out", 5)
    table = windows.to_pandas()
    assert table[[f"recording_{name}", "recording_duration"]].values.tolist() == [["all of it", 10.0]] * 2
    assert not {name, "duration"} & set(table.columns) and "text from" not in str(windows)
    with pytest.raises(petaudio.PetaudioError, match=r"needs .text."):
        petaudio.make_torch_dataloader(windows, petaudio.make_transform_spec("asr", labels=list("abc")))


@pytest.mark.parametrize("form", FORMS, ids=str)
def test_windows_start_where_they_do_in_the_recording_however_often_it_was_cut(rows, tmp_path, form):
    segments = convert(rows.assign(start=2.0, end=8.0), tmp_path / "segments", **form)
    for number, source in enumerate((segments, segments.to_pandas())):
        windows = cut(source, tmp_path / f"windows-{number}", 4)
        assert windows.to_pandas()["window_start_seconds"].tolist() == [2, 6]
    shorter = cut(windows, tmp_path / "shorter", 2).to_pandas()
    assert shorter["window_start_seconds"].tolist() == [2, 4, 6]
    speech = convert(shorter.assign(onset=0.5, offset=1.0), tmp_path / "speech")
    assert speech.to_pandas()["window_start_seconds"].tolist() == [2.5, 4.5, 6.5]


def test_a_windows_own_text_stays_until_the_window_is_cut_again(rows, tmp_path):
    labelled = cut(rows, tmp_path / "windows", 6).to_pandas().assign(text=["first", "second"])
    assert convert(labelled, tmp_path / "plain").to_pandas()["text"].tolist() == ["first", "second"]
    assert cut(labelled, tmp_path / "same", 6).to_pandas()["text"].tolist() == ["first", "second"]
    shorter = cut(labelled, tmp_path / "shorter", 4).to_pandas()
    assert "text" not in shorter and shorter["segment_text"].tolist() == ["first", "first", "second"]
    more = pd.concat([labelled, rows.assign(text="another")])
    joined = cut(more, tmp_path / "joined", 6).to_pandas()
    assert joined["text"].fillna("").tolist() == ["first", "second", "", ""]
    assert joined["recording_text"].tolist() == ["all of it"] * 2 + ["another"] * 2


def test_windows_of_format_1_lose_their_recordings_text_unless_it_has_been_replaced(rows, tmp_path):
    table = cut(rows, tmp_path / "windows", 5).to_pandas().drop(columns="audio_provenance")
    table = table.rename(columns={"recording_text": "text", "recording_duration": "duration"})
    assert not {"text", "duration"} & set(convert(table, tmp_path / "kept").schema.names)
    replaced = convert(table.assign(text=["one", "two"], duration=5.0), tmp_path / "replaced").to_pandas()
    assert replaced[["text", "duration"]].values.tolist() == [["one", 5.0], ["two", 5.0]]


def test_the_bounds_of_a_segment_cannot_be_edited_in_its_windows(rows, tmp_path):
    windows = cut(rows.assign(start=2.0, end=8.0), tmp_path / "windows", 3).to_pandas()
    with pytest.raises(petaudio.PetaudioError, match=r"start=3\.0, which its clip of 3\.00 s was not cut by"):
        convert(windows.assign(start=3.0), tmp_path / "edited")


@pytest.mark.parametrize("transcode", [{"sample_rate": 16000, "format": "opus"}, {"channels": 1}], ids=str)
def test_the_same_settings_again_neither_cut_nor_encode_a_window_twice(tmp_path, transcode):
    source = write_noise(tmp_path / "a.wav", 2, 22050, channels=2)
    options = {"windows": {"seconds": 0.55, "hop_seconds": 0.25}, "transcode": transcode, "shuffle": False}
    before = convert(source, tmp_path / "out", **options).to_pandas()
    for number, given in enumerate((options, {"shuffle": False})):
        after = convert(tmp_path / "out", tmp_path / "out", overwrite=True, **given).to_pandas()
        for name in ("audio_encoded", "window_start_seconds"):
            assert np.array_equal(after[name], before[name]), (number, name)


@pytest.mark.parametrize("value", [1.5, "early"])
def test_a_users_own_window_start_survives_where_no_windows_are_cut(rows, tmp_path, value):
    first = convert(rows.drop(columns="duration").assign(window_start_seconds=value), tmp_path / "first")
    again = convert(first.to_pandas(), tmp_path / "again").to_pandas()
    assert again[["window_start_seconds", "text"]].values.tolist() == [[value, "all of it"]]
