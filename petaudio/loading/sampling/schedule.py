"""Planning a rank's batches from a position and a layout, and finding the position after each batch."""

import bisect
import dataclasses
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from petaudio.errors import OptionError
from petaudio.loading.sampling.buckets import Limit
from petaudio.loading.sampling.jobs import Job
from petaudio.loading.sampling.partitions import BucketPartition, EvenPartition, Partition, RankBatches
from petaudio.loading.sampling.position import Layout, Phase, Position
from petaudio.loading.sampling.runs import Runs
from petaudio.loading.sampling.sequence import RowSequence

_MAX_POSITION = 1 << 56


class Schedule:
    """A planner of epochs. `find_lengths` gives each dataset's clip lengths in ticks, and is called only to bucket."""

    def __init__(self, sequence: RowSequence, shuffle: bool, find_lengths: Callable[[], Sequence[np.ndarray]]) -> None:
        self._sequence, self._shuffle, self.lengths = sequence, shuffle, functools.cache(find_lengths)
        self._limits: dict[tuple[float, int | None], Limit] = {}
        self._epoch_rows: dict[Layout, int] = {}
        self._epoch_steps: dict[Layout, int] = {}

    def limit(self, seconds: float, batch_size: int | None) -> Limit:
        if (seconds, batch_size) not in self._limits:
            self._limits[seconds, batch_size] = Limit.of(seconds, batch_size, self.lengths())
        return self._limits[seconds, batch_size]

    def epoch_rows(self, layout: Layout) -> int:
        if layout not in self._epoch_rows:
            batches = (layout.steps_per_epoch or 0) * layout.ranks
            if batches and layout.max_batch_seconds:
                limit, weights = self.limit(layout.max_batch_seconds, layout.batch_size), self._sequence.weights
                per_row = np.average([limit.batches_per_row(each) for each in self.lengths()], weights=weights)
                self._epoch_rows[layout] = max(batches, int(batches / per_row + 1e-6))
            else:
                self._epoch_rows[layout] = batches * (layout.batch_size or 0) or self._sequence.rows
        return self._epoch_rows[layout]

    def later(self, position: Position, layout: Layout, epochs: int) -> Position:
        """Give the start of the epoch that is so many on."""
        origin, rows = self._extent(position, layout)
        return Position(position.epoch + epochs, origin + rows + (epochs - 1) * self.epoch_rows(layout))

    def plan(self, position: Position, layout: Layout, rank: int) -> "BatchPlan":
        """Plan a rank's batches from `position` to the end of its epoch.

        Under the layout of its last phase, a position goes on with that; under another, the rest is dealt anew.
        """
        origin, rows = self._extent(position, layout)
        phases, first = position.phases, 0
        if phases and phases[-1].layout == layout:
            phases, first = phases[:-1], phases[-1].steps
        runs = Runs.of([(origin, origin + rows)])
        for number, phase in enumerate(phases):
            partition = self._partition(runs, phase.layout, position.epoch, whole=not number)
            runs = partition.left_after(_checked(phase.steps, partition))
        partition = self._partition(runs, layout, position.epoch, whole=not phases)
        start = dataclasses.replace(position, origin=origin, rows=rows, phases=phases)
        return BatchPlan(
            self, start, layout, rank, partition.batches(rank), partition.steps, _checked(first, partition)
        )

    def check(self, position: Position) -> None:
        """Refuse a restored position whose epoch is not one of this sequence."""
        layout, whole = position.phases[0].layout if position.phases else None, not self._sequence.resampled
        if (position.rows != (layout and self.epoch_rows(layout))) or (
            whole and position.origin not in (None, position.epoch * self._sequence.rows)
        ):
            raise OptionError("the loader's state is damaged (its epoch has other rows); use another checkpoint")

    def _extent(self, position: Position, layout: Layout) -> tuple[int, int]:
        rows = self.epoch_rows(layout)
        origin = position.epoch * rows if position.origin is None else position.origin
        if max(position.epoch, origin + rows) > _MAX_POSITION:
            raise OptionError(f"epoch {position.epoch} lies too far on; choose an earlier one, or another checkpoint")
        return origin, position.rows or rows

    def _partition(self, runs: Runs, layout: Layout, epoch: int, *, whole: bool) -> Partition:
        if not layout.max_batch_seconds:
            return EvenPartition(self._sequence, runs, layout)
        limit, key = self.limit(layout.max_batch_seconds, layout.batch_size), (self._sequence.seed, epoch)
        partition = functools.partial(
            BucketPartition, self._sequence, layout=layout, lengths=self.lengths(), limit=limit
        )
        steps = layout.steps_per_epoch if whole else None
        if whole and not steps and len(self._sequence.blocks) > 1:  # A mix has other clips in each epoch.
            if layout not in self._epoch_steps:
                self._epoch_steps[layout] = partition(Runs.of([(0, self._sequence.rows)]), steps=None, key=None).steps
            steps = self._epoch_steps[layout]
        return partition(runs, steps=steps, key=key if self._shuffle else None)


def _checked(steps: int, partition: Partition) -> int:
    if steps > partition.steps:
        raise OptionError(
            f"the loader's state is damaged (it has {steps:,} steps of {partition.steps:,}); use another checkpoint"
        )
    return steps


@dataclass(frozen=True, eq=False)
class BatchPlan:
    """A rank's batches from step `first` on, of the `steps` that were planned at `start`."""

    schedule: Schedule
    start: Position
    layout: Layout
    rank: int
    batches: RankBatches
    steps: int
    first: int

    @functools.cached_property
    def epoch(self) -> int:
        return self.start.epoch

    @property
    def numbers(self) -> Sequence[int]:
        return self.batches.numbers[bisect.bisect_left(self.batches.numbers, self.first) :]

    def job(self, number: int) -> Job:
        start, stop = self.batches.span(number)
        return Job(self, number, start, stop, self.batches.ranges(start, stop))

    def following(self) -> "BatchPlan":
        return self.schedule.plan(self.after(self.steps), self.layout, self.rank)

    def at(self, first: int) -> "BatchPlan":
        return dataclasses.replace(self, first=first)

    def all_ranks(self) -> "BatchPlan":
        """Plan the whole epoch, as if on one rank."""
        layout = dataclasses.replace(self.layout, ranks=1, steps_per_epoch=None)
        return self.schedule.plan(dataclasses.replace(self.start, phases=()), layout, 0)

    def after(self, steps: int) -> Position:
        start = self.start
        if steps < self.steps:
            return dataclasses.replace(start, phases=(*start.phases, Phase(self.layout, steps)))
        return dataclasses.replace(self.schedule.later(start, self.layout, 1), epochs_done=start.epochs_done + 1)
