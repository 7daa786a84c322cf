"""Time and memory from opening a very large dataset to its first shuffled batch.

Ten million rows are written by the real writer; they repeat the probed rows of a small conversion. The larger datasets
list hard links to those files, so every file that a loader opens is there.
"""

import argparse
import dataclasses
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

import petaudio
from benchmarks.notes import write_notes
from benchmarks.peak import PeakGrowth
from petaudio.base.tolerance import Tolerance
from petaudio.base.units import MIB
from petaudio.conversion.engines import LocalEngine
from petaudio.conversion.job import Output, write_dataset
from petaudio.conversion.rows import group_rule
from petaudio.conversion.task import TaskInput
from petaudio.dataset import folder
from petaudio.dataset.index_json import index_json
from petaudio.dataset.stored import Stored
from petaudio.sources.preparation import Preparation
from petaudio.sources.tables.memory import TableSource
from petaudio.storage.files import Storage

NOTES = 1000
BUDGET = "1GiB"


def write_large(root: Path, rows: int) -> Stored:
    spec, notes = petaudio.make_transform_spec("nsynth"), write_notes(root / "notes", NOTES)
    plan = petaudio.plan_row_groups(notes, spec, memory_budget=BUDGET, reader="petaudio")
    small = pq.read_table(petaudio.convert(notes, root / "small", plan=plan, progress=False).url)
    source = TableSource(pa.concat_tables([small.combine_chunks()] * -(-rows // NOTES))[:rows])
    intake = TaskInput(Preparation(None, as_it_is=True), source.schema, audio_column="note_str")
    output = Output(str(root / "large"), Storage(), group_rule(plan.to_dict()), plan.to_dict())
    return write_dataset(source, intake, LocalEngine(), output, Tolerance("raise", None), progress=False)


def repeated(stored: Stored, times: int, target: Path) -> Stored:
    def linked(parts: list) -> list:
        copies = []
        for number in range(times):
            for part in parts:
                copies.append(dataclasses.replace(part, name=part.name.replace("part-", f"part-{number:03}")))
                (target / copies[-1].name).parent.mkdir(parents=True, exist_ok=True)
                os.link(Path(stored.url, part.name), target / copies[-1].name)
        return copies

    audio = stored.index.audio
    index = dataclasses.replace(
        stored.index,
        parts=linked(stored.index.parts),
        column_bytes={name: size * times for name, size in stored.index.column_bytes.items()},
        audio=dataclasses.replace(
            audio, seconds=audio.seconds * times, bins=[each._replace(clips=each.clips * times) for each in audio.bins]
        ),
        written_to=str(target),
    )
    stored.storage.write(str(target / folder.index_name(1)), index_json(index))
    return Stored(str(target), index, stored.storage)


def first_batch(url: str, warm_up: str | None) -> dict:
    """With no `warm_up`, the time includes importing torch and loading the kernels."""
    started, spec = time.perf_counter(), petaudio.make_transform_spec("nsynth")
    if warm_up:
        next(iter(petaudio.make_torch_dataloader(warm_up, spec, batch_size=1, workers_count=1)))
        started = time.perf_counter()
    with PeakGrowth() as peak:
        opening = time.perf_counter()
        dataset = petaudio.open_dataset(url)
        opened = time.perf_counter()
        with petaudio.make_torch_dataloader(dataset, spec, batch_size=64, shuffle=True, memory_budget=BUDGET) as loader:
            batches = iter(loader)
            next(batches)
            seconds = time.perf_counter() - started
            for _ in range(10):
                next(batches)
    return {"open": opened - opening, "first": seconds, "growth": peak.size_bytes / MIB}


def measure(runs: int, *arguments: str | None) -> dict:
    command = [sys.executable, "-m", "benchmarks.large", "--once", json.dumps(arguments)]
    results = [json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout) for _ in range(runs)]
    return {key: statistics.median(result[key] for result in results) for key in results[0]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--times", type=int, nargs="+", default=[1, 10, 100], help="the sizes, as multiples of --rows")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--once", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.once:
        print(json.dumps(first_batch(*json.loads(options.once))))
        return
    with tempfile.TemporaryDirectory() as name:
        large = write_large(root := Path(name), options.rows)
        print("| Rows | Files | Groups | Parquet | Index | Opening | To the first batch | With imports | Growth |")
        print("|---" * 9 + "|")
        for times in options.times:
            stored = repeated(large, times, root / str(times))
            warm, cold = (measure(options.runs, stored.url, warm_up) for warm_up in (str(root / "small"), None))
            parts, index_bytes = stored.index.parts, Path(stored.url, folder.index_name(1)).stat().st_size
            print(
                f"| {stored.rows:,} | {len(parts):,} | {sum(len(part.group_rows) for part in parts):,} "
                f"| {sum(part.size_bytes for part in parts) / MIB:,.0f} MiB | {index_bytes / MIB:.2f} MiB "
                f"| {warm['open']:.2f} s | {warm['first']:.2f} s | {cold['first']:.2f} s | {warm['growth']:.0f} MiB |",
                flush=True,
            )


if __name__ == "__main__":
    main()
