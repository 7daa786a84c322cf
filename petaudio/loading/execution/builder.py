"""Putting one batch together from pieces, which several threads may store at once."""

import functools
import itertools
import math
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from petaudio.audio.arrays import Arrays, Shapes
from petaudio.errors import OptionError, TransformError
from petaudio.loading.execution.block import Block, DenseBlock, FirstAxisBlock, inner_axes
from petaudio.loading.memory.buffers import Lease
from petaudio.transforms.piece import Piece, take
from petaudio.transforms.plan import Collation, Padding
from petaudio.transforms.values import Values, common_dtype, join, require_same_fields, size_of


class BatchBuilder:
    """A batch in the making. A field whose shapes were planned has a block, and its rows are written there once.

    The rows of any other field, and those that do not fit their block, wait in staging memory. At the end they are
    padded, or stacked if their shapes agree and the field is not `listed`.
    """

    def __init__(self, lease: Lease, collation: Collation, listed: Collection[str]) -> None:
        self._lease, self._collation, self._listed = lease, collation, listed
        self.blocks: dict[str, Block] = {}
        self._pieces: list[Piece] = []

    def plan(self, shapes: Mapping[str, Shapes], positions: np.ndarray, inputs: int, pad_to: int = 0) -> None:
        """Make blocks for the rows at `positions`, among `inputs` in all. Dense ones have at least `pad_to` rows."""
        slots, order, capacity = np.zeros(inputs, np.int64), positions, max(len(positions), pad_to)
        if (sorting := shapes.get(self._collation.longest_first or "")) is not None:
            order = positions[(-sorting.along(self._collation.sorting_axis)).argsort(kind="stable")]
        slots[order] = np.arange(len(positions))
        for name, planned in shapes.items():
            allocate, padding = functools.partial(self._lease.array, name), self._collation.padded.get(name)
            alike = len(set(planned.leading)) == 1
            axis = padding.axis % (len(planned.leading[0]) + 1) if padding else len(planned.leading[0])
            if padding and axis < len(planned.leading[0]):
                if not axis and len(inner := inner_axes(planned)) == 1 and all(inner.pop()):
                    self.blocks[name] = FirstAxisBlock(planned, slots, capacity, padding, allocate)
            elif name in self._collation.packed:
                continue
            elif alike and (padding or (name not in self._listed and len(set(planned.lengths.tolist())) == 1)):
                self.blocks[name] = DenseBlock(planned, slots, capacity, padding, allocate)
            elif not padding:
                self.blocks[name] = Block(planned, positions, inputs, allocate)
        self._lease.pool.trim()

    def store(self, piece: Piece) -> None:
        """Take a finished piece, and move its arrays out of scratch memory."""
        if not len(piece.positions):
            return
        loose_bytes = 0
        for name, column in piece.columns.items():
            block = self.blocks.get(name)
            if isinstance(column, list) and any(isinstance(value, np.ndarray) for value in column):
                piece.columns[name] = column = self._stored_rows(name, column, piece)
            elif isinstance(column, Arrays) and not (block and column.data is block.data):
                (stored := self._room(name, column, piece)).copy_from(column)
                piece.columns[name] = column = stored
            if not isinstance(column, Arrays):
                loose_bytes += size_of(column)
            elif isinstance(block, DenseBlock) and block.value is not None and column.data is block.data:
                block.pad(column)
        self._lease.use(loose_bytes)
        self._pieces.append(piece)

    @property
    def rows(self) -> int:
        return sum(map(len, self._pieces))

    def copy_last_row(self) -> dict[str, list[Any]]:
        """Copy the last row as the transform gave it, unpadded, in the form of a piece's columns."""
        piece = max(self._pieces, key=lambda piece: piece.positions[-1])
        last = {
            name: each[-1:].rows()[0] if isinstance(each, Arrays) else each[-1] for name, each in piece.columns.items()
        }
        return {name: [value.copy() if isinstance(value, np.ndarray) else value] for name, value in last.items()}

    def finish(self, pad_to: int = 0) -> dict[str, Values]:
        """Make the columns. If there are some rows but fewer than `pad_to`, they are repeated in turn."""
        if not self._pieces:
            return {}
        pieces = sorted(self._pieces, key=lambda piece: piece.positions[0]) if self._pieces[1:] else self._pieces
        parts: dict[str, list[Any]] = {name: [] for name in pieces[0].columns}
        for piece in pieces:
            if piece.columns.keys() != parts.keys():
                require_same_fields(parts, piece.columns)
            for name, column in piece.columns.items():
                parts[name].append(column)
        positions, order = pieces[0].positions, None
        if len(pieces) > 1:
            positions = np.concatenate([piece.positions for piece in pieces])
            if any(first.positions[-1] > second.positions[0] for first, second in itertools.pairwise(pieces)):
                order = positions.argsort(kind="stable")
        sorting = self._collation.longest_first
        if sorting or pad_to > len(positions):
            rows = np.arange(max(pad_to, len(positions))) % len(positions)
            order = rows if order is None else order[rows]
            order = (
                order[(-np.array(_lengths(parts[sorting], self._collation.sorting_axis))[order]).argsort(kind="stable")]
                if sorting
                else order
            )
        positions = positions if order is None else positions[order]
        columns: dict[str, Values] = {}
        for name, own in parts.items():
            columns[name] = self._column(name, own, positions, order)
            if name in self._collation.packed:
                self._pack(name, columns)
        if self._collation.most_tokens:
            self._require_limit(columns)
        self.discard()
        return columns

    def discard(self) -> None:
        """Let go of the batch's memory, whoever still holds a piece."""
        for piece in self._pieces:
            piece.columns = {}
        self.blocks.clear()

    def _room(self, name: str, shapes: Shapes, piece: Piece) -> Arrays:
        block = None if piece.adds_rows else self.blocks.get(name)
        if block and (claimed := block.claim(piece.positions, shapes)) is not None:
            return claimed
        return Arrays.empty(shapes, functools.partial(self._lease.array, f"{name} (staged)", staging=True))

    def _stored_rows(self, name: str, rows: list[Any], piece: Piece) -> Arrays | list[Any]:
        dtypes = {row.dtype if isinstance(row, np.ndarray) and row.ndim else None for row in rows}
        if len(dtypes) > 1 or (dtype := dtypes.pop()) is None:
            return [np.array(row, order="C") if isinstance(row, np.ndarray) else row for row in rows]
        stored = self._room(name, Shapes.of(rows, dtype.newbyteorder("=")), piece)
        for place, row in zip(stored.rows(), rows, strict=True):
            place[...] = row
        return stored

    def _column(self, name: str, parts: list[Any], positions: np.ndarray, order: np.ndarray | None) -> Values:
        if (
            isinstance(block := self.blocks.get(name), DenseBlock)
            and (whole := block.finish(parts, positions)) is not None
        ):
            return whole
        if Arrays in map(type, parts):
            parts = [_contiguous_rows(part) if isinstance(part, Arrays) else part for part in parts]
        values = join(parts)
        values = values if order is None else take(values, order)
        if name in self._listed and isinstance(values, np.ndarray):
            return list(values.tolist())
        if padding := self._collation.padded.get(name):
            return self._padded(name, values, padding)
        arrays = isinstance(values, list) and name not in self._listed and set(map(type, values)) == {np.ndarray}
        if arrays and len({value.shape for value in values}) == 1 and (dtype := common_dtype(values)):
            return np.stack(list(values), out=self._array(name, (len(values), *values[0].shape), dtype))
        return values

    def _padded(self, name: str, rows: Values, padding: Padding) -> np.ndarray:
        axis = padding.axis
        others = {np.moveaxis(row, axis, -1).shape[:-1]: row.shape for row in rows}
        if len(others) > 1:
            first, second, *_ = map(list, sorted(others.values()))
            which = "the last axis" if axis == -1 else f"axis {axis}"
            raise TransformError(
                f"{name!r} has rows of the shapes {first} and {second}, and only {which} is padded; "
                "give every row the same number of channels or bands, or give Pad the axis that varies"
            )
        if not (dtype := common_dtype([row for row in rows if row.size] or rows[:1])):  # An empty row has no say.
            raise TransformError(f"{name!r} has floats beside integers too large for them; give all rows one dtype")
        shape = list(rows[0].shape)
        shape[axis] = padding.width(max(_lengths([rows], axis)))
        for own, row in zip(block := self._array(name, (len(rows), *shape), dtype), rows, strict=True):
            place, length = np.moveaxis(own, axis, -1), row.shape[axis]
            place[..., :length], place[..., length:] = np.moveaxis(row, axis, -1), padding.value
        return block

    def _pack(self, name: str, columns: dict[str, Values]) -> None:
        """Join the rows of one of the columns, and add their offsets."""
        axis, offsets_name = self._collation.packed[name]
        rows = columns[name]
        filled = [row for row in rows if row.size] or rows[:1]  # An empty row has no say.
        shapes = {np.moveaxis(row, axis, -1).shape[:-1]: row.shape for row in filled}
        dtype = common_dtype(filled)
        if len(shapes) > 1 or not dtype:
            kinds = sorted({f"{row.dtype} {list(row.shape)}" for row in filled})
            raise TransformError(
                f"{name!r} has rows such as {kinds[0]} and {kinds[-1]}, which cannot be joined; give every row the "
                "same dtype, and the same number of codebooks or bands"
            )
        offsets = np.cumsum([0, *(row.shape[axis] if row.size else 0 for row in rows)], dtype=np.int32)
        shape = list(filled[0].shape)
        shape[axis] = int(offsets[-1])
        columns[name] = np.concatenate(filled, axis, out=self._array(name, tuple(shape), dtype))
        if offsets_name and not np.array_equal(columns.setdefault(offsets_name, offsets), offsets):
            raise TransformError(
                f"the rows of {name!r} are not as long as those of another packed field, so they cannot share "
                f"{offsets_name!r}; give Pack({name!r}) other offsets"
            )

    def _require_limit(self, columns: Mapping[str, Any]) -> None:
        """Refuse a batch in which every field of tokens is over the limit, since the length column counts none."""
        collation = self._collation
        tokens = {name: columns[name].shape[packing.axis] for name, packing in collation.packed.items()}
        for name, padding in collation.padded.items():
            tokens[name] = len(columns[name]) * columns[name][0].shape[padding.axis]
        tokens = {name: count for name, count in tokens.items() if columns[name].dtype.kind in "iu"}
        if tokens and min(tokens.values()) > collation.most_tokens:
            name = min(tokens, key=tokens.__getitem__)
            raise OptionError(
                f"a batch has {tokens[name]:,} tokens in {name!r}, more than max_batch_tokens={collation.most_tokens}, "
                "so length_column counts too few; store the lengths that rows have after the spec's steps"
            )

    def _array(self, name: str, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        return self._lease.array(name, math.prod(shape), dtype).reshape(shape)


def _lengths(parts: list[Any], axis: int) -> list[int]:
    lengths: list[int] = []
    for part in parts:
        lengths += part.along(axis).tolist() if isinstance(part, Arrays) else [row.shape[axis] for row in part]
    return lengths


def _contiguous_rows(arrays: Arrays) -> list[np.ndarray]:
    """View each row, after closing up the lines of one that is shorter than its room."""
    rows = arrays.rows()
    for number, (start, height, length, stride) in enumerate(arrays.spans.tolist()):
        if height > 1 and length < stride:
            closed = arrays.data[start : start + height * length].reshape(rows[number].shape)
            closed[...], rows[number] = rows[number], closed
    return rows
