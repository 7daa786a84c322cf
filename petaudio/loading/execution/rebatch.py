"""Cutting frames into batches, where a transform's frames and the caller's batches do not line up."""

import contextlib
import dataclasses
from collections.abc import Generator, Iterator, Mapping
from typing import Any

import numpy as np

from petaudio.audio.arrays import Arrays, Shapes
from petaudio.loading.execution.batch import Batch, TaskOptions
from petaudio.loading.memory.buffers import BufferPool
from petaudio.loading.memory.shared import Pin
from petaudio.loading.sampling.jobs import Job
from petaudio.loading.sampling.whole_groups import GroupPlan
from petaudio.loading.stats import ThreadClock, Timings
from petaudio.transforms.plan import Collation
from petaudio.transforms.sizes.measure import ArrayKind
from petaudio.transforms.values import Values

Batches = Generator[Any, None, None]


def frame_options(options: TaskOptions, listed: frozenset[str]) -> TaskOptions:
    """Make the options of the frames that batches with these options are cut from."""
    return dataclasses.replace(
        options, send=dict, collation=Collation(), listed=listed, copies=0, pad_to=0, keep_spare=False
    )


class Rebatcher:
    """A cutter that runs in the caller's thread. Its `pool` has one batch with the caller, and one being filled.

    The arrays in `fixed` are expected to be of one kind in every row, and are copied straight into their blocks.
    """

    def __init__(self, batch_size: int, fixed: Mapping[str, ArrayKind], pool: BufferPool) -> None:
        self._batch_size, self.pool = batch_size, pool
        self._shapes = {name: Shapes.alike(batch_size, *kind) for name, kind in fixed.items()}

    def full_batches(
        self, frames: Batches, options: TaskOptions, pin: Pin | None
    ) -> Generator[Batch | dict[str, Values], None, None]:
        """Yield batches of `batch_size` rows, but for the last.

        A run of whole batches that have one number or text for each row comes as its columns, for the caller to cut.
        """
        with self._using(frames, pin):
            batch, size = None, self._batch_size
            for frame in frames:
                columns, used = frame.take_result(), 0
                plain = all(map(_is_plain, columns.values()))
                while used < frame.rows:
                    if plain and not batch and (rows := (frame.rows - used) // size * size):
                        yield {name: column[used : used + rows] for name, column in columns.items()}
                        used += rows
                        continue
                    batch = batch or self._begin(frame.job, options)
                    stop = min(frame.rows, used + size - batch.rows)
                    self._copy(columns, used, stop, batch)
                    used = stop
                    if batch.rows == size:
                        yield self._end(batch)
                        batch = None
                del columns
            if batch:
                yield self._end(batch)

    def planned_batches(self, frames: Batches, options: TaskOptions, pin: Pin | None) -> Batches:
        """Yield the batches of a plan. What a frame lost or gained is spread over those that its input rows are in."""
        with self._using(frames, pin):
            batch, plan, number = None, None, 0
            for frame in frames:
                columns, (groups, _, first, last, _) = frame.take_result(), frame.job
                assert isinstance(groups, GroupPlan)
                if plan is not groups.batch_plan:
                    plan, number = groups.batch_plan, groups.batch_plan.first
                position, bad_rows = max(first, plan.batches.span(number)[0]), frame.bad_rows
                while position < last:
                    batch = batch or self._begin(Job(plan, number, *plan.batches.span(number)), options)
                    batch.bad_rows, bad_rows, stop = [*batch.bad_rows, *bad_rows], [], min(last, batch.job.stop)
                    batch.timings.add(frame.timings)
                    frame.timings = Timings()
                    begin, end = ((edge - first) * frame.rows // (last - first) for edge in (position, stop))
                    self._copy(columns, begin, end, batch)
                    position = stop
                    if stop == batch.job.stop:
                        yield self._end(batch)
                        batch, number = None, number + 1
                del columns

    @contextlib.contextmanager
    def _using(self, frames: Batches, pin: Pin | None) -> Iterator[None]:
        self.pool.start(pin)
        try:
            yield
        finally:
            frames.close()
            self.pool.stop()

    def _begin(self, job: Job, options: TaskOptions) -> Batch:
        batch, size = Batch(job, options, Timings()), self._batch_size
        batch.begin(self.pool.acquire(0, by_caller=True)).plan(self._shapes, np.arange(size), size)
        return batch

    def _copy(self, columns: Mapping[str, Values], start: int, stop: int, batch: Batch) -> None:
        rows = {name: column[start:stop] for name, column in columns.items()}
        blocks = {name: Arrays.of_block(each) for name, each in rows.items() if getattr(each, "ndim", 1) > 1}  # type: ignore[arg-type]
        batch.append(rows | blocks, stop - start, self._batch_size)

    def _end(self, batch: Batch) -> Batch:
        clock = ThreadClock()
        batch.finish()
        clock.add_to(batch.timings)
        self.pool.delivered(batch.lease)
        return batch


def _is_plain(column: Values) -> bool:
    """Whether each row has one number or one text, which needs no buffer and no collation."""
    return column.ndim == 1 if isinstance(column, np.ndarray) else set(map(type, column)) == {str}
