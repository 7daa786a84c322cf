"""Petastorm's Spark converter: a DataFrame, written once to a cache, as a source of PyTorch loaders."""

import atexit
import os
import secrets
import sys
import threading
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NoReturn

from petaudio.api.dataset import Dataset
from petaudio.base.checks import require_flag
from petaudio.base.display import as_html
from petaudio.conversion.run import delete_dataset
from petaudio.dataset.opening import open_stored
from petaudio.errors import OptionError, PetaudioError, PetaudioWarning
from petaudio.integrations.petastorm.materialize import MaterializeOptions, materialize
from petaudio.sources.opening import is_spark_frame
from petaudio.storage import urls
from petaudio.storage.files import Storage

if TYPE_CHECKING:
    from petaudio.integrations.petastorm.loader import ConverterLoader

_CACHE_PREFIX = "petaudio-cache-"


class SparkDatasetConverter:
    """A DataFrame stored as Parquet, from which loaders can be made. Get one from `make_spark_converter`.

    It has a `len`, and can be pickled and sent to other processes together with its `storage_options`.

    Args:
        cache_dir_url: The folder that holds the files.
        file_urls: The Parquet files, in row order.
        dataset_size: The number of rows.

    Attributes:
        PARENT_CACHE_DIR_URL_CONF: The name of the Spark setting that gives the folder for caches.

    Examples:
        >>> converter = petaudio.make_spark_converter(dataset.url)
        >>> len(converter), len(converter.file_urls) > 0
        (16, True)
    """

    PARENT_CACHE_DIR_URL_CONF = "petastorm.spark.converter.parentCacheDirUrl"

    def __init__(
        self,
        cache_dir_url: str,
        file_urls: Sequence[str],
        dataset_size: int,
    ) -> None:
        self.cache_dir_url, self.file_urls, self.dataset_size = cache_dir_url, list(file_urls), dataset_size
        self._inherited: dict[str, Any] = {}

    def __len__(self) -> int:
        return self.dataset_size

    def __repr__(self) -> str:
        return f"<petaudio.SparkDatasetConverter {self.cache_dir_url}: {self.dataset_size:,} rows>"

    def _repr_html_(self) -> str:
        lines = [("rows", f"{self.dataset_size:,}"), ("files", f"{len(self.file_urls):,}")]
        return as_html(f"Converter {self.cache_dir_url}", lines)

    def make_torch_dataloader(
        self,
        batch_size: int | None = 32,
        num_epochs: int | None = None,
        workers_count: int | None = None,
        shuffling_queue_capacity: int | None = 0,
        data_loader_fn: Callable[..., Any] | None = None,
        **reader_arguments: Any,
    ) -> "ConverterLoader":
        """Make a loader that behaves as Petastorm's does, under a memory budget.

        It is endless by default, has no `len`, shards only when asked, and fills its batches across row groups and
        epochs. For equal steps on every rank and a state to save, pass the converter to
        `petaudio.make_torch_dataloader` instead.

        Args:
            batch_size: The rows in a batch, 32 by default. Only the last batch can be short.
            num_epochs: The epochs in one iteration. With the default of None the loader is endless.
            workers_count: The threads that transform rows. By default there is one for each core, up to 8.
            shuffling_queue_capacity: The least number of rows that are shuffled together, or the default of 0 for
                none. They are shuffled before the transform, so they take only their stored size.
            data_loader_fn: A function that makes the loader from `reader`, `batch_size` and
                `shuffling_queue_capacity`, such as a class of `petaudio.pytorch`. What any other function holds is
                outside the budget.
            **reader_arguments: The arguments of `make_batch_reader`, such as `transform_spec`, `predicate`, `filters`,
                `cur_shard`, `shard_count` and `memory_budget`; and `device`, to which batches are copied.

        Returns:
            An iterable of dicts of tensors, which is also a context manager.

        Examples:
            >>> converter = petaudio.make_spark_converter(dataset.url)
            >>> with converter.make_torch_dataloader(batch_size=10, num_epochs=1) as loader:
            ...     [len(batch["text"]) for batch in loader]
            [10, 6]
        """
        from petaudio.integrations.petastorm.loader import make_loader  # Imports torch.

        arguments = reader_arguments | {"num_epochs": num_epochs, "workers_count": workers_count}
        batch_size = 32 if batch_size is None else batch_size
        return make_loader(self, batch_size, shuffling_queue_capacity or 0, data_loader_fn, arguments)

    def make_tf_dataset(self, *_: Any, **__: Any) -> NoReturn:
        """Refuse, since petaudio does not support TensorFlow."""
        raise OptionError("petaudio does not support TensorFlow; use make_torch_dataloader, or read file_urls yourself")

    def delete(self) -> None:
        """Delete the cached files. Parquet that was passed by its path is not petaudio's, and stays."""
        url = urls.normalize(self.cache_dir_url)
        if not urls.name(url).startswith(_CACHE_PREFIX):
            warnings.warn(f"{url} is not a cache that petaudio wrote, so it stays", PetaudioWarning, stacklevel=2)
            return
        with _lock:
            _cached[:] = [entry for entry in _cached if entry.converter.cache_dir_url != self.cache_dir_url]
        delete_dataset(url, Storage(self._inherited.get("storage_options")))


@dataclass(frozen=True)
class _Cached:
    frame: Any
    parent: str
    options: MaterializeOptions
    converter: SparkDatasetConverter
    process_id: int

    def serves(self, frame: Any, parent: str, options: MaterializeOptions) -> bool:
        if self.frame is None or (self.parent, self.options) != (parent, options):
            return False
        # Spark's comparison passes over column names.
        same = self.frame.sparkSession is frame.sparkSession and self.frame.schema == frame.schema
        files = map(urls.normalize, self.converter.file_urls[:1])
        return same and frame.sameSemantics(self.frame) and all(map(options.storage.is_file, files))


_cached: list[_Cached] = []
_lock = threading.RLock()


def make_spark_converter(
    df: Any,
    parquet_row_group_size_bytes: int = 32 * 1024 * 1024,
    compression_codec: str | None = None,
    dtype: str | None = "float32",
    *,
    parent_cache_dir_url: urls.PathLike | None = None,
    reuse: bool = True,
    transform_spec: Any = None,
    memory_budget: int | str | None = None,
    workers_count: int = 4,
    batch_size: int = 64,
    audio_root: urls.PathLike | None = None,
    audio_column: str | Literal[False] | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> SparkDatasetConverter:
    """Store a DataFrame as Parquet in a cache, as Petastorm's `make_spark_converter` does.

    Every row is stored, and no column is added. The cache is deleted by the converter's `delete()`, or when this
    process exits normally. After a crash, remove the `petaudio-cache-*` folder yourself. The first four arguments are
    Petastorm's.

    Args:
        df: A Spark, pandas or Arrow table; or the path of Parquet, which is used as it is and never deleted.
        parquet_row_group_size_bytes: The most that a row group holds before compression, 32 MiB by default.
        compression_codec: `"snappy"`, `"gzip"`, `"lz4"` or `"zstd"`. By default nothing is compressed.
        dtype: The type that floats, flat arrays of floats and ML vectors are stored in: `"float32"` by default,
            `"float64"`, or None to leave it. ML vectors become arrays.
        parent_cache_dir_url: The folder in which the cache is made. By default it is the Spark setting
            `SparkDatasetConverter.PARENT_CACHE_DIR_URL_CONF`, which serverless compute refuses.
        reuse: Whether a Spark DataFrame with the same plan and options gets the cache that it already has. It is
            True by default; pass False if the DataFrame's input has changed.
        transform_spec: A spec to size the row groups for, as `plan_row_groups` does, going by the longest clip that
            is sampled. It is not remembered, so pass it to the loader as well. By default only stored bytes count.
        memory_budget: The reader's memory to size the row groups for, in bytes or as text. With a spec it is 1 GiB
            by default.
        workers_count: The reader's workers to size the row groups for, 4 by default.
        batch_size: The batch size in rows to size the row groups for, 64 by default.
        audio_root: The folder that relative audio paths start from, by default the working directory. The converter
            remembers it for its loaders.
        audio_column: The column that names or holds the audio. By default it is inferred. It is remembered too.
        storage_options: Options for the object store, by fsspec's names. They are remembered too.

    Returns:
        A `SparkDatasetConverter`.

    Examples:
        >>> converter = petaudio.make_spark_converter(dataset.to_pandas(["duration"]), parent_cache_dir_url="cache")
        >>> len(converter)
        16
        >>> converter.delete()
    """
    require_flag("reuse", reuse)
    options = MaterializeOptions.of(
        parquet_row_group_size_bytes,
        compression_codec,
        dtype,
        transform_spec,
        (memory_budget, workers_count, batch_size),
        (audio_root, audio_column),
        storage_options,
    )

    def converter_of(dataset: Dataset) -> SparkDatasetConverter:
        converter = SparkDatasetConverter(urls.with_scheme(dataset.url), dataset.file_urls, len(dataset))
        converter._inherited = {
            "audio_root": options.audio.root,
            "audio_column": options.audio.column,
            "default_root": None if isinstance(df, str | os.PathLike) else os.getcwd(),
            "storage_options": storage_options,
        }
        return converter

    if isinstance(df, str | os.PathLike):
        if options.reader or compression_codec:
            raise OptionError(
                "df is a path, whose files are used as they are, so transform_spec, memory_budget and "
                "compression_codec cannot apply; drop them, or pass spark.read.parquet(path)"
            )
        return converter_of(Dataset(open_stored(urls.normalize(df), options.storage)))
    parent, frame = urls.normalize(parent_cache_dir_url or _configured_parent(df)), df if is_spark_frame(df) else None
    with _lock:
        for entry in reversed(_cached) if reuse and frame is not None else ():
            if entry.serves(frame, parent, options):
                return entry.converter
        url = urls.join(parent, f"{_CACHE_PREFIX}{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(8)}")
        try:
            converter = converter_of(Dataset(materialize(df, url, options)))
        except BaseException:
            _delete_quietly(lambda: delete_dataset(url, options.storage))
            raise
        _cached.append(_Cached(frame, parent, options, converter, os.getpid()))
        return converter


def _configured_parent(df: Any) -> str:
    key, session = SparkDatasetConverter.PARENT_CACHE_DIR_URL_CONF, None
    if is_spark_frame(df):
        session = df.sparkSession
    elif "pyspark.sql" in sys.modules:
        from petaudio.base.spark import active_session

        session = active_session()
    advice = f"there is no folder for the cache; pass parent_cache_dir_url, or set the Spark setting {key}"
    try:
        url = session.conf.get(key, None) if session else None
    except Exception as error:  # Serverless refuses even to read a setting that it does not know.
        raise OptionError(advice) from error
    if not url:
        raise OptionError(advice)
    return str(url)


def _delete_quietly(delete: Callable[[], None]) -> None:
    try:
        delete()
    except PetaudioError as error:
        warnings.warn(f"a cache was left behind: {error}", PetaudioWarning, stacklevel=2)


@atexit.register
def _delete_own_caches() -> None:
    """Delete the caches that this process wrote. A forked child lists its parent's too, which may still be in use."""
    for entry in list(_cached):
        if entry.process_id == os.getpid():
            _delete_quietly(entry.converter.delete)
