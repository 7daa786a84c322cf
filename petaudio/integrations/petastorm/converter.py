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
    """A DataFrame stored as Parquet. Get one from `petaudio.make_spark_converter`; it can be pickled."""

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
        """Make Petastorm's loader, within a memory budget: endless by default, with every batch full but the last.

        Of `make_batch_reader`'s arguments it takes `transform_spec`, `schema_fields`, `seed`, `shuffle_row_groups`,
        `shuffle_rows`, `cur_shard`, `shard_count`, `shard_seed` and `storage_options`, and refuses the others by
        name. It adds `memory_budget`, `device`, `frame_rows`, `audio_root` and `audio_column`.
        """
        from petaudio.integrations.petastorm.loader import make_loader  # Imports torch.

        return make_loader(
            self,
            32 if batch_size is None else batch_size,
            num_epochs,
            workers_count,
            shuffling_queue_capacity or 0,
            data_loader_fn,
            reader_arguments,
        )

    def make_tf_dataset(self, *_: Any, **__: Any) -> NoReturn:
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
    """Store every row of `df` in a cache, which is deleted when this process ends. The first arguments are Petastorm's.

    `df` is a Spark, pandas or Arrow table, or the path of Parquet to use as it is. The cache is a new folder in
    `parent_cache_dir_url`, by default the Spark setting `SparkDatasetConverter.PARENT_CACHE_DIR_URL_CONF`. A
    DataFrame with the same plan and options is not written again, unless `reuse` is False. Floats become `dtype`,
    and ML vectors become arrays. With `transform_spec` or `memory_budget`, groups are sized as by
    `plan_row_groups`. The converter remembers `audio_root` and `audio_column` for its loaders, but not the spec.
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
