"""What a task tells of its work."""

from collections import Counter
from dataclasses import dataclass, field

from petaudio.conversion.shuffle import Staged
from petaudio.dataset import rejects
from petaudio.dataset.columns import CHANNELS, FRAMES, clip_seconds
from petaudio.dataset.index import Part
from petaudio.sources.base import Chunk

EXAMPLES = 3


@dataclass
class TaskResult:
    """`largest_clip` is a count of samples and the row that has it. A task that is not `complete` stopped early.

    Rows that were `skipped` at their source's wish are not among the `rejected`. A `kept` result is an earlier run's.
    """

    rows: int = 0
    rejected: int = 0
    examples: list[str] = field(default_factory=list)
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
    kept: bool = False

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
        self.examples += map(str, faults[: EXAMPLES - len(self.examples)])

    @property
    def rows_read(self) -> int:
        return self.rows + self.rejected + self.counts["skipped"]
