"""The public functions `plan_row_groups` and `convert`."""

import dataclasses
import time
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from petaudio.api.dataset import Dataset
from petaudio.base.checks import require_flag, require_int
from petaudio.base.messages import announce
from petaudio.base.tolerance import Tolerance
from petaudio.base.units import parse_bytes
from petaudio.clips.recordings import AudioForm
from petaudio.conversion.appending import as_before, fitted_schema
from petaudio.conversion.engines import choose_engine
from petaudio.conversion.job import Output, write_dataset
from petaudio.conversion.run import check_output
from petaudio.conversion.task import TaskInput
from petaudio.dataset.stored import Stored
from petaudio.errors import OptionError, PetaudioWarning
from petaudio.sizing.plan import ReaderOptions, RowGroupPlan, make_plan, recorded_rule
from petaudio.sizing.row_size import fit_row_size
from petaudio.sizing.survey import survey
from petaudio.sources.given import Reading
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
    audio_column: str | Sequence[str] | Literal[False] | None = None,
    path_map: Mapping[str, PathLike] | None = None,
    engine: str = "auto",
    embed_audio: bool = False,
    transcode: Mapping[str, Any] | None = None,
    windows: Mapping[str, Any] | None = None,
    segments: Mapping[str, str] | Literal[False] | None = None,
    column_names: Sequence[str] | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> RowGroupPlan:
    """Run the transform on a sample of `source`, and work out how many rows a Parquet row group may hold.

    `source` is a path, a glob or brace pattern, a list of them, or a Spark, pandas or Arrow table.
    `memory_budget`, `workers_count` and `batch_size` describe the future `reader`: "petastorm" or "petaudio".
    Relative audio names start from `audio_root`, by default the source's folder. `audio_column` names the column
    that holds them, if it cannot be inferred, or lists several; False means that there is no audio.
    For a tarred manifest, `audio_root` may be its tar files.
    `path_map` replaces the start of audio paths, as in {"/old": "/new"}.
    `storage_options` configure an object store, with fsspec's names. With `embed_audio`, `transcode` or `windows`,
    the rows are measured as `convert` would store them, and the plan predicts the size of all embedded audio.
    `segments` and `column_names` are as for `convert`.
    """
    options = ReaderOptions(parse_bytes(memory_budget), workers_count, batch_size, reader)
    audio, form = (
        AudioOptions.of(audio_root, audio_column, path_map, segments),
        AudioForm.of(embed_audio, transcode, windows),
    )
    chosen, storage = choose_engine(engine, source), Storage(storage_options)
    with chosen.doing("sampling the source"):
        opened = open_source(
            source,
            storage,
            Reading.of(chosen, None, column_names, segments, audio.column),
            on_spark=chosen.name == "spark",
        )
        surveyed = survey(opened, transform_spec, audio, storage, form)
    before, after = surveyed.predict_audio_bytes(opened.rows)
    size = dataclasses.replace(fit_row_size(surveyed), source_bytes=before, embedded_bytes=after)
    return make_plan(size, options, surveyed.understood)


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
    audio_column: str | Sequence[str] | Literal[False] | None = None,
    path_map: Mapping[str, PathLike] | None = None,
    engine: str = "auto",
    embed_audio: bool = False,
    transcode: Mapping[str, Any] | None = None,
    windows: Mapping[str, Any] | None = None,
    segments: Mapping[str, str] | Literal[False] | None = None,
    column_names: Sequence[str] | None = None,
    shuffle: bool | None = None,
    seed: int = 0,
    limit: int | None = None,
    on_error: str = "skip",
    max_error_rate: float | None = 0.02,
    overwrite: bool = False,
    append: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    progress: bool = True,
) -> Dataset:
    """Write `source` to the folder `output` as Parquet, in row groups sized for `transform_spec`.

    Args:
        source: A path, a glob or brace pattern, a dataset, a list of those, or a Spark, pandas or Arrow table.
        output: The dataset's folder, on a disk or in an object store.
        transform_spec: The spec that training will use. It is measured, and not stored. Default: None.
        memory_budget, workers_count, batch_size, reader: The future reader, as for `plan_row_groups`.
        plan, rows_per_group: A plan, or a number of rows, to use in place of measuring. Default: None.
        audio_root, audio_column, path_map: Where the audio is, as for `plan_row_groups`.
        engine: "spark", "local", or "auto": Spark for a Spark DataFrame or an active session. Default: "auto".
        embed_audio: Whether to store each row's audio in the Parquet files. Default: False.
        transcode: A dict of `sample_rate` in Hz (default: each clip's own), `channels` ("keep", "mean" or a number;
            default "keep") and `format` ("wav", "flac" or "opus"; default "wav"). The audio is embedded in that form.
        windows: A dict of `seconds`, `hop_seconds` (default: `seconds`) and `min_seconds` (default: 0). Each window of
            a recording becomes a row, which says where it starts in `window_start_seconds`.
        segments: A dict of the columns `start` and `end` (or `duration`) that bound each row's part of its recording,
            and their `unit`: "seconds", "ms" or "samples". False takes each file whole. Default: inferred.
        column_names: The names of the columns of a list that has no header. Default: inferred.
        shuffle, seed: Whether to store the rows in an order set by `seed`. Default: if embedding or transcoding, 0.
        limit: Convert only that many of the first rows, as a trial. Default: all.
        on_error, max_error_rate: A bad row goes to the rejects, up to that share of the rows (None for no limit); or
            with "raise" it stops the conversion, which then commits nothing. Default: "skip", 0.02.
        overwrite: Whether to replace a dataset that is in `output`. Default: False.
        append: Whether to add the rows to a dataset that is in `output`, as its next version. They are embedded,
            transcoded, cut and grouped as its last rows were, unless the options say otherwise. Default: False.
        storage_options: An object store's settings, with fsspec's names. Default: None.
        progress: Whether to show a bar and a summary. Messages also go to the logger "petaudio". Default: True.

    Returns:
        The dataset. A conversion that was interrupted keeps what it had finished when it is run again.
    """
    started = time.monotonic()
    options = ReaderOptions(parse_bytes(memory_budget), workers_count, batch_size, reader)
    audio, tolerance = (
        AudioOptions.of(audio_root, audio_column, path_map, segments),
        Tolerance(on_error, max_error_rate),
    )
    form = AudioForm.of(embed_audio, transcode, windows)
    for name, flag in (("overwrite", overwrite), ("append", append), ("shuffle", shuffle is not None and shuffle)):
        require_flag(name, flag)
    if append and overwrite:
        raise OptionError("append adds to a dataset, and overwrite replaces it; pass only one of them")
    require_int("seed", seed, 0)
    if limit is not None:
        require_int("limit", limit)
    if plan is not None and (rows_per_group is not None or not isinstance(plan, RowGroupPlan)):
        raise OptionError("give either plan, from petaudio.plan_row_groups, or rows_per_group")
    if rows_per_group is not None:
        require_int("rows_per_group", rows_per_group)
    url, storage = urls.normalize(output), Storage(storage_options)
    before = check_output(url, storage, overwrite=overwrite, append=append)
    if base := Stored(url, before, storage) if before else None:
        audio, form = as_before(base, audio, form, {"transcode": transcode, "windows": windows})
    chosen = choose_engine(engine, source)
    with chosen.doing("sampling the source"):
        opened = open_source(
            source,
            storage,
            Reading.of(chosen, limit, column_names, audio.segments, audio.column),
            on_spark=chosen.name == "spark",
        )
        surveyed = survey(opened, transform_spec, audio, storage, form)
    task_input = TaskInput.of(surveyed)
    if base:
        task_input = dataclasses.replace(task_input, schema=fitted_schema(base, surveyed.sample))
    if rows_per_group is not None:
        record = {"rows_per_group": int(rows_per_group)}
    elif base and base.rows and base.index.plan and plan is None and transform_spec is None:
        record = base.index.plan
    else:
        record = (plan or make_plan(fit_row_size(surveyed), options, surveyed.understood)).to_dict()
    target = Output(
        url,
        storage,
        recorded_rule(record),
        record,
        overwrite,
        compression="none" if surveyed.preparation.form.embed else "snappy",  # Audio gains little, and reads slower.
        shuffle_seed=seed if (form.embed if shuffle is None else shuffle) else None,
        resumable=True,
        append=append,
        base=base,
    )
    dataset = Dataset(write_dataset(opened, task_input, chosen, target, tolerance, progress=progress))
    if not len(dataset):
        warnings.warn(f"the source gave no rows, so the dataset {url} is empty", PetaudioWarning, stacklevel=2)
    done = f"Appended {len(dataset) - base.rows:,} rows" if base else "Converted"
    announce(f"{done} in {time.monotonic() - started:,.1f} s with the {chosen.name} engine\n{dataset}", shown=progress)
    return dataset
