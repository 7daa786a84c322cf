"""Transcoding on a Spark cluster: what a second executor gains, beside a plain `mapInPandas`, and long recordings.

Each cluster is a `local-cluster` of executors with one core each, in a fresh process. See docs/speed.md.
"""

import argparse
import io
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

import petaudio
from benchmarks.corpora import Corpus
from benchmarks.scale import cpu_seconds, watch_workers
from petaudio.base.units import MIB

TRANSCODE = {"sample_rate": 16000, "channels": "mean", "format": "wav"}
PEER = "`mapInPandas`"
CORPORA = (Corpus("mp3", 44100), Corpus("flac", 44100))


def start_cluster(executors: int) -> Any:
    from pyspark.sql import SparkSession

    os.environ.update(PYSPARK_PYTHON=sys.executable, SPARK_LOCAL_IP="127.0.0.1")
    builder = SparkSession.builder.master(f"local-cluster[{executors},1,2048]").config("spark.executor.memory", "2g")
    return builder.config("spark.ui.enabled", "false").config("spark.ui.showConsoleProgress", "false").getOrCreate()


def ours(spark: Any, manifest: Path, output: Path, shuffle: bool = False) -> None:
    options = {"transcode": TRANSCODE, "shuffle": shuffle, "reader": "petaudio", "progress": False}
    petaudio.convert(manifest, output, engine="spark", **options)


def by_hand(spark: Any, manifest: Path, output: Path) -> None:
    """The same rows and samples, with Spark's own reader and writer."""

    def transcode(frames: Iterator[Any]) -> Iterator[Any]:
        import soxr

        def encoded(path: str) -> tuple[bytes, int]:
            samples, rate = soundfile.read(path, dtype="float32")
            samples = soxr.resample(samples.mean(axis=1) if samples.ndim > 1 else samples, rate, 16000, "HQ")
            soundfile.write(file := io.BytesIO(), samples, 16000, "PCM_16", format="WAV")
            return file.getvalue(), len(samples)

        for frame in frames:
            for start in range(0, len(frame), 64):  # So that a worker holds few clips at once.
                some = frame[start : start + 64]
                audio, lengths = zip(*map(encoded, some["audio_filepath"]), strict=True)
                yield some.assign(audio=audio, frames=lengths)

    columns = "audio_filepath string, text string"
    rows = spark.read.schema(columns).json(str(manifest)).repartition(4 * spark.sparkContext.defaultParallelism)
    made = rows.mapInPandas(transcode, f"{columns}, audio binary, frames long")
    made.write.option("compression", "none").parquet(str(output))


JOBS: dict[str, Callable[..., None]] = {
    "petaudio": ours,
    "petaudio, shuffled": lambda *given: ours(*given, shuffle=True),
    PEER: by_hand,
}


def timed(job: Callable[..., None], spark: Any, manifest: Path) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder:
        started, cpu = time.perf_counter(), cpu_seconds()
        job(spark, manifest, Path(folder, "out"))
        return time.perf_counter() - started, cpu_seconds() - cpu


def write_manifest(corpus: Corpus, rows: int, path: Path) -> Path:
    """Each row gets a hard link of its own, so that no two rows are of one recording."""
    lines = []
    for number, record in enumerate(corpus.records(rows)):
        os.link(record["path"], link := path.with_name(f"{path.stem}-{number}.{corpus.kind}"))
        lines.append(json.dumps({"audio_filepath": str(link), "text": record["text"]}))
    path.write_text("\n".join(lines))
    return path


def run_cluster(executors: int, rows: int, repeats: int) -> dict:
    spark, results = start_cluster(executors), {}
    for corpus in CORPORA:
        with tempfile.TemporaryDirectory(dir=corpus.folder) as folder:
            small, large = (write_manifest(corpus, count, Path(folder, f"{count}.json")) for count in (512, rows))
            for job in JOBS.values():
                timed(job, spark, small)
            rounds = [[timed(job, spark, large) for job in JOBS.values()] for _ in range(repeats)]
        medians = np.median(rounds, axis=0).tolist()
        results[corpus.kind.upper()] = dict(zip(JOBS, medians, strict=True))
    return results


def run_long(minutes: list[int]) -> list[dict]:
    """Cut one recording into windows, and into as many segments of a manifest, in a random order."""
    start_cluster(1)
    peaks, results, random = dict[int, int](), [], np.random.default_rng(0)
    threading.Thread(target=watch_workers, args=(peaks, threading.Event()), daemon=True).start()
    with tempfile.TemporaryDirectory() as folder:
        soundfile.write(minute := io.BytesIO(), random.uniform(-0.2, 0.2, 60 * 44100), 44100, format="MP3")
        for length in (1, *minutes):
            write_long_mp3(path := Path(folder, f"{length}.mp3"), minute.getvalue(), length)
            starts = (10 * random.permutation(6 * length - 1)).tolist()
            rows = [{"audio_filepath": str(path), "offset": start, "duration": 10} for start in starts]
            (manifest := path.with_suffix(".json")).write_text("\n".join(map(json.dumps, rows)))
            seconds = []
            for source, options in ((path, {"windows": {"seconds": 10}}), (manifest, {})):
                started, output = time.perf_counter(), Path(folder, "out")
                petaudio.convert(
                    source, output, transcode=TRANSCODE, engine="spark", overwrite=True, progress=False, **options
                )
                seconds.append(time.perf_counter() - started)
            results.append({"minutes": length, "seconds": seconds, "worker": max(peaks.values())})
    return results[1:]


def write_long_mp3(path: Path, minute: bytes, minutes: int) -> None:
    """Repeat a minute's frames, with a header that counts them all. Encoding hours would take longer than the rest."""
    import av

    with av.open(str(path), "w") as target:
        stream, position = None, 0
        for _ in range(minutes):
            with av.open(io.BytesIO(minute)) as source:
                stream = stream or target.add_stream_from_template(source.streams.audio[0])
                for packet in (each for each in source.demux() if each.size):
                    packet.stream, packet.pts, packet.dts = stream, position, position
                    position += packet.duration
                    target.mux(packet)


def in_a_process(function: str, *arguments: Any) -> Any:
    command = [sys.executable, "-m", "benchmarks.cluster", "--once", json.dumps([function, *arguments])]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.splitlines()[-1])


def report_clips(rows: int, repeats: int, clusters: list[int]) -> None:
    for corpus in CORPORA:
        corpus.write("asr")
    hours = sum(soundfile.info(record["path"]).duration for record in CORPORA[1].records(rows)) / 3600
    print(f"{rows:,} clips, {hours:.1f} hours\n")
    print(f"| Source | Job | Executors | Time | CPU time | Speed over {PEER} | Audio hours a core-hour |")
    print("|---" * 7 + "|")
    for executors in clusters:
        for source, jobs in in_a_process("cluster", executors, rows, repeats).items():
            for name, (seconds, cpu) in jobs.items():
                print(
                    f"| {source} | {name} | {executors} | {seconds:.1f} s | {cpu:.1f} s "
                    f"| {jobs[PEER][0] / seconds:.2f}x | {hours / (executors * seconds / 3600):,.0f} |",
                    flush=True,
                )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=6000, help="0 leaves the clips out")
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--executors", type=int, nargs="+", default=[1, 2], help="the sizes of the clusters")
    parser.add_argument("--minutes", type=int, nargs="*", default=[30, 300], help="the long recordings")
    parser.add_argument("--once", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.once:
        function, *arguments = json.loads(options.once)
        print(json.dumps({"cluster": run_cluster, "long": run_long}[function](*arguments)))
        return
    if options.rows:
        report_clips(options.rows, options.repeats, options.executors)
    if options.minutes:
        print("\n| Recording | As windows | As shuffled segments | Largest Python worker |\n|---|---|---|---|")
        for result in in_a_process("long", options.minutes):
            times = " | ".join(f"{seconds:.1f} s" for seconds in result["seconds"])
            print(f"| {result['minutes']} min | {times} | {result['worker'] / MIB:.0f} MiB |")


if __name__ == "__main__":
    main()
