"""One job of the pipeline: stored rows in, a finished batch or frame out."""

import itertools
import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from petaudio.audio.arrays import Allocate, Shapes
from petaudio.dataset.columns import FRAMES, SAMPLE_RATE, row_label
from petaudio.errors import MemoryBudgetError, reason_of
from petaudio.loading.bottleneck import COLLATE, SEND
from petaudio.loading.execution.builder import BatchBuilder
from petaudio.loading.execution.rows import Rows
from petaudio.loading.memory.buffers import Lease
from petaudio.loading.memory.scratch import KEPT_TEMPORARY_BYTES, SCRATCH_BYTES
from petaudio.loading.sampling.jobs import Job
from petaudio.loading.stats import Timings
from petaudio.sizing.model import RowSizes, SizeModel
from petaudio.transforms.fields import Collation
from petaudio.transforms.piece import Column, Draws, Piece, StoppedError
from petaudio.transforms.values import Values


class BadRow(NamedTuple):
    """A row that failed. Its `error` is kept only if it will be raised, since a traceback holds a batch's memory."""

    source: int
    row_id: int
    label: str
    reason: str
    error: Exception | None
    lost: bool


@dataclass(frozen=True)
class TaskOptions:
    """How every task of a loader is made, with a size model and its transform for each dataset.

    `send` turns columns into the result, and makes `copies` of them. A short task is filled up to `pad_to` rows. With
    `keep_spare`, a task keeps a copy of one row, to fill a later one that comes out empty. Arrays that are `listed`
    are never stacked.
    """

    models: Sequence[SizeModel]
    seed: int
    piece_rows: int
    send: Callable[[Mapping[str, Values]], Any]
    collation: Collation
    listed: Collection[str]
    copies: int = 0
    skip_errors: bool = False
    pad_to: int = 0
    keep_spare: bool = False


class Batch:
    """A batch or a frame. Once it is finished, `result` has `rows` rows, and `repeated` copies of them."""

    def __init__(self, job: Job, options: TaskOptions) -> None:
        self.job, self._options = job, options
        self.result: Any = {}
        self.spare: dict[str, list[Any]] | None = None
        self.bad_rows: list[BadRow] = []
        self.rows = self.repeated = 0
        self.timings = [Timings()]

    def begin(self, lease: Lease) -> BatchBuilder:
        self.lease, self._builder = lease, BatchBuilder(lease, self._options.collation, self._options.listed)
        return self._builder

    def append(self, columns: dict[str, Column], rows: int, capacity: int = 0) -> None:
        """Add rows that are transformed already. The blocks have room for `capacity` rows in all."""
        piece = Piece(columns, Draws(0, 0, np.arange(rows)), self.rows)
        piece.adds_rows = self.rows + rows > capacity
        self._builder.store(self.rows, piece)
        self.rows += rows

    def finish(self) -> None:
        self.rows, timings = self._builder.rows, self.timings[0].start()
        if self.rows and self._options.keep_spare:
            self.spare = self._builder.copy_last_row()
        columns = self._builder.finish(self._options.pad_to)
        timings.lap(COLLATE)
        if self.rows:
            self.repeated, self.result = max(0, self._options.pad_to - self.rows), self._options.send(columns)
            timings.lap(SEND)

    def take_result(self) -> Any:
        result, self.result = self.result, {}
        return result

    def fill_with(self, spare: Mapping[str, list[Any]]) -> None:
        """Make an empty batch of another batch's row."""
        self.lease.used_bytes = 0
        self.begin(self.lease).store(0, Piece(dict(spare), Draws(0, 0, np.arange(1))))
        self.result = self._options.send(self._builder.finish(self._options.pad_to))
        self.repeated = max(1, self._options.pad_to)

    def discard(self) -> None:
        self._builder.discard()
        self.result = {}


class _Part(NamedTuple):
    """A task's rows from one dataset, which start at position `first`, after the steps on their metadata."""

    rows: Rows
    first: int
    piece: Piece
    sizes: RowSizes


class Task(Batch):
    """A batch that workers make from stored rows. It is planned, then given a lease, and then run piece by piece.

    Planning runs the steps on metadata and finds `size_bytes`. Once `done` is free, it is finished or has a `fault`.
    """

    def __init__(self, job: Job, taken: Sequence[Rows], options: TaskOptions, timings: Timings) -> None:
        super().__init__(job, options)
        self.timings = [timings]
        self.fault: BaseException | None = None
        self._bad: dict[int, BadRow] = {}
        self._parts, self._inputs = [], 0
        for rows in taken:
            self._parts.append(self._planned(rows, self._inputs, timings))
            self._inputs += len(rows.ids)
        self._first_bad = self._inputs
        self._lock, self.done = threading.Lock(), threading.Lock()
        self.done.acquire()
        for part in self._parts:
            self._note_failures(part, part.piece)
        self._stored_bytes = sum([rows.table.get_total_buffer_size() for rows in taken])
        self.size_bytes = self._stored_bytes + self._output_bytes()

    def start(self, lease: Lease) -> list[bool]:
        """Lay out the batch's memory and cut its pieces. Return, for each, whether it has a very long clip."""
        builder, parts = self.begin(lease), [part for part in self._parts if len(part.piece)]
        lease.use(self._stored_bytes)
        if parts:
            positions = np.concatenate([part.piece.positions for part in parts])
            shapes = parts[0].sizes.shapes if len(parts) == 1 else _joined([part.sizes.shapes for part in parts])
            builder.plan(shapes, positions, self._inputs, max(len(positions), self._options.pad_to))
        self._pieces = [(part, *cut) for part in parts for cut in self._cuts(part)] or [(self._parts[0], 0, 0, False)]
        self._pieces_left = len(self._pieces)
        return [large for *_, large in self._pieces]

    def run_piece(self, number: int, scratch: Allocate, stopped: Callable[[], bool]) -> None:
        """Transform and store one piece. Whichever thread runs the last also finishes the task."""
        part, start, stop, _ = self._pieces[number]
        try:
            piece = part.piece.part(start, stop)
            if stop and not self.fault and (self._options.skip_errors or piece.positions[0] < self._first_bad):
                piece.scratch, piece.stopped = scratch, stopped
                self._transform(number, part, piece)
        except StoppedError:
            pass
        except BaseException as error:
            self.fault = self.fault or error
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
        self._parts, self._pieces = [], []
        self.done.release()

    def _planned(self, rows: Rows, first: int, timings: Timings) -> _Part:
        model, draws = (
            self._options.models[rows.source],
            Draws(self._options.seed, self.job.epoch + rows.epochs_on, rows.keys),
        )
        piece = model.transform.begin(rows.table, draws, first)
        seconds = np.zeros(len(piece))
        if FRAMES in piece.columns and SAMPLE_RATE in piece.columns:
            frames, rates = (piece.columns[name] for name in (FRAMES, SAMPLE_RATE))
            seconds = np.fmax(np.asarray(frames, float) / np.asarray(rates, float), 0)
        timings.audio_seconds += sum(seconds.tolist())
        model.transform.run_on_batch(piece, timings.stages)
        seconds = seconds if len(seconds) == len(piece) else seconds[piece.positions - first]
        return _Part(rows, first, piece, model.sizes(piece.columns, seconds, model.transform.first_on_pieces))

    def _output_bytes(self) -> int:
        rows, widest, unpadded, staged = 0, dict[str, int](), 0, 0
        for part in self._parts:
            padded = (
                self._options.models[part.rows.source].padded_bytes(part.sizes)
                if self._options.collation.padded or self._options.copies
                else {}
            )
            widest |= {name: max([widest.get(name, 0), *sizes.tolist()]) for name, sizes in padded.items()}
            unpadded += sum([sum(sizes.tolist()) for name, sizes in part.sizes.fields.items() if name not in padded])
            rows, staged = rows + len(part.piece), staged + sum(part.sizes.staged.tolist())
        capacity = max(rows, self._options.pad_to)
        delivered = capacity * sum(widest.values()) + unpadded * capacity // max(1, rows)
        return (1 + self._options.copies) * delivered + staged * 3 // 2

    def _cuts(self, part: _Part) -> list[tuple[int, int, bool]]:
        """Cut runs of rows whose scratch fits a worker's, except for a function of frames, which needs none."""
        scratch, temporary, most = part.sizes.scratch.tolist(), part.sizes.temporary.tolist(), self._options.piece_rows
        edges, held = [0], 0
        for row, size in enumerate(scratch):
            if row - edges[-1] == most or (held + size > SCRATCH_BYTES and row > edges[-1]):
                edges.append(row)
                held = 0
            held += size
        return [
            (start, stop, max(scratch[start:stop]) > SCRATCH_BYTES or max(temporary[start:stop]) > KEPT_TEMPORARY_BYTES)
            for start, stop in itertools.pairwise([*edges, len(scratch)])
        ]

    def _transform(self, number: int, part: _Part, piece: Piece) -> None:
        self.timings.append(timings := Timings().start())
        self._options.models[part.rows.source].transform.run_on_piece(piece, timings.stages, self._builder.blocks)
        timings.lap(None)
        if piece.failures:
            self._note_failures(part, piece)
        self._builder.store(number, piece)
        timings.lap(COLLATE)

    def _note_failures(self, part: _Part, piece: Piece) -> None:
        while piece.failures:
            position, error, lost = piece.failures.pop()
            if isinstance(error, MemoryBudgetError | MemoryError):  # No fault of the row's.
                raise error
            (source, table, ids, _, _), row = part.rows, position - part.first
            label, cause = row_label(table.slice(row, 1).to_pylist()[0]), None if self._options.skip_errors else error
            with self._lock:
                self._bad[position] = BadRow(source, int(ids[row]), label, reason_of(error), cause, lost)
                self._first_bad = min(self._first_bad, position)


def _joined(parts: Sequence[Mapping[str, Shapes]]) -> dict[str, Shapes]:
    """Put end to end the shapes of the fields that every part has planned, in one dtype."""
    joined = {}
    for name, first in parts[0].items():
        own = [part[name] for part in parts if name in part and part[name].dtype == first.dtype]
        if len(own) == len(parts):
            heights, lengths = (np.concatenate([getattr(each, key) for each in own]) for key in ("heights", "lengths"))
            joined[name] = Shapes([axes for each in own for axes in each.leading], heights, lengths, dtype=first.dtype)
    return joined
