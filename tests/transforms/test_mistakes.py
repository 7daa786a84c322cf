"""Specs that could be misread: each gives the right result, or is refused when the loader is made."""

import numpy as np
import pyarrow as pa
import pytest
import soundfile
import torch

from petaudio import TransformSpec, make_torch_dataloader, make_transform_spec, mix, recipes, steps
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
    with pytest.raises(OptionError, match=r"WhiteNoise runs inside the recipe, and Map.*swap them"):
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
    others = {each.__name__ for each in classes if not issubclass(each, steps.Step)}
    assert len(classes) > 30 and others == {"Field", "Memory", "Piece", "Row", "Schema", "Shapes"}
    assert isinstance(steps.MFCC(), steps.Step)


class Louder(steps.Step):
    reads = ("audio",)

    def apply(self, row, random):
        return {"audio": 10 * row["audio"]}


def louder_in_place(row):
    row["audio"] *= 10
    return {}


@pytest.mark.parametrize("first", [False, True], ids=["after", "before"])
@pytest.mark.parametrize(("recipe", "options", "field"), [*RECIPES, ("whisper", {}, "input_features")])
def test_a_step_of_ones_own_reaches_the_features_when_it_says_so(tones, recipe, options, field, first):
    step = type("Early", (Louder,), {"before_features": True})()
    own = batch_of(tones, [step, recipe] if first else [recipe, step], **options)
    built_in = batch_of(tones, [recipe, RandomGain(min_db=20, max_db=20)], **options)
    assert list(own) == list(built_in)
    assert torch.equal(own[field], built_in[field])


def test_steps_before_the_features_keep_their_order_and_deliver_their_other_fields(tones):
    gain = RandomGain(min_db=20, max_db=20)
    peak = Map(lambda row: {"peak": row["audio"][999:-999].max()}, before_features=True)
    declared = Map(peak.function, writes={"peak": (np.float32, ())}, before_features=True)
    for items, wanted in (([peak, gain], 0.5), ([gain, peak], 5), ([gain, declared], 5)):
        assert batch_of(tones, ["tacotron", *items])["peak"].tolist() == pytest.approx([wanted] * 2, rel=0.01)


@pytest.mark.parametrize("step", [Louder(), Map(louder_in_place), Map(lambda row: {"audio": row["audio"][:99]})])
def test_a_change_of_the_audio_that_misses_the_features_is_refused(tones, step):
    spec = make_transform_spec(["tacotron", step])
    with pytest.raises(OptionError, match=r"changes 'audio' after the recipe.*before_features=True"):
        make_torch_dataloader(tones, spec, on_error="skip")
    with pytest.raises(OptionError, match="before_features=True"):
        spec.apply(np.full(4000, 0.1), 22050, text="a")


@pytest.mark.filterwarnings("error::petaudio.PetaudioWarning")
def test_a_function_may_deliver_the_audio_after_the_features_or_change_it_on_purpose(tones):
    same = batch_of(tones, ["tacotron", Map(lambda row: {"audio": row["audio"].copy()})])
    changed = batch_of(tones, ["tacotron", Map(lambda row: {"audio": -row["audio"]}, before_features=False)])
    assert torch.equal(changed["audio"][1], -same["audio"][1])
    assert torch.equal(changed["mel_padded"], batch_of(tones, "tacotron")["mel_padded"])


@pytest.mark.parametrize("kind", [LogMel, steps.Spectrogram])
def test_spectra_of_clips_at_different_rates_are_refused(clips, tones, tmp_path, kind):
    spec = make_transform_spec([LoadAudio(), kind()], keep=[])
    with pytest.raises(OptionError, match=r"at \d+ Hz and at \d+ Hz.*put Resample"):
        make_torch_dataloader(clips, spec)
    low = convert([write_noise(tmp_path / "a.wav", 0.1, 8000)], tmp_path / "out")
    assert len(list(make_torch_dataloader(low, spec))) == len(list(make_torch_dataloader(tones, spec))) == 1
    with pytest.raises(OptionError, match=r"different sample rates.*put Resample"):
        make_torch_dataloader(mix([low, tones]), spec)
    assert len(list(make_torch_dataloader(clips, make_transform_spec([LoadAudio(), Resample(16000), kind()])))) == 1


@pytest.mark.parametrize(
    ("items", "options", "said"),
    [
        ([LogMel()], {}, r"LogMel needs 'audio'.*put LoadAudio\(\) first"),
        ([steps.Normalize(), LoadAudio()], {}, "LoadAudio makes it later, so put Normalize after"),
        (["tacotron", steps.SpecAugment()], {}, "needs 'mel'.*choose from .*mel_padded"),
        ("classification", {"label_column": "lable"}, "set the recipe's label_column.*did you mean 'label'"),
        ("whisper", {"language": "english"}, "none without a tokenizer.*leave language and task out"),
        ("whisper", {"language": "english", "tokenizer": str.encode}, "give them to its from_pretrained"),
        ("whisper", {"keep": ["labels"]}, "makes labels only with a tokenizer"),
        ("asr", {"removed_field": ["text"]}, "did you mean 'removed_fields'"),
        ([LoadAudio()], {"kep": []}, "did you mean 'keep'"),
        ([LoadAudio], {}, r"call it, as LoadAudio\(...\)"),
        (recipes.asr, {}, "given by its name"),
        (recipes.asr(training=False), {}, "given by its name"),
        ([make_transform_spec("asr")], {}, "a spec is not a step"),
        ([[LoadAudio()]], {}, "a flat list"),
    ],
)
def test_the_advice_fits_the_mistake(tones, items, options, said):
    with pytest.raises(OptionError, match=said):
        batch_of(tones, items, **options)


def test_applying_to_one_clip_names_what_it_lacks():
    with pytest.raises(OptionError, match=r"give it too, as apply\(audio, rate, (pitch|velocity)=...\)"):
        make_transform_spec(["nsynth", Map(dict, before_features=True)]).apply(np.zeros(9), 16000)
    with pytest.raises(OptionError, match="needs a spec from make_transform_spec"):
        TransformSpec(dict).apply(np.zeros(9), 16000)
