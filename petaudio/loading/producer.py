"""A dataset and a transform under one budget: the source of units that every kind of loader draws on."""

import functools
import threading
import weakref
from collections.abc import Callable, Generator, Iterator

from petaudio.loading.budget import divide
from petaudio.loading.buffers import BufferPool, Pin
from petaudio.loading.demand import Demand, Shape
from petaudio.loading.options import Resources
from petaudio.loading.order import Blocks, EpochOrder, Groups, Mixing
from petaudio.loading.pipeline import Pipeline
from petaudio.loading.rebatch import Rebatcher
from petaudio.loading.rows import RowStream, StoppedError
from petaudio.loading.shares import Cuts
from petaudio.loading.unit import Job, Unit, Work


class Producer:
    """Only one pipeline runs at a time, so the budget holds. A displaced one starts again where it had got to."""

    def __init__(
        self, demand: Demand, groups: Groups, mixing: Mixing, shape: Shape, resources: Resources, seed: int
    ) -> None:
        self.demand, self.shape, self._seed = demand, shape, seed
        needs = demand.needs(mixing, shape, resources.workers)
        self.allowance = allowance = divide(resources.budget_bytes, needs, resources.workers)
        self._blocks = Blocks(groups, mixing)
        self._pool = pool = BufferPool(allowance.slots)
        self.rebatcher = Rebatcher(
            shape.rebatch_rows, lambda size_bytes: pool.limit(allowance.slots_for(needs.unit_bytes, size_bytes))
        )
        for each in (pool, self.rebatcher.pool):
            weakref.finalize(self, each.close)  # A batch that the caller keeps refers to its pool.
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
        first_epoch: int,
        stop_epoch: float,
        pin: Pin | None = None,
    ) -> Generator[Unit, None, None]:
        pipeline, start, requests = None, (first_epoch, 0), self.allowance.requests
        waiting = requests if self.demand.remote_audio else 0
        try:
            while True:
                with self._turn:
                    if not pipeline or pipeline.stopped:
                        self._stop_pipeline()
                        self._pool.start(pin)
                        jobs = _jobs(self._blocks, self._seed, cut, start, stop_epoch)
                        open_rows = functools.partial(RowStream, self.demand.stored, work.transform.columns, requests)
                        self._pipeline = pipeline = Pipeline(
                            jobs, open_rows, work, self._pool, self.allowance.workers, waiting
                        )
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
        self.rebatcher.pool.close()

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
