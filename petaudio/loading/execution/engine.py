"""The engine that every kind of loader runs on: datasets and their transforms, made into tasks under one budget."""

import dataclasses
import functools
import math
import threading
import weakref
from collections.abc import Callable, Generator, Mapping
from typing import Any

from petaudio.loading.execution.batch import TaskOptions
from petaudio.loading.execution.pipeline import Pipeline, Threads
from petaudio.loading.execution.rebatch import Rebatcher
from petaudio.loading.execution.rows import RowStream
from petaudio.loading.execution.task import Task
from petaudio.loading.memory.budget import MIN_SLOTS, Allocation, divide
from petaudio.loading.memory.buffers import BufferPool, Slot
from petaudio.loading.memory.estimate import MemoryEstimate, TaskShape
from petaudio.loading.memory.shared import Pin
from petaudio.loading.options import Resources
from petaudio.loading.sampling.jobs import JobPlan, jobs_from
from petaudio.loading.sampling.order import Shuffle
from petaudio.loading.stats import LoaderStats
from petaudio.transforms.piece import StoppedError
from petaudio.transforms.plan import Collation
from petaudio.transforms.values import Values


class Engine:
    """A source of finished tasks. One pipeline runs at a time, so the budget holds; a displaced one restarts."""

    def __init__(
        self, estimate: MemoryEstimate, shuffle: Shuffle, shape: TaskShape, resources: Resources, seed: int
    ) -> None:
        self.estimate, self.shape, self._seed = estimate, shape, seed
        self._shuffle = estimate.planned_shuffle(shuffle, shape)
        needs = estimate.needs(shuffle, shape, resources.workers, resources.process_bytes)
        needs = resources.device.on_host(needs, estimate, shape) if resources.device else needs
        if resources.process_bytes and resources.device and resources.device.is_cuda:
            needs = dataclasses.replace(needs, pool_mapped_twice=True)
        self._allocation = allocation = divide(resources.budget_bytes, needs, resources.workers, estimate.deciding_clip)
        shared, pools = bool(resources.process_bytes), list[BufferPool]()
        grown = functools.partial(_refit, allocation, pools)
        # Features that are made on the host as their device are not in the pool, so only whole tasks can be counted.
        slots = allocation.slots if resources.device and resources.device.is_host else needs.wanted_slots
        fields = estimate.field_bytes(shape.rebatch_rows or shape.task_rows, shape)
        new_pool = functools.partial(BufferPool, grown=grown, pinned_elsewhere=needs.pool_mapped_twice)
        slot = Slot(needs.task_bytes, fields)
        self._pool = new_pool(slots, allocation.pool_bytes, slot=slot, shared=shared and not shape.rebatch_rows)
        batches = new_pool(MIN_SLOTS, needs.rebatch_bytes, slot=Slot(sum(fields.values()), fields), shared=shared)
        self.rebatcher = Rebatcher(shape.rebatch_rows, estimate.fixed_kinds(), batches)
        pools += self._pool, batches
        if resources.device and (fitting := resources.device.planned_slots(estimate, shape)):
            self.limit_batches(fitting)
        for pool in pools:
            weakref.finalize(self, pool.close)  # A batch that the caller keeps refers to its pool.
        # A pipeline's tasks refer to the engine, and a cycle would keep their memory until it is collected.
        self._pipelines: weakref.WeakSet[Pipeline] = weakref.WeakSet()
        self._lock = threading.RLock()

    def options(self, send: Callable[[Mapping[str, Values]], Any], *, collate: bool, **more: Any) -> TaskOptions:
        """Make the options of tasks. Without `collate`, their rows are neither padded nor sorted."""
        estimate, piece_rows = self.estimate, self.shape.piece_rows
        # Where few tasks fit, each is shared among more workers, unless a function sees the pieces.
        if not (estimate.transform.whole_frames or estimate.transform.batch_rows):
            making = max(1, min(self._allocation.slots, self._pool.slots) - 1)
            piece_rows = min(piece_rows, math.ceil(self.shape.task_rows / math.ceil(self._allocation.workers / making)))
        collation = dataclasses.replace(estimate.transform.collation, most_tokens=self.shape.tokens)
        collation = collation if collate else Collation()
        options = TaskOptions(
            estimate.models,
            self._seed,
            piece_rows,
            self._allocation.scratch_bytes,
            send,
            collation,
            estimate.varying,
            self.shape.copies,
            planned_together=estimate.planned_together(self.shape),
        )
        return dataclasses.replace(options, **more)

    def new_stats(self) -> LoaderStats:
        allocation = self._allocation
        limited = allocation.slots < allocation.needs.wanted_slots
        return LoaderStats(allocation.budget_bytes, allocation.workers, budget_limited=limited)

    def limit_batches(self, slots: int) -> None:
        """Make no more batches ahead than fit the device. Frames stay on the host, and are not limited."""
        if not self.shape.rebatch_rows:
            self._pool.slots = min(self._pool.slots, slots)

    def tasks(
        self, options: TaskOptions, plan: JobPlan, stop: float, pin: Pin | None = None
    ) -> Generator[Task, None, None]:
        """Yield the finished tasks of a plan, and of those that follow it until the epoch `stop`."""
        pipeline, first, allocation = None, 0, self._allocation
        waiting = allocation.requests if self.estimate.remote_audio else 0
        threads = Threads(allocation.workers, waiting, allocation.large_pieces)
        open_rows = functools.partial(_open_rows, self.estimate, self._shuffle, allocation.requests)
        try:
            while True:
                with self._lock:
                    if not pipeline or pipeline.stopped():
                        self._stop_pipeline()
                        self._pool.start(pin)
                        jobs = jobs_from(plan, first, stop)
                        pipeline = Pipeline(jobs, open_rows, options, self._pool, threads)
                        self._pipelines.add(pipeline)
                        pipeline.start()
                    try:
                        task = pipeline.next()
                    except StoppedError:
                        continue
                if task is None:
                    return
                if task.fault:
                    raise task.fault
                plan, first = task.job.plan, task.job.number + 1
                yield task
        finally:
            if pipeline:
                pipeline.stop()

    def close(self) -> None:
        self._stop_pipeline()
        self._pool.close()
        self.rebatcher.pool.close()

    def _stop_pipeline(self) -> None:
        for pipeline in list(self._pipelines):
            pipeline.stop()


def _refit(allocation: Allocation, pools: list[BufferPool], grown: BufferPool, size_bytes: int) -> None:
    """Share the room between the pools of tasks and of cut batches again, after one has outgrown its estimate."""
    (tasks, batches), sizes = pools, [size_bytes if pool is grown else pool.overrun_bytes for pool in pools]
    tasks.limit_bytes = allocation.pool_bytes_after(*sizes)
    batches.limit_bytes = max(batches.limit_bytes, MIN_SLOTS * sizes[1])


def _open_rows(
    estimate: MemoryEstimate, shuffle: Shuffle, requests: int, stopped: Callable[[], bool]
) -> Generator[RowStream, None, None]:
    for each in estimate.footprints:
        window_bytes, own_requests = each.window_bytes(shuffle.window_bytes), requests // len(estimate.footprints)
        yield RowStream(each.source, window_bytes, shuffle.audio_bytes, own_requests, stopped)
