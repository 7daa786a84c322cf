"""Timed columns: a row's list of entries, each a dict with a `start` and an `end` in seconds."""

import math
import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from petaudio.base.arrow import LIST_TYPES
from petaudio.errors import TransformError
from petaudio.transforms.piece import Piece

START = "start"
END = "end"
Entries = list[dict[str, Any]] | None
# Sums of seconds are rounded, and must not leave a sliver of an entry that ends where a crop begins.
_ROUNDING_SECONDS = 1e-9


def moved(name: str, entries: Any, start: float = 0.0, stop: float = math.inf, stretch: float = 1.0) -> Entries:
    """Give the entries of audio that is cut to the seconds from `start` to `stop`, and then stretched.

    An entry is trimmed to that span, or left out if it lies outside. Lists of entries within one move too.
    """
    if entries is None:
        return None
    if not isinstance(entries, list | tuple | np.ndarray):
        raise _not_timed(name, entries)
    kept = []
    for entry in entries:
        if not _is_entry(entry):
            raise _not_timed(name, entry)
        if entry[END] < entry[START]:
            raise TransformError(f"{name!r} has the entry {entry!r:.80}, which ends before it starts; correct it")
        first = max(entry[START], start)
        last = min(entry[END], stop)
        is_moment_inside = entry[START] == entry[END] and start <= first < stop and first == last
        if last - first > _ROUNDING_SECONDS or is_moment_inside:
            inner = {key: moved(name, value, start, stop, stretch) for key, value in entry.items() if _nests(value)}
            kept.append({**entry, **inner, START: (first - start) * stretch, END: (last - start) * stretch})
    return kept


def move_times(piece: Piece, starts: Any = 0.0, stops: Any = math.inf, stretches: Any = 1.0) -> None:
    """Move every timed column of a piece. Each argument is that of `moved`, for all rows or for each."""
    names = [name for name in piece.schema.timed if name in piece.columns]
    spans = np.empty((len(piece), 3))
    spans[:, 0] = starts
    spans[:, 1] = stops
    spans[:, 2] = stretches

    def move_row(span: list[float], *columns: Any) -> list[Entries]:
        return [moved(name, entries, *span) for name, entries in zip(names, columns, strict=True)]

    rows = piece.each(move_row, spans.tolist(), *(piece.values(name) for name in names))
    for number, name in enumerate(names):
        piece.columns[name] = [row[number] for row in rows]


def entries_near(column: pa.ChunkedArray, starts: np.ndarray, stops: np.ndarray) -> list[Any]:
    """Give each row's entries, less those that lie outside its span. A long recording has many of those."""
    kind = column.type
    if kind.id not in LIST_TYPES or not pa.types.is_struct(kind.value_type) or not _has_times(kind.value_type):
        return list(column.to_pylist())
    lists = column.combine_chunks()
    entries = lists.flatten()
    owners = np.repeat(np.arange(len(lists)), pc.list_value_length(lists).fill_null(0).to_numpy())
    first, last = (pc.struct_field(entries, [key]).to_numpy(zero_copy_only=False) for key in (START, END))
    outside = ((last < starts[owners]) | (first > stops[owners])) & (first <= last)
    rows: list[Any] = [[] if is_valid else None for is_valid in lists.is_valid().to_pylist()]
    for owner, entry in zip(owners[~outside].tolist(), entries.filter(pa.array(~outside)).to_pylist(), strict=True):
        rows[owner].append(entry)
    return rows


def moved_type(kind: pa.DataType) -> pa.DataType:
    """Give the type of a timed column once it has moved, when whole seconds may have become fractions."""
    if kind.id not in LIST_TYPES or not pa.types.is_struct(kind.value_type) or not _has_times(kind.value_type):
        return kind
    members = [
        (member.name, pa.float64() if member.name in (START, END) else moved_type(member.type))
        for member in kind.value_type
    ]
    return pa.list_(pa.struct(members))


def _has_times(entry: pa.StructType) -> bool:
    kinds = {member.name: member.type for member in entry}
    return all(
        key in kinds and (pa.types.is_integer(kinds[key]) or pa.types.is_floating(kinds[key])) for key in (START, END)
    )


def _is_entry(entry: Any) -> bool:
    return isinstance(entry, Mapping) and _is_time(entry.get(START)) and _is_time(entry.get(END))


def _is_time(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not math.isnan(value)


def _nests(value: Any) -> bool:
    """Whether a value of an entry is a list of entries, as a segment's words are."""
    return isinstance(value, list | tuple | np.ndarray) and len(value) > 0 and all(map(_is_entry, value))


def _not_timed(name: str, found: Any) -> TransformError:
    return TransformError(
        f"the timed column {name!r} has {found!r:.80}; give each row a list of entries such as "
        "{'start': 0.5, 'end': 1.25, 'label': 'dog'}, with both times in seconds"
    )
