import pandas as pd
import pyarrow as pa
import pytest

import petaudio
from tests.support import assert_nsynth_batch, convert, rows_of, write_lines, write_noise

NAMES = ["plain", "with.wav", "C#4 soft", "F# 100%20.wav", "v1.2", "né [1]"]


@pytest.mark.spark_once
def test_note_names_come_with_or_without_extension_and_with_any_character(tmp_path, engine):
    root = tmp_path / "my notes #1"
    for seed, name in enumerate(NAMES):
        write_noise(root / "audio" / f"{name.removesuffix('.wav')}.wav", 0.5, seed=seed)
    source = write_lines(root / "in.json", [{"note_str": name, "pitch": 60, "velocity": 90} for name in NAMES])
    spec = petaudio.make_transform_spec("nsynth")
    (batch,) = petaudio.make_torch_dataloader(convert(source, root / "out", spec, engine=engine).url, spec)
    assert batch["note_str"] == NAMES
    assert_nsynth_batch(batch, root / "audio")


def test_a_column_is_audio_only_if_its_values_say_so(tmp_path):
    clip = write_noise(tmp_path / "a.flac", 0.5, 8000, 2)
    (row,) = rows_of(convert(pa.table({"path": ["main.py"], "clip": [str(clip)]}), tmp_path / "a"))
    assert [row[f"audio_{name}"] for name in ("uri", "rate_hz", "channels", "frames")] == [str(clip), 8000, 2, 4000]
    assert convert(pa.table({"path": ["main.py"]}), tmp_path / "b").schema.names == ["path"]


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        (
            {"noisy": ["a.wav"], "clean": ["b.wav"]},
            {},
            "noisy, clean all name audio files; choose one with audio_column",
        ),
        ({"clip": ["a"]}, {"audio_column": "clips"}, "did you mean 'clip'"),
        ({"clip": ["a.wav"], "audio_frames": [1], "source_audio_frames": [1]}, {}, "'audio_frames'.*rename it"),
    ],
)
def test_an_unclear_audio_column_is_refused(tmp_path, columns, options, message):
    with pytest.raises(petaudio.PetaudioError, match=message):
        convert(pa.table(columns), tmp_path, **options)


def test_pandas_keeps_note_names_that_are_its_index(notes, tmp_path):
    frame = pd.read_json(notes, orient="index")
    dataset = convert(frame[["pitch", "velocity"]], tmp_path, audio_root=notes.parent)
    assert [row["note_str"] for row in rows_of(dataset)] == list(frame.index)


def test_each_source_file_has_its_audio_beside_it(tmp_path):
    for name in ("s1", "s2"):
        write_lines(write_noise(tmp_path / name / "1.wav", 0.1).with_name("in.json"), [{"clip": "1.wav"}])
    rows = rows_of(convert(f"{tmp_path}/s*/in.json", tmp_path / "out"))
    assert [row["audio_uri"] for row in rows] == [f"{tmp_path}/{name}/1.wav" for name in ("s1", "s2")]


def test_an_unreachable_url_or_a_nan_costs_only_its_row(tmp_path):
    write_noise(tmp_path / "a.wav", 0.1)
    table = pa.table({"note_str": ["a", "nope://a.wav", "a"], "pitch": [1, 1, float("nan")], "velocity": [1] * 3})
    dataset = convert(table, tmp_path / "out", petaudio.make_transform_spec("nsynth"), audio_root=tmp_path)
    assert len(dataset) == 1 and list(dataset.rejects()["kind"]) == ["missing audio", "missing value"]


@pytest.mark.parametrize("values", [pd.cut([1, 5], 2), [{}, {}], [2**70, 1], [1, "a"]], ids=str)
def test_a_pandas_column_that_cannot_be_stored_is_named(tmp_path, values):
    with pytest.raises(petaudio.PetaudioError, match="column 'odd' cannot be stored"):
        convert(pd.DataFrame({"id": [1, 2], "odd": values}), tmp_path)
