"""Batches that are limited by their rows' lengths. Nothing here reads a file.

Rows that will be padded are put in buckets of about one length, with every rank on the same length at each step. Rows
that will be packed end to end are chosen to fill each batch.
"""

import bisect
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
# Rows are packed within runs of at least so many, and of so many batches, so that a rank reads forwards.
_RUN_ROWS = 4096
_RUN_BATCHES = 32
# Rows that take more than this share of a batch are placed first, longest first. Others keep their random order.
_LONG_SHARE = 1 / 16
_FULL_SHARE = 0.95


class Limit(NamedTuple):
    """A batch's limit: `rows` rows, which take at most `ticks` once padded, or end to end if they are `packed`.

    A longer row has a batch to itself.
    """

    ticks: int
    rows: int
    packed: bool = False

    @classmethod
    def of(cls, ticks: int, batch_size: int | None, lengths: Sequence[np.ndarray], packed: bool = False) -> "Limit":
        ordered = np.sort(np.concatenate(lengths))
        taken = ordered.cumsum(dtype=np.int64) if packed else ordered * np.arange(1, len(ordered) + 1)
        most = max(1, int(np.count_nonzero(taken <= ticks)))
        return cls(ticks, min(most, batch_size or most), packed)

    def batches_per_row(self, lengths: np.ndarray) -> float:
        """Estimate the batches that rows of these lengths make, for each row."""
        if self.packed:
            return max(float(lengths.mean()) / self.ticks, 1 / self.rows)
        return float(np.mean(1 / np.clip(self.ticks * (1 + _SPREAD) / 2 // lengths, 1, self.rows)))


class Buckets:
    """A plan of batches. At each step a rank takes `members[start:stop]`; `starts` and `stops` are [steps, ranks].

    A batch is empty only where there are fewer rows than batches. To make a given number of `steps`, batches are made
    smaller. If more are needed, there are more, unless the last are `cut`. `key` is that of a shuffled epoch.
    """

    def __init__(
        self, lengths: np.ndarray, ranks: int, limit: Limit, steps: int | None, key: tuple[int, ...] | None, cut: bool
    ) -> None:
        self.members, (starts, stops) = (_packed if limit.packed else _bucketed)(lengths, ranks, limit, steps or 0)
        # A step comes when one of its rows is due. If that were always the last, small buckets would end each epoch.
        share = hashes(np.arange(len(starts)), *key) / 2.0**64 if key else np.ones(len(starts))
        due = np.minimum(starts + (share[:, None] * (stops - starts)).astype(np.int64), stops - 1)
        order = np.argsort(self.members[due].sum(axis=1), kind="stable")[: steps if cut else None]
        # Steps that some ranks lack come last, so that ranks with as many batches are at the same step.
        order = order[np.argsort((starts == stops).sum(axis=1)[order], kind="stable")]
        self.starts, self.stops = starts[order], stops[order]

    def places(self, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
        """Give the places of some batches, end to end."""
        sizes = stops - starts
        return self.members[np.repeat(stops - np.cumsum(sizes), sizes) + np.arange(sizes.sum())]


def _bucketed(lengths: np.ndarray, ranks: int, limit: Limit, steps: int) -> tuple[np.ndarray, np.ndarray]:
    """Give the rows bucket by bucket, and the starts and the stops of their batches, as [2, steps, ranks]."""
    members = np.argsort(-lengths, kind="stable")
    edges, counts = _buckets(lengths[members], ranks, limit)
    _add_steps(np.diff(edges).tolist(), counts, steps - sum(counts))
    cuts = [np.empty((2, 0, ranks), np.int64)]
    for (start, stop), count in zip(itertools.pairwise(edges), counts, strict=True):
        members[start:stop].sort()  # So each rank reads a part of the dataset of its own, and forwards.
        cuts.append(start + _cuts(stop - start, count, ranks))
    return members, np.concatenate(cuts, axis=1)


def _packed(lengths: np.ndarray, ranks: int, limit: Limit, steps: int) -> tuple[np.ndarray, np.ndarray]:
    """Give the rows batch by batch, and the starts and the stops of those batches, as [2, steps, ranks]."""
    batch_of = _fill_batches(lengths, limit)
    members = np.argsort(batch_of, kind="stable")
    sizes = np.unique(batch_of, return_counts=True)[1]
    steps = max(steps, -(-len(sizes) // ranks))
    parts = [1] * len(sizes)
    _add_steps(sizes.tolist(), parts, min(len(lengths), steps * ranks) - len(sizes))
    firsts = (sizes.cumsum() - sizes).tolist()
    ends = [
        first + size * part // count
        for first, size, count in zip(firsts, sizes.tolist(), parts, strict=True)
        for part in range(count)
    ]
    edges = np.array(ends + [len(lengths)] * (1 + steps * ranks - len(ends)))
    cuts = np.stack([edges[:-1], edges[1:]])
    if len(lengths) < steps * ranks:
        return members, cuts.reshape(2, steps, ranks)
    return members, cuts.reshape(2, ranks, steps).transpose(0, 2, 1)


def _fill_batches(lengths: np.ndarray, limit: Limit) -> np.ndarray:
    """Give each row's batch, which is the fullest that has room for it. A batch is named by one of its rows."""
    batch_of = np.empty(len(lengths), np.int64)
    run_rows = max(_RUN_ROWS, int(_RUN_BATCHES / limit.batches_per_row(lengths))) if len(lengths) else 1
    open_batches: list[tuple[int, int, int]] = []  # The room, name and rows of each, in rising order.
    for first in range(0, len(lengths), run_rows):
        own = lengths[first : first + run_rows]
        order = np.argsort(-own * (own > _LONG_SHARE * limit.ticks), kind="stable")
        batches = []
        for row, length in zip((first + order).tolist(), own[order].tolist(), strict=True):
            place = bisect.bisect_left(open_batches, (length,))
            room, name, rows = open_batches.pop(place) if place < len(open_batches) else (limit.ticks, row, 0)
            batches.append(name)
            if room > length and rows + 1 < limit.rows:
                bisect.insort(open_batches, (room - length, name, rows + 1))
        batch_of[first + order] = batches
        # Only a batch of this run that is far from full waits for the rows of the next.
        open_batches = [each for each in open_batches if each[0] > (1 - _FULL_SHARE) * limit.ticks and each[1] >= first]
    return batch_of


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
