"""The kernel that reads a piece's files, against libsndfile."""

import numpy as np
import pytest
import soundfile

from petaudio.audio.arrays import Arrays, Shapes
from petaudio.audio.codecs.direct import read_clips
from petaudio.audio.kernels import clip_table
from tests.support import samples_of, write_noise


def read(path, channels, first=0, frames=None, room=0):
    """One clip as [lines, frames], read to an odd place in a buffer with `room` to spare; None if it is left."""
    info, table = soundfile.info(path), clip_table.make_table(1)
    columns = [clip_table.RATE, clip_table.CHANNELS, clip_table.FRAMES, clip_table.FIRST_FRAME]
    table[0, columns] = info.samplerate, info.channels, info.frames, first
    shapes = Shapes.alike(1, (info.channels if channels == "keep" else 1, frames or info.frames - first))
    buffer = np.full(room + 6 + int(shapes.heights[0] * shapes.lengths[0]), 7, np.float32)
    output = Arrays.empty(shapes, lambda count, dtype: buffer[3:])
    left = read_clips([bytes(path)], table, channels, output)
    assert (buffer[:3] == 7).all() and (buffer[-room - 3 :] == 7).all()
    return None if left else output.rows()[0]


@pytest.mark.parametrize("container", ["WAV", "WAVEX"])
@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24", "PCM_32", "FLOAT"])
@pytest.mark.parametrize("channels", [1, 2, 5])
def test_samples_are_libsndfiles(tmp_path, container, subtype, channels):
    path, noise = tmp_path / "a.wav", np.random.default_rng(0).uniform(-1, 1, (40001, channels))
    soundfile.write(path, noise, 16000, subtype, format=container)
    expected = samples_of(path).T
    assert np.array_equal(read(path, "keep"), expected)
    assert np.array_equal(read(path, channels - 1, 33333, 1234)[0], expected[-1, 33333:34567])
    assert np.allclose(read(path, "mean")[0], expected.mean(axis=0), atol=1e-7)


@pytest.mark.parametrize("frames", [1, 7, 8, 31, 33, 40001])
def test_a_large_batch_that_is_written_past_the_cache_has_the_same(tmp_path, frames):
    path = write_noise(tmp_path / "a.wav", 3)
    assert np.array_equal(read(path, "mean", 5, frames, room=3 << 20), samples_of(path).T[:, 5 : 5 + frames])


@pytest.mark.parametrize("subtype", ["PCM_U8", "ULAW", "DOUBLE", "IMA_ADPCM"])
def test_other_codecs_are_left_to_the_general_decoder(tmp_path, subtype):
    assert read(write_noise(tmp_path / "a.wav", 0.5, subtype=subtype), "mean") is None


def test_a_stretch_past_the_end_is_left(tmp_path):
    assert read(write_noise(tmp_path / "a.wav", 1), "mean", 15000, 1001) is None
