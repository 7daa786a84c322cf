"""The public functions."""

import os
import time
import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from petaudio.checks import require_flag, require_int
from petaudio.conversion.engines import Engine, choose_engine
from petaudio.conversion.job import Output, write_dataset
from petaudio.conversion.run import check_output
from petaudio.conversion.task import Intake
from petaudio.dataset.dataset import Dataset, Stored, open_files, open_stored, stored_of
from petaudio.dataset.writer import GroupRule
from petaudio.errors import OptionError, PetaudioWarning
from petaudio.sizing.plan import ReaderOptions, RowGroupPlan, group_rule, make_plan
from petaudio.sizing.row_size import fit_row_size
from petaudio.sizing.survey import Survey, survey
from petaudio.sources.base import Source
from petaudio.sources.opening import open_source
from petaudio.storage import urls
from petaudio.storage.files import Storage
from petaudio.storage.urls import PathLike
from petaudio.tolerance import Tolerance
from petaudio.transforms.audio_options import AudioOptions
from petaudio.transforms.factory import bind
from petaudio.transforms.transform import Inputs
from petaudio.units import parse_bytes

if TYPE_CHECKING:
    from petaudio.loading.loader import Loader


def plan_row_groups(
    source: Any,
    transform_spec: Any = None,
    *,
    memory_budget: int | str = "1GiB",
    workers_count: int = 4,
    batch_size: int = 64,
    reader: str = "petastorm",
    audio_root: PathLike | None = None,
    audio_column: str | Literal[False] | None = None,
    engine: str = "auto",
    storage_options: Mapping[str, Any] | None = None,
) -> RowGroupPlan:
    """Run the transform on a sample of `source`, and work out how many rows a Parquet row group may hold.

    `source` is a path, a glob or brace pattern, a list of them, or a Spark, pandas or Arrow table.
    `memory_budget`, `workers_count` and `batch_size` describe the future `reader`: "petastorm" or "petaudio".
    Relative audio names start from `audio_root`, by default the source's folder. `audio_column` names the column
    that holds them, if it cannot be inferred; False means that there is no audio. `storage_options` configure
    an object store, with fsspec's names.
    """
    options = ReaderOptions(parse_bytes(memory_budget), workers_count, batch_size, reader)
    audio = AudioOptions.of(audio_root, audio_column)
    _, surveyed = _survey(source, transform_spec, audio, choose_engine(engine, source), Storage(storage_options))
    return make_plan(fit_row_size(surveyed), options)


def convert(
    source: Any,
    output: PathLike,
    transform_spec: Any = None,
    *,
    memory_budget: int | str = "1GiB",
    workers_count: int = 4,
    batch_size: int = 64,
    reader: str = "petastorm",
    plan: RowGroupPlan | None = None,
    rows_per_group: int | None = None,
    audio_root: PathLike | None = None,
    audio_column: str | Literal[False] | None = None,
    engine: str = "auto",
    on_error: str = "skip",
    max_error_rate: float | None = 0.02,
    overwrite: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    progress: bool = True,
) -> Dataset:
    """Write `source` to the folder `output` as Parquet, in row groups sized for `transform_spec`.

    The transform is measured, not stored. Groups are sized as by `plan_row_groups`, unless a `plan` or
    `rows_per_group` is given. `engine` is "spark", "local", or "auto": Spark for a Spark DataFrame or an active
    session. A bad row goes to the dataset's rejects, or with `on_error="raise"` stops the conversion; so does a
    share of bad rows above `max_error_rate`. A conversion that stops commits nothing. `progress` prints a bar and
    a summary.
    """
    started = time.monotonic()
    options = ReaderOptions(parse_bytes(memory_budget), workers_count, batch_size, reader)
    audio, tolerance = AudioOptions.of(audio_root, audio_column), Tolerance(on_error, max_error_rate)
    require_flag("overwrite", overwrite)
    if plan is not None and (rows_per_group is not None or not isinstance(plan, RowGroupPlan)):
        raise OptionError("give either plan, from petaudio.plan_row_groups, or rows_per_group")
    if rows_per_group is not None:
        require_int("rows_per_group", rows_per_group)
    url, storage = urls.normalize(output), Storage(storage_options)
    check_output(url, storage, overwrite=overwrite)
    chosen = choose_engine(engine, source)
    opened, surveyed = _survey(source, transform_spec, audio, chosen, storage)
    if rows_per_group is not None:
        rule, record = GroupRule(int(rows_per_group)), {"rows_per_group": int(rows_per_group)}
    else:
        plan = plan or make_plan(fit_row_size(surveyed), options)
        rule, record = group_rule(plan), plan.to_dict()
    target = Output(url, storage, rule, record, overwrite)
    dataset = Dataset(write_dataset(opened, Intake.of(surveyed), chosen, target, tolerance, progress=progress))
    if progress:
        print(f"Converted in {time.monotonic() - started:,.1f} s with the {chosen.name} engine\n{dataset}", flush=True)
    return dataset


def open_dataset(url: PathLike | Sequence[PathLike], *, storage_options: Mapping[str, Any] | None = None) -> Dataset:
    """Open what `convert` wrote, or plain Parquet: a folder, a file or a list of files."""
    return Dataset(_find_stored(url, Storage(storage_options)))


def make_torch_dataloader(
    dataset: Any,
    transform_spec: Any = None,
    *,
    batch_size: int = 32,
    memory_budget: int | str | None = None,
    device: Any = None,
    shuffle: bool = False,
    seed: int = 0,
    drop_last: bool = False,
    num_epochs: int | None = 1,
    workers_count: int | None = None,
    cur_shard: int | None = None,
    shard_count: int | None = None,
    even_batches: bool = True,
    output: str = "dict",
    on_error: str = "raise",
    max_error_rate: float | None = 0.02,
    audio_root: PathLike | None = None,
    audio_column: str | Literal[False] | None = None,
    frame_rows: int | Literal["group"] | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> "Loader":
    """Stream `dataset` (one from `convert` or `open_dataset`, or its URL) through `transform_spec` in batches.

    Resident memory grows by no more than `memory_budget`, by default a quarter of what is available; a budget that
    is too small is refused here. A batch is a dict, or with `output="tuple"` its values: tensors on `device` for
    numbers, and lists for text. Each `iter()` runs the next `num_epochs` epochs (None: without end), in an order
    set by `seed` and the epoch. Ranks are detected, unless `cur_shard` and `shard_count` are given, and with
    `even_batches` each gets `len(loader)` batches. With `on_error="skip"`, up to `max_error_rate` of an epoch's
    rows may fail. `audio_root` and `audio_column` say where the audio is, for plain Parquet or after a move.
    `frame_rows` sets how many rows a spec's `func` sees at once; "group" gives it whole row groups.
    """
    from petaudio.loading.demand import Demand
    from petaudio.loading.device import parse_device  # These import torch, which a conversion never needs.
    from petaudio.loading.loader import Loader
    from petaudio.loading.options import Batching, Resources, Sharding

    batching = Batching(batch_size, shuffle, seed, drop_last, even_batches, num_epochs, output, frame_rows)
    sharding, resources = Sharding(cur_shard, shard_count), Resources.of(memory_budget, workers_count)
    tolerance, target = Tolerance(on_error, max_error_rate), parse_device(device)
    given = {"audio_root": audio_root, "audio_column": audio_column, "storage_options": storage_options}
    stored, inputs = open_for_loading(dataset, transform_spec, given)
    transform = bind(transform_spec, inputs)
    if getattr(transform_spec, "training", False) and not shuffle:
        warnings.warn("the spec is for training and shuffle is off; pass shuffle=True", PetaudioWarning, stacklevel=2)
    return Loader(Demand(stored, transform), batching, sharding, resources, tolerance, target)


def _survey(source: Any, spec: Any, audio: AudioOptions, engine: Engine, storage: Storage) -> tuple[Source, Survey]:
    opened = open_source(source, storage, engine, on_spark=engine.name == "spark")
    return opened, survey(opened, spec, audio, storage, in_files=isinstance(source, str | os.PathLike | list | tuple))


def open_for_loading(dataset: Any, spec: Any, given: Mapping[str, Any]) -> tuple[Stored, Inputs]:
    """`given` has `audio_root`, `audio_column` and `storage_options`. What a converter remembers stands in for None."""
    settings = getattr(dataset, "_inherited", {}) | {name: value for name, value in given.items() if value is not None}
    stored = _find_stored(dataset, Storage(settings.get("storage_options")))
    audio = AudioOptions.of(settings.get("audio_root"), settings.get("audio_column"))
    return stored, audio.inputs(spec, stored, settings.get("default_root"))


def _find_stored(dataset: Any, storage: Storage) -> Stored:
    """`dataset` is a Dataset, a URL, a list of Parquet files, or a converter: petaudio's or Petastorm's."""
    if isinstance(dataset, Dataset):
        stored = stored_of(dataset)
        return Stored(stored.url, stored.index, storage) if storage.options else stored
    if isinstance(dataset, str | os.PathLike):
        return open_stored(urls.normalize(dataset), storage)
    files = getattr(dataset, "file_urls", dataset)
    if not isinstance(files, list | tuple):
        raise OptionError(f"{type(dataset).__name__} is not a dataset or its URL; make one with petaudio.convert")
    files = [urls.normalize(url) for url in files]
    if hasattr(dataset, "cache_dir_url"):  # The folder has the index, or the order that Petastorm's list lacks.
        stored = open_stored(urls.normalize(dataset.cache_dir_url), storage)
        if set(files) == set(map(stored.part_url, range(len(stored.index.parts)))):
            return stored
    return open_files(files, storage)
