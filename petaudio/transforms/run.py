"""Running a plan on a piece. The loader, `apply`, serving, Petastorm, measuring and inspection all do it here."""

import time
from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from petaudio.audio.arrays import Arrays
from petaudio.base.arrow import LIST_TYPES, NUMBER_TYPES, flat_rows
from petaudio.errors import TransformError
from petaudio.transforms.piece import NOT_SET, Column, Draws, Piece, Place
from petaudio.transforms.plan import Plan
from petaudio.transforms.values import TEXT_TYPES, from_arrow


def piece_of(plan: Plan, table: pa.Table, draws: Draws, first_position: int = 0) -> Piece:
    """Make one piece of some stored rows."""
    columns = dict(zip(table.schema.names, table.columns, strict=True))
    for name, dtype in plan.column_types.items():
        if name in columns and dtype.kind != "O":
            columns[name] = columns[name].cast(_with_numbers(columns[name].type, dtype), safe=False)
    if not plan.whole_frames:
        columns = {name: _converted(plan, name, column) for name, column in columns.items()}
    return Piece(columns, draws, first_position)


def run(
    plan: Plan,
    piece: Piece,
    *,
    stop: int | None = None,
    places: Mapping[str, Place] | None = None,
    seconds: dict[str, float] | None = None,
) -> None:
    """Run the steps that a piece has not had, and leave in it only the fields that are delivered.

    With a `stop`, only the steps before that one run, and a later call goes on. Fields are written into their `places`
    in a batch where they fit. Each step's time is added to `seconds`, under its title.
    """
    last = len(plan.steps) if stop is None else stop
    started = time.perf_counter()
    while piece.next_step < last and len(piece):
        number = piece.next_step
        if places and number >= plan.first_in_place:
            piece.places = places
        plan.steps[number].run(piece)
        for name in plan.dead_after[number]:
            if name not in piece.written:
                piece.columns.pop(name, None)
        piece.next_step += 1
        if seconds is not None:
            title = plan.steps[number].step.title
            now = time.perf_counter()
            seconds[title] = seconds.get(title, 0.0) + now - started
            started = now
    if stop is None:
        _keep_delivered(plan, piece)


def _with_numbers(kind: pa.DataType, dtype: np.dtype) -> pa.DataType:
    """Give a number's or a list's type with another kind of numbers."""
    return pa.list_(_with_numbers(kind.value_type, dtype)) if kind.id in LIST_TYPES else pa.from_numpy_dtype(dtype)


def _converted(plan: Plan, name: str, column: pa.ChunkedArray) -> Column:
    """Take a column out of Arrow's memory, where that is quicker for a whole batch than piece by piece."""
    kind = column.type.id
    if kind in TEXT_TYPES or plan.column_types.get(name) == np.dtype(object):
        return column.to_pylist()
    if kind in NUMBER_TYPES:
        return from_arrow(column) if column.null_count else column.to_numpy()
    rows = flat_rows(column) if kind in LIST_TYPES and name in plan.only_delivered else None
    return Arrays.of_flat(*rows) if rows else column


def _keep_delivered(plan: Plan, piece: Piece) -> None:
    added = [name for name in piece.written if name not in plan.withheld]
    names = added if plan.whole_frames else [*plan.outputs, *added]
    piece.columns = {name: piece.column(name) for name in names}
    if not plan.calls_user_code:
        return
    for name in names:
        column = piece.columns[name]
        unset = [row for row, value in enumerate(column) if value is NOT_SET] if isinstance(column, list) else []
        if unset:
            error = TransformError(f"no step gave this row the field {name!r}; return the same fields for every row")
            piece.fail(dict.fromkeys(unset, error))
