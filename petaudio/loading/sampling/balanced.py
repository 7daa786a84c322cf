"""Passes whose rows are drawn by weight, or as some classes to a batch. Nothing here reads a file.

Draws are systematic: evenly spaced along the weights, from a random start. So every row and every class comes its
expected number of times, rounded up or down.
"""

from typing import NamedTuple

import numpy as np

from petaudio.base.shuffling import hashes, permutation
from petaudio.errors import OptionError
from petaudio.loading.sampling.order import Blocks, Listed
from petaudio.loading.sampling.sequence import RowSequence

# The classes and the weights, two passes, and what it takes to make one.
BALANCE_BYTES_PER_ROW = 96


class Weighted(NamedTuple):
    """Each row's class, numbered from 0, and its weight. `name` says how they came about."""

    name: str
    classes: np.ndarray
    weights: np.ndarray
    rows_per_class: int | None


class BalancedSequence(RowSequence):
    def __init__(self, blocks: Blocks, weighted: Weighted, seed: int, batch_size: int | None) -> None:
        super().__init__([blocks], None, seed, resampled=True)
        self._weighted, self._latest = weighted, dict[int, Listed]()
        if per_class := weighted.rows_per_class:
            classes = int(weighted.classes.max()) + 1
            if not batch_size or batch_size % per_class or batch_size > classes * per_class:
                raise OptionError(
                    f"with rows_per_value={per_class} and {classes:,} classes, batch_size must be a multiple of "
                    f"{per_class}, up to {classes * per_class:,}, and max_batch_seconds cannot be set"
                )
            self.batch_rows, self.rows = batch_size, -(-self.rows // batch_size) * batch_size
            self._rows = [self.rows]

    def order(self, source: int, number: int) -> Listed:
        if not (order := self._latest.get(number)):
            ids = self._by_class(number) if self._weighted.rows_per_class else self._by_weight(number)
            self._latest = {number: (order := Listed(ids, self.blocks[0]))}
        return order

    def _members(self, number: int) -> np.ndarray:
        """List the rows class by class, each in a random order."""
        shuffled = permutation(len(self._weighted.classes), self.seed, number, 0)
        return shuffled[np.argsort(self._weighted.classes[shuffled], kind="stable")]

    def _uniform(self, count: int, number: int) -> np.ndarray:
        return 0.001 + 0.998 * (hashes(np.arange(count), self.seed, number, 1) / 2.0**64)

    def _by_weight(self, number: int) -> np.ndarray:
        members = self._members(number)
        counts = _systematic(self._weighted.weights[members][None], self.rows, self._uniform(1, number))[0]
        return np.repeat(members, counts)[permutation(self.rows, self.seed, number, 2)]

    def _by_class(self, number: int) -> np.ndarray:
        """Fill rounds of batches, in each of which a class comes at most once to a batch and about once in all."""
        _, classes, weights, per_class = self._weighted
        assert per_class
        sizes, places = np.bincount(classes), self.batch_rows // per_class
        batches, in_round = self.rows // self.batch_rows, len(sizes) // places
        rounds, shares = -(-batches // in_round), _capped(np.bincount(classes, weights), places)
        turns = hashes(np.arange(rounds * len(sizes)), self.seed, number, 2).reshape(rounds, -1).argsort(axis=1)
        counts = _systematic(shares[turns], in_round * places, self._uniform(rounds, number))
        dealt = np.repeat(turns.ravel(), counts.ravel()).reshape(rounds, places, in_round).transpose(0, 2, 1)
        groups = dealt.reshape(-1, places)[permutation(rounds * in_round, self.seed, number, 3)[:batches]].ravel()
        earlier, drawn = np.empty(len(groups), np.int64), np.bincount(groups, minlength=len(sizes))
        earlier[np.argsort(groups, kind="stable")] = np.arange(len(groups)) - np.repeat(drawn.cumsum() - drawn, drawn)
        within = (earlier[:, None] * per_class + np.arange(per_class)) % sizes[groups, None]
        return self._members(number)[((sizes.cumsum() - sizes)[groups, None] + within).ravel()]


def _systematic(weights: np.ndarray, draws: int, starts: np.ndarray) -> np.ndarray:
    """Count how many of `draws` fall on each weight, for each line of weights."""
    reached = weights.cumsum(axis=1)
    return np.diff((reached / reached[:, -1:] * draws + starts[:, None]).astype(np.int64), prepend=0)


def _capped(weights: np.ndarray, places: int) -> np.ndarray:
    """Lower the largest weights until none has more than one of a batch's `places`."""
    falling = np.sort(weights)[::-1]
    levels = np.cumsum(falling[::-1])[::-1][:places] / np.arange(places, 0, -1)
    return np.minimum(weights, levels[np.argmax(falling[:places] <= levels)])
