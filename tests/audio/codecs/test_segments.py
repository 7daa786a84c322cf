import sys

import av
import numpy as np
import pytest
import soundfile

import petaudio
from petaudio.audio.codecs import decode as decoding
from petaudio.audio.codecs.clip import Clip
from petaudio.steps import CropOrPad, LoadAudio, Map, Resample
from petaudio.storage.files import Storage
from tests.audio.support import decode, probe
from tests.support import convert, loaded, samples_of, write_lines, write_noise

RATE = 16000


def tone(seconds):
    """Quiet at first, so that a variable bit rate varies."""
    time = np.arange(seconds * RATE)
    return (
        0.3 * np.sin(time * (0.05 + time * 1e-7))
        + np.random.default_rng(0).normal(0, 0.05, len(time)) * (time // RATE % 2)
    ).astype("f")


def write(path, seconds, subtype=None):
    with soundfile.SoundFile(path, "w", RATE, 1, subtype) as file:
        for block in np.array_split(tone(seconds), seconds):  # libsndfile's Vorbis encoder overflows its stack on more.
            file.write(block)
    return Clip(str(path))


def encode(path, codec, samples, options=None, **container_options):
    with av.open(str(path), "w", options=container_options) as container:
        stream = container.add_stream(codec, RATE, options=options)
        stream.layout = "mono"
        frame = av.AudioFrame.from_ndarray(samples[None], "fltp", "mono")
        frame.sample_rate, frame.pts = RATE, 0
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return Clip(str(path))


@pytest.mark.parametrize("name", ["a.wav", "a.flac", "a.mp3", "a.ogg", "gsm.wav", "alac.m4a", "aac.m4a"])
def test_a_segment_has_the_samples_that_decoding_it_all_gives(tmp_path, name):
    path = tmp_path / name
    if name.endswith("m4a"):
        clip = encode(path, path.stem, tone(40), {"aac_pns": "0", "aac_coder": "fast"} if path.stem == "aac" else None)
    else:
        clip = write(path, 40, "GSM610" if "gsm" in name else None)
    whole, _ = decode(clip, Storage())
    assert len(whole) >= 40 * RATE
    for start in [
        *np.random.default_rng(0).integers(len(whole), size=6).tolist(),
        1,
        35 * RATE,
        len(whole) - 2000,
        len(whole),
        len(whole) + RATE,
    ]:
        for each in (clip, Clip("held", encoded=path.read_bytes())):
            segment, _ = decode(each, Storage(), lambda rate, start=start: (start, start + 3000))
            assert segment.shape == whole[start : start + 3000].shape
            np.testing.assert_allclose(
                segment, whole[start : start + 3000], rtol=0, atol=1e-6 if name in ("a.mp3", "aac.m4a") else 0
            )


def test_segments_of_a_long_file_do_not_each_decode_all_of_it(tmp_path, monkeypatch):
    write(tmp_path / "a.mp3", 60)
    read, decoded = soundfile.SoundFile.read, []
    monkeypatch.setattr(
        soundfile.SoundFile, "read", lambda *given, **options: decoded.append(read(*given, **options)) or decoded[-1]
    )
    rows = [{"audio_filepath": "a.mp3", "offset": 6 * n, "duration": 1} for n in range(10)]
    assert len(convert(write_lines(tmp_path / "m.json", rows), tmp_path / "out")) == 10
    assert 10 * RATE <= sum(map(len, decoded)) < 2 * 10 * 4 * RATE  # Once for the sample, and once to convert.


def test_an_mp3_that_understates_its_length_is_decoded_to_its_end(tmp_path):
    noise = np.random.default_rng(0).normal(0, 0.1, 2 * RATE).astype("f")
    parts = [
        encode(tmp_path / f"{rate}.mp3", "libmp3lame", noise, {"b": rate}, write_xing="0", id3v2_version="0")
        for rate in ("128k", "32k")
    ]
    (path := tmp_path / "joined.mp3").write_bytes(b"".join(Storage().read(part.url) for part in parts))
    frames = sum(probe(part, Storage())[2] for part in parts)
    assert soundfile.info(path).frames < frames == len(decode(Clip(str(path)), Storage())[0])


def test_without_pyav_the_error_names_the_extra(tmp_path, monkeypatch):
    clip = encode(tmp_path / "a.m4a", "aac", tone(1))
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(petaudio.PetaudioError, match=r"a\.m4a cannot be decoded.*\[ffmpeg\]"):
        probe(clip, Storage())


def test_a_playlist_does_not_lead_to_other_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_noise(tmp_path / "other.wav", 0.1)
    (tmp_path / "a.m4a").write_text("ffconcat version 1.0\nfile other.wav\n")
    with pytest.raises(petaudio.PetaudioError, match="cannot be decoded"):
        probe(Clip(str(tmp_path / "a.m4a")), Storage())


@pytest.mark.parametrize("name", ["a.wav", "a.flac"])
def test_a_clip_past_the_limit_is_refused_and_a_segment_of_it_is_not(tmp_path, monkeypatch, name):
    monkeypatch.setattr(decoding, "MAX_CLIP_SAMPLES", 1000)
    clip = Clip(str(write_noise(tmp_path / name, 1)))
    with pytest.raises(petaudio.PetaudioError, match="more than 1,000 samples"):
        probe(clip, Storage())
    assert probe(clip, Storage(), lambda rate: (5000, 6000))[2] == 1000


def test_channels_are_averaged_picked_or_kept(tmp_path):
    both = samples_of(write_noise(tmp_path / "in/a.flac", 0.1, channels=2))
    dataset = convert(tmp_path / "in", tmp_path / "out")
    for channels, expected in (("mean", both.mean(axis=1)), (1, both[:, 1]), ("keep", both)):
        assert np.array_equal(loaded(dataset, channels)[0]["samples"], expected)


@pytest.mark.parametrize(("source_rate", "rate"), [(44100, 16000), (8000, 48000), (16000, 16000), (96000, 8000)])
def test_reading_only_as_far_as_a_crop_changes_no_sample(tmp_path, source_rate, rate):
    write_noise(tmp_path / "in/a.flac", 2, source_rate)
    crops = []
    for between in ([], [Map(lambda row: {})]):  # A function in between may need all of the clip.
        spec = petaudio.make_transform_spec([LoadAudio(), Resample(rate), *between, CropOrPad(3000)])
        crops.append(next(iter(petaudio.make_torch_dataloader(tmp_path / "in", spec)))["audio"])
    np.testing.assert_allclose(*crops, rtol=0, atol=1e-6)


@pytest.mark.parametrize("name", ["a.wav", "a.flac", "a.mp3"])
@pytest.mark.parametrize("segment", [{}, {"offset": 1.5, "duration": 2}])
def test_seeking_to_a_random_crop_gives_the_crop_of_the_whole_clip(tmp_path, name, segment):
    write(tmp_path / name, 5)
    dataset = convert(write_lines(tmp_path / "m.json", [{"audio_filepath": name} | segment] * 6), tmp_path / "out")
    crops = []
    for between in ([], [Map(lambda row: {})]):
        spec = petaudio.make_transform_spec([LoadAudio(), *between, CropOrPad(2000, random=True)])
        crops.append(next(iter(petaudio.make_torch_dataloader(dataset, spec, batch_size=6)))["audio"])
    np.testing.assert_allclose(*crops, rtol=0, atol=1e-6)
    assert len(crops[0].unique(dim=0)) == 6
