"""The endless sequence of rows that epochs are cut from.

Each dataset is gone through in passes, every pass in an order of its own. Several datasets take turns, so that any
stretch of the sequence has rows of each in proportion to its weight: the first dataset takes evenly spaced positions,
the second takes evenly spaced ones among those that are left, and so on.
"""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from petaudio.loading.sampling.jobs import RowRange
from petaudio.loading.sampling.order import Blocks, EpochOrder, Listed

_WEIGHT_STEPS = 1 << 30


class RowSequence:
    """The rows of one or more datasets, without end.

    Without `weights`, a dataset's weight is its rows. If `resampled`, an epoch may hold a row more than once.
    Ranks share it out in runs of `batch_rows`.
    """

    batch_rows = 1

    def __init__(self, blocks: Sequence[Blocks], weights: Sequence[float] | None, seed: int, resampled: bool) -> None:
        self.blocks, self.seed, self.resampled = blocks, seed, resampled or len(blocks) > 1
        self._rows = [int(each.rows.sum()) for each in blocks]
        self.rows = sum(self._rows)
        self.weights = [max(1, round(_WEIGHT_STEPS * w / sum(weights))) for w in weights] if weights else self._rows
        self._totals = [max(1, total) for total in itertools.accumulate(reversed(self.weights))][::-1]
        self._orders: dict[int, tuple[int, EpochOrder]] = {}

    def order(self, source: int, number: int) -> EpochOrder | Listed:
        """Give the order of a dataset's pass of that number."""
        known = self._orders.get(source)
        if not known or known[0] != number:
            # Datasets with the same groups, such as translations of one corpus, would otherwise move in step.
            self._orders[source] = known = number, EpochOrder(self.blocks[source], self.seed + (source << 64), number)
        return known[1]

    def ranges(self, start: int, stop: int) -> Iterator[RowRange]:
        """Give the rows from position `start` to `stop`, dataset by dataset."""
        owned = enumerate(self._owned(start, stop))
        return itertools.chain(
            *[self.own_ranges(source, first, last) for source, (_, first, last) in owned if first < last]
        )

    def own_ranges(self, source: int, first: int, last: int) -> Iterator[RowRange]:
        """Yield a dataset's rows for its turns from `first` to `last`."""
        while first < last:
            number, position = divmod(first, rows := self._rows[source])
            end = min(last, (number + 1) * rows)
            keys = self.keys(source, np.arange(first, end))
            yield RowRange(source, self.order(source, number), position, position + end - first, keys)
            first = end

    def rows_at(self, positions: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray | None]]:
        """Find, for each dataset, which of the rising `positions` are its own, and their rows' ids and keys."""
        for source, (places, counts) in enumerate(self.owners(positions)):
            rows, ids = self._rows[source], np.empty_like(counts)
            edges = [*np.flatnonzero(np.diff(counts // rows, prepend=-1)).tolist(), len(counts)]
            for first, last in itertools.pairwise(edges):
                ids[first:last] = self.order(source, int(counts[first]) // rows).ids_at(counts[first:last] % rows)
            yield places, ids, self.keys(source, counts)

    def keys(self, source: int, counts: np.ndarray) -> np.ndarray | None:
        """Make the keys of rows' random draws, so that a row that comes twice in an epoch draws anew."""
        return counts * len(self._rows) + source if self.resampled else None

    def _owned(self, start: int, stop: int) -> Iterator[tuple[int, int, int]]:
        """Yield for each dataset `start` among the positions that earlier ones leave, and its turns before each end."""
        for weight, total in zip(self.weights, self._totals, strict=True):
            first, last = start * weight // total, stop * weight // total
            yield start, first, last
            start, stop = start - first, stop - last

    def owners(self, positions: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield for each dataset the places in `positions` that are its turns, and how many it had before each."""
        if len(self._rows) == 1 or not len(positions):
            yield from [(np.arange(len(positions)), positions)] * len(self._rows)
            return
        start = int(positions[0])
        owned = list(self._owned(start, int(positions[-1]) + 1))
        for turns, (_, first, _) in zip(self._turns(owned, 0, len(owned)), owned, strict=True):
            low, high = (np.searchsorted(positions, start + turns, side) for side in ("left", "right"))
            times = high - low
            places = np.repeat(high - np.cumsum(times), times) + np.arange(times.sum())
            yield places, np.repeat(np.arange(first, first + len(turns)), times)

    def _turns(self, owned: Sequence[tuple[int, int, int]], low: int, high: int) -> list[np.ndarray]:
        """Find the turns of the datasets from `low` to `high`, among the positions that those before `low` leave.

        Halving the datasets keeps the work near one pass over the positions, however many datasets there are.
        """
        if high - low == 1:
            (start, first, last), weight, total = owned[low], self.weights[low], self._totals[low]
            rounds, rest = np.divmod(np.arange(first + 1, last + 1), weight)
            return [rounds * total - (-rest * total // weight) - 1 - start]
        earlier, later = self._turns(owned, low, (low + high) // 2), self._turns(owned, (low + high) // 2, high)
        taken = np.sort(np.concatenate(earlier))
        left_before = taken - np.arange(len(taken))
        return [*earlier, *(turns + np.searchsorted(left_before, turns, "right") for turns in later)]
