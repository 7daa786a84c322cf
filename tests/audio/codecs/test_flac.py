import io
import math
from pathlib import Path

import av
import numpy as np
import psutil
import pyarrow as pa
import pytest
import soundfile

from petaudio import PetaudioError
from petaudio.audio.codecs.clip import Clip
from petaudio.audio.codecs.decode import open_decoder
from petaudio.audio.codecs.direct import read_clips
from petaudio.audio.kernels.clip_table import ADDRESS, CHANNELS, FIRST_FRAME, SIZE, make_table
from petaudio.audio.kernels.clip_table import FRAMES as FRAMES_COLUMN
from petaudio.storage.files import Storage
from tests.audio.support import row

FRAMES = 21001


def signals(channels):
    """Between them they make encoders use every kind of subframe and of stereo."""
    random, time = np.random.default_rng(0), np.arange(FRAMES)[:, None]
    noise = random.uniform(-1, 1, (FRAMES, channels))
    chord = sum(0.06 * np.sin(0.11 * harmonic**1.3 * time) for harmonic in range(1, 14))
    first = np.arange(channels) == 0
    yield from (noise, 0 * noise + 0.25, np.round(noise * 8) / 16, np.where(time % 997, 1e-4, 1) * noise)
    yield from (chord + 1e-3 * noise, chord + 0.02 * noise * first, chord + 0.02 * noise * ~first)
    yield chord + 0.05 * noise[:, :1] * np.where(first, 1, -1)


def by_libflac(samples, subtype="PCM_16", rate=44100):
    soundfile.write(file := io.BytesIO(), samples, rate, subtype, format="FLAC")
    return file.getvalue()


def by_ffmpeg(samples, options):
    with av.open(file := io.BytesIO(), "w", format="flac") as container:
        stream = container.add_stream("flac", 11025, options=options)
        stream.layout = "stereo"
        frame = av.AudioFrame.from_ndarray((samples * 32767).astype(np.int16).reshape(1, -1), "s16", "stereo")
        frame.sample_rate, frame.pts = 11025, 0
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return file.getvalue()


def by_kernel(content, start=0, frames=None, path=None):
    """From a file at `path`, or else from memory. None where the kernel leaves the clip to libsndfile."""
    table, held = make_table(1), pa.py_buffer(content)
    if path:
        path.write_bytes(content)
    else:
        table[0, [ADDRESS, SIZE]] = held.address, held.size
    paths = [bytes(path) if path else b""]
    if read_clips(paths, table, "mean", row(np.empty(0, np.float32))):
        return None
    table[0, FIRST_FRAME], length = start, frames or min(table[0, FRAMES_COLUMN] - start, 1 << 22)
    guarded = np.full((table[0, CHANNELS] + 2, length), 7, np.float32)
    left = read_clips(paths, table, "keep", row(guarded[1:-1]))
    assert (guarded[[0, -1]] == 7).all()
    return None if left else guarded[1:-1].T


def by_libsndfile(content):
    return soundfile.read(io.BytesIO(content), dtype="float32", always_2d=True)[0]


@pytest.mark.parametrize(("channels", "rate"), [(1, 16000), (2, 44100), (5, 7001)])
@pytest.mark.parametrize("subtype", ["PCM_S8", "PCM_16", "PCM_24"])
def test_libflacs_files_decode_as_libsndfile_decodes_them(subtype, channels, rate):
    for content in (by_libflac(samples, subtype, rate) for samples in signals(channels)):
        np.testing.assert_array_equal(by_kernel(content), by_libsndfile(content))


@pytest.mark.parametrize(
    "options",
    [
        {"compression_level": "0", "ch_mode": "left_side"},
        {"compression_level": "2", "ch_mode": "right_side", "frame_size": "192"},
        {"compression_level": "8", "ch_mode": "mid_side", "frame_size": "100"},
        {"compression_level": "11", "frame_size": "5000"},
    ],
)
def test_ffmpegs_files_decode_as_libsndfile_decodes_them(options):
    for content in (by_ffmpeg(samples, options) for samples in signals(2)):
        np.testing.assert_array_equal(by_kernel(content), by_libsndfile(content))


@pytest.mark.parametrize("encode", [by_libflac, lambda samples: by_ffmpeg(samples, {"frame_size": "300"})])
def test_any_segment_is_found_whatever_the_bit_rate_does(tmp_path, encode):
    silence = np.zeros((40 * FRAMES, 2))
    content = encode(np.concatenate([*signals(2), silence, *signals(2), silence[:FRAMES]]))
    expected = by_libsndfile(content)
    for start in [1, 4096, len(expected) - 500, *np.random.default_rng(0).integers(len(expected) - 500, size=40)]:
        for path in (None, tmp_path / "a.flac"):
            np.testing.assert_array_equal(by_kernel(content, start, 500, path), expected[start : start + 500])
    assert by_kernel(content, len(expected) - 499, 500) is None


def test_a_crop_reads_little_of_its_file(tmp_path):
    content = by_libflac(np.tile(list(signals(1))[4], (100, 1)))
    for start in (0, 50 * FRAMES):
        by_kernel(content, start, 10000, tmp_path / "a.flac")
        before = psutil.Process().io_counters().read_chars
        assert by_kernel(content, start, 10000, tmp_path / "a.flac") is not None
        assert 0 < psutil.Process().io_counters().read_chars - before < len(content) / 20


def test_damage_never_gives_other_samples():
    random, refused = np.random.default_rng(0), 0
    for content in (by_libflac(samples[:5000]) for samples in signals(2)):
        expected = by_libsndfile(content)
        for _ in range(150):
            damaged, at = bytearray(content), int(random.integers(42, len(content)) ** random.choice([1, 0.7]))
            damaged[at : at + random.integers(3)] = random.bytes(random.integers(4))
            if (samples := by_kernel(bytes(damaged))) is None:
                refused += 1
            elif at >= 42:  # No checksum covers the stream's own header.
                np.testing.assert_array_equal(samples, expected)
            if at >= 42 and (samples := by_kernel(bytes(damaged), 4200, 500)) is not None:
                np.testing.assert_array_equal(samples, expected[4200:4700])
    assert refused > 300


def outcome(content, compiled):
    try:
        with open_decoder(Clip("held", encoded=content), Storage(), compiled=compiled) as decoder:
            return b"".join(block.tobytes() for block in decoder.blocks(0, math.inf))
    except PetaudioError as error:
        return str(error)


def test_a_file_that_is_cut_short_fares_as_with_libsndfile():
    content = by_libflac(next(signals(1)))
    for size in (10, 42, 60, 9000, len(content) - 1):
        assert outcome(content[:size], True) == outcome(content[:size], False)


def test_real_files_fare_as_with_the_libraries(data):
    contents = list(map(Path.read_bytes, (data / "formats").rglob("*.flac")))
    assert any(by_kernel(content) is not None for content in contents)
    for content in contents:
        assert outcome(content, True) == outcome(content, False)
