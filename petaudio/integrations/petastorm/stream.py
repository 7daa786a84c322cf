"""Petastorm's order on petaudio's engine: row groups in any order, shards only if asked for, batches across epochs."""

import contextlib
import dataclasses
import functools
import math
import sys
from collections.abc import Callable, Generator, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from petaudio.base.tolerance import Tolerance
from petaudio.errors import MemoryBudgetError, NoDataAvailableError, OptionError, TransformError
from petaudio.integrations.petastorm.unischema import Schema
from petaudio.loading.devices.transfer import Destination, Transfer, make_transfer
from petaudio.loading.execution.batch import Batch, TaskOptions
from petaudio.loading.execution.counter import RowCounter
from petaudio.loading.execution.engine import Engine
from petaudio.loading.execution.rebatch import Batches, frame_options
from petaudio.loading.memory.estimate import MemoryEstimate, TaskShape
from petaudio.loading.memory.shared import Pin
from petaudio.loading.meter import Meter
from petaudio.loading.options import Resources
from petaudio.loading.sampling.jobs import Job, JobPlan, RowRange
from petaudio.loading.sampling.order import (
    STORED_ORDER,
    WHOLE_GROUPS,
    Blocks,
    EpochOrder,
    Rank,
    Shuffle,
)
from petaudio.loading.sampling.shares import Cuts, cuts_at, even_cuts
from petaudio.loading.source import LoaderInput
from petaudio.transforms.values import Values


@dataclass(frozen=True)
class ReadPlan:
    """The rows that a reader or a converter's loader gives, and in what order. `frame_rows` is None to choose."""

    source: LoaderInput
    estimate: MemoryEstimate
    schema: Schema
    resources: Resources
    device: torch.device
    num_epochs: int | None
    seed: int
    shuffle_groups: bool
    shuffle_rows: bool
    rank: Rank
    shard_seed: int | None
    frame_rows: int | str | None


class _FramePlan:
    """One epoch's frames."""

    def __init__(self, order_of: Callable[[int], EpochOrder], epoch: int, cut: Callable[[EpochOrder], Cuts]) -> None:
        self._order_of, self.epoch, self._cut, self._order = order_of, epoch, cut, order_of(epoch)
        self._cuts = cut(self._order)
        self.numbers = range(len(self._cuts))

    def job(self, number: int) -> Job:
        start, stop = self._cuts[number]
        return Job(self, number, start, stop, [RowRange(0, self._order, start, stop)])

    def following(self) -> "_FramePlan":
        return _FramePlan(self._order_of, self.epoch + 1, self._cut)


class _FullBatchPlan:
    """The batches of all epochs from `epoch` on, which run into each other. It serves where no row is dropped."""

    def __init__(
        self, order_of: Callable[[int], EpochOrder], epoch: int, *, rows: int, batch_size: int, num_epochs: int | None
    ) -> None:
        self._order_of, self.epoch, self._rows, self._size = order_of, epoch, rows, batch_size
        self._end = rows * num_epochs if num_epochs else sys.maxsize * bool(rows)
        self.numbers = range(-(-self._end // self._size))

    def job(self, number: int) -> Job:
        start, stop, ranges = number * self._size, min(self._end, (number + 1) * self._size), []
        for later in range(start // self._rows, -(-stop // self._rows)):
            first, last = max(0, start - later * self._rows), min(self._rows, stop - later * self._rows)
            ranges.append(RowRange(0, self._order_of(self.epoch + later), first, last, epochs_on=later))
        return Job(self, number, start, stop, ranges)

    def following(self) -> JobPlan:
        raise AssertionError("this plan holds every epoch")


class Stream:
    """A plan's frames or batches. Each call for either goes on from `next_epoch`, the one after the last one begun.

    At least `queue_rows` rows are shuffled together. With `only_frames`, the caller makes any batches itself, and a
    `batch_size` of None leaves it room to copy whole frames.
    """

    def __init__(
        self, plan: ReadPlan, batch_size: int | None, queue_rows: int = 0, *, only_frames: bool = False
    ) -> None:
        self.plan, self.next_epoch, source, estimate = plan, 0, plan.source, plan.estimate
        groups = source.groups.shard(plan.rank, plan.shard_seed)
        self._rows = int(groups.rows.sum())
        if not self._rows and plan.rank.total > 1:
            raise NoDataAvailableError(
                f"shard_count={plan.rank.total} leaves shard {plan.rank.number} none of the "
                f"{source.stored.rows} rows; use fewer shards"
            )
        self._shuffle = shuffle = _shuffle(plan, queue_rows)
        group_shape = TaskShape.of_groups(groups, batch_size or int(groups.rows.max(initial=1)))
        wants_groups = plan.frame_rows is None and (source.transform.whole_frames or batch_size is None)
        self._whole_groups = plan.frame_rows == "group" or (wants_groups and _groups_fit(plan, shuffle, group_shape))
        if self._whole_groups:
            shape = group_shape
        elif (
            batch_size
            and source.transform.steps
            and not (source.transform.drops_rows or plan.frame_rows or only_frames)
        ):
            shape = TaskShape(batch_size, estimate.piece_rows(batch_size))
        else:
            rows = plan.frame_rows if isinstance(plan.frame_rows, int) else estimate.frame_rows()
            shape = TaskShape(rows, rows, batch_size or rows)
        self._batch_size = batch_size or shape.task_rows
        self.batching = (batch_size, queue_rows)
        try:
            self._engine = Engine(
                estimate, shuffle, dataclasses.replace(shape, repeats=True), plan.resources, plan.seed
            )
        except MemoryBudgetError as error:
            costly = {
                "shuffling_queue_capacity": queue_rows,
                "shuffle_rows": plan.shuffle_rows,
                "frame_rows": plan.frame_rows,
            }
            if not (names := [name for name, value in costly.items() if value]):
                raise
            message = f"{error}. Lowering or dropping {' or '.join(names)} may also help"
            raise MemoryBudgetError(message, error.needed_bytes) from None
        self._order_of = functools.lru_cache(2)(functools.partial(EpochOrder, Blocks(groups, shuffle), plan.seed))
        self.stats = self._engine.new_stats()
        self._meter = Meter(self.stats)

    def smallest_budget(self) -> int:
        """Find the least budget in which this stream keeps its frames and all its workers."""
        workers = self.plan.resources.workers
        return self.plan.estimate.needs(self._shuffle, self._engine.shape, workers).smallest_budget(workers)

    def rows_in_pass(self) -> int | None:
        """Count the rows of all epochs, or return None if they are endless or a function decides their number."""
        known = self.plan.num_epochs and not self.plan.source.transform.drops_rows
        return self._rows * (self.plan.num_epochs or 0) if known else None

    def frames(self) -> Generator[Mapping[str, Values], None, None]:
        with contextlib.closing(self._tasks(self._engine.options(dict, collate=False))) as frames:
            for frame in frames:
                if frame.rows:
                    yield frame.take_result()

    def batches(self) -> Generator[dict[str, Any], None, None]:
        return self._meter.timed(self._batches())

    def close(self) -> None:
        self._engine.close()

    def _batches(self) -> Generator[dict[str, Any], None, None]:
        engine, transfer, stats = self._engine, make_transfer(Destination(self.plan.device)), self.stats
        # As in Petastorm, arrays are stacked in any batch where their shapes agree.
        options = engine.options(lambda columns: transfer.send(_without_booleans(columns)), collate=True, listed=())
        if engine.shape.rebatch_rows:
            frames = self._tasks(frame_options(options, engine.estimate.varying))
            batches: Batches = engine.rebatcher.full_batches(frames, options, transfer.pin)
        else:
            batches = self._tasks(options, transfer.pin)
        with contextlib.closing(batches):
            for batch in batches:
                if not isinstance(batch, Batch):
                    yield from self._cut_up(batch, transfer)
                    continue
                if engine.shape.rebatch_rows:
                    batch.timings.add_to(stats)
                stats.batches, stats.rows = stats.batches + 1, stats.rows + batch.rows
                yield transfer.receive(batch.take_result())

    def _cut_up(self, columns: Mapping[str, Values], transfer: Transfer) -> Iterator[dict[str, Any]]:
        for batch in transfer.cut(_without_booleans(columns), self._batch_size):
            self.stats.batches += 1
            self.stats.rows += self._batch_size
            yield batch

    def _tasks(self, options: TaskOptions, pin: Pin | None = None) -> Batches:
        first, last_with_rows = self.next_epoch, self.next_epoch - 1
        stop = first + (self.plan.num_epochs or math.inf)
        counter = RowCounter(
            self.stats, [self.plan.source.stored], Tolerance("raise", None), self._rows, self._rows, can_skip=False
        )
        if self._engine.shape.rebatch_rows:
            tasks = self._engine.tasks(options, _FramePlan(self._order_of, first, self._frame_cuts), stop)
        else:
            batches = _FullBatchPlan(
                self._order_of, first, rows=self._rows, batch_size=self._batch_size, num_epochs=self.plan.num_epochs
            )
            tasks = self._engine.tasks(options, batches, first + 1, pin)
        with contextlib.closing(tasks):
            for task in tasks:
                counter.add(task)
                self.next_epoch = max(self.next_epoch, task.job.epoch + task.job.ranges[-1].epochs_on + 1)
                if task.rows:
                    last_with_rows = task.job.epoch
                elif stop == math.inf and task.job.epoch > last_with_rows + 1:
                    raise TransformError("the transform dropped every row of a whole epoch; check its filter")
                yield task

    def _frame_cuts(self, order: EpochOrder) -> Cuts:
        if self._whole_groups:
            return cuts_at(order.block_edges, 0, self._rows)
        return even_cuts(self._rows, self._engine.shape.task_rows)


def _groups_fit(plan: ReadPlan, shuffle: Shuffle, shape: TaskShape) -> bool:
    """Whether frames can be whole groups. Nothing stops a function in mid-frame, so its output's size must be known."""
    estimate, resources = plan.estimate, plan.resources
    if shuffle.shuffle_rows or (estimate.transform.whole_frames and (estimate.varying or not estimate.measured)):
        return False
    return (
        estimate.needs(shuffle, shape, resources.workers).smallest_budget(resources.workers) <= resources.budget_bytes
    )


def _shuffle(plan: ReadPlan, queue_rows: int) -> Shuffle:
    groups = plan.source.groups
    if not (mixed_rows := max(queue_rows, int(groups.rows.max(initial=0)) * plan.shuffle_rows)):
        return WHOLE_GROUPS if plan.shuffle_groups else STORED_ORDER
    if plan.frame_rows == "group":
        raise OptionError(
            "frame_rows='group' keeps a group's rows together, and shuffling rows parts them; drop either"
        )
    # Windows are cut evenly, so one may be half of this size.
    window_rows, block_bytes = 2 * mixed_rows, 1 if plan.shuffle_groups else None
    if not groups.audio_sizes.any():
        return Shuffle(block_bytes, max(STORED_ORDER.window_bytes, window_rows * groups.cost_per_row()), True)
    # A window of rows is one audio window, so that rows are mixed with just those that Petastorm would mix them with.
    clip_bytes = math.ceil(groups.audio_sizes.sum() / groups.rows.sum())
    window_rows = max(window_rows, STORED_ORDER.audio_bytes // clip_bytes)
    return Shuffle(block_bytes, window_rows * groups.cost_per_row(), True, window_rows * clip_bytes)


def _without_booleans(columns: Mapping[str, Values]) -> dict[str, Values]:
    """View booleans as uint8, which is how Petastorm delivers them."""
    return {
        name: column.view(np.uint8) if isinstance(column, np.ndarray) and column.dtype == bool else column
        for name, column in columns.items()
    }
