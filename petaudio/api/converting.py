"""The public functions `plan_row_groups` and `convert`."""

import time
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from petaudio.base.checks import require_flag, require_int
from petaudio.base.tolerance import Tolerance
from petaudio.base.units import parse_bytes
from petaudio.conversion.engines import choose_engine
from petaudio.conversion.job import Output, write_dataset
from petaudio.conversion.run import check_output
from petaudio.conversion.task import TaskInput
from petaudio.dataset.dataset import Dataset
from petaudio.dataset.parquet.writer import GroupRule
from petaudio.errors import OptionError
from petaudio.sizing.plan import ReaderOptions, RowGroupPlan, group_rule, make_plan
from petaudio.sizing.row_size import fit_row_size
from petaudio.sizing.survey import survey
from petaudio.sources.opening import open_source
from petaudio.storage import urls
from petaudio.storage.files import Storage
from petaudio.storage.urls import PathLike
from petaudio.transforms.audio_options import AudioOptions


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
    dataset = Dataset(write_dataset(opened, TaskInput.of(surveyed), chosen, target, tolerance, progress=progress))
    if progress:
        print(f"Converted in {time.monotonic() - started:,.1f} s with the {chosen.name} engine\n{dataset}", flush=True)
    return dataset
