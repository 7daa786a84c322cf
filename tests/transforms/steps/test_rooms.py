import numpy as np
import pytest
import scipy.signal
import soundfile

import petaudio
from petaudio import make_torch_dataloader, make_transform_spec
from petaudio.steps import AddNoise, LoadAudio, Map, Reverberate
from tests.support import convert, numbered, upload, write_lines, write_noise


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


def changed_by(step, values, seed=0):
    return step.apply({"audio": values, "sample_rate": 16000}, np.random.default_rng(seed))["audio"]


@pytest.mark.parametrize("frames", [7, 999, 5000, 40000])
def test_a_stretch_of_the_noise_itself_is_added_to_every_channel(tmp_path, frames):
    noise = np.random.default_rng(0).uniform(-0.5, 0.5, frames).astype(np.float32)
    soundfile.write(tmp_path / "noise.wav", noise, 16000, "FLOAT")
    step = AddNoise(tmp_path, min_snr_db=0, max_snr_db=0)
    stereo = np.repeat(np.float32([[0.1], [0.3]]), 5000, axis=1)
    starts = set()
    for seed in range(8):
        left, right = changed_by(step, stereo, seed) - stereo
        start = scipy.signal.correlate(np.resize(noise, frames + 5000), left, "valid")[:frames].argmax()
        expected = np.resize(np.roll(noise, -start), 5000)
        expected *= np.sqrt(np.mean(stereo**2) / np.mean(expected**2))
        np.testing.assert_allclose([left, right], [expected, expected], atol=1e-6)
        assert frames < 5000 or start + 5000 <= frames
        starts.add(start)
    assert len(starts) > 3 or frames == 5000


def test_rows_get_their_own_room_and_channel_among_many(tmp_path):
    """Together the responses are more than is read at once."""
    (tmp_path / "rooms").mkdir()
    for number in range(3):
        response = np.zeros((200_000 - 90_000 * number, 2))
        response[5] = 0.9
        response[[10 + number, 20 + number], [0, 1]] = 0.45
        soundfile.write(tmp_path / f"rooms/{number}.{'flac' if number else 'wav'}", response, 16000)
    click = Map(lambda row: {"audio": np.eye(1, 40, dtype=np.float32)[0]})
    spec = make_transform_spec([click, Reverberate(tmp_path / "rooms", sample_rate=16000)])
    rows = numbered(tmp_path / "rows", 64)
    together = heard(rows, spec=spec, batch_size=64, workers_count=1)
    assert {tuple(np.flatnonzero(row > 0.1)) for row in together} == {(0, echo) for echo in (5, 6, 7, 15, 16, 17)}
    assert all(map(np.array_equal, together, heard(rows, spec=spec, batch_size=1)))
