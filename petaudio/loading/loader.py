"""The loader that `make_torch_dataloader` returns."""

import contextlib
import copy
import dataclasses
import functools
import math
import time
import weakref
from collections.abc import Generator, Iterator, Mapping, Sized
from typing import Any, NoReturn, Self

from torch.utils.data import SequentialSampler

from petaudio.base.checks import require_int
from petaudio.errors import OptionError
from petaudio.loading.agreement import Agreement, calling_place
from petaudio.loading.config import LoaderConfig, make_schedule
from petaudio.loading.devices.transfer import Destination, Transfer, as_numpy, make_transfer
from petaudio.loading.execution.epochs import BatchRange, EpochRunner
from petaudio.loading.execution.process import ProcessRunner
from petaudio.loading.identity import identity_of, require_same_rows
from petaudio.loading.meter import Meter
from petaudio.loading.options import Sharding
from petaudio.loading.ranks import Detection
from petaudio.loading.sampling.order import Rank
from petaudio.loading.sampling.position import Layout, Position, as_state, from_state
from petaudio.loading.sampling.progress import Iteration, Progress
from petaudio.loading.stats import LoaderStats


class Sampler(SequentialSampler):
    """A loader's `sampler`, for trainers that choose the epoch through it.

    It yields no indices, since the loader shards and shuffles its own rows. Lightning's `overfit_batches` would try to
    replace any other kind of sampler.

    Examples:
        >>> loader = petaudio.make_torch_dataloader(dataset, shuffle=True)
        >>> loader.sampler.set_epoch(3)
        >>> loader.state_dict()["epoch"]
        3
    """

    def __init__(self, progress: Progress) -> None:
        super().__init__(())
        self._progress = progress

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch of the next `iter()`, and of an iterator that has not been asked for a batch yet.

        Trainers may call this after `iter()`. A state that was restored into that epoch is kept.

        Args:
            epoch: The epoch's number, from 0.
        """
        require_int("epoch", epoch, 0)
        self._progress.choose_epoch(int(epoch), also_waiting=True)


class Loader:
    """An iterable of batches under a memory budget, which `petaudio.make_torch_dataloader` makes.

    Each `iter()` starts the next epoch, unless `set_epoch` or `load_state_dict` chose one. Looking at one batch with
    `next(iter(loader))` uses nothing up, also within a loop. A line that looks again and again gets the first batch
    twice, and then those that follow. After `break`, the next `iter()` starts the next epoch.

    `len(loader)` is the number of batches that this rank gets in a whole epoch, unless one rank loses all rows of a
    batch to a `Filter` or to errors. The rank is found when iteration starts, and is stated then. The batch last
    delivered counts towards the budget. Older ones that you keep are yours, and are never overwritten.

    Threads start at the first batch, and end when the iterator is exhausted, dropped, or ended by an error or Ctrl-C.
    A function of yours that is still running then gets five seconds to return, and a minute more when Python exits.
    Several iterators may be open; they take turns, and each switch discards what was read ahead.

    A fork in mid-epoch, as for another DataLoader's workers, first stops the threads and discards what they had read
    ahead. Both sides can then go on iterating, though on CUDA only the parent can. A fork from any thread but the
    main one does not stop them, and a lock that your function held at that moment stays held in the child.

    Attributes:
        sampler: The object whose `set_epoch` trainers call.
        batch_sampler: Always None, since the loader makes its own batches.

    Examples:
        >>> spec = petaudio.make_transform_spec("asr")
        >>> with petaudio.make_torch_dataloader(dataset, spec, batch_size=8) as loader:
        ...     [tuple(batch["audio"].shape) for batch in loader]
        [(8, 27200), (8, 40000)]
        >>> len(loader), loader.stats.rows
        (2, 16)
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
        self._reported: Detection | None = None
        self._marks_repeats = False
        self.sampler = Sampler(self._progress)
        self._agreement = Agreement(sharding.shard_count)
        self._agreement.announce(self._terms)

    @property
    def batch_size(self) -> int | None:
        """The rows in a batch, or None where only `max_batch_seconds` or `max_batch_tokens` limits it."""
        return self._batching.layout.batch_size

    @property
    def drop_last(self) -> bool:
        """Whether an epoch's last batch is left out if it is short."""
        return self._batching.layout.drop_last

    @property
    def dataset(self) -> Sized:
        """A stand-in for trainers that ask for its `len`, which is the rows of an epoch over all ranks."""
        return range(self._schedule.epoch_rows(self._place()[0]))

    @property
    def stats(self) -> LoaderStats:
        """A snapshot of this rank's counts and timings so far, which can be printed."""
        return copy.deepcopy(self._runner.stats)

    def __len__(self) -> int:
        """Count the batches that this rank gets in one whole epoch."""
        if (place := self._place()) not in self._lengths:
            self._lengths[place] = len(self._schedule.plan(Position(0), *place).numbers)
        return self._lengths[place]

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch that the next `iter()` starts.

        Calling this is optional, since epochs follow each other by themselves. A state that was restored into that
        epoch is kept, so a loop may call it at the start of every epoch.

        Args:
            epoch: The epoch's number, from 0. With `seed`, it decides the order of rows and all random steps.
        """
        require_int("epoch", epoch, 0)
        self._progress.choose_epoch(int(epoch))

    def state_dict(self) -> dict[str, Any]:
        """Describe the batches that have been delivered, for `load_state_dict`.

        What was read ahead does not count, and nor does a look with `next(iter(loader))` within or after a loop. After
        an epoch's last batch it is the start of the next epoch. The state is the same on all ranks that are at the same
        step, so save that of rank 0 and load it everywhere. The exception is `even_batches=False` with a `Filter` or
        skipped rows: ranks may then pass over empty batches, so each must save and load its own.

        Returns:
            A dict of a few hundred bytes as JSON, which every later release can load. Its `"epoch"` is the epoch that
                a restored loader goes on in.

        Examples:
            >>> loader = petaudio.make_torch_dataloader(dataset, batch_size=4)
            >>> _ = list(loader)
            >>> loader.state_dict()["epoch"]
            1
        """
        position = self._progress.delivered()
        state = as_state(position, self._sequence | self._identity)
        if position.phases and self._batching.even_batches is False and self._config.may_lose_rows:
            rank = self._sharding.rank()
            if rank.total > 1:
                state["only_for_rank"] = list(rank)
        return state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next `iter()` go on from a saved state, without reading the rows before it.

        With other workers, another budget or device, or the dataset in another place, the batches are those of an
        unbroken run, random steps included. With other ranks, `batch_size`, limit of a batch, `drop_last`,
        `even_batches` or number of `steps_per_epoch`, the epoch's remaining rows are dealt anew, none lost or repeated.
        That rest has a length of its own; `len(loader)` is always a whole epoch.

        Args:
            state: What `state_dict` returned, on any rank.

        Raises:
            PetaudioError: The state is damaged or from a newer release; or the rows, `filters`, a mix's weights,
                `seed` or `shuffle` differ; or only one side has `steps_per_epoch` or `frame_rows="group"`. To go on
                all the same, call `set_epoch` instead.

        Examples:
            >>> loader = petaudio.make_torch_dataloader(dataset, batch_size=4, shuffle=True)
            >>> _ = next(iter(loader))
            >>> resumed = petaudio.make_torch_dataloader(dataset, batch_size=6, shuffle=True)
            >>> resumed.load_state_dict(loader.state_dict())
            >>> [len(batch["text"]) for batch in resumed]
            [6, 6]
        """
        require_same_rows(state, self._config.stored, self._sequence["datasets"], self._identity)
        position = from_state(state, self._sequence)
        self._schedule.check(position)
        if "only_for_rank" in state and state["only_for_rank"] != list(self._sharding.rank()):
            raise OptionError(
                "the loader's state is another rank's, and with even_batches=False ranks that lose rows are not in "
                "step; give each rank its own state, on as many ranks, or call set_epoch to start an epoch afresh"
            )
        self._progress.choose(position)

    def __iter__(self) -> Iterator[Any]:
        found = self._sharding.detection()
        if found != self._reported:
            found.report()
            self._reported = found
        self._agreement.require(self._terms)
        layout, rank = self._place()
        if layout.drop_last and self._schedule.epoch_rows(layout) and not len(self):
            raise OptionError(
                f"there are too few rows for a batch of {layout.batch_size} on every rank, so drop_last leaves no "
                "batch; lower batch_size, or set drop_last=False"
            )
        self._require_no_repeats(layout, rank)
        iteration = self._progress.begin(layout, rank, calling_place())
        iterator = self._meter.timed(self._iterate(iteration, make_transfer(self._destination)))
        iteration.iterator = weakref.ref(iterator)
        return iterator

    def close(self) -> None:
        """End the threads or the process, and free the buffers.

        Leaving a `with` block does the same. The loader keeps its position, and can be iterated again.
        """
        self._runner.close()

    def __getitem__(self, index: Any) -> NoReturn:
        """Refuse to be the dataset of torch's `DataLoader`, and say what to do.

        Args:
            index: The row that is asked for.
        """
        raise OptionError(
            "a petaudio loader has no rows to index, since it makes batches with its own workers. Use it in place of "
            "torch's DataLoader, and give batch_size, shuffle and collate_fn to make_torch_dataloader. For Hugging "
            "Face's Trainer, use the one in petaudio.integrations.transformers"
        )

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

    def _terms(self) -> dict[str, Any]:
        """Describe all that the ranks must have alike. Without a shuffle, the seed decides no rank's rows."""
        seed = self._sequence["seed"] if self._batching.shuffle or self._config.weighted else None
        return self._sequence | vars(self._batching.layout) | {"seed": seed}

    def _require_no_repeats(self, layout: Layout, rank: int) -> None:
        """Refuse to repeat rows where they are gone through in order, as they are for evaluation."""
        batching = self._batching
        if layout.ranks == 1 or batching.shuffle or batching.even_batches is not None or self._schedule.resamples:
            return
        if self._marks_repeats:
            return
        if self._config.may_lose_rows:
            cause = "a batch may lose all of its rows to a filter or to errors"
        elif self._schedule.plan(self._progress.upcoming(), layout, rank).repeats_rows:
            cause = f"the rows do not go round for as many batches on each of {layout.ranks} ranks"
        else:
            return
        raise OptionError(
            f"{cause}, and a row would be repeated to keep the ranks in step, which spoils an evaluation; pass "
            "even_batches=False to let the ranks' numbers of batches differ, or even_batches=True to allow repeats"
        )

    def _place(self) -> tuple[Layout, int]:
        rank = self._sharding.rank()
        return dataclasses.replace(self._batching.layout, ranks=rank.total), rank.number

    def _iterate(self, iteration: Iteration, transfer: Transfer) -> Generator[Any, None, None]:
        self._progress.enter(iteration)
        start, layout, epochs = iteration.reached, iteration.layout, self._progress.epochs_left(iteration.reached)
        wanted = BatchRange(start, start.epoch + (epochs or math.inf), layout, iteration.rank)
        with contextlib.closing(transfer), contextlib.closing(self._runner.deliveries(wanted, transfer)) as deliveries:
            for delivery in deliveries:
                self._progress.advance(iteration, delivery.entered, delivery.reached)
                yield self._shaped(transfer.receive(delivery.take()))
        self._progress.finish(iteration, self._schedule.later(start, layout, epochs or 1))

    def _shaped(self, batch: Any) -> Any:
        if self._batching.output == "numpy":
            return as_numpy(batch)
        return tuple(batch.values()) if self._batching.output == "tuple" else batch


def detected_rank(loader: Loader) -> Rank | None:
    """Give the rank that the loader finds for itself, or None if it was told one."""
    return None if loader._sharding.shard_count else loader._sharding.rank()


def batches_left(loader: Loader) -> int:
    """Count the batches that the next `iter()` gives this rank until its first epoch ends."""
    position = loader._progress.upcoming()
    return len(loader._schedule.plan(position, *loader._place()).numbers) if position.phases else len(loader)


def hand_to_trainer(loader: Loader) -> None:
    """Check a loader for a trainer that counts its own steps, and leaves repeated rows out of its evaluation."""
    layout, batching = loader._place()[0], loader._batching
    if batching.num_epochs != 1 or batching.output != "dict" or not (layout.even_batches or layout.ranks == 1):
        raise OptionError(
            "this trainer takes dicts of tensors, and counts epochs and steps itself; "
            "leave num_epochs, output and even_batches unset"
        )
    loader._marks_repeats = True


def assign_rank(loader: Loader, rank: Rank) -> None:
    """Give the loader a trainer's rank in place of another that it would find, unless it was told one."""
    if detected_rank(loader) not in (None, rank):
        loader._sharding = Sharding(rank.number, rank.total)


def start_epoch(loader: Loader, epoch: int) -> None:
    """Make the next `iter()` start at an epoch's first batch, even if the loader stands in the middle of it."""
    loader._progress.choose(Position(epoch))


def may_end_early(loader: Loader) -> bool:
    """Whether an epoch on one rank may have fewer than `len(loader)` batches, since some could lose all their rows."""
    return loader._config.may_lose_rows and loader._place()[0].ranks == 1
