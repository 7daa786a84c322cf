"""The share of time that the GIL is held, and what a second worker gains beside what a second process gains."""

import argparse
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
from benchmarks.speed import rows_for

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


def main() -> None:
    names = [name for name in WORKLOADS if name != "metadata"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=names, default=names)
    parser.add_argument("--seconds", type=int, default=2, help="about how long a pass takes")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    print("| Workload | One worker, rows/s | GIL held | Two workers | Two processes |\n|---|---|---|---|---|")
    for name in options.workloads:
        workload = WORKLOADS[name]
        workload.corpus.write(workload.recipe)
        with Runner(sys.executable, name, OURS) as first, Runner(sys.executable, name, OURS) as second:
            rows = 2 * workload.batch_size
            for seconds in (0.3, options.seconds):
                rows = rows_for(workload, 1, _speed([first], rows, 1) * seconds)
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
