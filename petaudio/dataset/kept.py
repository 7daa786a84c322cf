"""The mask of which rows of a file a view has, at one bit a row."""

import itertools

import numpy as np

_BLOCK_ROWS = 4096


class RowMask:
    def __init__(self, mask: np.ndarray) -> None:
        self._bits, self._rows = np.packbits(mask), len(mask)
        self._before = np.concatenate([[0], np.cumsum(count_runs(mask, np.arange(0, len(mask), _BLOCK_ROWS)))])

    @property
    def bits(self) -> bytes:
        return self._bits.tobytes()

    def mask(self) -> np.ndarray:
        return np.unpackbits(self._bits, count=self._rows).view(bool)

    def positions(self, start: int, stop: int) -> np.ndarray:
        """Find where in the file the kept rows from number `start` to `stop` are."""
        first, last = np.searchsorted(self._before, [start, stop - 1], "right") - 1
        bits = self._bits[first * _BLOCK_ROWS // 8 : (last + 1) * _BLOCK_ROWS // 8]
        skipped = int(self._before[first])
        return np.flatnonzero(np.unpackbits(bits))[start - skipped : stop - skipped] + first * _BLOCK_ROWS


def count_runs(mask: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Count the true values from each start to the next."""
    edges = [*starts.tolist(), len(mask)]
    return np.array([np.count_nonzero(mask[start:stop]) for start, stop in itertools.pairwise(edges)], np.int64)


class RowNumbers:
    """The numbers of a file's rows, or of those that are `kept` of it, counted from `first`."""

    def __init__(self, first: int, kept: RowMask | None) -> None:
        self._first, self._kept = first, kept

    def between(self, start: int, stop: int) -> np.ndarray:
        if not self._kept:
            return self._first + np.arange(start, stop)
        mask = self._kept.mask()
        return self._first + np.count_nonzero(mask[:start]) + np.cumsum(mask[start:stop]) - 1
