import librosa
import numpy as np
import pytest

from petaudio.audio.mel import SMALLEST_POWER, Mel, fill_cepstrum
from petaudio.audio.spectra import Stft
from tests.audio.support import row

pytestmark = pytest.mark.filterwarnings("ignore:n_fft=.* is too large", "ignore:Empty filters")


def tone(samples):
    noise = np.random.default_rng(samples).normal(0, 1e-3, samples)
    return (0.5 * np.sin(0.3 * np.arange(samples)) + noise).astype(np.float32)


@pytest.mark.parametrize(
    ("samples", "stft", "options"),
    [
        (9000, {"n_fft": 1024, "hop_length": 256, "pad_mode": "reflect"}, {"n_mels": 80, "fmax": 8000, "power": 1}),
        (5001, {"n_fft": 512, "hop_length": 160, "win_length": 400}, {"n_mels": 64, "fmin": 1500}),
        (4000, {"n_fft": 64, "hop_length": 100, "center": False}, {"n_mels": 128}),
        (16000, {"n_fft": 400, "hop_length": 160}, {"n_mels": 40, "htk": True, "norm": None, "fmin": 20}),
        (700, {"n_fft": 1024, "hop_length": 256}, {"n_mels": 23, "fmax": 20000}),
        (6000, {"n_fft": 256, "hop_length": 64}, {"n_mels": 1, "power": 1.5}),
    ],
)
def test_mel_and_magnitude_are_librosas(samples, stft, options):
    audio, mel = tone(samples), Mel(Stft(**stft), **options)
    expected = librosa.feature.melspectrogram(y=audio, sr=22050, **stft, **options)
    spectrum = abs(librosa.stft(audio, **stft))
    alone, together, magnitude = (np.full_like(like, np.nan, order="C") for like in (expected, expected, spectrum))
    mel.fill(22050, row(audio), row(alone))
    mel.fill(22050, row(audio), row(together), row(magnitude))
    np.testing.assert_allclose(alone, expected, rtol=1e-4, atol=1e-7 * expected.max())
    np.testing.assert_allclose(magnitude, spectrum, rtol=0, atol=1e-5 * spectrum.max())
    assert np.array_equal(alone, together)


@pytest.mark.parametrize("gain", [0, 1e-9, 1, 1e9])
@pytest.mark.parametrize("floor", [1e-40, 1e-30, 1e-5, 3])
def test_the_fused_logarithm_is_numpys(gain, floor):
    audio, mel = tone(9000) * np.float32(gain), Mel(Stft(512, 128), 40)
    linear, logarithm = np.empty((2, 40, 71), np.float32)
    mel.fill(16000, row(audio), row(linear))
    mel.fill(16000, row(audio), row(logarithm), floor=floor)
    np.testing.assert_allclose(logarithm, np.log(np.maximum(linear, np.float32(floor))), rtol=1e-6, atol=1e-6)


def test_a_sample_that_is_not_a_number_spoils_its_own_frames_only():
    audio, logarithm = tone(9000), np.empty((40, 71), np.float32)
    audio[0] = np.nan
    Mel(Stft(512, 128), 40).fill(16000, row(audio), row(logarithm), floor=1e-5)
    assert np.isnan(logarithm[:, :2]).all() and np.isfinite(logarithm[:, 3:]).all()


@pytest.mark.parametrize("top_db", [80.0, 20.0, None])
def test_the_cepstrum_is_librosas(top_db):
    mel = librosa.feature.melspectrogram(y=np.pad(tone(6000), 3000), sr=16000, n_fft=512, n_mels=40)
    expected = librosa.feature.mfcc(S=librosa.power_to_db(mel, top_db=top_db), n_mfcc=13)
    cepstrum = np.empty(expected.shape, np.float32)
    fill_cepstrum(row(np.log(np.maximum(mel, SMALLEST_POWER), order="C")), top_db, row(cepstrum))
    np.testing.assert_allclose(cepstrum, expected, rtol=0, atol=1e-3)


def test_an_output_of_the_wrong_size_never_reaches_the_kernel():
    with pytest.raises(ValueError, match="does not have the shape"):
        Mel(Stft(1024, 256), 8).fill(16000, row(tone(9000)), row(np.empty((8, 35), np.float32)))
