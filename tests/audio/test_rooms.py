import numpy as np
import pytest
import scipy.signal

from petaudio.audio.rooms import reverberate
from tests.audio.support import in_rows


@pytest.mark.parametrize("taps", [1, 255, 2048, 2049, 3072, 9000, 70000])
def test_convolution_equals_scipys(taps):
    random = np.random.default_rng(taps)
    shapes = [(1,), (300,), (2047,), (2048,), (2, 4097), (50000,)]
    clips = [random.uniform(-1, 1, shape) for shape in shapes]
    responses = [random.uniform(-1, 1, max(1, taps - row)) for row in range(len(clips))]
    audio = in_rows(clips)
    assert not reverberate(audio, in_rows(responses)).any()
    for found, clip, response in zip(audio.rows(), clips, responses, strict=True):
        heard = scipy.signal.fftconvolve(np.atleast_2d(clip), response[None], axes=1)
        expected = heard[:, abs(response).argmax() :][:, : clip.shape[-1]].reshape(clip.shape)
        np.testing.assert_allclose(found, expected * np.sqrt(np.mean(clip**2) / np.mean(expected**2)), atol=3e-6)


def test_silence_stays_and_a_silent_response_changes_nothing():
    audio = in_rows([np.zeros(900), np.ones(900), np.ones(900)])
    assert reverberate(audio, in_rows([np.ones(9), np.zeros(9), np.zeros(0)])).tolist() == [False, True, True]
    assert [set(row) for row in audio.rows()] == [{0}, {1}, {1}]
