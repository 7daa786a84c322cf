"""Datasets and their transforms under one budget: the source of units that every kind of loader draws on."""

import threading
import weakref
from collections.abc import Callable, Generator
from typing import Any

from petaudio.loading.execution.pipeline import Pipeline
from petaudio.loading.execution.rebatch import Rebatcher
from petaudio.loading.execution.rows import RowStream, StoppedError
from petaudio.loading.execution.task import Unit, Work
from petaudio.loading.memory.budget import divide
from petaudio.loading.memory.buffers import BufferPool, Pin
from petaudio.loading.memory.estimate import Demand, Shape
from petaudio.loading.options import Resources
from petaudio.loading.sampling.jobs import JobPlan, jobs_from
from petaudio.loading.sampling.order import Shuffle
from petaudio.loading.stats import LoaderStats


class Producer:
    """Only one pipeline runs at a time, so the budget holds. A displaced one starts again where it had got to."""

    def __init__(self, demand: Demand, shuffle: Shuffle, shape: Shape, resources: Resources, seed: int) -> None:
        self.demand, self.shape, self._seed = demand, shape, seed
        needs = demand.needs(shuffle, shape, resources.workers, resources.process_bytes)
        needs = resources.device.on_host(needs, demand.cost, shape) if resources.device else needs
        self.allocation = allocation = divide(resources.budget_bytes, needs, resources.workers)
        shared = bool(resources.process_bytes)
        self._pool = pool = BufferPool(allocation.slots, shared=shared and not shape.rebatch_rows)
        self.rebatcher = Rebatcher(
            shape.rebatch_rows,
            lambda size_bytes: pool.limit(allocation.slots_for(needs.unit_bytes, size_bytes)),
            shared=shared,
        )
        if resources.device and (slots := resources.device.planned_slots(demand.cost, shape)):
            self.limit_batches(slots)
        for each in (pool, self.rebatcher.pool):
            weakref.finalize(self, each.close)  # A batch that the caller keeps refers to its pool.
        self._pipeline: Pipeline | None = None
        self._turn = threading.RLock()

    def work(self, *, skip_errors: bool, send: Callable[..., Any], pad_to: int = 0, keep_spare: bool = False) -> Work:
        pool, allocation = self._pool, self.allocation
        return Work(
            [feed.transform for feed in self.demand.feeds],
            self.demand.cost,
            self._seed,
            self.shape.unit_rows,
            self.shape.piece_rows,
            skip_errors,
            lambda size_bytes: pool.limit(allocation.slots_for(size_bytes)),
            send,
            pad_to,
            keep_spare,
        )

    def new_stats(self) -> LoaderStats:
        allocation = self.allocation
        limited = allocation.slots < allocation.needs.wanted_slots
        return LoaderStats(allocation.budget_bytes, allocation.workers, budget_limited=limited)

    def limit_batches(self, slots: int) -> None:
        """To those that fit the device. Frames stay on the host, and are not limited."""
        if not self.shape.rebatch_rows:
            self._pool.limit(slots)

    def units(self, work: Work, plan: JobPlan, stop: float, pin: Pin | None = None) -> Generator[Unit, None, None]:
        pipeline, first, feeds, requests = None, 0, self.demand.feeds, self.allocation.requests

        def open_rows(source: int, stopped: Callable[[], bool]) -> RowStream:
            return RowStream(feeds[source].stored, feeds[source].transform.columns, requests // len(feeds), stopped)

        waiting = requests if self.demand.remote_audio else 0
        try:
            while True:
                with self._turn:
                    if not pipeline or pipeline.stopped:
                        self._stop_pipeline()
                        self._pool.start(pin)
                        jobs = jobs_from(plan, first, stop)
                        self._pipeline = pipeline = Pipeline(
                            jobs, open_rows, work, self._pool, self.allocation.workers, waiting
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
                plan, first = unit.job.plan, unit.job.number + 1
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
