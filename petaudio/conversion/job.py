"""A conversion from a surveyed source to a committed dataset."""

import contextlib
import dataclasses
import functools
import warnings
from collections import Counter
from dataclasses import dataclass
from typing import Any

from petaudio.base.messages import announce
from petaudio.base.tolerance import Tolerance
from petaudio.base.units import MIB
from petaudio.conversion.appending import delivery_name
from petaudio.conversion.commit import commit_append, commit_whole
from petaudio.conversion.engines import Engine
from petaudio.conversion.result import EXAMPLES, TaskResult
from petaudio.conversion.run import Run
from petaudio.conversion.shapes import check_shapes, joined_ranges
from petaudio.conversion.shuffle import shuffled_splits
from petaudio.conversion.task import TaskInput, WriteTask
from petaudio.conversion.watch import watching
from petaudio.dataset import folder
from petaudio.dataset.histogram import Bin, merged
from petaudio.dataset.index import AudioSummary, Index
from petaudio.dataset.parquet.writer import GroupRule
from petaudio.dataset.rejects import WITHOUT_AUDIO
from petaudio.dataset.stored import Stored
from petaudio.errors import ConversionError, DatasetError, PetaudioWarning, StorageError
from petaudio.sources.base import Source
from petaudio.sources.preparation import Preparation
from petaudio.storage.files import Storage

# A task holds a whole group, and a count of rows that suits metadata would be gigabytes of audio or of features.
_MAX_GROUP_BYTES = 32 * MIB


@dataclass(frozen=True)
class Output:
    """The place and the options of the dataset to write. `plan` goes into the index, as a record.

    With a `shuffle_seed`, the rows are stored in random order. A `resumable` run keeps interrupted work. To
    `append` is to add to the `base`, if the folder has a dataset.
    """

    url: str
    storage: Storage
    rule: GroupRule
    plan: dict[str, Any] | None
    overwrite: bool = False
    compression: str = "snappy"
    shuffle_seed: int | None = None
    resumable: bool = False
    append: bool = False
    base: Stored | None = None


def write_dataset(
    source: Source, task_input: TaskInput, engine: Engine, output: Output, tolerance: Tolerance, *, progress: bool
) -> Stored:
    # Counting a DataFrame runs it once more, so that is done only where the count is of use.
    rows = source.rows if progress or tolerance.on_error == "skip" else 0
    if task_input.preparation.form.embed:
        stored_bytes = min(output.rule.stored_bytes, _MAX_GROUP_BYTES)
        output = dataclasses.replace(output, rule=dataclasses.replace(output.rule, stored_bytes=stored_bytes))
    parts = output.base.index.parts if output.base else []
    run = Run.begin(output.url, output.storage, committed={folder.run_of_part(part.name) for part in parts})
    task = WriteTask(
        run,
        task_input,
        output.rule,
        output.compression,
        tolerance.allowed(rows),
        staging=output.shuffle_seed is not None,
        resumable=output.resumable,
        appending=output.append,
        first_number=1 + folder.task_of_part(parts[-1].name) if parts else 0,
    )
    ended = False
    try:
        with watching(run, rows, task.allowed_rejects, progress=progress), engine.doing(f"converting to {output.url}"):
            workload = dataclasses.replace(task_input.workload, rows_per_group=output.rule.rows)
            results = written = source.process(task, workload, engine)
        ended = True
        _require_success(run, results, rows, tolerance)
        if output.base:
            check_shapes(output.base, joined_ranges(result.shapes for result in results), warn=True)
        if task.staging:
            ended = False
            written = _shuffle(results, task, engine, output, progress=progress)
            ended = True
            _require_success(run, written, rows, tolerance)
        index = _index(results, written, task, output)
        if output.append:
            stored = commit_append(run, index, output.base)
        else:
            stored = commit_whole(run, index, overwrite=output.overwrite)
    except BaseException as error:
        if ended and isinstance(error, ConversionError) and not run.has_written_index():
            run.abandon()
        else:
            run.interrupt()
        raise
    try:
        run.tidy() if run.has_written_index() else run.abandon()
    except StorageError as error:
        message = (
            f"the dataset is whole, but old files are left in {run.url} ({error}); "
            "give other readers dataset.file_urls in place of the folder, and Spark dataset.to_spark()"
        )
        warnings.warn(message, PetaudioWarning, stacklevel=3)
    if kept := sum(result.rows_read for result in results if result.kept):
        announce(f"Kept the work that an interrupted conversion did on {kept:,} rows", shown=progress)
    return stored


def _shuffle(
    results: list[TaskResult], first: WriteTask, engine: Engine, output: Output, *, progress: bool
) -> list[TaskResult]:
    task_input = dataclasses.replace(first.task_input, preparation=Preparation(None, as_it_is=True), sampled_url=None)
    task = dataclasses.replace(first, task_input=task_input, staging=False, appending=False)
    staged = [result.staged for result in results if result.staged]
    splits = shuffled_splits(staged, task_input.schema, output.storage, output.rule, output.shuffle_seed or 0)
    rows, numbered = sum(result.rows for result in results), 1 + max((each.number for each in results), default=0)
    with watching(task.run, rows, 0, progress=progress, doing="shuffling"), engine.doing(f"shuffling {output.url}"):
        return engine.run([functools.partial(task, *each) for each in enumerate(splits, numbered)])


def _require_success(run: Run, results: list[TaskResult], rows: int, tolerance: Tolerance) -> None:
    rejected, allowed = sum(result.rejected for result in results), tolerance.allowed(rows)
    examples = [reject for result in results for reject in result.examples][:EXAMPLES]
    mostly_missing = sum(result.missing_audio - result.source_rows for result in results) > 0
    hint = f". {WITHOUT_AUDIO}" * mostly_missing
    if rejected and tolerance.on_error == "raise":
        raise ConversionError(f"{examples[0]}. Nothing was committed; on_error='skip' would set such rows aside{hint}")
    if rejected > allowed:
        seen, url, kept = sum(result.rows_read for result in results), None, ""
        with contextlib.suppress(StorageError, DatasetError):
            url = run.keep_rejects([part for result in results for part in result.reject_parts])
            kept = f"\nAll {rejected:,} are in {url}, which pandas.read_parquet reads"
        raise ConversionError(
            f"{rejected:,} of the {seen:,} rows read were rejected, and max_error_rate={tolerance.max_error_rate} "
            f"allows {allowed:,} of {rows:,}, so nothing was committed. Mend them, or raise max_error_rate{hint}. "
            "The first:" + "".join(f"\n  {reject}" for reject in examples) + kept,
            url,
        )
    if not all(result.complete for result in results):
        raise ConversionError("a task was stopped before its end, so nothing was committed; convert again")


def _index(read: list[TaskResult], results: list[TaskResult], task: WriteTask, output: Output) -> Index:
    """Build the index. The tasks that `read` the source are those of `results`, unless others shuffled their rows."""
    parts = [part for result in results for part in result.parts]
    if not parts and not output.base:  # Other readers need a file to take the schema from.
        writer = task.writer(0)
        writer.finish(even_if_empty=True)
        parts = writer.parts
    column_bytes: Counter[str] = Counter()
    bins, first_row, largest = list[Bin](), 0, (0, 0)
    for result in results:
        column_bytes.update(result.column_bytes)
        bins += [each._replace(row=first_row + each.row) for each in result.bins]
        if result.largest_row[0] > largest[0]:
            largest = result.largest_row[0], first_row + result.largest_row[1]
        first_row += result.rows
    column, form = task.task_input.audio_column, task.task_input.preparation.form
    audio = AudioSummary.of(column, sum(result.seconds for result in results), merged(bins)) if column else None
    return Index(
        task.task_input.schema,
        parts,
        dict(column_bytes),
        audio,
        [part for result in read for part in result.reject_parts],
        output.plan,
        output.url,
        [part for result in results for part in result.length_parts],
        dict(sum((result.counts for result in read), Counter[str]())),
        version=1,
        form=form.to_dict(),
        largest_row=largest,
        source=task.task_input.understood,
        delivery=delivery_name((result.digest for result in read), form.to_dict()) if output.resumable else None,
    )
