import json
import pickle

import numpy as np
import pyarrow.compute as pc
import pytest
import soundfile
import torch
from omegaconf import OmegaConf

import petaudio
from tests.support import REPOSITORY, convert, write_lines, write_noise

LETTERS = list(" abc")
TEXTS = ["a", "b c", "Ab", "c?", "cab", "bb"]

pytestmark = pytest.mark.filterwarnings("error::petaudio.PetaudioWarning")


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    """Clip n lasts (n + 1) / 10 s."""
    folder = tmp_path_factory.mktemp("speech")
    rows = []
    for number, text in enumerate(TEXTS):
        write_noise(folder / f"{number}.wav", (number + 1) / 10, seed=number)
        rows.append({"audio_filepath": f"{number}.wav", "text": text, "n": number, "label": ["no", "yes"][number % 2]})
    return str(write_lines(folder / "clips.json", rows))


def validation(manifest, options=None, **keys):
    config = {"validation_ds": {"manifest_filepath": manifest, **keys}}
    return petaudio.make_dataloaders(config, **options or {}).validation


def texts(loader):
    return [text for batch in loader for text in batch["text"]]


def tokens(loader):
    return [row[:size].tolist() for b in loader for row, size in zip(b["tokens"], b["token_lengths"], strict=True)]


def test_the_example_config_gives_three_loaders(manifest):
    overrides = [f"{name}_ds.manifest_filepath={manifest}" for name in ("train", "validation")]
    train, held_out, test = petaudio.make_dataloaders(REPOSITORY / "conf/training.yaml", overrides)
    assert test is None and texts(held_out) == TEXTS
    epochs = [texts(train) for _ in range(3)]
    assert all(sorted(epoch) == sorted(TEXTS) for epoch in epochs) and len(set(map(tuple, epochs))) > 1


def test_nemos_marblenet_config_works_as_it_is(data, tmp_path):
    clips = sorted((data / "fsdd").glob("*_theo_0.wav"))
    rows = [{"audio_filepath": str(clip), "label": ["background", "speech"][n % 2]} for n, clip in enumerate(clips)]
    manifest = write_lines(tmp_path / "vad.json", rows)
    overrides = [f"model.train_ds.manifest_filepath={manifest}", f"validation_ds.manifest_filepath={manifest}"]
    with pytest.warns(petaudio.PetaudioWarning) as caught:
        loaders = petaudio.make_dataloaders(data / "nemo/conf/marblenet_3x2x64.yaml", overrides, output="nemo")
    (warning,) = caught
    assert warning.filename == __file__
    assert str(warning.message).partition(": ")[2].partition(";")[0].split(", ") == [
        *("train_ds.shuffle_n", "train_ds.pin_memory", "train_ds.bucketing_strategy"),
        *("validation_ds.pin_memory", "validation_ds.val_loss_idx"),
    ]
    assert loaders.test is None and loaders.train.batch_size == 128
    ((audio, lengths, labels, label_lengths),) = loaders.validation
    assert lengths.tolist() == [2 * soundfile.info(clip).frames for clip in clips]
    assert labels.tolist() == [0, 1] * 5 and label_lengths.tolist() == [1] * 10 and label_lengths.dtype == torch.int64
    ((noisy, noisy_lengths, _, _),) = loaders.train
    assert not torch.equal(noisy[noisy_lengths.argmax()], audio[lengths.argmax()])


def test_a_tarred_section_reads_its_shards(data, tmp_path):
    folder = data / "nemo/tarred_an4"
    rows = [json.loads(line) for line in (folder / "tarred_audio_manifest.json").read_text().splitlines()]
    manifest = str(write_lines(tmp_path / "elsewhere.json", rows))
    shards = f"{folder}/audio__OP_0..1_CL_.tar"
    for source, root in ((manifest, shards), ([[manifest]], [[shards]])):
        assert texts(validation(source, is_tarred=True, tarred_audio_filepaths=root)) == [row["text"] for row in rows]
    with pytest.raises(petaudio.PetaudioError, match=r"audio_0\.tar"):
        validation(manifest, is_tarred=False, tarred_audio_filepaths=shards)


@pytest.mark.parametrize(
    ("filters", "kept"),
    [(None, [1, 2, 3, 4]), (["n", "!=", 2], [1, 3, 4]), ([["n", "in", [0, 3]]], [3]),
     ([[["n", "<", 2]], [["n", ">", 3]]], [1, 4]), (pc.field("n") > 2, [3, 4])],
)  # fmt: skip
def test_durations_are_inclusive_and_hold_beside_filters(manifest, filters, kept):
    loader = validation(manifest, {"filters": filters}, min_duration=0.2, max_duration=0.5)
    assert texts(loader) == [TEXTS[number] for number in kept]


def test_batches_follow_the_section(manifest):
    assert [len(batch["text"]) for batch in validation(manifest, batch_size=4)] == [4, 2]
    assert [len(batch["text"]) for batch in validation(manifest, batch_size=4, drop_last=True)] == [4]
    assert [len(batch["text"]) for batch in validation(manifest, {"batch_size": 3}, batch_size=4)] == [3, 3]
    batches = list(validation(manifest, batch_size=None, batch_duration=0.7, sample_rate=8000))
    assert max(batch["audio"].numel() for batch in batches) <= 0.7 * 8000 and sorted(texts(batches)) == sorted(TEXTS)


@pytest.mark.parametrize(
    ("keys", "expected"),
    [({}, [[2], [3]]), ({"normalize_transcripts": True, "parser": "base"}, [[1, 2], [3]]),
     ({"unk_index": 9}, [[9, 2], [3, 9]]), ({"unk_index": 4, "blank_index": 4}, [[2], [3]])],
)  # fmt: skip
def test_labels_spell_as_in_nemo(manifest, keys, expected):
    transform = {"drop_unknown": keys.get("unk_index") == keys.get("blank_index")}
    assert tokens(validation(manifest, labels=LETTERS, transform=transform, **keys))[2:4] == expected


def test_a_letter_that_nemo_would_drop_is_refused(manifest):
    with pytest.raises(petaudio.PetaudioError, match="has 'A', which the labels lack"):
        validation(manifest, labels=LETTERS)


def test_options_reach_the_recipe_and_steps_can_be_added(manifest):
    step = petaudio.steps.Map(lambda row: {"size": len(row["text"])}, reads="text")
    options = {"recipe": ["asr", step], "text_fn": str.upper, "tokenizer": str.encode, "keep": ["n"]}
    (batch,) = validation(manifest, options, labels=LETTERS)
    assert tokens([batch]) == [list(text.upper().encode()) for text in TEXTS]
    assert batch["size"].tolist() == list(map(len, TEXTS)) and batch["n"].tolist() == list(range(6))


def test_tuples_have_the_forms_of_nemo_and_tacotron(manifest):
    (named,) = validation(manifest, labels=[*LETTERS, "A"])
    (four,) = validation(manifest, labels=[*LETTERS, "A"], output="nemo")
    fields = ("audio", "audio_lengths", "tokens", "token_lengths")
    assert all(torch.equal(value, named[name]) for value, name in zip(four, fields, strict=True))
    ((text, text_lengths, mel, gate, frames),) = validation(manifest, recipe="tacotron", output="tuple")
    assert text_lengths.tolist() == [3, 3, 2, 2, 2, 1] and text.shape == (6, 3)
    assert mel.shape == (6, 80, frames.max()) and gate.shape == (6, frames.max())


def test_a_dataset_stands_for_a_manifest_and_a_sections_transform_adds_to_the_shared_one(manifest, tmp_path):
    dataset = convert(manifest, tmp_path / "out")
    config = {
        "recipe": "classification",
        "transform": {"labels": ["no", "yes"], "seconds": 1},
        "validation_ds": {"manifest_filepath": dataset},
        "test_ds": {"manifest_filepath": tmp_path / "out", "transform": {"seconds": 0.5}},
    }
    _, (held_out,), (test,) = petaudio.make_dataloaders(config)
    assert held_out["audio"].shape == (6, 16000) and test["audio"].shape == (6, 8000)
    assert test["label"].tolist() == [0, 1] * 3


def test_manifests_are_mixed_by_nemos_keys_or_by_a_mix(manifest, tmp_path):
    other = [{"audio_filepath": str(write_noise(tmp_path / "a.wav", 0.1)), "text": "other"}]
    sources = [manifest, str(write_lines(tmp_path / "other.json", other))]
    keys = {"is_concat": True, "concat_sampling_technique": "random", "concat_sampling_probabilities": [0.2, 0.8]}
    long = {"shuffle": True, "steps_per_epoch": 10, "batch_size": 20}
    for loader in (validation(sources, **keys, **long), validation(petaudio.mix(sources, [1, 4]), **long)):
        assert texts(loader).count("other") == pytest.approx(160, abs=15)
    assert texts(validation(sources)) == [*TEXTS, "other"]


def test_keys_that_only_tune_are_named_and_the_rest_of_an_augmentor_acts(manifest):
    gain = {"prob": 1.0, "min_gain_dbfs": -20, "max_gain_dbfs": -20, "rng": 3}
    section = {"manifest_filepath": manifest, "max_utts": 0, "concat_sampling_technique": "temperature"}
    config = {"train_ds": section | {"augmentor": {"gain": gain}, "seed": "trng", "use_lhotse": True}}
    with pytest.warns(petaudio.PetaudioWarning) as caught:
        (quiet,), _, (plain,) = petaudio.make_dataloaders(config | {"test_ds": section})
    (warning,) = caught
    assert set(str(warning.message).partition(": ")[2].partition(";")[0].split(", ")) == {
        f"train_ds.{key}" for key in ("seed", "use_lhotse", "augmentor.gain.rng")
    }
    np.testing.assert_allclose(quiet["audio"][quiet["audio_lengths"].argmax()], plain["audio"][-1] / 10, rtol=1e-5)


@pytest.mark.parametrize(
    ("keys", "named", "hint"),
    [
        ({"trim_silence": True}, "trim_silence", ""),
        ({"max_utts": 2}, "max_utts", ""),
        ({"channel_selector": 0}, "channel_selector", ""),
        ({"filter": ["n", "<", 2]}, "filter", "write filters for filter"),
        ({"augmentor": {"noise": {"prob": 1.0}}}, "augmentor.noise", ""),
        ({"augmentor": {"gain": {"prob": 1.0, "max_gain": 3}}}, "augmentor.gain.max_gain", ""),
        ({"tokenizer": {"dir": "bpe"}}, "tokenizer", "tokenizer="),
        ({"labels": LETTERS, "normalize_transcripts": True, "unk_index": 9}, "normalize_transcripts", "parser: base"),
        ({"is_concat": True}, "is_concat", "random"),
    ],
)
def test_a_key_that_would_change_the_batches_is_refused_until_it_is_null(manifest, keys, named, hint):
    config = {"train_ds": {"manifest_filepath": manifest, **keys}}
    with pytest.raises(petaudio.PetaudioError, match=f"cannot honour train_ds.{named}, .*{named}=null.*{hint}"):
        petaudio.make_dataloaders(config)
    assert len(petaudio.make_dataloaders(config, [f"train_ds.{named}=null"]).train.dataset) == len(TEXTS)


@pytest.mark.parametrize("override", ["batch_size=2", "+train_ds.batch_size=2", "trian_ds.batch_size=2"])
def test_an_override_that_reaches_no_loader_is_refused(manifest, override):
    with pytest.raises(petaudio.PetaudioError, match="has no effect"):
        petaudio.make_dataloaders({"train_ds": {"manifest_filepath": manifest}}, [override])


def test_overrides_leave_the_callers_config_alone_and_only_the_sections_are_resolved(manifest):
    config = OmegaConf.create({"run": "${now:%H}", "size": 2, "model": {"test_ds": {"manifest_filepath": "???"}}})
    OmegaConf.set_struct(config, True)
    before = pickle.dumps(OmegaConf.to_container(config))
    overrides = [f"test_ds.manifest_filepath={manifest}", "test_ds.batch_size=${size}"]
    assert len(petaudio.make_dataloaders(config, overrides).test) == 3
    assert pickle.dumps(OmegaConf.to_container(config)) == before


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("- a", {}, "keys and values"),
        ("a: [", {}, "cannot be read"),
        ("model: {}", {}, "none of train_ds"),
        ("train_ds: {batch_size: 2}", {}, "train_ds has no manifest_filepath"),
        ("model:\n train_ds:\n  manifest_filepath: ???", {}, r"model.train_ds.manifest_filepath as \?\?\?"),
        ("test_ds: {manifest_filepath: '${gone}'}", {}, "gone"),
        ("test_ds: {manifest_filepath: a, max_duration: long}", {}, "max_duration='long'"),
        ("test_ds: {manifest_filepath: a, recipe: assr}", {}, "did you mean 'asr'"),
        ("test_ds: {manifest_filepath: a, transform: 3}", {}, "transform of test_ds"),
        ("test_ds: {manifest_filepath: a}", {"text_fun": str}, "did you mean 'text_fn'"),
        ("test_ds: {manifest_filepath: a}", {"output": "nemo"}, "give labels or a tokenizer"),
        ("test_ds: {manifest_filepath: a, recipe: clap}", {"output": "nemo"}, "output='tuple'"),
        ("test_ds: {manifest_filepath: a}", {"overrides": ["test_ds"]}, "key=value"),
    ],
)
def test_a_config_that_cannot_work_says_why(tmp_path, text, options, message):
    (tmp_path / "config.yaml").write_text(text)
    with pytest.raises(petaudio.PetaudioError, match=message):
        petaudio.make_dataloaders(tmp_path / "config.yaml", **options)


@pytest.mark.parametrize(
    ("name", "field", "shape"),
    [("kaldi", "features", (18, 80)), ("noise", "audio", (3200,)), ("balanced", "audio", (48000,))],
)
def test_the_files_for_todays_jobs_give_their_batches(tmp_path, name, field, shape):
    clip = str(write_noise(tmp_path / "a.wav", 0.2))
    manifest = write_lines(tmp_path / "m.json", [{"audio_filepath": clip, "text": "a", "label": n} for n in range(16)])
    keys = ["train_ds.manifest_filepath", *(["rooms", "noises"] if name == "noise" else [])]
    overrides = [f"{key}={manifest}" for key in keys]
    batch = next(iter(petaudio.make_dataloaders(REPOSITORY / f"conf/{name}.yaml", overrides).train))
    assert batch[field].shape == (64 if name == "balanced" else 16, *shape)
