"""One job of the pipeline: stored rows in, a finished batch or frame out."""

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from petaudio.dataset.columns import clip_seconds, row_label
from petaudio.errors import MemoryBudgetError, PetaudioError
from petaudio.loading.bottleneck import COLLATE, FUNC, SEND
from petaudio.loading.execution.builder import Assembly
from petaudio.loading.execution.rows import Rows
from petaudio.loading.memory.buffers import Lease
from petaudio.loading.row_cost import RowCost
from petaudio.loading.sampling.jobs import Job
from petaudio.loading.stats import Timings
from petaudio.transforms.piece import Column, Failure
from petaudio.transforms.transform import Collation, Draws, Transform


class BadRow(NamedTuple):
    """`error` is kept only if it will be raised, since its traceback holds on to a batch's memory."""

    source: int
    row_id: int
    label: str
    reason: str
    error: Exception | None
    lost: bool


@dataclass(frozen=True)
class Work:
    """How every unit of a loader is made, with a transform for each of its datasets.

    `pad_to` is the number of rows that a short unit is filled up to. With `keep_spare`, a unit keeps a copy of
    one row, to stand in for a later unit that comes out empty. `send` turns columns into the result. With
    `stack_varying`, even an array known to vary is stacked in a unit where it happens not to. Without
    `collate`, rows are neither padded nor sorted: the unit is a frame, or `send` collates it.
    """

    transforms: Sequence[Transform]
    cost: RowCost
    seed: int
    capacity: int
    piece_rows: int
    skip_errors: bool
    grown: Callable[[int], None]
    send: Callable[[Mapping[str, Column]], Any]
    pad_to: int = 0
    keep_spare: bool = False
    stack_varying: bool = False
    collate: bool = True

    def assembly(self, lease: Lease) -> Assembly:
        listed = () if self.stack_varying else self.cost.varying
        collation = self.transforms[0].collation if self.collate else Collation()
        return Assembly(lease, self.capacity, self.cost, listed, collation, self.grown)


class Unit:
    """A batch or a frame. Once it is finished, `result` has `rows` rows, and `repeated` copies of them."""

    def __init__(self, job: Job, lease: Lease, work: Work) -> None:
        self.job, self.lease, self._work = job, lease, work
        self.result: Any = {}
        self.spare: dict[str, Any] | None = None
        self.bad_rows: list[BadRow] = []
        self.rows = self.repeated = 0
        self.timings = Timings()
        self._assembly = work.assembly(lease)

    def append(self, columns: Mapping[str, Column], rows: int) -> None:
        if rows:
            piece = self._assembly.new_piece(self.rows, self.rows + rows)
            piece.add_columns(columns, rows)
            self._assembly.count(piece)
            self.rows += rows

    def finish(self) -> None:
        self.rows = self._assembly.rows
        if self.rows and self._work.keep_spare:
            self.spare = self._assembly.copy_last_row()
        with self.timings.on(COLLATE):
            columns = self._assembly.finish(self._work.pad_to)
        if self.rows:
            self.repeated = max(0, self._work.pad_to - self.rows)
            with self.timings.on(SEND):
                self.result = self._work.send(columns)

    def take_result(self) -> Any:
        result, self.result = self.result, {}
        return result

    def stand_in(self, spare: Mapping[str, Any]) -> None:
        """Make an empty unit of another unit's row."""
        assembly = self._work.assembly(self.lease)
        assembly.new_piece(0, 1).add_row(spare)
        self.result = self._work.send(assembly.finish(self._work.pad_to))
        self.repeated = max(1, self._work.pad_to)

    def discard(self) -> None:
        self._assembly.discard()
        self.result = {}


class SharedUnit(Unit):
    """A unit that workers make from stored rows, piece by piece. Once `done`, it is finished or has a `fault`."""

    def __init__(self, job: Job, taken: Sequence[Rows], lease: Lease, work: Work, timings: Timings) -> None:
        super().__init__(job, lease, work)
        self.timings, timings.audio_seconds = timings, sum(float(clip_seconds(rows.table).sum()) for rows in taken)
        self._inputs: dict[int, tuple[Rows, int]] = {}
        total = 0
        for rows in taken:
            self._inputs |= {total + first: (rows, first) for first in range(0, len(rows.ids), work.piece_rows)}
            total += len(rows.ids)
        self.piece_starts = list(self._inputs)
        self.done = threading.Event()
        self.fault: BaseException | None = None
        self._bad: dict[int, BadRow] = {}
        self._first_bad = total
        self._pieces_left = len(self.piece_starts)
        self._lock = threading.Lock()

    def run_piece(self, start: int, stopped: Callable[[], bool]) -> None:
        """Whichever thread runs the last piece also finishes the unit."""
        try:
            if not self.fault and (self._work.skip_errors or start < self._first_bad):
                self._transform(start, stopped)
        except BaseException as error:
            self.fault = self.fault or error
        with self._lock:
            self._pieces_left -= 1
            if self._pieces_left:
                return
        self.bad_rows = [self._bad[position] for position in sorted(self._bad)]
        try:
            if not (self.fault or stopped()) and (self._work.skip_errors or not self.bad_rows):
                self.finish()
        except BaseException as error:
            self.fault = error
        self._assembly.discard()
        self._inputs = {}
        self.done.set()

    def _transform(self, start: int, stopped: Callable[[], bool]) -> None:
        work, (rows, first) = self._work, self._inputs[start]
        source, table, ids, keys = rows.part(first, work.piece_rows)
        stop = start + table.num_rows
        failures: list[Failure] = []
        piece = self._assembly.new_piece(start, stop, lambda: stopped() or (bool(failures) and not work.skip_errors))
        piece.failures = failures
        transform, timings = work.transforms[source], Timings()
        with timings.on(stage := FUNC if transform.whole_frames and transform.computes else COLLATE):
            transform.run(table, Draws(work.seed, self.job.epoch, keys.tolist()), piece)
        timings.stages.update({**piece.step_seconds, stage: -sum(piece.step_seconds.values())})
        with self._lock:
            self.timings.take_from(timings)
        while failures:
            position, error, lost = failures.pop()
            if isinstance(error, MemoryBudgetError | MemoryError):  # No fault of the row's.
                raise error
            label = row_label(table.slice(position, 1).to_pylist()[0])
            reason = str(error) if isinstance(error, PetaudioError) else f"{type(error).__name__}: {error}"
            with self._lock:
                cause = None if work.skip_errors else error
                self._bad[start + position] = BadRow(source, int(ids[position]), label, reason, cause, lost)
                self._first_bad = min(self._first_bad, start + position)
        self._assembly.count(piece)
