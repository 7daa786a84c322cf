"""A row for a batch whose own rows were all lost, so that its rank keeps step with the others."""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from typing import Any

from petaudio.errors import TransformError
from petaudio.loading.execution.account import RowCounter
from petaudio.loading.execution.rebatch import Units
from petaudio.loading.execution.task import Unit
from petaudio.loading.sampling.schedule import BatchPlan

# The units of a plan and of later ones, until an epoch.
UnitsOf = Callable[[BatchPlan, float], Units]


def never_empty(units_of: UnitsOf, plan: BatchPlan, stop: float, new_account: Callable[[], RowCounter]) -> Units:
    """An empty unit takes the last row of the nearest earlier one in its epoch; or else of a later one, on any rank.

    That does not depend on where in the epoch the run was restored.
    """
    spare = None
    while True:
        with contextlib.closing(units_of(plan, stop)) as units:
            for unit in units:
                if (current := batch_plan(unit)).epoch != plan.epoch:
                    plan, spare = current, None
                if not (spare := unit.spare or spare):
                    break
                if not unit.rows:
                    unit.stand_in(spare)
                yield unit
            else:
                return
        plan = plan.at(unit.job.number)
        spare = _find_spare(units_of, plan, new_account)


def batch_plan(unit: Unit) -> BatchPlan:
    assert isinstance(unit.job.plan, BatchPlan)
    return unit.job.plan


def _find_spare(units_of: UnitsOf, plan: BatchPlan, new_account: Callable[[], RowCounter]) -> dict[str, Any]:
    for start, count in _searches(plan):
        account = new_account()
        with contextlib.closing(units_of(start, plan.epoch + 1)) as units:
            for unit in itertools.islice(units, count):
                account.add(unit)
                unit.discard()
                if unit.spare:
                    return unit.spare
    raise TransformError(
        f"the transform dropped every row of epoch {plan.epoch}, so there is no batch to give; "
        "check its filter, or set even_batches=False to allow an empty epoch"
    )


def _searches(plan: BatchPlan) -> Iterator[tuple[BatchPlan, int | None]]:
    """Where to look, and through how many units."""
    for number in reversed(range(plan.first)):
        yield plan.at(number), 1
    yield plan, None
    if plan.layout.ranks > 1 or plan.start.phases:
        yield plan.all_ranks(), None
