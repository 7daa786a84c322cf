"""The share of time that the GIL is held, and what a second worker gains beside what a second process gains."""

import argparse
import contextlib
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.contests import OURS, WORKLOADS
from benchmarks.runner import Runner
from benchmarks.sounds import write_sounds
from benchmarks.speed import CORES, rows_for

_SAMPLES_PER_SECOND = 400


def gil_share(runner: Runner, rows: int, seconds: int) -> float | None:
    """With one worker. py-spy reads who holds the GIL without stopping the process; None if it is not installed."""
    if not (spy := shutil.which("py-spy", path=str(Path(sys.executable).parent)) or shutil.which("py-spy")):
        return None
    runner.prepare(6 * rows, 1)
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(1) as pool:
        running, stacks = pool.submit(runner.run), Path(folder, "stacks")
        options = ["--gil", "--nonblocking", "-f", "raw", "-r", str(_SAMPLES_PER_SECOND), "-d", str(seconds)]
        command = [spy, "record", *options, "-o", str(stacks), "-p", str(runner.process.pid)]
        report = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        if running.done():
            sys.exit("the pass ended before the sampling did; raise --seconds")
        # A sample fails where a thread changes its stack under the reader, and only the GIL's holder can.
        held = sum(map(int, re.search(r"Samples: (\d+) Errors: (\d+)", report).groups()))
    return held / (seconds * _SAMPLES_PER_SECOND)


def _speed(runners: list[Runner], rows: int, workers: int) -> float:
    for runner in runners:
        runner.prepare(rows, workers)
    with ThreadPoolExecutor(len(runners)) as pool:
        return sum(done.rows_per_second for done in pool.map(Runner.run, runners))


def _gains(runner: Runner, rows: int, counts: list[int], repeats: int) -> list[str]:
    """What each number of workers gains over one, in passes that are as long if they gain in full."""
    one, *more = (
        statistics.median(_speed([runner], count * rows, count) for _ in range(repeats)) for count in (1, *counts)
    )
    return [f"{one:,.0f}", *(f"{speed / one:.2f}x" for speed in more)]


def main() -> None:
    names = [*(name for name in WORKLOADS if name != "metadata"), "augmented"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=names, default=names)
    parser.add_argument("--seconds", type=int, default=2, help="about how long a pass takes")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--workers", nargs="+", type=int, help="measure only what these numbers of workers gain")
    options = parser.parse_args()
    counts = [count for count in options.workers or () if count <= CORES]
    titles = (
        [f"{count} workers" for count in counts] if options.workers else ["GIL held", "Two workers", "Two processes"]
    )
    print(f"| Workload | One worker, rows/s | {' | '.join(titles)} |\n|{'---|' * (2 + len(titles))}")
    for name in options.workloads:
        stored_as, contender = name, OURS
        if name == "augmented":
            stored_as, contender = "asr-wav", OURS._replace(function="ours_augmented")
            write_sounds()
        workload = WORKLOADS[stored_as]
        workload.corpus.write(workload.recipe)
        with contextlib.ExitStack() as stack:
            first, rows = stack.enter_context(Runner(sys.executable, stored_as, contender)), 2 * workload.batch_size
            for seconds in (0.3, options.seconds):
                rows = rows_for(workload, 1, _speed([first], rows, 1) * seconds)
            if options.workers:
                print(f"| `{name}` | {' | '.join(_gains(first, rows, counts, options.repeats))} |", flush=True)
                continue
            second = stack.enter_context(Runner(sys.executable, stored_as, contender))
            rounds = [
                (_speed([first], rows, 1), _speed([first], 2 * rows, 2), _speed([first, second], rows, 1))
                for _ in range(options.repeats)
            ]
            one, threads, processes = map(statistics.median, zip(*rounds, strict=True))
            share = gil_share(first, rows_for(workload, 1, one * options.seconds), options.seconds)
        held = "not run: py-spy is not installed" if share is None else f"{share:.0%}"
        print(f"| `{name}` | {one:,.0f} | {held} | {threads / one:.2f}x | {processes / one:.2f}x |", flush=True)


if __name__ == "__main__":
    main()
