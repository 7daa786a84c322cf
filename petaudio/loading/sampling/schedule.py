"""Planning a rank's batches from a position and a layout, and finding the position after each batch."""

import bisect
import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from petaudio.errors import OptionError
from petaudio.loading.sampling.buckets import TICKS_PER_SECOND, Limit
from petaudio.loading.sampling.jobs import Job
from petaudio.loading.sampling.partitions import BucketPartition, EvenPartition, Partition, RankBatches
from petaudio.loading.sampling.position import Layout, Phase, Position
from petaudio.loading.sampling.runs import Runs
from petaudio.loading.sampling.sequence import RowSequence

_MAX_POSITION = 1 << 56
# To see how many steps its epochs need, so many are planned; and of large ones, at least two.
_TRIED_EPOCHS = 32
_TRIED_ROWS = 400_000


class Schedule:
    """A planner of epochs. `find_lengths` gives each dataset's lengths, in ticks or of a column that it is named."""

    def __init__(
        self, sequence: RowSequence, shuffle: bool, find_lengths: Callable[[str | None, int], Sequence[np.ndarray]]
    ) -> None:
        self._sequence = sequence
        self._shuffle = shuffle
        self._find_lengths = functools.cache(find_lengths)
        self.resamples = sequence.resampled
        self._limits: dict[tuple[object, ...], Limit] = {}
        self._epoch_rows: dict[Layout, int] = {}
        self._epoch_steps: dict[Layout, int] = {}

    def lengths(self, layout: Layout) -> Sequence[np.ndarray]:
        return self._find_lengths(layout.length_column, layout.multiple)

    def limit(self, layout: Layout) -> Limit:
        ticks = layout.max_batch_tokens or round((layout.max_batch_seconds or 0) * TICKS_PER_SECOND)
        key = (ticks, layout.batch_size, layout.length_column, layout.multiple, layout.packed)
        if key not in self._limits:
            self._limits[key] = Limit.of(ticks, layout.batch_size, self.lengths(layout), layout.packed)
        return self._limits[key]

    def epoch_rows(self, layout: Layout) -> int:
        if layout not in self._epoch_rows:
            if layout.steps_per_epoch and layout.by_length:
                self._epoch_rows[layout] = self._rows_of_steps(layout.steps_per_epoch, layout)
            else:
                rows = (layout.steps_per_epoch or 0) * layout.ranks * (layout.batch_size or 0)
                self._epoch_rows[layout] = rows or self._sequence.rows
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
            self,
            start,
            layout,
            rank,
            partition.batches(rank),
            partition.steps,
            _checked(first, partition),
            partition.repeats_rows,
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
        if not layout.by_length:
            return EvenPartition(self._sequence, runs, layout)
        steps = self._fixed_steps(layout) if whole else None
        return self._by_length(runs, layout, steps, (self._sequence.seed, epoch) if self._shuffle else None)

    def _by_length(
        self, runs: Runs, layout: Layout, steps: int | None = None, key: tuple[int, ...] | None = None
    ) -> Partition:
        return BucketPartition(self._sequence, runs, layout, self.lengths(layout), self.limit(layout), steps, key)

    def _fixed_steps(self, layout: Layout) -> int | None:
        """Give the steps of every epoch, where each has other rows and would need another number."""
        rows = self._sequence.rows
        if layout.steps_per_epoch or not (layout.spare_steps or len(self._sequence.blocks) > 1):
            return layout.steps_per_epoch
        if layout not in self._epoch_steps:
            if layout.spare_steps:
                self._epoch_steps[layout] = self._enough_steps(rows, layout)
            else:
                self._epoch_steps[layout] = self._by_length(Runs.of([(0, rows)]), layout).steps
        return self._epoch_steps[layout]

    def _rows_of_steps(self, steps: int, layout: Layout) -> int:
        """Find how many rows an epoch of so many steps holds."""
        batches = steps * layout.ranks
        per_row = [self.limit(layout).batches_per_row(each) for each in self.lengths(layout)]
        rows = max(batches, int(batches / np.average(per_row, weights=self._sequence.weights) + 1e-6))
        while layout.spare_steps and rows > batches:
            needed = self._enough_steps(rows, layout)
            if needed <= steps:
                break
            rows = max(batches, rows * steps // needed)
        return rows

    def _enough_steps(self, rows: int, layout: Layout) -> int:
        """Bound the steps that any epoch of so many rows needs: the most of some that are tried, and a margin."""
        tries = min(_TRIED_EPOCHS, max(2, _TRIED_ROWS // rows))
        apart = rows * max(1, self._sequence.rows // (rows * tries))
        starts = range(0, tries * apart, apart)
        needs = [self._by_length(Runs.of([(start, start + rows)]), layout).steps for start in starts]
        most = max(needs)
        margin = (most - min(needs) + 1) // 2 + int(2 * math.sqrt(most) / tries)
        return max(most, min(most + margin, rows // layout.ranks))


def _checked(steps: int, partition: Partition) -> int:
    if steps > partition.steps:
        raise OptionError(
            f"the loader's state is damaged (it has {steps:,} steps of {partition.steps:,}); use another checkpoint"
        )
    return steps


@dataclass(frozen=True, eq=False)
class BatchPlan:
    """A rank's batches from step `first` on, of the `steps` that were planned at `start`.

    If it `repeats_rows`, some rank has a batch that is only there to keep it in step.
    """

    schedule: Schedule
    start: Position
    layout: Layout
    rank: int
    batches: RankBatches
    steps: int
    first: int
    repeats_rows: bool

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
