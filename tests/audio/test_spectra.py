import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from petaudio.audio.arrays import Arrays, Shapes
from petaudio.audio.spectra import Stft
from tests.audio.support import row
from tests.support import assert_as_librosa

pytestmark = pytest.mark.filterwarnings("ignore:n_fft=.*is too large")


def transform(audio, **options):
    stft = Stft(**options)
    magnitude, phase = np.full((2, stft.bins, int(stft.frames(len(audio)))), np.nan, np.float32)
    stft.fill(row(audio), row(magnitude), row(phase))
    return magnitude, phase


@given(
    n_fft=st.sampled_from([2, 4, 8, 16, 32, 48, 64, 112, 240, 256, 400, 480, 511, 512, 1024, 1200, 2048]),
    hop_length=st.integers(1, 700),
    frames=st.integers(1, 70),
    center=st.booleans(),
    pad_mode=st.sampled_from(["constant", "reflect", "edge", "symmetric"]),
    window=st.sampled_from(["hann", "hamming"]),
    shorter_window=st.booleans(),
)
def test_any_shape_of_stft_equals_librosas(n_fft, frames, shorter_window, **options):
    audio = np.random.default_rng(frames).standard_normal(n_fft + options["hop_length"] * frames - 1, np.float32)
    options |= {"n_fft": n_fft, "win_length": max(2, n_fft * 3 // 4) if shorter_window else None}
    assert_as_librosa(*transform(audio, **options), audio, **options)


@pytest.mark.parametrize("pad_mode", ["constant", "reflect", "edge", "symmetric"])
@pytest.mark.parametrize("samples", [1, 2, 7, 100, 300])
def test_a_clip_shorter_than_its_padding_is_continued_as_numpy_does(samples, pad_mode):
    audio, options = np.random.default_rng(0).standard_normal(samples, np.float32), {"n_fft": 512, "hop_length": 9}
    magnitude, phase = transform(audio, pad_mode=pad_mode, **options)
    assert_as_librosa(magnitude, phase, np.pad(audio, 256, pad_mode), center=False, **options)


@pytest.mark.parametrize("n_fft", [320, 400, 480, 512, 800, 1024, 1200, 2048])
def test_the_usual_lengths_have_a_compiled_fft(n_fft):
    assert Stft(n_fft, 160).fuses


@pytest.mark.parametrize("gain", [1e-12, 1e-6, 1, 32768])
def test_quiet_and_loud_tones_keep_the_tolerance(gain):
    audio = (gain * np.sin(0.3 * np.arange(16000))).astype(np.float32)
    assert_as_librosa(*transform(audio, n_fft=1024, hop_length=256), audio)


def test_silence_has_no_magnitude_and_no_phase():
    magnitude, phase = transform(np.zeros(8000, np.float32), n_fft=1024, hop_length=256)
    assert not magnitude.any() and not phase.any()


def test_nothing_is_written_outside_the_output():
    stft, audio = Stft(64, 16), np.ones(16 * 20, np.float32)
    block = np.full((3, stft.bins, 21), -7, np.float32)
    stft.fill(row(audio), row(block[1]), None)
    assert (block[[0, 2]] == -7).all() and (block[1] >= 0).all()


@pytest.mark.parametrize("n_fft", [64, 62])
def test_rows_of_any_length_are_written_into_their_own_part_of_a_padded_batch(n_fft):
    stft, lengths = Stft(n_fft, 16, center=False), np.array([900, 10, 70, 64 + 16 * 15, 64 + 16 * 16])
    audio = Arrays.empty(Shapes.alike(5, (2, 0)).with_lengths(lengths))
    audio.data[:] = np.random.default_rng(0).standard_normal(len(audio.data))
    batch = np.full((5, 2, stft.bins, 60), -7, np.float32)
    magnitude, phase = (
        Arrays.of_block(batch),
        Arrays.empty(Shapes.alike(5, (2, stft.bins, 0)).with_lengths(stft.frames(lengths))),
    )
    magnitude.lengths[:] = phase.lengths
    stft.fill(audio, magnitude, phase)
    for samples, padded, angles in zip(audio.rows(), batch, phase.rows(), strict=True):
        frames = angles.shape[-1]
        assert (padded[..., frames:] == -7).all() and bool(frames) == (samples.shape[1] >= n_fft)
        if frames:
            assert_as_librosa(padded[..., :frames], angles, samples, n_fft=n_fft, hop_length=16, center=False)
