"""Running a Petastorm-style spec, or no spec at all."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from petaudio.errors import TransformError
from petaudio.transforms.piece import Column, Failure, Piece
from petaudio.transforms.transform import Collation, Draws, Field, Inputs
from petaudio.transforms.values import from_arrow, from_sequence


class FrameTransform:
    whole_frames = True
    collation = Collation()

    def __init__(self, spec: Any, inputs: Inputs) -> None:
        self._func = spec.func
        self._removed = set(spec.removed_fields or ())
        self._selected = None if spec.selected_fields is None else list(spec.selected_fields)
        self.computes = self.calls_user_code = spec.func is not None
        self.declared: Mapping[str, Field] = {
            entry[0]: Field(entry[1], None if entry[2] is None else tuple(entry[2]))
            for entry in spec.edit_fields or ()
            if self._delivers(entry[0])
        }
        self.required: list[str] = []
        self.columns = list(inputs.names)
        if not self.computes:
            inputs.require(self._selected or (), "selected_fields")
            self.columns = self._selected or [name for name in inputs.names if self._delivers(name)]

    def run(self, table: pa.Table, draws: Draws, piece: Piece) -> None:
        if not self.computes:
            piece.add_columns({name: from_arrow(table[name]) for name in self.columns}, table.num_rows)
            return
        self._run_frame(table, 0, piece)

    def _run_frame(self, table: pa.Table, position: int, piece: Piece) -> None:
        """If the frame fails, halve it until the rows to blame stand alone."""
        try:
            piece.add_columns(*self._call(table))
        except Exception as error:
            if table.num_rows == 1:
                piece.failures.append(Failure(position, error))
                return
            known, half = len(piece.failures), table.num_rows // 2
            for start, rows in ((0, half), (half, None)):
                if piece.stopped():
                    return
                self._run_frame(table.slice(start, rows), position + start, piece)
            if len(piece.failures) == known:
                puzzle = TransformError(
                    f"the transform failed on the frame of {table.num_rows} rows that starts here, and then on none "
                    f"of its parts ({type(error).__name__}: {error}); either that was a passing fault, or it does not "
                    "treat rows independently"
                )
                puzzle.__cause__ = error
                piece.failures.append(Failure(position, puzzle, lost=False))

    def _delivers(self, name: str) -> bool:
        return name not in self._removed and (self._selected is None or name in self._selected)

    def _call(self, table: pa.Table) -> tuple[dict[str, Column], int]:
        result = self._func(table.to_pandas(use_threads=False))
        if not (isinstance(result, Mapping) or hasattr(result, "columns")):
            raise TransformError(f"func returned {type(result).__name__}; return a DataFrame or a dict of arrays")
        returned = list(result.keys())
        if not isinstance(result, Mapping) and not len(result):
            return {}, 0
        if missing := [name for name in (*(self._selected or ()), *self.declared) if name not in returned]:
            raise TransformError(f"func did not return {missing[0]!r}, which the spec declares; it returned {returned}")
        columns = {name: from_sequence(result[name]) for name in self._selected or filter(self._delivers, returned)}
        lengths = {name: len(column) for name, column in columns.items()}
        if len(set(lengths.values())) != 1:
            raise TransformError(f"func returned fields of the lengths {lengths}; give each one entry for each row")
        for name, field in self.declared.items():
            if field.shape and len(field.shape) > 1:  # As in Petastorm, which does not check the others.
                _require_shape(name, columns[name], field.shape)
        return columns, next(iter(lengths.values()))


def _require_shape(name: str, column: Column, shape: tuple[int | None, ...]) -> None:
    for found in {np.shape(value) for value in column if value is not None}:
        if len(found) != len(shape) or any(size not in (None, got) for size, got in zip(shape, found, strict=True)):
            raise TransformError(
                f"func returned {name!r} with the shape {found}, and edit_fields declares {shape}; "
                "correct either, with None for an axis that varies"
            )
