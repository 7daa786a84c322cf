"""The public function `convert`."""

import contextlib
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
from petaudio.conversion.appending import as_before, keep_splits_apart, kept_timed
from petaudio.conversion.cached import default_cache_dir
from petaudio.conversion.engines import choose_engine
from petaudio.conversion.evaluated import evaluated_once
from petaudio.conversion.job import Output, write_dataset
from petaudio.conversion.planning.plan import ReaderOptions, RowGroupPlan, make_plan
from petaudio.conversion.planning.row_size import fit_row_size
from petaudio.conversion.planning.survey import survey, timed_in_windows
from petaudio.conversion.rewriting import is_own_source, rewritten_forms
from petaudio.conversion.rows import group_rule
from petaudio.conversion.run import check_output
from petaudio.conversion.task import TaskInput
from petaudio.dataset.columns import has_stored_audio
from petaudio.dataset.dataset import stored_of
from petaudio.dataset.stored import Stored, with_places
from petaudio.errors import OptionError, PetaudioWarning
from petaudio.sources.given import Reading
from petaudio.sources.meaning import Meaning, with_remembered
from petaudio.sources.opening import open_source
from petaudio.sources.tables.parquet import ParquetSource
from petaudio.sources.unpacker import Unpacker
from petaudio.storage import urls
from petaudio.storage.files import Storage
from petaudio.storage.urls import PathLike
from petaudio.transforms.audio_options import AudioOptions

# Threads that probe this many rows gain more from a kernel than importing numba costs. Spark's workers share no GIL.
_COMPILED_ROWS = 8192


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
    text_column: str | Literal[False] | None = None,
    channel_column: str | Literal[False] | None = None,
    path_pattern: str | None = None,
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
    reason. A source that can be read in more than one way is refused, with the option that settles it.

    The dataset appears all at once, when the conversion commits. If a conversion is interrupted, run it again: it
    keeps the parts that it had finished.

    Args:
        source: The rows. It may be a manifest, a table, a corpus's folder, tar shards or Parquet, given as a path or
            URL, a glob, a pattern such as "s-{000..127}.tar", or a list of those. It may also be a dataset, a split of
            one, a list of datasets, or a Spark, pandas or Arrow table. A Spark DataFrame is evaluated once, and its
            rows lie in `output` until the conversion ends.
        output: The dataset's folder, on a disk or in an object store.
        transform_spec: The spec that training will use, from `petaudio.make_transform_spec`, or a `TransformSpec`. It
            is run on a few rows to size the groups, and neither it nor its output is stored. With `windows`, each
            window keeps only the entries of the spec's `timed` columns that overlap it. Default: None, which sizes the
            groups by the rows as they are stored.
        memory_budget: The memory that the dataset's reader will have, in bytes or as text. "1GiB" and "1g" count in
            1024s, and "1GB" in 1000s. It does not limit the conversion itself. Default: "1GiB".
        workers_count: The number of workers that Petastorm will read with. Default: 4.
        batch_size: The number of rows in Petastorm's batches. Default: 64.
        reader: The reader to size the groups for: "petastorm", which suits both readers, or "petaudio", which allows
            fewer and larger groups. `petaudio.plan_row_groups` has the arithmetic. Default: "petastorm".
        plan: A plan from `petaudio.plan_row_groups`, to use in place of measuring. Default: None.
        rows_per_group: The number of rows in a group, to use in place of measuring. A measured group ends at 64 KiB as
            stored, so that a loader can mix many of them, and one of this size only at 32 MiB. Default: None.
        audio_root: The folder that relative audio names start from, or a tarred manifest's tar files. Default: the
            folder of the file that the row is in; for a table in memory, the working directory.
        audio_column: The column that names or holds the audio, or False to convert the metadata alone. Give a list,
            such as `["noisy", "clean"]`, if a row has several recordings. Default: inferred.
        path_map: Replacements for the start of audio paths, such as `{"/old/wavs": "/data/wavs"}`. Default: None.
        engine: "spark"; "local", for threads in this process; or "auto", which is Spark if the source is a Spark
            DataFrame or a session is active. Both give the same rows in the same order. "local" collects a Spark
            DataFrame to the driver. Default: "auto".
        embed_audio: Whether to store each row's audio in the dataset, so that many small files become a few large tar
            files. A whole file keeps its encoded bytes, and a segment or a window is stored as WAV. Default: False.
        transcode: The form to embed the audio in, so that training need not decode and resample it in every epoch.
            Samples beyond full scale are clipped, and the summary counts them. Default: None. It is a dict of:

            - `sample_rate`: the rate in Hz. Opus needs 8000, 12000, 16000, 24000 or 48000. Default: each clip's own.
            - `channels`: "keep", "mean", or the number of the channel to take, from 0. Default: "keep".
            - `format`: 16-bit "wav" is the fastest to load, "flac" holds the same samples in about half the size, and
              "opus" is far smaller, lossy and slow to decode. Default: "wav".
        windows: The windows to cut each recording or segment into. Each becomes a row, with the source's columns and
            `window_start_seconds`. A transcript and `duration` describe the whole recording, so they become
            `recording_text`, `recording_duration` and so on. Unless a window is embedded, it only points into its file,
            which is slow to seek in if that is MP3. Several audio columns are cut at the same times, and a row is
            rejected if their lengths differ by more than 0.01 s. Default: None. It is a dict of:

            - `seconds`: the length of a window, or with `cut` the most that it may be, up to 600. It must be given.
            - `hop_seconds`: the time from one window's start to the next one's. Default: `seconds`.
            - `min_seconds`: a window that is shorter than this is left out. Without `cut`, only the last can be.
              Default: 0.
            - `cut`: "silence" makes the windows pieces of speech, cut in pauses. A function `f(samples, rate)` finds
              the speech itself: it gets a few minutes of mono float32 at a time, and returns a list of `(start, end)`,
              or of dicts with those keys, in seconds of those samples. The first audio column decides, and a recording
              with no speech is a reject. Default: None, for fixed windows.
            - `silence_db`: the level below which "silence" takes audio to be silent, in dB of full scale.
              Default: a level that follows each recording's background.
            - `min_silence_seconds`: the length of a pause that always ends a piece. A shorter one does so only where
              the piece would be too long. Default: 1, or 0 with a function.
        segments: The columns that bound each row's part of its recording, or False to take each file whole.
            Default: inferred. It is a dict of the following, or of `unit` or `counted_from` alone:

            - `start`: the column with the segment's start.
            - `end` or `duration`: the column with its end, or with its length.
            - `unit`: "seconds", "ms" or "samples".
            - `counted_from`: for rows that were cut before, where new bounds count from: "clip" or "recording".
        column_names: The names of the columns of a list that has no header, such as `["path", "speaker", "text"]`.
            Default: inferred.
        text_column: The column of transcripts, or False if there are none. It is copied to `text`, which recipes read,
            and a column that they would take in its place gets `source_` before its name. Like `audio_column`,
            `channel_column` and the columns of `segments`, it may be a field such as "meta.text", which is then stored
            as the column `meta_text`. Default: the first that has a usual name, such as `text`.
        channel_column: The column that says which channel of its recording a row is, or False if rows have them all.
            It holds A or B, left or right, or numbers from 0. They count from 1 if none is 0 and one is the number of
            channels. That channel is embedded, as 16-bit WAV or as `transcode` says. Default: as the format says.
        path_pattern: A pattern for the end of each audio file's path, such as "{speaker}/{video}/{clip}.wav". Each name
            in braces becomes a column of text, and `*` passes over a part. Default: None, with which a folder's clips
            get columns from their subfolders.
        shuffle: Whether to store the rows in a random order. Whole audio files are copied once. Segments, windows and
            audio that the source holds in its rows are in the folder twice until the commit. Default: True if the audio
            is embedded, since a loader can then read many neighbours from an object store in one request.
        seed: The seed of that order. Default: 0.
        limit: The number of rows to convert from the start of the source, as a trial. Up to 128 rows of a Spark
            DataFrame are collected to the driver, so that its later partitions are not evaluated. Default: all.
        on_error: "skip" puts a bad row in the rejects. "raise" stops at the first one, and commits nothing.
            Default: "skip".
        max_error_rate: The share of the rows that may be bad, from 0 to 1, or None for no limit. Past it, the
            conversion stops and commits nothing. Three bad rows are always allowed, unless it is 0 or no row is good.
            Default: 0.02.
        overwrite: Whether to replace a dataset that is in `output`, with all of its versions. It fails if another
            commit comes first. If the new rows come from that dataset, it keeps its `transcode`, `windows` and row
            groups, and they must come from its newest version. Default: False.
        append: Whether to add the rows to the dataset in `output`, as its next version, or to start one if there is
            none. Default: False.

            - The rows are embedded, transcoded, cut and grouped as the last ones were, unless you say otherwise. Audio
              cannot be embedded in a dataset that only names its files.
            - They need every column of the first version. A column that an append added is null in the rows that lack
              it.
            - Numbers are cast to the dataset's type if no value changes, but never from float64 to float32. Any other
              difference of type is refused, unless all the values are null. So are stored features of another shape,
              unless the axis that differs follows the clips' lengths.
            - A row that the dataset has, with the same values and the same audio, is left out and counted, even if an
              update has changed it since. If every row is there, no version is added.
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
    form, given = AudioForm.of(embed_audio, transcode, windows), {"transcode": transcode, "windows": windows}
    _check_options(plan, rows_per_group, shuffle, seed, limit, overwrite=overwrite, append=append)
    meaning = told = Meaning(text_column, channel_column, path_pattern)
    url, storage = urls.normalize(output), Storage(storage_options)
    before = check_output(url, storage, overwrite=overwrite, append=append)
    base = with_places(Stored(url, before, storage), ()) if before else None
    if base and append:
        audio, form = as_before(base, audio, form, given)
        meaning = meaning.or_else(Meaning.remembered(base.index.source))
    chosen, shuffled = choose_engine(engine, source), form.embed if shuffle is None else shuffle
    with Unpacker(default_cache_dir()) as unpacker, contextlib.ExitStack() as stack:
        with chosen.doing("sampling the source"):
            reading = Reading.of(chosen, limit, column_names, audio.segments, audio.column, meaning)
            reading = dataclasses.replace(reading, allows_losses=max_error_rate is None, unpacker=unpacker)
            opened = open_source(source, storage, reading, on_spark=chosen.name == "spark")
            opened = stack.enter_context(evaluated_once(opened, chosen, url, storage))
            if base and append:
                keep_splits_apart(base, opened)
                if has_stored_audio(opened.schema.names):  # Such rows have had their options, and may be edited since.
                    opened.hints = dataclasses.replace(opened.hints, meaning=told)
            kept = base if append or (base and is_own_source(source, opened, base)) else None
            recorded = form
            if kept and not append and audio.column is not False:
                form, recorded = rewritten_forms(kept.index, opened.schema, form, given)
            timed = kept_timed(kept.index, timed_in_windows(transform_spec, form), append=append) if kept else None
            surveyed = survey(opened, transform_spec, audio, storage, form, timed=timed)
        earlier = kept or (opened.stored if isinstance(opened, ParquetSource) else None)
        if earlier:
            understood = with_remembered(surveyed.understood, earlier.index.source)
            surveyed = dataclasses.replace(surveyed, understood=understood)
        if rows_per_group is not None:
            record = {"rows_per_group": int(rows_per_group)}
        elif kept and kept.rows and kept.index.plan and plan is None and transform_spec is None:
            record = kept.index.plan
        else:
            record = (plan or make_plan(fit_row_size(surveyed), options, surveyed.understood)).to_dict()
        embeds = surveyed.preparation.form.embed
        target = Output(
            url,
            storage,
            group_rule(record, small=embeds or not shuffled),
            record,
            shuffle_seed=seed if shuffled else None,
            resumable=True,
            base=base,
            sample=surveyed.sample if append else None,
            form=recorded.to_dict(),
            optional=set(surveyed.sample.column_names) - set(kept.index.required) if kept and not append else (),
        )
        task_input = TaskInput.of(surveyed, compiled=chosen.name == "local" and opened.rows >= _COMPILED_ROWS)
        del surveyed  # Its sample may hold a large clip.
        dataset = Dataset(write_dataset(opened, task_input, chosen, target, tolerance, progress=progress))
    _warn_if_empty(dataset)
    done = f"Appended {len(dataset) - base.rows:,} rows" if base and append else "Converted"
    announce(f"{done} in {time.monotonic() - started:,.1f} s with the {chosen.name} engine\n{dataset}", shown=progress)
    return dataset


def _check_options(
    plan: Any, rows_per_group: Any, shuffle: Any, seed: Any, limit: Any, *, overwrite: Any, append: Any
) -> None:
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


def _warn_if_empty(dataset: Dataset) -> None:
    if not len(dataset):
        rejected = stored_of(dataset).index.reject_parts
        remedy = "its rejects() say why each row was left out" if rejected else "check the source's path or query"
        message = f"the source gave no rows, so the dataset {dataset.url} is empty; {remedy}"
        warnings.warn(message, PetaudioWarning, stacklevel=3)
