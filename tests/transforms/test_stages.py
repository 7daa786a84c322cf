"""Steps that are listed beside a recipe, and `training=False`."""

import numpy as np
import pytest

from petaudio import make_transform_spec, steps
from petaudio.errors import OptionError
from tests.support import write_noise

RATE = 16000
TONE = (0.3 * np.sin(np.arange(6400) * 0.2)).astype(np.float32)
STEREO = np.stack([TONE, np.linspace(-0.5, 0.5, len(TONE), dtype=np.float32)])
LETTERS = " abcdefghijklmnopqrstuvwxyz"
RECIPES = [
    ("asr", {}),
    ("asr", {"fbank": {}, "normalize": True}),
    ("classification", {"seconds": 1}),
    ("classification", {"seconds": 1, "features": "log_mel"}),
    ("tacotron", {"sample_rate": RATE}),
    ("whisper", {}),
    ("clap", {"sample_rate": RATE}),
    ("nsynth", {"seconds": 0.5}),
]
CHANGES = [
    steps.RandomGain(min_db=-6, max_db=-6),
    steps.WhiteNoise(min_db=-20, max_db=-20),
    steps.RandomSpeed(min_stretch=1.1, max_stretch=1.1),
    steps.RandomShift(min_seconds=0.1, max_seconds=0.1),
    steps.RandomCrop(3000, keep_transcript=True),
    steps.MapAudio(lambda samples, rate: samples[::-1], augments=True),
    steps.OneOf([steps.WhiteNoise(min_db=-20, max_db=-20)]),
]


def served(items, audio=TONE, **options):
    row = {"text": "a cab", "label": 1, "pitch": 60, "velocity": 99}
    return make_transform_spec(items, **options).apply(audio, RATE, **row)


def assert_same(found, expected):
    assert list(found) == list(expected)
    for name in found:
        np.testing.assert_array_equal(found[name], expected[name], err_msg=name)


@pytest.mark.parametrize("step", CHANGES, ids=lambda step: step.title)
@pytest.mark.parametrize(("recipe", "options"), RECIPES)
def test_a_step_on_either_side_is_the_recipe_on_the_changed_audio(recipe, options, step):
    expected = served(recipe, served([steps.LoadAudio(), step])["audio"], **options)
    assert_same(served([step, recipe], **options), expected)
    assert_same(served([recipe, step], **options), expected)
    assert_same(served([recipe, step], training=False, **options), served(recipe, **options))


@pytest.mark.parametrize("step", [steps.CropOrPad(3000, keep_transcript=True), steps.Normalize(method="peak")])
@pytest.mark.parametrize("recipe", ["whisper", "tacotron"])
def test_features_are_made_of_what_a_crop_or_a_level_leaves(recipe, step):
    options = {"sample_rate": RATE} if recipe == "tacotron" else {}
    expected = served(recipe, served([steps.LoadAudio(), step])["audio"], **options)
    assert_same(served([recipe, step], **options), expected)
    assert_same(served([step, recipe], **options), expected)


def test_noise_has_its_ratio_within_the_clip_and_padding_stays_silent(tmp_path):
    noise = steps.AddNoise([write_noise(tmp_path / "a.wav", 5)], min_snr_db=10, max_snr_db=10)
    for items, options in (
        (["classification", noise], {"seconds": 4}),
        ([steps.LoadAudio(), steps.CropOrPad(4 * RATE), noise], {}),
    ):
        audio = served(items, **options)["audio"]
        added = audio[: len(TONE)] - TONE
        assert 10 * np.log10(np.mean(TONE**2) / np.mean(added**2)) == pytest.approx(10, abs=0.01)
        assert len(audio) == 4 * RATE and not audio[len(TONE) :].any()


@pytest.mark.parametrize("options", [{}, {"fbank": {}}])
def test_a_clean_target_is_made_before_the_noise_that_follows_it(options):
    clean = steps.LogMel(into="clean")
    noisy = served(["asr", clean, steps.WhiteNoise(min_db=-20, max_db=-20)], **options)
    np.testing.assert_array_equal(noisy["clean"], served(["asr", clean])["clean"])
    assert abs(noisy["audio"] - TONE).max() > 0.1


@pytest.mark.parametrize("first", [False, True])
def test_a_listed_load_takes_the_place_of_the_recipes(first):
    load = steps.LoadAudio(channels=1)
    assert_same(served([load, "asr"] if first else ["asr", load], STEREO), served("asr", STEREO[1]))


@pytest.mark.parametrize("first", [False, True])
def test_steps_on_text_reach_the_tokens(first):
    for step in (steps.MapText(lambda text: "dd"), steps.PickText("other")):
        spec = make_transform_spec([step, "asr"] if first else ["asr", step], labels=LETTERS)
        row = spec.apply(TONE, RATE, text="a", other="dd")
        assert (row["text"], row["tokens"].tolist()) == ("dd", [4, 4])


def test_a_function_inside_the_recipe_reaches_the_tokens():
    rewrite = steps.Map(lambda row: {"text": "dd"}, before_features=True)
    assert served(["asr", rewrite], labels=LETTERS)["tokens"].tolist() == [4, 4]
    with pytest.raises(OptionError, match="changes 'text' after the recipe"):
        served(["asr", steps.Map(rewrite.function)], labels=LETTERS)


def test_a_step_on_features_may_be_listed_first():
    masks = steps.SpecAugment(field="features", value=-99)
    first, last = (
        served(items, features="log_mel") for items in ([masks, "classification"], ["classification", masks])
    )
    assert_same(first, last)
    assert (first["features"] == -99).any()


@pytest.mark.parametrize(
    ("items", "options", "said"),
    [
        (["whisper", steps.Resample(8000)], {}, "recipe works at 16000 Hz"),
        ([steps.Resample(8000), "clap"], {}, "recipe works at 48000 Hz"),
        (["classification", steps.CropOrPad(99)], {"seconds": 1}, "would undo CropOrPad"),
        (["asr", steps.Normalize(method="peak")], {"normalize": True}, "would undo Normalize"),
        (["pairs", steps.RandomCrop(99, field="a")], {"columns": ["a", "b"]}, r"field=\['a', 'b'\]"),
        (["pairs", steps.RandomSpeed(field="b")], {"columns": ["a", "b"]}, "moves only 'b'"),
        (["asr", steps.LoadAudio(), steps.LoadAudio()], {}, "loaded twice"),
        (["asr", steps.Map(dict), steps.MapText(str.upper)], {"labels": "ab"}, "MapText changes 'text' after"),
        (["clap", steps.LogMel(into="clean"), steps.WhiteNoise()], {}, "moves 'audio' in time after 'clean'"),
        ([steps.LoadAudio(), steps.LogMel(), steps.CropOrPad(99)], {}, "moves 'audio' in time after 'mel'"),
        ([steps.LoadAudio(), steps.LogMel(), steps.Normalize()], {"removed_fields": ["audio"]}, "no later step reads"),
    ],
)
def test_a_step_that_would_miss_or_be_undone_is_refused_when_the_spec_is_made(items, options, said):
    with pytest.raises(OptionError, match=said):
        make_transform_spec(items, **options)


def test_audio_may_go_through_another_rate_and_back():
    narrow = served(["whisper", steps.Resample(4000), steps.Resample(RATE)])["input_features"]
    assert not np.allclose(narrow, served("whisper")["input_features"])


def test_evaluation_makes_no_random_choice():
    def chain(random):
        return [
            steps.PickText(["text", "other"], choose="random" if random else "first"),
            steps.LoadAudio(),
            steps.CropOrPad(2000, random=random, keep_transcript=True),
            steps.KaldiFbank(dither=float(random)),
        ]

    jitter = steps.Map(lambda row, random: {"drawn": random.random()}, random=True, before_features=True)
    texts = {"text": "a", "other": list("bcdefghijk")}
    listed = [*chain(True), steps.SpecAugment(field="fbank"), jitter]
    plain = make_transform_spec(chain(False)).apply(TONE, RATE, **texts)
    assert_same(make_transform_spec(listed, training=False).apply(TONE, RATE, **texts), plain)
    untold = make_transform_spec(listed).apply(TONE, RATE, **texts)
    assert "drawn" in untold and not np.array_equal(untold["audio"], plain["audio"])


class Flip(steps.Step):
    def apply(self, row, random):
        return {"audio": -row["audio"] if random.random() < 2 else row["audio"]}


def test_evaluation_asks_about_a_step_that_may_be_an_augmentation():
    unknown = [Flip(), steps.Map(Flip().apply, random=True), steps.MapAudio(lambda samples, rate: -samples)]
    for step in unknown:
        with pytest.raises(OptionError, match=r"augments=True.*augments=False"):
            served(["asr", step], training=False)
        for step.augments in (True, False):
            audio = served(["asr", step], training=False)["audio"]
            np.testing.assert_array_equal(audio, TONE if step.augments else -TONE)
