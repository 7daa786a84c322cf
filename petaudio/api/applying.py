"""The public functions `apply` and `feature_statistics`."""

import dataclasses
import os
import warnings
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from petaudio.api.resolve_input import open_for_loading, refuse_uncut
from petaudio.base.arrow import to_pandas
from petaudio.base.checks import require_int, suggest
from petaudio.base.tolerance import Tolerance
from petaudio.conversion.applying.applier import EXECUTOR_ROW_BYTES, Applier
from petaudio.conversion.applying.extras import Extras
from petaudio.conversion.engines import choose_engine
from petaudio.conversion.statistics import FeatureStatistics, measure_features
from petaudio.errors import OptionError, PetaudioWarning, TransformError
from petaudio.sources.opening import as_table, is_spark_frame
from petaudio.sources.tables.memory import TableSource
from petaudio.storage.files import Storage
from petaudio.storage.urls import PathLike
from petaudio.transforms.audio_options import AudioOptions
from petaudio.transforms.binding import audio_loader, bind, require_spec
from petaudio.transforms.fields import Inputs, list_columns

_SAMPLE_ROWS = 64


def apply(
    table: Any,
    transform_spec: Any,
    *,
    on_error: str = "raise",
    seed: int = 0,
    audio_root: PathLike | None = None,
    audio_column: str | Literal[False] | None = None,
    path_map: Mapping[str, PathLike] | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Any:
    """Run a spec over a table's rows, and return a table of the same kind with the fields that a batch would have.

    Use it to measure clips or to store features. The values are those that a loader gives. On Spark the result is
    lazy, and the work is done on the executors, which need no torch. Spark repeats that work for each action, and
    `petaudio.convert` takes several, so `persist()` the result of a slow spec first.

    To learn the fields' types, the first 64 rows are collected to the driver, and your functions are run on some of
    them there. Declare a field whose type varies from row to row, with `Map(..., writes=...)`.

    On an executor, a row fails if built-in steps would take over 192 MiB for it, or if its length is unknown and it
    decodes to over 25 million samples; cut such recordings into windows first. Spark before 4.0 hands Python up to
    10,000 rows at once, so keep the partitions of embedded audio small, as `Dataset.to_spark` does.

    Args:
        table: A Spark DataFrame, a pandas DataFrame or an Arrow table, such as `Dataset.to_spark` gives.
        transform_spec: A spec from `petaudio.make_transform_spec`, or a `TransformSpec`.
        on_error: "raise" stops at a row that fails, and names it. "skip" leaves it out with a warning. On Spark that
            goes to the executor's log, so compare the counts of rows. Default: "raise".
        seed: The seed of random steps. They draw as in the first epoch of a loader with this seed; on Spark, only those
            of the first partition do. Default: 0.
        audio_root: The folder that relative audio names start from. Default: as the table's `audio_uri` column says,
            or without one the working directory.
        audio_column: The column that names or holds the audio. Default: `audio_uri`, or without one inferred.
        path_map: Replacements for the start of audio paths, such as `{"/old/wavs": "/data/wavs"}`. Default: None.
        storage_options: An object store's settings, as for `petaudio.convert`. Default: None.

    Returns:
        The rows in order, with nothing padded. An array keeps its shape, as lists of lists, or in pandas as a numpy
        array. A pandas table keeps an unnamed index unless rows are left out, and a named one becomes a column.
        Rows with audio always keep `audio_recording_id`, by which `Dataset.split` holds a recording together. A
        waveform that comes out beside its row's audio column gets its rate in `<field>_sample_rate`, and
        `petaudio.convert` then stores it as the row's audio. The rate is null where a function of yours has changed
        the waveform's length, unless the function returns that field too.

    Examples:
        Measure each clip, and keep those that are neither silent nor clipped:

        >>> measure = petaudio.make_transform_spec([steps.LoadAudio(), steps.Measure()], removed_fields=["audio"])
        >>> measured = petaudio.apply(dataset.to_pandas(), measure)
        >>> len(measured.query("silent_share < 0.9 and clipped_share < 0.001"))
        16
    """
    require_spec(transform_spec)
    require_int("seed", seed, 0)
    skips, audio = Tolerance(on_error, None).on_error == "skip", AudioOptions.of(audio_root, audio_column, path_map)

    def bound(sample: pa.Table, most_row_bytes: float = np.inf) -> Applier:
        loader = audio_loader(transform_spec)
        column = audio.choose_column(transform_spec, sample) if loader else None
        inputs = Inputs(sample.column_names, column, audio.root, os.getcwd(), Storage(storage_options), audio.path_map)
        inputs = dataclasses.replace(inputs, lists=list_columns(sample.schema))
        refuse_uncut(sample.slice(0, _SAMPLE_ROWS), transform_spec, inputs)
        applier = _applier(transform_spec, inputs, seed, most_row_bytes)
        return dataclasses.replace(applier, extras=Extras.of(transform_spec, sample.schema, column))

    if is_spark_frame(table):
        from petaudio.conversion.applying.spark import apply_to_frame
        from petaudio.sources.tables.dataframe import DataFrameSource

        applier = bound(sample := DataFrameSource(table).head(_SAMPLE_ROWS), EXECUTOR_ROW_BYTES)
        schema, read = applier.output_schema(sample), sample.select(applier.columns).schema
        return apply_to_frame(table, read, applier, schema, skips=skips)
    if (rows := as_table(table)) is None:
        raise OptionError(
            f"table={table!r:.80} is not a Spark, pandas or Arrow table; of a dataset, pass to_spark() or to_pandas(). "
            "Files become a dataset through petaudio.convert or petaudio.open_dataset"
        )
    applier, left_out = bound(rows := rows.cast(TableSource(rows).schema)), list[str]()

    def on_failure(message: str, error: Exception) -> None:
        if not skips:
            raise TransformError(f"{message}. on_error='skip' would leave such rows out") from error
        left_out.append(message)

    schema = applier.output_schema(rows)
    made = applier.tables(rows, np.arange(rows.num_rows), schema, on_failure)
    result = pa.concat_tables([schema.empty_table(), *made])
    if left_out:
        warnings.warn(
            f"{len(left_out):,} row(s) were left out. The first: {left_out[0]}", PetaudioWarning, stacklevel=2
        )
    if isinstance(table, pa.Table | pa.RecordBatch):
        return result
    keeps_index = len(result) == len(table) and not any(table.index.names)
    return to_pandas(result).set_axis(table.index) if keeps_index else to_pandas(result)


def feature_statistics(
    dataset: Any,
    transform_spec: Any,
    field: str,
    *,
    engine: str = "auto",
    on_error: str = "raise",
    audio_root: PathLike | None = None,
    path_map: Mapping[str, PathLike] | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> FeatureStatistics:
    """Find the mean and the standard deviation of each band of a feature, over all frames of a dataset.

    Give the result to `petaudio.steps.Normalize`. Padding is not counted.

    Args:
        dataset: A dataset, a split of one, its path or URL, plain Parquet, or any source that `petaudio.convert` takes.
        transform_spec: The spec that makes the feature, or None if the feature is a stored column.
        field: The feature's name. Time is its last axis, unless `KaldiFbank` made it or the spec has
            `Pad(field, axis=0)`, which say that time is first.
        engine: "spark"; "local", for threads in this process; or "auto", which is Spark if a session is active.
            Default: "auto".
        on_error: "raise" stops at a row that fails. "skip" leaves it out with a warning. Default: "raise".
        audio_root: The folder that the audio is in, for plain Parquet or if it has moved. Default: as the dataset says.
        path_map: Replacements for the start of audio paths, such as `{"/old/wavs": "/data/wavs"}`. Default: None.
        storage_options: An object store's settings, as for `petaudio.convert`. Default: None.

    Returns:
        The named tuple `(mean, std)` of float32 arrays. For a field of [80, frames], each has the shape [80].

    Examples:
        >>> features = [steps.LoadAudio(), steps.Resample(16000), steps.KaldiFbank(n_mels=80)]
        >>> mean, std = petaudio.feature_statistics(dataset, petaudio.make_transform_spec(features), "fbank")
        >>> mean.shape, std.shape
        ((80,), (80,))
        >>> spec = petaudio.make_transform_spec([*features, steps.Normalize("fbank", mean=mean, std=std)])
    """
    tolerance, chosen = Tolerance(on_error, None), choose_engine(engine, dataset)
    given = {"audio_root": audio_root, "path_map": path_map, "storage_options": storage_options, "tolerance": tolerance}
    stored, inputs = open_for_loading(dataset, transform_spec, given)
    applier = _applier(transform_spec, inputs, 0, EXECUTOR_ROW_BYTES if chosen.name == "spark" else np.inf)
    if field not in (outputs := applier.transform.outputs) and not applier.transform.calls_user_code:
        raise OptionError(f"field={field!r} is not among the spec's; {suggest(field, outputs)}")
    statistics, message = measure_features(stored, applier, field, chosen, skips=on_error == "skip")
    if message:
        warnings.warn(message, PetaudioWarning, stacklevel=2)
    return statistics


def _applier(spec: Any, inputs: Inputs, seed: int, most_row_bytes: float) -> Applier:
    if most_row_bytes < np.inf:  # A clip of unknown length is held twice as it is decoded.
        inputs = dataclasses.replace(inputs, most_samples=int(most_row_bytes // 8))
    return Applier(bind(spec, inputs), seed, audio_loader(spec) is not None, most_row_bytes)
