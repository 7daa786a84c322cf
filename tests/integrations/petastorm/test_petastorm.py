import itertools
import json
import shutil
import subprocess
import sys
from pathlib import Path

import fsspec
import numpy as np
import pandas as pd
import pytest
import torch

import petaudio
from benchmarks import petastorm_memory
from benchmarks.notes import write_notes
from benchmarks.workloads import ARRAYS, librosa_spec
from petaudio.dataset.columns import is_bookkeeping
from tests.support import REPOSITORY, convert, group_rows, paths, plan

pytestmark = [pytest.mark.own_spark, pytest.mark.filterwarnings("ignore::FutureWarning")]
SPEC = petaudio.make_transform_spec("nsynth", removed_fields=["note_str"])
# Petastorm's thread pool has a race that can end a finite read early, with no error, when there are few groups.
WHOLE_EPOCHS = {"reader_pool_type": "dummy"}


def run_program(spark, folder, module):
    text, names = Path(__file__).with_name("petastorm_program.py").read_text(), {"__name__": "__main__"}
    if module != "petaudio":
        text = text.replace("num_epochs=", f"**{WHOLE_EPOCHS}, num_epochs=")
    exec(text.replace("from petastorm", f"from {module}"), names)
    accuracies, batches = names["run"](spark, f"file://{folder}")
    assert accuracies == [1, 1] and list(folder.iterdir()) == []
    return batches


def joined(batches, key):
    columns = {name: torch.cat([batch[name] for batch in batches]) for name in batches[0]}
    return {name: column[columns[key].argsort()] for name, column in columns.items()}


@pytest.fixture
def notes_frame(spark, notes):
    rows = [
        [note[name] for name in ("note_str", "pitch", "velocity", "note")]
        for note in json.loads(notes.read_text()).values()
    ]
    return spark.createDataFrame(rows, ["note_str", "pitch", "velocity", "note"]).coalesce(1)


def test_a_petastorm_program_runs_with_its_import_changed(spark, tmp_path):
    batches = run_program(spark, tmp_path, "petaudio")
    assert (batches[0]["features"].dtype, batches[0]["features"].shape) == (torch.float32, (50, 4))


@pytest.mark.petastorm
def test_that_program_gets_the_same_rows_and_dtypes_as_from_petastorm(spark, tmp_path):
    theirs, ours = (run_program(spark, tmp_path, module) for module in ("petastorm", "petaudio"))
    assert [len(batch["id"]) for batch in ours] == [len(batch["id"]) for batch in theirs]
    assert list(ours[0]) == list(theirs[0])
    torch.testing.assert_close(joined(ours, "id"), joined(theirs, "id"), rtol=0, atol=0)


@pytest.mark.petastorm
def test_petastorms_converter_writes_the_planned_groups_and_works_in_our_loader(spark, notes_frame, notes, tmp_path):
    from petastorm import TransformSpec
    from petastorm.spark import SparkDatasetConverter, make_spark_converter

    planned = plan(notes, SPEC, memory_budget="930MiB")
    settings = {SparkDatasetConverter.PARENT_CACHE_DIR_URL_CONF: f"file://{tmp_path}", **planned.spark_options}
    for key, value in settings.items():
        spark.conf.set(key, value)
    try:
        converter = make_spark_converter(notes_frame, parquet_row_group_size_bytes=1)
    finally:
        for key in settings:
            spark.conf.unset(key)
    assert group_rows(paths(converter)) == [7] * 5 + [5]
    options = {"batch_size": 40, "workers_count": 1, "num_epochs": 1}
    recipe = petaudio.make_transform_spec("nsynth", audio_root=notes.parent, removed_fields=["note_str"])
    for spec in (librosa_spec(notes.parent / "audio", TransformSpec), recipe):
        with converter.make_torch_dataloader(
            transform_spec=spec, shuffle_row_groups=False, **options, **WHOLE_EPOCHS
        ) as loader:
            (theirs,) = loader
        (ours,) = petaudio.make_torch_dataloader(converter, spec, **options)
        assert list(ours) == list(theirs) == [*ARRAYS, "pitch", "velocity"]
        torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


@pytest.mark.petastorm
@pytest.mark.parametrize("pool", ["thread", "process"])
def test_our_spec_and_dataset_work_in_petastorms_reader(note_dataset, pool):
    from petastorm import make_batch_reader
    from petastorm.pytorch import DataLoader

    spec = petaudio.make_transform_spec("nsynth", seconds=0.5, removed_fields=["note_str"], keep=["note", "qualities"])
    options = {"transform_spec": spec, "reader_pool_type": pool, "workers_count": 2, "num_epochs": None}
    (ours,) = petaudio.make_torch_dataloader(note_dataset, spec, batch_size=40)
    unseen = set(range(40))
    with DataLoader(make_batch_reader(f"file://{note_dataset.url}", **options), 16) as loader:
        for theirs in itertools.islice(loader, 5000):
            torch.testing.assert_close(theirs, {name: ours[name][theirs["note"]] for name in ours}, rtol=0, atol=0)
            if not (unseen := unseen - set(theirs["note"].tolist())):
                break
    assert not unseen


@pytest.fixture
def stored_notes(notes, tmp_path):
    """A dataset with stored audio, whose folder is not where it was written, and whose source is gone."""
    source = shutil.copytree(notes.parent, tmp_path / "source")
    convert(source / notes.name, tmp_path / "first", embed_audio=True, rows_per_group=7)
    shutil.rmtree(source)
    shutil.copytree(tmp_path / "first", tmp_path / "copy")
    for tar in (tmp_path / "first" / "__audio").iterdir():
        tar.write_bytes(bytes(tar.stat().st_size))
    return petaudio.open_dataset(tmp_path / "copy")


def read_by_petastorm(url, spec, **options):
    """The first 40 distinct notes, each as a dict."""
    from petastorm import make_batch_reader

    rows = {}
    with make_batch_reader(url, transform_spec=spec, num_epochs=None, workers_count=2, **options) as reader:
        for frame in reader:
            for row, note in enumerate(frame.note):
                rows[note] = {name: values[row] for name, values in frame._asdict().items()}
            if len(rows) == 40:
                return rows


@pytest.mark.petastorm
@pytest.mark.parametrize("way", ["threads", "processes", "an earlier version", "fsspec"])
def test_petastorm_reads_the_stored_audio_of_a_copied_folder(stored_notes, note_dataset, way):
    spec = petaudio.make_transform_spec("nsynth", seconds=0.5, removed_fields=["note_str"], keep=["note"])
    url, options = f"file://{stored_notes.url}", {"reader_pool_type": "process" if way == "processes" else "thread"}
    if way == "an earlier version":
        stored_notes.delete(("note", "<", 30))
        url = petaudio.open_dataset(stored_notes.url, version=1).file_urls
    if way == "fsspec":
        from pyarrow.filesystem import S3FSWrapper  # Petastorm takes fsspec's filesystems only in Arrow's old wrapper.

        store = fsspec.filesystem("dir", path=str(Path(stored_notes.url).parent), fs=fsspec.filesystem("file"))
        url = [f"dir://copy/{Path(each).name}" for each in stored_notes.file_urls]
        options = {"filesystem": S3FSWrapper(store)}
        options["filesystem"].isfile, options["filesystem"].isdir = store.isfile, store.isdir
    (ours,) = petaudio.make_torch_dataloader(note_dataset, spec, batch_size=40, output="numpy")
    for note, row in read_by_petastorm(url, spec, **options).items():
        assert list(row) == list(ours)
        np.testing.assert_array_equal(row["spectrogram"], ours["spectrogram"][note])


@pytest.mark.petastorm
@pytest.mark.filterwarnings("ignore:remove_fields specified")
def test_petastorms_rows_have_no_bookkeeping_and_the_bytes_only_by_name(stored_notes, notes):
    load = [petaudio.steps.LoadAudio(), petaudio.steps.CropOrPad(100)]
    url = f"file://{stored_notes.url}"
    row = read_by_petastorm(url, petaudio.make_transform_spec(load, removed_fields=["qualities_str"]))[0]
    assert "audio" in row and "audio_encoded" not in row and not any(map(is_bookkeeping, row))
    row = read_by_petastorm(url, petaudio.make_transform_spec(load, keep=["note", "note_str", "audio_encoded"]))[0]
    assert row["audio_encoded"] == (notes.parent / "audio" / f"{row['note_str']}.wav").read_bytes()
    alone = read_by_petastorm(url, petaudio.make_transform_spec([], keep=["note", "audio_encoded"]))[0]
    assert alone == {"note": 0, "audio_encoded": row["audio_encoded"]}


def test_a_spec_transforms_stored_rows_that_pandas_has_read(notes, note_dataset, tmp_path):
    spec = petaudio.make_transform_spec("nsynth", seconds=0.5, keep=["note"])
    frame = spec.func(pd.read_parquet(convert(notes, tmp_path, embed_audio=True).url))
    (ours,) = petaudio.make_torch_dataloader(note_dataset, spec, batch_size=40, output="numpy")
    np.testing.assert_array_equal(np.stack(frame["spectrogram"]), ours["spectrogram"][frame["note"]])


@pytest.mark.petastorm
@pytest.mark.parametrize("name", ["DataLoader", "BatchedDataLoader"])
def test_petastorms_loaders_serve_as_a_data_loader_fn(note_dataset, name):
    import petastorm.pytorch

    options = {"data_loader_fn": getattr(petastorm.pytorch, name), "schema_fields": ["note", "qualities"]}
    # Batches come out even, since Petastorm's DataLoader gives a short last batch again in its next pass.
    with petaudio.make_spark_converter(note_dataset.url).make_torch_dataloader(8, 1, 2, 20, **options) as loader:
        for _ in range(2):
            columns = joined(list(loader), "note")
            assert columns["note"].tolist() == list(range(40)) and columns["qualities"].shape == (40, 10)


@pytest.mark.petastorm
@pytest.mark.parametrize("stored", [False, True])
def test_petastorm_stays_within_the_budget_that_the_plan_was_made_for(tmp_path, stored):
    examples = write_notes(tmp_path / "notes", 1024, distinct=16)
    dataset = convert(examples, tmp_path / "out", SPEC, memory_budget="1GiB", embed_audio=stored)
    result = petastorm_memory.measure(dataset)
    assert result["rows"] == 1024 and 2**29 < result["growth_bytes"] <= 2**30


LIGHTNING = """
import json, pickle, sys, lightning, torch
from pathlib import Path
from benchmarks.peak import PeakGrowth
from benchmarks.workloads import librosa_spec

class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer, self.sizes = torch.nn.Linear(513, 128), []
    def training_step(self, batch):
        self.sizes.append(len(batch["pitch"]))
        return torch.nn.functional.cross_entropy(self.layer(batch["spectrogram"].mean(2)), batch["pitch"])
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.01)

def fit(steps, **options):
    quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False)
    model, trainer = Model(), lightning.Trainer(max_steps=steps, accelerator="cpu", **quiet)
    spec = librosa_spec(Path(sys.argv[1]))
    with converter.make_torch_dataloader(transform_spec=spec, workers_count=1, **options) as loader:
        trainer.fit(model, iter(loader))
    return model.sizes

converter = pickle.load(sys.stdin.buffer)
fit(1, batch_size=1, frame_rows=1, memory_budget="64MiB")
with PeakGrowth() as peak:
    sizes = fit(6, batch_size=64, **json.loads(sys.argv[2]))
print(json.dumps([sizes, peak.size_bytes]))
"""


@pytest.mark.parametrize("options", [{}, {"memory_budget": "384MiB"}], ids=["no budget", "384MiB"])
@pytest.mark.slow
def test_lightning_trains_on_a_librosa_spec_and_one_huge_group_in_bounded_memory(spark, tmp_path, options):
    import pickle

    examples = write_notes(tmp_path, 2048, distinct=16)
    columns = ["note_str", "pitch", "velocity", "sample_rate"]
    frame = spark.createDataFrame(
        [[note[name] for name in columns] for note in json.loads(examples.read_text()).values()], columns
    )
    converter = petaudio.make_spark_converter(frame.coalesce(1), parent_cache_dir_url=tmp_path / "cache")
    assert group_rows(paths(converter)) == [2048]
    command = [sys.executable, "-c", LIGHTNING, tmp_path / "audio", json.dumps(options)]
    result = subprocess.run(command, input=pickle.dumps(converter), stdout=subprocess.PIPE, check=True, cwd=REPOSITORY)
    sizes, growth_bytes = json.loads(result.stdout)
    assert sizes == [64] * 6 and growth_bytes <= (384 if options else 1024) * 2**20
