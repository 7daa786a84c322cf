"""Making a rank's batches, in the threads of this process."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from petaudio.errors import TransformError
from petaudio.loading.config import LoaderConfig, make_producer
from petaudio.loading.execution.account import RowCounter
from petaudio.loading.execution.rebatch import Units, frame_work
from petaudio.loading.execution.stand_in import batch_plan, never_empty
from petaudio.loading.feed import Feed
from petaudio.loading.memory.buffers import Pin
from petaudio.loading.sampling.position import Layout, Position
from petaudio.loading.sampling.schedule import BatchPlan, Schedule
from petaudio.loading.sampling.whole_groups import GroupPlan
from petaudio.loading.stats import LoaderStats
from petaudio.transforms.piece import Column


class BatchRange(NamedTuple):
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
    def __init__(self, config: LoaderConfig, feeds: Sequence[Feed], schedule: Schedule) -> None:
        self._config, self._schedule = config, schedule
        self._producer = make_producer(config, feeds, schedule)
        self.stats = self._producer.new_stats()

    def deliveries(self, wanted: BatchRange, sender: Sender) -> Generator[Delivery, None, None]:
        (start, stop, layout, rank), all_rows = wanted, self._schedule.epoch_rows(wanted.layout)
        account = functools.partial(
            RowCounter,
            stored=self._config.stored,
            tolerance=self._config.tolerance,
            epoch_rows=-(-all_rows // layout.ranks),
            all_rows=all_rows,
        )
        counts, delivered_in = account(self.stats), start.epoch - (not start.phases)
        scout = functools.partial(account, LoaderStats(0, 0), quiet=True)
        with contextlib.closing(self._units(self._schedule.plan(start, layout, rank), stop, sender, scout)) as units:
            for unit in units:
                counts.add(unit)
                plan, number, rows = batch_plan(unit), unit.job.number, unit.rows + unit.repeated
                if rows >= ((layout.drop_last and layout.batch_size) or 1):
                    counts.add_batch(rows, rows if plan.batches.repeats(number) else unit.repeated)
                    delivered_in = plan.epoch
                    yield Delivery(unit.take_result(), plan.start, plan.after(number + 1))
                elif stop == math.inf and plan.epoch > delivered_in + 1:
                    raise TransformError(
                        f"epoch {delivered_in + 1} gave no batch, so neither would more; check the filter"
                    )
                unit.discard()

    def resident_elsewhere(self) -> int:
        return 0

    def close(self) -> None:
        self._producer.close()

    def _units(self, plan: BatchPlan, stop: float, sender: Sender, scout: Callable[[], RowCounter]) -> Units:
        producer, layout, batching = self._producer, plan.layout, self._config.batching
        skip_errors = self._config.tolerance.on_error == "skip"
        work = producer.work(
            skip_errors=skip_errors,
            send=functools.partial(sender.send, limit=producer.limit_batches),
            pad_to=(layout.drop_last and layout.even_batches and layout.batch_size) or 0,
            keep_spare=layout.even_batches and (skip_errors or producer.demand.transform.calls_user_code),
        )
        work = dataclasses.replace(work, collate=not batching.collate_fn)

        def units_of(plan: BatchPlan, stop: float) -> Units:
            if batching.frame_rows != "group":
                return producer.units(work, plan, stop, sender.pin)
            frames = producer.units(frame_work(work), GroupPlan(plan), stop)
            return producer.rebatcher.planned_batches(frames, work, sender.pin)

        return never_empty(units_of, plan, stop, scout) if work.keep_spare else units_of(plan, stop)
