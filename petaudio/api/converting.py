"""The public functions `plan_row_groups` and `convert`."""

import dataclasses
import time
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from petaudio.api.dataset import Dataset
from petaudio.api.resolve_input import refuse_sampled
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
from petaudio.dataset.dataset import stored_of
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
    """Work out how many rows a Parquet row group may hold, from the size of a row after the transform.

    A reader such as Petastorm transforms a whole row group at once, so a group must be sized by what its rows become.
    This probes the audio of about 128 rows from all over the source, and of the row that declares the longest
    `duration`. It runs the transform on up to 16 of them, the longest included, and writes nothing. Only memory that
    numpy allocates is seen. `petaudio.convert` makes the same plan by itself; call this to see the arithmetic, or to
    write the files with Spark's own writer.

    Args:
        source: The rows, in any form that `petaudio.convert` takes.
        transform_spec: The spec that training will use, from `petaudio.make_transform_spec`, or a `TransformSpec`.
            Default: None, which measures the rows as they are stored.
        memory_budget: The memory that the reader will have, in bytes or as text. "1GiB" and "1g" count in 1024s, and
            "1GB" in 1000s. Default: "1GiB".
        workers_count: The number of workers that Petastorm will have. Default: 4.
        batch_size: The number of rows in Petastorm's batches. Default: 64.
        reader: The reader to plan for. A group is at most about 4 MiB as stored with either, since larger ones shuffle
            less well. Default: "petastorm".

            - "petastorm": 90% of the budget, less 4 batches and the workers' scratch memory, is shared by 5 groups for
              each worker and 3 more. If even one row to a group does not fit, the plan is for "petaudio", with a
              warning.
            - "petaudio": one transformed group may take the whole budget. petaudio's loader is safe at any group size,
              and larger groups suit large datasets.
        audio_root: The folder that relative audio names start from, or a tarred manifest's tar files. Default: the
            folder of the file that the row is in; for a table in memory, the working directory.
        audio_column: The column that names or holds the audio, a list of such columns, or False if there is no audio.
            Default: inferred.
        path_map: Replacements for the start of audio paths, such as `{"/old/wavs": "/data/wavs"}`. Default: None.
        engine: What reads the source: "spark", "local" or "auto", as for `petaudio.convert`. Default: "auto".
        embed_audio: Whether to measure the rows with their audio embedded. The plan then also predicts the size of all
            the stored audio. Default: False.
        transcode: The form to store audio in, as for `petaudio.convert`. The plan then predicts the size of all the
            audio before and after. Default: None.
        windows: The windows to cut recordings into, as for `petaudio.convert`. Default: None.
        segments: The columns that bound each row's part of its recording, as for `petaudio.convert`. Default: inferred.
        column_names: The names of the columns of a list that has no header. Default: inferred.
        storage_options: An object store's settings, as for `petaudio.convert`. Default: None.

    Returns:
        The plan. Print it to see the arithmetic, or give it to `petaudio.convert` as `plan`.

    Examples:
        >>> spec = petaudio.make_transform_spec("nsynth")
        >>> petaudio.plan_row_groups("nsynth/examples.json", spec, memory_budget="1GiB")
        <petaudio.RowGroupPlan: 9 rows of 1.96 MiB for petastorm>
    """
    refuse_sampled(source)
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
    """Write a corpus to a folder as a Parquet dataset, in row groups sized for the transform that training will use.

    Every column is kept. Each row's audio is found and probed, and the columns `audio_uri`, `audio_rate_hz`,
    `audio_channels` and `audio_frames` are added. A row that cannot be used goes to `Dataset.rejects()` with the
    reason. The summary says how the source was understood; read it before you train.

    The dataset appears all at once, when the conversion commits. If a conversion is interrupted, run it again: it
    keeps the parts that it had finished.

    Args:
        source: The rows. It may be a manifest, a table, a corpus's folder, tar shards or Parquet, given as a path or
            URL, a glob, a pattern such as "s-{000..127}.tar", or a list of those. It may also be a dataset, a split of
            one, a list of datasets, or a Spark, pandas or Arrow table.
        output: The dataset's folder, on a disk or in an object store.
        transform_spec: The spec that training will use, from `petaudio.make_transform_spec`, or a `TransformSpec`. It
            is run on a few rows to size the groups, and neither it nor its output is stored. Default: None, which sizes
            the groups by the rows as they are stored.
        memory_budget: The memory that the dataset's reader will have, in bytes or as text. "1GiB" and "1g" count in
            1024s, and "1GB" in 1000s. It does not limit the conversion itself. Default: "1GiB".
        workers_count: The number of workers that Petastorm will read with. Default: 4.
        batch_size: The number of rows in Petastorm's batches. Default: 64.
        reader: The reader to size the groups for: "petastorm", which suits both readers, or "petaudio", which allows
            fewer and larger groups. `petaudio.plan_row_groups` has the arithmetic. Default: "petastorm".
        plan: A plan from `petaudio.plan_row_groups`, to use in place of measuring. Default: None.
        rows_per_group: The number of rows in a group, to use in place of measuring. A group still ends once it holds
            32 MiB as stored. Default: None.
        audio_root: The folder that relative audio names start from, or a tarred manifest's tar files. Default: the
            folder of the file that the row is in; for a table in memory, the working directory.
        audio_column: The column that names or holds the audio, or False to convert the metadata alone. Give a list,
            such as `["noisy", "clean"]`, if a row has several recordings. Default: inferred.
        path_map: Replacements for the start of audio paths, such as `{"/old/wavs": "/data/wavs"}`. Default: None.
        engine: "spark"; "local", for threads in this process; or "auto", which is Spark if the source is a Spark
            DataFrame or a session is active. Both give the same rows in the same order. "local" collects a Spark
            DataFrame to the driver. Default: "auto".
        embed_audio: Whether to store each row's audio in the Parquet files, so that many small files become a few large
            ones. A whole file keeps its encoded bytes, and a segment or a window is stored as WAV. Default: False.
        transcode: The form to embed the audio in, so that training need not decode and resample it in every epoch.
            Samples beyond full scale are clipped, and the summary counts them. Default: None. It is a dict of:

            - `sample_rate`: the rate in Hz. Opus needs 8000, 12000, 16000, 24000 or 48000. Default: each clip's own.
            - `channels`: "keep", "mean", or the number of the channel to take, from 0. Default: "keep".
            - `format`: 16-bit "wav" is the fastest to load, "flac" holds the same samples in about half the size, and
              "opus" is far smaller, lossy and slow to decode. Default: "wav".
        windows: The windows to cut each recording or segment into. Each becomes a row, with the source's columns and
            `window_start_seconds`. Unless it is embedded, it only points into its file, which is slow to seek in if
            that is MP3. It takes one audio column only. Default: None. It is a dict of:

            - `seconds`: the length of a window. It must be given.
            - `hop_seconds`: the time from one window's start to the next one's. Default: `seconds`.
            - `min_seconds`: the last window may be short, and is left out if it is shorter than this. Default: 0.
        segments: The columns that bound each row's part of its recording, or False to take each file whole.
            Default: inferred. It is a dict of the following, or of `unit` alone:

            - `start`: the column with the segment's start.
            - `end` or `duration`: the column with its end, or with its length.
            - `unit`: "seconds", "ms" or "samples".
        column_names: The names of the columns of a list that has no header, such as `["path", "speaker", "text"]`.
            Default: inferred.
        shuffle: Whether to store the rows in a random order. The folder then holds them twice until the commit.
            Default: True if the audio is embedded, since a loader can mix only a few such groups at a time.
        seed: The seed of that order. Default: 0.
        limit: The number of rows to convert from the start of the source, as a trial. Default: all.
        on_error: "skip" puts a bad row in the rejects. "raise" stops at the first one, and commits nothing.
            Default: "skip".
        max_error_rate: The share of the rows that may be bad, from 0 to 1, or None for no limit. Past it, the
            conversion stops and commits nothing. Three bad rows are always allowed, unless it is 0 or no row is good.
            Default: 0.02.
        overwrite: Whether to replace a dataset that is in `output`, with all of its versions. Default: False.
        append: Whether to add the rows to the dataset in `output`, as its next version, or to start one if there is
            none. Default: False.

            - The rows are embedded, transcoded, cut and grouped as the last ones were, unless you say otherwise. Audio
              cannot be embedded in a dataset that only names its files.
            - They need every column of the first version. A column that an append added is null in the rows that lack
              it.
            - Numbers are cast to the dataset's type if no value changes, but never from float64 to float32. Any other
              difference of type is refused, unless all the values are null. So are stored features with another number
              of bands; where the axis that differs might be time, there is a warning instead.
            - Appending the same rows and audio files again only gives a warning. Rows are not compared one by one, so a
              source that overlaps an earlier one repeats those rows.
        storage_options: An object store's settings, with fsspec's names. They are never stored or printed.
            Default: None, which leaves them to the environment, such as AWS's variables and profiles.

            - For S3: `key`, `secret`, `token`, `anon`, `endpoint_url` and `region_name`. With s3fs installed, its other
              options work too, such as `profile`, `requester_pays` and `verify`.
            - For another store: those of its fsspec package, such as `headers` for HTTP.
            - `timeout_seconds`: how long S3 or HTTP may take to connect, or stall in an answer. Default: 30.
            - `attempts`: how often a request is tried through server errors, time-outs and cut connections. A missing
              or forbidden file is not tried again. Default: 5.
        progress: Whether to show a progress bar and print the summary. If the logger "petaudio" is set to show INFO,
            the summary goes there instead. Default: True.

    Returns:
        The dataset that was written.

    Examples:
        >>> spec = petaudio.make_transform_spec("asr")
        >>> train = petaudio.convert("speech/manifest.json", "out/train", spec, progress=False)
        >>> len(train), len(train.rejects())
        (16, 0)

        Cut the recordings into seconds, and store them at 8 kHz:

        >>> windows = petaudio.convert(
        ...     train.to_pandas(["audio_uri", "speaker"]).rename(columns={"audio_uri": "path"}),
        ...     "out/windows",
        ...     transcode={"sample_rate": 8000},
        ...     windows={"seconds": 1, "min_seconds": 1},
        ...     progress=False,
        ... )
        >>> len(windows), windows[0]["audio"].shape
        (22, (8000,))
    """
    started = time.monotonic()
    refuse_sampled(source)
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
    if plan is not None and not isinstance(plan, RowGroupPlan):
        raise OptionError(
            f"plan={plan!r:.60} is not a plan; give what petaudio.plan_row_groups returns, "
            "or pass a number of rows as rows_per_group"
        )
    if plan is not None and rows_per_group is not None:
        raise OptionError("plan and rows_per_group both set the size of a group; pass only one of them")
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
        rejected = stored_of(dataset).index.reject_parts
        remedy = "its rejects() say why each row was left out" if rejected else "check the source's path or query"
        message = f"the source gave no rows, so the dataset {url} is empty; {remedy}"
        warnings.warn(message, PetaudioWarning, stacklevel=2)
    done = f"Appended {len(dataset) - base.rows:,} rows" if base else "Converted"
    announce(f"{done} in {time.monotonic() - started:,.1f} s with the {chosen.name} engine\n{dataset}", shown=progress)
    return dataset
