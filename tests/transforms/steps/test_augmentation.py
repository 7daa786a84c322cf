import librosa
import numpy as np
import pyarrow as pa
import pytest
import scipy.stats
import torch
from omegaconf import OmegaConf

from petaudio import make_torch_dataloader, make_transform_spec
from petaudio.steps import (
    CropOrPad,
    LoadAudio,
    Map,
    Normalize,
    Pad,
    RandomCrop,
    RandomGain,
    RandomShift,
    RandomSpeed,
    Resample,
    SpecAugment,
    WhiteNoise,
)
from tests.support import convert, numbered

pytestmark = pytest.mark.filterwarnings("ignore:.*shuffle is off")
RAMP = np.linspace(0.1, 0.9, 2000, dtype=np.float32)


@pytest.fixture(scope="module")
def changed(tmp_path_factory):
    """What a step makes of one array in 200 rows. The array is read-only, so a step that alters it fails."""
    dataset = numbered(tmp_path_factory.mktemp("rows"), 200, 200)

    def run(step, values=RAMP):
        values = values.copy()
        values.flags.writeable = False
        spec = make_transform_spec([Map(lambda row: {step.field: values}), step])
        return [row.numpy() for batch in make_torch_dataloader(dataset, spec) for row in batch[step.field]]

    return run


def test_gain_spans_its_range_as_often_as_asked(changed):
    ratios = np.array(changed(RandomGain(min_db=3, max_db=9, probability=0.3))) / RAMP
    assert np.ptp(ratios, axis=1).max() < 1e-5
    decibels = 20 * np.log10(ratios[ratios[:, 0] != 1, 0])
    assert 40 < len(decibels) < 80 and 3 <= decibels.min() < 3.5 and 8.5 < decibels.max() <= 9


def test_noise_is_white_at_its_level(changed):
    noise = np.array(changed(WhiteNoise(min_db=-40, max_db=-20))) - RAMP
    decibels = 20 * np.log10(noise.std(axis=1))
    assert -40.5 < decibels.min() < -39 and -21 < decibels.max() < -19.5
    assert abs(np.corrcoef(noise[:, 1:].ravel(), noise[:, :-1].ravel())[0, 1]) < 0.01


def test_a_shift_keeps_the_length_and_fills_with_zeros(changed):
    stereo, delays = np.stack([RAMP, -RAMP]), set()
    for row in changed(RandomShift(min_seconds=-0.003, max_seconds=0.002, sample_rate=1000), stereo):
        delays.add(delay := int((row[0, :9] == 0).sum() - (row[0, -9:] == 0).sum()))
        assert np.array_equal(row, np.pad(stereo, [(0, 0), (9, 9)])[:, 9 - delay : 2009 - delay])
    assert delays == set(range(-3, 3))
    assert np.array_equal(changed(RandomShift(min_seconds=2, max_seconds=3, sample_rate=1000))[0], RAMP)


def test_speed_resamples_as_librosa_does_after_silence(changed):
    after_silence = np.pad(RAMP, (1000, 0))
    expected = [librosa.resample(after_silence, orig_sr=16000, target_sr=rate) for rate in (14400, 16000, 17600)]
    expected = {len(row) // 15: row[len(row) // 3 :] for row in expected}
    rows = changed(RandomSpeed(choices=3))
    assert {len(row) for row in rows} == {1800, 2000, 2200}
    for row in rows:
        np.testing.assert_allclose(row, expected[len(row) // 10][: len(row)], atol=1e-6)


def test_any_speed_keeps_a_tone_and_lets_nothing_fold_back(changed):
    time = np.arange(16000)
    tone, too_high = (np.sin(2 * np.pi * hertz / 16000 * time).astype(np.float32) for hertz in (1000, 7300))
    step = RandomSpeed(min_stretch=0.8, max_stretch=0.9)
    rows = changed(step, np.stack([tone, too_high]))
    assert len({row.shape for row in rows}) > 150
    for kept, folded in rows:
        expected = np.sin(2 * np.pi * 1000 / len(kept) * np.arange(len(kept)))
        np.testing.assert_allclose(kept[200:-200], expected[200:-200], atol=1e-4)
        assert abs(folded[200:-200]).max() < 1e-5


def test_white_noise_is_gaussian_and_unlike_in_every_row_and_channel(changed):
    noise = np.array(changed(WhiteNoise(min_db=0, max_db=0), np.zeros((2, 1100), np.float32))).reshape(400, -1)
    assert scipy.stats.kstest(noise.ravel(), "norm").pvalue > 0.001 and abs(noise).max() > 4
    for correlations in (np.corrcoef(noise), np.corrcoef(noise.T), np.corrcoef(noise.T**2)):
        assert abs(np.triu(correlations, 1)).max() < 0.35


@pytest.mark.parametrize(("shape", "time_axis"), [((2, 20, 50), -1), ((50, 40), 0), ((50, 20, 2), 0)])
def test_spec_augment_masks_the_same_cells_in_any_layout(changed, shape, time_axis):
    options = {"freq_width": 5, "time_width": 7, "value": -1}
    masked = changed(SpecAugment(time_axis=time_axis, **options), RAMP.reshape(shape))
    bands_first = RAMP.reshape(shape).T if time_axis == 0 else RAMP.reshape(shape)
    plain = changed(SpecAugment(**options), np.ones(bands_first.shape[-2:], np.float32))
    for row, cells in zip(masked, plain, strict=True):
        assert np.array_equal(row.T if time_axis == 0 else row, np.where(cells == -1, -1, bands_first))


def test_turning_a_step_off_leaves_the_draws_of_the_others(tmp_path):
    dataset = numbered(tmp_path, 50)

    def drawn(*listed):
        fields = Map(lambda row: dict.fromkeys(("first", "second", "third"), RAMP.copy()))
        (batch,) = make_torch_dataloader(dataset, make_transform_spec([fields, *listed]), batch_size=50)
        return batch

    def own(row, random):
        return {"own": random.random()}

    noise, gains = WhiteNoise(field="first"), [RandomGain(field=name) for name in ("second", "third")]
    every = drawn(noise, Map(lambda row, random: {"x": random.random()}, random=True), *gains, Map(own, random=True))
    fewer = drawn(RandomGain(field="second", probability=0), gains[1], Map(own, random=True))
    assert torch.equal(every["third"], fewer["third"]) and torch.equal(every["own"], fewer["own"])
    draws = [every["second"][:, 0].log(), every["third"][:, 0].log(), every["x"], every["own"]]
    assert abs(np.triu(np.corrcoef(torch.stack(draws).numpy()), 1)).max() < 0.5


def test_a_random_crop_never_pads(changed):
    rows = changed(RandomCrop(1998, probability=0.5))
    assert {(row[0], row[-1]) for row in rows} == {(RAMP[a], RAMP[b]) for a, b in [(0, -1), (0, -3), (1, -2), (2, -1)]}
    assert np.array_equal(changed(RandomCrop(5000))[0], RAMP)


@pytest.mark.parametrize("time_width", [10, 0.2])
def test_spec_augment_masks_whole_runs_up_to_their_widths(changed, time_width):
    features, widths = RAMP.reshape(40, 50), set()
    for row in changed(
        SpecAugment(freq_masks=1, freq_width=4, time_masks=1, time_width=time_width, value=-1), features
    ):
        bands, frames = (row == -1).all(axis=1), (row == -1).all(axis=0)
        assert np.array_equal(row, np.where(bands[:, None] | frames, -1, features))
        assert all((np.diff(np.flatnonzero(run)) == 1).all() for run in (bands, frames))
        widths.add((bands.sum(), frames.sum()))
    assert [set(each) for each in zip(*widths, strict=True)] == [set(range(5)), set(range(11))]


def test_normalisation_by_band_and_by_peak(changed):
    features = np.stack([RAMP, -3 * RAMP**2, np.full(2000, -23.025, np.float32)])
    exact = features.astype(np.float64)
    expected = (exact - exact.mean(1, keepdims=True)) / np.sqrt(exact.var(1, keepdims=True) + 1e-7)
    np.testing.assert_allclose(changed(Normalize(method="per_band"), features)[0], expected, atol=1e-5)
    np.testing.assert_allclose(changed(Normalize(method="peak"), features)[0], features / 23.025, rtol=1e-6)
    assert not changed(Normalize(method="peak"), 0 * RAMP)[0].any()


def audio_by_id(dataset, spec, epoch=0, **options):
    loader = make_torch_dataloader(dataset, spec, **options)
    loader.set_epoch(epoch)
    return {
        int(number): audio[:length].numpy().tobytes()
        for batch in loader
        for number, audio, length in zip(batch["id"], batch["audio"], batch["audio_lengths"], strict=True)
    }


def test_an_augmentor_acts_in_training_alone_and_depends_on_seed_epoch_and_row(clips):
    augmentor = {kind: {"prob": 0.8} for kind in ("speed", "shift", "gain", "white_noise")}
    training, testing = (
        make_transform_spec("asr", augmentor=augmentor, training=on, keep=["id"]) for on in (True, False)
    )
    first = audio_by_id(clips, training, workers_count=1)
    assert first == audio_by_id(clips, training, batch_size=2, shuffle=True, workers_count=3)
    assert first != audio_by_id(clips, training, epoch=1) and first != audio_by_id(clips, training, seed=1)
    assert first != audio_by_id(clips, testing) == audio_by_id(clips, make_transform_spec("asr", keep=["id"]))


def test_an_augmentors_numbers_mean_what_they_do_in_nemo(clip_folder, tmp_path):
    """There a rate over 1 makes the clip longer, and a positive shift makes it earlier."""
    config = OmegaConf.create(
        """
        rate: 16000
        augmentor:
          speed: {prob: 1.0, sr: "${rate}", resample_type: kaiser_fast,
                  min_speed_rate: 1.25, max_speed_rate: 1.25, num_rates: -1}
          shift: {prob: 1.0, min_shift_ms: 5.0, max_shift_ms: 5.0, rng: null}
          gain: {prob: 1.0, min_gain_dbfs: -20, max_gain_dbfs: -20}
          white_noise: {prob: 0.0}
        """
    )
    dataset = convert(pa.table({"path": ["0.wav"]}), tmp_path, audio_root=clip_folder)
    (batch,) = make_torch_dataloader(dataset, make_transform_spec("asr", augmentor=config.augmentor, training=True))
    slower = librosa.load(clip_folder / "0.wav", sr=20000)[0]
    torch.testing.assert_close(batch["audio"][0], torch.from_numpy(np.pad(slower[80:], (0, 80)) / 10))


@pytest.mark.parametrize(
    "step", [Resample(8000), Resample(22050), RandomSpeed(min_stretch=1.1), RandomSpeed(max_stretch=0.9)]
)
def test_resampling_leaves_padding_at_zero(step):
    spec = make_transform_spec([LoadAudio(), CropOrPad(16000), step, Pad("audio", lengths="n")])
    row = spec.apply(np.full(3200, 0.5), 16000)
    assert row["audio"][: row["n"] - 1].all() and not row["audio"][row["n"] :].any()


@pytest.mark.parametrize(("seconds", "heard"), [(-0.3, (0, 3200)), (-0.1, (0, 1600)), (0.3, (4800, 8000))])
def test_a_shift_never_leaves_only_padding(seconds, heard):
    spec = make_transform_spec([LoadAudio(), CropOrPad(16000), RandomShift(min_seconds=seconds, max_seconds=seconds)])
    assert np.flatnonzero(spec.apply(np.full(3200, 0.5), 16000)["audio"]).tolist() == list(range(*heard))
