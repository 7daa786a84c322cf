"""Each loader as its users would set it up.

A function here does what is done once for a dataset, which is not timed, and returns the function that makes a loader.
"""

import collections
import functools
import json
import random
import tempfile
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from torch.utils.data import DataLoader

import petaudio
from benchmarks import by_hand
from benchmarks.contests import Workload
from benchmarks.corpora import TABLE_ROWS
from benchmarks.sounds import augmented_spec
from benchmarks.workloads import librosa_spec

Start = Callable[[], Iterable[Any]]
_SHUFFLE_BUFFER_ROWS = 128
_PETASTORM_GROUP_ROWS = 32  # The least CPU time for a row among 4, 8, 32 and 64.


@dataclass(frozen=True)
class Run:
    """One shuffled pass over `rows` rows."""

    workload: Workload
    rows: int
    workers: int
    device: str = "cpu"

    @property
    def records(self) -> list[dict]:
        return self.workload.corpus.records(self.rows)

    def row(self, record: dict, *decoded: Any, **options: Any) -> dict:
        return by_hand.ROW[self.workload.recipe](record, *decoded, **options)

    def row_of_file(self, record: dict) -> dict:
        return self.row(record, *by_hand.read(record["path"]))

    def row_of_sample(self, sample: dict, frames: int = by_hand.CLAP_SAMPLES, read: Callable = by_hand.read) -> dict:
        return self.row({"text": json.loads(sample["json"])["text"][0]}, *read(sample["flac"], frames))

    def collate(self, rows: list[dict]) -> dict:
        return by_hand.BATCH[self.workload.recipe](rows)

    def data_loader(self, dataset: Any, **options: Any) -> Start:
        options = {"batch_size": self.workload.batch_size, "collate_fn": self.collate, "shuffle": True} | options
        return lambda: DataLoader(dataset, num_workers=self.workers, pin_memory=self.device != "cpu", **options)


class _Mapped(torch.utils.data.Dataset):
    def __init__(self, function: Callable[[Any], dict], items: list | None = None) -> None:
        self._function, self._items = function, items

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, key: Any) -> dict:
        return self._function(key if self._items is None else self._items[key])


def ours(run: Run, make_spec: Callable[[], petaudio.TransformSpec] | None = None) -> Start:
    workload = run.workload
    options = {"workers_count": run.workers, "memory_budget": workload.budget_bytes, "device": run.device}
    if workload.recipe == "metadata":
        converter = petaudio.make_spark_converter(workload.corpus.dataset)
        return lambda: converter.make_torch_dataloader(workload.batch_size, -(-run.rows // TABLE_ROWS), **options)
    return lambda: petaudio.make_torch_dataloader(
        workload.corpus.dataset,
        make_spec() if make_spec else petaudio.make_transform_spec(workload.recipe),
        batch_size=workload.batch_size,
        shuffle=True,
        steps_per_epoch=run.rows // workload.batch_size,
        **options,
    )


def ours_augmented(run: Run) -> Start:
    return ours(run, augmented_spec)


def data_loader(run: Run) -> Start:
    return run.data_loader(_Mapped(run.row_of_file, run.records))


def data_loader_with_librosa(run: Run) -> Start:
    def row(record: dict) -> dict:
        return run.row(record, *by_hand.librosa_read(record["path"]), with_librosa=True)

    return run.data_loader(_Mapped(row, run.records))


def torchcodec(run: Run) -> Start:
    if run.workload.corpus.kind == "shards":
        return webdataset(run, read=by_hand.torchcodec_read)
    return run.data_loader(
        _Mapped(lambda record: run.row(record, *by_hand.torchcodec_read(record["path"])), run.records)
    )


def threads(run: Run) -> Start:
    """No loader at all."""
    return _in_threads(run, run.records, lambda chosen: run.collate(list(map(run.row_of_file, chosen))))


def _in_threads(run: Run, items: list, batch: Callable[[list], dict]) -> Start:
    """Each thread makes whole batches of shuffled items, and one more than there are threads is under way."""
    torch.set_num_threads(1)
    size = run.workload.batch_size

    def batches() -> Iterable[dict]:
        shuffled, pending = random.sample(items, len(items)), collections.deque()
        with ThreadPoolExecutor(run.workers, initializer=torch.set_num_threads, initargs=(1,)) as pool:
            for start in range(0, len(shuffled), size):
                pending.append(pool.submit(batch, shuffled[start : start + size]))
                if len(pending) > run.workers:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()

    return batches


def dali(run: Run) -> Start:
    from benchmarks import dali

    return functools.partial(dali.batches, run.workload, run.rows, run.workers, run.records)


def spdl(run: Run) -> Start:
    from spdl.io import iter_tarfile
    from spdl.pipeline import PipelineBuilder

    torch.set_num_threads(1)
    sharded = run.workload.corpus.kind == "shards"
    items = run.workload.corpus.shards(run.rows) if sharded else run.records

    def samples(shard: str) -> Iterable[dict]:
        with open(shard, "rb") as file:
            members = iter_tarfile(file)
            for (_, audio), (_, caption) in zip(members, members, strict=True):
                yield {"flac": bytes(audio), "json": bytes(caption)}

    def batches() -> Iterable[dict]:
        builder = PipelineBuilder().add_source(random.sample(items, len(items)))
        if sharded:  # A task for each shard: rows this cheap would wait on the event loop.
            builder.pipe(lambda shard: list(map(run.row_of_sample, samples(shard))), concurrency=run.workers)
            builder.disaggregate()
        else:
            builder.pipe(run.row_of_file, concurrency=run.workers)
        builder.aggregate(run.workload.batch_size).pipe(run.collate).add_sink(2)
        pipeline = builder.build(num_threads=run.workers + 1)
        with pipeline.auto_stop():
            yield from pipeline

    return batches


def lhotse(run: Run) -> Start:
    from lhotse import CutSet, MonoCut, Recording
    from lhotse.dataset import SimpleCutSampler

    def cut(number: int, record: dict) -> MonoCut:
        recording = Recording.from_file(record["path"])
        return MonoCut(str(number), 0, recording.duration, 0, recording=recording, custom={"record": record})

    def batch(cuts: CutSet) -> dict:
        return run.collate([run.row(cut.record, cut.load_audio()[0], cut.sampling_rate) for cut in cuts])

    cuts = CutSet.from_cuts(cut(*each) for each in enumerate(run.records))
    sampler = SimpleCutSampler(cuts, max_cuts=run.workload.batch_size, shuffle=True)
    return run.data_loader(_Mapped(batch), sampler=sampler, batch_size=None, shuffle=False, collate_fn=None)


def webdataset(run: Run, **options: Any) -> Start:
    import webdataset

    shards = run.workload.corpus.shards(run.rows)
    samples = webdataset.WebDataset(shards, shardshuffle=len(shards)).shuffle(_SHUFFLE_BUFFER_ROWS)
    return run.data_loader(samples.map(functools.partial(run.row_of_sample, **options)), shuffle=False)


def hugging_face(run: Run) -> Start:
    """Audio is held in the dataset's own Arrow files, and decoded by a transform."""
    import datasets

    datasets.disable_progress_bars()
    datasets.logging.set_verbosity_error()
    if not (folder := run.workload.corpus.folder / "hugging-face").exists():
        datasets.Dataset.from_list(run.workload.corpus.records()).map(_embedded).save_to_disk(folder)
    frames = by_hand.CLAP_SAMPLES if run.workload.recipe == "clap" else -1

    def transform(columns: dict) -> dict:
        records = (dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True))
        rows = [run.row(record, *by_hand.read(record["audio"], frames)) for record in records]
        return {name: [row[name] for row in rows] for name in rows[0]}

    dataset = datasets.load_from_disk(folder)
    return run.data_loader(dataset.select(np.arange(run.rows) % len(dataset)).with_transform(transform))


def _embedded(record: dict) -> dict:
    with open(record["path"], "rb") as file:
        return {"audio": file.read()}


def lance(run: Run) -> Start:
    """Audio is a blob column, which is read with `read_blobs`, as Lance advises for training.

    Lance reads without the GIL and cannot be forked, so threads make the batches.
    """
    import lance

    folder = run.workload.corpus.folder / "lance"
    if not folder.exists():
        records = run.workload.corpus.records()
        audio = lance.blob_array([_embedded(record)["audio"] for record in records])
        schema = pa.schema([pa.field("text", pa.string()), lance.blob_field("audio")])
        table = pa.table([[record["text"] for record in records], audio], schema=schema)
        lance.write_dataset(table, folder, data_storage_version="2.2")
    dataset = lance.dataset(folder)

    def batch(indices: list[int]) -> dict:
        records = dataset.take(indices, ["text"]).to_pylist()
        blobs = dataset.read_blobs("audio", indices=indices, preserve_order=True)
        pairs = zip(records, blobs, strict=True)
        return run.collate([run.row(record, *by_hand.read(audio)) for record, (_, audio) in pairs])

    return _in_threads(run, (np.arange(run.rows) % dataset.count_rows()).tolist(), batch)


def petastorm(run: Run, loader: str = "BatchedDataLoader") -> Start:
    """What its converter's `make_torch_dataloader` makes, with no need of Spark."""
    from petastorm import make_batch_reader, pytorch
    from petastorm.transform import TransformSpec

    corpus, scratch = run.workload.corpus, tempfile.TemporaryDirectory()
    if run.workload.recipe == "metadata":
        options = {"num_epochs": -(-run.rows // TABLE_ROWS)}
        table, group_rows = pq.read_table(corpus.dataset).slice(0, run.rows), TABLE_ROWS // 10
    else:
        options = {"transform_spec": librosa_spec(corpus.folder / "audio", TransformSpec, ["note"])}
        table, group_rows = pa.Table.from_pylist(run.records), _PETASTORM_GROUP_ROWS
    pq.write_table(table, f"{scratch.name}/part-0.parquet", row_group_size=group_rows)

    def batches() -> Iterable[dict]:
        reader = make_batch_reader(f"file://{scratch.name}", workers_count=run.workers, **options)
        # Its workers start meanwhile. Asked for rows before it has handed out a group, it may say that there are none.
        time.sleep(0.01)
        with getattr(pytorch, loader)(reader, run.workload.batch_size) as opened:
            yield from opened

    return batches


def fft_alone(run: Run) -> Start:
    """`torch.fft.rfft` of as many frames as a row has, already windowed and in the cache. It gives no features."""
    torch.set_num_threads(1)
    clips, frames = (2, 251) if run.workload.recipe == "nsynth" else (1, 561)
    windowed = torch.randn(frames, by_hand.N_FFT)

    def batch(_: int) -> dict:
        for _ in range(clips * run.workload.batch_size):
            torch.fft.rfft(windowed)
        return {"nothing": [None] * run.workload.batch_size}

    def batches() -> Iterable[dict]:
        with ThreadPoolExecutor(run.workers, initializer=torch.set_num_threads, initargs=(1,)) as pool:
            yield from pool.map(batch, range(run.rows // run.workload.batch_size))

    return batches


webdataset_whole = functools.partial(webdataset, frames=-1)
petastorm_by_row = functools.partial(petastorm, loader="DataLoader")
