"""Making a rank's batches, in the threads of this process."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Generator, Mapping
from typing import Any, NamedTuple, Protocol

from petaudio.errors import TransformError
from petaudio.loading.config import LoaderConfig, make_engine
from petaudio.loading.execution.counter import RowCounter
from petaudio.loading.execution.fillers import batch_plan, never_empty
from petaudio.loading.execution.rebatch import Batches, frame_options
from petaudio.loading.memory.estimate import MemoryEstimate
from petaudio.loading.memory.shared import Pin
from petaudio.loading.sampling.position import Layout, Position
from petaudio.loading.sampling.schedule import BatchPlan, Schedule
from petaudio.loading.sampling.whole_groups import GroupPlan
from petaudio.loading.stats import LoaderStats
from petaudio.transforms.values import Values


class BatchRange(NamedTuple):
    """A rank's batches from `start` until the epoch `stop`."""

    start: Position
    stop: float
    layout: Layout
    rank: int


@dataclasses.dataclass
class Delivery:
    """A batch of the epoch that began at `entered`, with which the run has `reached` a position."""

    batch: Any
    entered: Position
    reached: Position

    def take(self) -> Any:
        batch, self.batch = self.batch, None
        return batch


class Sender(Protocol):
    pin: Pin | None

    def send(self, columns: Mapping[str, Values], limit: Callable[[int], None]) -> Any: ...


class EpochRunner:
    """The batches of a schedule, made by an engine in this process."""

    def __init__(self, config: LoaderConfig, estimate: MemoryEstimate, schedule: Schedule) -> None:
        self._config, self._schedule, self._engine = config, schedule, make_engine(config, estimate, schedule)
        self.stats = self._engine.new_stats()

    def deliveries(self, wanted: BatchRange, sender: Sender) -> Generator[Delivery, None, None]:
        start, stop, layout, rank = wanted
        all_rows = self._schedule.epoch_rows(layout)
        counter = functools.partial(
            RowCounter,
            stored=self._config.stored,
            tolerance=self._config.tolerance,
            epoch_rows=-(-all_rows // layout.ranks),
            all_rows=all_rows,
        )
        counts = counter(self.stats)
        new_counter = functools.partial(counter, LoaderStats(0, 0), quiet=True)
        first_plan = self._schedule.plan(start, layout, rank)
        # The last epoch that is known to have had a batch. One that was restored has.
        delivered_in = start.epoch if start.phases else start.epoch - 1
        fewest_rows = (layout.drop_last and not layout.even_batches and layout.batch_size) or 1
        needs_batches = layout.even_batches or stop == math.inf
        with contextlib.closing(self._batches(first_plan, stop, sender, new_counter)) as batches:
            for batch in batches:
                counts.add(batch)
                plan = batch_plan(batch)
                number = batch.job.number
                rows = batch.rows + batch.repeated
                if rows >= fewest_rows:
                    counts.add_batch(rows, rows if plan.batches.repeats(number) else batch.repeated)
                    delivered_in = plan.epoch
                    yield Delivery(batch.take_result(), plan.start, plan.after(number + 1))
                elif needs_batches and plan.epoch > delivered_in and number == plan.batches.numbers[-1]:
                    raise TransformError(
                        f"the transform left no batch of epoch {plan.epoch}; check its filter, or with a fixed number "
                        "of epochs, set even_batches=False to allow an empty one"
                    )
                batch.discard()

    def resident_elsewhere(self) -> int:
        return 0

    def close(self) -> None:
        self._engine.close()

    def _batches(self, plan: BatchPlan, stop: float, sender: Sender, new_counter: Callable[[], RowCounter]) -> Batches:
        engine, layout, batching = self._engine, plan.layout, self._config.batching
        repeats = layout.ranks > 1 if batching.even_batches is None else batching.even_batches
        options = engine.options(
            functools.partial(sender.send, limit=engine.limit_batches),
            collate=not batching.collate_fn,
            skip_errors=self._config.tolerance.on_error == "skip",
            pad_to=(layout.drop_last and repeats and layout.batch_size) or 0,
            keep_spare=repeats and self._config.may_lose_rows,
        )

        def batches_of(plan: BatchPlan, stop: float) -> Batches:
            if batching.frame_rows != "group":
                return engine.tasks(options, plan, stop, sender.pin)
            frames = engine.tasks(frame_options(options, engine.estimate.varying), GroupPlan(plan), stop)
            return engine.rebatcher.planned_batches(frames, options, sender.pin)

        return never_empty(batches_of, plan, stop, new_counter) if options.keep_spare else batches_of(plan, stop)
