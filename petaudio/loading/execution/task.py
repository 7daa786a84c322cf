"""One job of the pipeline: stored rows in, a finished batch or frame out."""

import itertools
import math
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from petaudio.audio.arrays import Allocate, Shapes
from petaudio.dataset.columns import FRAMES, SAMPLE_RATE, row_label
from petaudio.errors import MemoryBudgetError, reason_of
from petaudio.loading.bottleneck import COLLATE
from petaudio.loading.execution.batch import BadRow, Batch, TaskOptions
from petaudio.loading.execution.rows import Rows
from petaudio.loading.memory.buffers import Lease
from petaudio.loading.memory.scratch import KEPT_TEMPORARY_BYTES, SCRATCH_BYTES
from petaudio.loading.sampling.jobs import Job
from petaudio.loading.stats import ThreadClock, Timings
from petaudio.transforms.piece import Draws, Failure, Piece, StoppedError
from petaudio.transforms.sizes.model import RowSizes
from petaudio.transforms.work import Unfinished


class _Part(NamedTuple):
    """A task's rows from one dataset, which start at position `first`, as one piece whose steps have run ahead.

    The rows in `run_apart` needed more than the planned calls, and have been stored from pieces of their own.
    """

    rows: Rows
    first: int
    piece: Piece
    sizes: RowSizes
    run_apart: set[int]


class Cut(NamedTuple):
    """The rows of one piece, among those of a part, and whether it has a very long clip."""

    part: _Part
    start: int
    stop: int
    large: bool


class Task(Batch):
    """A batch that workers make from stored rows. It is planned, then given a lease, and then run piece by piece.

    Planning runs the steps ahead, and finds `size_bytes`. Once `done` is free, it is finished or has a `fault`.
    """

    def __init__(self, job: Job, taken: Sequence[Rows], options: TaskOptions, timings: Timings) -> None:
        super().__init__(job, options, timings)
        self.fault: BaseException | None = None
        self._bad: dict[int, BadRow] = {}
        self._lock, self.done = threading.Lock(), threading.Lock()
        self.done.acquire()
        self._parts, self._inputs, self.stored_bytes, self._first_bad = list[_Part](), 0, 0, math.inf
        for rows in taken:
            self._parts.append(self._planned(rows))
            self._inputs += len(rows.ids)
            self.stored_bytes += rows.size_bytes
        self.size_bytes = self.stored_bytes + self._output_bytes()

    def start(self, lease: Lease) -> list[Cut]:
        """Lay out the batch's memory, and cut its pieces."""
        builder, parts = self.begin(lease), [part for part in self._parts if len(part.piece.positions)]
        lease.used_bytes = self.stored_bytes
        if len(parts) == 1:
            builder.plan(parts[0].sizes.shapes, parts[0].piece.positions, self._inputs, self._options.pad_to)
        elif parts:
            positions = np.concatenate([part.piece.positions for part in parts])
            builder.plan(_joined([part.sizes.shapes for part in parts]), positions, self._inputs, self._options.pad_to)
        cuts = list(itertools.chain(*map(self._cuts, parts))) or [Cut(self._parts[0], 0, 0, False)]
        self._pieces_left = len(cuts)
        return cuts

    def run_piece(self, cut: Cut, scratch: Allocate, stopped: Callable[[], bool], clock: ThreadClock) -> None:
        """Transform one piece. Whichever thread runs the last also finishes the task."""
        try:
            whole = cut.part.piece
            if whole.work and cut.stop and not self.fault and whole.positions[cut.start] < self._first_bad:
                left = whole.work.run(cut.start, cut.stop, scratch, self.timings.stages)
                if left:
                    self._run_apart(cut, left, scratch, stopped)
                del left
        except StoppedError:
            pass
        except BaseException as error:
            self.fault = self.fault or error
        clock.add_to(self.timings)
        with self._lock:
            self._pieces_left -= 1
            if self._pieces_left:
                return
        self.bad_rows = list(map(self._bad.__getitem__, sorted(self._bad)))
        try:
            if not (self.fault or stopped()) and (self._options.skip_errors or not self.bad_rows):
                self.finish(self._planned_pieces())
        except BaseException as error:
            self.fault = error
        self._builder.discard()
        for part in self._parts:
            part.piece.columns, part.piece.work = {}, None
        self._parts = []
        self.done.release()

    def _planned(self, rows: Rows) -> _Part:
        model, first = self._options.models[rows.source], self._inputs
        draws = Draws(self._options.seed, self.job.plan.epoch + rows.epochs_on, rows.keys)
        piece, seconds = model.transform.begin(rows.table, draws, first), np.zeros(len(rows.ids))
        if FRAMES in piece.columns and SAMPLE_RATE in piece.columns:
            seconds = np.fmax(np.asarray(piece.columns[FRAMES], float) / np.asarray(piece.columns[SAMPLE_RATE]), 0)
        self.timings.audio_seconds += float(np.add.reduce(seconds))
        model.transform.run_ahead(piece, self.timings.stages)
        part = _Part(
            rows, first, piece, model.sizes(piece.columns, seconds[piece.positions - first], piece.next_step), set()
        )
        if piece.failures:
            self._note_failures(part, piece.failures)
        return part

    def _output_bytes(self) -> int:
        options, rows, unpadded, staged, widest = self._options, 0, 0, 0, dict[str, int]()
        for part in self._parts:
            fields, padded = part.sizes.fields, part.sizes.padded if options.collation.padded or options.copies else {}
            for name, sizes in fields.items():
                if name in padded:
                    widest[name] = int(np.maximum.reduce(padded[name], initial=widest.get(name, 0)))
                else:
                    unpadded += int(np.add.reduce(sizes))
            rows, staged = rows + len(part.piece.positions), staged + int(np.add.reduce(part.sizes.staged))
        capacity = max(rows, options.pad_to)
        delivered = capacity * sum(widest.values()) + unpadded * capacity // max(1, rows)
        return (1 + options.copies) * delivered + staged * 3 // 2

    def _cuts(self, part: _Part) -> list[Cut]:
        """Place the arrays that were planned, and cut runs of rows whose other arrays fit a worker's scratch."""
        piece, transform = part.piece, self._options.models[part.rows.source].transform
        assert piece.work
        places = {} if transform.calls_user_code else self._builder.blocks
        ends = np.zeros(len(piece.positions) + 1, np.int64)
        np.add.accumulate(piece.work.place(places, piece.positions, piece.columns) + part.sizes.scratch, out=ends[1:])
        large = np.maximum(part.sizes.temporary, piece.work.temporary_bytes) > KEPT_TEMPORARY_BYTES
        cuts, start = [], 0
        while start < len(large):
            fitting = int(ends.searchsorted(ends[start] + SCRATCH_BYTES, "right")) - 1
            stop = min(len(large), start + self._options.piece_rows, max(start + 1, fitting))
            cuts.append(Cut(part, start, stop, fitting == start or bool(np.logical_or.reduce(large[start:stop]))))
            start = stop
        return cuts

    def _run_apart(self, cut: Cut, left: Unfinished, scratch: Allocate, stopped: Callable[[], bool]) -> None:
        """Go on, step by step, with rows that the planned calls have not finished."""
        (part, start, stop, _), (memory, errors) = cut, left
        whole, transform = part.piece, self._options.models[part.rows.source].transform
        part.run_apart.update(range(start, stop))
        piece = whole.part(start, stop, memory)
        piece.fail(errors)
        errors.clear()  # Their tracebacks hold the batch's memory.
        piece.scratch, piece.stopped = scratch, stopped
        transform.run(piece, self.timings.stages, self._builder.blocks)
        self._note_failures(part, piece.failures)
        started = time.perf_counter()
        self._builder.store(piece)
        self.timings.stages[COLLATE] += time.perf_counter() - started

    def _planned_pieces(self) -> list[Piece]:
        """Gather the rows that the planned calls have finished, which need not be stored piece by piece."""
        pieces = []
        for part in self._parts:
            if len(part.run_apart) < len((piece := part.piece).positions):
                piece.work = None
                if part.run_apart:
                    piece.keep([row not in part.run_apart for row in range(len(piece))])
                self._options.models[part.rows.source].transform.run(piece, {})
                pieces.append(piece)
        return pieces

    def _note_failures(self, part: _Part, failures: list[Failure]) -> None:
        skip = self._options.skip_errors
        while failures:
            position, error, lost = failures.pop()
            if isinstance(error, MemoryBudgetError | MemoryError):  # No fault of the row's.
                raise error
            (source, table, ids, *_), row = part.rows, position - part.first
            label = row_label(table.slice(row, 1).to_pylist()[0])
            with self._lock:
                self._bad[position] = BadRow(
                    source, int(ids[row]), label, reason_of(error), None if skip else error, lost
                )
                self._first_bad = self._first_bad if skip else min(self._first_bad, position)


def _joined(parts: Sequence[Mapping[str, Shapes]]) -> dict[str, Shapes]:
    """Put end to end the shapes of the fields that every part has planned, in one dtype."""
    joined = {}
    for name, first in parts[0].items():
        own = [part[name] for part in parts if name in part and part[name].dtype == first.dtype]
        if len(own) == len(parts):
            heights, lengths = (np.concatenate([getattr(each, key) for each in own]) for key in ("heights", "lengths"))
            joined[name] = Shapes([axes for each in own for axes in each.leading], heights, lengths, dtype=first.dtype)
    return joined
