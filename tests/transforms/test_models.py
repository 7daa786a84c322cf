"""`MapBatches`, which runs a model on several rows at once."""

import os

import numpy as np
import pyarrow as pa
import pytest

import petaudio
from petaudio import make_torch_dataloader, make_transform_spec, steps
from petaudio.errors import OptionError, TransformError
from tests.support import convert, write_noise

SAMPLES = (160 * np.random.default_rng(0).permutation(np.arange(1, 41))).tolist()
WRITES = {"samples": (np.int64, ()), "said": (str, ())}


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    files = [str(write_noise(folder / f"{row}.wav", samples / 16000)) for row, samples in enumerate(SAMPLES)]
    return convert(pa.table({"id": range(len(files)), "path": files}), folder / "out")


def spec_of(function, **options):
    step = steps.MapBatches(function, batch_size=8, **{"writes": WRITES} | options)
    return make_transform_spec([steps.LoadAudio(), step], keep=["id"], removed_fields=["audio"])


def count(columns, model):
    samples = [len(audio) for audio in columns["audio"]]
    return {"samples": samples, "said": [f"{each} samples" for each in samples]}


def test_the_model_is_loaded_once_and_sees_each_row_once_among_its_like(dataset):
    models, batches = [], []

    def watched(columns, model):
        batches.append([len(audio) for audio in columns["audio"]])
        return count(columns, model)

    table = petaudio.apply(dataset.to_pandas(), spec_of(watched, setup=lambda: models.append("loaded")))
    assert table["samples"].tolist() == SAMPLES
    assert table["said"].tolist() == [f"{each} samples" for each in SAMPLES]
    assert models == ["loaded"]
    assert batches == np.reshape(sorted(SAMPLES, reverse=True), (5, 8)).tolist()


@pytest.mark.parametrize("writes", [WRITES, None])
def test_a_loader_runs_it_too(dataset, writes):
    batches = list(make_torch_dataloader(dataset, spec_of(count, writes=writes), batch_size=12))
    assert [each for batch in batches for each in batch["samples"].tolist()] == SAMPLES


def test_the_row_to_blame_is_named_and_the_others_are_kept(dataset):
    def failing(columns, model):
        if SAMPLES[17] in map(len, columns["audio"]):
            raise ValueError("too loud")
        return count(columns, model)

    with pytest.raises(TransformError, match=r"row 17 .*17\.wav.*too loud"):
        petaudio.apply(dataset.to_pandas(), spec_of(failing))
    with pytest.warns(petaudio.PetaudioWarning, match="1 row"):
        table = petaudio.apply(dataset.to_pandas(), spec_of(failing), on_error="skip")
    assert table["samples"].tolist() == SAMPLES[:17] + SAMPLES[18:]


def test_a_result_of_another_length_is_refused(dataset):
    with pytest.raises(OptionError, match="one value for each row"):
        petaudio.apply(dataset.to_pandas(), spec_of(lambda columns, model: {"samples": [1], "said": ["one"]}))


def test_each_of_sparks_workers_loads_the_model_once(dataset, spark, tmp_path):
    log = tmp_path / "loads"

    def load():
        with log.open("a") as file:
            print(os.getpid(), file=file)

    def measure(columns, model):
        return {"samples": [len(audio) for audio in columns["audio"]]}

    spec = spec_of(measure, setup=load, writes={"samples": (np.int64, ())})
    rows = petaudio.apply(dataset.to_spark().repartition(6), spec).orderBy("id").collect()
    assert [row["samples"] for row in rows] == SAMPLES
    processes = log.read_text().split()
    assert len(processes) == len(set(processes)) and str(os.getpid()) not in processes


def test_rows_that_are_tried_again_have_their_own_audio(dataset):
    def doubling(columns, model):
        for audio in columns["audio"]:
            audio *= 2
        if len(columns["audio"]) > 2:
            raise RuntimeError("out of memory")
        return {"peak": [audio.max() for audio in columns["audio"]]}

    table = petaudio.apply(dataset.to_pandas(), spec_of(doubling, writes={"peak": (np.float32, ())}))
    assert table["peak"].between(0.9, 1).all()


@pytest.mark.parametrize(
    ("result", "message"),
    [(lambda ids: dict.fromkeys(ids, 0.5), "return a list"), (lambda ids: np.ones((len(ids), 3)), r"shape \(3,\)")],
    ids=["dict", "shape"],
)
def test_a_result_of_another_form_is_refused(dataset, result, message):
    spec = spec_of(lambda columns, model: {"vector": result(columns["id"])}, writes={"vector": (np.float32, (4,))})
    with pytest.raises(petaudio.PetaudioError, match=message):
        petaudio.apply(dataset.to_pandas(), spec)


def test_times_within_a_random_crop_are_not_written_back(dataset):
    words = steps.Map(lambda row: {"words": [{"start": 0.0, "end": 0.01}]})
    spec = make_transform_spec([steps.LoadAudio(), steps.RandomCrop(160), words], timed=["words"], keep=[])
    with pytest.raises(OptionError, match="would not be the recording's"):
        petaudio.apply(dataset, spec, engine="local")
