"""The converter's loader: Petastorm's arguments, and its reader for a `data_loader_fn`."""

import collections
import copy
import dataclasses
import re
import secrets
import time
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np

from petaudio.api.resolve_input import open_for_loading
from petaudio.base.arrow import object_array
from petaudio.base.checks import require_flag, require_frame_rows, require_int, suggest
from petaudio.errors import OptionError, TransformError
from petaudio.integrations.petastorm.stream import Stream, StreamOptions
from petaudio.loading.devices.transfer import Batch, parse_device
from petaudio.loading.memory.footprint import LoaderInput
from petaudio.loading.options import Resources, Sharding
from petaudio.loading.sampling.order import Rank
from petaudio.loading.stats import LoaderStats
from petaudio.transforms.audio_options import has_remote_audio
from petaudio.transforms.binding import bind
from petaudio.transforms.values import Values

_HONOURED: dict[str, Any] = {
    "transform_spec": None,
    "schema_fields": None,
    "seed": None,
    "shuffle_row_groups": True,
    "shuffle_rows": False,
    "cur_shard": None,
    "shard_count": None,
    "shard_seed": None,
    "storage_options": None,
    "memory_budget": None,
    "device": None,
    "frame_rows": None,
    "audio_root": None,
    "audio_column": None,
}
_NO_CACHE = "petaudio keeps no cache of transformed rows"
_FILTER_FIRST = "filter the DataFrame before converting it, or drop rows in transform_spec"
# Petastorm's other arguments: the values that ask for nothing, and what to do in place of any other.
_REFUSED: dict[str, tuple[tuple[Any, ...], str]] = {
    "reader_pool_type": (("thread",), "workers are threads"),
    "results_queue_size": ((50,), "memory_budget bounds what is read ahead"),
    "shuffle_row_drop_partitions": ((1,), "use shuffling_queue_capacity, which costs little memory here"),
    "predicate": ((None,), _FILTER_FIRST),
    "filters": ((None,), _FILTER_FIRST),
    "rowgroup_selector": ((None,), _FILTER_FIRST),
    "cache_type": ((None, "null"), _NO_CACHE),
    "cache_location": ((None,), _NO_CACHE),
    "cache_size_limit": ((None,), _NO_CACHE),
    "cache_row_size_estimate": ((None,), _NO_CACHE),
    "cache_extra_settings": ((None,), _NO_CACHE),
    "hdfs_driver": (("libhdfs3", "libhdfs"), "HDFS is reached through pyarrow's libhdfs"),
    "zmq_copy_buffers": ((True,), "workers are threads, and nothing is sent between processes"),
    "filesystem": ((None,), "pass storage_options"),
    "convert_early_to_numpy": ((False, True), "rows become numpy in the workers"),
}


class ConverterLoader:
    """The converter's loader. Iterate over it, with or without `with`. Like Petastorm's, it has no `len`."""

    def __init__(self, stream: Stream, batch_size: int, wrap: Callable[["FrameReader"], Any] | None) -> None:
        self.batch_size, self._stream, self._wrap = batch_size, stream, wrap
        self._wrapped: Any = None

    @property
    def stats(self) -> LoaderStats:
        return copy.deepcopy(self._stream.stats)

    def __iter__(self) -> Iterator[Batch]:
        return iter(self.__enter__()) if self._wrap else self._stream.batches()

    def __enter__(self) -> Any:
        if not self._wrap:
            return self
        if self._wrapped is None:
            self._wrapped = self._wrap(FrameReader(self._stream))
        return self._wrapped

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._wrapped = None
        self._stream.close()


class FrameReader:
    """A batch reader, as far as Petastorm's `DataLoader` classes use one: it gives named tuples of numpy columns."""

    batched_output = True
    ngram = None

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._frames: Generator[Mapping[str, Values], None, None] = stream.frames()
        self._tuple: Any = None
        self.last_row_consumed = False

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if (frame := next(self._frames, None)) is None:
            self.last_row_consumed = True
            raise StopIteration
        try:
            self._tuple = self._tuple or collections.namedtuple("Frame", list(frame))
        except ValueError as error:
            raise TransformError(f"data_loader_fn gets named tuples ({error}); rename that column") from None
        return self._tuple(**{name: _as_array(column) for name, column in frame.items()})

    next = __next__

    def reset(self) -> None:
        self.stop()
        self._frames, self.last_row_consumed = self._stream.frames(), False

    def stop(self) -> None:
        self._frames.close()

    def join(self) -> None:
        """Do nothing, since `stop` has waited for the threads already."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()


def _as_array(column: Values) -> np.ndarray:
    if isinstance(column, np.ndarray):
        return column
    if all(isinstance(value, str) for value in column) or (
        all(isinstance(value, np.ndarray) for value in column) and len({value.shape for value in column}) == 1
    ):
        return np.array(column)
    return object_array(column)


def make_loader(
    converter: Any,
    batch_size: int,
    num_epochs: int | None,
    workers_count: int | None,
    queue_capacity: int,
    data_loader_fn: Callable[..., Any] | None,
    arguments: Mapping[str, Any],
) -> ConverterLoader:
    started, given = time.perf_counter(), _honoured(arguments)
    require_int("batch_size", batch_size)
    require_int("shuffling_queue_capacity", queue_capacity, 0)
    for name, value, minimum in (
        ("num_epochs", num_epochs, 1),
        ("seed", given["seed"], 0),
        ("shard_seed", given["shard_seed"], 0),
    ):
        if value is not None:
            require_int(name, value, minimum)
    for name in ("shuffle_row_groups", "shuffle_rows"):
        require_flag(name, given[name])
    require_frame_rows(given["frame_rows"])
    if data_loader_fn is not None and (given["device"] is not None or not callable(data_loader_fn)):
        raise OptionError(
            "data_loader_fn must be a function, and makes the tensors itself, so device cannot go with it"
        )
    sharding = Sharding(given["cur_shard"], given["shard_count"])
    resources, device = Resources.of(given["memory_budget"], workers_count), parse_device(given["device"])
    spec = given["transform_spec"]
    stored, inputs = open_for_loading(converter, spec, given)
    transform = bind(spec, dataclasses.replace(inputs, names=_matching(inputs.names, given["schema_fields"])))
    source = LoaderInput(stored, transform, has_remote_audio(spec, stored, inputs))
    group_rows = int(source.groups.rows.max(initial=0)) if given["shuffle_rows"] else 0
    options = StreamOptions(
        batch_size=batch_size,
        num_epochs=num_epochs,
        seed=secrets.randbits(63) if given["seed"] is None else given["seed"],
        shuffle_groups=given["shuffle_row_groups"],
        mixed_rows=max(group_rows, 0 if data_loader_fn else queue_capacity),  # That function has its own queue.
        rank=sharding.rank() if sharding.shard_count else Rank(0, 1),
        shard_seed=given["shard_seed"],
        frame_rows=given["frame_rows"],
    )
    stream = Stream(source, options, resources, device, only_frames=data_loader_fn is not None)
    stream.stats.creation_seconds = time.perf_counter() - started
    if data_loader_fn is None:
        return ConverterLoader(stream, batch_size, None)
    settings = {"batch_size": batch_size, "shuffling_queue_capacity": queue_capacity}
    return ConverterLoader(stream, batch_size, lambda reader: data_loader_fn(reader=reader, **settings))


def _honoured(arguments: Mapping[str, Any]) -> dict[str, Any]:
    for name, value in arguments.items():
        if name in _REFUSED:
            if value not in _REFUSED[name][0]:
                raise OptionError(f"{name}={value!r:.60} is not supported: {_REFUSED[name][1]}; remove the argument")
        elif name not in _HONOURED:
            raise OptionError(f"make_torch_dataloader has no argument {name!r}; {suggest(name, _HONOURED)}")
    return {name: arguments.get(name, default) for name, default in _HONOURED.items()}


def _matching(names: Sequence[str], patterns: Any) -> Sequence[str]:
    """Pick the names that match `patterns`, which are regular expressions for whole names, or Petastorm's fields."""
    if patterns is None:
        return names
    try:
        if isinstance(patterns, str):
            raise TypeError("it is not a list")
        compiled = [re.compile(item if isinstance(item, str) else re.escape(item.name)) for item in patterns]
    except (re.error, AttributeError, TypeError) as error:
        raise OptionError(f"schema_fields={patterns!r:.80} must be a list of regular expressions ({error})") from None
    if not (matched := [name for name in names if any(pattern.fullmatch(name) for pattern in compiled)]):
        raise OptionError(f"schema_fields={patterns!r:.80} matches no column; the columns are {', '.join(names)}")
    return matched
