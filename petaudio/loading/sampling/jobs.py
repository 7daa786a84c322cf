"""The jobs that a pipeline is told to make, and the plans that list them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from petaudio.loading.sampling.order import Order


class RowRange(NamedTuple):
    """The rows of one dataset from `start` to `stop` of an order.

    Random steps draw by their `keys`, or else their ids, and by the epoch that is `epochs_on` after the job's.
    """

    source: int
    order: Order
    start: int
    stop: int
    keys: np.ndarray | None = None
    epochs_on: int = 0


class Job(NamedTuple):
    """The job `number` of a plan, which is its rows from `start` to `stop`."""

    plan: "JobPlan"
    number: int
    start: int
    stop: int
    ranges: Sequence[RowRange] = ()

    @property
    def epoch(self) -> int:
        return self.plan.epoch


class JobPlan(Protocol):
    """The jobs of one rank in one epoch, or in what is left of it."""

    @property
    def epoch(self) -> int: ...

    @property
    def numbers(self) -> Sequence[int]: ...

    def job(self, number: int) -> Job: ...

    def following(self) -> "JobPlan": ...


def jobs_from(plan: JobPlan, first: int, stop_epoch: float) -> Iterator[Job]:
    """Yield the jobs from number `first` on, through later epochs. If one of those has none, neither has any other."""
    while True:
        yield from (plan.job(number) for number in plan.numbers if number >= first)
        if plan.epoch + 1 >= stop_epoch or not len((plan := plan.following()).numbers):
            return
        first = 0
