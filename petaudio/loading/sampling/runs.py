"""A set of positions, kept as runs. Nothing here reads a file."""

import numpy as np


class Runs:
    """A set of positions, as disjoint runs in rising order. A position's *place* is its number within the set."""

    def __init__(self, starts: np.ndarray, stops: np.ndarray) -> None:
        self._starts, self._stops = starts[stops > starts], stops[stops > starts]
        self._places = np.concatenate([[0], np.cumsum(self._stops - self._starts)])

    @classmethod
    def of(cls, spans: list[tuple[int, int]]) -> "Runs":
        return cls(*np.array(spans, np.int64).reshape(-1, 2).T)

    def __len__(self) -> int:
        return int(self._places[-1])

    def between(self, first: int, last: int) -> list[tuple[int, int]]:
        """Give the runs of positions at the places from `first` to `last`."""
        spans, run = [], int(self._places.searchsorted(first, "right")) - 1
        while first < last:
            shift, end = int(self._starts[run] - self._places[run]), min(last, int(self._places[run + 1]))
            spans.append((first + shift, end + shift))
            first, run = end, run + 1
        return spans

    def at(self, places: np.ndarray) -> np.ndarray:
        return places + (self._starts - self._places[:-1])[self._places.searchsorted(places, "right") - 1]

    def places_of(self, positions: np.ndarray) -> np.ndarray:
        """Count how many of the set come before each of `positions`."""
        run = np.maximum(0, self._starts.searchsorted(positions, "right") - 1)
        return self._places[run] + np.clip(positions, self._starts[run], self._stops[run]) - self._starts[run]
