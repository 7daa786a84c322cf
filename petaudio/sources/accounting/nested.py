"""The signs that a row lists its segments in one of its values, and is not cut into them."""

import contextlib
import json
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from petaudio.clips.bounds import Bounds, find_bounds
from petaudio.clips.names import LABEL_COLUMNS
from petaudio.sources.accounting.bounds import is_uncut, may_be_a_time, ordered_pairs
from petaudio.sources.accounting.evidence import Doubt, Evidence
from petaudio.sources.probing import row_values
from petaudio.sources.records.source import RecordSource
from petaudio.sources.text.lists import is_sentence

Entry = dict[str, Any]
_TRIED_ROWS = 8
_TRIED_ENTRIES = 16
_MOST_VALUES = 8


def text_and_segments(evidence: Evidence) -> Doubt | None:
    """Ask what a row is to be, where a recording has both a text of its own and a list of segments."""
    nested = evidence.source.hints.nested_bounds
    if not nested or evidence.segments is not None or not evidence.opened:
        return None
    return Doubt(f"each recording has both a text of its own and segments; {_choice(nested)}")


def listed_segments(evidence: Evidence) -> Doubt | None:
    """Find a list of timed entries that has all that is said of a row, which has no text or label of its own.

    In a table that the user has built, such a list is a timed column, unless it has the transcripts.
    """
    has_labels = any(name in evidence.names for name in LABEL_COLUMNS)
    if not is_uncut(evidence) or evidence.text_column or has_labels:
        return None
    is_written = isinstance(evidence.source, RecordSource) or evidence.source.hints.lists_clips
    table = evidence.sample.table
    names = [field.name for field in table.schema if pa.types.is_nested(field.type) or field.type == pa.string()]
    names = [name for name in names if name != evidence.locator.column]
    for row in row_values(table.select(names)[:_TRIED_ROWS]) if names else ():
        for name, entries in _lists("", row):
            pair = _bounds_of(entries)
            texts = [value for entry in entries for value in entry.values() if isinstance(value, str)]
            if not pair or not (is_written or any(map(is_sentence, texts))):
                continue
            can_be_cut = is_written and name in names and table[name].type != pa.string() and not _are_places(pair)
            remedy = _choice(pair) if can_be_cut else "give each entry a row of its own, or pass segments=False"
            return Doubt(f"{name!r} lists what look like segments, and each row is a whole recording; {remedy}")
    return None


def _lists(name: str, value: Any) -> Iterator[tuple[str, list[Entry]]]:
    """Yield the first entries of each list of objects or of short lists in a value, which may be JSON text."""
    if isinstance(value, str) and value.startswith(("[[", "[{")):
        with contextlib.suppress(ValueError, RecursionError):
            value = json.loads(value)
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _lists(f"{name}.{key}" if name else key, inner)
    elif hasattr(value, "__len__") and not isinstance(value, str | bytes):
        entries = [_as_entry(item) for item in value[:_TRIED_ENTRIES]]
        if entries and all(entry and entry.keys() == entries[0].keys() for entry in entries):
            yield name, entries


def _as_entry(item: Any) -> Entry:
    """Give an item's values by name. Those of a short list, in it or in its place, are named by their places."""
    if isinstance(item, dict):
        entry: Entry = {}
        for key, value in item.items():
            entry |= {f"{key}.{place}": inner for place, inner in _as_entry(value).items()} or {key: value}
        return entry
    is_short = hasattr(item, "__len__") and not isinstance(item, str | bytes) and len(item) <= _MOST_VALUES
    return {str(place): value for place, value in enumerate(item)} if is_short else {}


def _bounds_of(entries: list[Entry]) -> Bounds | None:
    named, _ = find_bounds([name for name in entries[0] if "." not in name])
    times = [{name: value for name, value in entry.items() if may_be_a_time(name)} for entry in entries]
    return next(iter([*named, *ordered_pairs(times)]), None)


def _are_places(pair: Bounds) -> bool:
    return any("." in name or name.isdigit() for name in pair.columns)


def _choice(bounds: Bounds) -> str:
    return (
        f"give petaudio.convert segments={bounds.to_dict()} for a row for each segment, or segments=False for a row "
        "for each recording"
    )
