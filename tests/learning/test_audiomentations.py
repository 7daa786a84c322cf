"""The transforms of audiomentations fit `MapAudio` as they are."""

import audiomentations
import numpy as np
import pytest

import petaudio
from petaudio import make_torch_dataloader, make_transform_spec, steps
from tests.support import convert


@pytest.fixture(scope="module")
def digits(data, tmp_path_factory):
    return convert(sorted((data / "fsdd").glob("*.wav"))[::20], tmp_path_factory.mktemp("digits"))


def audio(dataset, *listed, training=None, **options):
    spec = make_transform_spec(["asr", *listed], training=training)
    (batch,) = make_torch_dataloader(dataset, spec, batch_size=64, output="numpy", **options)
    return batch["audio"]


def test_a_transform_gives_what_it_gives_by_itself(digits):
    low_pass = audiomentations.LowPassFilter(900, 900, min_rolloff=12, max_rolloff=12, p=1)
    for found, clean in zip(audio(digits, steps.MapAudio(low_pass)), audio(digits), strict=True):
        np.testing.assert_allclose(found[:2000], low_pass(clean, 16000)[:2000], atol=1e-6)


def test_a_composition_repeats_with_any_workers_and_is_off_in_evaluation(digits):
    step = steps.MapAudio(
        audiomentations.Compose(
            [
                audiomentations.AddGaussianSNR(p=0.8),
                audiomentations.SevenBandParametricEQ(p=0.5),
                audiomentations.PitchShift(p=0.5),
                audiomentations.OneOf([audiomentations.Gain(), audiomentations.ClippingDistortion()]),
            ]
        )
    )
    first = audio(digits, step, workers_count=1)
    np.testing.assert_array_equal(first, audio(digits, step, workers_count=4))
    for other in (audio(digits), audio(digits, step, seed=1)):  # One row in 40 draws no transform.
        assert (first != other).any(axis=1).mean() > 0.85
    np.testing.assert_array_equal(audio(digits, step, training=False), audio(digits))


def test_a_transform_that_moves_the_sound_is_refused_beside_timed_columns():
    with pytest.raises(petaudio.PetaudioError, match="Shift moves the sound in time"):
        make_transform_spec(
            ["asr", steps.MapAudio(audiomentations.Compose([audiomentations.Shift()]))], timed=["words"]
        )
