"""Loading as Petastorm does it: row groups in any order, sharded only when asked, and re-batched across epochs."""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass

import numpy as np
import torch

from petaudio.base.tolerance import Tolerance
from petaudio.errors import OptionError, TransformError
from petaudio.loading.devices.transfer import Batch, Destination, make_transfer
from petaudio.loading.execution.account import RowCounter
from petaudio.loading.execution.producer import Producer
from petaudio.loading.execution.rebatch import Units, frame_work
from petaudio.loading.execution.task import Work
from petaudio.loading.feed import Feed
from petaudio.loading.memory.estimate import Demand, Shape
from petaudio.loading.meter import Meter
from petaudio.loading.options import Resources
from petaudio.loading.sampling.jobs import Job, RowRange
from petaudio.loading.sampling.order import SHUFFLED, STORED_ORDER, WHOLE_GROUPS, Blocks, EpochOrder, Rank, Shuffle
from petaudio.loading.sampling.shares import Cuts, cuts_at, even_cuts
from petaudio.transforms.piece import Column


@dataclass(frozen=True)
class Streaming:
    """`mixed_rows` is how many rows, at least, are shuffled together. `frame_rows` is None to choose."""

    batch_size: int
    num_epochs: int | None
    seed: int
    shuffle_groups: bool
    mixed_rows: int
    rank: Rank
    shard_seed: int | None
    frame_rows: int | str | None


class _Epoch:
    def __init__(self, blocks: Blocks, seed: int, epoch: int, cut: Callable[[EpochOrder], Cuts]) -> None:
        self._blocks, self._seed, self.epoch, self._cut = blocks, seed, epoch, cut
        self._order = EpochOrder(blocks, seed, epoch)
        self._cuts = cut(self._order)
        self.numbers = range(len(self._cuts))

    def job(self, number: int) -> Job:
        start, stop = self._cuts[number]
        return Job(self, number, start, stop, [RowRange(0, self._order, start, stop)])

    def following(self) -> "_Epoch":
        return _Epoch(self._blocks, self._seed, self.epoch + 1, self._cut)


class Stream:
    """Each call of `frames` or `batches` goes on from the epoch after the last one begun."""

    def __init__(self, feed: Feed, options: Streaming, resources: Resources, device: torch.device) -> None:
        self._options, self._device, self._next_epoch = options, device, 0
        demand, groups = Demand([feed]), feed.groups.shard(options.rank, options.shard_seed)
        self._rows = int(groups.rows.sum())
        if not self._rows and options.rank.total > 1:
            raise OptionError(
                f"shard_count={options.rank.total} leaves shard {options.rank.number} none of the "
                f"{demand.rows} rows; use fewer shards"
            )
        shuffle = _shuffle(feed, options)
        whole = Shape.of_groups(groups, options.batch_size)
        fits = (
            demand.needs(shuffle, whole, resources.workers).smallest_budget(resources.workers) <= resources.budget_bytes
        )
        # Nothing stops a function in the middle of a frame, so a group's size must be known beforehand.
        fits = fits and demand.cost.measured and not demand.cost.varying
        wanted = demand.transform.computes and demand.transform.whole_frames and not shuffle.shuffle_rows
        self._whole_groups = options.frame_rows == "group" or (options.frame_rows is None and wanted and fits)
        rows = options.frame_rows if isinstance(options.frame_rows, int) else demand.frame_rows()
        shape = whole if self._whole_groups else Shape(rows, rows, options.batch_size)
        self._producer = Producer(demand, shuffle, shape, resources, options.seed)
        self._blocks = Blocks(groups, shuffle)
        self.stats = self._producer.new_stats()
        self._meter = Meter(self.stats)

    def frames(self) -> Generator[Mapping[str, Column], None, None]:
        with contextlib.closing(self._units(self._producer.work(skip_errors=False, send=dict))) as frames:
            for frame in frames:
                if frame.rows:
                    yield frame.take_result()

    def batches(self) -> Generator[Batch, None, None]:
        return self._meter.timed(self._batches())

    def _batches(self) -> Generator[Batch, None, None]:
        transfer = make_transfer(Destination(self._device))
        work = self._producer.work(skip_errors=False, send=lambda columns: transfer.send(_without_booleans(columns)))
        work = dataclasses.replace(work, stack_varying=True)
        batches = self._producer.rebatcher.full_batches(self._units(frame_work(work)), work, transfer.pin)
        with contextlib.closing(batches):
            for batch in batches:
                batch.timings.add_to(self.stats)
                self.stats.batches += 1
                self.stats.rows += batch.rows
                yield transfer.receive(batch.take_result())

    def close(self) -> None:
        self._producer.close()

    def _units(self, work: Work) -> Units:
        first, stored = self._next_epoch, self._producer.demand.feeds[0].stored
        stop = first + (self._options.num_epochs or math.inf)
        account, last_with_rows = (
            RowCounter(self.stats, [stored], Tolerance("raise", None), self._rows, self._rows, can_skip=False),
            first - 1,
        )
        units = self._producer.units(work, _Epoch(self._blocks, self._options.seed, first, self._cut), stop)
        with contextlib.closing(units):
            for unit in units:
                account.add(unit)
                self._next_epoch = max(self._next_epoch, unit.job.epoch + 1)
                if unit.rows:
                    last_with_rows = unit.job.epoch
                elif stop == math.inf and unit.job.epoch > last_with_rows + 1:
                    raise TransformError("the transform dropped every row of a whole epoch; check its filter")
                yield unit

    def _cut(self, order: EpochOrder) -> Cuts:
        if self._whole_groups:
            return cuts_at(order.block_edges, 0, self._rows)
        return even_cuts(self._rows, self._producer.shape.unit_rows)


def _shuffle(feed: Feed, options: Streaming) -> Shuffle:
    if not options.mixed_rows:
        return WHOLE_GROUPS if options.shuffle_groups else STORED_ORDER
    if options.frame_rows == "group":
        raise OptionError(
            "frame_rows='group' keeps a group's rows together, and shuffling rows parts them; drop either"
        )
    # Windows are cut evenly, so one may be half of this size.
    window_bytes = max(STORED_ORDER.window_bytes, 2 * options.mixed_rows * feed.groups.cost_per_row())
    return dataclasses.replace(SHUFFLED, window_bytes=window_bytes, block_bytes=1 if options.shuffle_groups else None)


def _without_booleans(columns: Mapping[str, Column]) -> dict[str, Column]:
    """Petastorm delivers them as uint8."""
    return {
        name: column.view(np.uint8) if isinstance(column, np.ndarray) and column.dtype == bool else column
        for name, column in columns.items()
    }
