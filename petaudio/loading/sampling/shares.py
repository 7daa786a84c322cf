"""Which positions of an epoch a rank takes, and where its batches are cut. Nothing here reads a file."""

import itertools
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from petaudio.loading.sampling.order import Rank


class Cuts(Protocol):
    """A sequence of runs of positions, each as (start, stop)."""

    def __len__(self) -> int: ...

    def __getitem__(self, number: int, /) -> tuple[int, int]: ...


@dataclass(frozen=True)
class Share:
    """A rank's batches: the positions from `start` to `stop`, in `batches` runs."""

    start: int
    stop: int
    batches: int
    batch_size: int

    def __len__(self) -> int:
        return self.batches

    def __getitem__(self, number: int) -> tuple[int, int]:
        if not 0 <= number < self.batches:
            raise IndexError(number)
        if self.stop - self.start < self.batches:  # One row each; the last repeats.
            position = min(self.start + number, self.stop - 1)
            return position, position + 1
        return self._edge(number), self._edge(number + 1)

    def repeats(self, number: int) -> bool:
        """Whether this batch's row was delivered before, here or on another rank."""
        return self.start + number >= self.stop

    def reached(self, steps: int) -> int:
        """Give the first position that is still to come after that many batches."""
        return self.stop if steps >= self.batches or self.repeats(steps) else self[steps][0]

    def _edge(self, number: int) -> int:
        """Find where a batch starts. Batches are full, except that each later one is left at least a row."""
        return min(self.start + number * self.batch_size, self.stop - (self.batches - number))


def share_of(rows: int, rank: Rank, batch_size: int, *, drop_last: bool, even_batches: bool) -> Share:
    start, stop = rank.span(rows)
    if drop_last:
        batches = rows // rank.total // batch_size
        return Share(start, start + batches * batch_size, batches, batch_size)
    most = -(-rows // rank.total) if even_batches else stop - start
    return Share(start, stop, -(-most // batch_size), batch_size)


def even_cuts(rows: int, size: int) -> Cuts:
    return Share(0, rows, -(-rows // size), size)


def cuts_at(edges: np.ndarray, start: int, stop: int) -> Cuts:
    return list(itertools.pairwise(np.unique(np.clip(edges, start, stop)).tolist()))
