"""The work on one split, the same on both engines: read, check and probe, write."""

import contextlib
import dataclasses
import hashlib
import itertools
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from petaudio.base.version import __version__
from petaudio.conversion.appending import fitted
from petaudio.conversion.known_rows import KnownRows
from petaudio.conversion.planning.survey import Survey
from petaudio.conversion.receipts import InputDigest, earlier_results, files_are_whole, write_receipt
from petaudio.conversion.result import TaskResult
from petaudio.conversion.rows import RowWriter, reject_writer
from petaudio.conversion.run import Run
from petaudio.conversion.shapes import joined_ranges, shape_ranges
from petaudio.conversion.shuffle import StageWriter
from petaudio.dataset import rejects
from petaudio.dataset.columns import file_schema
from petaudio.dataset.parquet.writer import GroupRule
from petaudio.errors import ConversionError
from petaudio.sources.base import Chunk, Split
from petaudio.sources.preparation import Preparation
from petaudio.sources.tasks import Workload

_REPORT_SECONDS = 2.0


@dataclass(frozen=True)
class TaskInput:
    """The preparation of a task's rows, and the schema that they then have.

    `sampled_url` is an audio file that the driver found: an executor that does not is on the wrong disk.
    `audio_column` is the stored name of the column that the audio came from. Where the `schema` is that of
    a dataset being appended to, the rows are fitted to it. `understood` goes into the index. Rows that
    `name_whole_clips` can have their audio copied in any order at no extra cost.
    """

    preparation: Preparation
    schema: pa.Schema
    sampled_url: str | None = None
    audio_column: str | None = None
    understood: dict[str, Any] = dataclasses.field(default_factory=dict)
    workload: Workload = dataclasses.field(default_factory=lambda: Workload(1))
    name_whole_clips: bool = False

    @property
    def file_schema(self) -> pa.Schema:
        return file_schema(self.schema) if self.audio_column else self.schema

    @classmethod
    def of(cls, survey: Survey, *, compiled: bool = False) -> "TaskInput":
        preparation = dataclasses.replace(survey.preparation, compiled=compiled)
        sample = survey.sample
        if not (clips := preparation.clips):
            return cls(preparation, sample.schema, None, None, survey.understood, survey.workload)
        column = preparation.stored_name(clips.column)
        form = preparation.form
        is_cut = form.windows or (clips.segmented and not clips.ranged)  # A shard's members are short, and rarely cut.
        whole = form.embed and not (is_cut or survey.audio_is_held)
        return cls(preparation, sample.schema, survey.sampled_url, column, survey.understood, survey.workload, whole)


@dataclass(frozen=True)
class WriteTask:
    """The task that writes one split. With `staging`, rows are put by for a shuffle, and not yet written as parts.

    A `resumable` task leaves a receipt, and keeps the files of an earlier run that had the same work and began from
    the same `base_version`. An append's task leaves out the `known` rows, and numbers its files from `first_number` on.
    """

    run: Run
    task_input: TaskInput
    rule: GroupRule
    compression: str
    allowed_rejects: int
    staging: Literal["unprepared", "prepared"] | None = None
    resumable: bool = False
    base_version: int | None = None
    appending: bool = False
    known: KnownRows | None = None
    first_number: int = 0

    def __call__(self, number: int, split: Split) -> TaskResult:
        run = self.run
        run.require_claim()
        if (sampled_url := self.task_input.sampled_url) and not run.storage.is_file(sampled_url):
            raise ConversionError(
                f"the driver sees {sampled_url} and an executor does not; "
                "put the audio where every node reaches it by the same path, or use engine='local'"
            )
        if run.is_stopped(number):
            return TaskResult()
        heartbeat = _Heartbeat(run, number)
        earlier = list(earlier_results(run, self._receipt_name(number))) if self.resumable else []
        split = self.task_input.preparation.additions.to(split)
        result = self._keep(split, earlier, heartbeat) or self._write(number, split, heartbeat)
        heartbeat.report(result)
        return result

    def _receipt_name(self, number: int) -> str:
        """Name a task's receipt by everything that decides what it writes, other than its rows."""
        task_input = self.task_input
        options: tuple[object, ...] = (
            __version__,
            self.run.url,
            task_input.preparation,
            self.rule,
            self.compression,
            self.staging,
        )
        options += (self.base_version, self.appending, self.first_number)
        windows = task_input.preparation.form.windows
        if windows and callable(windows.cut):  # Nothing shows that an earlier run's function did the same.
            options += (self.run.run_id,)
        return f"{number}-{hashlib.sha256(ascii(options).encode() + task_input.schema.serialize()).hexdigest()[:32]}"

    def _keep(self, split: Split, earlier: list[tuple[str, TaskResult]], heartbeat: "_Heartbeat") -> TaskResult | None:
        if not earlier:
            return None
        evidence = InputDigest()
        for raw in split.read():
            evidence.add_rows(raw)
            for stamp in self.task_input.preparation.stamps(raw):
                evidence.add_text(stamp)
            if not heartbeat.should_continue(TaskResult()):
                return TaskResult()
        alike = (result for seen, result in earlier if seen == str(evidence))
        return next((result for result in alike if files_are_whole(self.run, result)), None)

    def _write(self, number: int, split: Split, heartbeat: "_Heartbeat") -> TaskResult:
        result, evidence = TaskResult(number), InputDigest()
        stage = StageWriter(self.run, number, unprepared=self.staging == "unprepared")
        rows, rejected = self.writer(number), reject_writer(self.run, self.first_number + number)
        with contextlib.ExitStack() as unless_finished:
            for each in (stage, rows, rejected):
                unless_finished.callback(each.discard)
            for chunk in self._chunks(split, result, evidence, heartbeat):
                stage.write(chunk) if self.staging else rows.write(chunk.table)
                if chunk.rejects:
                    rejected.write(rejects.to_table(chunk.rejects))
            if not result.complete:  # The run will fail, and keeps these for the user.
                rejected.finish()
                result.reject_parts = rejected.hand_over()
                return result
            for each in (stage, rows, rejected):
                each.finish()
            self.run.require_claim()
            unless_finished.pop_all()
        result.parts, result.tars, result.column_bytes = rows.parts, rows.tars, rows.column_bytes
        result.reject_parts, result.staged = rejected.parts, stage.staged
        if self.resumable:
            write_receipt(self.run, self._receipt_name(number), evidence, result)
        return result

    def writer(self, number: int) -> RowWriter:
        schema = self.task_input.file_schema
        return RowWriter(self.run, self.first_number + number, schema, self.rule, compression=self.compression)

    def _chunks(
        self, split: Split, result: TaskResult, evidence: InputDigest, heartbeat: "_Heartbeat"
    ) -> Iterator[Chunk]:
        """Yield and count the prepared rows. Unless the task has to stop first, `result` is then complete."""
        prepares = self.staging != "unprepared"
        keys = self.known.load() if self.known and prepares else None
        for raw in split.read():
            if self.resumable:
                evidence.add_rows(raw)
            for chunk in self.task_input.preparation.apply(raw) if prepares else [raw]:
                for stamp in chunk.stamps:
                    evidence.add_text(stamp)
                if self.appending and prepares:
                    chunk = self._to_append(chunk, keys)
                    result.shapes = joined_ranges([result.shapes, shape_ranges(chunk.table)])
                result.count(chunk, has_audio=prepares and self.task_input.audio_column is not None)
                yield chunk
                if result.rejected > self.allowed_rejects:
                    self.run.stop_after(result.number)
                    return
                if not heartbeat.should_continue(result):
                    return
        result.complete = True

    def _to_append(self, chunk: Chunk, keys: np.ndarray | None) -> Chunk:
        """Fit rows to the dataset's columns, and leave out those that it has."""
        table = fitted(chunk.table, self.task_input.schema)
        if not self.known or keys is None or not table.num_rows:
            return dataclasses.replace(chunk, table=table)
        table = self.known.with_known_recordings(table, keys)
        if (is_new := ~self.known.are_there(table, chunk.places, keys)).all():
            return dataclasses.replace(chunk, table=table)
        counts = {name: round(count * is_new.mean()) for name, count in chunk.counts.items()}
        return dataclasses.replace(
            chunk,
            table=table.filter(is_new),
            places=list(itertools.compress(chunk.places, is_new)),
            counts=counts | {"already_there": int(np.count_nonzero(~is_new))},
            source_rows=table.num_rows if chunk.source_rows is None else chunk.source_rows,
        )


class _Heartbeat:
    """A task's report, every few seconds, of how far it is, with a check that it is still wanted."""

    def __init__(self, run: Run, number: int) -> None:
        self._run, self._number, self._reported = run, number, time.monotonic()
        self._note: str | None = None

    def report(self, result: TaskResult) -> None:
        self._note = self._run.report(self._number, result.rows_read, result.rejected, self._note)

    def should_continue(self, result: TaskResult) -> bool:
        if time.monotonic() - self._reported <= _REPORT_SECONDS:
            return True
        self._reported = time.monotonic()
        self._run.require_claim()
        self.report(result)
        return not self._run.is_stopped(self._number)
