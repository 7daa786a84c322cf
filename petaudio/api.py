"""The public functions."""

import dataclasses
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from petaudio.checks import require_flag, require_int
from petaudio.conversion.engines import choose_engine
from petaudio.conversion.job import Output, write_dataset
from petaudio.conversion.run import check_output
from petaudio.conversion.task import Intake
from petaudio.dataset.dataset import Dataset
from petaudio.dataset.mixture import Mix
from petaudio.dataset.writer import GroupRule
from petaudio.errors import OptionError, PetaudioWarning
from petaudio.finding import find_stored, open_and_bind
from petaudio.report.report import Report
from petaudio.sizing.plan import ReaderOptions, RowGroupPlan, group_rule, make_plan
from petaudio.sizing.row_size import fit_row_size
from petaudio.sizing.survey import survey
from petaudio.sources.opening import open_source
from petaudio.storage import urls
from petaudio.storage.files import Storage
from petaudio.storage.urls import PathLike
from petaudio.tolerance import Tolerance
from petaudio.transforms.audio_options import AudioOptions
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
    audio_root: PathLike | Sequence[PathLike] | None = None,
    audio_column: str | Literal[False] | None = None,
    path_map: Mapping[str, PathLike] | None = None,
    engine: str = "auto",
    storage_options: Mapping[str, Any] | None = None,
) -> RowGroupPlan:
    """Run the transform on a sample of `source`, and work out how many rows a Parquet row group may hold.

    `source` is a path, a glob or brace pattern, a list of them, or a Spark, pandas or Arrow table.
    `memory_budget`, `workers_count` and `batch_size` describe the future `reader`: "petastorm" or "petaudio".
    Relative audio names start from `audio_root`, by default the source's folder. `audio_column` names the column
    that holds them, if it cannot be inferred; False means that there is no audio. For a tarred manifest,
    `audio_root` may be its tar files. `path_map` replaces the start of audio paths, as in {"/old": "/new"}.
    `storage_options` configure an object store, with fsspec's names.
    """
    options = ReaderOptions(parse_bytes(memory_budget), workers_count, batch_size, reader)
    audio = AudioOptions.of(audio_root, audio_column, path_map)
    chosen, storage = choose_engine(engine, source), Storage(storage_options)
    opened = open_source(source, storage, chosen, on_spark=chosen.name == "spark")
    return make_plan(fit_row_size(survey(opened, transform_spec, audio, storage)), options)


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
    audio_root: PathLike | Sequence[PathLike] | None = None,
    audio_column: str | Literal[False] | None = None,
    path_map: Mapping[str, PathLike] | None = None,
    engine: str = "auto",
    embed_audio: bool = False,
    shuffle: bool | None = None,
    seed: int = 0,
    limit: int | None = None,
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
    share of bad rows above `max_error_rate`. A conversion that stops commits nothing; one that was interrupted keeps
    what it had finished when it is run again. `progress` prints a bar and a summary.

    `embed_audio` stores each row's audio in the Parquet files. `shuffle` stores the rows in an order set by `seed`,
    and is on by default with `embed_audio`. `limit` converts only that many of the first rows, as a trial.
    """
    started = time.monotonic()
    options = ReaderOptions(parse_bytes(memory_budget), workers_count, batch_size, reader)
    audio, tolerance = AudioOptions.of(audio_root, audio_column, path_map), Tolerance(on_error, max_error_rate)
    shuffle = embed_audio if shuffle is None else shuffle
    for name, flag in (("overwrite", overwrite), ("embed_audio", embed_audio), ("shuffle", shuffle)):
        require_flag(name, flag)
    require_int("seed", seed, 0)
    if limit is not None:
        require_int("limit", limit)
    if plan is not None and (rows_per_group is not None or not isinstance(plan, RowGroupPlan)):
        raise OptionError("give either plan, from petaudio.plan_row_groups, or rows_per_group")
    if rows_per_group is not None:
        require_int("rows_per_group", rows_per_group)
    url, storage = urls.normalize(output), Storage(storage_options)
    check_output(url, storage, overwrite=overwrite)
    chosen = choose_engine(engine, source)
    opened = open_source(source, storage, chosen, on_spark=chosen.name == "spark", limit=limit)
    surveyed = survey(opened, transform_spec, audio, storage, embed=embed_audio)
    if rows_per_group is not None:
        rule, record = GroupRule(int(rows_per_group)), {"rows_per_group": int(rows_per_group)}
    else:
        plan = plan or make_plan(fit_row_size(surveyed), options)
        rule, record = group_rule(plan), plan.to_dict()
    compression = "none" if surveyed.preparation.embed else "snappy"  # Audio gains little, and reading it would slow.
    target = Output(url, storage, rule, record, overwrite, compression, seed if shuffle else None, resumable=True)
    dataset = Dataset(write_dataset(opened, Intake.of(surveyed), chosen, target, tolerance, progress=progress))
    if progress:
        print(f"Converted in {time.monotonic() - started:,.1f} s with the {chosen.name} engine\n{dataset}", flush=True)
    return dataset


def open_dataset(url: PathLike | Sequence[PathLike], *, storage_options: Mapping[str, Any] | None = None) -> Dataset:
    """Open what `convert` wrote, or plain Parquet: a folder, a file or a list of files."""
    return Dataset(find_stored(url, Storage(storage_options)))


def inspect_dataset(
    dataset: Any,
    *,
    rows: int = 4,
    audio_root: PathLike | None = None,
    path_map: Mapping[str, PathLike] | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Report:
    """A report on a dataset, its URL or plain Parquet: `print` it, show it in a notebook, or save its `to_html()`.

    The page has `rows` rows with their audio; `audio_root` and `path_map` say where that is, if it has moved.
    """
    require_int("rows", rows, 0)
    return Report(find_stored(dataset, Storage(storage_options)), rows, AudioOptions.of(audio_root, None, path_map))


def make_torch_dataloader(
    dataset: Any,
    transform_spec: Any = None,
    *,
    batch_size: int | None = None,
    memory_budget: int | str | None = None,
    device: Any = None,
    device_features: bool | None = None,
    device_memory_budget: int | str | None = None,
    shuffle: bool = False,
    seed: int = 0,
    drop_last: bool = False,
    num_epochs: int | None = 1,
    workers_count: int | None = None,
    process: bool = False,
    cur_shard: int | None = None,
    shard_count: int | None = None,
    even_batches: bool = True,
    max_batch_seconds: float | None = None,
    steps_per_epoch: int | None = None,
    filters: Any = None,
    output: str = "dict",
    collate_fn: Callable[[list[dict[str, Any]]], Any] | None = None,
    on_error: str = "raise",
    max_error_rate: float | None = 0.02,
    audio_root: PathLike | Sequence[PathLike] | None = None,
    audio_column: str | Literal[False] | None = None,
    path_map: Mapping[str, PathLike] | None = None,
    frame_rows: int | Literal["group"] | None = None,
    storage_options: Mapping[str, Any] | None = None,
    cache_dir: PathLike | None = None,
    cache_limit: int | str = "32GiB",
) -> "Loader":
    """Stream `dataset` (one from `convert` or `open_dataset`, or its URL) through `transform_spec` in batches.

    Resident memory grows by no more than `memory_budget`, by default a quarter of what is available; a budget that
    is too small is refused here. A batch is a dict, or with `output="tuple"` its values: tensors on `device` for
    numbers, and lists for text. Each `iter()` runs the next `num_epochs` epochs (None: without end), in an order
    set by `seed` and the epoch. Ranks are detected, unless `cur_shard` and `shard_count` are given, and with
    `even_batches` each gets `len(loader)` batches. With `on_error="skip"`, up to `max_error_rate` of an epoch's
    rows may fail. `audio_root`, `audio_column` and `path_map` say where the audio is, if the dataset does not.
    `frame_rows` sets how many rows a spec's `func` sees at once; "group" gives it whole row groups.

    A batch has `batch_size` rows, by default 32. With `max_batch_seconds` it has clips of about one length, as many
    as fill that time once padded, and `batch_size` is only a cap. `steps_per_epoch` fixes `len(loader)`; each epoch
    then goes on where the last one ended. `filters`, in pyarrow's forms, picks rows by their metadata, such as
    `("audio_seconds", "<", 20)`. `collate_fn` makes the batch from a list of unpadded rows.

    With `device_features`, the default on CUDA, waveforms are sent and features are made on the device, where the
    loader keeps to `device_memory_budget`. With `process`, all else runs in one process of its own, which
    `memory_budget` then covers too.

    `dataset` may also be a `petaudio.mix`, or any source that `convert` takes. A source is converted once into
    `cache_dir`, by default ~/.cache/petaudio, while other ranks wait. With a `cache_dir`, up to `cache_limit` of what
    is read from an object store is kept there too.
    """
    # These import torch, which a conversion never needs.
    from petaudio.loading.device import Destination, Placing
    from petaudio.loading.fitting import Commission
    from petaudio.loading.loader import Loader
    from petaudio.loading.options import Batching, Resources, Sharding
    from petaudio.loading.position import Layout

    started = time.perf_counter()
    require_flag("process", process)
    batch_size = 32 if batch_size is None and max_batch_seconds is None else batch_size
    layout = Layout(1, batch_size, max_batch_seconds, steps_per_epoch, drop_last, even_batches)
    batching = Batching(layout, shuffle, seed, num_epochs, output, collate_fn, frame_rows)
    sharding, resources = Sharding(cur_shard, shard_count), Resources.of(memory_budget, workers_count)
    tolerance = Tolerance(on_error, max_error_rate)
    placing = Placing.of(device, device_features, device_memory_budget, collate_fn)
    given: dict[str, Any] = {
        "audio_root": audio_root,
        "audio_column": audio_column,
        "path_map": path_map,
        "tolerance": tolerance,
    }
    given |= {"storage_options": storage_options, "cache_dir": cache_dir, "cache_limit": cache_limit}
    opened = open_and_bind(dataset, transform_spec, filters, given, for_device=placing.features)
    if getattr(transform_spec, "training", False) and not shuffle:
        warnings.warn("the spec is for training and shuffle is off; pass shuffle=True", PetaudioWarning, stacklevel=2)
    deferred, padded = opened[0].deferred, opened[0].transform.collation.padded
    commission = Commission(
        [each[:3] for each in opened],
        dataset.weights if isinstance(dataset, Mix) else None,
        batching,
        dataclasses.replace(layout, ranks=sharding.rank().total),
        dataclasses.replace(resources, device=placing.use(deferred)),
        tolerance,
    )
    destination = Destination(placing.device, collate_fn, deferred, padded, placing.budget_bytes)
    return Loader(commission, sharding, destination, process=process, started=started)
