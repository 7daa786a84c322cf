"""The loader that `make_torch_dataloader` returns."""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Generator, Iterator
from typing import Any, Self

import torch

from petaudio.checks import require_int
from petaudio.errors import TransformError
from petaudio.loading.demand import Demand, Shape
from petaudio.loading.device import Batch, Transfer, make_transfer
from petaudio.loading.options import Batching, Resources, Sharding
from petaudio.loading.order import SHUFFLED, STORED_ORDER, WHOLE_GROUPS
from petaudio.loading.producer import Producer
from petaudio.loading.rebatch import Units, frame_work
from petaudio.loading.shares import Share, frame_cuts, share_of
from petaudio.loading.stats import LoaderStats, RowAccount
from petaudio.tolerance import Tolerance


class Loader:
    """Batches under a memory budget. Get one from `petaudio.make_torch_dataloader`.

    Threads run only while an iterator is in use, and end when it is exhausted, dropped or interrupted.
    """

    def __init__(
        self,
        demand: Demand,
        batching: Batching,
        sharding: Sharding,
        resources: Resources,
        tolerance: Tolerance,
        device: torch.device,
    ) -> None:
        self._batching, self._sharding, self._tolerance, self._device = batching, sharding, tolerance, device
        unit_rows = batching.batch_size if batching.drop_last else max(1, min(batching.batch_size, demand.stored.rows))
        if batching.frame_rows == "group":
            mixing, shape = WHOLE_GROUPS, Shape.of_groups(demand.groups, unit_rows)
        else:
            piece_rows = int(batching.frame_rows or demand.piece_rows(unit_rows))
            mixing, shape = SHUFFLED, Shape(unit_rows, min(piece_rows, unit_rows))
        mixing = mixing if batching.shuffle else STORED_ORDER
        self._producer = Producer(demand, demand.groups, mixing, shape, resources, batching.seed)
        self._stats = LoaderStats(resources.budget_bytes, self._producer.allowance.workers)
        self._next_epoch = [0]

    @property
    def batch_size(self) -> int:
        return self._batching.batch_size

    @property
    def drop_last(self) -> bool:
        return self._batching.drop_last

    @property
    def stats(self) -> LoaderStats:
        """A snapshot of the counts so far."""
        return dataclasses.replace(self._stats)

    def __len__(self) -> int:
        """The batches that this rank gets in one epoch."""
        return len(self._share())

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch that the next `iter()` starts."""
        require_int("epoch", epoch, 0)
        self._next_epoch = [int(epoch)]

    def __iter__(self) -> Iterator[Any]:
        first, count = self._next_epoch[0], self._batching.num_epochs
        # A new list each time: an endless iterator moves the count on, but only until someone else chooses it.
        self._next_epoch = next_epoch = [first + (count or 1)]
        return self._iterate(first, first + (count or math.inf), next_epoch, self._share(), make_transfer(self._device))

    def close(self) -> None:
        """End the threads and free the buffers. The loader can be iterated again."""
        self._producer.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _share(self) -> Share:
        batching = self._batching
        return share_of(
            self._producer.demand.stored.rows,
            self._sharding.rank(),
            batching.batch_size,
            drop_last=batching.drop_last,
            even_batches=batching.even_batches,
        )

    def _iterate(
        self, first: int, stop: float, next_epoch: list[int], share: Share, transfer: Transfer
    ) -> Generator[Any, None, None]:
        batching, demand = self._batching, self._producer.demand
        skip_errors = self._tolerance.on_error == "skip"
        work = self._producer.work(
            skip_errors=skip_errors,
            send=transfer.send,
            pad_to=batching.batch_size if batching.drop_last and batching.even_batches else 0,
            keep_spare=batching.even_batches and (skip_errors or demand.transform.calls_user_code),
        )

        def units_until(stop: float) -> Units:
            producer = self._producer
            if batching.frame_rows != "group":
                return producer.units(work, lambda order: share, first, stop, transfer.pin)
            # A rank with too few rows for its batches has one position to a batch, the last of them repeated.
            scarce = share.stop - share.start < len(share)
            cut = (lambda order: share) if scarce else (lambda order: frame_cuts(order, share.start, share.stop, None))
            frames = producer.units(frame_work(work), cut, first, stop)
            return producer.rebatcher.planned_batches(frames, share, work, transfer.pin)

        def new_account(stats: LoaderStats) -> RowAccount:
            return RowAccount(stats, demand.stored, self._tolerance, max(1, share.stop - share.start))

        account, delivered_in = new_account(self._stats), first - 1
        if work.keep_spare:
            units = _never_empty(units_until, first, stop, new_account(LoaderStats(0, 0)))
        else:
            units = units_until(stop)
        with contextlib.closing(units):
            for unit in units:
                account.add(unit)
                next_epoch[0] = max(next_epoch[0], unit.job.epoch + 1)
                rows = unit.rows + unit.repeated
                if rows >= (batching.batch_size if batching.drop_last else 1):
                    account.add_batch(rows, rows if share.repeats(unit.job.number) else unit.repeated)
                    delivered_in = unit.job.epoch
                    yield self._shaped(transfer.receive(unit.take_result()))
                elif stop == math.inf and unit.job.epoch > delivered_in + 1:
                    raise TransformError(
                        f"epoch {delivered_in + 1} gave no batch, so neither would more; check the filter"
                    )
                unit.discard()

    def _shaped(self, batch: Batch) -> Any:
        return tuple(batch.values()) if self._batching.output == "tuple" else batch


def _never_empty(units_until: Callable[[float], Units], first: int, stop: float, scout: RowAccount) -> Units:
    """An empty unit takes the last row delivered. If the first is empty, it takes a row found by looking ahead."""
    spare = None
    while True:
        with contextlib.closing(units_until(stop)) as units:
            for unit in units:
                if not (spare := unit.spare or spare):
                    break
                if not unit.rows:
                    unit.stand_in(spare)
                yield unit
            else:
                return
        with contextlib.closing(units_until(first + 1)) as units:
            for unit in units:
                scout.add(unit)
                unit.discard()
                if spare := unit.spare:
                    break
            else:
                raise TransformError(
                    f"the transform dropped every row of epoch {first} on this rank, so there is no batch to give; "
                    "check its filter, or set even_batches=False to allow an empty epoch"
                )
