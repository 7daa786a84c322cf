"""No part of a held-out recording reaches training, whatever form the corpus has or takes later."""

import shutil

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import petaudio
from petaudio import steps
from tests.support import REPOSITORY, convert, wav_bytes, write_lines, write_noise, write_tar

FRACTIONS = {"train": 0.6, "test": 0.4}
RECORDINGS = 24
WINDOWS = {"seconds": 0.2, "hop_seconds": 0.1}
STORAGE = [{}, {"embed_audio": True}, {"transcode": {"sample_rate": 8000, "format": "flac"}}]


def recordings(folder, numbers=range(RECORDINGS)):
    paths = [str(write_noise(folder / f"{n}.wav", 0.5, seed=n)) for n in numbers]
    return pd.DataFrame({"path": paths, "recording": numbers})


def segments(rows):
    return pd.concat([rows.assign(offset=start, duration=0.1) for start in (0.0, 0.1, 0.3)], ignore_index=True)


def held_out(dataset, column="recording", **options):
    """The recordings on the test side, of which none may be on the other."""
    train, test = (set(side.to_pandas([column])[column]) for side in dataset.split(FRACTIONS, **options).values())
    assert train and test and not train & test
    return test


@pytest.mark.parametrize("stored", STORAGE)
def test_windows_segments_and_captions_go_where_their_recording_goes(tmp_path, stored):
    rows = recordings(tmp_path / "in")
    captions = pd.concat([rows.assign(caption=text) for text in ("a dog", "it barks")], ignore_index=True)
    whole = held_out(convert(rows, tmp_path / "whole"))
    for name, dataset in {
        "windows": convert(rows, tmp_path / "windows", windows=WINDOWS, **stored),
        "segments": convert(segments(rows), tmp_path / "segments", **stored),
        "captions": convert(captions, tmp_path / "captions", **stored),
    }.items():
        assert held_out(dataset) == whole, name
        assert len(held_out(dataset, stable=False)) == 10, name


def test_a_side_survives_moving_renaming_and_packing_into_shards(tmp_path):
    rows = recordings(tmp_path / "in")
    expected = held_out(convert(rows, tmp_path / "loose"))
    members = {f"k{n}.{kind}": value for n in range(RECORDINGS) for kind, value in
               (("wav", wav_bytes(0.5, seed=n)), ("json", {"recording": n}))}  # fmt: skip
    assert held_out(convert(write_tar(tmp_path / "0.tar", members), tmp_path / "shards")) == expected
    rows["path"] = [shutil.move(path, f"{tmp_path}/other{n}.wav") for n, path in enumerate(rows["path"])]
    assert held_out(convert(rows[::-1], tmp_path / "moved")) == expected


@pytest.mark.parametrize("stored", STORAGE)
def test_a_side_survives_appends_and_converting_again(tmp_path, stored):
    rows = recordings(tmp_path / "in")
    expected = held_out(convert(rows, tmp_path / "whole"))
    parts = segments(rows)
    assert held_out(convert(parts[:12], tmp_path / "out", **stored)) == expected & set(range(12))
    dataset = convert(parts[12:], tmp_path / "out", append=True)
    assert held_out(dataset) == expected
    assert held_out(convert(dataset, tmp_path / "opus", transcode={"sample_rate": 16000, "format": "opus"})) == expected
    assert held_out(convert(dataset, tmp_path / "cut", windows={"seconds": 0.05})) == expected
    edited = dataset.to_pandas()[1:].assign(text="corrected")
    assert held_out(convert(edited, tmp_path / "out", overwrite=True)) == expected


@pytest.mark.parametrize("stored", STORAGE[:2])
def test_a_side_survives_edits(tmp_path, stored):
    dataset = convert(segments(recordings(tmp_path / "in")), tmp_path / "out", **stored)
    expected = held_out(dataset)
    dataset = dataset.update(pd.DataFrame({"row_index": range(30), "score": 0.5}), on="row_index", engine="local")
    dataset = dataset.delete([("recording", "<", 5)], engine="local")
    assert held_out(dataset) == held_out(dataset.compact(engine="local")) == expected - set(range(5))


@pytest.mark.parametrize("name", ["windows", "embedded_windows", "segments", "flac"])
def test_format_1_keeps_its_sides_through_an_edit_and_converting_again(tmp_path, name):
    folder = shutil.copytree(REPOSITORY / "tests/released/fixtures_1_features", tmp_path / "moved")
    expected = held_out(petaudio.open_dataset(folder / "wav"), column="id")
    dataset = petaudio.open_dataset(folder / name)
    expected &= set(dataset.to_pandas(["id"])["id"])  # One clip is too short for a window.
    assert held_out(dataset, column="id") == expected
    assert held_out(convert(dataset, tmp_path / "again", embed_audio=True), column="id") == expected
    updated = dataset.update(pd.DataFrame({"row_index": [0], "label": "c"}), on="row_index", engine="local")
    assert held_out(updated, column="id") == expected
    assert held_out(convert(updated, tmp_path / "later", embed_audio=True), column="id") == expected


def test_a_side_survives_a_trip_through_spark(tmp_path, spark):
    dataset = convert(recordings(tmp_path / "in"), tmp_path / "out", windows=WINDOWS, embed_audio=True, engine="spark")
    again = convert(dataset.to_spark().where("window_start_seconds > 0"), tmp_path / "again", engine="spark")
    assert held_out(dataset) == held_out(again) == held_out(convert(recordings(tmp_path / "in"), tmp_path / "local"))


def test_a_list_of_datasets_is_split_as_each_is(tmp_path):
    rows = segments(recordings(tmp_path / "in"))
    both = [convert(rows[:30], tmp_path / "a"), convert(rows[30:], tmp_path / "b")]
    assert held_out(petaudio.open_dataset(both)) == held_out(both[0])


def test_stored_features_of_windows_go_where_their_recording_goes(tmp_path):
    windows = convert(recordings(tmp_path / "in"), tmp_path / "windows", windows=WINDOWS)
    spec = petaudio.make_transform_spec(
        [steps.LoadAudio(), steps.LogMel()], keep=["recording"], removed_fields=["audio"]
    )
    assert held_out(convert(petaudio.apply(windows.to_pandas(), spec), tmp_path / "features")) == held_out(windows)


def test_a_split_opens_no_audio(tmp_path):
    rows = recordings(tmp_path / "in")
    loose, embedded = convert(rows, tmp_path / "loose"), convert(rows, tmp_path / "embedded", embed_audio=True)
    for path in [*tmp_path.rglob("*.wav"), *tmp_path.rglob("*.tar")]:
        path.unlink()
    assert held_out(loose) == held_out(embedded)


CLIPS = [wav_bytes(0.01, seed=n) for n in range(RECORDINGS)]


@pytest.mark.parametrize(
    ("name", "audio"),
    [("audio_filepath", lambda n: f"{n}.wav"), ("clip", lambda n: f"a/{n}.flac"), ("wav", lambda n: f"bare{n}"),
     ("audio", lambda n: CLIPS[n]), ("audio", lambda n: {"bytes": CLIPS[n], "path": f"{n}.wav"}),
     ("audio", lambda n: {"bytes": CLIPS[n], "path": f"{n}.wav" if n % 2 else None}),
     ("audio", lambda n: {"array": [0.0, n / 100], "sampling_rate": 8000})],
)  # fmt: skip
def test_plain_parquet_goes_by_the_column_that_names_or_holds_its_audio(tmp_path, name, audio):
    for start in range(3):
        rows = [{name: audio(n), "recording": n, "offset": start} for n in range(RECORDINGS)]
        pq.write_table(pa.Table.from_pylist(rows), tmp_path / f"{start}.parquet")
    dataset = petaudio.open_dataset(tmp_path)
    assert held_out(dataset) == held_out(petaudio.open_dataset(tmp_path / "1.parquet"))
    held_out(dataset.split(FRACTIONS)["train"])


@pytest.mark.parametrize(
    ("row", "message"),
    [({"noisy": "a.wav", "clean": "b.wav"}, "several columns"), ({"window_start_seconds": 0.0}, "are windows")],
)
def test_rows_whose_recordings_are_unclear_need_a_column(tmp_path, row, message):
    pd.DataFrame([row | {"recording": n} for n in range(RECORDINGS)]).to_parquet(tmp_path / "rows.parquet")
    with pytest.raises(petaudio.PetaudioError, match=f"{message}.*give by="):
        petaudio.open_dataset(tmp_path).split(FRACTIONS)
    held_out(petaudio.open_dataset(tmp_path), by="recording")


def test_one_recording_cannot_be_on_two_sides(tmp_path):
    path = write_noise(tmp_path / "long.wav", 2)
    manifest = write_lines(
        tmp_path / "m.json", [{"audio_filepath": str(path), "offset": n / 10, "duration": 0.1} for n in range(20)]
    )
    dataset = convert(manifest, tmp_path / "out")
    for stable in (True, False):
        with pytest.raises(petaudio.PetaudioError, match=r"too few for 2 splits.*by='row_index'"):
            dataset.split(FRACTIONS, stable=stable)
    assert len(dataset.split(FRACTIONS, by="row_index", stable=False)["test"]) == 8
