import json
import pickle
import string

import librosa
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch

import petaudio
from petaudio import make_torch_dataloader, make_transform_spec
from petaudio.cli.main import main
from petaudio.steps import Map
from tests.support import REPOSITORY, convert, plan, write_lines
from tests.transforms.conftest import CLIPS

pytestmark = pytest.mark.filterwarnings("ignore:n_fft=.* is too large", "ignore:.*shuffle is off")
TACOTRON_SYMBOLS = "_-!'(),.:;? " + string.ascii_uppercase + string.ascii_lowercase


def only_batch(dataset, recipe, **options):
    (batch,) = make_torch_dataloader(dataset, make_transform_spec(recipe, **options))
    tensors = {name: value for name, value in batch.items() if isinstance(value, torch.Tensor)}
    assert all(tensor.is_contiguous() and tensor.dtype in (torch.float32, torch.int64) for tensor in tensors.values())
    assert all(tensor.dtype == torch.int64 for name, tensor in tensors.items() if name.endswith(("lengths", "label")))
    return batch


def loaded(folder, rate):
    return [librosa.load(folder / name, sr=rate)[0] for name in CLIPS["path"]]


def assert_padded(block, lengths, rows, value=0, atol=1e-6):
    assert lengths.tolist() == [np.shape(row)[-1] for row in rows]
    for place, length, row in zip(block.numpy(), lengths, rows, strict=True):
        np.testing.assert_allclose(place[..., :length], row, rtol=0, atol=atol)
        assert (place[..., length:] == value).all()


def test_asr_gives_padded_audio_and_tokens(clips, clip_folder):
    batch = only_batch(clips, "asr", labels=[" ", "a", "b", "c"], drop_unknown=True, pad_id=-1)
    assert list(batch) == ["audio", "audio_lengths", "tokens", "token_lengths", "text"]
    assert batch["audio"].shape == (7, 17600) and batch["tokens"].dtype == torch.int64
    assert_padded(batch["audio"], batch["audio_lengths"], loaded(clip_folder, 16000))
    tokens = [[" abc".index(char) for char in text.strip().lower() if char in " abc"] for text in CLIPS["text"]]
    assert_padded(batch["tokens"], batch["token_lengths"], tokens, -1)
    assert batch["text"] == CLIPS["text"]


def test_asr_rewrites_text_before_tokenising_and_normalises(clips, clip_folder):
    options = {"labels": "-c", "drop_unknown": True, "normalize": True}
    batch = only_batch(clips, "asr", text_fn=lambda text: text.replace("a", "-"), **options)
    assert batch["text"][6] == "b-d c-b" and batch["tokens"][6].tolist() == [0, 1, 0]
    rows = [(row - row.mean()) / np.sqrt(row.var() + 1e-7) if len(row) else row for row in loaded(clip_folder, 16000)]
    assert_padded(batch["audio"], batch["audio_lengths"], rows, atol=1e-5)


def test_asr_needs_text_only_to_tokenise_it(clips_with):
    silent = clips_with(words=["a"] * 7)
    assert list(only_batch(clips_with(rating=[1] * 7), "asr")) == ["audio", "audio_lengths"]
    assert list(only_batch(silent, "asr", removed_fields=["text"])) == ["audio", "audio_lengths"]
    with pytest.raises(petaudio.PetaudioError, match="'words' may hold them"):
        only_batch(silent, "asr")
    assert only_batch(silent, "asr", text_column="words")["text"] == ["a"] * 7
    assert only_batch(silent, [Map(lambda row: {"text": "b"}), "asr"], labels="ab")["tokens"].tolist() == [[1]] * 7
    with pytest.raises(petaudio.PetaudioError, match="set text_column to one of path, words"):
        only_batch(silent, "asr", labels="ab")


@pytest.mark.parametrize("column", ["sentence", "transcription", "txt"])
def test_asr_finds_the_text_of_each_format(clips_with, column):
    dataset = clips_with(normalized_text=["other"] * 7, **{column: ["", *"abcdef"]})
    assert only_batch(dataset, "asr")["text"] == ["", *"abcdef"]


@pytest.mark.parametrize("options", [{}, {"labels": "ab"}])
def test_a_row_without_a_transcript_fails(clips_with, options):
    dataset = clips_with(sentence=["a", None, *"ababa"])
    with pytest.raises(petaudio.PetaudioError, match=r"row 1 .*no text in 'sentence'.*text_column=False"):
        only_batch(dataset, "asr", **options)
    assert only_batch(dataset, "asr", text_column=False)["audio"].shape == (7, 17600)


@pytest.mark.parametrize("features", ["log_mel", "mfcc"])
def test_classification_gives_ids_and_librosas_features(clips, clip_folder, features):
    batch = only_batch(clips, "classification", labels=["cat", "dog", "owl"], features=features, win_length=400)
    assert list(batch) == ["audio", "audio_lengths", "label", "features", "feature_lengths"]
    assert batch["label"].tolist() == [1, 0, 1, 2, 0, 0, 1]
    options = {"sr": 16000, "n_fft": 512, "hop_length": 160, "win_length": 400, "n_mels": 64}
    for audio, block, frames in zip(
        loaded(clip_folder, 16000), batch["features"], batch["feature_lengths"], strict=True
    ):
        mel = librosa.feature.melspectrogram(y=audio, **options)
        assert frames == mel.shape[1] and not block[:, frames:].any()
        if features == "mfcc":
            np.testing.assert_allclose(block[:, :frames], librosa.feature.mfcc(y=audio, **options), atol=5e-3)
        else:
            errors = abs(block[:, :frames].numpy() - np.log(mel.clip(1e-10)))
            assert errors[mel >= 1e-4 * mel.max()].max() < 1e-3


def test_classification_crops_and_passes_numbers_through(clips_with, clip_folder):
    dataset = clips_with(digit=[3.0, 0, 1, 2, 9, 9, 3])
    batch = only_batch(dataset, "classification", label_column="digit", seconds=0.6)
    assert batch["label"].tolist() == [3, 0, 1, 2, 9, 9, 3] and batch["audio"].shape == (7, 9600)
    assert_padded(batch["audio"], batch["audio_lengths"], [row[:9600] for row in loaded(clip_folder, 16000)])
    named = only_batch(dataset, "classification", label_column="digit", labels=["9", "3", 2, 1, 0.0])
    assert named["label"].tolist() == [1, 4, 3, 2, 0, 0, 1]
    short = only_batch(dataset, "classification", label_column="digit", seconds=0.6, normalize=True)["audio"][2]
    assert float(short[:4800].std()) == pytest.approx(1, abs=1e-3) and not short[4800:].any()


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["cat", "dog", "owls"], "label is 'owl', which is not among .*did you mean 'owls'"),
        (None, "'dog'.*give labels="),
    ],
)
def test_a_label_without_an_id_is_an_error_of_its_row(clips, labels, message):
    with pytest.raises(petaudio.PetaudioError, match=f"row \\d .*{message}"):
        only_batch(clips, "classification", labels=labels)


@pytest.mark.parametrize("center", [True, False])
def test_every_option_together_copes_with_empty_and_tiny_clips(clips, center):
    augmentor = {kind: {"prob": 1.0} for kind in ("speed", "shift", "gain", "white_noise")}
    options = {"features": "mfcc", "normalize": True, "spec_augment": {}, "augmentor": augmentor, "center": center}
    batch = only_batch(clips, "classification", label_column="id", training=True, **options)
    assert batch["feature_lengths"][3:5].tolist() == [int(center)] * 2 and batch["features"].isfinite().all()


def tacotron_targets(audio):
    magnitude = abs(librosa.stft(audio, n_fft=1024, hop_length=256, pad_mode="reflect" if len(audio) else "constant"))
    return magnitude, librosa.filters.mel(sr=22050, n_fft=1024, n_mels=80, fmax=8000) @ magnitude


def assert_tacotron_batch(batch, texts, waveforms, step):
    tokens = [[TACOTRON_SYMBOLS.index(c) for c in text.strip().lower() if c in TACOTRON_SYMBOLS] for text in texts]
    order = sorted(range(len(texts)), key=lambda row: -len(tokens[row]))
    assert batch["id"].tolist() == order
    assert_padded(batch["text_padded"], batch["input_lengths"], [tokens[row] for row in order])
    width = -(-int(batch["output_lengths"].max()) // step) * step
    assert batch["mel_padded"].shape == (len(texts), 80, width)
    for place, row in enumerate(order):
        magnitude, mel = tacotron_targets(waveforms[row])
        frames = mel.shape[1]
        assert batch["output_lengths"][place] == frames and not batch["mel_padded"][place, :, frames:].any()
        errors = abs(batch["mel_padded"][place, :, :frames].numpy() - np.log(mel.clip(1e-5)))
        assert errors[mel >= 1e-4 * mel.max()].max() < 1e-3
        assert batch["gate_padded"][place].tolist() == [0] * (frames - 1) + [1] * (width - frames + 1)
        if "stft" in batch:
            expected = librosa.util.fix_length(magnitude, size=width)
            np.testing.assert_allclose(batch["stft"][place], expected, rtol=0, atol=1e-5 * magnitude.max())


def test_tacotron_sorts_pads_and_gates(clips, clip_folder):
    batch = only_batch(clips, "tacotron", frames_per_step=7, stft=True, keep=["id"])
    assert list(batch) == ["text_padded", "input_lengths", "mel_padded", "gate_padded", "output_lengths", "stft", "id"]
    assert_tacotron_batch(batch, CLIPS["text"], loaded(clip_folder, 22050), 7)


def test_tacotron_on_lj_speech_prefers_the_normalised_text(data, tmp_path):
    lines = [line.split("|") for line in (data / "ljspeech/metadata.csv").read_text().splitlines()]
    paths = [str(data / "ljspeech/wavs" / f"{line[0]}.wav") for line in lines]
    texts, normalized = [line[1] for line in lines], [line[2] for line in lines]
    assert texts[1:] != normalized[1:]
    table = pa.table({"id": range(8), "path": paths, "text": texts, "normalized_text": [None, *normalized[1:]]})
    batch = only_batch(convert(table, tmp_path), "tacotron", keep=["id"])
    assert_tacotron_batch(batch, [texts[0], *normalized[1:]], [librosa.load(path)[0] for path in paths], 1)


CAPTIONS = [["a", "b", "c"], [None, " ", "d"], [], ["no audio"], ["e"], None, ["f", "g"]]


def test_clap_leaves_out_rows_without_audio_or_text(clips_with, clip_folder):
    dataset = clips_with(captions=CAPTIONS)
    (batch,) = loader = make_torch_dataloader(dataset, make_transform_spec("clap"), max_error_rate=0)
    assert list(batch) == ["audio", "audio_lengths", "text"] and batch["audio"].shape == (4, 10000)
    assert batch["text"] == ["a", "d", "e", "f"] and loader.stats.filtered_rows == 3
    waveforms = loaded(clip_folder, 48000)
    assert_padded(batch["audio"], batch["audio_lengths"], [waveforms[row][:10000] for row in (0, 1, 4, 6)])
    every = only_batch(dataset, "clap", all_captions=True, text_fn=str.upper)
    assert every["text"] == [["A", "B", "C"], ["D"], ["E"], ["F", "G"]]
    singles = make_torch_dataloader(dataset, make_transform_spec("clap"), batch_size=1)
    assert [batch["text"][0] for batch in singles] == list("adef")


def test_clap_in_training_varies_the_caption_and_the_crop(clips_with):
    loader = make_torch_dataloader(
        clips_with(captions=CAPTIONS), make_transform_spec("clap", training=True), num_epochs=20
    )
    batches = list(loader)
    assert {batch["text"][0] for batch in batches} == set("abc")
    assert len({tuple(batch["audio"][0, :9].tolist()) for batch in batches}) == 20


def test_a_conversion_keeps_the_rows_that_clap_filters(clip_folder, tmp_path):
    table = pa.table({"path": CLIPS["path"], "caption": ["a", None, None, None, None, "", "b"]})
    dataset = convert(table, tmp_path, make_transform_spec("clap"), audio_root=clip_folder, max_error_rate=0)
    assert len(dataset) == 7 and only_batch(dataset, "clap")["text"] == ["a", "b"]


@pytest.mark.parametrize(
    ("recipe", "bytes_per_second"),
    [("asr", 64000), ("classification", 64000), ("tacotron", 81 * 4 * 22050 / 256), ("clap", 0)],
)
def test_each_recipe_is_sized_and_converted_from_its_config(recipe, bytes_per_second, clip_folder, tmp_path, capsys):
    rows = [{"path": str(clip_folder / name), "text": "a", "label": 1} for name in CLIPS["path"]]
    source = str(write_lines(tmp_path / "rows.jsonl", rows))
    options = ["--config", str(REPOSITORY / f"conf/{recipe}.yaml"), "engine=local", "--json"]
    main(["size", source, *options])
    assert json.loads(capsys.readouterr().out)["bytes_per_second"] == pytest.approx(bytes_per_second, rel=0.02)
    main(["convert", source, str(tmp_path / "out"), *options])
    assert len(petaudio.open_dataset(tmp_path / "out")) == 7


def test_sizing_allows_for_the_slowest_speed_however_rare(clip_folder):
    augmentor = {"speed": {"prob": 0.01, "min_speed_rate": 0.5, "max_speed_rate": 2}}
    spec = make_transform_spec("asr", augmentor=augmentor, training=True)
    assert plan(pa.table({"path": ["0.wav"]}), spec, audio_root=clip_folder).row_bytes >= 2 * 0.7 * 64000


def test_as_a_function_of_frames_a_recipe_gives_unpadded_rows(clips):
    spec = pickle.loads(pickle.dumps(make_transform_spec("asr", labels=string.ascii_lowercase)))
    frame = spec.func(pd.read_parquet(clips.url))
    assert list(frame.columns) == spec.selected_fields == [name for name, *_ in spec.edit_fields]
    assert list(map(len, frame["audio"])) == frame["audio_lengths"].tolist() == [11200, 17600, 4800, 0, 3, 14400, 8000]


@pytest.mark.parametrize(
    ("recipe", "options", "message"),
    [
        ("asr", {"labels": "ab", "tokenizer": list}, "exactly one"),
        ("asr", {"tokenizer": "tokenizer.model"}, "loaded object"),
        ("asr", {"labels": ["a", False]}, "in quotes"),
        ("asr", {"labels": " AB'"}, "lowercase=False"),
        ("asr", {"labels": {"a", "b"}}, "in the order"),
        ("asr", {"text_fn": "lower"}, "function of one text"),
        ("asr", {"augmentor": {"time_stretch": {"prob": 1}}}, "kind 'time_stretch'"),
        ("asr", {"augmentor": {"gain": {"prob": 1, "min_gain": 0}}}, "did you mean 'min_gain_dbfs'"),
        ("asr", {"augmentor": {"gain": {}}}, "no prob"),
        ("asr", {"augmentor": {"gain": {"prob": 2}}}, "gain.prob=2"),
        ("asr", {"augmentor": {"shift": {"prob": 1, "min_shift_ms": 9}}}, "min_shift_ms=9"),
        ("classification", {"labels": ["a", "b", "a"]}, "'a' 2 times"),
        ("classification", {"features": "mel"}, "log_mel"),
        ("classification", {"features": "mfcc", "n_mfcc": 99}, "n_mfcc=99"),
        ("classification", {"spec_augment": {}}, "set features"),
        ("classification", {"features": "mfcc", "spec_augment": {"time_mask": 1}}, "did you mean 'time_masks'"),
        ("tacotron", {"fmin": 9000}, "above fmin"),
        ("tacotron", {"frames_per_step": 0}, "frames_per_step=0"),
        ("clap", {"samples": 0.5}, "samples=0.5"),
        ("tacotron", {"sample_rate": 8000}, "above half the sample rate.*fmax=4000"),
        ("classification", {"features": "mfcc", "fmax": 9000}, "above half the sample rate"),
        ("asr", {"fbank": {"sample_rate": 8000}}, "set the recipe's sample_rate"),
        ("asr", {"fbank": {"into": "fbank"}}, "list KaldiFbank as a step"),
        ("asr", {"pad_id": -1}, "pad_id would have no effect"),
        ("asr", {"tokenizer": str.encode, "unknown_id": 3}, "a tokenizer has its own rules"),
        ("asr", {"labels": "ab", "text_column": False}, "there is no text"),
        ("classification", {"n_mels": 40}, "n_mels would have no effect"),
        ("classification", {"features": "log_mel", "n_mfcc": 13}, "n_mfcc would have no effect"),
        ("classification", {"features": "mfcc", "floor": 1e-3}, "floor would have no effect"),
        ("nsynth", {"preset": 3}, "preset would have no effect"),
        ("nsynth", {"soundfont": "a.sf2", "harmonics": 3}, "harmonics would have no effect"),
        ("whisper", {"text_column": "sentence"}, "text_column would have no effect.*tokenizer="),
    ],
)
def test_a_bad_option_is_refused_at_once(recipe, options, message):
    with pytest.raises(petaudio.PetaudioError, match=message):
        make_transform_spec(recipe, **options)
