import io
from pathlib import Path

import av
import numpy as np
import pytest
import soundfile

from petaudio import PetaudioError
from petaudio.audio.codecs import flac
from petaudio.audio.codecs.clip import Clip, ClipBytes
from petaudio.audio.codecs.decode import decode, new_samples
from petaudio.storage.files import Storage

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


def by_kernel(content, frames=None, most_bytes=1 << 30, reached=None):
    """None where the kernel leaves the file to libsndfile."""

    def read_at(offset, size):
        piece = content[offset : offset + min(size, most_bytes)]
        if reached is not None:
            reached.append(offset + len(piece))
        return piece

    opened, head = ClipBytes(read_at, len(content)), content[:50]
    if not (layout := flac.parse_header(head, opened)):
        return None
    guarded = np.full((min(frames or layout.frames, 1 << 22) + 2, layout.channels), 7, np.float32)
    filled = flac.fill(opened, head, layout, guarded[1:-1])
    assert (guarded[[0, -1]] == 7).all()
    return guarded[1:-1] if filled else None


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


def test_a_crop_reads_little_and_short_reads_change_nothing():
    content, reached = by_libflac(np.tile(list(signals(1))[4], (20, 1))), []
    expected = by_libsndfile(content)
    np.testing.assert_array_equal(by_kernel(content, 10000, reached=reached), expected[:10000])
    assert max(reached) < len(content) / 10
    np.testing.assert_array_equal(by_kernel(content, most_bytes=999), expected)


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
    assert refused > 300


def outcome(content, empty):
    try:
        return decode(Clip("held", encoded=content), Storage(), empty=empty)[0].tobytes()
    except PetaudioError as error:
        return str(error)


def test_a_file_that_is_cut_short_fares_as_with_libsndfile():
    content = by_libflac(next(signals(1)))
    for size in (10, 42, 60, 9000, len(content) - 1):
        assert outcome(content[:size], new_samples) == outcome(content[:size], None)


def test_real_files_fare_as_with_the_libraries(data):
    contents = list(map(Path.read_bytes, (data / "formats").rglob("*.flac")))
    assert any(by_kernel(content) is not None for content in contents)
    for content in contents:
        assert outcome(content, new_samples) == outcome(content, None)
