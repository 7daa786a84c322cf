"""Running a transform on a few rows, to learn what lengths cannot tell: users' functions, text, and plain Parquet."""

import copy
import functools
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from petaudio.audio.arrays import Arrays
from petaudio.base.units import KIB
from petaudio.dataset.columns import CHANNELS, FRAMES, clip_seconds
from petaudio.transforms.piece import Draws, Piece
from petaudio.transforms.plan import Plan
from petaudio.transforms.run import piece_of, run
from petaudio.transforms.steps.load import MOST_SECONDS
from petaudio.transforms.values import size_of

ArrayKind = tuple[tuple[int, ...], np.dtype]

# A clip of no more samples than this is always measured whole.
SHORT_CLIP_SAMPLES = 1 << 20
_OUTLIER_RATIO = 4
_TEMPORARY_STEP_BYTES = 64 * KIB


@dataclass(frozen=True)
class MeasuredRow:
    """The sizes that one input row came to, when `seconds` of its audio were read.

    `scratch_bytes` are the arrays that steps wrote, beyond those that lengths tell of. `temporary_bytes` are what
    was held besides, for a moment. `written` has the fields that functions returned without declaring them.
    """

    seconds: float
    output_rows: int
    field_bytes: dict[str, int]
    array_kinds: dict[str, set[ArrayKind]]
    scratch_bytes: int
    temporary_bytes: int
    written: frozenset[str]
    error: Exception | None


def most_samples(plan: Plan, samples: Sequence[int], budget_bytes: float = math.inf) -> float:
    """Choose how many samples of a clip to measure, given those of some typical clips. The rest is extrapolated.

    A user's function sees ordinary clips whole, unless not even one of them fits the budget.
    """
    typical = statistics.median_low(samples or [0])
    whole = plan.calls_user_code and 4 * typical <= budget_bytes
    return max(SHORT_CLIP_SAMPLES, _OUTLIER_RATIO * typical if whole else 0)


def clip_samples(row: pa.Table) -> int:
    """Count the samples of a row's clip; 0 if they are not known."""
    if FRAMES not in row.column_names or CHANNELS not in row.column_names:
        return 0
    return int((row[FRAMES][0].as_py() or 0) * (row[CHANNELS][0].as_py() or 0))


def measure(plan: Plan, rows: Sequence[pa.Table], samples: float) -> list[MeasuredRow]:
    """Measure tables of one row each, reading at most so many `samples` of any clip."""
    measured = []
    is_warm = not plan.calls_user_code
    for number, table in enumerate(rows):
        seconds = float(clip_seconds(table)[0])
        table = table.select(plan.columns)
        if clip_samples(table) > samples and not plan.whole_frames:
            seconds *= samples / clip_samples(table)
            table = table.append_column(MOST_SECONDS, pa.array([seconds]))
        # Until a row has gone all the way, a run may import and compile, which takes memory that later ones do not.
        row = None if is_warm else _measured(plan, table, number, seconds, traced=False)
        if row is None or row.output_rows:
            row = _measured(plan, table, number, seconds, traced=plan.calls_user_code)
            is_warm = True
        measured.append(row)
    return measured


def frame_row_bytes(plan: Plan, rows: Sequence[pa.Table]) -> int:
    """Measure how much more a function of frames holds for a moment with each further row."""
    if len(rows) < 2:
        return 0
    frames = (table.select(plan.columns) for table in (rows[0], pa.concat_tables(rows)))
    one, many = (_measured(plan, frame, 0, 0.0, traced=True).temporary_bytes for frame in frames)
    return max(0, many - one) // (len(rows) - 1)


def _measured(plan: Plan, table: pa.Table, seed: int, seconds: float, *, traced: bool) -> MeasuredRow:
    piece = piece_of(plan, table, Draws(seed, 0, np.arange(table.num_rows), largest=True))
    stored = {name: column for name, column in piece.columns.items() if not isinstance(column, Arrays)}
    held: list[int] = []

    def counted(count: int, dtype: np.dtype) -> np.ndarray:
        held.append(count * dtype.itemsize)
        return np.empty(count, dtype)

    piece.scratch = counted
    peak_bytes = _finish(plan, piece, traced)
    values = {name: piece.values(name) for name in piece.columns} if len(piece) else {}
    field_bytes = {name: size_of(column) for name, column in values.items()}
    kinds = {
        name: {(value.shape, value.dtype) for value in column if isinstance(value, np.ndarray)}
        for name, column in values.items()
    }
    told = copy.copy(plan)
    told.learn(frozenset(piece.written))
    known_bytes = int(told.written_bytes(stored, table.num_rows).sum()) if len(piece) else 0
    scratch_bytes = max(0, sum(held) - known_bytes)
    # Without a function, only decoding a clip of unknown length takes more: its blocks, and their join.
    kept_bytes = sum(field_bytes.values()) if plan.whole_frames else sum(held)
    temporary_bytes = max(0, peak_bytes - kept_bytes) if traced else 2 * scratch_bytes
    return MeasuredRow(
        seconds=seconds,
        output_rows=len(piece),
        field_bytes=field_bytes,
        array_kinds={name: found for name, found in kinds.items() if found},
        scratch_bytes=scratch_bytes,
        temporary_bytes=-(-temporary_bytes // _TEMPORARY_STEP_BYTES) * _TEMPORARY_STEP_BYTES,
        written=frozenset(piece.written),
        error=piece.failures[0].error if piece.failures else None,
    )


def _finish(plan: Plan, piece: Piece, traced: bool) -> int:
    if not traced:
        run(plan, piece)
        return 0
    from petaudio.transforms.sizes.allocations import with_peak_bytes  # It needs numba, which is slow to import.

    return with_peak_bytes(functools.partial(run, plan, piece))[1]
