"""The memory that a dataset and a transform call for."""

from dataclasses import dataclass

import numpy as np

from petaudio.dataset.read_ahead import read_share, request_bytes
from petaudio.dataset.reader import reader_bytes
from petaudio.dataset.stored import Stored
from petaudio.loading.budget import MIN_SLOTS, Needs
from petaudio.loading.order import ROW_COST, Groups, Mixing
from petaudio.loading.row_cost import PIECE_BYTES, find_row_cost
from petaudio.storage.waiting import MAX_REQUESTS
from petaudio.transforms.transform import Transform
from petaudio.units import MIB

_MAX_PIECE_ROWS = 8
_MAX_FRAME_ROWS = 1024
_MAX_FRAMES_AHEAD = 64
_WAITING_THREAD_BYTES = MIB


@dataclass(frozen=True)
class Shape:
    """The rows of a unit, of one call of the transform, and, where units are copied into batches, of a batch."""

    unit_rows: int
    piece_rows: int
    rebatch_rows: int = 0

    @classmethod
    def of_groups(cls, groups: Groups, batch_size: int) -> "Shape":
        rows = int(groups.rows.max(initial=1))
        return cls(rows, rows, batch_size)


class Demand:
    def __init__(self, stored: Stored, transform: Transform, *, remote_audio: bool = False) -> None:
        self.stored, self.transform, self.remote_audio = stored, transform, remote_audio
        index = stored.index
        self.groups = Groups.of(
            [rows for part in index.parts for rows in part.group_rows],
            [size for part in index.parts for size in part.group_bytes],
        )
        self._read_share = read_share(stored, transform.columns)
        self._stored_row_bytes = int(self._read_share * np.max(self.groups.sizes / self.groups.rows, initial=0))
        self._reader_bytes = reader_bytes(stored, transform.columns)
        self._request_bytes = request_bytes(stored, transform.columns)
        self.cost = find_row_cost(stored, self.groups, transform)

    def piece_rows(self, batch_rows: int) -> int:
        """Few enough to stop promptly and to share a batch among workers; never a function of workers or budget."""
        if not self.transform.computes:
            return batch_rows
        if self.remote_audio and not self.transform.whole_frames:  # So that each row waits in a thread of its own.
            return 1
        return max(1, min(_MAX_PIECE_ROWS, batch_rows, PIECE_BYTES // max(1, self.cost.output_bytes)))

    def frame_rows(self) -> int:
        """The rows of a frame that is to be re-batched."""
        row_bytes = max(1, self.cost.output_bytes, self._stored_row_bytes, self.cost.added_scratch_bytes)
        return max(1, min(_MAX_FRAME_ROWS, self.stored.rows, PIECE_BYTES // row_bytes))

    def needs(self, mixing: Mixing, shape: Shape, workers: int) -> Needs:
        cost = self.cost
        # Loose values come from malloc, which wastes some, and may then be stacked.
        row_bytes = cost.slot_bytes + 5 * cost.loose_bytes // 2
        # What torch or a C library allocates is not seen, so a user's function is taken to need its output twice.
        least = 2 * cost.output_bytes if self.transform.calls_user_code else 0
        others = shape.piece_rows - 1 if self.transform.whole_frames else 0
        ahead = min(_MAX_FRAMES_AHEAD, max(2, -(-shape.rebatch_rows // shape.unit_rows)))
        worker_bytes = 2 * max(cost.scratch_bytes, least) + others * max(cost.added_scratch_bytes * 5 // 4, least)
        waiting = MAX_REQUESTS if self.remote_audio else 0
        return Needs(
            reading_bytes=self._reading_bytes(mixing) + shape.unit_rows * self._stored_row_bytes,
            worker_bytes=worker_bytes,
            unit_bytes=shape.unit_rows * (row_bytes + self._stored_row_bytes) + cost.output_bytes,
            unit_name=f"a {'frame' if shape.rebatch_rows else 'batch'} of {shape.unit_rows:,} rows",
            wanted_slots=1 + ahead + (workers + waiting) // -(-shape.unit_rows // shape.piece_rows),
            rebatch_bytes=MIN_SLOTS * shape.rebatch_rows * row_bytes,
            request_bytes=self._request_bytes + (worker_bytes + _WAITING_THREAD_BYTES if waiting else 0),
        )

    def _reading_bytes(self, mixing: Mixing) -> int:
        """A window is held twice while its runs are joined, and Arrow's buffers grow by doubling."""
        stored_bytes, rows = int(self.groups.sizes.sum()), self.stored.rows
        window_share = min(1.0, mixing.window_bytes / max(1, stored_bytes + ROW_COST * rows))
        window = window_share * (3 * stored_bytes * self._read_share + 2 * ROW_COST * rows)
        order = 96 * len(self.groups.rows)
        return int(window) + 2 * self._stored_row_bytes + order + self._reader_bytes
