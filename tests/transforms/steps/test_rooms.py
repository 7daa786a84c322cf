import numpy as np
import pytest
import soundfile

import petaudio
from petaudio import make_torch_dataloader, make_transform_spec
from petaudio.steps import AddNoise, LoadAudio, Reverberate
from tests.support import convert, upload, write_lines, write_noise


@pytest.fixture(scope="module")
def speech(tmp_path_factory):
    folder = tmp_path_factory.mktemp("speech")
    return convert([write_noise(folder / f"{n}.wav", 0.1 + n / 2, seed=n) for n in range(6)], folder / "out")


def heard(speech, *steps, spec=None, **options):
    spec = spec or make_transform_spec([LoadAudio(), *steps])
    return [row.numpy() for batch in make_torch_dataloader(speech, spec, **options) for row in batch["audio"]]


def write_tone(path, seconds, rate):
    path.parent.mkdir(exist_ok=True)
    soundfile.write(path, 0.5 * np.sin(2 * np.pi * 1000 * np.arange(seconds * rate) / rate), rate)
    return path


@pytest.mark.parametrize("form", ["folder", "linked", "embedded"])
def test_the_ratio_is_exact_whatever_the_noises_rate_and_length(speech, tmp_path, form):
    write_tone(tmp_path / "noise/long.flac", 20, 44100), write_tone(tmp_path / "noise/short.wav", 0.25, 8000)
    soundfile.write(tmp_path / "noise/silent.wav", np.zeros(100), 16000)
    noises = tmp_path / "noise"
    noises = noises if form == "folder" else convert(noises, tmp_path / "out", embed_audio=form == "embedded")
    step = AddNoise(noises, min_snr_db=7, max_snr_db=7)
    for clean, noisy in zip(heard(speech), rows := heard(speech, step), strict=True):
        noise = noisy - clean
        assert 10 * np.log10(np.mean(clean**2) / np.mean(noise**2)) == pytest.approx(7, abs=1e-3)
        assert abs(np.fft.rfft(noise)).argmax() * 16000 / len(noise) == pytest.approx(1000, abs=10)
    assert all(map(np.array_equal, rows, heard(speech, step, workers_count=1, batch_size=2)))
    assert not any(map(np.array_equal, rows, heard(speech, step, seed=1)))


def test_only_the_stretch_that_is_needed_is_fetched(speech, tmp_path, s3, proxied):
    proxy, options = proxied
    write_noise(tmp_path / "noise/a.wav", 1200)
    noises = convert(upload(tmp_path / "noise", f"{s3[0]}/noise", s3[1]), tmp_path / "out", storage_options=options)
    before = proxy.answered_bytes
    heard(speech, AddNoise(noises))
    assert 0 < proxy.answered_bytes - before < 1200 * 32000 / 4


@pytest.mark.parametrize("tail", [50, 9000])
def test_a_room_keeps_the_length_the_power_and_the_direct_path(speech, tmp_path, tail):
    response = np.concatenate([np.full(30, 0.01), [0.9], np.random.default_rng(0).uniform(-0.02, 0.02, tail)])
    soundfile.write(path := tmp_path / "room.wav", response, 16000, "FLOAT")
    for clean, found in zip(heard(speech), heard(speech, Reverberate([path])), strict=True):
        expected = np.convolve(clean, response)[30 : 30 + len(clean)]
        np.testing.assert_allclose(found, expected * np.sqrt(np.mean(clean**2) / np.mean(expected**2)), atol=1e-5)


def test_nemos_augmentors_are_these_steps(speech, tmp_path):
    manifest = str(write_lines(tmp_path / "m.json", [{"audio_filepath": write_noise(tmp_path / "a.wav", 0.1).name}]))
    augmentor = {kind: {"prob": 1.0, "manifest_path": manifest} for kind in ("impulse", "noise")}
    spec = make_transform_spec("asr", augmentor=augmentor, training=True)
    steps = Reverberate(manifest), AddNoise(manifest, min_snr_db=10, max_snr_db=50)
    options = {"batch_size": 1, "shuffle": True}
    assert all(map(np.array_equal, heard(speech, spec=spec, **options), heard(speech, *steps, **options)))


def test_a_lost_noise_is_not_blamed_on_a_row(speech, tmp_path):
    noises = convert([write_noise(tmp_path / "a.wav", 1)], tmp_path / "out")
    (tmp_path / "a.wav").unlink()
    with pytest.raises(petaudio.PetaudioError, match=r"a clip of .*out cannot be used.*a\.wav"):
        heard(speech, AddNoise(noises), on_error="skip", max_error_rate=None)


def test_the_sound_is_found_in_a_noise_that_is_mostly_silence(speech, tmp_path):
    soundfile.write(
        tmp_path / "sparse.wav",
        np.r_[np.full(1600, 0.5), np.zeros(120 * 16000), np.full(800, 0.5), np.zeros(160000)],
        16000,
    )
    for noisy, clean in zip(heard(speech, AddNoise(tmp_path)), heard(speech), strict=True):
        assert (noisy != clean).any()
