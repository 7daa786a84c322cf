import numpy as np
import pyarrow as pa
import pytest
import soundfile

import petaudio
from petaudio import make_torch_dataloader, make_transform_spec
from tests.support import convert

SAMPLES = [0, 1, 150, 201, 2600, 48_001, 479_700, 479_990, 480_000]


class Letters:
    def convert_tokens_to_ids(self, token):
        return {"<|startoftranscript|>": 1}[token]

    def encode(self, text):
        return [1, 2, *map(ord, text), 3]


def clips_of(folder, lengths):
    random, paths = np.random.default_rng(0), [str(folder / f"{n}.wav") for n in range(len(lengths))]
    for path, samples in zip(paths, lengths, strict=True):
        soundfile.write(path, random.uniform(-0.5, 0.5, samples) * np.sin(np.arange(samples) / 999) ** 4, 16000)
    return convert(pa.table({"path": paths, "text": ["ab"[: 1 + n % 2] for n in range(len(paths))]}), folder / "out")


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    return clips_of(tmp_path_factory.mktemp("whisper"), SAMPLES)


@pytest.mark.parametrize("on_device", [False, True])
@pytest.mark.parametrize("n_mels", [80, 128])
def test_features_are_the_extractors(clips, n_mels, on_device):
    extractor = pytest.importorskip("transformers").WhisperFeatureExtractor(feature_size=n_mels)
    spec = make_transform_spec("whisper", n_mels=n_mels, attention_mask=True)
    (batch,) = make_torch_dataloader(clips, spec, device_features=on_device)
    expected = extractor(
        [clips[n]["audio"] for n in range(len(clips))], sampling_rate=16000, return_attention_mask=True
    )
    np.testing.assert_allclose(batch["input_features"], expected["input_features"], atol=1e-3, rtol=0)
    np.testing.assert_array_equal(batch["attention_mask"], expected["attention_mask"])


def test_labels_lack_the_start_token_and_are_padded_for_the_loss(clips):
    batch = next(iter(make_torch_dataloader(clips, make_transform_spec("whisper", tokenizer=Letters()), batch_size=2)))
    assert list(batch) == ["input_features", "labels"]
    assert batch["labels"].tolist() == [[2, 97, 3, -100], [2, 97, 98, 3]]


def test_nothing_is_cut_silently(clips, tmp_path):
    with pytest.raises(petaudio.PetaudioError, match="has 4 tokens, and the model takes 3"):
        list(make_torch_dataloader(clips, make_transform_spec("whisper", tokenizer=Letters(), max_label_tokens=3)))
    long, spec = clips_of(tmp_path, [100, 480_001]), make_transform_spec("whisper")
    with pytest.warns(petaudio.PetaudioWarning, match="will fail"):
        loader = make_torch_dataloader(long, spec)
    with pytest.raises(petaudio.PetaudioError, match=r"1\.wav.*Whisper hears 30 s"):
        list(loader)
    assert (
        len(next(iter(make_torch_dataloader(long, spec, filters=("audio_seconds", "<=", 30))))["input_features"]) == 1
    )
