import pandas as pd
import pyarrow as pa
import pytest

import petaudio
from tests.support import assert_nsynth_batch, convert, rows_of, write_lines, write_noise

NAMES = ["plain", "with.wav", "C#4 soft", "F# 100%20.wav", "v1.2", "né [1]"]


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
    assert [row[f"audio_{name}"] for name in ("uri", "sample_rate", "channels", "frames")] == [str(clip), 8000, 2, 4000]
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
        ({"clip": ["a.wav"], "audio_frames": [1]}, {}, "'audio_frames'.*rename it"),
    ],
)
def test_an_unclear_audio_column_is_refused(tmp_path, columns, options, message):
    with pytest.raises(petaudio.PetaudioError, match=message):
        convert(pa.table(columns), tmp_path, **options)


def test_pandas_keeps_note_names_that_are_its_index(notes, tmp_path):
    frame = pd.read_json(notes, orient="index")
    dataset = convert(frame[["pitch", "velocity"]], tmp_path, audio_root=notes.parent)
    assert [row["note_str"] for row in rows_of(dataset)] == list(frame.index)
