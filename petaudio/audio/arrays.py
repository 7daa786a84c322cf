"""The arrays of several rows in one buffer, which is the form that kernels work on.

A row's array is some *lines* of one length: one for mono audio, and one for each channel or band otherwise.
"""

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

FLOAT32 = np.dtype(np.float32)
# The columns of `Arrays.spans`: where a row starts in the buffer, its lines, their length, and how far apart they lie.
START, HEIGHT, LENGTH, STRIDE = range(4)
# Given a number of values and their dtype, returns contiguous memory for them.
Allocate = Callable[[int, np.dtype], np.ndarray]


@dataclass(slots=True, eq=False)
class Shapes:
    """The shape of each row's array: its `leading` axes, whose product is its height, and then its length.

    Waveforms have their sample `rates`, where those are known. Rates are not `certain` once a user's function has
    replaced the waveform, since it may have resampled it.
    """

    leading: list[tuple[int, ...]]
    heights: np.ndarray
    lengths: np.ndarray
    rates: np.ndarray | None = None
    certain: bool = True
    dtype: np.dtype = FLOAT32

    @staticmethod
    def alike(rows: int, shape: Sequence[int], dtype: np.dtype = FLOAT32, rate: int | None = None) -> "Shapes":
        """Make the shapes of rows that all have one `shape`."""
        table = np.empty((3, rows), np.int64)
        table[0], table[1], table[2] = math.prod(shape[:-1]), shape[-1], rate or 0
        return Shapes([tuple(shape[:-1])] * rows, table[0], table[1], table[2] if rate else None, True, dtype)

    @staticmethod
    def of(arrays: Sequence[np.ndarray], dtype: np.dtype = FLOAT32) -> "Shapes":
        """Take the shapes of arrays that have at least one axis."""
        leading = [array.shape[:-1] for array in arrays]
        heights = np.array(list(map(math.prod, leading)), np.int64)
        return Shapes(leading, heights, np.array([array.shape[-1] for array in arrays], np.int64), dtype=dtype)

    def along(self, axis: int) -> np.ndarray:
        """Give each row's size on an axis, which it must have."""
        if axis == -1:
            return self.lengths
        return np.array(
            [(*axes, length)[axis] for axes, length in zip(self.leading, self.lengths.tolist(), strict=True)], np.int64
        )

    def with_lengths(self, lengths: np.ndarray) -> "Shapes":
        return Shapes(self.leading, self.heights, lengths, self.rates, self.certain)

    def with_bands(self, bands: int, frames: np.ndarray) -> "Shapes":
        """Make the shapes of features that turn each line into `bands` lines of `frames`."""
        return Shapes(list(map(operator.add, self.leading, itertools.repeat((bands,)))), self.heights * bands, frames)


class Arrays(Shapes):
    """Rows whose values lie in `data`, a flat array, where the int64 table `spans` [rows, 4] says.

    Rows that will lie in a worker's scratch memory have None for their data, and so do those not yet given a place.
    """

    __slots__ = ("data", "spans")

    def __init__(self, shapes: Shapes, data: Any, spans: np.ndarray) -> None:
        self.leading, self.rates, self.certain, self.dtype = shapes.leading, shapes.rates, shapes.certain, shapes.dtype
        self.data, self.spans, self.heights, self.lengths = data, spans, spans[:, HEIGHT], spans[:, LENGTH]

    @classmethod
    def empty(cls, shapes: Shapes, allocate: Allocate = np.empty) -> Self:
        """Lay rows out end to end, in new memory."""
        spans, size = packed_spans(shapes)
        return cls(shapes, allocate(size, shapes.dtype), spans)

    @classmethod
    def of_block(cls, block: np.ndarray) -> Self:
        """View an array of at least two axes as rows."""
        shapes = Shapes.alike(len(block), block.shape[1:], block.dtype)
        return cls(shapes, np.ascontiguousarray(block).reshape(-1), packed_spans(shapes)[0])

    @classmethod
    def of_flat(cls, values: np.ndarray, shapes: np.ndarray) -> Self:
        """View values that lie end to end as rows of the int64 `shapes` [rows, axes]."""
        leading = list(map(tuple, shapes[:, :-1].tolist()))
        described = Shapes(leading, shapes[:, :-1].prod(axis=1), shapes[:, -1], dtype=values.dtype)
        return cls(described, values, packed_spans(described)[0])

    def __len__(self) -> int:
        return len(self.leading)

    def __getitem__(self, rows: np.ndarray) -> "Arrays":
        """Pick some rows, whose values stay where they are."""
        picked = Arrays(self, self.data, self.spans[rows])
        picked.leading = [self.leading[row] for row in rows.tolist()]
        picked.rates = None if self.rates is None else self.rates[rows]
        return picked

    def part(self, rows: slice, scratch: tuple[np.ndarray, int] | None = None) -> "Arrays":
        """Pick a run of rows. If they have no data, they lie in `scratch`: some memory, and where their spans start."""
        picked, spans = object.__new__(Arrays), self.spans[rows]
        picked.data, picked.spans, picked.heights, picked.lengths = self.data, spans, spans[:, HEIGHT], spans[:, LENGTH]
        if self.data is None and scratch:
            picked.data, picked.spans = scratch[0], spans - (scratch[1], 0, 0, 0)
        picked.leading, picked.rates = self.leading[rows], None if self.rates is None else self.rates[rows]
        picked.certain, picked.dtype = self.certain, self.dtype
        return picked

    def rows(self) -> list[np.ndarray]:
        """View each row as an array of its own shape."""
        data = self.data
        return [
            data[start : start + height * stride].reshape(*axes, stride)[..., :length]
            for axes, (start, height, length, stride) in zip(self.leading, self.spans.tolist(), strict=True)
        ]

    def copy_from(self, source: "Arrays", offsets: np.ndarray | None = None) -> None:
        """Fill each line from the same line of `source`, from `offsets` on, and with zeros past that line's end."""
        from petaudio.audio.kernels.copying import copy_lines

        offsets = np.zeros(len(self.spans), np.int64) if offsets is None else offsets
        # Kernels are compiled anew for an array that cannot be written to, which this may be.
        address, target = source.data.__array_interface__["data"][0], self.data.view(np.uint8)
        copy_lines(address, source.spans, offsets, target, self.spans, self.dtype.itemsize)

    def pad(self, value: np.ndarray) -> None:
        """Fill the gap after each line with `value`, an array of one element."""
        from petaudio.audio.kernels.copying import fill_gaps

        fill_gaps(self.data.view(np.uint8), self.spans, value.view(np.uint8))


def packed_spans(shapes: Shapes) -> tuple[np.ndarray, int]:
    """Make the spans of rows that lie end to end, and count their values."""
    sizes = shapes.heights * shapes.lengths
    ends, spans = sizes.cumsum(), np.empty((len(sizes), 4), np.int64)
    spans[:, START], spans[:, HEIGHT] = ends - sizes, shapes.heights
    spans[:, LENGTH] = spans[:, STRIDE] = shapes.lengths
    return spans, int(ends[-1]) if len(ends) else 0
