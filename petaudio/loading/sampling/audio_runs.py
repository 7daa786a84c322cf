"""The order of a window's rows where their clips lie in the dataset's tar files. Nothing here reads a file.

An object store is read fast only in long requests, so neighbouring clips should be needed at about the same time.
The rows are cut into *runs* of neighbours, the runs are dealt into *audio windows*, and each of those is shuffled.

A run adds no likeness to a batch if a conversion shuffled its rows. The rows that one conversion shuffled together
are a *delivery*, and deliveries may differ, as when each day's has other speakers. So every audio window takes its
share of each delivery. Rows that were stored unshuffled may be sorted by anything, and each is a run of its own.
"""

from typing import NamedTuple

import numpy as np

from petaudio.base.shuffling import hashes
from petaudio.base.units import MIB

UNSHUFFLED = 0
# A run is cut by the mean size of its clips, so it is kept well within the 8 MiB of one request.
_RUN_BYTES = 6 * MIB


class AudioRuns(NamedTuple):
    """For each row group: its first row, its delivery, the bytes of one row's clips, and those of a run there."""

    starts: np.ndarray
    deliveries: np.ndarray
    row_bytes: np.ndarray
    run_bytes: np.ndarray
    window_bytes: int

    @classmethod
    def of(
        cls, starts: np.ndarray, rows: np.ndarray, sizes: np.ndarray, deliveries: np.ndarray, window_bytes: int
    ) -> "AudioRuns":
        """Choose the size of runs, given each group's rows and the `sizes` of its audio."""
        shares = np.bincount(deliveries, sizes)[deliveries] / sizes.sum()
        run_bytes = np.clip(shares * window_bytes, 1, _RUN_BYTES).astype(np.int64)
        run_bytes[deliveries == UNSHUFFLED] = 1
        return cls(starts, deliveries, np.maximum(1, sizes // rows), run_bytes, window_bytes)

    def shuffled(self, ids: np.ndarray, *key: int) -> tuple[np.ndarray, np.ndarray]:
        """Order some rows, and give with them the places where audio windows start and end."""
        ids = np.sort(ids)
        groups = self.starts.searchsorted(ids, "right") - 1
        firsts = self._run_starts(ids, groups)
        sizes = np.add.reduceat(self.row_bytes[groups], firsts)
        order = interleaved(self.deliveries[groups[firsts]], sizes, *key)
        count = -(-int(sizes.sum()) // self.window_bytes)
        middles = np.cumsum(sizes[order]) - sizes[order] // 2
        run_windows = np.empty(len(firsts), np.int64)
        run_windows[order] = np.minimum(count - 1, middles * count // sizes.sum())
        windows = np.repeat(run_windows, np.diff(firsts, append=len(ids)))
        edges = np.unique(np.append(0, np.cumsum(np.bincount(windows))))
        return ids[np.lexsort((hashes(ids, *key, 0), windows))], edges

    def _run_starts(self, ids: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """Cut each unbroken stretch of one delivery's rows into equal runs."""
        breaks = (np.diff(ids, prepend=-2) > 1) | (np.diff(self.deliveries[groups], prepend=-1) != 0)
        firsts = np.flatnonzero(breaks)
        rows = np.diff(firsts, append=len(ids))
        sizes = np.add.reduceat(self.row_bytes[groups], firsts)
        runs = np.clip(np.rint(sizes / self.run_bytes[groups[firsts]]).astype(np.int64), 1, rows)
        stretches = np.repeat(np.arange(len(firsts)), runs)
        numbers = np.arange(len(stretches)) - (np.cumsum(runs) - runs)[stretches]
        return np.asarray(firsts[stretches] + numbers * rows[stretches] // runs[stretches])


def interleaved(deliveries: np.ndarray, sizes: np.ndarray, *key: int) -> np.ndarray:
    """Order runs of rows at random, but so that those of each delivery are evenly spaced."""
    order = np.lexsort((hashes(np.arange(len(sizes)), *key, 1), deliveries))
    deliveries, sizes = deliveries[order], sizes[order]
    totals = np.bincount(deliveries, sizes)
    before = np.cumsum(sizes) - sizes - (np.cumsum(totals) - totals)[deliveries]
    offsets = hashes(deliveries, *key, 2) / 2.0**64
    return order[np.argsort((before + offsets * sizes) / totals[deliveries], kind="stable")]
