"""The work on one split, the same on both engines: read, check and probe, write."""

import contextlib
import dataclasses
import hashlib
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from petaudio.base.units import MIB
from petaudio.base.version import __version__
from petaudio.conversion.appending import digest_of, fitted, plain_rows
from petaudio.conversion.receipts import InputDigest, earlier_results, files_are_whole, write_receipt
from petaudio.conversion.result import TaskResult
from petaudio.conversion.run import Run
from petaudio.conversion.shapes import joined_ranges, shape_ranges
from petaudio.conversion.shuffle import StageWriter
from petaudio.dataset import folder, rejects
from petaudio.dataset.columns import LENGTH_SCHEMA, URI
from petaudio.dataset.parquet.writer import GroupRule, PartWriter
from petaudio.errors import ConversionError
from petaudio.sizing.survey import Survey
from petaudio.sources.base import Chunk, Split
from petaudio.sources.preparation import Preparation
from petaudio.sources.tables.memory import rereadable
from petaudio.sources.tasks import Workload

_REPORT_SECONDS = 2.0
_REJECTS_PER_GROUP = 4096
_LENGTHS_PER_GROUP = 1 << 16
_SIDE_GROUP_BYTES = 8 * MIB


@dataclass(frozen=True)
class TaskInput:
    """The preparation of a task's rows, and the schema that they then have.

    `sampled_url` is an audio file that the driver found: an executor that does not is on the wrong disk.
    `audio_column` is the stored name of the column that the audio came from. Where the `schema` is that of
    a dataset being appended to, the rows are fitted to it. `understood` goes into the index.
    """

    preparation: Preparation
    schema: pa.Schema
    sampled_url: str | None = None
    audio_column: str | None = None
    understood: dict[str, Any] = dataclasses.field(default_factory=dict)
    workload: Workload = dataclasses.field(default_factory=lambda: Workload(1))

    @classmethod
    def of(cls, survey: Survey) -> "TaskInput":
        preparation, sample = survey.preparation, survey.sample
        if not (clips := preparation.clips):
            return cls(preparation, sample.schema, None, None, survey.understood, survey.workload)
        sampled_url = sample[URI][0].as_py() if sample.num_rows and not survey.audio_is_held else None
        column = preparation.stored_name(clips.column)
        return cls(preparation, sample.schema, sampled_url, column, survey.understood, survey.workload)


@dataclass(frozen=True)
class WriteTask:
    """The task that writes one split. With `staging`, rows are put by for a shuffle, and not yet written as parts.

    A `resumable` task takes a digest of its rows, leaves a receipt, and keeps the files of an earlier run that had the
    same work. One that is `appending` numbers its files from `first_number` on.
    """

    run: Run
    task_input: TaskInput
    rule: GroupRule
    compression: str
    allowed_rejects: int
    staging: bool = False
    resumable: bool = False
    appending: bool = False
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
        with rereadable(split) if earlier else contextlib.nullcontext(split) as plain:
            split = self.task_input.preparation.additions.to(plain)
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
        options += (self.appending, self.first_number)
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
        stage = StageWriter(self.run, number) if self.staging else None
        writer = self.writer(number)
        reject_writer = self._side_writer(number, folder.REJECTS, rejects.SCHEMA, _REJECTS_PER_GROUP)
        length_writer = self._side_writer(number, folder.LENGTHS, LENGTH_SCHEMA, _LENGTHS_PER_GROUP)
        writers: list[StageWriter | PartWriter] = [stage or writer, reject_writer, length_writer]
        with contextlib.ExitStack() as unless_finished:
            for each in writers:
                unless_finished.callback(each.discard)
            for chunk in self._chunks(split, result, evidence, heartbeat):
                (stage or writer).write(chunk.table)
                if chunk.rejects:
                    reject_writer.write(rejects.to_table(chunk.rejects))
                if self.task_input.audio_column and not stage:
                    length_writer.write(chunk.table.select(LENGTH_SCHEMA.names))
            if not result.complete:  # The run will fail, and keeps these for the user.
                reject_writer.finish()
                result.reject_parts = reject_writer.hand_over()
                return result
            for each in writers:
                each.finish()
            self.run.require_claim()
            unless_finished.pop_all()
        result.parts, result.column_bytes, result.staged = (
            writer.parts,
            writer.column_bytes,
            stage.staged if stage else None,
        )
        result.reject_parts, result.length_parts = reject_writer.parts, length_writer.parts
        if self.resumable:
            write_receipt(self.run, self._receipt_name(number), evidence, result)
        return result

    def writer(self, number: int) -> PartWriter:
        run = self.run
        return PartWriter(
            run.url,
            run.storage,
            lambda file: folder.part_name(run.run_id, self.first_number + number, file),
            self.task_input.schema,
            self.rule,
            self.compression,
        )

    def _side_writer(self, number: int, subfolder: str, schema: pa.Schema, rows_per_group: int) -> PartWriter:
        run = self.run
        return PartWriter(
            run.url,
            run.storage,
            lambda file: f"{subfolder}/{folder.part_name(run.run_id, self.first_number + number, file)}",
            schema,
            GroupRule(rows_per_group, stored_bytes=_SIDE_GROUP_BYTES),
        )

    def _chunks(
        self, split: Split, result: TaskResult, evidence: InputDigest, heartbeat: "_Heartbeat"
    ) -> Iterator[Chunk]:
        """Yield and count the prepared rows. Unless the task has to stop first, `result` is then complete."""
        for raw in split.read():
            if self.resumable:
                evidence.add_rows(raw)
                result.digest += digest_of([*plain_rows(raw.table), *(reject.record for reject in raw.rejects)])
            for chunk in self.task_input.preparation.apply(raw):
                for stamp in chunk.stamps:
                    evidence.add_text(stamp)
                result.digest += digest_of(chunk.stamps)
                if self.appending:
                    chunk = dataclasses.replace(chunk, table=fitted(chunk.table, self.task_input.schema))
                    result.shapes = joined_ranges([result.shapes, shape_ranges(chunk.table)])
                result.count(chunk, has_audio=self.task_input.audio_column is not None)
                yield chunk
                if result.rejected > self.allowed_rejects:
                    self.run.stop_after(result.number)
                    return
                if not heartbeat.should_continue(result):
                    return
        result.complete = True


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
