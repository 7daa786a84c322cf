"""The step that runs the `func` of a Petastorm-style spec, on a piece as one pandas DataFrame."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from petaudio.audio.arrays import Arrays
from petaudio.base.arrow import to_pandas
from petaudio.errors import TransformError
from petaudio.transforms.piece import Failure, Piece, StoppedError
from petaudio.transforms.rows import copied
from petaudio.transforms.schema import Field, Schema
from petaudio.transforms.step import Step
from petaudio.transforms.values import Values, from_sequence, join, require_same_fields

_Frame = dict[str, Values]


@dataclass
class FrameFunction(Step):
    """Replace a piece's rows by those that `func` returns, with the `selected` fields or all but the `removed`."""

    func: Callable[[Any], Any]
    declared: Mapping[str, Field]
    selected: tuple[str, ...] | None
    removed: frozenset[str]

    title = "func"
    drops_rows = True

    def bind(self, schema: Schema) -> None:
        schema.has_undeclared_outputs = True
        for name, field in self.declared.items():
            schema[name] = field

    def run(self, piece: Piece) -> None:
        frames = [frame for frame in self._frames(pa.table(piece.columns), 0, piece) if frame]
        for frame in frames[1:]:
            require_same_fields(frames[0], frame)
        columns = {name: _joined([frame[name] for frame in frames]) for name in (frames[0] if frames else ())}
        rows = len(next(iter(columns.values()), ()))
        piece.columns = columns
        piece.written = dict.fromkeys(columns)
        piece.adds_rows = rows > len(piece)
        piece.positions = np.resize(piece.positions, rows)

    def _frames(self, table: pa.Table, first: int, piece: Piece) -> list[_Frame]:
        """Call the function. If it fails, halve the frame until the rows to blame stand alone."""
        try:
            frame = self._call(table)
        except Exception as error:
            position = int(piece.positions[first])
            known = len(piece.failures)
            half = table.num_rows // 2
            if piece.stopped():
                raise StoppedError from None
            if not half:
                piece.failures.append(Failure(position, error))
                return []
            frames = self._frames(table[:half], first, piece) + self._frames(table[half:], first + half, piece)
            if len(piece.failures) == known:
                piece.failures.append(Failure(position, _unexplained(error, table.num_rows), lost=False))
            return frames
        if table.num_rows == len(piece):
            return [frame]
        return [{name: [copied(value, piece) for value in column] for name, column in frame.items()}]

    def _call(self, table: pa.Table) -> _Frame:
        result = self.func(to_pandas(table, shaped=False))
        if not (isinstance(result, Mapping) or hasattr(result, "columns")):
            raise TransformError(f"func returned {type(result).__name__}; return a DataFrame or a dict of arrays")
        returned = list(result.keys())
        if not isinstance(result, Mapping) and not len(result):
            return {}
        missing = [name for name in (*(self.selected or ()), *self.declared) if name not in returned]
        if missing:
            raise TransformError(
                f"func did not return {missing[0]!r}, which the spec declares; it returned {returned}, so correct "
                "func, or the names in edit_fields and selected_fields"
            )
        names = self.selected or [name for name in returned if name not in self.removed]
        columns = {name: from_sequence(result[name]) for name in names}
        lengths = {name: len(column) for name, column in columns.items()}
        if len(set(lengths.values())) != 1:
            raise TransformError(f"func returned fields of the lengths {lengths}; give each one entry for each row")
        for name, field in self.declared.items():
            if field.shape and len(field.shape) > 1:  # As in Petastorm, which does not check the others.
                _require_shape(name, columns[name], field.shape)
        return columns if any(lengths.values()) else {}


def _joined(parts: list[Values]) -> Any:
    if len(parts) == 1 and isinstance(parts[0], np.ndarray) and parts[0].ndim > 1:
        return Arrays.of_block(parts[0].astype(parts[0].dtype.newbyteorder("="), copy=False))
    return join(parts)


def _unexplained(error: Exception, rows: int) -> TransformError:
    unexplained = TransformError(
        f"the transform failed on the frame of {rows} rows that starts here, and then on none of its parts "
        f"({type(error).__name__}: {error}); either that was a passing fault, or it does not treat rows independently"
    )
    unexplained.__cause__ = error
    return unexplained


def _require_shape(name: str, column: Values, shape: tuple[int | None, ...]) -> None:
    for found in {np.shape(value) for value in column if value is not None}:
        if len(found) != len(shape) or any(size not in (None, got) for size, got in zip(shape, found, strict=True)):
            raise TransformError(
                f"func returned {name!r} with the shape {found}, and edit_fields declares {shape}; "
                "correct either, with None for an axis that varies"
            )
