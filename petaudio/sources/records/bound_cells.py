"""The columns of bounds in a file of records, where a number that is misread gives a row the wrong audio."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, Literal

from petaudio.clips.bounds import Bounds, find_bounds
from petaudio.errors import SourceError
from petaudio.sources.records.column_types import Seen, is_blank


def bound_pairs(seen: Seen, told: Bounds | Literal[False] | None) -> list[Bounds]:
    """List the pairs of columns of numbers that the rows may be cut by."""
    if told is False:
        return []
    if told and told.start:
        pairs = [told]
    else:
        pairs = [dataclasses.replace(pair, unit=told.unit) if told else pair for pair in find_bounds(seen.fields)[0]]
    pairs = [pair for pair in pairs if all(name in seen.fields for name in pair.columns)]
    for pair in pairs:
        _share_decimal_commas([seen.fields[name] for name in pair.columns])
    return [pair for pair in pairs if all(seen.fields[name].has_numbers for name in pair.columns)]


def _share_decimal_commas(columns: Sequence[Seen]) -> None:
    """Let a start of 0,500 show that an end of 1,600 has a decimal comma too."""
    if any("comma text" in column.kinds for column in columns):
        for column in columns:
            if "thousands" in column.kinds:
                column.kinds.add("comma text")


def refuse_thousands_points(pairs: Sequence[Bounds], seen: Seen, url: str) -> None:
    """Refuse bounds such as 1.600 where that need not be a fraction: beside decimal commas, or in samples or ms."""
    has_commas = any("comma text" in column.kinds and ";" in column.separators for column in seen.fields.values())
    for pair in pairs:
        columns = [seen.fields[name] for name in pair.columns]
        example = next((column.grouped for column in columns if column.grouped), None)
        could_be_whole = pair.unit in ("ms", "samples") or (has_commas and pair.unit is None)
        if example and could_be_whole and not any(column.has_fractions for column in columns):
            raise SourceError(
                f"the bounds {' and '.join(map(repr, pair.columns))} of {url} have values such as {example}, which "
                f"may mean {example.replace('.', '')}; write them with no mark between thousands"
            )


def unknown_bound(row: dict[str, Any], names: Sequence[str]) -> str | None:
    """Say which bound is written as unknown. As a null, it would mean the recording's own start or end."""
    for name in names:
        value = row.get(name)
        is_word = isinstance(value, str) and value.strip() and is_blank(value)
        if is_word or (isinstance(value, float) and math.isnan(value)):
            return f"{name} is {value!r}, so its segment is not known; fill it in, or leave an end empty for the rest"
    return None
