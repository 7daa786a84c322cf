"""A row for a batch whose own rows were all lost, so that its rank keeps step with the others."""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from typing import Any

from petaudio.errors import TransformError
from petaudio.loading.execution.batch import Batch
from petaudio.loading.execution.counter import RowCounter
from petaudio.loading.execution.rebatch import Batches
from petaudio.loading.sampling.schedule import BatchPlan

# The batches of a plan and of later ones, until an epoch.
BatchesOf = Callable[[BatchPlan, float], Batches]


def never_empty(batches_of: BatchesOf, plan: BatchPlan, stop: float, new_counter: Callable[[], RowCounter]) -> Batches:
    """Fill an empty batch with the last row of the nearest earlier one in its epoch, or else of any later one.

    That does not depend on where in the epoch the run was restored.
    """
    spare = None
    while True:
        with contextlib.closing(batches_of(plan, stop)) as batches:
            for batch in batches:
                if (current := batch_plan(batch)).epoch != plan.epoch:
                    plan, spare = current, None
                if not (spare := batch.spare or spare):
                    break
                if not batch.rows:
                    batch.fill_with(spare)
                yield batch
            else:
                return
        plan = plan.at(batch.job.number)
        spare = _find_spare(batches_of, plan, new_counter)


def batch_plan(batch: Batch) -> BatchPlan:
    assert isinstance(batch.job.plan, BatchPlan)
    return batch.job.plan


def _find_spare(batches_of: BatchesOf, plan: BatchPlan, new_counter: Callable[[], RowCounter]) -> dict[str, list[Any]]:
    for start, count in _searches(plan):
        counter = new_counter()
        with contextlib.closing(batches_of(start, plan.epoch + 1)) as batches:
            for batch in itertools.islice(batches, count):
                counter.add(batch)
                batch.discard()
                if batch.spare:
                    return batch.spare
    raise TransformError(
        f"the transform dropped every row of epoch {plan.epoch}, so there is no batch to give; "
        "check its filter, or set even_batches=False to allow an empty epoch"
    )


def _searches(plan: BatchPlan) -> Iterator[tuple[BatchPlan, int | None]]:
    """Yield where to look, and through how many batches."""
    for number in reversed(range(plan.first)):
        yield plan.at(number), 1
    yield plan, None
    if plan.layout.ranks > 1 or plan.start.phases:
        yield plan.all_ranks(), None
