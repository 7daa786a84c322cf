"""Specs that could be misread: each gives the right result, or is refused when the loader is made."""

import numpy as np
import pyarrow as pa
import pytest
import soundfile
import torch

from petaudio import make_torch_dataloader, make_transform_spec, steps
from petaudio.errors import OptionError, TransformError
from petaudio.steps import LoadAudio, LogMel, Map, MelSpectrogram, RandomGain, Resample, WhiteNoise
from tests.support import convert, write_noise

RECIPES = [
    ("tacotron", {}, "mel_padded"),
    ("nsynth", {}, "spectrogram"),
    ("classification", {"features": "log_mel"}, "features"),
    ("asr", {}, "audio"),
]


@pytest.fixture(scope="module")
def tones(tmp_path_factory):
    """A 3 kHz tone at 48 kHz, for 1 s and for 1.5 s."""
    folder = tmp_path_factory.mktemp("tones")
    for name, frames in (("a.wav", 48000), ("b.wav", 72000)):
        soundfile.write(folder / name, 0.5 * np.sin(2 * np.pi * np.arange(frames) / 16), 48000)
    columns = {"path": ["a.wav", "b.wav"], "text": ["a", "b"], "label": [0, 1], "pitch": [60] * 2, "velocity": [99] * 2}
    return convert(pa.table(columns | {"note_str": columns["path"]}), folder / "out", audio_root=folder)


def batch_of(dataset, items, **options):
    (batch,) = make_torch_dataloader(dataset, make_transform_spec(items, **options))
    return batch


@pytest.mark.parametrize("first", [False, True], ids=["after", "before"])
@pytest.mark.parametrize(("recipe", "options", "field"), RECIPES)
def test_an_augmentation_beside_a_recipe_reaches_its_features(tones, recipe, options, field, first):
    gain = RandomGain(min_db=20, max_db=20)
    plain, loud = (batch_of(tones, each, **options) for each in (recipe, [gain, recipe] if first else [recipe, gain]))
    assert list(loud) == list(plain)
    peaks = [batch[field][0, ..., 20].max().item() for batch in (plain, loud)]
    if recipe in ("tacotron", "classification"):
        assert peaks[1] - peaks[0] == pytest.approx(np.log(10 if recipe == "tacotron" else 100), abs=1e-3)
    else:
        assert peaks[1] == pytest.approx(10 * peaks[0], rel=1e-4)


def test_an_augmentation_that_cannot_reach_the_features_is_refused():
    with pytest.raises(OptionError, match=r"WhiteNoise stands after a function.*directly after the recipe"):
        make_transform_spec(["tacotron", Map(dict), WhiteNoise()])
    with pytest.raises(OptionError, match=r"WhiteNoise changes 'audio', which no later step reads"):
        make_transform_spec([LoadAudio(), LogMel(), WhiteNoise()], removed_fields=["audio"])


@pytest.mark.parametrize(
    ("step", "said"),
    [
        (MelSpectrogram(sample_rate=22050), r"MelSpectrogram has sample_rate=22050.*48000 Hz.*Resample\(22050\)"),
        (steps.MFCC(sample_rate=16000), r"MFCC has sample_rate=16000.*48000 Hz"),
        (Resample(16000, source_rate=32000), r"Resample has source_rate=32000.*48000 Hz.*leave source_rate out"),
    ],
)
def test_a_rate_that_is_not_the_audios_is_refused(tones, step, said):
    with pytest.raises(OptionError, match=said):
        make_torch_dataloader(tones, make_transform_spec([LoadAudio(), step]))


def test_a_wrong_rate_is_refused_though_only_one_clip_has_it(tmp_path):
    write_noise(tmp_path / "a.wav", 0.1), write_noise(tmp_path / "b.wav", 0.05, 8000)
    dataset = convert(
        pa.table({"path": ["a.wav"] * 57 + ["b.wav"] + ["a.wav"] * 99}), tmp_path / "d", audio_root=tmp_path
    )
    with pytest.raises(OptionError, match="is at 8000 Hz"):
        make_torch_dataloader(dataset, make_transform_spec([LoadAudio(), LogMel(sample_rate=16000)]))


def test_a_given_rate_holds_after_a_function_that_may_have_resampled(tones):
    halved = Map(lambda row: {"audio": row["audio"][::2]})
    batch = batch_of(tones, [LoadAudio(), halved, Resample(16000, source_rate=24000)])
    assert [len(row) for row in batch["audio"]] == [16000, 24000]


def test_a_function_that_gives_a_field_one_shape_gives_a_tensor(tones):
    batch = batch_of(tones, [LoadAudio(), Map(lambda row: {"audio": row["audio"][:1024]})])
    assert isinstance(batch["audio"], torch.Tensor) and batch["audio"].shape == (2, 1024)


@pytest.mark.parametrize("on_error", ["raise", "skip"])
@pytest.mark.parametrize(
    ("items", "said"),
    [([LoadAudio(), Map(lambda row: row["audio"])], "dict"), ([LoadAudio(channels=1)], "channel")],
)
def test_a_fault_of_every_row_is_the_specs(tmp_path, items, said, on_error):
    write_noise(tmp_path / "a.wav", 0.05)
    dataset = convert(pa.table({"path": ["a.wav"] * 200}), tmp_path / "out", audio_root=tmp_path)
    with pytest.raises(TransformError, match=f"lies in the spec.*{said}") as refusal:
        make_torch_dataloader(dataset, make_transform_spec(items), on_error=on_error)
    assert "on_error='skip'" not in str(refusal.value)


def test_every_built_in_step_is_a_step():
    classes = [each for name in steps.__all__ if isinstance(each := getattr(steps, name), type)]
    assert len(classes) > 20 and all(issubclass(each, steps.Step) for each in classes)
    assert isinstance(steps.MFCC(), steps.Step)
