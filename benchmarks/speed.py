"""Rows per second of petaudio and its peers on the `nsynth` workload, batch 64, shuffled.

Every run is a fresh process. It first loads one row, which imports libraries and loads compiled kernels, and is
then timed from making its loader to the end of one epoch. The time to the first batch includes that first row.
Runs are interleaved, and each contender is reported at its best worker count. A count that falls a quarter
behind the best is not repeated.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
import warnings
from pathlib import Path

import torch

import petaudio
from benchmarks.notes import write_notes
from benchmarks.workloads import Notes, librosa_features, torch_features, worst_errors

ROOT = Path("out/bench")
BATCH_SIZE = 64
PEERS = {"DataLoader + soundfile + torch.stft": torch_features, "DataLoader + librosa": librosa_features}


def run_once(name: str, workers: int, rows: int) -> dict:
    audio = ROOT / f"notes-{rows}" / "audio"
    records = list(json.loads((audio.parent / "examples.json").read_text()).values())

    def make_loader(batch_size: int, workers: int):
        if name in PEERS:
            return torch.utils.data.DataLoader(
                Notes(records, audio, PEERS[name]), batch_size, True, num_workers=workers
            )
        options = {"batch_size": batch_size, "shuffle": True, "workers_count": workers or 1, "memory_budget": "1GiB"}
        return petaudio.make_torch_dataloader(
            ROOT / f"dataset-{rows}", petaudio.make_transform_spec("nsynth"), **options
        )

    warnings.filterwarnings("ignore", "This DataLoader will create")
    threads, started = torch.get_num_threads(), time.perf_counter()
    torch.set_num_threads(1)  # A thread pool started before a fork does not survive it.
    next(iter(make_loader(1, 0)))
    torch.set_num_threads(threads)
    warm_up, started = time.perf_counter() - started, time.perf_counter()
    loader = make_loader(BATCH_SIZE, workers)
    first_batch, names = None, []
    for batch in loader:
        first_batch = first_batch or time.perf_counter() - started
        names += batch["note_str"]
    seconds = time.perf_counter() - started
    _check(batch, names, records, audio)
    return {"rows_per_second": len(names) / seconds, "first_batch_seconds": warm_up + first_batch}


def _check(batch: dict, names: list[str], records: list[dict], audio: Path) -> None:
    if sorted(names) != sorted(record["note_str"] for record in records):
        sys.exit("the epoch did not hold each row once")
    expected = librosa_features(
        audio / f"{batch['note_str'][0]}.wav", int(batch["pitch"][0]), int(batch["velocity"][0])
    )
    for fields in (("spectrogram", "phase"), ("synth_spectrogram", "synth_phase")):
        errors = worst_errors(*(batch[name][0].numpy() for name in fields), *(expected[name] for name in fields))
        if errors[0] > 1e-5 or errors[1] > 1e-3:
            sys.exit(f"{fields} differ from librosa's by {errors}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=4096)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--once", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.once:
        print(json.dumps(run_once(options.once[0], int(options.once[1]), options.rows)))
        return
    examples = write_notes(ROOT / f"notes-{options.rows}", options.rows, distinct=2048)
    spec = petaudio.make_transform_spec("nsynth")
    petaudio.convert(examples, ROOT / f"dataset-{options.rows}", spec, overwrite=True, progress=False)
    cores = os.cpu_count() or 1
    counts = sorted({max(1, cores // 2), cores, 2 * cores})
    runs: dict = {(name, workers): [] for name in ("petaudio", *PEERS) for workers in ([0] * (name in PEERS) + counts)}
    for repeat in range(options.repeats):
        for (name, workers), results in runs.items():
            if repeat and _fastest(results) < 0.75 * max(_fastest(runs[key]) for key in runs if key[0] == name):
                continue
            command = [
                sys.executable,
                "-m",
                "benchmarks.speed",
                "--rows",
                str(options.rows),
                "--once",
                name,
                str(workers),
            ]
            results.append(json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout))
            print(
                f"run {repeat + 1}: {name}, {workers} workers: {results[-1]['rows_per_second']:,.0f} rows/s",
                file=sys.stderr,
            )
    _report(runs, options.rows, cores)


def _fastest(results: list[dict]) -> float:
    return max(result["rows_per_second"] for result in results)


def _report(runs: dict, rows: int, cores: int) -> None:
    def median(key: tuple, figure: str = "rows_per_second") -> float:
        return statistics.median(result[figure] for result in runs[key])

    best = [max((key for key in runs if key[0] == name), key=median) for name in ("petaudio", *PEERS)]
    print(f"\n{rows:,} rows on {cores} cores\n")
    print("| Loader | Best workers | Rows/s, median (range) | First batch | petaudio is |\n|---|---|---|---|---|")
    for key in best:
        speeds = [result["rows_per_second"] for result in runs[key]]
        print(
            f"| {key[0]} | {key[1]} | {median(key):,.0f} ({min(speeds):,.0f}-{max(speeds):,.0f}) "
            f"| {median(key, 'first_batch_seconds'):.2f} s | {median(best[0]) / median(key):.1f}x |"
        )


if __name__ == "__main__":
    main()
