"""The device's code runs on CPU tensors, and also on a GPU if there is one. It needs neither Spark nor librosa."""

import numpy as np
import pyarrow as pa
import pytest
import soundfile
import torch

from petaudio import MemoryBudgetError, PetaudioError, make_torch_dataloader, make_transform_spec, steps
from petaudio.loading.devices import transfer as device
from tests.support import convert, write_noise

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_gpu)])
def on_device(request):
    return {"device": request.param, "device_features": True}


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    """16-bit and float, of several rates and lengths, one of them shorter than a frame."""
    folder, kinds = tmp_path_factory.mktemp("clips"), [(0.9, 16000), (0.02, 16000), (1.3, 22050), (0.5, 8000)] * 3
    files = [
        str(write_noise(folder / f"{n}.wav", seconds, rate, subtype="FLOAT" if n % 3 == 2 else "PCM_16", seed=n))
        for n, (seconds, rate) in enumerate(kinds)
    ]
    numbers = np.arange(len(files))
    columns = {"text": ["ab" * (n % 5 + 1) for n in numbers], "note_str": files, "label": numbers % 2}
    table = pa.table({"audio_filepath": files, "pitch": 17 + 10 * numbers, "velocity": 127 - 9 * numbers, **columns})
    return convert(table, folder / "out")


@pytest.fixture
def sent(monkeypatch):
    """The host's columns of each batch whose features were made on the device."""
    batches, add_features = [], device.add_features

    def watched(deferred, padded, columns, batch):
        batches.append({name: column.copy() for name, column in columns.items() if isinstance(column, np.ndarray)})
        add_features(deferred, padded, columns, batch)

    monkeypatch.setattr(device, "add_features", watched)
    return batches


def assert_alike(got, expected):
    assert list(got) == list(expected)
    for name, value in expected.items():
        if not isinstance(value, torch.Tensor):
            assert all(
                np.array_equal(torch.as_tensor(a).cpu(), b) if torch.is_tensor(b) else a == b
                for a, b in zip(got[name], value, strict=True)
            )
            continue
        mine = got[name].cpu()
        assert (mine.shape, mine.dtype, got[name].is_contiguous()) == (value.shape, value.dtype, True)
        if name.endswith("phase"):
            magnitude = expected[name.replace("phase", "spectrogram")]
            heard = magnitude > 1e-3 * magnitude.amax((1, 2), keepdim=True)
            assert (torch.remainder(mine - value + np.pi, 2 * np.pi) - np.pi)[heard].abs().lt(1e-3).all()
        elif name.endswith(("spectrogram", "stft")):
            assert ((mine - value).abs() <= 1e-5 * value.amax((1, 2), keepdim=True)).all()
        else:
            torch.testing.assert_close(mine, value, rtol=1e-4, atol=1e-3)


LOAD = steps.LoadAudio()
SPECS = {
    "nsynth": lambda: make_transform_spec("nsynth", training=True, seconds=1, held_seconds=0.6),
    "nsynth reflected": lambda: make_transform_spec(
        "nsynth", seconds=0.5, pad_mode="reflect", n_fft=400, hop_length=99
    ),
    "tacotron": lambda: make_transform_spec("tacotron", stft=True, frames_per_step=7, mel_pad_value=-11, fmax=3500),
    "masked log-mel": lambda: make_transform_spec(
        "classification",
        training=True,
        features="log_mel",
        normalize=True,
        spec_augment={"probability": 0.7},
        fmax=3500,
    ),
    "mfcc at each file's rate": lambda: make_transform_spec(
        [LOAD, steps.MFCC(center=False, top_db=20), steps.Normalize(field="mfcc"), steps.Pad("mfcc", lengths="n")],
        keep=[],
        removed_fields=["audio"],
    ),
    "masks, then a draw on the host": lambda: make_transform_spec(
        [
            LOAD,
            steps.CropOrPad(4000),
            steps.MelSpectrogram(power=1.5, n_mels=20),
            steps.SpecAugment(freq_masks=0, time_width=4),
            steps.Normalize(field="mel", method="peak"),
            steps.RandomGain(),
        ],
        keep=[],
    ),
    "a synthesised wave": lambda: make_transform_spec([steps.SynthesizeNote(seconds=0.3, held_seconds=0.005)], keep=[]),
}


@pytest.mark.parametrize("name", SPECS)
@pytest.mark.parametrize("batch_size", [1, 12])
def test_features_on_the_device_equal_those_of_the_fused_kernels(clips, on_device, sent, name, batch_size):
    spec, options = SPECS[name](), {"batch_size": batch_size, "shuffle": True}
    loader = make_torch_dataloader(clips, spec, **options, **on_device)
    for got, expected in zip(loader, make_torch_dataloader(clips, spec, **options), strict=True):
        assert_alike(got, expected)
    assert len(sent) == len(loader)


@pytest.mark.parametrize(
    "options", [{"max_batch_seconds": 3}, {"frame_rows": "group", "batch_size": 5}, {"process": True}]
)
def test_features_on_the_device_go_with_the_loaders_other_options(clips, on_device, options):
    spec = SPECS["tacotron"]()
    with make_torch_dataloader(clips, spec, **options, **on_device) as loader:
        for got, expected in zip(
            loader, make_torch_dataloader(clips, spec, **options | {"process": False}), strict=True
        ):
            assert_alike(got, expected)


def test_16_bit_notes_cross_the_bus_in_a_sixteenth_of_their_features_bytes(note_dataset, on_device, sent):
    batch = next(iter(make_torch_dataloader(note_dataset, make_transform_spec("nsynth"), batch_size=20, **on_device)))
    features = sum(value.nbytes for value in batch.values() if torch.is_tensor(value))
    assert 15.5 < features / sum(column.nbytes for column in sent[0].values()) < 16.5


def test_full_scale_samples_are_not_wrapped_into_16_bits(tmp_path, on_device):
    soundfile.write(tmp_path / "a.wav", np.tile([1.0, -1.0, 2.0, 0.0], 500), 8000, "FLOAT")
    dataset = convert(pa.table({"audio_filepath": [str(tmp_path / "a.wav")]}), tmp_path / "out")
    spec = make_transform_spec([LOAD, steps.CropOrPad(2000), steps.Spectrogram(phase=None)], keep=[])
    assert_alike(*make_torch_dataloader(dataset, spec, **on_device), *make_torch_dataloader(dataset, spec))


@pytest.mark.parametrize(
    "chain",
    [
        [
            LOAD,
            steps.CropOrPad(999),
            steps.LogMel(),
            steps.SpecAugment(),
            steps.Map(lambda row: {"top": row["mel"].max()}),
        ],
        [LOAD, steps.LogMel()],
        [steps.LoadAudio(channels="keep"), steps.CropOrPad(999), steps.LogMel()],
        [steps.SynthesizeNote(seconds=0.1), steps.RandomGain(field="synth_audio")],
    ],
    ids=["read by a function", "not padded", "with channels", "changed on the host"],
)
def test_steps_whose_output_the_host_needs_stay_there(clips, on_device, sent, chain):
    spec = make_transform_spec(chain, keep=[])
    assert_alike(*make_torch_dataloader(clips, spec, **on_device), *make_torch_dataloader(clips, spec))
    assert not sent


def test_a_bad_row_is_still_named(tmp_path, on_device):
    dataset = convert(pa.table({"pitch": [60, 200], "velocity": [1, 1]}), tmp_path / "out")
    with pytest.raises(PetaudioError, match="row 1: pitch 200 is outside"):
        list(make_torch_dataloader(dataset, SPECS["a synthesised wave"](), **on_device))


def smallest_device_budget(dataset, spec, **options):
    with pytest.raises(MemoryBudgetError, match=r"device_memory_budget=.* is too small") as refusal:
        make_torch_dataloader(dataset, spec, device_memory_budget="1MiB", **options)
    return refusal.value.needed_bytes


def test_the_devices_budget_bounds_the_batches_made_ahead(note_dataset, on_device, sent):
    spec, options = make_transform_spec("nsynth"), {"batch_size": 2, "workers_count": 4, **on_device}
    needed = smallest_device_budget(note_dataset, spec, **options)
    assert 3 * 2 * 4 * 513 * 251 * 4 < needed < 64 << 20
    for delivered, _ in enumerate(make_torch_dataloader(note_dataset, spec, device_memory_budget=needed, **options), 1):
        assert len(sent) <= delivered + 1


@needs_gpu
@pytest.mark.parametrize("features", [True, False])
def test_cuda_keeps_to_its_budget_and_its_values_while_the_callers_stream_is_busy(note_dataset, features):
    spec, options = make_transform_spec("nsynth"), {"batch_size": 8, "num_epochs": 3}
    on_gpu = {"device": "cuda", "device_features": features, **options}
    needed = smallest_device_budget(note_dataset, spec, **on_gpu)
    next(iter(make_torch_dataloader(note_dataset, spec, **on_gpu)))  # cuFFT's plans stay.
    torch.cuda.reset_peak_memory_stats()
    before, samples = torch.cuda.memory_allocated(), []
    for batch in make_torch_dataloader(note_dataset, spec, device_memory_budget=needed, **on_gpu):
        assert batch["phase"].device == batch["pitch"].device == torch.device("cuda", torch.cuda.current_device())
        torch.cuda._sleep(10_000_000)
        samples.append(batch["spectrogram"][:, :, 9].clone())
    assert torch.cuda.memory_stats()["active_bytes.all.peak"] - before <= needed + sum(each.nbytes for each in samples)
    for sample, batch in zip(samples, make_torch_dataloader(note_dataset, spec, **options), strict=True):
        torch.testing.assert_close(sample.cpu(), batch["spectrogram"][:, :, 9], rtol=0, atol=1e-2)
