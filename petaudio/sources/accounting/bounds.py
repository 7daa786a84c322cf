"""The signs that rows which are taken whole are segments, or that segments are cut in the wrong place."""

import contextlib
import dataclasses
import itertools
import math
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from petaudio.clips import nemo
from petaudio.clips.bounds import ROUNDING_SECONDS, BadValueError, Bounds, find_bounds, is_start_in_file, number_of
from petaudio.clips.names import KNOWN_COLUMNS, is_transcript_name
from petaudio.dataset.columns import WINDOW_START
from petaudio.sources.accounting.evidence import Doubt, Evidence
from petaudio.sources.fields import inner_fields
from petaudio.sources.segments import (
    SampledRow,
    advice_on_bounds,
    fitting_units,
    has_times,
    is_cut_beforehand,
    spans_of,
)
from petaudio.sources.text.lists import is_sentence
from petaudio.storage import urls

Row = dict[str, Any]
# Fewer rows than this share are a corpus's stray repeats, and not its layout.
_SHARED_SHARE = 0.05
_ONE_UTTERANCE_SECONDS = 1.0
_ORDERED_SHARE = 0.9
_SHORTEST_SECONDS = 0.1
_REACH = 0.25
# Small whole numbers fit in any recording, and so they are a sign only in one that is longer than a clip.
_LONGEST_CLIP_SECONDS = 20
_NO_TIME = re.compile(
    r"freq|hz|f0|pitch|score|mos|snr|db|rate|rating|valence|arousal|dominance|mean|std|size|bytes|count|words|chars"
    r"|tokens|channels|year|lat|lon|prob|conf|[wc]er\b|(?<![a-z])(min|max|low|high)",
    re.IGNORECASE,
)
_OF_A_LENGTH = re.compile(r"num|len|dur|frames|samples", re.IGNORECASE)
_UNNAMED = re.compile(r"column_\d+")
_OF_TIME = re.compile(r"start|begin|onset|offset|(?<![a-z])end|time|stamp|second|(?<![a-z])(secs?|ms)(?![a-z])", re.I)
_OF_A_ROW = re.compile(r"(.*[_ ])?(u?id|index|idx|key|row|number|no|n)|Unnamed: 0", re.IGNORECASE)
# A clip often has several of these, each in a row of its own.
_OF_A_WHOLE_CLIP = re.compile(r"caption|question|answer|instruction|comment", re.IGNORECASE)
_CLOCK = re.compile(r"\d+:\d\d")
_DATE = re.compile(r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|^\d{8}|^\d{4}$")
_NAME_THE_COLUMNS = "name all its columns, as in column_names=['path', 'start', 'end', 'text']"


def unused_pair(evidence: Evidence) -> Doubt | None:
    """Find columns or fields that are named as bounds, or whose values are like bounds, and that cut nothing."""
    if not is_uncut(evidence):
        return None
    table = _with_fields(evidence.sample.table)
    plain, others = find_bounds(table.column_names)
    named = [pair for pair in (*plain, *others) if pair.columns != [nemo.OFFSET, nemo.DURATION]]
    ordered = ordered_pairs(table.to_pylist())
    for pair in (*named, *(pair for pair in ordered if _is_nameless(pair) or _lies_like_segments(pair, evidence))):
        if not has_times(table, pair):
            value = _unreadable(table, pair)
            if value and (pair in plain or _CLOCK.match(value)):
                return Doubt(
                    f"the columns {_both(pair)} look like the bounds of a segment, and {value!r:.40} cannot be read as "
                    "one; write them as in 2.5 or 00:01:02.5, or give petaudio.convert segments=False"
                )
            continue
        rows = _opened_with_fields(evidence, pair)
        if not is_cut_beforehand(pair, rows) and (fitting := fitting_units(pair, rows)):
            return _unused(fitting[0])
    return None


def second_start(evidence: Evidence) -> Doubt | None:
    """Find a column that says where a segment starts in its file, and that the bounds in use disagree with."""
    used = evidence.clips and evidence.clips.bounds
    if not used or not used.start or evidence.segments is not None or evidence.source.hints.bounds:
        return None
    paired = {name for pairs in find_bounds(evidence.names) for pair in pairs for name in pair.columns}
    for name in (name for name in evidence.names if name not in paired and is_start_in_file(name)):
        for row in evidence.sample.table.select([evidence.locator.column, *used.columns, name]).to_pylist():
            ours = _number(row[used.start])
            theirs = _number(row[name])
            if ours is not None and theirs is not None and abs(ours - theirs) > ROUNDING_SECONDS:
                other = Bounds(name, duration="length", unit=used.unit)
                return Doubt(
                    f"both {used.start!r} and {name!r} look like the start of a segment, and they disagree; give "
                    f"petaudio.convert segments={used.to_dict()} if those count from the start of each file, or else "
                    f"segments={other.to_dict()}, with a column of the segments' lengths in place of 'length'",
                    row,
                )
    return None


def shared_recordings(evidence: Evidence) -> Doubt | None:
    """Find rows that have all of one recording, while their texts differ or they have numbers that could be bounds."""
    if not is_uncut(evidence):
        return None
    column = evidence.locator.column
    if pa.types.is_nested(evidence.sample.table[column].type) or evidence.sample.table[column].type == pa.binary():
        return None
    groups = _groups(evidence, column)
    rows = [row for group in groups for row in group]
    if len(rows) < max(2, _SHARED_SHARE * len(evidence.neighbours.places)) or _lengths_are_told(evidence):
        return None
    varying = [name for name in rows[0] if any(len({repr(row[name]) for row in group}) > 1 for group in groups)]
    numbers = [name for name in varying if may_be_a_time(name) and _are_numbers(rows, name)]
    pairs = ordered_pairs([{name: row[name] for name in numbers} for row in rows], any_order=True)
    times = [name for name in numbers if _OF_TIME.search(name) or _UNNAMED.fullmatch(name)]
    texts = [name for name in varying if name == evidence.text_column or _are_texts(rows, name)]
    if not (pairs or times or texts) or not evidence.opened:
        return None
    is_brief = max(row.header.seconds for row in evidence.opened) <= _ONE_UTTERANCE_SECONDS
    if is_brief and varying == [evidence.text_column]:  # Several transcripts of one clip.
        return None
    differing = _both(pairs[0]) if pairs else repr([*times, *texts][0])
    cause = (
        f"{len(groups[0])} rows each have all of {rows[0][column]!r}, with no segment of it, and differ in {differing}"
    )
    if pairs:
        fitting = fitting_units(pairs[0], _opened_with_fields(evidence, pairs[0]))
        return Doubt(f"{cause}; {_advice(next(iter(fitting), pairs[0]))}", rows[1])
    return Doubt(
        f"{cause}; if each row is a part of it, give petaudio.convert the columns of its start and its end in "
        "segments=, adding any that the table lacks. If each row is about the whole recording, pass segments=False",
        rows[1],
    )


def lone_start(evidence: Evidence) -> Doubt | None:
    """Find a column that puts each row's start well inside its recording, and that no other is known to go with."""
    if not is_uncut(evidence):
        return None
    taken = {WINDOW_START, *(name for pairs in find_bounds(evidence.names) for pair in pairs for name in pair.columns)}
    for name in (name for name in evidence.names if name not in taken):
        is_named = is_start_in_file(name)
        is_guessed = bool(_UNNAMED.fullmatch(name)) or (name == "speaker" and evidence.source.hints.is_text_guessed)
        if is_named and (pair := _with_a_length(name, evidence)):
            return _unused(pair)
        if (is_named or is_guessed) and _lies_inside(name, evidence, 0 if is_named else _LONGEST_CLIP_SECONDS):
            bounds = Bounds(name, duration="length", unit="seconds")
            return Doubt(
                f"the column {name!r} looks like the start of a segment, and no column gives its end; add one of "
                f"lengths and give petaudio.convert segments={bounds.to_dict()}, or pass segments=False to take each "
                "file whole"
            )
    return None


def _with_a_length(start: str, evidence: Evidence) -> Bounds | None:
    """Pair a start with a column of lengths, in the unit under which the segments lie in their recordings."""
    for name in (name for name in evidence.names if name != start and _OF_A_LENGTH.search(name)):
        pair = Bounds(start, duration=name)
        has_starts = any(map(_number, evidence.sample.table[start].to_pylist()))
        if has_starts and not is_cut_beforehand(pair, evidence.opened):
            for bounds in fitting_units(pair, evidence.opened):
                if all(span.length >= _SHORTEST_SECONDS for span, _ in spans_of(bounds, evidence.opened)):
                    return bounds
    return None


def _lies_inside(name: str, evidence: Evidence, least_seconds: float) -> bool:
    """Whether most of a column's values, as seconds, are inside recordings that are longer than `least_seconds`."""
    inside = 0
    for values, header in evidence.opened:
        start = _number(values[name]) or 0
        inside += header.seconds > least_seconds and 0 < start < header.seconds - _SHORTEST_SECONDS
    return 2 * inside > len(evidence.opened)


def _unused(pair: Bounds) -> Doubt:
    cause = f"the columns {_both(pair)} look like the bounds of a segment, and are not used to cut the audio"
    return Doubt(f"{cause}; {_advice(pair)}")


def _lies_like_segments(pair: Bounds, evidence: Evidence) -> bool:
    """Whether, in some unit, a pair that is not named for anything else always spans a good part of its recording."""
    if not all(map(may_be_a_time, pair.columns)) or any(map(_OF_A_LENGTH.search, pair.columns)):
        return False
    if not KNOWN_COLUMNS.isdisjoint(pair.columns):
        return False
    rows = _opened_with_fields(evidence, pair)
    for bounds in fitting_units(pair, rows) if len(rows) > 1 else ():
        spans = spans_of(bounds, rows)
        is_inside = all(span.fits(header, exactly=True) and span.length >= _SHORTEST_SECONDS for span, header in spans)
        reaches = any(span.end > max(1, _REACH * header.seconds) for span, header in spans)
        are_counts = bounds.unit == "seconds" and not any(span.start % 1 or span.end % 1 for span, _ in spans)
        is_long = all(header.seconds > _LONGEST_CLIP_SECONDS for _, header in spans)
        if is_inside and reaches and (is_long or not are_counts):
            return True
    return False


def may_be_a_time(name: str) -> bool:
    return not _OF_A_ROW.fullmatch(name) and bool(_OF_TIME.search(name) or not _NO_TIME.search(name))


def is_uncut(evidence: Evidence) -> bool:
    clips = evidence.clips
    if not clips or clips.bounds or evidence.segments is not None:
        return False
    if evidence.source.hints.bounds is False:
        return False
    return not (clips.by_offset and nemo.OFFSET in evidence.names)


def _lengths_are_told(evidence: Evidence) -> bool:
    """Whether the rows say that they are as long as their recordings."""
    lengths = [(_number(values.get(nemo.DURATION)), header.seconds) for values, header in evidence.opened]
    return all(told is not None and abs(told - whole) <= ROUNDING_SECONDS for told, whole in lengths)


def _groups(evidence: Evidence, column: str) -> list[list[Row]]:
    """Gather the first rows that name one recording, for each recording that several do."""
    chunk = evidence.neighbours
    groups: dict[tuple[Any, ...], list[Row]] = defaultdict(list)
    for row, place in zip(_with_fields(chunk.table).to_pylist(), chunk.places, strict=True):
        folder = urls.parent(place.source) if evidence.beside_source else None
        if row[column] is not None:
            groups[row[column], folder, row.get(nemo.SHARD), row.get("fold")].append(row)
    return [group for group in groups.values() if len(group) > 1]


def _with_fields(table: pa.Table) -> pa.Table:
    """Give the plain values of a table: its columns, and its fields under their dotted names."""
    columns = dict(zip(table.column_names, table.columns, strict=True))
    columns |= {field.dotted: field.values(table) for field in inner_fields(table)}
    return pa.table({name: values for name, values in columns.items() if _is_plain(values.type)})


def _is_plain(kind: pa.DataType) -> bool:
    return not pa.types.is_nested(kind) and kind != pa.binary()


def _opened_with_fields(evidence: Evidence, pair: Bounds) -> list[SampledRow]:
    table = evidence.sample.table
    fields = [field for field in inner_fields(table) if field.dotted in pair.columns]
    rows = []
    for values, header in evidence.opened:
        for field in fields:
            alone = pa.table({field.column: pa.array([values[field.column]], table[field.column].type)})
            values = values | {field.dotted: field.values(alone)[0].as_py()}
        rows.append(SampledRow(values, header))
    return rows


def ordered_pairs(rows: Sequence[Row], *, any_order: bool = False) -> list[Bounds]:
    """Pair each column of numbers with the next, if that is larger, as an end is.

    With `any_order`, fractions that are not larger are paired too, as a start and a duration.
    """
    numbers = [name for name in (rows[0] if rows else ()) if _are_numbers(rows, name)]
    pairs = []
    for first, second in itertools.pairwise(numbers):
        values = [(_number(row[first]) or 0.0, _number(row[second]) or 0.0) for row in rows]
        if sum(0 <= start < end for start, end in values) >= _ORDERED_SHARE * len(values):
            pairs.append(Bounds(first, second))
        elif all(start >= 0 and length > 0 for start, length in values):
            are_fractions = any(start % 1 for start, _ in values) and any(length % 1 for _, length in values)
            if are_fractions and (any_order or _is_nameless(Bounds(first, second))):
                pairs.append(Bounds(first, duration=second))
    return pairs


def _is_nameless(pair: Bounds) -> bool:
    """Whether a pair is of a list with no header, or is the two halves of a value that is named for a time."""
    first, second = pair.columns
    if first.endswith(".0") and second == first.removesuffix("0") + "1":
        return bool(_UNNAMED.match(first) or _OF_TIME.search(first) or re.search("(?i)segment|span|interval", first))
    return all(_UNNAMED.fullmatch(name) for name in pair.columns)


def _number(value: Any) -> float | None:
    with contextlib.suppress(BadValueError):
        return None if isinstance(value, bool) else number_of("", value)
    return None


def _are_numbers(rows: Sequence[Row], name: str) -> bool:
    return 2 * sum(_number(row[name]) is not None for row in rows) > len(rows)


def _are_texts(rows: Sequence[Row], name: str) -> bool:
    texts = [row[name] for row in rows if isinstance(row[name], str) and not _OF_A_WHOLE_CLIP.search(name)]
    return bool(texts) and (is_transcript_name(name) or 2 * sum(map(is_sentence, texts)) > len(rows))


def _unreadable(table: pa.Table, pair: Bounds) -> str | None:
    """Give a value that has digits, and is neither a bound nor a date. Plain words, as in `from` and `to`, are none."""
    for name in pair.columns:
        for value in table[name].to_pylist():
            is_figure = isinstance(value, str) and re.search(r"\d", value) and not _DATE.search(value)
            if is_figure and _number(value) in (None, math.inf):
                return str(value)
    return None


def _both(pair: Bounds) -> str:
    return " and ".join(map(repr, pair.columns))


def _advice(pair: Bounds) -> str:
    advice = advice_on_bounds(dataclasses.replace(pair, counted_from=None))
    is_list = all(_UNNAMED.fullmatch(name) for name in pair.columns)
    return f"{advice}; or {_NAME_THE_COLUMNS}" if is_list else advice
