"""Settling which columns of a source bound its segments, and in what unit, from a sample of its rows."""

import contextlib
import dataclasses
import math
import statistics
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import pyarrow as pa

from petaudio.base.checks import suggest
from petaudio.clips import nemo
from petaudio.clips.bounds import ROUNDING_SECONDS, UNITS, BadValueError, Bounds, Header, Span, find_bounds
from petaudio.clips.finders import NamedClips, StoredClips
from petaudio.clips.moves import Relocator
from petaudio.clips.provenance.record import NEMO_BOUNDS
from petaudio.dataset.columns import URI, WINDOW_START, has_stored_audio
from petaudio.errors import AudioError, OptionError, SourceError
from petaudio.sources.base import Chunk, spread
from petaudio.sources.probing import row_values
from petaudio.storage import urls
from petaudio.storage.waiting import map_requests

_OPENED_ROWS = 64
# A unit under which no sampled segment reaches this far into its recording may well be the wrong one.
_REACH = 0.25
# Whole numbers less than this apart are too short to be a segment in any unit but seconds.
_FEWEST_UNITS = 40
# No recording has this many samples, and a date has as many seconds.
_DATE = 1e9
_UNITS = "'seconds', 'ms' or 'samples'; convert any other first"


class SampledRow(NamedTuple):
    values: dict[str, Any]
    header: Header


def with_segments(
    clips: NamedClips,
    sample: pa.Table,
    given: Bounds | Literal[False] | None,
    opened: Callable[[], list[SampledRow]],
    *,
    held: bool,
) -> NamedClips:
    """Make a finder cut rows as `given` says, or else as the columns do. Audio that is `held` in rows may be cut.

    `opened` gives sampled rows with the headers of their recordings.
    """
    names = sample.column_names
    if given is False:
        return dataclasses.replace(clips, by_offset=False)
    if given and given.start:
        require_columns(given, names)
        pairs = [dataclasses.replace(given, counted_from=None)]
    else:
        pairs = _pairs(sample, unit=given.unit if given else None, held=held)
    if pairs and pairs[0].columns == [nemo.OFFSET, nemo.DURATION] and pairs[0].unit == "seconds" and clips.by_offset:
        return clips
    chosen = clips
    if clips.by_offset and given is None and nemo.OFFSET in names and nemo.DURATION in names:
        chosen = _by_offset(clips, sample, opened)
    elif pairs:
        rows = opened()
        settled = [each for pair in pairs if (each := _settled(pair, rows, told=given is not None, held=held))]
        if any(not _agree(settled[0][0], bounds, rows) for bounds, _ in settled[1:]):
            choices = " or ".join(f"segments={bounds.to_dict()}" for bounds, _ in settled)
            raise SourceError(
                f"several pairs of columns could bound the segments, and they disagree; give petaudio.convert {choices}"
            )
        chosen = clips.bounded(*settled[0]) if settled else clips
    return chosen


def advice_on_bounds(pair: Bounds) -> str:
    example = dataclasses.replace(pair, unit=pair.unit or "seconds").to_dict()
    return (
        f"give petaudio.convert segments={example} with their unit ({_UNITS}), "
        "or segments=False to take each file whole"
    )


def is_cut_beforehand(pair: Bounds, rows: Sequence[SampledRow]) -> bool:
    """Whether, in some unit, most clips are as long as their bounds."""
    for bounds in _readings(pair):
        alike = [abs(span.length - header.seconds) <= ROUNDING_SECONDS for span, header in spans_of(bounds, rows)]
        if 2 * sum(alike) > len(alike) or _are_cut_already(bounds, rows):
            return True
    return False


def fitting_units(pair: Bounds, rows: Sequence[SampledRow]) -> list[Bounds]:
    """Give a pair with each unit in which most segments lie in their recordings."""
    fitting = []
    for bounds in _readings(pair):
        fits = [span.fits(header) for span, header in spans_of(bounds, rows)]
        if 2 * sum(fits) > len(fits):
            fitting.append(bounds)
    return fitting


def _readings(pair: Bounds) -> list[Bounds]:
    return [dataclasses.replace(pair, unit=unit) for unit in ([pair.unit] if pair.unit else UNITS)]


def require_columns(given: Bounds, names: Sequence[str]) -> None:
    if missing := [name for name in given.columns if name not in names]:
        raise OptionError(f"segments names {missing[0]!r}, which is not a column; {suggest(missing[0], names)}")


def bound_pairs(sample: pa.Table, clips: NamedClips, given: Bounds | Literal[False] | None) -> list[Bounds]:
    """List every pair of columns that could bound a source's rows, whether or not they are cut by it."""
    names = sample.column_names
    pairs = [pair for pair in find_bounds(names)[0] if WINDOW_START not in pair.columns and has_times(sample, pair)]
    if nemo.has_segments(names, clips.column):
        pairs = [NEMO_BOUNDS, *(pair for pair in pairs if pair.columns != NEMO_BOUNDS.columns)]
    chosen = [pair for pair in (clips.bounds, given) if pair and pair.start]
    return [*(dataclasses.replace(pair, counted_from=None) for pair in chosen), *pairs]


def columns_of(pairs: Sequence[Bounds], names: Sequence[str]) -> tuple[str, ...]:
    """Name the columns of some pairs, of those that a table has. NeMo's rows may lack either of theirs."""
    return tuple(name for name in names if any(name in pair.columns for pair in pairs))


def _by_offset(clips: NamedClips, sample: pa.Table, opened: Callable[[], list[SampledRow]]) -> NamedClips:
    """Keep NeMo's reading of `offset` and `duration`, unless the clips are cut already or none of them fits it."""
    if not any(sample[nemo.OFFSET].to_pylist()):
        return clips
    pair = Bounds(nemo.OFFSET, duration=nemo.DURATION)
    rows = opened()
    seconds = dataclasses.replace(pair, unit="seconds")
    # Two rows must show it, since one may just have a wrong offset.
    if sum(bool(span.start) for span, _ in spans_of(seconds, rows)) > 1 and _are_cut_already(seconds, rows):
        return clips.bounded(seconds, True)
    if (spans := spans_of(seconds, rows)) and not any(span.fits(header) for span, header in spans):
        with contextlib.suppress(SourceError):
            return clips.bounded(*_settled(pair, rows, told=False, held=False) or (seconds, False))
    return clips


def _are_cut_already(bounds: Bounds, rows: Sequence[SampledRow]) -> bool:
    """Whether most clips are as long as bounds that start later than they do; or nearly, for bounds past their end."""
    later = [
        span.is_cut_already(header)
        or (span.start > header.seconds and math.isclose(span.length, header.seconds, rel_tol=0.1))
        for span, header in spans_of(bounds, rows)
        if span.start
    ]
    return 2 * sum(later) > len(later)


def _pairs(table: pa.Table, *, unit: str | None, held: bool) -> list[Bounds]:
    """List the pairs of columns to cut by."""
    plain, _ = find_bounds(table.column_names)
    if unit:
        if not plain:
            raise OptionError("segments gives a unit, and no columns are known to be bounds; name `start` and `end`")
        return [dataclasses.replace(pair, unit=unit) for pair in plain]
    offsets = [pair for pair in plain if pair.columns == [nemo.OFFSET, nemo.DURATION]]
    if offsets and not held:  # NeMo's own keys decide.
        return []
    return [pair for pair in plain if pair not in offsets and has_times(table, pair)]


def has_times(table: pa.Table, pair: Bounds) -> bool:
    """Whether most of a pair's values are numbers or times on a clock, other than dates."""
    good = 0
    for row in table.select(pair.columns).to_pylist():
        with contextlib.suppress(BadValueError):
            good += pair.values(row)[0] < _DATE
    return 2 * good >= table.num_rows


def open_rows(clips: NamedClips, sample: Chunk, *, beside_source: bool) -> list[SampledRow]:
    """Read the headers of some sampled rows' recordings."""
    converted = has_stored_audio(sample.table.column_names)

    def open_row(number: int) -> SampledRow | None:
        (values,) = row_values(sample.table.slice(number, 1))
        place = sample.places[number]
        with contextlib.suppress(AudioError):
            if converted and values[URI]:
                return SampledRow(values, clips.header(StoredClips.of(values, None, Relocator()).find(values)[0]))
            return SampledRow(
                values, clips.header(clips.clip(values, urls.parent(place.source) if beside_source else None))
            )
        return None

    remote = not clips.locator.in_tars and any(urls.is_distant(place.source) for place in sample.places[:1])
    return list(filter(None, map_requests(open_row, spread(len(sample.places), _OPENED_ROWS), remote=remote)))


def _settled(pair: Bounds, rows: Sequence[SampledRow], *, told: bool, held: bool) -> tuple[Bounds, bool] | None:
    """Give the bounds with their unit, and whether the clips are cut already. None if held audio is not theirs."""
    rows = [row for row in rows if spans_of(dataclasses.replace(pair, unit="seconds"), [row])]
    readings = _readings(pair)
    if not rows:
        return pair, False
    for bounds in readings:
        if _are_cut_already(bounds, rows):
            return bounds, True
    fitting = fitting_units(pair, rows)
    if pair.unit and (told or fitting):
        return pair, False
    if found := next((bounds for bounds in fitting if _is_shown(bounds, rows)), None):
        return found, False
    if held and not fitting:
        return None
    (values, header), first, second = rows[0], *pair.columns
    raise SourceError(
        f"the columns {first!r} and {second!r} look like the bounds of a segment, and the recordings' lengths do not "
        f"bear that out in any one unit (a row has {values[first]} and {values[second]} for audio of "
        f"{header.seconds:,.2f} s); {advice_on_bounds(fitting[0] if fitting else pair)}"
    )


def _is_shown(bounds: Bounds, rows: Sequence[SampledRow]) -> bool:
    """Whether the sample shows a unit, under which the bounds fit their recordings, to be the right one."""
    spans, raw = spans_of(bounds, rows), [bounds.values(row.values) for row in rows]
    whole = all(number == math.inf or number.is_integer() for pair in raw for number in pair)
    lengths = [length for _, length in raw if length < math.inf]
    if bounds.unit == "seconds" and (not whole or not lengths or statistics.median(lengths) < _FEWEST_UNITS):
        return True
    if bounds.unit == "samples" and not whole:
        return False
    durations = [(row.values.get(nemo.DURATION), span.length) for row, (span, _) in zip(rows, spans, strict=True)]
    matching = sum(isinstance(told, int | float) and math.isclose(told, own, rel_tol=0.02) for told, own in durations)
    if bounds.end and 2 * matching > len(rows) and (bounds.unit != "seconds" or not whole):
        return True
    return any(_REACH * header.seconds <= sum(span) < math.inf for span, header in spans if span.fits(header))


def spans_of(bounds: Bounds, rows: Sequence[SampledRow]) -> list[tuple[Span, Header]]:
    spans = []
    for values, header in rows:
        with contextlib.suppress(BadValueError):
            spans.append((bounds.span(values, header), header))
    return spans


def _agree(first: Bounds, second: Bounds, rows: Sequence[SampledRow]) -> bool:
    return all(
        math.isclose(one, other, abs_tol=ROUNDING_SECONDS)
        for row in rows
        for (ours, _), (theirs, _) in zip(spans_of(first, [row]), spans_of(second, [row]), strict=False)
        for one, other in zip(ours, theirs, strict=True)
    )
