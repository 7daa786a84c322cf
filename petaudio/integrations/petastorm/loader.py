"""The converter's loader."""

import copy
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from petaudio.base.checks import require_int
from petaudio.errors import OptionError
from petaudio.integrations.petastorm.arguments import check_arguments, make_plan
from petaudio.integrations.petastorm.reader import Reader
from petaudio.integrations.petastorm.stream import Stream
from petaudio.loading.stats import LoaderStats


class ConverterLoader:
    """The converter's loader. Iterate over it, with or without `with`. Like Petastorm's, it has no `len`."""

    def __init__(self, stream: Stream, batch_size: int, wrap: Callable[[Reader], Any] | None) -> None:
        self.batch_size, self._reader, self._wrap = batch_size, Reader(stream), wrap
        self._wrapped: Any = None

    @property
    def stats(self) -> LoaderStats:
        return copy.deepcopy(self._reader._stream.stats)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return iter(self.__enter__()) if self._wrap else self._reader._stream.batches()

    def __enter__(self) -> Any:
        if not self._wrap:
            return self
        if self._wrapped is None:
            self._reader.reset()
            self._wrapped = self._wrap(self._reader)
        return self._wrapped

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._wrapped = None
        self._reader.stop()


def make_loader(
    converter: Any,
    batch_size: int,
    queue_capacity: int,
    data_loader_fn: Callable[..., Any] | None,
    arguments: Mapping[str, Any],
) -> ConverterLoader:
    started = time.perf_counter()
    require_int("batch_size", batch_size)
    require_int("shuffling_queue_capacity", queue_capacity, 0)
    if data_loader_fn is not None and (arguments.get("device") is not None or not callable(data_loader_fn)):
        raise OptionError(
            "data_loader_fn must be a function, and makes the tensors itself, so device cannot go with it"
        )
    plan = make_plan(converter, check_arguments(arguments))
    # A data_loader_fn has its own queue.
    stream = Stream(plan, batch_size, only_frames=True) if data_loader_fn else Stream(plan, batch_size, queue_capacity)
    stream.stats.creation_seconds = time.perf_counter() - started
    if data_loader_fn is None:
        return ConverterLoader(stream, batch_size, None)
    settings = {"batch_size": batch_size, "shuffling_queue_capacity": queue_capacity}
    return ConverterLoader(stream, batch_size, lambda reader: data_loader_fn(reader=reader, **settings))
