"""Running the real transform on single rows to see how much memory each takes."""

import threading
import tracemalloc
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from petaudio.base.units import KIB
from petaudio.dataset.columns import clip_seconds
from petaudio.transforms.piece import Piece, value_bytes
from petaudio.transforms.transform import Draws, Transform

ArrayKind = tuple[tuple[int, ...], np.dtype]

_SCRATCH_STEP_BYTES = 64 * KIB
_TRACING = threading.Lock()


@dataclass(frozen=True)
class MeasuredRow:
    """What one input row became. `scratch_bytes` is the peak that Python and numpy held beyond the output."""

    seconds: float
    output_rows: int
    field_bytes: dict[str, int]
    array_shapes: dict[str, set[ArrayKind]]
    scratch_bytes: int
    error: Exception | None

    @property
    def output_bytes(self) -> int:
        return sum(self.field_bytes.values())


def measure(transform: Transform, rows: Iterable[pa.Table]) -> list[MeasuredRow]:
    """`rows` are tables of one row each."""
    measured, warm = [], False
    for number, table in enumerate(rows):
        # Until a row has gone all the way, a run may import and compile, which is neither scratch nor quick to trace.
        piece, peak_bytes = (None, 0) if warm else (_run(transform, table, number), 0)
        if piece is None or (piece.rows and transform.computes):
            piece, peak_bytes = _run_traced(transform, table, number)
            warm = True
        field_bytes = {name: sum(map(value_bytes, column)) for name, column in piece.columns.items()}
        shapes = {
            name: {(value.shape, value.dtype) for value in column if isinstance(value, np.ndarray)}
            for name, column in piece.columns.items()
        }
        scratch = max(0, peak_bytes - sum(field_bytes.values()))
        measured.append(
            MeasuredRow(
                seconds=float(clip_seconds(table)[0]),
                output_rows=piece.rows,
                field_bytes=field_bytes,
                array_shapes={name: found for name, found in shapes.items() if found},
                scratch_bytes=-(-scratch // _SCRATCH_STEP_BYTES) * _SCRATCH_STEP_BYTES,
                error=piece.failures[0].error if piece.failures else None,
            )
        )
    return measured


def added_scratch_bytes(transform: Transform, rows: list[pa.Table]) -> int:
    """How much higher the peak is for each further row in one frame, output aside."""
    if len(rows) < 2:
        return 0
    peaks = []
    for table in (rows[0], pa.concat_tables(rows)):
        piece, peak_bytes = _run_traced(transform, table)
        peaks.append(peak_bytes - sum(value_bytes(column) for column in piece.columns.values()))
    return max(0, peaks[1] - peaks[0]) // (len(rows) - 1)


def _run(transform: Transform, table: pa.Table, seed: int) -> Piece:
    piece = Piece()
    transform.run(table.select(transform.columns), Draws(seed, 0, range(table.num_rows), largest=True), piece)
    return piece


def _run_traced(transform: Transform, table: pa.Table, seed: int = 0) -> tuple[Piece, int]:
    with _TRACING:
        theirs = tracemalloc.is_tracing()
        tracemalloc.start()
        try:
            tracemalloc.reset_peak()
            before, _ = tracemalloc.get_traced_memory()
            piece = _run(transform, table, seed)
            return piece, tracemalloc.get_traced_memory()[1] - before
        finally:
            if not theirs:
                tracemalloc.stop()


def array_kinds(measured: Iterable[MeasuredRow]) -> dict[str, set[ArrayKind]]:
    kinds: dict[str, set[ArrayKind]] = {}
    for row in measured:
        for name, found in row.array_shapes.items():
            kinds.setdefault(name, set()).update(found)
    return kinds


def varying_fields(transform: Transform, measured: Iterable[MeasuredRow]) -> set[str]:
    """The arrays that are declared, or were seen, to differ in shape from row to row."""
    declared = {name for name, field in transform.declared.items() if not field.fixed}
    return declared | {name for name, found in array_kinds(measured).items() if len({shape for shape, _ in found}) > 1}
