"""A crop of a stored clip reads at most twice the bytes that it needs, on disk and in an object store."""

import numpy as np
import psutil
import pyarrow as pa
import pytest

import petaudio
from petaudio import steps
from tests.support import convert, samples_of, upload, write_noise

ROWS = 8
SECONDS = 30


@pytest.fixture(scope="module", params=[("wav", "PCM_16"), ("wav", "FLOAT"), ("flac", "PCM_16")], ids=str)
def corpus(request, tmp_path_factory):
    """Some files, and a dataset that stores them."""
    extension, subtype = request.param
    folder = tmp_path_factory.mktemp("corpus")
    files = [write_noise(folder / f"{seed}.{extension}", SECONDS, subtype=subtype, seed=seed) for seed in range(ROWS)]
    return files, convert(pa.table({"path": list(map(str, files))}), folder / "out", embed_audio=True, shuffle=False)


def loader_of(dataset, seconds, random, **options):
    spec = petaudio.make_transform_spec([steps.LoadAudio(), steps.CropOrPad(16000 * seconds, random=random)], keep=[])
    return petaudio.make_torch_dataloader(dataset, spec, output="numpy", **options)


def needed_bytes(files, seconds):
    return sum(file.stat().st_size for file in files) * seconds / SECONDS


def assert_are_crops(batch, files):
    for crop, file in zip(batch["audio"], files, strict=True):
        assert crop.tobytes() in samples_of(file).tobytes()


@pytest.mark.parametrize("seconds", [1, 5, 14, 16])
@pytest.mark.parametrize("random", [False, True])
def test_on_disk(corpus, seconds, random):
    files, dataset = corpus
    list(loader_of(dataset, seconds, random))
    loader = loader_of(dataset, seconds, random)
    before = psutil.Process().io_counters().read_chars
    (batch,) = loader
    assert psutil.Process().io_counters().read_chars - before <= 2 * needed_bytes(files, seconds)
    assert_are_crops(batch, files)


@pytest.mark.parametrize("random", [pytest.param(False, marks=pytest.mark.slow), True])
def test_in_an_object_store(corpus, s3, proxied, random):
    files, dataset = corpus
    proxy, options = proxied
    remote = petaudio.open_dataset(upload(files[0].parent / "out", *s3), storage_options=options)
    for seconds in (1, 5, 14, 16):
        loader = loader_of(remote, seconds, random)
        proxy.reset()
        (batch,) = loader
        assert proxy.answered_bytes <= 2 * needed_bytes(files, seconds)
        np.testing.assert_array_equal(batch["audio"], next(iter(loader_of(dataset, seconds, random)))["audio"])


def test_a_cache_answers_the_next_epochs_other_crops(corpus, s3, proxied, tmp_path):
    files, _ = corpus
    proxy, options = proxied
    remote = petaudio.open_dataset(upload(files[0].parent / "out", *s3), storage_options=options)
    loader = loader_of(remote, 1, True, cache_dir=tmp_path)
    (first,) = [batch["audio"].copy() for batch in loader]
    proxy.reset()
    (second,) = loader
    assert proxy.requests == [] and not np.array_equal(first, second["audio"])
    assert_are_crops(second, files)


def test_one_row_reads_its_clip_once(corpus):
    files, dataset = corpus
    dataset[0]
    before = psutil.Process().io_counters().read_chars
    row = dataset[5]
    assert psutil.Process().io_counters().read_chars - before < 1.2 * files[5].stat().st_size
    np.testing.assert_array_equal(row["audio"], samples_of(files[5])[:, 0])


def test_a_folder_of_noises_is_probed_by_its_headers(tmp_path):
    files = [write_noise(tmp_path / f"{seed}.wav", SECONDS, seed=seed) for seed in range(ROWS)]
    speech = np.ones(16000, np.float32) / 4

    def add_noise():
        return petaudio.make_transform_spec([steps.LoadAudio(), steps.AddNoise(tmp_path)]).apply(speech, 16000)

    add_noise()
    before = psutil.Process().io_counters().read_chars
    assert add_noise()["audio"].std() > 0
    assert psutil.Process().io_counters().read_chars - before < files[0].stat().st_size
