import numpy as np
import pytest

import petaudio
from petaudio import make_torch_dataloader, make_transform_spec
from petaudio.steps import CropOrPad, KaldiFbank, LoadAudio, LogMel, Map, Normalize, Pad, RandomSpeed, SpecAugment
from tests.support import convert, write_noise

PADDED = Pad("fbank", axis=0, lengths="frames", value=-9)


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    folder, samples = tmp_path_factory.mktemp("kaldi"), [4321, 399, 400, 30, 16000, 2961]
    return convert(
        [write_noise(folder / f"{n}.wav", each / 16000, seed=n) for n, each in enumerate(samples)], folder / "out"
    )


def reference(samples, step):
    kaldi = pytest.importorskip("kaldi_native_fbank")
    options = kaldi.FbankOptions()
    frame, mel = options.frame_opts, options.mel_opts
    frame.dither, frame.snip_edges, frame.window_type = step.dither, step.snip_edges, step.window
    frame.preemph_coeff, frame.remove_dc_offset = step.preemphasis, step.remove_dc_offset
    frame.frame_length_ms, frame.frame_shift_ms = step.frame_length_ms, step.frame_shift_ms
    mel.num_bins, mel.low_freq, mel.high_freq = step.n_mels, step.fmin, step.fmax
    fbank = kaldi.OnlineFbank(options)
    fbank.accept_waveform(16000, samples * step.scale)
    fbank.input_finished()
    return np.array([fbank.get_frame(n) for n in range(fbank.num_frames_ready)]).reshape(-1, step.n_mels)


def batch_of(clips, *steps, **options):
    (batch,) = make_torch_dataloader(clips, make_transform_spec([LoadAudio(), *steps], keep=[]), **options)
    return batch


@pytest.mark.parametrize("on_device", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"snip_edges": False, "scale": 1.0, "fmax": -400.0},
        {"window": "hamming", "n_mels": 23, "frame_length_ms": 32, "frame_shift_ms": 7.5, "snip_edges": False},
        {"window": "blackman", "preemphasis": 0.0, "remove_dc_offset": False, "fmin": 0.0, "fmax": 4000.0},
    ],
)
def test_features_are_kaldis(clips, options, on_device):
    batch = batch_of(clips, step := KaldiFbank(**options), PADDED, device_features=on_device)
    assert batch["fbank"].is_contiguous() and batch["fbank"].shape == (6, batch["frames"].max(), step.n_mels)
    for row, (features, frames) in enumerate(zip(batch["fbank"].numpy(), batch["frames"], strict=True)):
        np.testing.assert_allclose(features[:frames], reference(clips[row]["audio"], step), atol=5e-3, rtol=0)
        assert (features[frames:] == -9).all()


def test_dither_has_kaldis_level_and_is_repeatable():
    silence, step = np.zeros(160_000, np.float32), KaldiFbank(dither=1.0)
    spec = make_transform_spec([LoadAudio(), step])
    ours = spec.apply(silence, 16000)["fbank"]
    np.testing.assert_allclose(ours.mean(axis=0), reference(silence, step).mean(axis=0), atol=0.3)
    assert len(np.unique(ours, axis=0)) == len(ours) and np.array_equal(ours, spec.apply(silence, 16000)["fbank"])


@pytest.mark.parametrize("on_device", [False, True])
def test_later_steps_know_that_time_comes_first(clips, on_device):
    plain = batch_of(clips, KaldiFbank())["fbank"]
    mean, std = petaudio.feature_statistics(
        clips, make_transform_spec([LoadAudio(), KaldiFbank()]), "fbank", engine="local"
    )
    np.testing.assert_allclose([mean, std], [(frames := np.concatenate(plain)).mean(0), frames.std(0)], rtol=1e-4)
    first, options = plain[0].numpy(), {"device_features": on_device}
    for step, expected in (
        (Normalize("fbank", mean=mean, std=std), (first - mean) / std),
        (Normalize("fbank", mean=2, std=4), (first - 2) / 4),
        (Normalize(field="fbank", method="per_band"), (first - first.mean(0)) / first.std(0)),
    ):
        found = batch_of(clips, KaldiFbank(), step, PADDED, **options)["fbank"][0, : len(first)]
        np.testing.assert_allclose(found, expected, atol=5e-3)
    masked = batch_of(clips, KaldiFbank(), SpecAugment(field="fbank", time_masks=0), PADDED, **options)["fbank"][4]
    assert (masked == 0).all(0).any() and not (masked == 0).all(1).any()


def test_a_corpus_mean_scales_each_band_of_other_features(clips):
    mean, plain = np.arange(80.0), batch_of(clips, LogMel())["mel"][0].numpy()
    found = batch_of(clips, LogMel(), Normalize("mel", mean=mean, std=2))["mel"][0]
    np.testing.assert_allclose(found, (plain - mean[:, None]) / 2, rtol=1e-5)


@pytest.mark.parametrize("axis", [0, -2])
@pytest.mark.parametrize(
    "steps",
    [
        [LogMel(), Map(lambda row: {"fbank": row["mel"].T})],
        [RandomSpeed(), KaldiFbank()],
        [Map(lambda row: {}), RandomSpeed(), KaldiFbank()],
        [CropOrPad(4000), KaldiFbank()],
    ],
)
def test_any_field_is_padded_and_sorted_on_its_first_axis(clips, steps, axis):
    rows = sorted(batch_of(clips, *steps)["fbank"], key=lambda row: -len(row))
    batch = batch_of(clips, *steps, Pad("fbank", axis=axis, lengths="frames", multiple=8, longest_first=True))
    assert batch["frames"].tolist() == list(map(len, rows)) and batch["fbank"].shape[1] == -(-len(rows[0]) // 8) * 8
    for found, row in zip(batch["fbank"], rows, strict=True):
        assert found[: len(row)].equal(row) and not found[len(row) :].any()


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([KaldiFbank(), Pad("fbank")], "axis=0"),
        ([KaldiFbank(sample_rate=8000)], r"put Resample\(8000\)"),
        ([KaldiFbank(), Normalize("fbank", mean=[0, 1], std=1)], "2 means"),
        ([KaldiFbank(), Map(lambda row: {}), SpecAugment(field="fbank")], "time_axis"),
        ([Pad("audio", axis=1)], "has 1 axes"),
    ],
)
def test_mistakes_are_refused(clips, steps, message):
    with pytest.raises(petaudio.PetaudioError, match=message):
        batch_of(clips, *steps)
