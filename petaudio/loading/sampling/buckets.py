"""Batches of clips of about one length, with every rank on the same length at each step. Nothing here reads a file."""

import heapq
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from petaudio.base.shuffling import hashes

# Lengths are whole ticks, so that every machine cuts the same batches.
TICKS_PER_SECOND = 10_000
# A bucket's shortest clip has this share of its longest one's length, where there are clips enough.
_SPREAD = 0.93


class Limit(NamedTuple):
    """A batch's limit: `rows` clips, which once padded take at most `ticks`. A longer clip has a batch to itself."""

    ticks: int
    rows: int

    @classmethod
    def of(cls, seconds: float, batch_size: int | None, lengths: Sequence[np.ndarray]) -> "Limit":
        ticks, ordered = round(seconds * TICKS_PER_SECOND), np.sort(np.concatenate(lengths))
        most = max(1, int(np.count_nonzero(ordered * np.arange(1, len(ordered) + 1) <= ticks)))
        return cls(ticks, min(most, batch_size or most))

    def batches_per_row(self, lengths: np.ndarray) -> float:
        """Estimate the batches that clips of these lengths make, for each row."""
        return float(np.mean(1 / np.clip(self.ticks * (1 + _SPREAD) / 2 // lengths, 1, self.rows)))


class Buckets:
    """A plan of buckets. At each step a rank takes `members[start:stop]`; `starts` and `stops` are [steps, ranks].

    A batch is empty only where there are fewer rows than batches. To make a given number of `steps`, batches are
    made smaller or the last are left out. `key` is that of a shuffled epoch.
    """

    def __init__(
        self, lengths: np.ndarray, ranks: int, limit: Limit, steps: int | None, key: tuple[int, ...] | None
    ) -> None:
        self.members = np.argsort(-lengths, kind="stable")
        edges, counts = _buckets(lengths[self.members], ranks, limit)
        _add_steps(np.diff(edges).tolist(), counts, (steps or 0) - sum(counts))
        cuts = [np.empty((2, 0, ranks), np.int64)]
        for (start, stop), count in zip(itertools.pairwise(edges), counts, strict=True):
            self.members[start:stop].sort()  # So each rank reads a part of the dataset of its own, and forwards.
            cuts.append(start + _cuts(stop - start, count, ranks))
        starts, stops = np.concatenate(cuts, axis=1)
        # A step comes when one of its rows is due. If that were always the last, small buckets would end each epoch.
        share = hashes(np.arange(len(starts)), *key) / 2.0**64 if key else np.ones(len(starts))
        due = np.minimum(starts + (share[:, None] * (stops - starts)).astype(np.int64), stops - 1)
        order = np.argsort(self.members[due].sum(axis=1), kind="stable")[:steps]
        # Steps that some ranks lack come last, so that ranks with as many batches are at the same step.
        order = order[np.argsort((starts == stops).sum(axis=1)[order], kind="stable")]
        self.starts, self.stops = starts[order], stops[order]

    def places(self, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
        """Give the places of some batches, end to end."""
        sizes = stops - starts
        return self.members[np.repeat(stops - np.cumsum(sizes), sizes) + np.arange(sizes.sum())]


def _buckets(lengths: np.ndarray, ranks: int, limit: Limit) -> tuple[list[int], list[int]]:
    """Find the edges of the buckets in `lengths`, which fall, and the steps of each."""
    rows, rising, edges, counts = len(lengths), -lengths, [0], []
    while (start := edges[-1]) < rows:
        longest = int(lengths[start])
        step_rows = ranks * max(1, min(limit.rows, limit.ticks // longest))
        alike = int(np.searchsorted(rising, rising.dtype.type(-int(longest * _SPREAD)), "right")) - start
        counts.append(max(1, alike // step_rows))
        edges.append(start + counts[-1] * step_rows)
    # Earlier buckets leave a row for each later batch.
    batches = ranks * np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])
    return np.minimum(rows, np.maximum(batches, np.minimum(edges, rows - batches[-1] + batches))).tolist(), counts


def _cuts(rows: int, steps: int, ranks: int) -> np.ndarray:
    """Give the starts and the stops of a bucket's batches, as [2, steps, ranks]."""
    ends = np.arange(steps * ranks + 1)
    if rows < steps * ranks:
        return np.minimum(rows, [ends[:-1], ends[1:]]).reshape(2, steps, ranks)
    ends = rows * ends // (steps * ranks)
    return np.stack([ends[:-1], ends[1:]]).reshape(2, ranks, steps).transpose(0, 2, 1)


def _add_steps(sizes: list[int], counts: list[int], more: int) -> None:
    """Add `more` steps to `counts`. Each goes to the bucket whose batches then stay largest."""
    heap = [(-size / (count + 1), bucket) for bucket, (size, count) in enumerate(zip(sizes, counts, strict=True))]
    heapq.heapify(heap)
    for _ in range(more if heap else 0):
        bucket = heap[0][1]
        counts[bucket] += 1
        heapq.heapreplace(heap, (-sizes[bucket] / (counts[bucket] + 1), bucket))
