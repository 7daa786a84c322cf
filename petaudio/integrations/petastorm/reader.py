"""Petastorm's batch reader: plain Parquet as named tuples of numpy columns."""

import collections
import dataclasses
import datetime
from collections.abc import Generator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
import pyarrow as pa

from petaudio.base.arrow import object_array
from petaudio.errors import OptionError, TransformError
from petaudio.storage import urls
from petaudio.transforms.values import Values

if TYPE_CHECKING:
    from petaudio.integrations.petastorm.stream import Stream


class Reader:
    """An iterator over frames of rows, each a named tuple of numpy arrays. Get one from `make_batch_reader`.

    A frame is a row group where that fits the memory budget, and otherwise fewer rows. Use the reader in a `with`
    block, or call `stop`, to end its threads.

    Attributes:
        schema: The fields of a frame. `schema.fields` maps each name to its `numpy_dtype` and `shape`.
        num_epochs: The epochs in one pass, or None if it is endless.
        last_row_consumed: Whether the pass has reached its end.
        stopped: Whether `stop` has been called.
        batched_output: Always True, as in Petastorm's batch reader.
        is_batched_reader: Always True.
        ngram: Always None.

    Examples:
        >>> with petaudio.make_batch_reader(dataset.url, schema_fields=["duration"]) as reader:
        ...     sum(len(frame.duration) for frame in reader), reader.last_row_consumed
        (16, True)
    """

    batched_output = is_batched_reader = True
    ngram = None

    def __init__(self, stream: "Stream") -> None:
        self._frame_stream = self._stream = stream
        self._pass: Generator[Any, None, None] | None = None
        self._gives_batches = False
        self._taken = 0
        self._tuple: Any = None
        self.schema, self.num_epochs = stream.plan.schema, stream.plan.num_epochs
        self.last_row_consumed = self.stopped = False

    @property
    def diagnostics(self) -> dict[str, Any]:
        """The figures of `loader.stats`, as a dict."""
        return dataclasses.asdict(self._stream.stats)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        self._require_running()
        if self.last_row_consumed:
            raise StopIteration
        if self._pass is None or self._gives_batches:
            self._begin(self._frame_stream, gives_batches=False)
        if (frame := self._advance()) is None:
            raise StopIteration
        names = dict.fromkeys([*(name for name in self.schema.fields if name in frame), *frame])
        try:
            self._tuple = self._tuple or collections.namedtuple("Frame", list(names))
        except ValueError as error:
            raise TransformError(
                f"a reader gives named tuples ({error}); leave that column out with schema_fields, rename it in a "
                "TransformSpec, or pass the reader to petaudio.pytorch.DataLoader, which gives dicts"
            ) from None
        return self._tuple(**{name: _as_array(column) for name, column in frame.items()})

    def next(self) -> Any:
        """Read the next frame, as `next(reader)` does.

        Returns:
            A named tuple with a numpy array for each field.
        """
        return next(self)

    def reset(self) -> None:
        """Begin another pass of `num_epochs` epochs, in a new order if the reader shuffles."""
        self._end_pass()
        self.last_row_consumed = self.stopped = False

    def stop(self) -> None:
        """End the reader's threads and free its buffers."""
        self.stopped = True
        self._end_pass()
        self._stream.close()

    def join(self) -> None:
        """Do nothing, since `stop` has waited for the threads already."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def _batches(self, stream: "Stream", *, again: bool) -> Generator[Any, None, None]:
        """Yield the batches of another stream of the same plan, for the loaders in `petaudio.pytorch`.

        A pass that is under way in batches of that kind goes on, unless it is finite and the loader iterates `again`.
        """
        self._require_running()
        alike = self._pass is not None and self._gives_batches and self._stream.batching == stream.batching
        if alike and again and self.num_epochs:
            self._end_pass()
        if self._pass is None or not alike:
            self._begin(stream, gives_batches=True)
        own = self._pass
        while not self.last_row_consumed and (batch := self._advance()) is not None:
            yield batch
            self._require_running()
            if self._pass is not own and not self.last_row_consumed:
                raise OptionError("the reader began another pass during this one; give each loop a reader of its own")

    def _begin(self, stream: "Stream", *, gives_batches: bool) -> None:
        """Begin a pass. Only one stream holds memory at a time, and each goes on from the last one's epoch.

        A pass that has given one frame or batch was only a look.
        """
        if self._pass is not None and self._taken > 1:
            raise OptionError(
                "the reader was partly read in frames or batches of another size, and a new pass would give those "
                "rows again; call reader.reset() first if that is what you want, or use another reader"
            )
        self._taken = 0
        self.reset()
        if stream is not self._stream:
            self._stream.close()
            self._stream, stream.next_epoch = stream, self._stream.next_epoch
        self._pass, self._gives_batches = stream.batches() if gives_batches else stream.frames(), gives_batches

    def _advance(self) -> Any:
        """Take the next frame or batch of the pass, or None at its end."""
        assert self._pass is not None
        self._taken += 1
        try:
            taken = next(self._pass, None)
        except BaseException:  # The pass cannot go on, and asking again must not look like its end.
            self.stop()
            raise
        if taken is None:
            self._pass, self.last_row_consumed = None, True
        return taken

    def _end_pass(self) -> None:
        if self._pass is not None:
            self._pass.close()
        self._pass = None

    def _require_running(self) -> None:
        if self.stopped:
            raise OptionError(
                "the reader has stopped, after an error, a call of stop() or the end of its `with` block; "
                "call reset() to read from the start, or make a new one"
            )


def _as_array(column: Values) -> np.ndarray:
    if isinstance(column, np.ndarray):
        return column
    if all(isinstance(value, str) for value in column) or (
        all(isinstance(value, np.ndarray) for value in column) and len({value.shape for value in column}) == 1
    ):
        return np.array(column)
    if all(isinstance(value, list) and value and isinstance(value[0], str) for value in column):
        return np.array(column, object)  # It has two axes if the lists are equally long.
    if (kinds := set(map(type, column)) - {type(None)}) and all(issubclass(kind, datetime.datetime) for kind in kinds):
        return pa.array(column, pa.timestamp("ns")).to_numpy(zero_copy_only=False)
    return object_array(column)


def make_batch_reader(
    dataset_url_or_urls: Any,
    schema_fields: Sequence[Any] | None = None,
    reader_pool_type: str = "thread",
    workers_count: int | None = None,
    results_queue_size: int = 50,
    seed: int | None = None,
    shuffle_rows: bool = False,
    shuffle_row_groups: bool = True,
    shuffle_row_drop_partitions: int = 1,
    predicate: Any = None,
    rowgroup_selector: None = None,
    num_epochs: int | None = 1,
    cur_shard: int | None = None,
    shard_count: int | None = None,
    shard_seed: int | None = None,
    cache_type: str | None = "null",
    cache_location: str | None = None,
    cache_size_limit: int | None = None,
    cache_row_size_estimate: int | None = None,
    cache_extra_settings: Mapping[str, Any] | None = None,
    hdfs_driver: str = "libhdfs3",
    transform_spec: Any = None,
    filters: Any = None,
    storage_options: Mapping[str, Any] | None = None,
    zmq_copy_buffers: bool = True,
    filesystem: Any = None,
    convert_early_to_numpy: bool = False,
    *,
    memory_budget: int | str | None = None,
    frame_rows: int | Literal["group"] | None = None,
    audio_root: urls.PathLike | None = None,
    audio_column: str | Literal[False] | None = None,
) -> Reader:
    """Read plain Parquet as Petastorm's `make_batch_reader` does, under a memory budget.

    Iterate over the reader for frames of numpy columns, or give it to a loader of `petaudio.pytorch` for batches of
    tensors. The arguments before `memory_budget` are Petastorm's, in its order. Those that are "ignored" below only
    tune Petastorm's internals; setting any of them gives one warning.

    Args:
        dataset_url_or_urls: A folder of Parquet, one file, or a list of files, as paths or URLs. A petaudio dataset
            and a Delta table work too. A Unischema store is refused.
        schema_fields: The columns to read, as a list of names or of regular expressions for whole names. By default
            all are read.
        reader_pool_type: Ignored, since workers are threads, except that `"dummy"` gives a single worker.
        workers_count: The threads that transform rows. By default there is one for each core, up to 8.
        results_queue_size: Ignored, since `memory_budget` bounds what is read ahead.
        seed: The seed of the order, and of random steps. By default each reader draws a new one.
        shuffle_rows: Whether to shuffle rows, among at least a row group's worth. It is False by default.
        shuffle_row_groups: Whether to read the row groups in a new random order in each epoch. It is True by default.
        shuffle_row_drop_partitions: Above the default of 1, and with `shuffle_row_groups`, it acts as `shuffle_rows`.
        predicate: A predicate from `petaudio.predicates` that chooses rows. By default all are kept.
        rowgroup_selector: Refused unless it is None, since it needs a pickled index.
        num_epochs: The epochs in one pass, 1 by default. With None the reader is endless.
        cur_shard: The number of this reader's shard, from 0. By default the reader gives every row.
        shard_count: The number of shards. They are disjoint, the same in every epoch, and equal to within one row.
        shard_seed: A seed that shuffles which row groups each shard gets. Give all shards the same one. By default
            they are not shuffled; `seed` has no effect on this.
        cache_type: Ignored, since transformed rows are not cached.
        cache_location: Ignored.
        cache_size_limit: Ignored.
        cache_row_size_estimate: Ignored.
        cache_extra_settings: Ignored.
        hdfs_driver: Ignored, since HDFS is reached through pyarrow's libhdfs.
        transform_spec: A `TransformSpec`, or a spec from `make_transform_spec`. By default rows come as stored.
        filters: Conditions that rows must meet, in pyarrow's form, such as `[("split", "=", "train")]`. They apply to
            every column, where Petastorm applies them only to partition columns.
        storage_options: Options for the object store, by fsspec's names. By default the environment's are used.
        zmq_copy_buffers: Ignored.
        filesystem: An fsspec filesystem, whose options stand for `storage_options`. The URL must have its scheme.
        convert_early_to_numpy: Ignored.
        memory_budget: The most that the process may grow, in bytes or as text such as `"1GiB"`. The default is that
            of `make_torch_dataloader`. Frames that you keep are yours, and not counted.
        frame_rows: The most rows in a frame, which is also what the spec's function sees at once; or `"group"` to
            insist on whole row groups. By default frames are whole groups if those fit the budget.
        audio_root: The folder that relative audio paths start from, for a spec that loads audio.
        audio_column: The column that names or holds the audio. By default it is inferred.

    Returns:
        A `Reader`, which is an iterator and a context manager.

    Examples:
        >>> with petaudio.make_batch_reader(dataset.url, schema_fields=["text", "dur.*"]) as reader:
        ...     sorted(next(reader)._fields)
        ['duration', 'text']
    """
    arguments = dict(locals())
    # These import torch.
    from petaudio.integrations.petastorm.arguments import plan_of_parquet
    from petaudio.integrations.petastorm.stream import Stream

    plan = plan_of_parquet(arguments.pop("dataset_url_or_urls"), arguments)
    return Reader(Stream(plan, None, only_frames=True))
