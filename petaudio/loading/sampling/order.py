"""The order of an epoch's rows, as a function of group sizes, seed and epoch. Nothing here reads a file.

Runs of row groups ("blocks") are shuffled, the result is cut into windows of equal stored size, and the rows of
each window are shuffled. A row's *position* is its place in that sequence. Rows whose clips lie in the
dataset's tar files are shuffled within a window as `audio_runs` describes.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from petaudio.base.shuffling import permutation
from petaudio.base.units import KIB, MIB
from petaudio.loading.sampling.audio_runs import AudioRuns, interleaved

# A tiny group takes as long to read as a larger one, and a row has an id and a sort key.
_MIN_GROUP_COST = 4 * KIB
ROW_COST = 32
_SPAN_BYTES = 512 * KIB


@dataclass(frozen=True)
class Shuffle:
    """A way to shuffle. `block_bytes` is None to keep the stored order, and 1 to shuffle single groups.

    The rows that are shuffled together have `window_bytes` of Parquet, and `audio_bytes` of audio in tar files.
    """

    block_bytes: int | None
    window_bytes: int
    shuffle_rows: bool
    audio_bytes: int = 8 * MIB


STORED_ORDER = Shuffle(None, 2 * MIB, False)
WHOLE_GROUPS = Shuffle(1, 2 * MIB, False)
# With 512 blocks to a window, a batch of 64 rarely draws twice on one block.
SHUFFLED = Shuffle(64 * KIB, 32 * MIB, True, 64 * MIB)


class Rank(NamedTuple):
    number: int
    total: int

    def span(self, rows: int) -> tuple[int, int]:
        """Give the start and stop of this rank's even share of `rows` positions."""
        return -(-rows * self.number // self.total), -(-rows * (self.number + 1) // self.total)


class Groups(NamedTuple):
    """The first row, the rows and the stored bytes of each row group that has any rows.

    `audio_sizes` are the bytes of its clips in the dataset's tar files, and `deliveries` are as in `audio_runs`.
    """

    starts: np.ndarray
    rows: np.ndarray
    sizes: np.ndarray
    audio_sizes: np.ndarray
    deliveries: np.ndarray

    @classmethod
    def of(cls, rows: ArrayLike, sizes: ArrayLike, audio_sizes: ArrayLike = 0, deliveries: ArrayLike = 0) -> "Groups":
        counts = np.asarray(rows, np.int64)
        others = (
            np.broadcast_to(np.asarray(each, np.int64), counts.shape) for each in (sizes, audio_sizes, deliveries)
        )
        groups = cls(np.cumsum(counts) - counts, counts, *others)
        return groups if counts.all() else groups._pick(counts > 0)

    def costs(self) -> np.ndarray:
        return np.maximum(self.sizes, _MIN_GROUP_COST) + ROW_COST * self.rows

    def cost_per_row(self) -> int:
        return int(np.ceil(self.costs().sum() / max(1, self.rows.sum())))

    def shard(self, rank: Rank, seed: int | None) -> "Groups":
        """Take a rank's even share of the groups, the same in every epoch: in stored order, or shuffled by `seed`."""
        groups = self if seed is None else self._pick(permutation(len(self.rows), seed))
        ends = np.cumsum(groups.rows)
        start, stop = rank.span(int(groups.rows.sum()))
        first = np.maximum(ends - groups.rows, start)
        rows = np.minimum(ends, stop) - first
        share = groups._replace(
            starts=groups.starts + first - (ends - groups.rows),
            rows=rows,
            sizes=(groups.sizes * (rows / groups.rows)).astype(np.int64),
            audio_sizes=(groups.audio_sizes * (rows / groups.rows)).astype(np.int64),
        )._pick(rows > 0)
        return share._pick(np.argsort(share.starts))

    def _pick(self, chosen: np.ndarray) -> "Groups":
        return Groups(*(column[chosen] for column in self))


class Blocks:
    """The runs of neighbouring groups, each of which is shuffled as a whole."""

    def __init__(self, groups: Groups, shuffle: Shuffle) -> None:
        self.shuffle, self.cost_per_row = shuffle, max(1, groups.cost_per_row())
        costs = filling = groups.costs()
        block_bytes = shuffle.block_bytes or 1
        self.audio_runs: AudioRuns | None = None
        if shuffle.shuffle_rows and groups.audio_sizes.any():
            runs = AudioRuns.of(groups.starts, groups.rows, groups.audio_sizes, groups.deliveries, shuffle.audio_bytes)
            self.audio_runs = runs
            # Where clips are small, a block grows until it holds a whole run.
            filling = np.clip(groups.audio_sizes * block_bytes // runs.run_bytes, 1, costs)
        bucket = (np.cumsum(filling) - filling) // block_bytes
        gaps = np.diff(groups.starts, prepend=0) != np.roll(groups.rows, 1)
        firsts = np.flatnonzero((np.diff(bucket, prepend=-1) > 0) | gaps)
        del bucket, gaps
        self.rows = _narrowed(np.add.reduceat(groups.rows, firsts))
        self.costs = _narrowed(np.add.reduceat(costs, firsts))
        self.starts = groups.starts[firsts]
        self._deliveries = groups.deliveries[firsts] if self.audio_runs else None

    def order(self, seed: int, epoch: int) -> np.ndarray:
        if self.shuffle.block_bytes is None:
            return np.arange(len(self.rows))
        if self._deliveries is not None:
            return interleaved(self._deliveries, self.costs, seed, epoch)
        return permutation(len(self.rows), seed, epoch)


def _narrowed(counts: np.ndarray) -> np.ndarray:
    """Halve the memory of counts that fit 32 bits. A large dataset has millions of blocks."""
    return counts.astype(np.int32) if counts.max(initial=0) < 1 << 31 else counts


def _edges(counts: np.ndarray) -> np.ndarray:
    """Give the sum of the counts before each, and then that of all."""
    edges = np.zeros(len(counts) + 1, np.int64)
    edges[1:] = counts
    return np.cumsum(edges, out=edges)


class Order(ABC):
    """A sequence of dataset rows, read a window at a time. `window_edges` are positions, from 0 to its length."""

    window_edges: np.ndarray

    def window_at(self, position: int) -> int:
        return int(np.searchsorted(self.window_edges, position, "right")) - 1

    @abstractmethod
    def row_ids(self, window: int) -> np.ndarray:
        """Give the dataset rows at the window's positions."""

    def audio_edges(self, window: int) -> np.ndarray:
        """Give the positions, from the window's first to its end, between which clips are best fetched together."""
        return self.window_edges[window : window + 2]

    @abstractmethod
    def reads(self, window: int) -> list[tuple[int, int]]:
        """List disjoint runs of dataset rows that hold the window's rows, in the order in which to read them."""


class EpochOrder(Order):
    """The order of one epoch, which has every row once. `block_edges` are positions too."""

    def __init__(self, blocks: Blocks, seed: int, epoch: int) -> None:
        self._shuffle, self._key = blocks.shuffle, (seed, epoch)
        self._audio_runs = blocks.audio_runs
        self._block_starts = blocks.starts
        self._order = order = _narrowed(blocks.order(seed, epoch))
        self.block_edges = _edges(blocks.rows[order])
        cost_edges = _edges(blocks.costs[order])
        windows = -(-int(cost_edges[-1]) // blocks.shuffle.window_bytes)
        cuts = np.arange(windows) * (int(cost_edges[-1]) // max(1, windows))
        block = np.searchsorted(cost_edges, cuts, "right") - 1
        inside = (cuts - cost_edges[block]) / blocks.costs[order[block]] * blocks.rows[order[block]]
        self.window_edges = np.unique(
            np.append(self.block_edges[block] + inside.astype(np.int64), self.block_edges[-1])
        )

    def ranges(self, window: int) -> list[tuple[int, int]]:
        """List the runs of dataset rows in a window, before its rows are shuffled."""
        start, stop = self.window_edges[window : window + 2].tolist()
        first, last = np.searchsorted(self.block_edges, [start, stop - 1], "right") - 1
        edges = self.block_edges[first : last + 2]
        shifts = self._block_starts[self._order[first : last + 1]] - edges[:-1]
        edges = np.clip(edges, start, stop)
        return list(zip((edges[:-1] + shifts).tolist(), (edges[1:] + shifts).tolist(), strict=True))

    def row_ids(self, window: int) -> np.ndarray:
        ids = self._unshuffled(window)
        if self._audio_runs:
            return self._audio_runs.shuffled(ids, *self._key, window)[0]
        return ids[permutation(len(ids), *self._key, window)] if self._shuffle.shuffle_rows else ids

    def audio_edges(self, window: int) -> np.ndarray:
        if not self._audio_runs:
            return super().audio_edges(window)
        _, edges = self._audio_runs.shuffled(self._unshuffled(window), *self._key, window)
        return edges + int(self.window_edges[window])

    def _unshuffled(self, window: int) -> np.ndarray:
        return np.concatenate([np.arange(start, stop) for start, stop in self.ranges(window)])

    def reads(self, window: int) -> list[tuple[int, int]]:
        """List the runs file by file. The first and last stay put, as each may share a group with a window beside."""
        ranges, whole = self.ranges(window), len(self.window_edges) == 2
        ordered = sorted(ranges) if whole else [ranges[0], *sorted(ranges[1:-1]), *ranges[1:][-1:]]
        merged = ordered[:1]
        for start, stop in ordered[1:]:
            if start == merged[-1][1]:
                merged[-1] = (merged[-1][0], stop)
            else:
                merged.append((start, stop))
        return merged

    def ids_at(self, positions: np.ndarray) -> np.ndarray:
        """Give the dataset rows at `positions`, which are in rising order."""
        ids, edges = np.empty_like(positions), np.searchsorted(positions, self.window_edges)
        for window in np.flatnonzero(np.diff(edges)).tolist():
            inside = slice(*edges[window : window + 2])
            ids[inside] = self.row_ids(window)[positions[inside] - self.window_edges[window]]
        return ids


class Listed(Order):
    """An order of any listed rows. Those that lie close together are read at once, with the rows between them."""

    def __init__(self, ids: np.ndarray, blocks: Blocks) -> None:
        self._ids, self._span_rows = ids, max(1, _SPAN_BYTES // blocks.cost_per_row)
        window_rows = max(1, blocks.shuffle.window_bytes // blocks.cost_per_row)
        self.window_edges = np.append(np.arange(0, len(ids), window_rows), len(ids))

    def row_ids(self, window: int) -> np.ndarray:
        return self._ids[slice(*self.window_edges[window : window + 2])]

    def ids_at(self, positions: np.ndarray) -> np.ndarray:
        return np.asarray(self._ids[positions])

    def reads(self, window: int) -> list[tuple[int, int]]:
        ids = np.sort(self.row_ids(window))
        firsts = np.flatnonzero(np.diff(ids // self._span_rows, prepend=-1))
        return list(zip(ids[firsts].tolist(), (ids[np.roll(firsts, -1) - 1] + 1).tolist(), strict=True))
