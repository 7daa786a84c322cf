"""The loader that `make_torch_dataloader` returns."""

import contextlib
import copy
import dataclasses
import functools
import math
import time
from collections.abc import Generator, Iterator, Mapping, Sized
from typing import Any, Self

from petaudio.base.checks import require_int
from petaudio.errors import OptionError
from petaudio.loading.config import LoaderConfig, make_schedule
from petaudio.loading.devices.transfer import Destination, Transfer, as_numpy, make_transfer
from petaudio.loading.execution.epochs import BatchRange, EpochRunner
from petaudio.loading.execution.process import ProcessRunner
from petaudio.loading.identity import identity_of, require_same_rows
from petaudio.loading.meter import Meter
from petaudio.loading.options import Sharding
from petaudio.loading.sampling.position import Layout, Position, as_state, from_state
from petaudio.loading.sampling.progress import Iteration, Progress
from petaudio.loading.stats import LoaderStats


class Sampler:
    """The holder of `set_epoch` for trainers. They may call it after `iter()`, so it also aims an unused iterator."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress

    def set_epoch(self, epoch: int) -> None:
        require_int("epoch", epoch, 0)
        self._progress.choose_epoch(int(epoch), also_waiting=True)


class Loader:
    """An iterable of batches under a memory budget. Get one from `petaudio.make_torch_dataloader`.

    Threads run only while an iterator is in use, and end when it is exhausted, dropped or interrupted.
    """

    batch_sampler = None  # Lightning reads it.

    def __init__(
        self, config: LoaderConfig, sharding: Sharding, destination: Destination, *, process: bool, started: float
    ) -> None:
        self._config, self._batching = config, config.batching
        self._sharding, self._destination, self._schedule = sharding, destination, make_schedule(config)
        self._runner = ProcessRunner(config) if process else EpochRunner(config, config.estimate(), self._schedule)
        self._progress = Progress(self._schedule, self._batching.num_epochs)
        self._meter = Meter(self._runner.stats, self._runner.resident_elsewhere)
        self._runner.stats.creation_seconds = time.perf_counter() - started
        self._lengths: dict[tuple[Layout, int], int] = {}
        self.sampler = Sampler(self._progress)

    @property
    def batch_size(self) -> int | None:
        """The rows in a batch, or None where only `max_batch_seconds` limits a batch."""
        return self._batching.layout.batch_size

    @property
    def drop_last(self) -> bool:
        return self._batching.layout.drop_last

    @property
    def dataset(self) -> Sized:
        """A stand-in for trainers that ask for its `len`, which is the rows of an epoch over all ranks."""
        return range(self._schedule.epoch_rows(self._place()[0]))

    @property
    def stats(self) -> LoaderStats:
        """A snapshot of the counts and timings so far."""
        return copy.deepcopy(self._runner.stats)

    def __len__(self) -> int:
        """Count the batches that this rank gets in one whole epoch."""
        if (place := self._place()) not in self._lengths:
            self._lengths[place] = len(self._schedule.plan(Position(0), *place).numbers)
        return self._lengths[place]

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch that the next `iter()` starts. A state that was restored into that epoch is kept."""
        require_int("epoch", epoch, 0)
        self._progress.choose_epoch(int(epoch))

    def state_dict(self) -> dict[str, Any]:
        """Describe what has been delivered, as a little JSON. It is the same on all ranks that are at the same step."""
        return as_state(self._progress.delivered(), self._sequence | self._identity)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next `iter()` go on from `state`. Ranks, batch size, workers and budget may have changed."""
        require_same_rows(state, self._config.stored, self._sequence["datasets"], self._identity)
        position = from_state(state, self._sequence)
        self._schedule.check(position)
        self._progress.choose(position)

    def __iter__(self) -> Iterator[Any]:
        return self._meter.timed(self._iterate(self._progress.begin(*self._place()), make_transfer(self._destination)))

    def close(self) -> None:
        """End the threads or the process, and free the buffers. The loader can be iterated again."""
        self._runner.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @functools.cached_property
    def _sequence(self) -> dict[str, Any]:
        batching, weights, weighted = self._batching, self._config.weights, self._config.weighted
        return {
            "datasets": " ".join(stored.fingerprint() for stored in self._config.stored),
            "weights": weighted.name if weighted else weights and " ".join(f"{weight:.9g}" for weight in weights),
            "seed": int(batching.seed),
            "shuffle": bool(batching.shuffle),
            "whole_groups": batching.frame_rows == "group",
            "fixed_steps": bool(batching.layout.steps_per_epoch),
        }

    @functools.cached_property
    def _identity(self) -> dict[str, Any]:
        return identity_of(self._config.stored)

    def _place(self) -> tuple[Layout, int]:
        rank = self._sharding.rank()
        return dataclasses.replace(self._batching.layout, ranks=rank.total), rank.number

    def _iterate(self, iteration: Iteration, transfer: Transfer) -> Generator[Any, None, None]:
        self._progress.enter(iteration)
        start, layout, epochs = iteration.reached, iteration.layout, self._progress.epochs_left(iteration.reached)
        wanted = BatchRange(start, start.epoch + (epochs or math.inf), layout, iteration.rank)
        with contextlib.closing(self._runner.deliveries(wanted, transfer)) as deliveries:
            for delivery in deliveries:
                iteration.entered, iteration.reached = delivery.entered, delivery.reached
                yield self._shaped(transfer.receive(delivery.take()))
        iteration.reached = self._schedule.later(start, layout, epochs or 1)

    def _shaped(self, batch: Any) -> Any:
        if self._batching.output == "numpy":
            return as_numpy(batch)
        return tuple(batch.values()) if self._batching.output == "tuple" else batch


def batches_left(loader: Loader) -> int:
    """Count the batches that the next `iter()` gives this rank until its first epoch ends."""
    position = loader._progress.upcoming()
    return len(loader._schedule.plan(position, *loader._place()).numbers) if position.phases else len(loader)


def one_epoch(loader: Loader) -> list[bool]:
    """Tell of each of this rank's batches in epoch 0 whether it only repeats a row, to keep the ranks in step.

    It refuses a loader that a trainer could not count on for that.
    """
    layout, batching = loader._place()[0], loader._batching
    if batching.num_epochs != 1 or batching.output != "dict" or not (layout.even_batches or layout.ranks == 1):
        raise OptionError(
            "this trainer takes dicts of tensors, and counts epochs and steps itself; "
            "leave num_epochs, output and even_batches unset"
        )
    plan = loader._schedule.plan(Position(0), *loader._place())
    return list(map(plan.batches.repeats, plan.numbers))
