"""One contender on one workload, in a process of its own, which stays idle between the passes that it is asked for."""

import contextlib
import gc
import json
import os
import signal
import subprocess
import sys
import time
import traceback
import warnings
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, NamedTuple, TextIO

import psutil

from benchmarks.contests import DALI, FFT_ALONE, WORKLOADS, Contender


class CannotRunError(Exception):
    """The contender raised an exception, died, or stopped short. One that gives wrong values ends the benchmark."""


class Pass(NamedTuple):
    """From making the loader to its last batch. `cpu_seconds` leaves out worker processes."""

    rows: int
    seconds: float
    first_batch_seconds: float
    cpu_seconds: float

    @property
    def rows_per_second(self) -> float:
        return self.rows / self.seconds


class Runner(contextlib.AbstractContextManager):
    """The process begins by loading one row, which imports libraries and loads compiled kernels."""

    def __init__(self, python: str, workload: str, contender: Contender, device: str = "cpu") -> None:
        self._name = f"{contender.name} on {workload}"
        command = [
            python,
            "-m",
            "benchmarks.runner",
            workload,
            contender.function,
            str(int(not contender.forks)),
            device,
        ]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        self._rows = 0
        self.warm_up_seconds: float = self._answer()

    def prepare(self, rows: int, workers: int) -> None:
        self._rows = rows
        self._ask("prepare", rows, workers)

    def run(self) -> Pass:
        done = Pass(*self._ask("run"))
        if done.rows < self._rows:
            raise CannotRunError(f"it gave {done.rows} of {self._rows} rows")
        return done

    def check(self) -> None:
        """The values of the last pass's last batch."""
        try:
            self._ask("check")
        except CannotRunError as error:
            sys.exit(f"{self._name} failed the check of its values ({error})")

    def peak_growth_bytes(self) -> int:
        """Of the process tree in one pass. Pages that processes share count once. Sampling it slows the pass."""
        before = peak = self._tree_bytes()
        with ThreadPoolExecutor(1) as pool:
            running = pool.submit(self.run)
            while not wait([running], 0.05).done:
                peak = max(peak, self._tree_bytes())
            running.result()
        return peak - before

    def __exit__(self, *_: object) -> None:
        self.process.communicate()

    def _tree_bytes(self) -> int:
        root, total = psutil.Process(self.process.pid), 0
        for process in (root, *root.children(recursive=True)):
            with contextlib.suppress(psutil.Error):
                memory = process.memory_full_info()
                total += getattr(memory, "pss", memory.uss)
        return total

    def _ask(self, *request: Any) -> Any:
        with contextlib.suppress(BrokenPipeError):  # The process has died, which the lack of an answer shows.
            self.process.stdin.write(json.dumps(request).encode() + b"\n")
        return self._answer()

    def _answer(self) -> Any:
        line = self.process.stdout.readline()
        if not line:
            status = self.process.wait()
            cause = signal.strsignal(-status) if status < 0 else f"status {status}"
            raise CannotRunError(f"its process ended ({cause})")
        answer = json.loads(line)
        if isinstance(answer, dict):
            self.process.kill()  # Its loader's threads could keep it from ending.
            self.process.wait()
            raise CannotRunError(answer["exception"])
        return answer


def _serve(answers: TextIO, name: str, function: str, fewest_workers: str, device: str) -> None:
    import torch

    from benchmarks import contenders, values

    workload, prepare = WORKLOADS[name], getattr(contenders, function)
    started = time.perf_counter()
    for _ in prepare(contenders.Run(workload._replace(batch_size=1), 1, int(fewest_workers), device))():
        break
    print(time.perf_counter() - started, file=answers)
    for line in sys.stdin:
        request, *arguments = json.loads(line)
        answer = None
        if request == "prepare":
            run, batch = contenders.Run(workload, *arguments, device), None
            start = prepare(run)
            gc.collect()
        elif request == "run":
            rows, first, cpu, started = 0, 0.0, time.process_time(), time.perf_counter()
            for batch in start():
                if device != "cpu":
                    batch = {key: each.to(device) if torch.is_tensor(each) else each for key, each in batch.items()}
                first = first or time.perf_counter() - started
                rows += len(next(iter(batch.values())))
            if device != "cpu":
                torch.cuda.synchronize()
            answer = Pass(rows, time.perf_counter() - started, first, time.process_time() - cpu)
        elif function != FFT_ALONE.function:
            values.check_batch(workload, batch, own_resampler=function == DALI.function)
        print(json.dumps(answer), file=answers)


def main() -> None:
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # Libraries print.
    warnings.simplefilter("ignore")
    try:
        _serve(answers, *sys.argv[1:])
    except Exception as error:
        traceback.print_exc()
        first_line = str(error).strip().partition("\n")[0]
        print(json.dumps({"exception": f"{type(error).__name__}: {first_line}"}), file=answers)


if __name__ == "__main__":
    main()
