"""The work that steps leave for later when they run on a whole batch.

Built-in steps do all of their Python once a batch: they check rows, draw, and say which arrays they write and which
kernel fills them. Workers then make those calls a few rows at a time, which takes almost no Python.
"""

import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from petaudio.audio.arrays import FLOAT32, HEIGHT, LENGTH, START, STRIDE, Allocate, Arrays, Shapes

# Given some rows of each of its arguments, fills the arrays among them, and may return errors by row.
Compute = Callable[..., Mapping[int, Exception] | None]


class NeedsValuesError(Exception):
    """The signal that a step cannot run ahead on a batch, as it needs values or lengths that only a worker has."""


class Place(Protocol):
    """The memory that a batch has for one field."""

    def claim(self, positions: np.ndarray, shapes: Shapes) -> Arrays | None:
        """Give the memory of the rows at these positions, if all of them fit there."""


class Call(NamedTuple):
    """A function to call with some rows of each of the `columns`, and the stage that its time counts for."""

    stage: str
    function: Compute
    columns: Sequence[Any]


class Unfinished(NamedTuple):
    """The rows that the calls have not finished: their `scratch` memory with its origin, and each failure's error."""

    scratch: tuple[np.ndarray, int]
    errors: dict[int, Exception]


class Work:
    """The `calls` that are still to be made, and by field the `arrays` that they write, which have no memory yet.

    Whoever runs a step first sets its `stage` and whether it `copies_rows`, from which `temporary_bytes` follow.
    """

    def __init__(self) -> None:
        self.stage, self.copies_rows, self.has_all_steps = "", False, False
        self.temporary_bytes: np.ndarray | int = 0
        self.calls: list[Call] = []
        self._columns: dict[int, Any] = {}
        self.arrays: list[tuple[str, Arrays]] = []

    def declare(self, name: str, shapes: Shapes) -> Arrays:
        spans = np.zeros((len(shapes.lengths), 4), np.int64)
        spans[:, HEIGHT], spans[:, LENGTH], spans[:, STRIDE] = shapes.heights, shapes.lengths, shapes.lengths
        self.arrays.append((name, arrays := Arrays(shapes, None, spans)))
        if self.copies_rows:
            self.temporary_bytes = np.maximum(
                self.temporary_bytes, 2 * FLOAT32.itemsize * shapes.heights * shapes.lengths
            )
        return arrays

    def keep(self, take: Callable[[Any], Any]) -> None:
        """Keep only some rows, which `take` picks from any column."""
        self.arrays = [(name, take(arrays)) for name, arrays in self.arrays]
        self.temporary_bytes = take(self.temporary_bytes) if np.ndim(self.temporary_bytes) else 0
        self.calls = [call._replace(columns=list(map(take, call.columns))) for call in self.calls]

    def place(self, places: Mapping[str, Place], positions: np.ndarray, columns: Mapping[str, Any]) -> np.ndarray:
        """Put into the batch the arrays that fit there, and return each row's scratch bytes for the rest.

        The calls alone then finish a row, if no step is left and none of the `columns` lies in scratch.
        """
        first_use, last_use = dict[int, int](), dict[int, int]()
        for number, call in enumerate(self.calls):
            for column in call.columns:
                self._columns[id(column)], last_use[id(column)] = column, number
                first_use.setdefault(id(column), number)
        last_use |= dict.fromkeys(map(id, columns.values()), len(self.calls))
        values, in_scratch = np.zeros(len(positions), np.int64), list[tuple[Arrays, np.ndarray]]()
        for name, arrays in self.arrays:
            if name in places and (claimed := places[name].claim(positions, arrays)) is not None:
                arrays.data, arrays.spans[:] = claimed.data, claimed.spans
                continue
            starts = arrays.spans[:, START]
            for earlier, ends in in_scratch:  # An array takes the room of those that no call will read again.
                if last_use.get(id(earlier), -1) >= first_use.get(id(arrays), 0):
                    np.maximum(starts, ends, out=starts)
            in_scratch.append((arrays, ends := starts + arrays.heights * arrays.lengths))
            np.maximum(values, ends, out=values)
        self._scratch_starts, self._finishes = np.zeros(len(values) + 1, np.int64), self.has_all_steps
        np.add.accumulate(values, out=self._scratch_starts[1:])
        for arrays, _ in in_scratch:
            arrays.spans[:, START] += self._scratch_starts[:-1]
            self._finishes &= last_use.get(id(arrays), 0) < len(self.calls)
        return values * FLOAT32.itemsize

    def run(self, start: int, stop: int, scratch: Allocate, seconds: dict[str, float]) -> Unfinished | None:
        """Make the calls for some rows. Return None if those are finished, and lie in the batch."""
        origin, rows, errors = int(self._scratch_starts[start]), slice(start, stop), dict[int, Exception]()
        memory, before = (scratch(int(self._scratch_starts[stop]) - origin, FLOAT32), origin), time.perf_counter()
        parts = {}
        for key, column in self._columns.items():
            parts[key] = column.part(rows, memory) if type(column) is Arrays else column[rows]
        for stage, function, columns in self.calls:
            if failed := function(*map(parts.get, map(id, columns))):
                errors = {**failed, **errors}  # What later calls make of such a row is thrown away.
            now = time.perf_counter()
            seconds[stage], before = seconds.get(stage, 0.0) + now - before, now
        return None if self._finishes and not errors else Unfinished(memory, errors)


def for_each(function: Callable[..., Any], *columns: Any) -> dict[int, Exception]:
    """Call a function of one row, which fills arrays, on each row of some columns. Return the errors by row."""
    errors = {}
    rows = [column.rows() if isinstance(column, Arrays) else column for column in columns]
    for row, values in enumerate(zip(*rows, strict=True)):
        try:
            function(*values)
        except Exception as error:
            errors[row] = error
    try:
        return errors.copy()
    finally:
        errors.clear()  # Their tracebacks lead here, and such a cycle would keep a batch's memory.
