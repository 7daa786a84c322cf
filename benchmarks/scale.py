"""Memory and time of a conversion as its source grows, and the cost of one tar shard.

Each engine runs in a fresh process, which converts a thousand rows before it is timed. Memory is the kernel's
high-water mark for the whole life of a process, so this needs Linux.
"""

import argparse
import contextlib
import itertools
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import psutil

import petaudio
from benchmarks.shards import noise, shard_of
from petaudio.base.units import MIB

CLIPS = 1000
TIMES = ("seconds", "cpu")
WORDS = ["one", "small", "manifest", "row", "holds", "about", "twelve", "spoken", "words", "of", "plain", "text"]


def write_manifest(folder: Path, rows: int) -> Path:
    """In NeMo's format. The rows share a thousand files, and each row's is opened and probed."""
    (folder / "wavs").mkdir(exist_ok=True)
    for number in range(CLIPS):
        (folder / f"wavs/{number}.wav").write_bytes(noise(0.5, 16000))
    with (path := folder / f"{rows}.json").open("w") as file:
        for number in range(rows):
            text = f"{' '.join(WORDS[number % 7 :])} {number}"
            row = {
                "audio_filepath": f"wavs/{number % CLIPS}.wav",
                "duration": 0.5,
                "text": text,
                "speaker": number % 99,
            }
            file.write(json.dumps(row) + "\n")
    return path


def write_librispeech(folder: Path, rows: int) -> Path:
    """A tree of a hundred utterances to a chapter, and beside it a Kaldi directory of the same clips."""
    listed = []
    for chapter in range(rows // 100):
        (place := folder / f"tree/{chapter // 3}/{chapter}").mkdir(parents=True)
        (clip := folder / f"{chapter}.wav").write_bytes(noise(0.5, 16000))
        ids = [f"{chapter // 3}-{chapter}-{number:04}" for number in range(100)]
        for name in ids:
            os.link(clip, place / f"{name}.wav")
        texts = "".join(f"{name} {' '.join(3 * WORDS)}\n" for name in ids)
        (place / f"{chapter // 3}-{chapter}.trans.txt").write_text(texts)
        listed += [(name, place / f"{name}.wav", chapter // 3) for name in ids]
    (folder / "kaldi").mkdir()
    forms = {
        "wav.scp": "{0} {1}",
        "segments": "{0} {0} 0.1 0.4",
        "utt2spk": "{0} {2}",
        "text": "{0} " + " ".join(3 * WORDS),
    }
    for name, form in forms.items():
        (folder / "kaldi" / name).write_text("".join(form.format(*each) + "\n" for each in listed))
    return folder


def write_shards(folder: Path, shards: int, samples: int) -> str:
    """Return their pattern. All are hard links to one."""
    folder.mkdir()
    (folder / "0.tar").write_bytes(shard_of(samples, noise(0.5, 16000), "wav"))
    for number in range(1, shards):
        os.link(folder / "0.tar", folder / f"{number}.tar")
    return f"{folder}/{{0..{shards - 1}}}.tar"


def peak_bytes(pid: int) -> int:
    return 1024 * int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0])


def cpu_seconds() -> float:
    """Of this process and all below it, Spark's JVM included. Other work on the machine changes it little."""
    total = 0.0
    for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
        with contextlib.suppress(psutil.Error):
            total += sum(process.cpu_times()[:4])
    return total


def watch_workers(peaks: dict[int, int], ended: threading.Event) -> None:
    """Spark may end a Python worker at any time, so their marks are read while they live."""
    while not ended.wait(0.25):
        for child in psutil.Process().children(recursive=True):
            with contextlib.suppress(psutil.Error, OSError, IndexError):
                if child.name().startswith("python"):
                    peaks[child.pid] = peak_bytes(child.pid)


def run(engine: str, folder: Path, sources: list[str]) -> list[dict]:
    if engine == "spark":
        from pyspark.sql import SparkSession

        os.environ.update(PYSPARK_PYTHON=sys.executable, SPARK_LOCAL_IP="127.0.0.1")
        builder = SparkSession.builder.master("local[*]").config("spark.ui.enabled", "false")
        builder.config("spark.ui.showConsoleProgress", "false").getOrCreate()
    peaks, ended, results = dict[int, int](), threading.Event(), []
    threading.Thread(target=watch_workers, args=(peaks, ended), daemon=True).start()
    for number, source in enumerate(sources):
        started, cpu = time.perf_counter(), cpu_seconds()
        dataset = petaudio.convert(
            source, folder / f"{engine}-{number}", engine=engine, on_error="raise", progress=False
        )
        seconds, workers = time.perf_counter() - started, max(peaks.values(), default=0)
        memory = {"driver": peak_bytes(os.getpid()), "worker": workers}
        results.append({"rows": len(dataset), "seconds": seconds, "cpu": cpu_seconds() - cpu} | memory)
    ended.set()
    return results


def measure(engine: str, sources: list, warm_up: Path) -> list[dict]:
    with tempfile.TemporaryDirectory() as folder:
        case = json.dumps([engine, folder, [str(source) for source in (warm_up, *sources)]])
        command = [sys.executable, "-m", "benchmarks.scale", "--once", case]
        return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)[1:]


def report_lines(folder: Path, engines: list[str], rows: int, warm_up: Path) -> None:
    manifests = [write_manifest(folder, count) for count in (rows // 10, rows)]
    print("| Engine | Rows | Time | CPU time | One row | Python driver | Largest Python worker |")
    print("|---" * 7 + "|")
    for engine in engines:
        small, large = measure(engine, manifests, warm_up)
        for result in (small, large):
            worker = f"{result['worker'] / MIB:.0f} MiB" if result["worker"] else ""
            times = [
                f"{result[key]:.1f} s" + f" ({result[key] / small[key]:.1f}x)" * (result is large) for key in TIMES
            ]
            print(
                f"| {engine} | {result['rows']:,} | {' | '.join(times)} "
                f"| {1e6 * result['seconds'] / result['rows']:.0f} µs "
                f"| {result['driver'] / MIB:.0f} MiB | {worker} |",
                flush=True,
            )


def report_corpora(folder: Path, engines: list[str], rows: int, warm_up: Path) -> None:
    corpora = [write_librispeech(folder / f"corpus-{count}", count) for count in (rows // 10, rows)]
    print("\n| Source | Engine | Utterances | Time | Python driver | Largest Python worker |\n" + "|---" * 6 + "|")
    for (name, title), engine in itertools.product({"tree": "LibriSpeech", "kaldi": "Kaldi"}.items(), engines):
        for result in measure(engine, [corpus / name for corpus in corpora], warm_up):
            worker = f"{result['worker'] / MIB:.0f} MiB" if result["worker"] else ""
            figures = f"{result['rows']:,} | {result['seconds']:.1f} s | {result['driver'] / MIB:.0f} MiB | {worker}"
            print(f"| {title} | {engine} | {figures} |", flush=True)


def report_shards(folder: Path, engines: list[str], shards: int, warm_up: Path) -> None:
    """The same number of samples in few shards and in many: the difference is what the shards themselves cost."""
    few = shards // 50
    patterns = [write_shards(folder / "few", few, 100), write_shards(folder / "many", shards, 2)]
    print(f"\n| Engine | {few:,} shards of 100 samples | {shards:,} shards of 2 | One shard | One sample |")
    print("|---|---|---|---|---|")
    for engine in engines:
        large, small = measure(engine, patterns, warm_up)
        shard = (small["seconds"] - large["seconds"]) / (shards - few)
        sample = (large["seconds"] - few * shard) / large["rows"]
        print(
            f"| {engine} | {large['seconds']:.1f} s | {small['seconds']:.1f} s "
            f"| {1000 * shard:.2f} ms | {1000 * sample:.2f} ms |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000, help="0 leaves the manifest out")
    parser.add_argument("--shards", type=int, default=10_000, help="a multiple of 50; 0 leaves the shards out")
    parser.add_argument("--utterances", type=int, default=300_000, help="0 leaves the corpus folders out")
    parser.add_argument("--engines", nargs="+", default=["local", "spark"], choices=["local", "spark"])
    parser.add_argument("--once", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.once:
        engine, folder, sources = json.loads(options.once)
        print(json.dumps(run(engine, Path(folder), sources)))
        return
    with tempfile.TemporaryDirectory() as name:
        warm_up = write_manifest(Path(name), 1000)
        if options.rows:
            report_lines(Path(name), options.engines, options.rows, warm_up)
        if options.utterances:
            report_corpora(Path(name), options.engines, options.utterances, warm_up)
        if options.shards:
            report_shards(Path(name), options.engines, options.shards, warm_up)


if __name__ == "__main__":
    main()
