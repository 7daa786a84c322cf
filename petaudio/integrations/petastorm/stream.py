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
from petaudio.errors import OptionError, TransformError
from petaudio.loading.devices.transfer import Destination, Transfer, make_transfer
from petaudio.loading.execution.batch import Batch, TaskOptions
from petaudio.loading.execution.counter import RowCounter
from petaudio.loading.execution.engine import Engine
from petaudio.loading.execution.rebatch import Batches, frame_options
from petaudio.loading.memory.buffers import Pin
from petaudio.loading.memory.estimate import MemoryEstimate, TaskShape
from petaudio.loading.memory.footprint import Footprint, LoaderInput
from petaudio.loading.meter import Meter
from petaudio.loading.options import Resources
from petaudio.loading.sampling.jobs import Job, JobPlan, RowRange
from petaudio.loading.sampling.order import (
    SHUFFLED,
    STORED_ORDER,
    WHOLE_GROUPS,
    Blocks,
    EpochOrder,
    Groups,
    Rank,
    Shuffle,
)
from petaudio.loading.sampling.shares import Cuts, cuts_at, even_cuts
from petaudio.transforms.values import Values


@dataclass(frozen=True)
class StreamOptions:
    """The converter's options. At least `mixed_rows` rows are shuffled together; `frame_rows` is None to choose."""

    batch_size: int
    num_epochs: int | None
    seed: int
    shuffle_groups: bool
    mixed_rows: int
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

    def __init__(self, order_of: Callable[[int], EpochOrder], epoch: int, rows: int, options: StreamOptions) -> None:
        self._order_of, self.epoch, self._rows, self._size = order_of, epoch, rows, options.batch_size
        self._end = rows * options.num_epochs if options.num_epochs else sys.maxsize * bool(rows)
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
    """The converter's frames or batches. Each call for either goes on from the epoch after the last one begun.

    With `only_frames`, the caller makes the batches itself.
    """

    def __init__(
        self,
        source: LoaderInput,
        options: StreamOptions,
        resources: Resources,
        device: torch.device,
        *,
        only_frames: bool = False,
    ) -> None:
        self._options, self._device, self._next_epoch, self._stored = options, device, 0, source.stored
        groups = source.groups.shard(options.rank, options.shard_seed)
        self._rows = int(groups.rows.sum())
        if not self._rows and options.rank.total > 1:
            raise OptionError(
                f"shard_count={options.rank.total} leaves shard {options.rank.number} none of the "
                f"{source.stored.rows} rows; use fewer shards"
            )
        estimate, shuffle = (
            MemoryEstimate([Footprint(source, resources.budget_bytes)]),
            _shuffle(source.groups, options),
        )
        self._whole_groups = options.frame_rows == "group" or (
            options.frame_rows is None and _groups_fit(estimate, shuffle, groups, options, resources)
        )
        size, transform = options.batch_size, source.transform
        if self._whole_groups:
            shape = TaskShape.of_groups(groups, size)
        elif transform.steps and not (transform.drops_rows or options.frame_rows or only_frames):
            shape = TaskShape(size, estimate.piece_rows(size, resources.workers))
        else:
            rows = options.frame_rows if isinstance(options.frame_rows, int) else estimate.frame_rows()
            shape = TaskShape(rows, rows, size)
        self._engine = Engine(estimate, shuffle, dataclasses.replace(shape, repeats=True), resources, options.seed)
        self._order_of = functools.lru_cache(2)(functools.partial(EpochOrder, Blocks(groups, shuffle), options.seed))
        self.stats = self._engine.new_stats()
        self._meter = Meter(self.stats)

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
        engine, transfer, stats = self._engine, make_transfer(Destination(self._device)), self.stats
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
        for batch in transfer.cut(_without_booleans(columns), self._options.batch_size):
            self.stats.batches += 1
            self.stats.rows += self._options.batch_size
            yield batch

    def _tasks(self, options: TaskOptions, pin: Pin | None = None) -> Batches:
        first, last_with_rows = self._next_epoch, self._next_epoch - 1
        stop = first + (self._options.num_epochs or math.inf)
        counter = RowCounter(
            self.stats, [self._stored], Tolerance("raise", None), self._rows, self._rows, can_skip=False
        )
        if self._engine.shape.rebatch_rows:
            tasks = self._engine.tasks(options, _FramePlan(self._order_of, first, self._frame_cuts), stop)
        else:
            tasks = self._engine.tasks(
                options, _FullBatchPlan(self._order_of, first, self._rows, self._options), first + 1, pin
            )
        with contextlib.closing(tasks):
            for task in tasks:
                counter.add(task)
                self._next_epoch = max(self._next_epoch, task.job.epoch + task.job.ranges[-1].epochs_on + 1)
                if task.rows:
                    last_with_rows = task.job.epoch
                elif stop == math.inf and task.job.epoch > last_with_rows + 1:
                    raise TransformError("the transform dropped every row of a whole epoch; check its filter")
                yield task

    def _frame_cuts(self, order: EpochOrder) -> Cuts:
        if self._whole_groups:
            return cuts_at(order.block_edges, 0, self._rows)
        return even_cuts(self._rows, self._engine.shape.task_rows)


def _groups_fit(
    estimate: MemoryEstimate, shuffle: Shuffle, groups: Groups, options: StreamOptions, resources: Resources
) -> bool:
    """Whether a function can see whole groups. Nothing stops it in mid-frame, so their size must be known."""
    if not (estimate.transform.whole_frames and estimate.measured) or estimate.varying or shuffle.shuffle_rows:
        return False
    needs = estimate.needs(shuffle, TaskShape.of_groups(groups, options.batch_size), resources.workers)
    return needs.smallest_budget(resources.workers) <= resources.budget_bytes


def _shuffle(groups: Groups, options: StreamOptions) -> Shuffle:
    if not options.mixed_rows:
        return WHOLE_GROUPS if options.shuffle_groups else STORED_ORDER
    if options.frame_rows == "group":
        raise OptionError(
            "frame_rows='group' keeps a group's rows together, and shuffling rows parts them; drop either"
        )
    # Windows are cut evenly, so one may be half of this size.
    window_bytes = max(STORED_ORDER.window_bytes, 2 * options.mixed_rows * groups.cost_per_row())
    return dataclasses.replace(SHUFFLED, window_bytes=window_bytes, block_bytes=1 if options.shuffle_groups else None)


def _without_booleans(columns: Mapping[str, Values]) -> dict[str, Values]:
    """View booleans as uint8, which is how Petastorm delivers them."""
    return {
        name: column.view(np.uint8) if isinstance(column, np.ndarray) and column.dtype == bool else column
        for name, column in columns.items()
    }
