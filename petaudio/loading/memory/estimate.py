"""The memory that a loader's datasets and transforms call for."""

from collections.abc import Sequence
from dataclasses import dataclass

from petaudio.base.units import MIB
from petaudio.loading.feed import Feed
from petaudio.loading.memory.budget import MIN_SLOTS, Needs
from petaudio.loading.row_cost import PIECE_BYTES, RowCost, most_of
from petaudio.loading.sampling.order import Groups, Shuffle
from petaudio.storage.waiting import MAX_REQUESTS

_MAX_PIECE_ROWS = 8
_MAX_FRAME_ROWS = 1024
# Where columns are only picked, passing a frame between threads costs more than making it.
_PICKED_FRAME_BYTES = MIB
_MAX_FRAMES_AHEAD = 64
_WAITING_THREAD_BYTES = MIB


@dataclass(frozen=True)
class Shape:
    """The rows of a unit, of one call of the transform, and, where units are copied into batches, of a batch.

    Bucketed batches hold up to `padded_seconds` of audio, and their plan takes `plan_bytes`. A `collate_fn` makes
    `copies` of a batch.
    """

    unit_rows: int
    piece_rows: int
    rebatch_rows: int = 0
    padded_seconds: float = 0
    plan_bytes: int = 0
    copies: int = 0

    @classmethod
    def of_groups(cls, groups: Groups, batch_size: int) -> "Shape":
        rows = int(groups.rows.max(initial=1))
        return cls(rows, rows, batch_size)

    def loose_bytes(self, rows: int, cost: RowCost) -> int:
        if not (self.padded_seconds and cost.loose_bytes_per_second):
            return rows * cost.loose_bytes
        return min(
            rows * cost.loose_bytes, int(self.padded_seconds * cost.loose_bytes_per_second) + 2 * cost.loose_bytes
        )


class Demand:
    """The feeds share one spec, so the first one's `transform` shows what kind of work they all do."""

    def __init__(self, feeds: Sequence[Feed]) -> None:
        self.feeds, self.transform, self.cost = feeds, feeds[0].transform, most_of([feed.cost for feed in feeds])
        self.rows = sum(feed.stored.rows for feed in feeds)
        self.remote_audio = any(feed.remote_audio for feed in feeds)
        self._stored_row_bytes = max(feed.row_bytes for feed in feeds)

    def piece_rows(self, batch_rows: int) -> int:
        """Few enough to stop promptly and to share a batch among workers; never a function of workers or budget."""
        if not self.transform.computes:
            return batch_rows
        if self.remote_audio and not self.transform.whole_frames:  # So that each row waits in a thread of its own.
            return 1
        most = _MAX_PIECE_ROWS if self.transform.whole_frames else max(_MAX_PIECE_ROWS, min(64, batch_rows // 4))
        return max(1, min(most, batch_rows, PIECE_BYTES // max(1, self.cost.output_bytes)))

    def frame_rows(self) -> int:
        """The rows of a frame that is to be re-batched."""
        row_bytes = max(1, self.cost.output_bytes, self._stored_row_bytes, self.cost.added_scratch_bytes)
        most = _MAX_FRAME_ROWS if self.transform.computes else max(_MAX_FRAME_ROWS, _PICKED_FRAME_BYTES // row_bytes)
        return max(1, min(most, self.rows, PIECE_BYTES // row_bytes))

    def needs(self, shuffle: Shuffle, shape: Shape, workers: int, process_bytes: int = 0) -> Needs:
        """With a process of its own, the loader's plan is made in both, and the caller's batches are mapped in both."""
        cost = self.cost
        # What torch or a C library allocates is not seen, so a user's function is taken to need its output twice.
        least = 2 * cost.output_bytes if self.transform.calls_user_code else 0
        others = shape.piece_rows - 1 if self.transform.whole_frames else 0
        ahead = min(_MAX_FRAMES_AHEAD, max(2, -(-shape.rebatch_rows // shape.unit_rows)))
        worker_bytes = 2 * max(cost.scratch_bytes, least) + others * max(cost.added_scratch_bytes * 5 // 4, least)
        waiting = MAX_REQUESTS if self.remote_audio else 0
        # Long clips may crowd into one of a bucketed plan's windows.
        window_bytes = shuffle.window_bytes * (2 if shape.padded_seconds else 1)
        reading_bytes = sum(feed.reading_bytes(window_bytes) for feed in self.feeds) + shape.plan_bytes
        stored_bytes, request_bytes = shape.unit_rows * self._stored_row_bytes, max(f.request_bytes for f in self.feeds)
        batch_bytes = self._output_bytes(shape.rebatch_rows or shape.unit_rows, shape)
        return Needs(
            reading_bytes=reading_bytes + stored_bytes,
            worker_bytes=worker_bytes,
            unit_bytes=self._output_bytes(shape.unit_rows, shape) + stored_bytes + cost.output_bytes,
            unit_name=f"a {'frame' if shape.rebatch_rows else 'batch'} of {shape.unit_rows:,} rows",
            wanted_slots=1 + ahead + (workers + waiting) // -(-shape.unit_rows // shape.piece_rows),
            rebatch_bytes=MIN_SLOTS * self._output_bytes(shape.rebatch_rows, shape),
            request_bytes=request_bytes + (worker_bytes + _WAITING_THREAD_BYTES if waiting else 0),
            process_bytes=process_bytes and process_bytes + shape.plan_bytes + MIN_SLOTS * batch_bytes,
        )

    def _output_bytes(self, rows: int, shape: Shape) -> int:
        cost, loose_bytes = self.cost, shape.loose_bytes(rows, self.cost)
        # Loose values come from malloc, which wastes some, and may then be stacked.
        return (1 + shape.copies) * rows * cost.slot_bytes + (5 + 2 * shape.copies) * loose_bytes // 2
