"""A conversion from a surveyed source to a committed dataset."""

import contextlib
import dataclasses
import functools
import warnings
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from petaudio.base.messages import announce
from petaudio.base.tolerance import Tolerance
from petaudio.conversion.appending import appended, fitted_schema, may_follow
from petaudio.conversion.commit import commit, finish_last_commit, require_unchanged
from petaudio.conversion.editing.migration import migrated
from petaudio.conversion.engines import Engine
from petaudio.conversion.known_rows import KnownRows
from petaudio.conversion.result import EXAMPLES, TaskResult
from petaudio.conversion.rows import sorted_rejects
from petaudio.conversion.run import Run
from petaudio.conversion.shapes import check_shapes, joined_ranges
from petaudio.conversion.shuffle import shuffled_splits
from petaudio.conversion.task import TaskInput, WriteTask
from petaudio.conversion.watch import watching
from petaudio.dataset import folder
from petaudio.dataset.histogram import Bin, merged
from petaudio.dataset.index import AudioSummary, Index, Part
from petaudio.dataset.opening import open_stored
from petaudio.dataset.parquet.writer import GroupRule
from petaudio.dataset.rejects import WITHOUT_AUDIO
from petaudio.dataset.stored import Stored
from petaudio.errors import ConversionError, DatasetError, PetaudioWarning, StorageError
from petaudio.sources.additions import Additions
from petaudio.sources.base import Source
from petaudio.sources.preparation import Preparation
from petaudio.sources.tasks import Workload
from petaudio.storage.files import Storage


@dataclass(frozen=True)
class Output:
    """The place and the options of the dataset to write. `plan` and `form` go into the index, as a record.

    With a `shuffle_seed`, the rows are stored in random order. A `resumable` run keeps interrupted work. `base` is the
    dataset that the folder has, if any. The new one replaces it, unless there is a `sample` of rows to append to it.
    Later appends need not have the `optional` columns.
    """

    url: str
    storage: Storage
    rule: GroupRule
    plan: dict[str, Any] | None
    compression: str = "snappy"
    shuffle_seed: int | None = None
    resumable: bool = False
    base: Stored | None = None
    sample: pa.Table | None = None
    form: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict)
    optional: Collection[str] = ()

    @property
    def append(self) -> bool:
        return self.sample is not None


def write_dataset(
    source: Source, task_input: TaskInput, engine: Engine, output: Output, tolerance: Tolerance, *, progress: bool
) -> Stored:
    # The converter's DataFrame is not put by, and counting would run it once more.
    rows = source.rows if progress or tolerance.on_error == "skip" else 0
    job = _Job(Run.begin(output.url, output.storage), engine, output, tolerance, rows, progress)
    try:
        return job.write(source, task_input)
    except BaseException as error:
        if not job.has_tasks and isinstance(error, ConversionError) and not job.run.has_written_index():
            job.run.abandon()
        else:
            job.run.interrupt()
        raise


@dataclass
class _Job:
    """A run's passes over `rows` rows. While it `has_tasks`, some may be running, and their work is worth keeping."""

    run: Run
    engine: Engine
    output: Output
    tolerance: Tolerance
    rows: int
    progress: bool
    has_tasks: bool = False

    def write(self, source: Source, task_input: TaskInput) -> Stored:
        output = self.output
        base = migrated(self.run, output.base, self.engine) if output.append and output.base else None
        task = self._task(task_input, base)
        with self._running(task, self.rows, "reading" if task.staging == "unprepared" else "converting"):
            workload = dataclasses.replace(task_input.workload, rows_per_group=output.rule.rows)
            if task.staging == "unprepared":  # These tasks open no audio, and write no groups.
                workload = Workload(1)
            results = prepared = source.process(task, workload, self.engine)
        _require_success(self.run, results, self.rows, self.tolerance)
        if task.staging:
            shuffled = self._shuffle(results, task)
            prepared = shuffled if task.staging == "unprepared" else prepared
            results = [*(result.without_rows() for result in results), *shuffled]
            _require_success(self.run, results, self.rows, self.tolerance)
        if base:
            check_shapes(base, joined_ranges(result.shapes for result in results))
        index = _index(results, task, output)
        if task.staging == "unprepared":
            index = dataclasses.replace(index, reject_parts=self._sorted_rejects(index, task))
        if output.append:
            stored = self._append(index, base, has_kept_work=any(result.kept for result in results))
        else:
            stored = commit(self.run, functools.partial(_replacing, output, index), keep_earlier=False)
        if kept := sum(result.rows_read for result in prepared if result.kept):
            announce(f"Kept the work that an interrupted conversion did on {kept:,} rows", shown=self.progress)
        return stored

    def _task(self, task_input: TaskInput, base: Stored | None) -> WriteTask:
        """Make the task that reads the source, for rows that are to follow those of `base`, if there is one."""
        output = self.output
        task = WriteTask(self.run, task_input, output.rule, output.compression, self.tolerance.allowed(self.rows))
        task = dataclasses.replace(
            task, resumable=output.resumable, base_version=output.base.index.version if output.base else None
        )
        if output.shuffle_seed is not None and task_input.name_whole_clips:
            task = dataclasses.replace(task, staging="unprepared", resumable=False)
        elif output.shuffle_seed is not None:
            task = dataclasses.replace(task, staging="prepared")
        if not base or output.sample is None:
            return task
        names = output.sample.column_names
        cuts = task_input.preparation.cuts_first_windows
        return dataclasses.replace(
            task,
            task_input=dataclasses.replace(task_input, schema=fitted_schema(base, output.sample)),
            appending=True,
            known=KnownRows.of(self.run, base, names, self.engine, cuts=cuts) if base.rows else None,
            first_number=1 + folder.task_of_part(base.index.parts[-1].name),
        )

    @contextlib.contextmanager
    def _running(self, task: WriteTask, rows: int, doing: str) -> Iterator[None]:
        self.has_tasks = True
        with (
            watching(self.run, rows, task.allowed_rejects, progress=self.progress, doing=doing),
            self.engine.doing(f"{doing} to {self.run.url}" if doing == "converting" else f"{doing} for {self.run.url}"),
        ):
            yield
        self.has_tasks = False

    def _shuffle(self, results: list[TaskResult], first: WriteTask) -> list[TaskResult]:
        """Write the rows that the `first` tasks put by, in random order, preparing those that are not prepared."""
        output, task = self.output, dataclasses.replace(first, staging=None, resumable=self.output.resumable)
        if first.staging == "unprepared":
            preparation = dataclasses.replace(first.task_input.preparation, additions=Additions())
        else:
            preparation, task = Preparation(None, as_it_is=True), dataclasses.replace(task, appending=False, known=None)
        task = dataclasses.replace(task, task_input=dataclasses.replace(first.task_input, preparation=preparation))
        staged = [result.staged for result in results if result.staged]
        seconds = first.task_input.workload.decoded_seconds if first.staging == "unprepared" else 0.0
        splits = shuffled_splits(staged, output.storage, output.rule, output.shuffle_seed or 0, seconds)
        numbered = 1 + max((each.number for each in results), default=0)
        doing = "converting" if first.staging == "unprepared" else "shuffling"
        with self._running(task, sum(result.rows for result in results), doing):
            return self.engine.run([functools.partial(task, *each) for each in enumerate(splits, numbered)])

    def _sorted_rejects(self, index: Index, task: WriteTask) -> list[Part]:
        if not index.reject_parts:
            return []
        return self.engine.run([functools.partial(sorted_rejects, self.run, task.first_number, index.reject_parts)])[0]

    def _append(self, more: Index, base: Stored | None, *, has_kept_work: bool) -> Stored:
        """Commit rows after those of the newest version, which may have come since the run began from `base`."""
        url, storage, began_from = self.run.url, self.run.storage, self.output.base.index if self.output.base else None
        there = more.counts.get("already_there", 0)
        if base and not more.rows and (there or not more.reject_parts):
            self.run.abandon()
            finish_last_commit(url, storage)
            why = f"has all {there:,} of these rows already" if there else "is given no rows by the source"
            warnings.warn(f"{url} {why}, so nothing is added", PetaudioWarning, stacklevel=5)
            return open_stored(url, storage)

        def following(newest: Index | None) -> Index:
            if newest is None:
                require_unchanged(url, began_from, newest)
                return more
            if base and newest.is_same_version(base.index):
                return appended(base, more)
            # The other commit's tidying removes what was kept of an earlier run, and a migration would be done twice.
            current, is_migrated = Stored(url, newest, storage), base is not self.output.base
            if has_kept_work or is_migrated or not may_follow(more, began_from, current, self.engine):
                raise ConversionError(
                    f"another commit changed the dataset in {url} meanwhile, so nothing was added; "
                    "run this again, which adds the rows that the dataset does not have"
                )
            return appended(current, more)

        return commit(self.run, following, keep_earlier=True)


def _replacing(output: Output, index: Index, newest: Index | None) -> Index:
    require_unchanged(output.url, output.base.index if output.base and newest else None, newest)
    if newest and newest.rows and not index.rows:
        raise ConversionError(
            f"the source gave no rows, so the {newest.rows:,} in {output.url} are left as they are; "
            "check the source, or delete that folder to have an empty dataset"
        )
    return index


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


def _index(results: list[TaskResult], task: WriteTask, output: Output) -> Index:
    parts = [part for result in results for part in result.parts]
    if not parts and not (output.append and output.base):  # Other readers need a file to take the schema from.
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
    column, schema = task.task_input.audio_column, task.task_input.file_schema
    shuffle = task.run.run_id if task.staging else ""
    return Index(
        schema,
        parts,
        dict(column_bytes),
        AudioSummary.of(column, sum(result.seconds for result in results), merged(bins)) if column else None,
        reject_parts=[part for result in results for part in result.reject_parts],
        plan=output.plan,
        written_to=output.url,
        tars=[dataclasses.replace(tar, shuffle=shuffle) for result in results for tar in result.tars],
        counts=dict(sum((result.counts for result in results), Counter[str]())),
        form=output.form,
        largest_row=largest,
        source=task.task_input.understood,
        required=[name for name in schema.names if name not in output.optional],
    )
