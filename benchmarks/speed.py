"""Rows per second, time to the first batch and peak memory of petaudio and its peers. See docs/speed.md."""

import argparse
import contextlib
import json
import math
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.contests import OURS, WORKLOADS, Contender, Workload
from benchmarks.corpora import SHARD_ROWS
from benchmarks.report import Result, chart, ratio_chart, table
from benchmarks.runner import CannotRunError, Runner

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def rows_for(workload: Workload, workers: int, wanted: float) -> int:
    """Near `wanted`, and such that every worker gets as many whole batches and shards."""
    step = max(workload.batch_size, SHARD_ROWS if workload.corpus.kind == "shards" else 1) * max(1, workers)
    return max(1, round(wanted / step)) * step


def _tune(runner: Runner, workload: Workload, contender: Contender, seconds: float) -> tuple[int, float]:
    """The best worker count, and its rows per second, from short passes."""
    speeds: dict[int, float] = {}
    fewer = {max(1, CORES // 2)} if CORES > 2 or not contender.forks else set()
    for workers in (CORES, *sorted({2 * CORES, *fewer, *([0] if contender.forks else [])} - {CORES})):
        wanted = max(speeds.values(), default=0) * seconds
        if speeds and rows_for(workload, workers, wanted) > 8 * wanted:
            continue  # One batch for each worker would take too long.
        while True:
            runner.prepare(rows_for(workload, workers, wanted), workers)
            done = runner.run()
            if speeds or done.seconds > seconds / 2:
                break
            wanted = done.rows_per_second * seconds
        speeds[workers] = done.rows_per_second
    return max(speeds.items(), key=lambda item: item[1])


def _time_pass(runner: Runner, result: Result, wanted_rows: float) -> None:
    runner.prepare(rows_for(WORKLOADS[result.workload], result.workers, wanted_rows), result.workers)
    done = runner.run()
    runner.check()
    result.speeds.append(done.rows_per_second)
    result.first_batch_seconds.append(done.first_batch_seconds)
    result.warm_up_seconds = runner.warm_up_seconds
    print(f"{result.workload}, {result.loader}, {result.workers} workers: {done.rows_per_second:,.0f}", file=sys.stderr)


@contextlib.contextmanager
def _excusing(result: Result) -> Iterator[None]:
    """Note why a peer cannot run, and drop any passes that it has made. petaudio itself has no excuse."""
    try:
        yield
    except CannotRunError as error:
        if result.loader == OURS.name:
            sys.exit(f"petaudio failed on {result.workload} ({error})")
        result.absence = str(error)
        result.speeds.clear()


def _contest(
    name: str, pythons: dict[Contender, str | None], options: argparse.Namespace, until: float
) -> list[Result]:
    """Once the clock has passed `until`, no peer is started, and no round after the first."""
    workload, entered = WORKLOADS[name], []
    workload.corpus.write(workload.recipe)
    results = [Result(name, contender.name) for contender in pythons]
    with contextlib.ExitStack() as stack:
        for (contender, python), result in zip(pythons.items(), results, strict=True):
            if python is None:
                continue
            if entered and time.monotonic() + len(entered) * options.seconds > until:
                result.absence = "out of time"
                continue
            with _excusing(result):
                with Runner(python, name, contender, options.device) as trial:
                    result.workers, speed = _tune(trial, workload, contender, options.seconds / 3)
                runner = stack.enter_context(Runner(python, name, contender, options.device))
                runner.prepare(rows_for(workload, result.workers, speed * options.seconds / 2), result.workers)
                result.growth_bytes = runner.peak_growth_bytes()
                runner.check()
                entered.append((runner, result, speed))
        for repeat in range(options.repeats):
            if repeat and time.monotonic() > until:
                break
            for runner, result, speed in entered:
                if result.speeds or not repeat:
                    with _excusing(result):
                        _time_pass(runner, result, max(result.speeds, default=speed) * options.seconds)
    return results


def _python_with(module: str, pythons: list[str]) -> str | None:
    finds = f"import importlib.util, sys; sys.exit(not importlib.util.find_spec({module!r}))"
    return next(
        (each for each in pythons if not subprocess.run([each, "-c", finds], capture_output=True).returncode), None
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--peers", nargs="*", metavar="WORD", help="only the peers with one of these in their names")
    parser.add_argument("--python", nargs="+", default=[], help="other environments' interpreters, to find peers in")
    parser.add_argument("--device", default="cpu", help="where batches are delivered")
    parser.add_argument("--seconds", type=float, default=6, help="about how long a pass takes")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--minutes", type=float, default=math.inf, help="start no more peers or rounds than fit this")
    parser.add_argument("--chart", type=Path, default=Path("out/bench/speed.svg"))
    options = parser.parse_args()
    results, end = [], time.monotonic() + 60 * options.minutes
    for number, name in enumerate(options.workloads):
        share = (end - time.monotonic()) / (len(options.workloads) - number)
        if share <= 0:
            print(f"{name}: not run, out of time")
            continue
        peers = WORKLOADS[name].peers
        if options.peers is not None:
            peers = tuple(peer for peer in peers if any(word.lower() in peer.name.lower() for word in options.peers))
        pythons = {each: _python_with(each.needs, [sys.executable, *options.python]) for each in (OURS, *peers)}
        started = time.monotonic()
        results += _contest(name, pythons, options, started + share)
        print(f"{name} took {time.monotonic() - started:.0f} s", file=sys.stderr)
        Path("out/bench/speed.json").write_text(json.dumps([vars(result) for result in results]))
    print(f"\n{CORES} cores, device {options.device}\n\n{table(results)}")
    options.chart.write_text(chart(results))
    options.chart.with_stem(f"{options.chart.stem}-ratios").write_text(ratio_chart(results))


if __name__ == "__main__":
    main()
