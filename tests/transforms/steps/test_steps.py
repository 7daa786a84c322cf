import json
import pickle

import librosa
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile
import torch

import petaudio
from petaudio import make_torch_dataloader, make_transform_spec
from petaudio.steps import CropOrPad, Filter, LoadAudio, Map, Resample, Spectrogram, SynthesizeNote
from tests.support import assert_as_librosa, assert_nsynth_batch, convert, numbered, write_noise

FIELDS = ["spectrogram", "phase", "synth_spectrogram", "synth_phase", "note_str", "pitch", "velocity"]


@pytest.fixture
def mixed(tmp_path):
    """Clips of other rates, lengths and channel counts than NSynth's."""
    clips = {"short": (1, 16000, 1), "long": (6, 44100, 2), "low": (4, 8000, 1), "empty": (0, 16000, 1)}
    for name, (seconds, rate, channels) in clips.items():
        write_noise(tmp_path / f"{name}.wav", seconds, rate, channels)
    table = pa.table({"note_str": list(clips), "pitch": pa.array([40, 50, 60, 70], pa.int32()), "velocity": [99.0] * 4})
    return convert(table, tmp_path / "out", audio_root=tmp_path)


def test_the_nsynth_recipe_gives_its_fields_in_order(note_dataset, notes):
    batch = next(iter(make_torch_dataloader(note_dataset, make_transform_spec("nsynth"), batch_size=9)))
    assert list(batch) == FIELDS
    for name in FIELDS[:4]:
        assert (batch[name].shape, batch[name].dtype, batch[name].is_contiguous()) == (
            (9, 513, 251),
            torch.float32,
            True,
        )
    assert_nsynth_batch(batch, notes.parent / "audio")


def test_the_recipe_resamples_mixes_crops_and_pads(mixed, tmp_path):
    (batch,) = make_torch_dataloader(mixed, make_transform_spec("nsynth"))
    assert batch["pitch"].dtype == batch["velocity"].dtype == torch.int64
    assert_nsynth_batch(batch, tmp_path)


def test_a_rows_values_do_not_depend_on_its_batch(note_dataset):
    spec = make_transform_spec("nsynth", seconds=0.5)
    (together,) = make_torch_dataloader(note_dataset, spec, batch_size=40)
    alone = list(make_torch_dataloader(note_dataset, spec, batch_size=1))
    for name in FIELDS[:4]:
        assert torch.equal(together[name], torch.cat([batch[name] for batch in alone]))


def test_overrides_keep_and_removed_fields(note_dataset, notes):
    options = {"sample_rate": 8000, "seconds": 1, "n_fft": 400, "hop_length": 160}
    spec = make_transform_spec("nsynth", keep=["qualities", "qualities_str"], removed_fields=["synth_phase"], **options)
    (batch,) = make_torch_dataloader(note_dataset, spec, batch_size=40)
    records = list(json.loads(notes.read_text()).values())
    assert list(batch) == [*FIELDS[:3], *FIELDS[4:], "qualities", "qualities_str"]
    assert batch["qualities"].tolist() == [record["qualities"] for record in records]
    assert batch["qualities_str"] == [record["qualities_str"] for record in records]
    audio = librosa.load(notes.parent / "audio" / f"{batch['note_str'][0]}.wav", sr=8000)[0][:8000]
    assert_as_librosa(batch["spectrogram"][0], batch["phase"][0], audio, n_fft=400, hop_length=160)


def test_steps_of_varying_length_give_lists_and_channels_can_be_kept(mixed, tmp_path):
    steps = [LoadAudio(channels="keep"), Resample(16000), Spectrogram(n_fft=512, hop_length=128)]
    (batch,) = make_torch_dataloader(mixed, make_transform_spec(steps, keep=[]))
    assert list(batch) == ["audio", "spectrogram", "phase"]
    assert [tuple(audio.shape) for audio in batch["audio"]] == [(1, 16000), (2, 96000), (1, 64000), (1, 0)]
    stereo = librosa.load(tmp_path / "long.wav", sr=16000, mono=False)[0]
    assert_as_librosa(batch["spectrogram"][1][1], batch["phase"][1][1], stereo[1], n_fft=512, hop_length=128)


def test_a_random_crop_depends_on_seed_epoch_and_row_alone(note_dataset, notes):
    spec = make_transform_spec([LoadAudio(), CropOrPad(100, random=True)], keep=["note_str"])

    def crops(epoch=0, **options):
        loader = make_torch_dataloader(note_dataset, spec, **options)
        loader.set_epoch(epoch)
        return {
            name: crop.tolist()
            for batch in loader
            for name, crop in zip(batch["note_str"], batch["audio"], strict=True)
        }

    first = crops(batch_size=40, workers_count=1)
    assert first == crops(batch_size=3, workers_count=3, shuffle=True)
    assert first != crops(epoch=1) and first != crops(seed=1)
    name, crop = next(iter(first.items()))
    whole = soundfile.read(notes.parent / "audio" / f"{name}.wav", dtype="float32")[0]
    assert (np.lib.stride_tricks.sliding_window_view(whole, 100) == crop).all(axis=1).any()


def test_functions_can_stand_before_and_after_a_recipe(note_dataset):
    def swap(row):
        return {"spectrogram": row["phase"], "phase": row["spectrogram"], "peak": float(abs(row["audio"]).max())}

    (plain,) = make_torch_dataloader(note_dataset, make_transform_spec("nsynth", seconds=0.5), batch_size=40)
    spec = make_transform_spec([Filter(lambda row: row["pitch"] >= 60), "nsynth", Map(swap)], seconds=0.5)
    (batch,) = loader = make_torch_dataloader(note_dataset, spec, batch_size=40)
    high = plain["pitch"] >= 60
    assert list(batch) == [*FIELDS, "peak"] and 0 < high.sum() < 40
    assert torch.equal(batch["phase"], plain["spectrogram"][high])
    assert torch.equal(batch["spectrogram"], plain["phase"][high])
    assert torch.equal(batch["synth_phase"], plain["synth_phase"][high])
    assert loader.stats.filtered_rows == 40 - high.sum()


def test_a_function_may_reuse_its_array_and_return_tensors_or_lists(tmp_path):
    shared = np.zeros(9, np.int64)

    def function(row):
        shared[:] = row["id"]
        return {"ragged": shared[: row["id"]], "tensor": torch.full((2,), row["id"]), "list": [row["id"], 0.5]}

    (batch,) = make_torch_dataloader(numbered(tmp_path, 4), make_transform_spec([Map(function)]), workers_count=1)
    assert [row.tolist() for row in batch["ragged"]] == [[], [1], [2, 2], [3, 3, 3]]
    assert batch["tensor"].tolist() == [[n, n] for n in range(4)] and batch["list"].tolist() == [
        [n, 0.5] for n in range(4)
    ]


def test_plain_parquet_finds_its_audio_at_load_time(notes, tmp_path):
    frame = pd.read_json(notes, orient="index").head(3)
    pq.write_table(pa.Table.from_pandas(frame), tmp_path / "a.parquet")
    (batch,) = make_torch_dataloader(tmp_path, make_transform_spec("nsynth"), audio_root=notes.parent)
    assert_nsynth_batch(batch, notes.parent / "audio")
    with pytest.raises(petaudio.PetaudioError, match=r"a\.parquet row 0 .*not found \(tried .*set audio_root"):
        list(make_torch_dataloader(tmp_path, make_transform_spec("nsynth")))


def test_audio_root_finds_audio_that_has_moved(tmp_path):
    write_noise(tmp_path / "old/a.wav", 0.1)
    dataset = convert(pa.table({"clip": ["a.wav"]}), tmp_path / "out", audio_root=tmp_path / "old")
    (tmp_path / "old").rename(tmp_path / "new")
    (batch,) = make_torch_dataloader(dataset, make_transform_spec([LoadAudio()]), audio_root=tmp_path / "new")
    assert batch["audio"][0].shape == (1600,)
    spec = petaudio.TransformSpec(lambda frame: {"seen": frame["audio_uri"]})
    assert list(make_torch_dataloader(dataset, spec, audio_root=tmp_path / "new")) == [
        {"seen": [f"{tmp_path}/new/a.wav"]}
    ]


def test_a_spec_is_a_picklable_petastorm_spec(notes):
    spec = pickle.loads(pickle.dumps(make_transform_spec("nsynth", audio_root=notes.parent)))
    frame = spec.func(pd.read_json(notes, orient="index").head(3))
    assert list(frame.columns) == spec.selected_fields == FIELDS
    assert spec.edit_fields[0] == ("spectrogram", np.float32, (513, 251), False)
    assert frame["phase"][0].flags.c_contiguous
    assert_nsynth_batch(frame, notes.parent / "audio")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: make_transform_spec("nsinth"), "did you mean 'nsynth'"),
        (lambda: make_transform_spec("nsynth", nfft=512), "did you mean 'n_fft'"),
        (lambda: make_transform_spec("nsynth", hop_length=0), "hop_length=0"),
        (lambda: make_transform_spec("nsynth", seconds="4"), "seconds='4'"),
        (lambda: make_transform_spec("nsynth", window="nope"), "window='nope'"),
        (lambda: make_transform_spec([len]), r"wrap a function of one row in Map"),
        (lambda: make_transform_spec([LoadAudio()], n_fft=1), "no recipe"),
        (lambda: SynthesizeNote(sustain=2), "sustain=2"),
        (lambda: petaudio.TransformSpec(removed_fields=["a"], selected_fields=["b"]), "give one of them"),
    ],
)
def test_a_bad_option_is_refused_at_once(make, message):
    with pytest.raises(petaudio.PetaudioError, match=message):
        make()


def test_a_missing_column_is_refused_before_any_row_is_read(note_dataset):
    with pytest.raises(petaudio.PetaudioError, match="'qualitys', which is not a column; did you mean 'qualities'"):
        make_torch_dataloader(note_dataset, make_transform_spec("nsynth", keep=["qualitys"]))
