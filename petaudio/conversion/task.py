"""The work on one split, the same on both engines: read, check and probe, write."""

import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

import pyarrow as pa

from petaudio.conversion.run import Run
from petaudio.conversion.shuffle import Staged, StageWriter
from petaudio.dataset import folder, rejects
from petaudio.dataset.columns import CHANNELS, FRAMES, LENGTH_SCHEMA, URI, clip_seconds
from petaudio.dataset.index import Part
from petaudio.dataset.rejects import Reject
from petaudio.dataset.writer import GroupRule, PartWriter
from petaudio.errors import ConversionError
from petaudio.sizing.survey import Survey
from petaudio.sources.base import Chunk, Split
from petaudio.sources.preparation import Preparation
from petaudio.units import MIB

EXAMPLES = 3
_REPORT_SECONDS = 2.0
_REJECTS_PER_GROUP = 4096
_LENGTHS_PER_GROUP = 1 << 16
_SIDE_GROUP_BYTES = 8 * MIB


@dataclass
class TaskResult:
    """`largest_clip` is a count of samples and the row that has it. A task that is not `complete` stopped early.

    Rows that were `skipped` at their source's wish are not among the `rejected`.
    """

    rows: int = 0
    rejected: int = 0
    examples: list[Reject] = field(default_factory=list)
    seconds: float = 0.0
    longest_seconds: float = 0.0
    largest_clip: tuple[int, int] = (0, 0)
    parts: list[Part] = field(default_factory=list)
    reject_parts: list[Part] = field(default_factory=list)
    column_bytes: Counter[str] = field(default_factory=Counter)
    length_parts: list[Part] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)
    staged: Staged | None = None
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
        faults = [reject for reject in chunk.rejects if reject.kind != rejects.SKIPPED]
        self.counts.update(chunk.counts, skipped=len(chunk.rejects) - len(faults))
        self.rejected += len(faults)
        self.examples += [reject._replace(record="") for reject in faults[: EXAMPLES - len(self.examples)]]

    @property
    def rows_read(self) -> int:
        return self.rows + self.rejected + self.counts["skipped"]


@dataclass(frozen=True)
class Intake:
    """How rows are prepared, and the schema that they then have.

    `witness` is an audio file that the driver found: an executor that does not is on the wrong disk.
    `audio_column` is the stored name of the column that the audio came from.
    """

    preparation: Preparation
    schema: pa.Schema
    witness: str | None = None
    audio_column: str | None = None

    @classmethod
    def of(cls, survey: Survey) -> "Intake":
        preparation, sample = survey.preparation, survey.sample
        if not (clips := preparation.clips):
            return cls(preparation, sample.schema)
        witness = sample[URI][0].as_py() if sample.num_rows and not survey.audio_is_held else None
        return cls(preparation, sample.schema, witness, preparation.stored_name(clips.column))


@dataclass(frozen=True)
class WriteTask:
    """With `staging`, rows are put by for a shuffle, and not yet written as parts."""

    run: Run
    intake: Intake
    rule: GroupRule
    compression: str
    allowed_rejects: int
    staging: bool = False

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
        stage = StageWriter(run, number) if self.staging else None
        writer, reject_writer = (
            self.writer(number),
            self._side_writer(number, folder.REJECTS, rejects.SCHEMA, _REJECTS_PER_GROUP),
        )
        length_writer = self._side_writer(number, folder.LENGTHS, LENGTH_SCHEMA, _LENGTHS_PER_GROUP)
        writers: list[StageWriter | PartWriter] = [stage or writer, reject_writer, length_writer]
        try:
            for chunk in self._chunks(number, split, result):
                (stage or writer).write(chunk.table)
                if chunk.rejects:
                    reject_writer.write(rejects.to_table(chunk.rejects))
                if self.intake.audio_column and not stage:
                    length_writer.write(chunk.table.select(LENGTH_SCHEMA.names))
            if result.complete:
                for each in writers:
                    each.finish()
                result.parts, result.column_bytes, result.staged = (
                    writer.parts,
                    writer.column_bytes,
                    stage.staged if stage else None,
                )
                result.reject_parts, result.length_parts = reject_writer.parts, length_writer.parts
        finally:
            for each in writers:
                each.abandon()
        run.report(number, result.rows_read, result.rejected)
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

    def _side_writer(self, number: int, subfolder: str, schema: pa.Schema, rows_per_group: int) -> PartWriter:
        run = self.run
        return PartWriter(
            run.url,
            run.storage,
            lambda file: f"{subfolder}/{folder.part_name(run.run_id, number, file)}",
            schema,
            GroupRule(rows_per_group, stored_bytes=_SIDE_GROUP_BYTES),
        )

    def _chunks(self, number: int, split: Split, result: TaskResult) -> Iterator[Chunk]:
        """The prepared rows, counted. Unless the task has to stop before their end, `result` is then complete."""
        reported = time.monotonic()
        for raw in split.read():
            for chunk in self.intake.preparation.apply(raw):
                result.count(chunk, has_audio=self.intake.audio_column is not None)
                if result.rejected > self.allowed_rejects:
                    self.run.stop_after(number)
                    return
                yield chunk
                if time.monotonic() - reported > _REPORT_SECONDS:
                    reported = time.monotonic()
                    self.run.report(number, result.rows_read, result.rejected)
                    if self.run.is_stopped(number):
                        return
        result.complete = True
