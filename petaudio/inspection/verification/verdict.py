"""The result of `petaudio verify`: what was checked, and what is wrong."""

import dataclasses
from dataclasses import dataclass, field
from typing import Any

from petaudio.base.display import one_line
from petaudio.storage.credentials import redact

_LISTED = 1000
_PRINTED = 50


@dataclass(frozen=True)
class Problem:
    """A fault in a file or one of its rows. `row` counts from 0 within `file`. `message` ends with the remedy."""

    file: str
    row: int | None
    message: str

    def __str__(self) -> str:
        return one_line(self.file + ("" if self.row is None else f" row {self.row}") + f": {self.message}")


@dataclass
class Verdict:
    """The counts of what was checked, and the faults found. `problems` has the first of the `problem_count`."""

    url: str
    rows: int
    files: int
    checksums: int = 0
    clips: int = 0
    problem_count: int = 0
    problems: list[Problem] = field(default_factory=list)

    def add(self, file: str, row: int | None, message: str) -> None:
        self.problem_count += 1
        if len(self.problems) < _LISTED:
            self.problems.append(Problem(file, row, redact(message)))

    def to_dict(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    def __str__(self) -> str:
        lines = [str(problem) for problem in self.problems[:_PRINTED]]
        if more := self.problem_count - len(lines):
            lines.append(f"and {more:,} more; --json lists the first {_LISTED:,}")
        found = f"{self.problem_count:,} problem(s)" if self.problem_count else "no problems"
        checked = f"{self.rows:,} rows, {self.files:,} files, {self.checksums:,} checksums and {self.clips:,} clips"
        return "\n".join([*lines, f"{self.url}: {found} in {checked}"])
