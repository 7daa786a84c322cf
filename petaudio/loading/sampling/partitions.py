"""Dealing an epoch's rows, or those that are left of it, into every rank's batches. Nothing here reads a file."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from petaudio.loading.sampling.buckets import Buckets, Limit
from petaudio.loading.sampling.jobs import RowRange
from petaudio.loading.sampling.order import Listed, Rank
from petaudio.loading.sampling.position import Layout
from petaudio.loading.sampling.runs import Runs
from petaudio.loading.sampling.scattered import ScatteredBatches
from petaudio.loading.sampling.sequence import RowSequence
from petaudio.loading.sampling.shares import Share, share_of

# A bucketed partition and the next one, with what it takes to make that.
PLAN_BYTES_PER_ROW = 160


class RankBatches(Protocol):
    """One rank's batches: `numbers` are the steps at which it has one."""

    rows: int
    numbers: Sequence[int]

    def span(self, number: int) -> tuple[int, int]: ...

    def ranges(self, start: int, stop: int) -> list[RowRange]: ...

    def repeats(self, number: int) -> bool:
        """Whether this batch is only there to make the ranks even, with a row that another batch has too."""


class Partition(Protocol):
    steps: int
    repeats_rows: bool

    def batches(self, rank: int) -> RankBatches: ...

    def left_after(self, steps: int) -> Runs: ...


class EvenPartition:
    """A partition in which each rank takes a contiguous run of the positions, in batches of one size."""

    def __init__(self, sequence: RowSequence, runs: Runs, layout: Layout) -> None:
        self._sequence, self._runs, self._layout = sequence, runs, layout
        self.steps = len(self._share(0))
        self.repeats_rows = layout.even_batches and len(runs) // sequence.batch_rows < self.steps * layout.ranks

    def batches(self, rank: int) -> "EvenBatches | ScatteredBatches":
        return (ScatteredBatches if self._layout.scattered else EvenBatches)(
            self._sequence, self._runs, self._share(rank)
        )

    def left_after(self, steps: int) -> Runs:
        runs, unit, spans = self._runs, self._sequence.batch_rows, []
        for rank in range(self._layout.ranks):
            share, (_, stop) = self._share(rank), Rank(rank, self._layout.ranks).span(len(runs) // unit)
            spans += self.batches(rank).left_from(share.reached(steps))
            spans += runs.between(share.stop * unit, stop * unit)
        return Runs.of(spans)

    def _share(self, rank: int) -> Share:
        layout, unit = self._layout, self._sequence.batch_rows
        return share_of(
            len(self._runs) // unit,
            Rank(rank, layout.ranks),
            (layout.batch_size or 1) // unit,
            drop_last=layout.drop_last,
            even_batches=layout.even_batches,
        )


class EvenBatches:
    def __init__(self, sequence: RowSequence, runs: Runs, share: Share) -> None:
        self.sequence, self.runs, self.share = sequence, runs, share
        self.rows = (share.stop - share.start) * sequence.batch_rows
        self.numbers: Sequence[int] = range(len(share))

    def span(self, number: int) -> tuple[int, int]:
        start, stop = self.share[number]
        return start * self.sequence.batch_rows, stop * self.sequence.batch_rows

    def left_from(self, place: int) -> list[tuple[int, int]]:
        """List the runs of positions from a place in the share on."""
        return self.runs.between(place * self.sequence.batch_rows, self.share.stop * self.sequence.batch_rows)

    def ranges(self, start: int, stop: int) -> list[RowRange]:
        return [take for span in self.runs.between(start, stop) for take in self.sequence.ranges(*span)]

    def repeats(self, number: int) -> bool:
        return self.share.repeats(number)


class BucketPartition:
    """A partition into batches that are limited by length. `lengths` has those of each dataset's rows."""

    def __init__(
        self,
        sequence: RowSequence,
        runs: Runs,
        layout: Layout,
        lengths: Sequence[np.ndarray],
        limit: Limit,
        steps: int | None,
        key: tuple[int, ...] | None,
    ) -> None:
        self._sequence, self._runs, self._even = sequence, runs, layout.even_batches
        in_order = np.empty(len(runs), np.int32)
        for own, (places, ids, _) in zip(lengths, sequence.rows_at(runs.at(np.arange(len(runs)))), strict=True):
            in_order[places] = own[ids]
        self._buckets = Buckets(in_order, layout.ranks, limit, steps, key, cut=not layout.spare_steps)
        self.steps = len(self._buckets.starts)
        self.repeats_rows = self._even and bool((self._buckets.starts == self._buckets.stops).any())

    def batches(self, rank: int) -> "_BucketBatches":
        starts, stops = self._buckets.starts[:, rank], self._buckets.stops[:, rank]
        repeated = (starts == stops) & self._even
        positions = self._runs.at(self._buckets.places(starts - repeated, stops))
        return _BucketBatches(self._sequence, positions, stops - starts + repeated, repeated)

    def left_after(self, steps: int) -> Runs:
        buckets = self._buckets
        left = self._runs.at(np.sort(buckets.places(buckets.starts[steps:].ravel(), buckets.stops[steps:].ravel())))
        return Runs(left, left + 1)


class _BucketBatches:
    def __init__(self, sequence: RowSequence, positions: np.ndarray, sizes: np.ndarray, repeated: np.ndarray) -> None:
        self.rows, self._edges, self._repeated = len(positions), np.append(0, np.cumsum(sizes)), repeated
        self.numbers: Sequence[int] = np.flatnonzero(sizes).tolist()
        self._sources = []
        rising = np.argsort(positions)
        for blocks, (places, ids, keys) in zip(sequence.blocks, sequence.rows_at(positions[rising]), strict=True):
            turn = np.argsort(own := rising[places])
            self._sources.append((own[turn], Listed(ids[turn], blocks), None if keys is None else keys[turn]))

    def span(self, number: int) -> tuple[int, int]:
        return int(self._edges[number]), int(self._edges[number + 1])

    def ranges(self, start: int, stop: int) -> list[RowRange]:
        ranges = []
        for source, (places, order, keys) in enumerate(self._sources):
            first, last = np.searchsorted(places, [start, stop]).tolist()
            if first < last:
                ranges.append(RowRange(source, order, first, last, None if keys is None else keys[first:last]))
        return ranges

    def repeats(self, number: int) -> bool:
        return bool(self._repeated[number])
