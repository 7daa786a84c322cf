"""The work on one split, the same on both engines: read, check and probe, write."""

import time
from collections import Counter
from dataclasses import dataclass, field

import pyarrow as pa

from petaudio.conversion.run import Run
from petaudio.dataset import folder, rejects
from petaudio.dataset.columns import CHANNELS, FRAMES, URI, clip_seconds
from petaudio.dataset.index import Part
from petaudio.dataset.rejects import Reject
from petaudio.dataset.writer import GroupRule, PartWriter
from petaudio.errors import ConversionError
from petaudio.sizing.survey import Survey
from petaudio.sources.base import Chunk, Split
from petaudio.sources.preparation import Preparation

EXAMPLES = 3
_REPORT_SECONDS = 2.0
_REJECTS_PER_GROUP = 4096


@dataclass
class TaskResult:
    """`largest_clip` is a count of samples and the row that has it. A task that is not `complete` stopped early."""

    rows: int = 0
    rejected: int = 0
    examples: list[Reject] = field(default_factory=list)
    seconds: float = 0.0
    longest_seconds: float = 0.0
    largest_clip: tuple[int, int] = (0, 0)
    parts: list[Part] = field(default_factory=list)
    reject_parts: list[Part] = field(default_factory=list)
    column_bytes: Counter[str] = field(default_factory=Counter)
    complete: bool = False

    def count(self, chunk: Chunk, *, has_audio: bool) -> None:
        if has_audio and chunk.table.num_rows:
            seconds = clip_seconds(chunk.table)
            samples = chunk.table[FRAMES].to_numpy() * chunk.table[CHANNELS].to_numpy()
            self.seconds += float(seconds.sum())
            self.longest_seconds = max(self.longest_seconds, float(seconds.max()))
            if samples.max() > self.largest_clip[0]:
                self.largest_clip = (int(samples.max()), self.rows + int(samples.argmax()))
        self.rows += chunk.table.num_rows
        self.rejected += len(chunk.rejects)
        self.examples += [reject._replace(record="") for reject in chunk.rejects[: EXAMPLES - len(self.examples)]]


@dataclass(frozen=True)
class Intake:
    """How rows are prepared, and the schema that they then have.

    `witness` is an audio file that the driver found: an executor that does not is on the wrong disk.
    """

    preparation: Preparation
    schema: pa.Schema
    witness: str | None = None

    @classmethod
    def of(cls, survey: Survey) -> "Intake":
        found = survey.preparation.locator and survey.sample.num_rows
        return cls(survey.preparation, survey.sample.schema, survey.sample[URI][0].as_py() if found else None)


@dataclass(frozen=True)
class WriteTask:
    run: Run
    intake: Intake
    rule: GroupRule
    compression: str
    allowed_rejects: int

    def __call__(self, number: int, split: Split) -> TaskResult:
        result, run = TaskResult(), self.run
        run.require_marker()
        if (witness := self.intake.witness) and not run.storage.is_file(witness):
            raise ConversionError(
                f"the driver sees {witness} and an executor does not; "
                "put the audio where every node reaches it by the same path, or use engine='local'"
            )
        if run.is_stopped(number):
            return result
        writer = self.writer(number)
        reject_writer = PartWriter(
            run.url,
            run.storage,
            lambda file: f"{folder.REJECTS}/{folder.part_name(run.run_id, number, file)}",
            rejects.SCHEMA,
            GroupRule(_REJECTS_PER_GROUP),
        )
        try:
            if self._write(number, split, result, writer, reject_writer):
                writer.finish()
                reject_writer.finish()
                result.parts, result.reject_parts = writer.parts, reject_writer.parts
                result.column_bytes, result.complete = writer.column_bytes, True
        finally:
            writer.abandon()
            reject_writer.abandon()
        run.report(number, result.rows + result.rejected, result.rejected)
        return result

    def writer(self, number: int) -> PartWriter:
        run = self.run
        return PartWriter(
            run.url,
            run.storage,
            lambda file: folder.part_name(run.run_id, number, file),
            self.intake.schema,
            self.rule,
            self.compression,
        )

    def _write(
        self, number: int, split: Split, result: TaskResult, writer: PartWriter, reject_writer: PartWriter
    ) -> bool:
        reported = time.monotonic()
        for raw in split.read():
            chunk = self.intake.preparation.apply(raw)
            result.count(chunk, has_audio=self.intake.preparation.locator is not None)
            if result.rejected > self.allowed_rejects:
                self.run.stop_after(number)
                return False
            writer.write(chunk.table)
            if chunk.rejects:
                reject_writer.write(rejects.to_table(chunk.rejects))
            if time.monotonic() - reported > _REPORT_SECONDS:
                reported = time.monotonic()
                self.run.report(number, result.rows + result.rejected, result.rejected)
                if self.run.is_stopped(number):
                    return False
        return True
