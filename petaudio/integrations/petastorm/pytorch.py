"""Petastorm's PyTorch loaders. Each has the engine make its reader's rows into batches, within the reader's budget."""

import contextlib
import dataclasses
import decimal
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Self

import torch
from torch.utils.data import default_collate

from petaudio.base.checks import require_flag, require_int
from petaudio.errors import MemoryBudgetError, OptionError
from petaudio.integrations.petastorm.reader import Reader
from petaudio.integrations.petastorm.stream import ReadPlan, Stream
from petaudio.loading.devices.transfer import Batch, as_numpy


def decimal_friendly_collate(batch: Sequence[Any]) -> Any:
    """Collate rows as PyTorch does, but leave decimals, text and bytes as lists.

    Args:
        batch: The rows, each a dict, a sequence or a single value.

    Returns:
        The same structure, with a tensor or a list for each value.

    Examples:
        >>> from petaudio.pytorch import decimal_friendly_collate
        >>> decimal_friendly_collate([{"id": 1, "text": "a"}, {"id": 2, "text": "b"}])
        {'id': tensor([1, 2]), 'text': ['a', 'b']}
    """
    first = batch[0]
    if isinstance(first, decimal.Decimal | str | bytes):
        return list(batch)
    if isinstance(first, Mapping):
        return {name: decimal_friendly_collate([row[name] for row in batch]) for name in first}
    if isinstance(first, Sequence):
        return [decimal_friendly_collate(column) for column in zip(*batch, strict=True)]
    return default_collate(list(batch))


class _StreamingLoader:
    """What the two streaming loaders share."""

    def __init__(self, reader: Reader, batch_size: int, shuffling_queue_capacity: int) -> None:
        require_int("batch_size", batch_size)
        require_int("shuffling_queue_capacity", shuffling_queue_capacity, 0)
        self.reader, self.batch_size, self.shuffling_queue_capacity = reader, batch_size, shuffling_queue_capacity
        self._stream, self._iterated = Stream(_plan_of(reader), batch_size, shuffling_queue_capacity), False

    def _batches(self, function: Callable[[Batch], Any] | None) -> Iterator[Any]:
        batches, self._iterated = self.reader._batches(self._stream, again=self._iterated), True
        return map(function, batches) if function else batches

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.reader.stop()


class DataLoader(_StreamingLoader):
    """A loader that gives a reader's rows as dicts of tensors, with every batch full but the last.

    Iterating again starts a new pass of the reader, except that an endless one goes on where it was. Leaving a `with`
    block stops the reader.

    Args:
        reader: A reader from `petaudio.make_batch_reader`. Its memory budget covers this loader.
        batch_size: The rows in a batch, 1 by default.
        collate_fn: A function that makes a batch from a list of rows, each a dict of numpy values. What it makes is
            outside the budget. By default arrays are stacked, and text and arrays of uneven shape come as lists.
        shuffling_queue_capacity: The least number of rows that are shuffled together, or the default of 0 for none.
            They are shuffled before the transform, so they take only their stored size.

    Examples:
        >>> from petaudio.pytorch import DataLoader
        >>> with DataLoader(petaudio.make_batch_reader(dataset.url, ["duration"]), batch_size=10) as loader:
        ...     [len(batch["duration"]) for batch in loader]
        [10, 6]
    """

    def __init__(
        self,
        reader: Reader,
        batch_size: int = 1,
        collate_fn: Callable[[list[dict[str, Any]]], Any] = decimal_friendly_collate,
        shuffling_queue_capacity: int = 0,
    ) -> None:
        super().__init__(reader, batch_size, shuffling_queue_capacity)
        self.collate_fn = collate_fn

    def __iter__(self) -> Iterator[Any]:
        return self._batches(None if self.collate_fn is decimal_friendly_collate else self._collate)

    def _collate(self, batch: Batch) -> Any:
        rows = zip(*as_numpy(batch).values(), strict=True)
        return self.collate_fn([dict(zip(batch, row, strict=True)) for row in rows])


class BatchedDataLoader(_StreamingLoader):
    """A loader like `DataLoader`, whose optional function converts whole columns. The two are equally fast here.

    Args:
        reader: A reader from `petaudio.make_batch_reader`. Its memory budget covers this loader.
        batch_size: The rows in a batch, 1 by default.
        transform_fn: A function that makes a tensor from each numpy column of a batch, for example on a GPU. What it
            makes is outside the budget. By default columns become tensors on the CPU.
        shuffling_queue_capacity: The least number of rows that are shuffled together, or the default of 0 for none.

    Examples:
        >>> from petaudio.pytorch import BatchedDataLoader
        >>> with BatchedDataLoader(petaudio.make_batch_reader(dataset.url, ["duration"]), batch_size=8) as loader:
        ...     next(iter(loader))["duration"].shape
        torch.Size([8])
    """

    def __init__(
        self,
        reader: Reader,
        batch_size: int = 1,
        transform_fn: Callable[[Any], Any] | None = None,
        shuffling_queue_capacity: int = 0,
    ) -> None:
        super().__init__(reader, batch_size, shuffling_queue_capacity)
        self.transform_fn = transform_fn

    def __iter__(self) -> Iterator[Batch]:
        return self._batches(_column_by_column(self.transform_fn))


class InMemBatchedDataLoader:
    """A loader that reads rows into memory once, stops the reader, and then gives those rows in every epoch.

    The rows must fit in the reader's memory budget, and every field must be numbers of one shape.

    Args:
        reader: A reader from `petaudio.make_batch_reader`.
        batch_size: The rows in a batch, 1 by default. The last batch of each epoch may be short.
        transform_fn: A function that makes a tensor from each numpy column, for example on a GPU. By default columns
            become tensors on the CPU.
        num_epochs: The epochs in one iteration, 1 by default.
        seed: The seed of the order, 0 by default. It gives the order that it gives in Petastorm.
        rows_capacity: The most rows to read, 1,024 by default. The reader's other rows are never delivered.
        shuffle: Whether each epoch has a new random order. It is False by default.

    Examples:
        >>> from petaudio.pytorch import InMemBatchedDataLoader
        >>> reader = petaudio.make_batch_reader(dataset.url, ["duration"])
        >>> len(list(InMemBatchedDataLoader(reader, batch_size=8, num_epochs=3, shuffle=True)))
        6
    """

    def __init__(
        self,
        reader: Reader,
        batch_size: int = 1,
        transform_fn: Callable[[Any], Any] | None = None,
        num_epochs: int = 1,
        seed: int = 0,
        rows_capacity: int = 1024,
        shuffle: bool = False,
    ) -> None:
        for name, value in (("batch_size", batch_size), ("num_epochs", num_epochs), ("rows_capacity", rows_capacity)):
            require_int(name, value)
        require_int("seed", seed, 0)
        require_flag("shuffle", shuffle)
        self._batch_size, self._num_epochs, self._seed, self._shuffle = batch_size, num_epochs, seed, shuffle
        plan = _plan_of(reader)
        with reader:
            self._columns = _read_columns(reader, plan, batch_size, rows_capacity, _column_by_column(transform_fn))

    def __iter__(self) -> Iterator[Batch]:
        rows = len(next(iter(self._columns.values()), ()))
        for epoch in range(self._num_epochs if rows else 0):
            generator = torch.Generator().manual_seed(self._seed + epoch)
            order = torch.randperm(rows, generator=generator) if self._shuffle else torch.arange(rows)
            for start in range(0, rows, self._batch_size):
                yield {name: column[order[start : start + self._batch_size]] for name, column in self._columns.items()}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Do nothing, since the reader was stopped once the rows were read."""


def _read_columns(
    reader: Reader, plan: ReadPlan, batch_size: int, capacity: int, convert: Callable[[Batch], Batch] | None
) -> dict[str, torch.Tensor]:
    """Read up to `capacity` rows. The engine takes the least that it can of the budget, and the rows have the rest."""
    budget_bytes, columns, rows = plan.resources.budget_bytes, dict[str, torch.Tensor](), 0
    engine_bytes = min(budget_bytes, Stream(plan, batch_size).smallest_budget())
    resources = dataclasses.replace(plan.resources, budget_bytes=engine_bytes)
    stream = Stream(dataclasses.replace(plan, resources=resources), batch_size)
    capacity = min(capacity, stream.rows_in_pass() or capacity)
    with contextlib.closing(reader._batches(stream, again=False)) as batches:
        for batch in map(convert, batches) if convert else batches:
            _require_alike(batch, columns)
            row_bytes = sum(each[0].nbytes for each in batch.values() if each.device.type == "cpu")
            stop = min(capacity, rows + len(next(iter(batch.values()))))
            if engine_bytes + (stop if plan.estimate.transform.drops_rows else capacity) * row_bytes > budget_bytes:
                needed = engine_bytes + capacity * row_bytes
                raise MemoryBudgetError(
                    f"holding {capacity:,} rows of {row_bytes:,} bytes takes more than the reader's memory_budget; "
                    f"give make_batch_reader memory_budget={needed}, lower rows_capacity, or use BatchedDataLoader",
                    needed,
                )
            # Pages that are never written take no memory, so the room is limited only to what the budget could fill.
            room = min(capacity, budget_bytes // row_bytes) if row_bytes else capacity
            columns = columns or {name: each.new_empty(room, *each.shape[1:]) for name, each in batch.items()}
            for name, each in batch.items():
                columns[name][rows:stop] = each[: stop - rows]
            if (rows := stop) == capacity:
                break
    return {name: column[:rows] for name, column in columns.items()}


def _require_alike(batch: Batch, columns: Mapping[str, torch.Tensor]) -> None:
    for name, each in batch.items():
        known = columns.get(name, each)
        if not isinstance(each, torch.Tensor) or (each.shape[1:], each.dtype) != (known.shape[1:], known.dtype):
            raise OptionError(
                f"InMemBatchedDataLoader holds only numbers of one shape and type, and {name!r} has text, nulls or "
                "uneven arrays; leave it out with schema_fields, make it even in a TransformSpec, or use DataLoader"
            )


def _plan_of(reader: Reader) -> ReadPlan:
    if not isinstance(reader, Reader):
        raise OptionError(f"reader={reader!r:.60} is not petaudio's; make it with petaudio.make_batch_reader")
    return reader._stream.plan


def _column_by_column(function: Callable[[Any], Any] | None) -> Callable[[Batch], Batch] | None:
    if function is None:
        return None
    return lambda batch: {name: function(column) for name, column in as_numpy(batch).items()}
