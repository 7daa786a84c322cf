"""From a position and a layout to a rank's batches, and from a batch to the position after it."""

import bisect
import dataclasses
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from petaudio.errors import OptionError
from petaudio.loading.blend import Blend
from petaudio.loading.buckets import Limit
from petaudio.loading.jobs import Job
from petaudio.loading.plans import BucketPlan, EvenPlan, Plan, Route
from petaudio.loading.position import Layout, Position, Stint
from petaudio.loading.runs import Runs

_MAX_POSITION = 1 << 56


class Schedule:
    """`find_lengths` gives each dataset's clip lengths in ticks; it is called only if batches are bucketed."""

    def __init__(self, blend: Blend, shuffle: bool, find_lengths: Callable[[], Sequence[np.ndarray]]) -> None:
        self._blend, self._shuffle, self.lengths = blend, shuffle, functools.cache(find_lengths)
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
                limit, weights = self.limit(layout.max_batch_seconds, layout.batch_size), self._blend.weights
                per_row = np.average([limit.batches_per_row(each) for each in self.lengths()], weights=weights)
                self._epoch_rows[layout] = max(batches, int(batches / per_row + 1e-6))
            else:
                self._epoch_rows[layout] = batches * (layout.batch_size or 0) or self._blend.rows
        return self._epoch_rows[layout]

    def later(self, position: Position, layout: Layout, epochs: int) -> Position:
        """The start of the epoch that is so many on."""
        origin, rows = self._extent(position, layout)
        return Position(position.epoch + epochs, origin + rows + (epochs - 1) * self.epoch_rows(layout))

    def leg(self, position: Position, layout: Layout, rank: int) -> "BatchLeg":
        """Under the layout of its last stint, a position goes on with that; under another, the rest is dealt anew."""
        origin, rows = self._extent(position, layout)
        stints, first = position.stints, 0
        if stints and stints[-1].layout == layout:
            stints, first = stints[:-1], stints[-1].steps
        runs = Runs.of([(origin, origin + rows)])
        for number, stint in enumerate(stints):
            plan = self._plan(runs, stint.layout, position.epoch, whole=not number)
            runs = plan.left_after(_checked(stint.steps, plan))
        plan = self._plan(runs, layout, position.epoch, whole=not stints)
        start = dataclasses.replace(position, origin=origin, rows=rows, stints=stints)
        return BatchLeg(self, start, layout, rank, plan.route(rank), plan.steps, _checked(first, plan))

    def check(self, position: Position) -> None:
        """Refuse a restored position whose epoch is not one of this sequence."""
        layout, whole = position.stints[0].layout if position.stints else None, not self._blend.resampled
        if (position.rows != (layout and self.epoch_rows(layout))) or (
            whole and position.origin not in (None, position.epoch * self._blend.rows)
        ):
            raise OptionError("the loader's state is damaged (its epoch has other rows); use another checkpoint")

    def _extent(self, position: Position, layout: Layout) -> tuple[int, int]:
        rows = self.epoch_rows(layout)
        origin = position.epoch * rows if position.origin is None else position.origin
        if max(position.epoch, origin + rows) > _MAX_POSITION:
            raise OptionError(f"epoch {position.epoch} lies too far on; choose an earlier one, or another checkpoint")
        return origin, position.rows or rows

    def _plan(self, runs: Runs, layout: Layout, epoch: int, *, whole: bool) -> Plan:
        if not layout.max_batch_seconds:
            return EvenPlan(self._blend, runs, layout)
        limit, key = self.limit(layout.max_batch_seconds, layout.batch_size), (self._blend.seed, epoch)
        plan = functools.partial(BucketPlan, self._blend, layout=layout, lengths=self.lengths(), limit=limit)
        steps = layout.steps_per_epoch if whole else None
        if whole and not steps and len(self._blend.blocks) > 1:  # A mix has other clips in each epoch.
            if layout not in self._epoch_steps:
                self._epoch_steps[layout] = plan(Runs.of([(0, self._blend.rows)]), steps=None, key=None).steps
            steps = self._epoch_steps[layout]
        return plan(runs, steps=steps, key=key if self._shuffle else None)


def _checked(steps: int, plan: Plan) -> int:
    if steps > plan.steps:
        raise OptionError(
            f"the loader's state is damaged (it has {steps:,} steps of {plan.steps:,}); use another checkpoint"
        )
    return steps


@dataclass(frozen=True, eq=False)
class BatchLeg:
    """A rank's batches from step `first` on, of the `steps` that were planned at `start`."""

    schedule: Schedule
    start: Position
    layout: Layout
    rank: int
    route: Route
    steps: int
    first: int

    @property
    def epoch(self) -> int:
        return self.start.epoch

    @property
    def numbers(self) -> Sequence[int]:
        return self.route.numbers[bisect.bisect_left(self.route.numbers, self.first) :]

    def job(self, number: int) -> Job:
        start, stop = self.route.span(number)
        return Job(self, number, start, stop, self.route.takes(start, stop))

    def following(self) -> "BatchLeg":
        return self.schedule.leg(self.after(self.steps), self.layout, self.rank)

    def at(self, first: int) -> "BatchLeg":
        return dataclasses.replace(self, first=first)

    def all_ranks(self) -> "BatchLeg":
        """The whole epoch, as if on one rank."""
        layout = dataclasses.replace(self.layout, ranks=1, steps_per_epoch=None)
        return self.schedule.leg(dataclasses.replace(self.start, stints=()), layout, 0)

    def after(self, steps: int) -> Position:
        start = self.start
        if steps < self.steps:
            return dataclasses.replace(start, stints=(*start.stints, Stint(self.layout, steps)))
        return dataclasses.replace(self.schedule.later(start, self.layout, 1), epochs_done=start.epochs_done + 1)
