"""Batches of a mix whose datasets take their turns in a random order. Nothing here reads a file.

Turns are shuffled within stretches of a rank's share. Each dataset's rows keep their order, and are read forwards.
"""

import itertools
from collections.abc import Sequence

import numpy as np

from petaudio.base.shuffling import permutation
from petaudio.loading.sampling.jobs import RowRange
from petaudio.loading.sampling.runs import Runs
from petaudio.loading.sampling.sequence import RowSequence
from petaudio.loading.sampling.shares import Share

_TURNS_IN_A_STRETCH = 64


class ScatteredBatches:
    def __init__(self, sequence: RowSequence, runs: Runs, share: Share) -> None:
        self._sequence, self._runs, self._share = sequence, runs, share
        self.rows = share.stop - share.start
        self.numbers: Sequence[int] = range(len(share))
        self._stretch_rows, self._latest = _TURNS_IN_A_STRETCH * len(sequence.blocks), dict[int, np.ndarray]()

    def span(self, number: int) -> tuple[int, int]:
        return self._share[number]

    def repeats(self, number: int) -> bool:
        return self._share.repeats(number)

    def ranges(self, start: int, stop: int) -> list[RowRange]:
        _, sources, counts = self._turns(start, stop)
        order = np.lexsort((counts, sources))
        sources, counts = sources[order], counts[order]
        edges = [0, *(1 + np.flatnonzero(np.diff(sources) | (np.diff(counts) != 1))).tolist(), len(order)]
        return [
            each
            for first, last in itertools.pairwise(edges)
            for each in self._sequence.own_ranges(int(sources[first]), int(counts[first]), int(counts[last - 1]) + 1)
        ]

    def left_from(self, place: int) -> list[tuple[int, int]]:
        """List the runs of positions that are still to come when the places before this one have been delivered."""
        share = self._share
        whole = min(share.stop, place + (share.start - place) % self._stretch_rows)
        begun = np.sort(self._turns(place, whole)[0]).tolist() if place < whole else []
        return [*((position, position + 1) for position in begun), *self._runs.between(whole, share.stop)]

    def _turns(self, start: int, stop: int) -> np.ndarray:
        """Give the position, the dataset and that one's count of turns, for each of some places."""
        origin, size, parts = min(self._share.start, start), self._stretch_rows, []
        for first in range(start - (start - origin) % size, stop, size):
            if (stretch := self._latest.get(first)) is None:
                self._latest = {first: (stretch := self._stretch(first, min(first + size, self._share.stop)))}
            parts.append(stretch[:, max(0, start - first) : stop - first])
        return np.concatenate(parts, axis=1)

    def _stretch(self, start: int, stop: int) -> np.ndarray:
        positions, turns = self._runs.at(np.arange(start, stop)), np.empty((3, stop - start), np.int64)
        for source, (places, counts) in enumerate(self._sequence.owners(positions)):
            turns[:, places] = positions[places], 0 * places + source, counts
        shuffled, wanted = np.empty_like(turns), turns[1][permutation(stop - start, self._sequence.seed, positions[0])]
        shuffled[:, np.argsort(wanted, kind="stable")] = turns[:, np.argsort(turns[1], kind="stable")]
        return shuffled
