"""The public function `plan_row_groups`."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from petaudio.api.resolve_input import refuse_sampled
from petaudio.base.units import parse_bytes
from petaudio.clips.recordings import AudioForm
from petaudio.conversion.cached import default_cache_dir
from petaudio.conversion.engines import choose_engine
from petaudio.conversion.planning.plan import ReaderOptions, RowGroupPlan, make_plan
from petaudio.conversion.planning.row_size import fit_row_size
from petaudio.conversion.planning.survey import survey
from petaudio.sources.given import Reading
from petaudio.sources.meaning import Meaning
from petaudio.sources.opening import open_source
from petaudio.sources.unpacker import Unpacker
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
    text_column: str | Literal[False] | None = None,
    channel_column: str | Literal[False] | None = None,
    path_pattern: str | None = None,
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
        text_column: The column of transcripts, or False, as for `petaudio.convert`. Default: inferred.
        channel_column: The column of each row's channel, or False, as for `petaudio.convert`. Default: inferred.
        path_pattern: A pattern that makes columns of each file's path, as for `petaudio.convert`. Default: None.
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
    meaning = Meaning(text_column, channel_column, path_pattern)
    chosen, storage = choose_engine(engine, source), Storage(storage_options)
    with chosen.doing("sampling the source"), Unpacker(default_cache_dir()) as unpacker:
        reading = Reading.of(chosen, None, column_names, audio.segments, audio.column, meaning)
        reading = dataclasses.replace(reading, unpacker=unpacker)
        opened = open_source(source, storage, reading, on_spark=chosen.name == "spark")
        surveyed = survey(opened, transform_spec, audio, storage, form)
        before, after = surveyed.predict_audio_bytes(opened.rows)
        size = dataclasses.replace(fit_row_size(surveyed), source_bytes=before, embedded_bytes=after)
    return make_plan(size, options, surveyed.understood)
