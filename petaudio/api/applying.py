"""The public functions `apply` and `feature_statistics`."""

import warnings
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from petaudio.api.dataset import Dataset
from petaudio.api.resolve_input import find_stored, open_for_loading, refuse_sampled
from petaudio.base.arrow import to_pandas
from petaudio.base.checks import require_int, suggest
from petaudio.base.tolerance import Tolerance
from petaudio.conversion.applying.applier import EXECUTOR_ROW_BYTES
from petaudio.conversion.applying.job import Applying, make_applier
from petaudio.conversion.engines import choose_engine
from petaudio.conversion.statistics import FeatureStatistics, measure_features
from petaudio.errors import OptionError, PetaudioWarning
from petaudio.sources.opening import as_table, is_spark_frame
from petaudio.storage.files import Storage
from petaudio.storage.urls import PathLike
from petaudio.transforms.audio_options import AudioOptions
from petaudio.transforms.spec import require_spec


def apply(
    table: Any,
    transform_spec: Any,
    *,
    on_error: str = "raise",
    seed: int = 0,
    engine: str = "auto",
    segments: Mapping[str, str] | Literal[False] | None = None,
    audio_root: PathLike | None = None,
    audio_column: str | Literal[False] | None = None,
    path_map: Mapping[str, PathLike] | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Any:
    """Run a spec over the rows of a dataset or a table, and return a table with the fields that a batch would have.

    Use it to measure clips, to run a model or to store features. The values are those that a loader gives. On Spark
    the result is lazy, and the work is done on the executors, which need no torch. Spark repeats that work for each
    action, and `petaudio.convert` and `Dataset.update` each take one.

    The result for a dataset has `row_index`, so `dataset.update(result, on="row_index")` writes the new fields back.
    It also has `petaudio_row_key`, by which `update` refuses numbers that have since gone to other rows.
    A split's rows have their numbers in the whole dataset. Stored audio is read in place, and is in the result only
    if the spec's `keep` names `audio_encoded`. A `timed` column that your function writes is given in seconds of the
    recording. The others are left out, since loading trims them to the clip, and an update would store that.

    A table's rows are cut into the segments that `petaudio.convert` would make of them, and then have the columns
    that it would add. On Spark, the first 64 rows settle the bounds and their unit.

    To learn the fields' types, the first 64 rows are collected to the driver, and your functions are run on some of
    them there. Declare a field whose type varies from row to row, with `Map(..., writes=...)`.

    On an executor, a row fails if built-in steps would take over 192 MiB for it, or if its length is unknown and it
    decodes to over 25 million samples; cut such recordings into windows first. Spark before 4.0 hands Python up to
    10,000 rows at once, so keep the partitions of embedded audio small, as `Dataset.to_spark` does.

    Args:
        table: A dataset or a split of one, a Spark DataFrame, a pandas DataFrame or an Arrow table.
        transform_spec: A spec from `petaudio.make_transform_spec`, or a `TransformSpec`.
        on_error: "raise" stops at a row that fails, and names it. "skip" leaves it out with a warning. On Spark that
            goes to the executor's log, so compare the counts of rows. Default: "raise".
        seed: The seed of random steps. They draw as in the first epoch of a loader with this seed; of a Spark
            DataFrame, only the rows of the first partition do. Default: 0.
        engine: For a dataset, "spark" gives a Spark DataFrame, and "local" works in this process and gives a pandas
            one. "auto" is Spark if a session is active. A table gives one of its own kind. Default: "auto".
        segments: The columns that bound each row's part of its recording, or False to take each file whole, as for
            `petaudio.convert`. Default: inferred.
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
        >>> measured = petaudio.apply(dataset, measure, engine="local")
        >>> len(measured.query("silent_share < 0.9 and clipped_share < 0.001"))
        16

        Write the measurements into a dataset:

        >>> corpus = petaudio.convert("speech/manifest.json", "out/corpus", progress=False)
        >>> corpus = corpus.update(petaudio.apply(corpus, measure), on="row_index")
        >>> corpus[0]["clipped_share"]
        0.0
    """
    require_spec(transform_spec)
    require_int("seed", seed, 0)
    refuse_sampled(table)
    skips = Tolerance(on_error, None).on_error == "skip"
    audio = AudioOptions.of(audio_root, audio_column, path_map, segments)
    job = Applying(transform_spec, seed, skips, audio, Storage(storage_options))
    if isinstance(table, Dataset):
        return job.to_dataset(find_stored(table, job.storage), choose_engine(engine, table))
    if engine != "auto":
        raise OptionError("engine is for a dataset, since a table is worked on where it is; leave it out")
    if is_spark_frame(table):
        return job.to_frame(table)
    rows = as_table(table)
    if rows is None:
        raise OptionError(
            f"table={table!r:.80} is neither a dataset nor a Spark, pandas or Arrow table. "
            "Files become a dataset through petaudio.convert or petaudio.open_dataset"
        )
    result = job.to_table(rows)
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
    applier = make_applier(transform_spec, inputs, 0, EXECUTOR_ROW_BYTES if chosen.name == "spark" else np.inf)
    if field not in (outputs := applier.transform.outputs) and not applier.transform.calls_user_code:
        raise OptionError(f"field={field!r} is not among the spec's; {suggest(field, outputs)}")
    statistics, message = measure_features(stored, applier, field, chosen, skips=on_error == "skip")
    if message:
        warnings.warn(message, PetaudioWarning, stacklevel=2)
    return statistics
