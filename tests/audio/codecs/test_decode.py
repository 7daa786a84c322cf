import os
import struct

import librosa
import numpy as np
import pytest
import soundfile

from petaudio import PetaudioError
from petaudio.audio.codecs.clip import Clip
from petaudio.audio.resample import resample, resampled_lengths
from petaudio.storage.files import Storage
from tests.audio.support import decode, probe
from tests.support import write_noise


def assert_as_libsndfile(path):
    expected, rate = soundfile.read(path, dtype="float32", always_2d=True)
    samples, found_rate = decode(Clip(str(path)), Storage())
    np.testing.assert_array_equal(samples, expected)
    assert found_rate == rate and samples.dtype == np.float32
    assert probe(Clip(str(path)), Storage()) == (rate, expected.shape[1], len(expected))


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(
    ("name", "subtype"), [("a.wav", "PCM_16"), ("a.wav", "PCM_24"), ("a.wav", "FLOAT"), ("a.flac", None)]
)
def test_samples_equal_libsndfiles(tmp_path, name, subtype, channels):
    path = write_noise(tmp_path / name, 5, 22050, channels, subtype)
    assert_as_libsndfile(path)
    np.testing.assert_array_equal(
        decode(Clip(str(path)), Storage(), lambda rate: (0, rate // 2))[0],
        decode(Clip(str(path)), Storage())[0][:11025],
    )


def test_wav_with_odd_chunks_or_no_samples(tmp_path):
    whole = write_noise(tmp_path / "a.wav", 0.1).read_bytes()
    extra = b"junk" + struct.pack("<I", 3) + b"abc\0"
    padded = whole[:4] + struct.pack("<I", len(whole) + 2 * len(extra) - 8) + whole[8:36] + extra + whole[36:] + extra
    for content in (padded, write_noise(tmp_path / "b.wav", 0).read_bytes()):
        (tmp_path / "c.wav").write_bytes(content)
        assert_as_libsndfile(tmp_path / "c.wav")


@pytest.mark.parametrize("content", [b"", b"<html>not found</html>", b"RIFF\0\0\0\0WAVEfmt "])
def test_a_file_that_is_not_audio_is_named_and_left_closed(tmp_path, content):
    (path := tmp_path / "a.wav").write_bytes(content)
    before = len(os.listdir("/dev/fd"))
    with pytest.raises(PetaudioError, match=r"a\.wav cannot be decoded"):
        probe(Clip(str(path)), Storage())
    assert len(os.listdir("/dev/fd")) == before


@pytest.mark.parametrize(("rate", "shape"), [(44100, (10001,)), (8000, (2, 999)), (48000, (1,))])
def test_resampling_equals_librosas(rate, shape):
    audio = np.random.default_rng(0).standard_normal(shape, np.float32)
    expected = librosa.resample(audio, orig_sr=rate, target_sr=16000)
    result = np.empty((*shape[:-1], resampled_lengths(shape[-1], rate, 16000)), np.float32)
    resample(audio, rate, 16000, result)
    np.testing.assert_allclose(result, expected, atol=1e-6)


@pytest.mark.parametrize(("channels", "level"), [(1, 0.5), (1, 0.97), (2, 0.9)])
def test_opus_comes_from_pyav_with_the_samples_of_libsndfile(tmp_path, monkeypatch, channels, level):
    time = np.arange(100_001) / 48000
    voiced = 0.3 * np.sin(2 * np.pi * 3 * time) * np.sign(np.sin(2 * np.pi * 140 * time))
    path = tmp_path / "a.opus"
    samples = np.stack([voiced, -voiced / 2][:channels], axis=1)
    options = {} if soundfile.__version__.startswith("0.12") else {"compression_level": level}
    soundfile.write(path, samples, 48000, "OPUS", format="OGG", **options)
    expected, _ = soundfile.read(path, dtype="float32", always_2d=True)
    monkeypatch.delattr(soundfile.SoundFile, "read")
    np.testing.assert_allclose(decode(Clip(str(path)), Storage())[0], expected, atol=1e-4)  # Each has its own libopus.
    part, _ = decode(Clip(str(path)), Storage(), lambda rate: (777, 5000))
    np.testing.assert_allclose(part, expected[777:5000], atol=1e-4)  # Each has its own libopus.
