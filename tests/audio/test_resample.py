import librosa
import numpy as np
import pytest
import soundfile

import petaudio
from petaudio.audio.arrays import Arrays
from petaudio.audio.resample import resample_rows, resampled_lengths, stretch_rows
from tests.audio.support import in_rows
from tests.support import assert_as_librosa


def room_for(audio, rates, targets):
    room = Arrays.empty(audio.with_lengths(resampled_lengths(audio.lengths, rates, targets)))
    room.data[:] = 9
    return room


@pytest.mark.parametrize("target", [8000, 16000, 22050, 44100])
def test_rows_of_any_rate_equal_librosas(target):
    random = np.random.default_rng(target)
    rates = np.array([8000, 16000, 16001, 22050, 24000, 32000, 44100, 44100, 44100, 48000, 48000, 96000, 192000])
    shapes = [(*([2] if row % 3 else []), random.integers(66000, 90000)) for row in range(len(rates))]
    shapes[7:9] = (0,), (2, 700)
    audio = in_rows([random.uniform(-0.5, 0.5, shape) for shape in shapes])
    result = room_for(audio, rates, target)
    resample_rows(audio, rates, np.full(len(rates), target), result)
    for found, clip, rate in zip(result.rows(), audio.rows(), rates, strict=True):
        expected = librosa.resample(clip, orig_sr=rate, target_sr=target) if clip.size else clip
        np.testing.assert_allclose(found, expected, atol=2e-6, err_msg=str(rate))


@pytest.mark.parametrize("target", [3200, 8000, 14400, 17600, 32000, 96000])
def test_the_kernel_takes_any_length_and_may_write_over_its_input(target):
    random = np.random.default_rng(target)
    lengths = [0, 1, 2, 17, *range(6130, 6150, 3), *range(12270, 12295, 3), 30000]
    clips = [random.uniform(-0.5, 0.5, (2, length)).astype(np.float32) for length in lengths]
    block = in_rows([np.pad(clip, [(0, 0), (0, 6 * clip.shape[1])], constant_values=9) for clip in clips])
    audio = block.shortened(np.array(lengths))
    rates, targets = np.full(len(clips), 16000), np.full(len(clips), target)
    result = block.shortened(resampled_lengths(audio.lengths, rates, targets))
    stretch_rows(audio, rates, targets, targets, result)
    for found, clip in zip(result.rows(), clips, strict=True):
        expected = librosa.resample(np.pad(clip, [(0, 0), (1000, 0)]), orig_sr=16000, target_sr=target)
        np.testing.assert_allclose(found, expected[:, target // 16 :][:, : found.shape[1]], atol=2e-6)
    for row, length in zip(block.rows(), np.maximum(lengths, result.lengths), strict=True):
        assert (row[:, length:] == 9).all()


def test_features_of_minutes_of_resampled_speech_keep_their_tolerances(data):
    speech = np.concatenate([soundfile.read(path, dtype="float32")[0] for path in (data / "ljspeech/wavs").iterdir()])
    speech = np.resize(speech, 120 * 22050)
    steps = petaudio.steps
    spec = petaudio.make_transform_spec([steps.LoadAudio(), steps.Resample(16000), steps.Spectrogram(hop_length=256)])
    row = spec.apply(speech, 22050)
    assert_as_librosa(row["spectrogram"], row["phase"], librosa.resample(speech, orig_sr=22050, target_sr=16000))
