"""Where a loader's next iteration starts, and how far its latest one has got.

An iteration that has delivered one batch is a *look*, as `next(iter(loader))` is. The next iteration starts where the
look did, so nothing is lost. Further looks in a row go on from batch to batch, so that they do not all get the same.
"""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass

from petaudio.loading.sampling.position import Layout, Position
from petaudio.loading.sampling.schedule import Schedule


@dataclass
class Iteration:
    """One `iter()`, which has delivered `batches` from `start` up to `reached`, and has been in epochs up to `entered`.

    If it follows some looks, the first of those `looked_from` a position. `iterator` gives None once it is dropped.
    """

    layout: Layout
    rank: int
    start: Position
    reached: Position
    looked_from: Position | None = None
    entered: Position | None = None
    batches: int = 0
    is_exhausted: bool = False
    iterator: Callable[[], object] = object

    @property
    def is_unused(self) -> bool:
        """Whether it has been dropped with no batch asked for."""
        return self.entered is None and self.iterator() is None

    @property
    def is_look(self) -> bool:
        is_whole_epoch = not self.start.phases and self.reached.epoch > self.start.epoch
        return self.batches == 1 and not self.is_exhausted and not is_whole_epoch


class Progress:
    def __init__(self, schedule: Schedule, num_epochs: int | None) -> None:
        self._schedule = schedule
        self._num_epochs = num_epochs
        self._chosen: Position | None = Position(0)
        self._latest: Iteration | None = None

    def delivered(self) -> Position:
        position = self._chosen or (self._latest.reached if self._latest else Position(0))
        finished = not self._num_epochs or position.epochs_done >= self._num_epochs
        return dataclasses.replace(position, epochs_done=0) if finished else position

    def upcoming(self) -> Position:
        latest = self._latest
        if self._chosen or not latest or latest.is_unused or (latest.is_look and latest.looked_from):
            return self.delivered()
        if latest.is_look:
            return latest.start
        last = latest.entered or latest.reached
        return self._schedule.later(last, latest.layout, self.epochs_left(last) or 1)

    def epochs_left(self, position: Position) -> int | None:
        """Count the epochs left in an iteration that is at `position`, its epoch included."""
        return self._num_epochs and max(1, self._num_epochs - position.epochs_done)

    def choose(self, position: Position) -> None:
        self._chosen = position

    def choose_epoch(self, epoch: int, *, also_waiting: bool = False) -> None:
        """Choose the epoch that the next iteration starts.

        A position that is in that epoch already stays. With `also_waiting`, an unused iterator goes there too.
        """
        waiting = self._latest if also_waiting and self._latest and not self._latest.entered else None
        waits_at = (waiting.looked_from or waiting.reached) if waiting and not self._chosen else None
        known = [waits_at, self._looked_from(), self.upcoming()]
        self._chosen = next((position for position in known if position and position.epoch == epoch), Position(epoch))
        if waiting:
            waiting.start = waiting.reached = self._chosen
            waiting.looked_from = None

    def begin(self, layout: Layout, rank: int) -> Iteration:
        start = self.upcoming()
        self._latest = Iteration(layout, rank, start, start, self._looked_from())
        self._chosen = None
        return self._latest

    def enter(self, iteration: Iteration) -> None:
        """Note that the iterator is asked for its first batch."""
        iteration.entered = iteration.reached
        if self._chosen is iteration.reached:
            self._chosen = None

    def _looked_from(self) -> Position | None:
        """Give where the first look started, if there have been only looks since."""
        latest = self._latest
        if self._chosen or not latest:
            return None
        if latest.is_look:
            return latest.looked_from or latest.start
        return latest.looked_from if latest.is_unused else None
