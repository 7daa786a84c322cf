"""Making a rank's batches, in the threads of this process."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from petaudio.errors import TransformError
from petaudio.loading.account import RowAccount
from petaudio.loading.buffers import Pin
from petaudio.loading.feed import Feed
from petaudio.loading.fitting import Commission, make_producer
from petaudio.loading.position import Layout, Position
from petaudio.loading.rebatch import Units, frame_work
from petaudio.loading.schedule import BatchLeg, Schedule
from petaudio.loading.stand_in import batch_leg, never_empty
from petaudio.loading.stats import LoaderStats
from petaudio.loading.whole_groups import GroupLeg
from petaudio.transforms.piece import Column


class Course(NamedTuple):
    """A rank's batches from `start` until the epoch `stop`."""

    start: Position
    stop: float
    layout: Layout
    rank: int


@dataclasses.dataclass
class Delivery:
    """`batch` is of the epoch that began at `entered`, and with it the run has `reached` a position."""

    batch: Any
    entered: Position
    reached: Position

    def take(self) -> Any:
        batch, self.batch = self.batch, None
        return batch


class Sender(Protocol):
    pin: Pin | None

    def send(self, columns: Mapping[str, Column], limit: Callable[[int], None]) -> Any: ...


class Engine:
    def __init__(self, commission: Commission, feeds: Sequence[Feed], schedule: Schedule) -> None:
        self._commission, self._schedule = commission, schedule
        self._producer = make_producer(commission, feeds, schedule)
        self.stats = self._producer.new_stats()

    def deliveries(self, course: Course, sender: Sender) -> Generator[Delivery, None, None]:
        (start, stop, layout, rank), all_rows = course, self._schedule.epoch_rows(course.layout)
        account = functools.partial(
            RowAccount,
            stored=self._commission.stored,
            tolerance=self._commission.tolerance,
            epoch_rows=-(-all_rows // layout.ranks),
            all_rows=all_rows,
        )
        counts, delivered_in = account(self.stats), start.epoch - (not start.stints)
        scout = functools.partial(account, LoaderStats(0, 0), quiet=True)
        with contextlib.closing(self._units(self._schedule.leg(start, layout, rank), stop, sender, scout)) as units:
            for unit in units:
                counts.add(unit)
                leg, number, rows = batch_leg(unit), unit.job.number, unit.rows + unit.repeated
                if rows >= ((layout.drop_last and layout.batch_size) or 1):
                    counts.add_batch(rows, rows if leg.route.repeats(number) else unit.repeated)
                    delivered_in = leg.epoch
                    yield Delivery(unit.take_result(), leg.start, leg.after(number + 1))
                elif stop == math.inf and leg.epoch > delivered_in + 1:
                    raise TransformError(
                        f"epoch {delivered_in + 1} gave no batch, so neither would more; check the filter"
                    )
                unit.discard()

    def resident_elsewhere(self) -> int:
        return 0

    def close(self) -> None:
        self._producer.close()

    def _units(self, leg: BatchLeg, stop: float, sender: Sender, scout: Callable[[], RowAccount]) -> Units:
        producer, layout, batching = self._producer, leg.layout, self._commission.batching
        skip_errors = self._commission.tolerance.on_error == "skip"
        work = producer.work(
            skip_errors=skip_errors,
            send=functools.partial(sender.send, limit=producer.limit_batches),
            pad_to=(layout.drop_last and layout.even_batches and layout.batch_size) or 0,
            keep_spare=layout.even_batches and (skip_errors or producer.demand.transform.calls_user_code),
        )
        work = dataclasses.replace(work, collate=not batching.collate_fn)

        def units_of(leg: BatchLeg, stop: float) -> Units:
            if batching.frame_rows != "group":
                return producer.units(work, leg, stop, sender.pin)
            frames = producer.units(frame_work(work), GroupLeg(leg), stop)
            return producer.rebatcher.planned_batches(frames, work, sender.pin)

        return never_empty(units_of, leg, stop, scout) if work.keep_spare else units_of(leg, stop)
