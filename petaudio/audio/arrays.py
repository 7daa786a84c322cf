"""The arrays of several rows in one buffer, which is the form that kernels work on.

A row's array is some *lines* of one length: one for mono audio, and one for each channel or band otherwise.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

FLOAT32 = np.dtype(np.float32)
# The columns of `Arrays.spans`: where a row starts in the buffer, its lines, their length, and how far apart they lie.
START, HEIGHT, LENGTH, STRIDE = range(4)
# Given a number of values and their dtype, returns contiguous memory for them.
Allocate = Callable[[int, np.dtype], np.ndarray]


@dataclass(slots=True, eq=False)
class Shapes:
    """The shape of each row's array in one field, for some rows.

    Attributes:
        leading: Each row's axes but the last: () for mono audio, and (channels,) or (bands,) otherwise.
        heights: The product of those axes for each row, as int64.
        lengths: Each row's size on the last axis, as int64.
        rates: Each row's samples or frames in a second, or None where they are not known.
        certain: Whether the rates can be trusted. They cannot once a function has changed a row's length, since it may
            have resampled it.
        dtype: The type of the values.
        valid: Each row's samples or frames that are not padding, or None if no row is padded.

    Examples:
        >>> shapes = steps.Shapes.of([audio, audio[:4000]])
        >>> shapes.with_lengths(2 * shapes.lengths).lengths.tolist()
        [32000, 8000]
    """

    leading: list[tuple[int, ...]]
    heights: np.ndarray
    lengths: np.ndarray
    rates: np.ndarray | None = None
    certain: bool = True
    dtype: np.dtype = FLOAT32
    valid: np.ndarray | None = None

    @staticmethod
    def alike(rows: int, shape: Sequence[int], dtype: np.dtype = FLOAT32, rate: float | None = None) -> "Shapes":
        """Make the shapes of rows that all have one `shape`."""
        heights = filled(rows, math.prod(shape[:-1]))
        lengths = filled(rows, int(shape[-1]))
        return Shapes([tuple(shape[:-1])] * rows, heights, lengths, filled(rows, rate) if rate else None, True, dtype)

    @staticmethod
    def mono(lengths: np.ndarray, rates: np.ndarray | None = None, dtype: np.dtype = FLOAT32) -> "Shapes":
        """Make the shapes of rows that have one axis."""
        return Shapes([()] * len(lengths), filled(len(lengths), 1), lengths, rates, dtype=dtype)

    @staticmethod
    def of(arrays: Sequence[np.ndarray], dtype: np.dtype = FLOAT32) -> "Shapes":
        """Take the shapes of arrays that have at least one axis."""
        leading = [array.shape[:-1] for array in arrays]
        heights = np.array([math.prod(axes) for axes in leading], np.int64)
        return Shapes(leading, heights, np.array([array.shape[-1] for array in arrays], np.int64), dtype=dtype)

    def __getitem__(self, rows: slice) -> "Shapes":
        """Pick a run of the rows."""
        rates = None if self.rates is None else self.rates[rows]
        valid = None if self.valid is None else self.valid[rows]
        return Shapes(
            self.leading[rows], self.heights[rows], self.lengths[rows], rates, self.certain, self.dtype, valid
        )

    @property
    def size_bytes(self) -> np.ndarray:
        """The bytes of each row."""
        return self.heights * self.lengths * self.dtype.itemsize

    def along(self, axis: int) -> np.ndarray:
        """Give each row's size on an axis, which it must have."""
        if axis == -1:
            return self.lengths
        shapes = zip(self.leading, self.lengths.tolist(), strict=True)
        return np.array([(*axes, length)[axis] for axes, length in shapes], np.int64)

    def unpadded(self, axis: int) -> np.ndarray:
        """Give each row's size on its time axis, without any padding."""
        return self.along(axis) if self.valid is None else self.valid

    def with_lengths(self, lengths: np.ndarray, axis: int = -1) -> "Shapes":
        """Make the shapes of the same rows with other sizes on the last axis, or on axis 0."""
        if axis == -1 or not any(self.leading):
            return Shapes(self.leading, self.heights, lengths, self.rates, self.certain, self.dtype)
        leading = [(length, *axes[1:]) for length, axes in zip(lengths.tolist(), self.leading, strict=True)]
        heights = np.array([math.prod(axes) for axes in leading], np.int64)
        return Shapes(leading, heights, self.lengths, self.rates, self.certain, self.dtype)

    def with_dtype(self, dtype: np.dtype) -> "Shapes":
        """Make the shapes of the same rows with another type of values."""
        return Shapes(self.leading, self.heights, self.lengths, self.rates, self.certain, dtype, self.valid)


class Arrays(Shapes):
    """Rows whose values lie in `data`, a flat array, where the int64 table `spans` [rows, 4] says."""

    __slots__ = ("data", "spans")

    def __init__(self, shapes: Shapes, data: np.ndarray, spans: np.ndarray) -> None:
        self.data = data
        self.spans = spans
        self.heights = spans[:, HEIGHT]
        self.lengths = spans[:, LENGTH]
        self.leading = shapes.leading
        self.rates = shapes.rates
        self.certain = shapes.certain
        self.dtype = shapes.dtype
        self.valid = shapes.valid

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

    def __getitem__(self, rows: np.ndarray | slice) -> "Arrays":
        """Pick some rows, whose values stay where they are."""
        picked = Arrays(self, self.data, self.spans[rows])
        picked.leading = self.leading[rows] if isinstance(rows, slice) else [self.leading[row] for row in rows.tolist()]
        if self.rates is not None:
            picked.rates = self.rates[rows]
        if self.valid is not None:
            picked.valid = self.valid[rows]
        return picked

    def shortened(self, lengths: np.ndarray, axis: int = -1) -> "Arrays":
        """View the start of each row, along the last axis or axis 0."""
        shapes = self.with_lengths(lengths, axis)
        spans = self.spans.copy()
        spans[:, HEIGHT] = shapes.heights
        spans[:, LENGTH] = shapes.lengths
        return Arrays(shapes, self.data, spans)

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

        if offsets is None and source.data is self.data and source.spans.tobytes() == self.spans.tobytes():
            return
        offsets = np.zeros(len(self.spans), np.int64) if offsets is None else offsets
        # Kernels are compiled anew for an array that cannot be written to, which this may be.
        address, target = source.data.__array_interface__["data"][0], self.data.view(np.uint8)
        copy_lines(address, source.spans, offsets, target, self.spans, self.dtype.itemsize)

    def pad(self, value: np.ndarray) -> None:
        """Fill the gap after each line with `value`, an array of one element."""
        from petaudio.audio.kernels.copying import fill_gaps

        fill_gaps(self.data.view(np.uint8), self.spans, value.view(np.uint8))


def filled(count: int, value: float) -> np.ndarray:
    """Repeat a number. Between kernels, which empty the processor's caches, `np.full` takes several times as long."""
    return np.array([value]).repeat(count)


def packed_spans(shapes: Shapes) -> tuple[np.ndarray, int]:
    """Make the spans of rows that lie end to end, and count their values."""
    sizes = shapes.heights * shapes.lengths
    ends, spans = sizes.cumsum(), np.empty((len(sizes), 4), np.int64)
    spans[:, START], spans[:, HEIGHT] = ends - sizes, shapes.heights
    spans[:, LENGTH] = spans[:, STRIDE] = shapes.lengths
    return spans, int(ends[-1]) if len(ends) else 0
