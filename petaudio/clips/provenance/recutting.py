"""Choosing the bounds that a converted row is cut by again, and the second of its recording that they count from."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from petaudio.clips.bounds import ROUNDING_SECONDS, BadValueError, Bounds, Header, Span
from petaudio.clips.finders import nemo_segment
from petaudio.clips.provenance.record import NEMO_BOUNDS, Provenance
from petaudio.dataset.columns import FRAMES, SAMPLE_RATE, URI
from petaudio.errors import SourceError

# Times that differ by less than this are the same, whatever their rounding.
SAME_SECONDS = 1e-5


class Cutting(NamedTuple):
    """The `span` of its recording that a row is to be, and its `provenance` with the bounds that say so.

    There is no span where the bounds only describe the clip that the row has.
    """

    provenance: Provenance
    span: Span | None


@dataclasses.dataclass(frozen=True)
class Recut:
    """How a converted table's bounds are followed, as its sample and the option `segments` show.

    `watched` are the columns that look like bounds. `new` are bounds that no conversion has cut by, with what they are
    `counted_from` if that is known. `given` is the option; where that is False, all changes are `ignored`.
    """

    watched: tuple[str, ...] = ()
    new: Bounds | None = None
    counted_from: str | None = None
    given: Bounds | None = None
    ignored: bool = False

    def cutting(self, row: Mapping[str, Any], before: Provenance, own: Span) -> Cutting | None:
        """Decide for a row whose clip is the span `own` of its recording. None if its bounds have not changed."""
        if self.ignored:
            return None
        changed = before.changed(row, self.watched)
        used = set(before.bounds.columns) if before.bounds else set()
        is_edited = bool(changed & used) and not before.window
        new = set(self.new.columns) if self.new else set()
        is_named = self.given is not None and new != used and bool(new & before.seen.keys())
        if new & changed or is_named:
            if self.given or not is_edited or changed <= new:
                return self._edited(row, before, own) if new == used and is_edited else self._new(row, before, own)
        elif is_edited or (self._has_other_unit(before) and not self.new):
            return self._edited(row, before, own)
        elif not changed:
            return None
        raise SourceError(
            f"the row of {row[URI]} has {described(row, sorted(changed))}, which its clip of {own.length:,.2f} s was "
            "not cut by. To cut it, name its bounds in segments=, and say in segments.counted_from whether they count "
            "from the start of the 'recording' or of the 'clip'. To keep the audio as it is, pass segments=False"
        )

    def _has_other_unit(self, before: Provenance) -> bool:
        if not (self.given and self.given.unit and before.bounds) or before.window:
            return False
        return self.given.unit != before.bounds.unit

    def _edited(self, row: Mapping[str, Any], before: Provenance, own: Span) -> Cutting:
        """Count edited bounds as they were counted before, unless the option says otherwise."""
        assert before.bounds
        if self.given and self._has_other_unit(before):
            before = before._replace(bounds=dataclasses.replace(before.bounds, unit=self.given.unit), bounds_rate=0)
        if self.given and self.given.counted_from:
            return _counted(row, before, own, self.given.counted_from)
        span = span_of(before, row)
        if before.bounds_zero < 0 and _is_as_long(span, own) and not _lies_in(span, own):
            return _describing(before, span, own)  # The clip was cut beforehand, and only its place was corrected.
        return Cutting(before, span)

    def _new(self, row: Mapping[str, Any], before: Provenance, own: Span) -> Cutting:
        assert self.new
        rate = clip_header(row).sample_rate if self.new.unit == "samples" else 0
        after = before._replace(bounds=self.new, bounds_rate=rate, bounds_zero=0.0)
        if self.given and self.given.counted_from:
            return _counted(row, after, own, self.given.counted_from)
        span = span_of(after, row)
        counted_from = None if before.unplaced else self.counted_from if own.start else "recording"
        in_recording = span._replace(start=span.start + own.start) if counted_from == "clip" else span
        if _is_as_long(span, own) and not (counted_from and _lies_in(in_recording, own)):
            return _describing(after, span, own)
        if not counted_from:
            raise SourceError(
                f"the row of {row[URI]} has {described(row, self.new.columns)}, and its clip is {own.length:,.2f} s of "
                "that recording. The table does not show whether they count from the start of the clip or of the "
                "recording; set segments.counted_from, as in segments={'counted_from': 'clip'}, or pass "
                "segments=False to keep the audio as it is"
            )
        return _counted(row, after, own, counted_from)


def _counted(row: Mapping[str, Any], provenance: Provenance, own: Span, counted_from: str) -> Cutting:
    """Count bounds from the start of the "recording", or of the "clip", which they must then lie in."""
    provenance = provenance._replace(bounds_zero=0.0)
    span = span_of(provenance, row)
    if counted_from == "recording":
        return Cutting(provenance, span)
    if not span.fits(clip_header(row)):
        assert provenance.bounds
        raise BadValueError(
            f"{described(row, provenance.bounds.columns)} ({provenance.bounds.unit}), and the clip that they count "
            f"from lasts {own.length:,.2f} s; correct them"
        )
    length = min(span.length, own.length - span.start)
    return Cutting(provenance._replace(bounds_zero=own.start), Span(own.start + span.start, length))


def _describing(provenance: Provenance, span: Span, own: Span) -> Cutting:
    return Cutting(provenance._replace(bounds_zero=provenance.bounds_zero + own.start - span.start), None)


def _is_as_long(span: Span, own: Span) -> bool:
    return abs(span.length - own.length) <= ROUNDING_SECONDS


def _lies_in(span: Span, own: Span) -> bool:
    return own.start - SAME_SECONDS <= span.start and span.end <= own.end + SAME_SECONDS


def span_of(provenance: Provenance, row: Mapping[str, Any]) -> Span:
    """Read a row's bounds as seconds of its recording. A column that was dropped still has the value that was seen."""
    assert provenance.bounds
    values = {**provenance.seen, **row}
    if provenance.bounds == NEMO_BOUNDS:
        start, length, _ = nemo_segment(values)
    else:
        header = Header(provenance.bounds_rate or clip_header(row).sample_rate, math.inf, False)
        start, length = provenance.bounds.span(values, header)
    return Span(provenance.bounds_zero + start, length)


def clip_header(row: Mapping[str, Any]) -> Header:
    """Give the rate and the length that a conversion found of a row's clip."""
    try:
        return Header(int(row[SAMPLE_RATE]), row[FRAMES] / row[SAMPLE_RATE], False)
    except (TypeError, ValueError, ZeroDivisionError):
        raise BadValueError(f"{described(row, [SAMPLE_RATE, FRAMES])}; restore them, or empty {URI} too") from None


def described(row: Mapping[str, Any], names: list[str]) -> str:
    return " and ".join(f"{name}={row.get(name)!r:.40}" for name in names)
