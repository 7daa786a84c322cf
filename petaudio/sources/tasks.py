"""How many of a source's rows a task takes, from the work that a row is and the cores that there are."""

from dataclasses import dataclass
from typing import Protocol

_TASKS_WANTED = 64
_TASKS_PER_CORE = 4
_TASK_ROWS = (1024, 1 << 18)
# Seconds of audio to decode. Less is not worth a task's start, and more is too much to lose to a failure.
_TASK_SECONDS = (600, 36_000)


class HasCores(Protocol):
    @property
    def cores(self) -> int: ...


@dataclass(frozen=True)
class Workload:
    """The work in a source's rows, as a sample shows it.

    If a row `has_audio`, that is opened, and `decoded_seconds` of it are decoded.
    To reach them in an MP3 file, `passed_seconds` of it have to be read first.
    """

    rows_per_group: int
    has_audio: bool = False
    decoded_seconds: float = 0.0
    passed_seconds: float = 0.0

    def task_rows(self, rows: int, runner: HasCores) -> int:
        """Choose the rows of a task. Up to 16 cores, that is the same on any engine and any cluster."""
        least, most = _TASK_ROWS
        if self.decoded_seconds:
            bounds = zip(_TASK_ROWS, _TASK_SECONDS, strict=True)
            least, most = (max(1, min(count, int(seconds / self.decoded_seconds))) for count, seconds in bounds)
            # Each task that shares a long MP3 file reads it from its start, so only a few may.
            least = max(least, int(self.passed_seconds / 2 / self.decoded_seconds))
            most = max(least, most)
        tasks = _TASKS_WANTED
        if rows > least * tasks:
            tasks = max(tasks, _TASKS_PER_CORE * runner.cores)
        wanted = min(max(rows // tasks, least), most)
        if self.has_audio and self.rows_per_group > wanted:  # Smaller groups cost less than idle cores.
            return wanted
        return -(-wanted // self.rows_per_group) * self.rows_per_group

    def runs(self, rows: int, runner: HasCores) -> list[tuple[int, int]]:
        """Cut rows into the starts and stops of tasks."""
        step = self.task_rows(rows, runner)
        return [(start, min(rows, start + step)) for start in range(0, rows, step)]
