"""Settling, from a sample of a table that was converted before, which of its columns have come to decide its audio."""

import contextlib
import dataclasses
import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import pyarrow as pa

from petaudio.audio.codecs.encode import Transcode
from petaudio.clips import nemo
from petaudio.clips.audio_column import audio_like_columns, holds_audio, is_waveform, processed_column
from petaudio.clips.bounds import ROUNDING_SECONDS, Bounds, Span
from petaudio.clips.finders import NamedClips, StoredClips
from petaudio.clips.provenance.assumed import Assumption
from petaudio.clips.provenance.edits import EditedClips, own_span
from petaudio.clips.provenance.record import NEMO_BOUNDS, Provenance
from petaudio.clips.provenance.recutting import Recut, clip_header, span_of
from petaudio.dataset.columns import ENCODED, PROVENANCE, START_FRAME, TAR, URI, WINDOW_START
from petaudio.dataset.index import Index
from petaudio.errors import AudioError, OptionError, SourceError
from petaudio.sources.base import Chunk
from petaudio.sources.segments import SampledRow, bound_pairs, columns_of, require_columns, with_segments


class ConvertedRow(NamedTuple):
    """A sampled row that has `changed` some columns since it became the span `own` of its recording."""

    values: dict[str, Any]
    before: Provenance
    own: Span
    changed: set[str]


def recorded(sample: pa.Table) -> list[Provenance]:
    """Read the provenance of those sampled rows that have one."""
    found = []
    for row in sample.select([PROVENANCE]).to_pylist() if PROVENANCE in sample.column_names else ():
        with contextlib.suppress(AudioError):
            found.append(Provenance.of(row))
    return [each for each in found if each]


def returning_column(sample: pa.Table, others: Sequence[str], likely: str | None) -> str | None:
    """Find the audio column of converted rows: one that has come to hold their audio, or else the one on record.

    A `likely` column is that of the dataset which the rows are added to.
    """
    records, names = recorded(sample), sample.column_names
    known = {*others, *(name for each in records for name in (each.column, *each.unused))}
    rest = sample.select([name for name in names if name not in known])
    if processed := processed_column(rest.schema, names):
        return processed
    if held := [field.name for field in rest.schema if is_waveform(field) or (records and holds_audio(field))]:
        return held[0]
    if not records or likely in names:
        return None
    ((column, _),) = Counter(each.column for each in records).most_common(1)
    new = audio_like_columns(rest)
    if column not in names:  # It was renamed, or dropped.
        return None if len(new) > 1 else next(iter(new), URI)
    if new:
        raise OptionError(
            f"the rows were converted with the audio of {column!r}, and their new column {new[0]!r} names audio too; "
            "choose one with audio_column, or list both"
        )
    return column


def edited_clips(
    stored: StoredClips,
    named: NamedClips,
    sample: Chunk,
    given: Bounds | Literal[False] | None,
    index: Index | None,
    settled: Callable[[Chunk], NamedClips],
) -> EditedClips:
    """Make the finder for converted rows, with the `index` of the dataset that they come straight from, if they do.

    `settled` gives the finder that would cut some rows if they had never been converted.
    """
    table, names = sample.table, sample.table.column_names
    if given:
        require_columns(given, names)
    on_record = [each.bounds for each in recorded(table) if each.bounds]
    if index and "segments" in index.source:
        on_record.append(Bounds(**index.source["segments"]))
    on_record = [pair for pair, _ in Counter(on_record).most_common() if set(pair.columns) <= set(names)]
    unsettled = _unsettled_rows(sample, is_unedited=index is not None)
    if unsettled.places or given is False:
        named = settled(unsettled) if unsettled.places else dataclasses.replace(named, by_offset=False)
    elif on_record and on_record[0] != NEMO_BOUNDS:  # For added rows that the sample has missed.
        named = named.bounded(on_record[0], False)
    pairs = tuple(dict.fromkeys([*on_record, *bound_pairs(table, named, given)]))
    cut_by = named.bounds or (NEMO_BOUNDS if named.by_offset else None)
    unedited = None
    if index:
        cut_by = Bounds(**index.source["segments"]) if "segments" in index.source else None
        transcode = index.form.get("transcode")
        unedited = Provenance(transcode=Transcode(**transcode) if transcode else None)
    # A user's column may have that name, if the rows were never cut into windows.
    ours = tuple(name for name in names if name != WINDOW_START or table[name].type == pa.float64())
    clips = EditedClips(stored, named, Assumption(named, pairs, cut_by, unedited), ours)
    recut = _recut(clips, table, columns_of(pairs, names), given)
    # Embedded rows have no column for a segment, so there it only matters whether many are cut.
    is_embedded = ENCODED in names or TAR in names
    may_be_cut = named.segmented and (bool(unsettled.places) or not is_embedded)
    return dataclasses.replace(clips, recut=recut, segmented=stored.segmented or may_be_cut or recut.new is not None)


def bounds_of(clips: EditedClips, sample: pa.Table) -> Bounds | None:
    """Give the bounds that most converted rows are cut by, once they have been converted again."""
    used = Counter(row.before.bounds for row in converted_rows(clips, sample) if row.before.bounds)
    return clips.recut.new or next((pair for pair, _ in used.most_common(1)), clips.assumption.bounds)


def _unsettled_rows(sample: Chunk, *, is_unedited: bool) -> Chunk:
    """Pick the rows whose bounds are read as a new source's are: added ones, and segments of files in format 1."""
    table, names = sample.table, sample.table.column_names
    chosen = table[URI].is_null()
    if START_FRAME in names and not is_unedited and not {WINDOW_START, ENCODED, TAR}.intersection(names):
        chosen = table[PROVENANCE].is_null() if PROVENANCE in names else pa.repeat(True, table.num_rows)
    rows = [row for row, is_chosen in enumerate(chosen.to_pylist()) if is_chosen]
    table = table.select([name for name in names if name != WINDOW_START])
    return Chunk(table.take(pa.array(rows, pa.int64())), [sample.places[row] for row in rows])


def _recut(
    clips: EditedClips, sample: pa.Table, watched: tuple[str, ...], given: Bounds | Literal[False] | None
) -> Recut:
    """Find the bounds that converted rows have gained, or that the option `segments` has `given`."""
    if given is False:
        return Recut(watched, ignored=True)
    recut = Recut(watched, None, given.counted_from if given else None, given)
    rows = converted_rows(dataclasses.replace(clips, recut=recut), sample)
    if given and given.start:
        if rows and all(_was_cut_by(row.before, given) and not row.before.window for row in rows):
            return recut
        names = set(given.columns)
    else:
        names = _new_columns(rows, clips.assumption.pairs, is_told=given is not None)
    if given and not names and not any(row.before.bounds or row.before.window for row in rows):
        names = set(watched)  # The rows were taken whole, and are now to be cut.
    if not names:
        return recut
    rows = [row for row in rows if row.changed & names] or rows
    told = given if given and (given.start or given.unit) else None
    if given and given.counted_from:
        readings = [given.counted_from]
    else:
        readings = ["clip", "recording"] if any(row.own.start for row in rows) else ["recording"]
    settled, errors = dict[str, Bounds | None](), list[SourceError]()
    for reading in readings:
        try:
            settled[reading] = _settled(clips.named, sample, names, rows, reading, told)
        except SourceError as error:
            errors.append(error)
    if not settled:
        raise errors[0]
    fitting = {reading: pair for reading, pair in settled.items() if pair and _mostly_fit(pair, rows, reading)}
    if len(readings) > 1 and len(fitting) == 1:
        ((reading, pair),) = fitting.items()
        return dataclasses.replace(recut, new=pair, counted_from=reading)
    return dataclasses.replace(recut, new=next(iter((fitting or settled).values())))


def converted_rows(clips: EditedClips, sample: pa.Table, more: Sequence[str] = ()) -> list[ConvertedRow]:
    """Read the sampled rows that were converted, with some `more` columns, and without their audio."""
    wanted = [name for name in dict.fromkeys([*clips.columns, *more]) if name in sample.column_names]
    large = [name for name in (clips.column, ENCODED) if name in wanted and sample[name].type != pa.string()]
    small = [name for name in wanted if name not in large]
    is_held = sample[ENCODED].is_valid().to_pylist() if ENCODED in large else [False] * sample.num_rows
    rows = []
    for number, values in enumerate(sample.select(small).to_pylist()):
        values[ENCODED] = b"" if is_held[number] else None  # All that matters is whether it is there.
        if values[URI] is not None:
            with contextlib.suppress(AudioError):
                before = clips.provenance(values)
                rows.append(
                    ConvertedRow(values, before, own_span(values, before), before.changed(values, clips.recut.watched))
                )
    return rows


def _was_cut_by(before: Provenance, bounds: Bounds) -> bool:
    return before.bounds is not None and before.bounds.columns == bounds.columns


def _new_columns(rows: Sequence[ConvertedRow], pairs: Sequence[Bounds], *, is_told: bool) -> set[str]:
    """Name the pairs of columns that no conversion saw, or failing that, those that have one such column.

    Where the user `is_told` to cut, a column that has changed will do, unless it is one that its row was cut by.
    """
    unseen = set[str]()
    seen = {name for row in rows for name in row.before.seen}
    for values, before, _, changed in rows:
        used = set(before.bounds.columns) if before.bounds else set()
        if is_told:
            unseen |= changed if before.window else changed - used
        elif values.get(PROVENANCE):
            unseen |= changed - seen - (set() if before.window else used)
    whole = [pair for pair in pairs if unseen.issuperset(pair.columns)]
    chosen = whole or [pair for pair in pairs if unseen.intersection(pair.columns)]
    return {name for pair in chosen for name in pair.columns}


def _settled(
    named: NamedClips,
    sample: pa.Table,
    names: set[str],
    rows: Sequence[ConvertedRow],
    reading: str,
    given: Bounds | None,
) -> Bounds | None:
    """Settle the pair among some columns, and its unit, as for recordings that are the clips or that end with them."""
    table = sample.select([name for name in sample.column_names if name in names])
    clips = NamedClips.of([named.column, *table.column_names], named.locator)
    if clips.by_offset and nemo.OFFSET in names and not given:
        return NEMO_BOUNDS

    def opened() -> list[SampledRow]:
        headers = [clip_header(row.values) for row in rows]
        if reading == "recording":
            ends = [math.inf if row.before.unplaced else row.own.end for row in rows]
            headers = [header._replace(seconds=end) for header, end in zip(headers, ends, strict=True)]
        return [SampledRow(row.values, header) for row, header in zip(rows, headers, strict=True)]

    clips = with_segments(clips, table, given, opened, held=False)
    return clips.bounds or (NEMO_BOUNDS if clips.by_offset else None)


def _mostly_fit(pair: Bounds, rows: Sequence[ConvertedRow], reading: str) -> bool:
    """Whether most bounds lie in their row's clip, of those clips that do not start where their recording does."""
    later, fitting = [row for row in rows if row.own.start], 0
    for values, _, own, _ in later:
        with contextlib.suppress(AudioError):
            span = span_of(Provenance(bounds=pair, bounds_zero=own.start if reading == "clip" else 0.0), values)
            end = span.start if span.length == math.inf else span.end
            fitting += own.start - ROUNDING_SECONDS <= span.start and end <= own.end + ROUNDING_SECONDS
    return 2 * fitting > len(later)
