"""Copying the rows of frames into batches, where a transform's frames and the caller's batches do not line up."""

import contextlib
import dataclasses
from collections.abc import Callable, Generator, Mapping

import numpy as np

from petaudio.loading.execution.task import Unit, Work
from petaudio.loading.memory.budget import MIN_SLOTS
from petaudio.loading.memory.buffers import BufferPool, Pin
from petaudio.loading.sampling.jobs import Job
from petaudio.loading.sampling.whole_groups import GroupPlan
from petaudio.transforms.piece import Column

Units = Generator[Unit, None, None]


def frame_work(work: Work) -> Work:
    """How the frames for batches made by `work` are themselves made."""
    return dataclasses.replace(work, send=dict, pad_to=0, keep_spare=False, stack_varying=False, collate=False)


class Rebatcher:
    """Runs in the caller's thread, with a pool of its own: one batch with the caller, and one being filled."""

    def __init__(self, batch_size: int, grown: Callable[[int], None], *, shared: bool = False) -> None:
        self._batch_size, self._grown = batch_size, grown
        self.pool = BufferPool(MIN_SLOTS, shared=shared)

    def full_batches(self, frames: Units, work: Work, pin: Pin | None) -> Units:
        """Every batch but the last has `batch_size` rows, however many the frames have."""
        with self._using(frames, pin):
            batch = None
            for frame in frames:
                columns, used = frame.take_result(), 0
                plain = all(map(_is_plain, columns.values()))
                while used < frame.rows:
                    if plain and not batch and used + self._batch_size <= frame.rows:
                        yield _cut(frame, columns, slice(used, used := used + self._batch_size), work)
                        continue
                    batch = batch or self._begin(frame.job, work)
                    stop = min(frame.rows, used + self._batch_size - batch.rows)
                    _copy(columns, used, stop, batch)
                    used = stop
                    if batch.rows == self._batch_size:
                        yield self._end(batch)
                        batch = None
                del columns
            if batch:
                yield self._end(batch)

    def planned_batches(self, frames: Units, work: Work, pin: Pin | None) -> Units:
        """What a frame lost or gained is spread over the batches that its input rows are in."""
        with self._using(frames, pin):
            batch, plan, number = None, None, 0
            for frame in frames:
                columns, (groups, _, first, last, _) = frame.take_result(), frame.job
                assert isinstance(groups, GroupPlan)
                if plan is not groups.batch_plan:
                    plan, number = groups.batch_plan, groups.batch_plan.first
                position, bad_rows = max(first, plan.batches.span(number)[0]), frame.bad_rows
                while position < last:
                    batch = batch or self._begin(Job(plan, number, *plan.batches.span(number)), work)
                    batch.bad_rows, bad_rows = [*batch.bad_rows, *bad_rows], []
                    batch.timings.take_from(frame.timings)
                    stop = min(last, batch.job.stop)
                    begin, end = ((edge - first) * frame.rows // (last - first) for edge in (position, stop))
                    _copy(columns, begin, end, batch)
                    position = stop
                    if stop == batch.job.stop:
                        yield self._end(batch)
                        batch, number = None, number + 1
                del columns

    @contextlib.contextmanager
    def _using(self, frames: Units, pin: Pin | None) -> Generator[None, None, None]:
        self.pool.start(pin)
        try:
            yield
        finally:
            frames.close()
            self.pool.stop()

    def _begin(self, job: Job, work: Work) -> Unit:
        return Unit(
            job,
            self.pool.acquire(by_caller=True),
            dataclasses.replace(work, capacity=self._batch_size, grown=self._grown),
        )

    def _end(self, batch: Unit) -> Unit:
        batch.finish()
        self.pool.delivered(batch.lease)
        return batch


def _copy(columns: Mapping[str, Column], start: int, stop: int, batch: Unit) -> None:
    batch.append({name: column[start:stop] for name, column in columns.items()}, stop - start)


def _is_plain(column: Column) -> bool:
    """Numbers or texts, one for each row, which need no buffer and no collation."""
    return column.ndim == 1 if isinstance(column, np.ndarray) else set(map(type, column)) == {str}


def _cut(frame: Unit, columns: Mapping[str, Column], rows: slice, work: Work) -> Unit:
    batch = Unit(frame.job, frame.lease, work)
    batch.rows = rows.stop - rows.start
    batch.result = work.send({name: column[rows].copy() for name, column in columns.items()})
    return batch
