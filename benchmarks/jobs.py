"""Whisper's features, Kaldi's, and augmentation, beside the libraries that people use for them.

Every loader reads the same 16 kHz WAV files and gives padded batches. Peers run in threads and in a DataLoader's
processes, and each loader is timed at the best of its settings. See docs/speed.md.
"""

import argparse
import functools
import itertools
import statistics
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import torch

import petaudio
from benchmarks import job_peers
from benchmarks.corpora import ROWS
from benchmarks.job_peers import SPEECH, Batcher, augmenters
from benchmarks.sounds import SOUNDS, augmented_spec, write_sounds
from petaudio.steps import AddNoise, KaldiFbank, LoadAudio, Pad, Reverberate, WhiteNoise

BATCH_ROWS = 32
_TORCH_THREADS = torch.get_num_threads()


class Job(NamedTuple):
    """Peers must agree with petaudio on the `field` within a `tolerance`, or where that is None, on its rough shape."""

    make_spec: Callable[[], petaudio.TransformSpec]
    field: str
    tolerance: float | None
    peers: dict[str, Callable[[], Batcher]]


def _job(steps: list[Any], field: str, tolerance: float | None, peers: dict[str, Callable[[], Batcher]]) -> Job:
    removed = [] if field == "audio" else ["audio"]
    return Job(
        functools.partial(petaudio.make_transform_spec, steps, keep=[], removed_fields=removed), field, tolerance, peers
    )


_EXTRACTORS = {
    "WhisperFeatureExtractor, by batch": job_peers.extractor,
    "WhisperFeatureExtractor, by row": job_peers.extractor_by_row,
}
_FILTER_BANKS = {
    "kaldi-native-fbank": job_peers.native_fbank,
    "torchaudio": job_peers.torchaudio_fbank,
    "Lhotse": job_peers.lhotse_fbank,
}
JOBS = {
    "augmented": Job(augmented_spec, "features", None, augmenters("speed", "rooms", "noise", "features")),
    "rooms": _job([LoadAudio(), Reverberate(SOUNDS / "rooms"), Pad("audio")], "audio", None, augmenters("rooms")),
    "noise": _job([LoadAudio(), AddNoise(SOUNDS / "noise"), Pad("audio")], "audio", None, augmenters("noise")),
    "white-noise": _job([LoadAudio(), WhiteNoise(), Pad("audio")], "audio", None, augmenters("white")),
    "whisper": _job(["whisper"], "input_features", 1e-3, _EXTRACTORS),
    "kaldi": _job([LoadAudio(), KaldiFbank(), Pad("fbank", axis=0)], "fbank", 2e-2, _FILTER_BANKS),
}


def ours(job: Job, workers: int, batches: int) -> Iterator[torch.Tensor]:
    options = {"batch_size": BATCH_ROWS, "workers_count": workers, "steps_per_epoch": batches}
    with petaudio.make_torch_dataloader(SPEECH.dataset, job.make_spec(), memory_budget="512MiB", **options) as loader:
        yield from (batch[job.field] for batch in loader)


def agree(found: torch.Tensor, expected: torch.Tensor, tolerance: float | None) -> bool:
    if tolerance:
        return found.shape == expected.shape and bool((found - expected).abs().max() < tolerance)
    has_shape = found.ndim == expected.ndim and 0.8 < found.numel() / expected.numel() < 1.25
    return has_shape and 0.5 < found.std() / expected.std() < 2


def theirs(batcher: Batcher, threads: bool, workers: int, batches: int) -> Iterator[torch.Tensor]:
    paths = [record["path"] for record in SPEECH.records(batches * BATCH_ROWS)]
    torch.set_num_threads(1 if workers else _TORCH_THREADS)
    if not threads:
        yield from torch.utils.data.DataLoader(paths, BATCH_ROWS, num_workers=workers, collate_fn=batcher)
        return
    with ThreadPoolExecutor(workers) as pool:
        for start in range(0, batches, 2 * workers):  # So that few batches are held at once.
            starts = range(start * BATCH_ROWS, min(batches, start + 2 * workers) * BATCH_ROWS, BATCH_ROWS)
            yield from pool.map(batcher, (paths[at : at + BATCH_ROWS] for at in starts))


def rate_of(run: Callable[[int], Iterator[torch.Tensor]], batches: int) -> float:
    started = time.perf_counter()
    return sum(map(len, run(batches))) / (time.perf_counter() - started)


def contest(title: str, seconds: float, repeats: int) -> None:
    job = JOBS[title]
    settings: dict[str, dict[str, Any]] = {
        "petaudio": {f"{n} threads": functools.partial(ours, job, n) for n in (2, 4)}
    }
    (expected,) = ours(job, 1, 1)
    for name, make in job.peers.items():
        try:
            (found,) = theirs(batcher := make(), False, 0, 1)
        except (ImportError, OSError) as error:
            print(f"| `{title}` | {name} | Not run: {error!s:.80} | | |")
            continue
        assert agree(found, expected, job.tolerance), name
        settings[name] = {
            f"{workers} {'threads' if threads else 'processes'}": functools.partial(theirs, batcher, threads, workers)
            for threads, workers in ((False, 0), *itertools.product((False, True), (2, 4)))
        }
    best = {}
    for name, runs in settings.items():
        batches = 4 * max(1, round(rate_of(next(iter(runs.values())), 2) * seconds / 12 / BATCH_ROWS))
        batches = ROWS // BATCH_ROWS if name == "petaudio" else batches
        rate, label = max((rate_of(run, batches), label) for label, run in runs.items())
        best[name] = label, functools.partial(rate_of, runs[label], 4 * max(1, round(rate * seconds / 4 / BATCH_ROWS)))
    rates = dict(
        zip(best, zip(*([run() for _, run in best.values()] for _ in range(repeats)), strict=True), strict=True)
    )
    for name, own in sorted(rates.items(), key=lambda item: (item[0] != "petaudio", -statistics.median(item[1]))):
        ratio = f"{statistics.median(rates['petaudio']) / statistics.median(own):.1f}x" * (name != "petaudio")
        figures = f"{statistics.median(own):,.0f} ({min(own):,.0f}-{max(own):,.0f})"
        print(f"| `{title}` | {name} | {best[name][0]} | {figures} | {ratio} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--seconds", type=float, default=3, help="about how long a pass takes")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)  # Peers object to more workers than cores, and to snip_edges.
    SPEECH.write("asr")
    write_sounds()
    print("| Job | Loader | Workers | Rows/s, median (range) | petaudio is |\n|---|---|---|---|---|")
    for job in options.jobs:
        contest(job, options.seconds, options.repeats)


if __name__ == "__main__":
    main()
