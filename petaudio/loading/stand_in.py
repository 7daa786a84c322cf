"""A row for a batch whose own rows were all lost, so that its rank keeps step with the others."""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from typing import Any

from petaudio.errors import TransformError
from petaudio.loading.account import RowAccount
from petaudio.loading.rebatch import Units
from petaudio.loading.schedule import BatchLeg
from petaudio.loading.unit import Unit

# The units of a leg and of later ones, until an epoch.
UnitsOf = Callable[[BatchLeg, float], Units]


def never_empty(units_of: UnitsOf, leg: BatchLeg, stop: float, new_account: Callable[[], RowAccount]) -> Units:
    """An empty unit takes the last row of the nearest earlier one in its epoch; or else of a later one, on any rank.

    That does not depend on where in the epoch the run was restored.
    """
    spare = None
    while True:
        with contextlib.closing(units_of(leg, stop)) as units:
            for unit in units:
                if (current := batch_leg(unit)).epoch != leg.epoch:
                    leg, spare = current, None
                if not (spare := unit.spare or spare):
                    break
                if not unit.rows:
                    unit.stand_in(spare)
                yield unit
            else:
                return
        leg = leg.at(unit.job.number)
        spare = _find_spare(units_of, leg, new_account)


def batch_leg(unit: Unit) -> BatchLeg:
    assert isinstance(unit.job.leg, BatchLeg)
    return unit.job.leg


def _find_spare(units_of: UnitsOf, leg: BatchLeg, new_account: Callable[[], RowAccount]) -> dict[str, Any]:
    for start, count in _searches(leg):
        account = new_account()
        with contextlib.closing(units_of(start, leg.epoch + 1)) as units:
            for unit in itertools.islice(units, count):
                account.add(unit)
                unit.discard()
                if unit.spare:
                    return unit.spare
    raise TransformError(
        f"the transform dropped every row of epoch {leg.epoch}, so there is no batch to give; "
        "check its filter, or set even_batches=False to allow an empty epoch"
    )


def _searches(leg: BatchLeg) -> Iterator[tuple[BatchLeg, int | None]]:
    """Where to look, and through how many units."""
    for number in reversed(range(leg.first)):
        yield leg.at(number), 1
    yield leg, None
    if leg.layout.ranks > 1 or leg.start.stints:
        yield leg.all_ranks(), None
