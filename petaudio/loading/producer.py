"""A dataset and a transform under one budget: the source of units that every kind of loader draws on."""

import functools
import threading
import weakref
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass

import numpy as np

from petaudio.dataset.dataset import Stored
from petaudio.dataset.reader import reader_bytes
from petaudio.loading.budget import Needs, divide
from petaudio.loading.buffers import BufferPool, Pin
from petaudio.loading.order import ROW_COST, Blocks, EpochOrder, Mixing
from petaudio.loading.pipeline import Pipeline
from petaudio.loading.row_cost import RowCost, find_row_cost
from petaudio.loading.rows import RowStream, StoppedError
from petaudio.loading.shares import Cuts
from petaudio.loading.unit import Job, Unit, Work
from petaudio.transforms.transform import Transform
from petaudio.units import MIB

_PIECE_BYTES = 8 * MIB
_MAX_PIECE_ROWS = 8


@dataclass(frozen=True)
class Shape:
    """The rows of a unit, of one call of the transform, and, where units are copied into batches, of a batch."""

    unit_rows: int
    piece_rows: int
    rebatch_rows: int = 0


class Demand:
    """The memory that a dataset and a transform call for, in a given order."""

    def __init__(self, stored: Stored, transform: Transform) -> None:
        self.stored, self.transform = stored, transform
        index = stored.index
        self.group_rows = np.array([rows for part in index.parts for rows in part.group_rows], np.int64)
        self.group_bytes = np.array([size for part in index.parts for size in part.group_bytes], np.int64)
        read_bytes = sum(index.column_bytes.get(name, 0) for name in transform.columns)
        self._read_share = read_bytes / max(1, sum(index.column_bytes.values()))
        self._stored_row_bytes = int(
            self._read_share * np.max(self.group_bytes / np.maximum(1, self.group_rows), initial=0)
        )
        self._reader_bytes = reader_bytes(stored, transform.columns)
        self.cost: RowCost = find_row_cost(stored, transform)

    def piece_rows(self, unit_rows: int) -> int:
        """Few enough to stop promptly and to share a batch among workers; never a function of workers or budget."""
        if not self.transform.computes:
            return unit_rows
        return max(1, min(_MAX_PIECE_ROWS, unit_rows, _PIECE_BYTES // max(1, self.cost.output_bytes)))

    def needs(self, mixing: Mixing, shape: Shape, workers: int) -> Needs:
        cost = self.cost
        # Loose values come from malloc, which wastes some, and may then be stacked.
        row_bytes = cost.slot_bytes + 5 * cost.loose_bytes // 2
        # What torch or a C library allocates is not seen, so a user's function is taken to need its output twice.
        scratch = max(cost.scratch_bytes, 2 * cost.output_bytes if self.transform.calls_user_code else 0)
        at_once = shape.piece_rows if self.transform.whole_frames else 1
        pieces = -(-shape.unit_rows // shape.piece_rows)
        ahead = max(2, -(-2 * shape.rebatch_rows // shape.unit_rows))
        return Needs(
            reading_bytes=self._reading_bytes(mixing) + shape.unit_rows * self._stored_row_bytes,
            worker_bytes=scratch * (at_once + 1),
            unit_bytes=shape.unit_rows * (row_bytes + self._stored_row_bytes) + cost.output_bytes,
            unit_name=f"a {'frame' if shape.rebatch_rows else 'batch'} of {shape.unit_rows:,} rows",
            wanted_slots=1 + ahead + workers // pieces,
            rebatch_bytes=2 * shape.rebatch_rows * row_bytes,
        )

    def _reading_bytes(self, mixing: Mixing) -> int:
        """A window is held twice while its runs are joined, and Arrow's buffers grow by doubling."""
        stored_bytes, rows = int(self.group_bytes.sum()), self.stored.rows
        window_share = min(1.0, mixing.window_bytes / max(1, stored_bytes + ROW_COST * rows))
        window = window_share * (3 * stored_bytes * self._read_share + 2 * ROW_COST * rows)
        order = 96 * len(self.group_rows)
        return int(window) + 2 * self._stored_row_bytes + order + self._reader_bytes


class Producer:
    """Only one pipeline runs at a time, so the budget holds. A displaced one starts again where it had got to."""

    def __init__(
        self, demand: Demand, mixing: Mixing, shape: Shape, budget_bytes: int, workers: int, seed: int
    ) -> None:
        self.demand, self.shape, self._seed = demand, shape, seed
        self.allowance = divide(budget_bytes, demand.needs(mixing, shape, workers), workers)
        self._blocks = Blocks(demand.group_rows, demand.group_bytes, mixing)
        self._pool = BufferPool(self.allowance.slots)
        weakref.finalize(self, self._pool.close)  # A batch that the caller keeps refers to the pool.
        self._pipeline: Pipeline | None = None
        self._turn = threading.RLock()

    def work(self, *, skip_errors: bool, send: Callable[..., dict], pad_to: int = 0, keep_spare: bool = False) -> Work:
        pool, allowance = self._pool, self.allowance
        return Work(
            self.demand.transform,
            self.demand.cost,
            self._seed,
            self.shape.unit_rows,
            self.shape.piece_rows,
            skip_errors,
            lambda size_bytes: pool.limit(allowance.slots_for(size_bytes)),
            send,
            pad_to,
            keep_spare,
        )

    def units(
        self,
        work: Work,
        cut: Callable[[EpochOrder], Cuts],
        start: tuple[int, int],
        stop_epoch: float,
        pin: Pin | None = None,
    ) -> Generator[Unit, None, None]:
        """The units from `start`, which is an epoch and a job's number in it, until `stop_epoch`."""
        pipeline = None
        try:
            while True:
                with self._turn:
                    if not pipeline or pipeline.stopped:
                        self._stop_pipeline()
                        self._pool.start(pin)
                        jobs = _jobs(self._blocks, self._seed, cut, start, stop_epoch)
                        open_rows = functools.partial(RowStream, self.demand.stored, work.transform.columns)
                        self._pipeline = pipeline = Pipeline(jobs, open_rows, work, self._pool, self.allowance.workers)
                        pipeline.start()
                    try:
                        unit = pipeline.next()
                    except StoppedError:
                        continue
                if unit is None:
                    return
                if unit.fault:
                    raise unit.fault
                start = (unit.job.epoch, unit.job.number + 1)
                yield unit
        finally:
            if pipeline:
                pipeline.stop()

    def close(self) -> None:
        self._stop_pipeline()
        self._pool.close()

    def _stop_pipeline(self) -> None:
        if pipeline := self._pipeline:
            self._pipeline = None
            pipeline.stop()


def _jobs(
    blocks: Blocks, seed: int, cut: Callable[[EpochOrder], Cuts], start: tuple[int, int], stop_epoch: float
) -> Iterator[tuple[EpochOrder, Job]]:
    epoch, first = start
    while epoch < stop_epoch:
        order = EpochOrder(blocks, seed, epoch)
        cuts = cut(order)
        if not len(cuts):
            return
        for number in range(first, len(cuts)):
            yield order, Job(epoch, number, *cuts[number])
        epoch, first = epoch + 1, 0
