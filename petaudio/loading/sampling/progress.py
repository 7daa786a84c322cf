"""Where a loader's next iteration starts, and how far its latest one has got."""

import dataclasses
from dataclasses import dataclass

from petaudio.loading.sampling.position import Layout, Position
from petaudio.loading.sampling.schedule import Schedule


@dataclass
class Iteration:
    """One `iter()`, which has delivered everything up to `reached` and has been in every epoch up to `entered`."""

    layout: Layout
    rank: int
    reached: Position
    entered: Position | None = None


class Progress:
    def __init__(self, schedule: Schedule, num_epochs: int | None) -> None:
        self._schedule, self._num_epochs = schedule, num_epochs
        self._chosen: Position | None = Position(0)
        self._latest: Iteration | None = None

    def delivered(self) -> Position:
        position = self._chosen or (self._latest.reached if self._latest else Position(0))
        finished = not self._num_epochs or position.epochs_done >= self._num_epochs
        return dataclasses.replace(position, epochs_done=0) if finished else position

    def upcoming(self) -> Position:
        if self._chosen or not (latest := self._latest):
            return self.delivered()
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
        known = [*([waiting.reached] if waiting and not self._chosen else []), self.upcoming()]
        self._chosen = next((position for position in known if position.epoch == epoch), Position(epoch))
        if waiting:
            waiting.reached = self._chosen

    def begin(self, layout: Layout, rank: int) -> Iteration:
        self._latest, self._chosen = Iteration(layout, rank, self.upcoming()), None
        return self._latest

    def enter(self, iteration: Iteration) -> None:
        """Note that the iterator is asked for its first batch."""
        iteration.entered = iteration.reached
        if self._chosen is iteration.reached:
            self._chosen = None
