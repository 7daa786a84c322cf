"""A batch or a frame, from its first row to its result, and the options that it is made with."""

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from petaudio.loading.execution.builder import BatchBuilder
from petaudio.loading.memory.buffers import Lease
from petaudio.loading.sampling.jobs import Job
from petaudio.loading.stats import COLLATE, SEND, Timings
from petaudio.transforms.piece import Column, Draws, Piece
from petaudio.transforms.plan import Collation
from petaudio.transforms.sizes.model import SizeModel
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
    """The options of all of a loader's tasks, with a size model and its transform for each dataset.

    `send` turns columns into the result, and makes `copies` of them. A short task is filled up to `pad_to` rows. With
    `keep_spare`, a task keeps a copy of one row, to fill a later one that comes out empty. Arrays that are `listed`
    are never stacked. The rows of up to `planned_together` tasks are read and planned at once.
    """

    models: Sequence[SizeModel]
    seed: int
    piece_rows: int
    scratch_bytes: int
    send: Callable[[Mapping[str, Values]], Any]
    collation: Collation
    listed: Collection[str]
    copies: int = 0
    skip_errors: bool = False
    pad_to: int = 0
    keep_spare: bool = False
    planned_together: int = 1


class Batch:
    """A batch or a frame. Once it is finished, `result` has `rows` rows, and `repeated` copies of them."""

    def __init__(self, job: Job, options: TaskOptions, timings: Timings) -> None:
        self.job, self._options = job, options
        self.result: Any = {}
        self.spare: dict[str, list[Any]] | None = None
        self.bad_rows: list[BadRow] = []
        self.rows = self.repeated = 0
        self.timings = timings

    def begin(self, lease: Lease) -> BatchBuilder:
        self.lease, self._builder = lease, BatchBuilder(lease, self._options.collation, self._options.listed)
        return self._builder

    def append(self, columns: dict[str, Column], rows: int, capacity: int = 0) -> None:
        """Add rows that are transformed already. The blocks have room for `capacity` rows in all."""
        piece = Piece(columns, Draws(0, 0, np.arange(rows)), self.rows)
        piece.adds_rows = self.rows + rows > capacity
        self._builder.store(piece)
        self.rows += rows

    def finish(self) -> None:
        """Make the result, of the rows that have been stored."""
        stages = self.timings.stages
        started = time.perf_counter()
        self.rows = self._builder.rows
        if self.rows and self._options.keep_spare:
            self.spare = self._builder.copy_last_row()
        columns = self._builder.finish(self._options.pad_to)
        stages[COLLATE] += (collated := time.perf_counter()) - started
        if self.rows:
            self.repeated, self.result = max(0, self._options.pad_to - self.rows), self._options.send(columns)
            stages[SEND] += time.perf_counter() - collated

    def take_result(self) -> Any:
        result, self.result = self.result, {}
        return result

    def fill_with(self, spare: Mapping[str, list[Any]]) -> None:
        """Make an empty batch of another batch's row."""
        self.lease.used_bytes = 0
        self.begin(self.lease).store(Piece(dict(spare), Draws(0, 0, np.arange(1))))
        self.result = self._options.send(self._builder.finish(self._options.pad_to))
        self.repeated = max(1, self._options.pad_to)

    def discard(self) -> None:
        self._builder.discard()
        self.result = {}
