"""The result that a conversion's task returns."""

import dataclasses
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from petaudio.base.arrow import list_values
from petaudio.conversion.shapes import ShapeRanges
from petaudio.conversion.shuffle import Staged
from petaudio.dataset import rejects
from petaudio.dataset.columns import clip_seconds
from petaudio.dataset.histogram import Bin, bins_of, merged
from petaudio.dataset.index import Part, Tar
from petaudio.sources.base import Chunk

EXAMPLES = 3


@dataclass
class TaskResult:
    """A task's files and counts. One that is not `complete` stopped early. `bins` count its own rows from 0.

    Rows that were `skipped` at their source's wish are not among the `rejected`. A `kept` result is an earlier run's.
    With windows, there are more `rows` than `source_rows`. `largest_row` is the most values that a row has in lists,
    and that row. Only an append notes the `shapes` of its arrays.
    """

    number: int = 0
    rows: int = 0
    source_rows: int = 0
    rejected: int = 0
    missing_audio: int = 0
    examples: list[str] = field(default_factory=list)
    seconds: float = 0.0
    bins: list[Bin] = field(default_factory=list)
    parts: list[Part] = field(default_factory=list)
    reject_parts: list[Part] = field(default_factory=list)
    column_bytes: Counter[str] = field(default_factory=Counter)
    tars: list[Tar] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)
    largest_row: Sequence[int] = (0, 0)
    shapes: ShapeRanges = field(default_factory=dict)
    staged: Staged | None = None
    complete: bool = False
    kept: bool = False

    def count(self, chunk: Chunk, *, has_audio: bool) -> None:
        if has_audio and chunk.table.num_rows:
            self.seconds += float(clip_seconds(chunk.table).sum())
            self.bins = merged([*self.bins, *bins_of(chunk.table, self.rows)])
        if (values := list_values(chunk.table)).max(initial=0) > self.largest_row[0]:
            self.largest_row = int(values.max()), self.rows + int(values.argmax())
        self.rows += chunk.table.num_rows
        self.source_rows += chunk.table.num_rows if chunk.source_rows is None else chunk.source_rows
        faults = [reject for reject in chunk.rejects if reject.kind != rejects.SKIPPED]
        self.counts.update(chunk.counts, skipped=len(chunk.rejects) - len(faults))
        self.rejected += len(faults)
        self.missing_audio += sum(reject.kind == rejects.MISSING_AUDIO for reject in faults)
        self.examples += map(str, faults[: EXAMPLES - len(self.examples)])

    def without_rows(self) -> "TaskResult":
        """Give the rejects and the counts of a task whose rows a later one has written, and counted again."""
        return dataclasses.replace(self, rows=0, source_rows=0, seconds=0.0, bins=[], largest_row=(0, 0))

    @property
    def rows_read(self) -> int:
        return self.source_rows + self.rejected + self.counts["skipped"]
