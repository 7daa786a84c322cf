"""Giving each window only those entries of its recording's timed lists that overlap it."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

# Sums of seconds are rounded to this many decimals, so that a window ends exactly where the next one starts.
_DECIMALS = 9


def is_timed(kind: pa.DataType) -> bool:
    """Whether a type is a list of structs that have the numbers `start` and `end`."""
    if not (pa.types.is_list(kind) or pa.types.is_large_list(kind)) or not pa.types.is_struct(kind.value_type):
        return False
    numbers = {member.name for member in kind.value_type if _is_number(member.type)}
    return {"start", "end"} <= numbers


def overlapping(column: pa.ChunkedArray, rows: np.ndarray, starts: np.ndarray, seconds: np.ndarray) -> pa.Array:
    """Give the entries that overlap each window, in their order. A window is `seconds` of one of `rows` of the column.

    The windows come in the order of their rows and then of their `starts`. An entry whose start is its end belongs
    to the windows that contain it. One with no valid times goes to all, so that its fault is not hidden.
    """
    if not len(rows):
        return pa.array([], column.type)
    lists = column[rows[0] : rows[-1] + 1].combine_chunks()
    rows = rows - rows[0]
    entries = lists.flatten()
    owners = np.repeat(np.arange(len(lists)), pc.list_value_length(lists).fill_null(0).to_numpy())
    first, stop = _windows_of(entries, owners, _keys(rows, starts), _keys(rows, starts + seconds))

    counts = np.maximum(0, stop - first)
    chosen = np.repeat(np.arange(len(entries)), counts)
    windows = np.arange(len(chosen)) + np.repeat(first - (counts.cumsum() - counts), counts)
    values = entries.take(chosen[np.argsort(windows, kind="stable")])
    offsets = np.append(0, np.bincount(windows, minlength=len(rows)).cumsum())
    return pa.LargeListArray.from_arrays(offsets, values, mask=lists.is_null().take(rows)).cast(column.type)


def _windows_of(
    entries: pa.StructArray, owners: np.ndarray, window_starts: np.ndarray, window_ends: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Find for each entry the first window that it overlaps, and the one after its last."""
    starts = _seconds(entries, "start")
    ends = _seconds(entries, "end")
    is_valid = starts <= ends
    start_keys = _keys(owners, np.where(is_valid, starts, -np.inf))
    end_keys = _keys(owners, np.where(is_valid, ends, np.inf))
    first = np.searchsorted(window_ends, start_keys, "right")
    started_before_end = np.searchsorted(window_starts, end_keys, "left")
    started_by_start = np.searchsorted(window_starts, start_keys, "right")
    return first, np.maximum(started_before_end, started_by_start)


def _keys(rows: np.ndarray, seconds: np.ndarray) -> np.ndarray:
    """Pair rows with times as complex numbers, which numpy orders by the real part and then by the imaginary."""
    keys = rows.astype(np.complex128)
    keys.imag = np.round(seconds, _DECIMALS)
    return keys


def _seconds(entries: pa.StructArray, name: str) -> np.ndarray:
    member = entries.flatten()[entries.type.get_field_index(name)]
    return np.asarray(member.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))


def _is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_decimal(kind))
