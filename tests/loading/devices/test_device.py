"""The device's code runs on CPU tensors, and also on a GPU if there is one. It needs neither Spark nor librosa."""

import os
import warnings

import numpy as np
import pyarrow as pa
import pytest
import soundfile
import torch

from petaudio import (
    MemoryBudgetError,
    PetaudioError,
    PetaudioWarning,
    make_torch_dataloader,
    make_transform_spec,
    steps,
)
from petaudio.loading.devices import cuda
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
RESAMPLE = steps.Resample(16000)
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
    "mfcc": lambda: make_transform_spec(
        [
            LOAD,
            RESAMPLE,
            steps.MFCC(center=False, top_db=20),
            steps.Normalize(field="mfcc"),
            steps.Pad("mfcc", lengths="n"),
        ],
        keep=[],
        removed_fields=["audio"],
    ),
    "masks, then a draw on the host": lambda: make_transform_spec(
        [
            LOAD,
            RESAMPLE,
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


@pytest.mark.parametrize(
    ("chain", "field"),
    [([LOAD, steps.KaldiFbank(), steps.Pad("fbank", axis=0)], "fbank"), ("whisper", "input_features")],
    ids=["Kaldi", "Whisper"],
)
def test_other_libraries_filter_banks_on_the_device_equal_the_hosts(tmp_path, on_device, sent, chain, field):
    files = [str(write_noise(tmp_path / f"{n}.wav", n / 4, 16000, seed=n)) for n in (1, 2)]
    dataset = convert(pa.table({"audio_filepath": files, "text": ["a", "b"]}), tmp_path / "out")
    spec = make_transform_spec(chain)
    (got,), (expected,) = (make_torch_dataloader(dataset, spec, **options) for options in (on_device, {}))
    torch.testing.assert_close(got[field].cpu(), expected[field], rtol=1e-4, atol=1e-3)
    assert sent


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
            RESAMPLE,
            steps.CropOrPad(999),
            steps.LogMel(),
            steps.SpecAugment(),
            steps.Map(lambda row: {"top": row["mel"].max()}),
        ],
        [LOAD, RESAMPLE, steps.LogMel()],
        [steps.LoadAudio(channels="keep"), RESAMPLE, steps.CropOrPad(999), steps.LogMel()],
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


NOTE_SPECS = {
    "nsynth": lambda: make_transform_spec("nsynth"),
    "classification": lambda: make_transform_spec(
        "classification", label_column="instrument_family", seconds=4.0, features="log_mel"
    ),
}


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
@pytest.mark.parametrize(("recipe", "field"), [("nsynth", "spectrogram"), ("classification", "features")])
def test_cuda_keeps_to_its_budget_and_its_values_while_the_callers_stream_is_busy(
    note_dataset, features, recipe, field
):
    spec, options = NOTE_SPECS[recipe](), {"batch_size": 8, "num_epochs": 3}
    on_gpu = {"device": "cuda", "device_features": features, "workers_count": 8, **options}
    needed = smallest_device_budget(note_dataset, spec, **on_gpu)
    expected = [batch[field][:, :, 9].clone() for batch in make_torch_dataloader(note_dataset, spec, **options)]
    samples = torch.empty((len(expected), *expected[0].shape), device="cuda")
    torch.cuda.synchronize()
    torch._C._cuda_clearCublasWorkspaces()  # So that those of earlier tests are taken again, and count.
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_stats()["requested_bytes.all.current"]
    loader = make_torch_dataloader(note_dataset, spec, device_memory_budget=needed, **on_gpu)
    for number, batch in enumerate(loader):
        assert batch[field].device == samples.device
        torch.cuda._sleep(10_000_000)
        samples[number] = batch[field][:, :, 9]
    assert 0 < torch.cuda.memory_stats()["requested_bytes.all.peak"] - before <= needed
    torch.testing.assert_close(samples.cpu(), torch.stack(expected), rtol=0, atol=1e-2)


@needs_gpu
@pytest.mark.parametrize("options", [{}, {"frame_rows": "group"}, {"process": True}], ids=str)
def test_cuda_copies_from_pinned_buffers(note_dataset, monkeypatch, options):
    pinned, to = [], torch.Tensor.to

    def watched(tensor, *arguments, **keywords):
        if tensor.is_cpu and tensor.nbytes > 1 << 20:
            pinned.append(tensor.is_pinned())
        return to(tensor, *arguments, **keywords)

    monkeypatch.setattr(torch.Tensor, "to", watched)
    with warnings.catch_warnings(action="error", category=PetaudioWarning):
        assert_notes_arrive(note_dataset, lambda number: None, device_features=False, **options)
    assert len(pinned) == 4 * 30 and all(pinned)


@needs_gpu
@pytest.mark.filterwarnings("ignore:.*multi-threaded")
@pytest.mark.parametrize("process", [False, True])
def test_cuda_gets_what_was_last_written_after_forks(note_dataset, process):
    """Each fork lives on while the buffers are written again, as a DataLoader's workers do."""
    (ended, end), forks = os.pipe(), []

    def fork(number):
        if number % 7 == 6:
            if not (pid := os.fork()):
                os.close(end), os.read(ended, 1), os._exit(0)
            forks.append(pid)

    try:
        assert_notes_arrive(note_dataset, fork, device_features=False, process=process)
    finally:
        os.close(end), os.close(ended)
        assert [os.waitpid(pid, 0)[1] for pid in forks] == [0] * len(forks)


@needs_gpu
@pytest.mark.parametrize("features", [True, False])
def test_cuda_graphs_are_captured_while_the_loader_sends(note_dataset, features):
    """The capture stays open for a whole epoch, so that the loader's threads surely pin, allocate and wait in it."""
    spec, value = NOTE_SPECS["classification"](), torch.ones(8, device="cuda")
    (value * 2).sum().item()
    loader = make_torch_dataloader(note_dataset, spec, batch_size=8, device="cuda", device_features=features)
    expected = list(make_torch_dataloader(note_dataset, spec, batch_size=8))
    with loader, torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        doubled = value * 2
        batches = list(loader)
    value.fill_(3)
    graph.replay()
    assert doubled.tolist() == [6] * 8
    for got, wanted in zip(batches, expected, strict=True):
        assert_alike(got, wanted)


@needs_gpu
def test_cuda_goes_on_unpinned_after_a_real_failure_to_pin(note_dataset, monkeypatch):
    assert cuda.runtime_function("GetLastError") and cuda.runtime_function("ThreadExchangeStreamCaptureMode")
    pin = cuda.pin
    monkeypatch.setattr(cuda, "pin", lambda device, address, size_bytes: pin(device, 0, size_bytes))
    with pytest.warns(PetaudioWarning, match="could not pin"):
        assert_notes_arrive(note_dataset, lambda number: None)
    with pytest.raises(RuntimeError):
        pin(torch.device("cuda", 0), 0, 4096)
    assert torch.ones(3, device="cuda").sum().item() == 3  # The error is not left for this thread's next kernel.


@needs_gpu
def test_cuda_sends_on_a_stream_that_torch_gives_to_nobody_else():
    gpu = torch.device("cuda", 0)
    assert cuda.side_stream(gpu).cuda_stream not in {torch.cuda.Stream(gpu).cuda_stream for _ in range(64)}


def assert_notes_arrive(dataset, between, **options):
    """Compare 30 batches on the GPU with those of the host, and call `between` after each."""
    spec, shared = NOTE_SPECS["nsynth"](), {"batch_size": 4, "num_epochs": 3, "shuffle": True}
    on_host = make_torch_dataloader(dataset, spec, frame_rows=options.get("frame_rows"), **shared)
    expected = [batch["spectrogram"][:, :, 9].clone() for batch in on_host]
    with make_torch_dataloader(dataset, spec, device="cuda", **shared, **options) as loader:
        for number, (batch, wanted) in enumerate(zip(loader, expected, strict=True)):
            torch.testing.assert_close(batch["spectrogram"][:, :, 9].cpu(), wanted, rtol=0, atol=1e-2)
            between(number)
