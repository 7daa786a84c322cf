"""What stored audio costs a loader: CPU against loose files, bytes read, requests to S3, and the variety of batches.

Bytes on a disk are those that the process reads, by /proc/self/io. S3 is a server on loopback behind a proxy that
counts. A loader is measured from when it has been made, and the bytes that it needs are those of its rows' samples.
"""

import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import soundfile

import petaudio
from benchmarks.proxy import Proxy
from benchmarks.s3_server import BUCKET, s3_server
from petaudio.base.units import MIB
from petaudio.storage.files import Storage

RATE = 16000
LABELS = 100
BATCH_ROWS = 64
ASR = petaudio.make_transform_spec("asr")
PARTS = ("cpu", "bytes", "requests", "variety")


def write_clips(folder: Path, rows: int, seconds: tuple[float, float], distinct: int = 256) -> pa.Table:
    """Rows in the order of their labels, each with a 16-bit WAV. Past `distinct` files, they are hard links."""
    folder.mkdir(parents=True)
    random = np.random.default_rng(0)
    paths = [str(folder / f"{row}.wav") for row in range(rows)]
    for row, path in enumerate(paths):
        if row < distinct:
            soundfile.write(path, random.normal(0, 0.05, round(RATE * random.uniform(*seconds))), RATE, "PCM_16")
        else:
            os.link(paths[row % distinct], path)
    numbers = np.arange(rows)
    columns = {"path": paths, "id": numbers, "label": numbers * LABELS // rows, "rare": numbers % 50 == 0}
    return pa.table(columns | {"text": [f"the words that are said in clip {row}" for row in range(rows)]})


def convert(table: pa.Table, url: Any, spec: Any = None, **options: Any) -> petaudio.Dataset:
    return petaudio.convert(table, url, spec, engine="local", progress=False, **options)


def bytes_read_here() -> int:
    return int(Path("/proc/self/io").read_text().split()[1])


def report_cpu(folder: Path, table: pa.Table, stored: petaudio.Dataset, repeats: int) -> None:
    datasets = {"loose": convert(table, folder / "loose", ASR), "stored": stored}
    runs: dict[str, list[float]] = {name: [] for name in datasets}
    for _ in range(1 + repeats):  # The first round compiles, and fills the page cache.
        for name, dataset in datasets.items():
            with petaudio.make_torch_dataloader(dataset, ASR, batch_size=32, shuffle=True, num_epochs=4) as loader:
                started = time.process_time()
                rows = sum(len(batch["text"]) for batch in loader)
                runs[name].append(1e6 * (time.process_time() - started) / rows)
    ratios = [ours / loose for loose, ours in zip(runs["loose"][1:], runs["stored"][1:], strict=True)]
    loose, ours = (statistics.median(each[1:]) for each in runs.values())
    print(
        f"CPU of asr for a row: {loose:.0f} µs from loose WAV, {ours:.0f} µs from stored WAV, "
        f"{statistics.median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})\n",
        flush=True,
    )


def read_ratios(dataset: petaudio.Dataset, long: petaudio.Dataset, count: Callable[[], int]) -> dict[str, float]:
    """The bytes that `count` sees each use of a dataset read, over those that it needs. `long` has long clips."""

    def of_loader(source: Any, spec: Any = ASR, **options: Any) -> float:
        with petaudio.make_torch_dataloader(source, spec, shuffle=True, **options) as loader:
            before = count()
            samples = sum(
                int(batch["audio_lengths"].sum()) if spec is ASR else batch["audio"].numel() for batch in loader
            )
        return (count() - before) / (2 * samples)

    def of_rows() -> float:
        before = count()
        samples = sum(len(dataset[row]["audio"]) for row in range(0, len(dataset), len(dataset) // 50))
        return (count() - before) / (2 * samples)

    def crop(random: bool) -> Any:
        crop = petaudio.steps.CropOrPad(RATE, random=random, keep_transcript=True)
        return petaudio.make_transform_spec([petaudio.steps.LoadAudio(), crop])

    splits = dataset.split({"train": 0.9, "validation": 0.1}, by="id")
    return {
        "All rows": of_loader(dataset),
        "A split of 90%": of_loader(splits["train"]),
        "A split of 10%": of_loader(splits["validation"]),
        "A filter that keeps 2%": of_loader(dataset, filters=("rare", "==", True)),
        "Buckets": of_loader(dataset, max_batch_seconds=200),
        "balance": of_loader(petaudio.balance(dataset, by="rare")),
        "The first second of 60 s": of_loader(long, crop(False)),
        "A random second of 60 s": of_loader(long, crop(True)),
        "dataset[i]": of_rows(),
    }


def report_bytes(datasets: dict[str, list[petaudio.Dataset]], counts: list[Callable[[], int]]) -> None:
    read_ratios(*datasets["Disk"], bytes_read_here)  # Imports and compiled kernels are files too.
    ratios = [read_ratios(*each, count) for each, count in zip(datasets.values(), counts, strict=True)]
    print(f"| Bytes read over bytes needed | {' | '.join(datasets)} |\n|---|---|---|")
    for name in ratios[0]:
        print(f"| {name} |", *(f"{each[name]:.2f} |" for each in ratios))
    print(flush=True)


def report_requests(dataset: petaudio.Dataset, proxy: Proxy) -> None:
    print(f"| An epoch of {len(dataset):,} rows on S3 | Requests | Transferred |\n|---|---|---|")
    for name, shuffle in (("Shuffled", True), ("In order", False)):
        with petaudio.make_torch_dataloader(dataset, ASR, shuffle=shuffle, memory_budget="1GiB") as loader:
            proxy.reset()
            list(map(len, loader))
        print(f"| {name} | {len(proxy.requests):,} | {proxy.answered_bytes / MIB:,.0f} MiB |")
    print(flush=True)


def variety(dataset: petaudio.Dataset) -> float:
    """The distinct labels in a shuffled batch, over those that a true shuffle gives."""
    spec = petaudio.TransformSpec(selected_fields=["label"])
    options = {"batch_size": BATCH_ROWS, "shuffle": True, "drop_last": True, "output": "numpy"}
    batches = np.stack([batch["label"].copy() for batch in petaudio.make_torch_dataloader(dataset, spec, **options)])
    uniform = np.random.default_rng(0).permutation(batches.ravel()).reshape(batches.shape)
    ours, true = (statistics.mean(len(set(batch)) for batch in each.tolist()) for each in (batches, uniform))
    return ours / true


def sorted_corpora(folder: Path, rows: int) -> Iterator[tuple[str, petaudio.Dataset]]:
    """Datasets that are converted from rows in the order of their labels."""
    labels = np.arange(rows) * LABELS // rows
    texts = pa.array([f"{row:0200}" for row in range(rows)])
    yield "Text of 200 bytes", convert(pa.table({"label": labels, "text": texts}), folder / "text")
    features = pa.FixedSizeListArray.from_arrays(np.zeros(rows * 256, np.float32), 256)
    yield "Features of 1 KiB", convert(pa.table({"label": labels, "mel": features}), folder / "small features")
    few = labels[:: max(1, rows // 4000)]
    features = pa.FixedSizeListArray.from_arrays(np.zeros(len(few) * 16000, np.float32), 16000)
    yield "Features of 63 KiB", convert(pa.table({"label": few, "mel": features}), folder / "large features")
    paths = write_clips(folder / "short", 64, (0.02, 0.04))["path"].take(np.arange(rows) % 64)
    yield "Stored audio", convert(pa.table({"label": labels, "path": paths}), folder / "audio", embed_audio=True)


def report_variety(folder: Path, rows: int) -> None:
    print(f"| Sorted by {LABELS} labels | Rows | Labels in a batch, of a true shuffle's |\n|---|---|---|")
    for name, dataset in sorted_corpora(folder, rows):
        print(f"| {name} | {len(dataset):,} | {variety(dataset):.1%} |", flush=True)


def uploaded(dataset: petaudio.Dataset, direct: dict, proxied: dict) -> petaudio.Dataset:
    folder = Path(dataset.url)
    url = f"s3://{BUCKET}/{folder.name}"
    for path in filter(Path.is_file, folder.rglob("*")):
        Storage(direct).write(f"{url}/{path.relative_to(folder)}", path.read_bytes())
    return petaudio.open_dataset(url, storage_options=proxied)


def report_reading(folder: Path, rows: int, repeats: int, parts: list[str]) -> None:
    table = write_clips(folder / "clips", rows, (3, 10))
    stored = convert(table, folder / "stored", ASR, embed_audio=True)
    if "cpu" in parts:
        report_cpu(folder, table, stored, repeats)
    if not {"bytes", "requests"} & set(parts):
        return
    # moto reads a whole file to answer for a range of it, so the uses that make a request for each row get few rows.
    few = convert(table[:150], folder / "few", ASR, embed_audio=True)
    long = convert(write_clips(folder / "long clips", 8, (60, 60), 4), folder / "long", embed_audio=True)
    with s3_server() as (server, direct), Proxy(direct["endpoint_url"]) as proxy:
        proxied = direct | {"endpoint_url": proxy.url}
        if "bytes" in parts:
            distant = [uploaded(each, direct, proxied) for each in (few, long)]
            datasets = {"Disk": [stored, long], f"S3 ({server})": distant}
            report_bytes(datasets, [bytes_read_here, lambda: proxy.answered_bytes])
        if "requests" in parts:
            report_requests(uploaded(stored, direct, proxied), proxy)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--rows", type=int, default=2048, help="clips of 3 to 10 s")
    parser.add_argument("--sorted-rows", type=int, default=400_000)
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if options.parts != ["variety"]:
            report_reading(Path(folder), options.rows, options.repeats, options.parts)
        if "variety" in options.parts:
            report_variety(Path(folder), options.sorted_rows)


if __name__ == "__main__":
    main()
