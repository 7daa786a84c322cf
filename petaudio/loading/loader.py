"""The loader that `make_torch_dataloader` returns."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence, Sized
from typing import Any, Self

import torch

from petaudio.checks import require_int
from petaudio.errors import TransformError
from petaudio.loading.device import Transfer, make_transfer
from petaudio.loading.feed import Feed
from petaudio.loading.fitting import set_up
from petaudio.loading.options import Batching, Resources, Sharding
from petaudio.loading.position import Layout, Position, as_state, from_state
from petaudio.loading.progress import Iteration, Progress
from petaudio.loading.rebatch import Units, frame_work
from petaudio.loading.schedule import BatchLeg
from petaudio.loading.stand_in import batch_leg, never_empty
from petaudio.loading.stats import LoaderStats, RowAccount
from petaudio.loading.whole_groups import GroupLeg
from petaudio.tolerance import Tolerance


class Sampler:
    """Where trainers look for `set_epoch`. They may call it after `iter()`, so it also aims an unused iterator."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress

    def set_epoch(self, epoch: int) -> None:
        require_int("epoch", epoch, 0)
        self._progress.choose_epoch(int(epoch), also_waiting=True)


class Loader:
    """Batches under a memory budget. Get one from `petaudio.make_torch_dataloader`.

    Threads run only while an iterator is in use, and end when it is exhausted, dropped or interrupted.
    """

    def __init__(
        self,
        feeds: Sequence[Feed],
        weights: Sequence[float] | None,
        batching: Batching,
        sharding: Sharding,
        resources: Resources,
        tolerance: Tolerance,
        device: torch.device,
    ) -> None:
        self._batching, self._sharding, self._tolerance, self._device = batching, sharding, tolerance, device
        self._stored, self._weights = [feed.stored for feed in feeds], weights
        self._schedule, self._producer = set_up(feeds, weights, batching, self._place()[0], resources)
        self._progress = Progress(self._schedule, batching.num_epochs)
        self._stats = LoaderStats(resources.budget_bytes, self._producer.allowance.workers)
        self._lengths: dict[tuple[Layout, int], int] = {}
        self.sampler = Sampler(self._progress)

    @property
    def batch_size(self) -> int | None:
        """None where only `max_batch_seconds` limits a batch."""
        return self._batching.layout.batch_size

    @property
    def drop_last(self) -> bool:
        return self._batching.layout.drop_last

    @property
    def dataset(self) -> Sized:
        """For trainers that ask for its `len`: the rows of an epoch, over all ranks."""
        return range(self._schedule.epoch_rows(self._place()[0]))

    @property
    def stats(self) -> LoaderStats:
        """A snapshot of the counts so far."""
        return dataclasses.replace(self._stats)

    def __len__(self) -> int:
        """The batches that this rank gets in one whole epoch."""
        if (place := self._place()) not in self._lengths:
            self._lengths[place] = len(self._schedule.leg(Position(0), *place).numbers)
        return self._lengths[place]

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch that the next `iter()` starts. A state that was restored into that epoch is kept."""
        require_int("epoch", epoch, 0)
        self._progress.choose_epoch(int(epoch))

    def state_dict(self) -> dict[str, Any]:
        """What has been delivered, as a little JSON. It is the same on all ranks that are at the same step."""
        return as_state(self._progress.delivered(), self._sequence)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Have the next `iter()` go on from `state`. Ranks, batch size, workers and budget may have changed."""
        position = from_state(state, self._sequence)
        self._schedule.check(position)
        self._progress.choose(position)

    def __iter__(self) -> Iterator[Any]:
        transfer = make_transfer(self._device, self._batching.collate_fn)
        return self._iterate(self._progress.begin(*self._place()), transfer)

    def close(self) -> None:
        """End the threads and free the buffers. The loader can be iterated again."""
        self._producer.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @functools.cached_property
    def _sequence(self) -> dict[str, Any]:
        batching = self._batching
        return {
            "datasets": " ".join(stored.fingerprint() for stored in self._stored),
            "weights": self._weights and " ".join(f"{weight:.9g}" for weight in self._weights),
            "seed": int(batching.seed),
            "shuffle": bool(batching.shuffle),
            "whole_groups": batching.frame_rows == "group",
            "fixed_steps": bool(batching.layout.steps_per_epoch),
        }

    def _place(self) -> tuple[Layout, int]:
        rank = self._sharding.rank()
        return dataclasses.replace(self._batching.layout, ranks=rank.total), rank.number

    def _iterate(self, iteration: Iteration, transfer: Transfer) -> Generator[Any, None, None]:
        self._progress.enter(iteration)
        start, layout = iteration.reached, iteration.layout
        epochs, leg = self._progress.epochs_left(start), self._schedule.leg(start, layout, iteration.rank)
        all_rows = self._schedule.epoch_rows(layout)
        account = functools.partial(
            RowAccount,
            stored=self._stored,
            tolerance=self._tolerance,
            epoch_rows=-(-all_rows // layout.ranks),
            all_rows=all_rows,
        )
        counts, delivered_in = account(self._stats), start.epoch - (not start.stints)
        units = self._units(
            leg, start.epoch + (epochs or math.inf), transfer, lambda: account(LoaderStats(0, 0), quiet=True)
        )
        del leg  # A bucketed one is large.
        with contextlib.closing(units):
            for unit in units:
                counts.add(unit)
                leg, number, rows = batch_leg(unit), unit.job.number, unit.rows + unit.repeated
                iteration.entered = leg.start
                if rows >= ((layout.drop_last and layout.batch_size) or 1):
                    counts.add_batch(rows, rows if leg.route.repeats(number) else unit.repeated)
                    delivered_in, iteration.reached = leg.epoch, leg.after(number + 1)
                    yield self._shaped(transfer.receive(unit.take_result()))
                elif not epochs and leg.epoch > delivered_in + 1:
                    raise TransformError(
                        f"epoch {delivered_in + 1} gave no batch, so neither would more; check the filter"
                    )
                unit.discard()
        iteration.reached = self._schedule.later(start, layout, epochs or 1)

    def _units(self, leg: BatchLeg, stop: float, transfer: Transfer, scout: Callable[[], RowAccount]) -> Units:
        producer, layout, skip_errors = self._producer, leg.layout, self._tolerance.on_error == "skip"
        work = producer.work(
            skip_errors=skip_errors,
            send=transfer.send,
            pad_to=(layout.drop_last and layout.even_batches and layout.batch_size) or 0,
            keep_spare=layout.even_batches and (skip_errors or producer.demand.transform.calls_user_code),
        )
        work = dataclasses.replace(work, collate=not self._batching.collate_fn)

        def units_of(leg: BatchLeg, stop: float) -> Units:
            if self._batching.frame_rows != "group":
                return producer.units(work, leg, stop, transfer.pin)
            frames = producer.units(frame_work(work), GroupLeg(leg), stop)
            return producer.rebatcher.planned_batches(frames, work, transfer.pin)

        return never_empty(units_of, leg, stop, scout) if work.keep_spare else units_of(leg, stop)

    def _shaped(self, batch: Any) -> Any:
        return tuple(batch.values()) if self._batching.output == "tuple" else batch


def batches_left(loader: Loader) -> int:
    """How many batches the next `iter()` gives this rank until its first epoch ends."""
    position = loader._progress.upcoming()
    return len(loader._schedule.leg(position, *loader._place()).numbers) if position.stints else len(loader)
