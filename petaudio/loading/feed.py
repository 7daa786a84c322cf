"""One dataset with its transform, and the memory that reading it takes."""

import numpy as np

from petaudio.dataset.parquet.read_ahead import read_share, request_bytes
from petaudio.dataset.parquet.reader import reader_bytes
from petaudio.dataset.stored import Stored
from petaudio.loading.row_cost import find_row_cost
from petaudio.loading.sampling.order import ROW_COST, Groups
from petaudio.transforms.transform import Transform


def groups_of(stored: Stored) -> Groups:
    parts = stored.index.parts
    return Groups.of(
        [rows for part in parts for rows in part.group_rows], [size for part in parts for size in part.group_bytes]
    )


class Feed:
    def __init__(self, stored: Stored, transform: Transform, *, remote_audio: bool = False) -> None:
        self.stored, self.transform, self.remote_audio = stored, transform, remote_audio
        self.groups = groups_of(stored)
        self._read_share = read_share(stored, transform.columns)
        self.row_bytes = int(self._read_share * np.max(self.groups.sizes / self.groups.rows, initial=0))
        self._reader_bytes = reader_bytes(stored, transform.columns)
        self.request_bytes = request_bytes(stored, transform.columns)
        self.cost = find_row_cost(stored, self.groups, transform)

    def reading_bytes(self, window_bytes: int) -> int:
        """A window is held twice while its runs are joined, and Arrow's buffers grow by doubling."""
        stored_bytes, rows = int(self.groups.sizes.sum()), self.stored.rows
        window_share = min(1.0, window_bytes / max(1, stored_bytes + ROW_COST * rows))
        window = window_share * (3 * stored_bytes * self._read_share + 2 * ROW_COST * rows)
        order = 96 * len(self.groups.rows)
        return int(window) + 2 * self.row_bytes + order + self._reader_bytes
