"""One job of the pipeline: stored rows in, a finished batch or frame out."""

import math
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from petaudio.audio.arrays import Allocate, Shapes
from petaudio.dataset.columns import row_label
from petaudio.errors import MemoryBudgetError, reason_of
from petaudio.loading.execution.batch import BadRow, Batch, TaskOptions
from petaudio.loading.execution.rows import Rows
from petaudio.loading.memory.buffers import KEPT_TEMPORARY_BYTES, Lease
from petaudio.loading.sampling.jobs import Job
from petaudio.loading.stats import COLLATE, ThreadClock, Timings
from petaudio.transforms.piece import Failure, Piece, StoppedError
from petaudio.transforms.plan import Plan
from petaudio.transforms.run import run
from petaudio.transforms.sizes.model import RowSizes


@dataclass(slots=True)
class Part:
    """A task's share of some `rows` of one dataset, from `start` to `stop`, as one piece whose first steps have run.

    A row's position in the piece is its number among those rows, plus `shift`.
    """

    rows: Rows
    start: int
    stop: int
    plan: Plan
    piece: Piece
    sizes: RowSizes
    audio_seconds: float
    shift: int = 0


class RowSlice(NamedTuple):
    """The rows of one piece, among those of a part, and whether it has a very long clip."""

    part: Part
    start: int
    stop: int
    large: bool


class Task(Batch):
    """A batch that workers make from stored rows. It is planned, then given a lease, and then run piece by piece.

    Planning finds `size_bytes`. Once `done` is free, the task is finished or has a `fault`.
    """

    def __init__(self, job: Job, parts: list[Part], options: TaskOptions, timings: Timings) -> None:
        super().__init__(job, options, timings)
        self.fault: BaseException | None = None
        self._bad: dict[int, BadRow] = {}
        self._first_bad = math.inf
        self._lock = threading.Lock()
        self.done = threading.Lock()
        self.done.acquire()
        self._parts = parts
        self._inputs = 0
        self.stored_bytes = 0
        for part in parts:
            self._add(part)
        self.size_bytes = self.stored_bytes + self._output_bytes()

    def start(self, lease: Lease) -> list[RowSlice]:
        """Lay out the batch's memory, and cut its pieces."""
        builder = self.begin(lease)
        lease.used_bytes = self.stored_bytes
        parts = [part for part in self._parts if len(part.piece)]
        if len(parts) == 1:
            builder.plan(parts[0].sizes.shapes, parts[0].piece.positions, self._inputs, self._options.pad_to)
        elif parts:
            positions = np.concatenate([part.piece.positions for part in parts])
            builder.plan(_joined([part.sizes.shapes for part in parts]), positions, self._inputs, self._options.pad_to)
        slices = [each for part in parts for each in self._slices(part)] or [RowSlice(self._parts[0], 0, 0, False)]
        self._pieces_left = len(slices)
        return slices

    def run_piece(self, rows: RowSlice, scratch: Allocate, stopped: Callable[[], bool], clock: ThreadClock) -> None:
        """Transform one piece. Whichever thread runs the last also finishes the task."""
        try:
            if rows.stop and not self.fault and rows.part.piece.positions[rows.start] < self._first_bad:
                self._transform(rows, scratch, stopped)
        except StoppedError:
            pass
        except BaseException as error:
            self.fault = self.fault or error
        clock.add_to(self.timings)
        with self._lock:
            self._pieces_left -= 1
            if self._pieces_left:
                return
        self.bad_rows = [self._bad[position] for position in sorted(self._bad)]
        try:
            if not (self.fault or stopped()) and (self._options.skip_errors or not self.bad_rows):
                self.finish()
        except BaseException as error:
            self.fault = error
        self._builder.discard()
        for part in self._parts:
            part.piece.columns = {}
        self._parts = []
        self.done.release()

    def _add(self, part: Part) -> None:
        """Number the rows of a part after those before it."""
        part.shift = self._inputs - part.start
        part.piece.positions = part.piece.positions + part.shift
        self._note_failures(part, [each._replace(position=each.position + part.shift) for each in part.piece.failures])
        part.piece.failures.clear()
        self._inputs += part.stop - part.start
        self.stored_bytes += part.rows.size_bytes * (part.stop - part.start) // len(part.rows.ids)
        self.timings.audio_seconds += part.audio_seconds

    def _output_bytes(self) -> int:
        unpadded = 0
        staged = 0
        widest: dict[str, int] = {}
        is_padded = self._options.collation.padded or self._options.copies
        for part in self._parts:
            for name, sizes in part.sizes.fields.items():
                if is_padded and name in part.sizes.padded:
                    widest[name] = int(part.sizes.padded[name].max(initial=widest.get(name, 0)))
                else:
                    unpadded += int(sizes.sum())
            staged += int(part.sizes.staged.sum())
        rows = sum(len(part.piece) for part in self._parts)
        capacity = max(rows, self._options.pad_to)
        delivered = capacity * sum(widest.values()) + unpadded * capacity // max(1, rows)
        return (1 + self._options.copies) * delivered + staged * 3 // 2

    def _slices(self, part: Part) -> list[RowSlice]:
        """Cut runs of rows whose arrays fit a worker's scratch."""
        rows = len(part.piece)
        if part.plan.batch_rows:
            step = self._options.piece_rows
            return [RowSlice(part, start, min(rows, start + step), False) for start in range(0, rows, step)]
        ends = np.concatenate([[0], part.sizes.scratch.cumsum()])
        is_large = (part.sizes.temporary > KEPT_TEMPORARY_BYTES).tolist()
        slices = []
        start = 0
        while start < rows:
            fitting = int(ends.searchsorted(ends[start] + self._options.scratch_bytes, "right")) - 1
            stop = min(rows, start + self._options.piece_rows, max(start + 1, fitting))
            slices.append(RowSlice(part, start, stop, fitting == start or any(is_large[start:stop])))
            start = stop
        return slices

    def _transform(self, rows: RowSlice, scratch: Allocate, stopped: Callable[[], bool]) -> None:
        piece = rows.part.piece
        if rows.stop - rows.start < len(piece):
            piece = piece.part(rows.start, rows.stop)
        piece.scratch = scratch
        piece.stopped = stopped
        run(rows.part.plan, piece, places=self._builder.blocks, seconds=self.timings.stages)
        self._note_failures(rows.part, piece.failures)
        started = time.perf_counter()
        self._builder.store(piece)
        self.timings.stages[COLLATE] += time.perf_counter() - started

    def _note_failures(self, part: Part, failures: list[Failure]) -> None:
        skip = self._options.skip_errors
        while failures:
            position, error, lost = failures.pop()
            if isinstance(error, MemoryBudgetError | MemoryError):  # No fault of the row's.
                raise error
            row = position - part.shift
            label = row_label(part.rows.table.slice(row, 1).to_pylist()[0])
            row_id = int(part.rows.ids[row])
            bad_row = BadRow(part.rows.source, row_id, label, reason_of(error), None if skip else error, lost)
            with self._lock:
                self._bad[position] = bad_row
                if not skip:
                    self._first_bad = min(self._first_bad, position)


def _joined(parts: Sequence[Mapping[str, Shapes]]) -> dict[str, Shapes]:
    """Put end to end the shapes of the fields that every part has planned, in one dtype."""
    joined = {}
    for name, first in parts[0].items():
        own = [part[name] for part in parts if name in part and part[name].dtype == first.dtype]
        if len(own) == len(parts):
            heights = np.concatenate([each.heights for each in own])
            lengths = np.concatenate([each.lengths for each in own])
            joined[name] = Shapes([axes for each in own for axes in each.leading], heights, lengths, dtype=first.dtype)
    return joined
