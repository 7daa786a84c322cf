"""Where a loader's next iteration starts, and how far its latest one has got.

An iteration that has delivered no more than one batch is a *look*, as `next(iter(loader))` is. The next iteration
starts where the look did, and a look whose iterator is dropped gives way to any loop. Only a place in the program that
looks again and again goes on from batch to batch, from its third look.
"""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass

from petaudio.loading.sampling.position import Layout, Position
from petaudio.loading.sampling.schedule import Schedule


@dataclass(eq=False)
class Iteration:
    """One `iter()` at a `place` in the program, made when the position `due` was next.

    It has delivered `batches` up to `reached`, and has been in epochs up to `entered`. `iterator` gives None once it is
    dropped.
    """

    layout: Layout
    rank: int
    place: str
    due: Position
    reached: Position
    follows_look: bool = False
    entered: Position | None = None
    batches: int = 0
    is_exhausted: bool = False
    iterator: Callable[[], object] = object

    @property
    def is_look(self) -> bool:
        return self.batches <= 1 and not self.is_exhausted


class Progress:
    def __init__(self, schedule: Schedule, num_epochs: int | None) -> None:
        self._schedule = schedule
        self._num_epochs = num_epochs
        self._chosen = Position(0)
        # The iterations since that position was chosen, with the one that was last active at the end.
        self._iterations: list[Iteration] = []
        self._newest: Iteration | None = None

    def delivered(self) -> Position:
        """Give the position after the latest loop's batches. Where there has been none, a look stands for it."""
        latest = self._latest() or self._newest
        return self._rolled_over(latest.reached if latest else self._chosen)

    def upcoming(self) -> Position:
        latest = self._latest()
        if not latest:
            return self._rolled_over(self._chosen)
        if latest.is_look and latest.entered:
            return latest.due
        last = latest.entered or latest.reached
        return self._schedule.later(last, latest.layout, self.epochs_left(last) or 1)

    def epochs_left(self, position: Position) -> int | None:
        """Count the epochs left in an iteration that is at `position`, its epoch included."""
        return self._num_epochs and max(1, self._num_epochs - position.epochs_done)

    def choose(self, position: Position) -> None:
        self._chosen = position
        self._iterations = []
        self._newest = None

    def choose_epoch(self, epoch: int, *, also_waiting: bool = False) -> None:
        """Choose the epoch that the next iteration starts.

        A position that is in that epoch already stays. With `also_waiting`, an unused iterator goes there too.
        """
        waiting = self._newest if also_waiting and self._newest and not self._newest.entered else None
        known = [waiting.due if waiting and waiting is self._latest() else None, self.upcoming()]
        self.choose(next((position for position in known if position and position.epoch == epoch), Position(epoch)))
        if waiting:
            waiting.due = waiting.reached = self._chosen
            self._newest = waiting

    def begin(self, layout: Layout, rank: int, place: str) -> Iteration:
        due = self.upcoming()
        iteration = Iteration(layout, rank, place, due, due)
        before = self._newest
        if before and before.is_look and (before.place, before.due) == (place, due):
            iteration.follows_look = True
            if before.follows_look:
                iteration.reached = dataclasses.replace(before.reached, epochs_done=0)
        if self._iterations and not self._iterations[-1].is_look:
            del self._iterations[:-1]
        self._iterations.append(iteration)
        self._newest = iteration
        return iteration

    def enter(self, iteration: Iteration) -> None:
        """Note that the iterator is asked for its first batch."""
        iteration.entered = iteration.reached
        if iteration.due is self._chosen and not self._iterations:
            self._iterations.append(iteration)

    def advance(self, iteration: Iteration, entered: Position, reached: Position) -> None:
        """Note that an iteration delivers a batch."""
        iteration.entered = entered
        iteration.reached = reached
        iteration.batches += 1
        self._make_latest(iteration)

    def finish(self, iteration: Iteration, reached: Position) -> None:
        iteration.reached = reached
        iteration.is_exhausted = True
        self._make_latest(iteration)

    def _rolled_over(self, position: Position) -> Position:
        finished = not self._num_epochs or position.epochs_done >= self._num_epochs
        return dataclasses.replace(position, epochs_done=0) if finished else position

    def _make_latest(self, iteration: Iteration) -> None:
        if iteration in self._iterations[:-1]:
            self._iterations.remove(iteration)
            self._iterations.append(iteration)

    def _latest(self) -> Iteration | None:
        self._iterations = [each for each in self._iterations if not each.is_look or each.iterator() is not None]
        return self._iterations[-1] if self._iterations else None
