"""The memory that one field has in a batch, which steps write their rows straight into."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from petaudio.audio.arrays import HEIGHT, LENGTH, START, STRIDE, Allocate, Arrays, Shapes, packed_spans
from petaudio.transforms.plan import Padding


class Block:
    """The memory for rows of the planned `shapes`, which lie end to end and are delivered as a list.

    `positions` are those of the planned rows, among `inputs` in all.
    """

    def __init__(self, shapes: Shapes, positions: np.ndarray, inputs: int, allocate: Allocate) -> None:
        self._spans = np.zeros((inputs, 4), np.int64)
        self._spans[positions], count = packed_spans(shapes)
        self.data = allocate(count, shapes.dtype)

    def claim(self, positions: np.ndarray, shapes: Shapes) -> Arrays | None:
        spans = self._spans.take(positions, axis=0)
        if shapes.dtype != self.data.dtype or not self._has_room(spans, shapes):
            return None
        spans[:, HEIGHT] = shapes.heights
        spans[:, LENGTH] = shapes.lengths
        return Arrays(shapes, self.data, spans)

    def _has_room(self, spans: np.ndarray, shapes: Shapes) -> bool:
        return not ((shapes.heights > spans[:, HEIGHT]) | (shapes.lengths > spans[:, STRIDE])).any()


class DenseBlock(Block):
    """A block for `capacity` rows of one shape, or of one width if they have a `padding`, delivered as one array.

    The row at each position has one of the `slots`, which is where it is expected to end up.
    """

    def __init__(
        self, shapes: Shapes, slots: np.ndarray, capacity: int, padding: Padding | None, allocate: Allocate
    ) -> None:
        longest = max(shapes.lengths.tolist())
        self._leading, self._padding, self._slots = shapes.leading[0], padding, slots
        self._height, self._width = math.prod(self._leading), padding.width(longest) if padding else longest
        self.data = allocate(capacity * self._height * self._width, shapes.dtype)
        self._spans = np.empty((len(slots), 4), np.int64)
        self._spans[:] = 0, self._height, 0, self._width
        self._spans[:, START] = slots * (self._height * self._width)
        self.value = np.array([padding.value]).astype(shapes.dtype) if padding else None

    def pad(self, arrays: Arrays) -> None:
        assert self.value is not None
        arrays.pad(self.value)

    def finish(self, parts: Sequence[Any], positions: np.ndarray) -> np.ndarray | None:
        """Make the array of the rows at `positions`, in that order; or None, unless all `parts` are here and alike."""
        lengths: list[int] = []
        for part in parts:
            if not isinstance(part, Arrays) or part.data is not self.data:
                return None
            lengths += part.lengths.tolist()
        if not self._padding and set(lengths) != {self._width}:
            return None
        longest, slots = max(lengths), self._slots[positions].tolist()
        width = self._padding.width(longest) if self._padding and longest != self._width else self._width
        result = self.data[: len(slots) * self._height * width].reshape(len(slots), *self._leading, width)
        if width != self._width or slots != list(range(len(slots))):
            self._rearrange(slots, result)
        return result

    def _has_room(self, spans: np.ndarray, shapes: Shapes) -> bool:
        longest = max(shapes.lengths.tolist(), default=0)
        return longest <= self._width and shapes.leading.count(self._leading) == len(spans)

    def _rearrange(self, slots: list[int], result: np.ndarray) -> None:
        """Move rows within the block, where some were lost or repeated, or their widths or their order were unknown."""
        written, packed = (
            self.data[: (max(slots) + 1) * self._height * self._width].reshape(
                max(slots) + 1, *self._leading, self._width
            ),
            {slot: at for at, slot in enumerate(sorted({*slots}))},
        )
        for slot, at in packed.items():
            if slot != at or result.shape != written.shape:
                result[at] = written[slot, ..., : result.shape[-1]]
        sources, free, seen = {}, len(packed), set()
        for row, slot in enumerate(slots):
            source = packed[slot]
            if slot in seen:
                result[free], source, free = result[source], free, free + 1
            seen.add(slot)
            if source != row:
                sources[row] = source
        while sources:  # Each cycle of the permutation needs one row to spare.
            first = row = next(iter(sources))
            held = result[first].copy()
            while (source := sources.pop(row)) != first:
                result[row], row = result[source], source
            result[row] = held


class FirstAxisBlock(DenseBlock):
    """A block for rows that are padded on their first axis. To the memory, each is one line, padded at its end."""

    def __init__(self, shapes: Shapes, slots: np.ndarray, capacity: int, padding: Padding, allocate: Allocate) -> None:
        (self._inner,) = inner_axes(shapes)
        padding = padding._replace(multiple=padding.multiple * max(1, math.prod(self._inner)))
        super().__init__(_as_lines(shapes), slots, capacity, padding, allocate)

    def claim(self, positions: np.ndarray, shapes: Shapes) -> Arrays | None:
        lines = super().claim(positions, _as_lines(shapes)) if inner_axes(shapes) == {self._inner} else None
        if lines is None:
            return None
        spans = np.column_stack([lines.spans[:, START], shapes.heights, shapes.lengths, shapes.lengths])
        return Arrays(shapes, self.data, spans)

    def pad(self, arrays: Arrays) -> None:
        super().pad(self._lines(arrays))

    def finish(self, parts: Sequence[Any], positions: np.ndarray) -> np.ndarray | None:
        lines = super().finish([self._lines(part) if isinstance(part, Arrays) else part for part in parts], positions)
        return (
            None if lines is None else lines.reshape(len(lines), lines.shape[1] // math.prod(self._inner), *self._inner)
        )

    def _lines(self, arrays: Arrays) -> Arrays:
        lines = _as_lines(arrays)
        spans = np.column_stack([arrays.spans[:, START], lines.heights, lines.lengths, self._width * lines.heights])
        return Arrays(lines, arrays.data, spans)


def inner_axes(shapes: Shapes) -> set[tuple[int, ...]]:
    """Give the distinct shapes that rows have after their first axis."""
    return {(*axes, length)[1:] for axes, length in zip(shapes.leading, shapes.lengths.tolist(), strict=True)}


def _as_lines(shapes: Shapes) -> Shapes:
    return Shapes(
        [()] * len(shapes.lengths), 0 * shapes.heights + 1, shapes.heights * shapes.lengths, dtype=shapes.dtype
    )
