"""The provenance of converted rows that have none on record, as far as their other columns show it."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

from petaudio.audio.codecs.clip import Clip
from petaudio.clips.bounds import ROUNDING_SECONDS, UNITS, BadValueError, Bounds, Span
from petaudio.clips.finders import NamedClips
from petaudio.clips.provenance.record import NEMO_BOUNDS, Provenance, bound_values, hash_of, is_embedded, name_in
from petaudio.clips.provenance.recutting import clip_header, span_of
from petaudio.dataset.columns import PROVENANCE, START_FRAME, URI, WINDOW_START
from petaudio.errors import AudioError
from petaudio.storage import urls


@dataclasses.dataclass(frozen=True)
class Assumption:
    """What to assume of the rows of format 1, whose audio `named` would find.

    Of the `pairs` of columns that look like bounds, those that a row's clip bears out are taken to be unchanged.
    `bounds` are those that the rows were cut by, if that is known. Rows that come straight from a dataset are
    `unedited`, which has what its index says of them.
    """

    named: NamedClips
    pairs: tuple[Bounds, ...]
    bounds: Bounds | None = None
    unedited: Provenance | None = None

    def reads_again(self, row: Mapping[str, Any]) -> bool:
        """Whether a row is a segment of a file that is at hand, so that its bounds can simply be read again."""
        is_segment = START_FRAME in row and not is_embedded(row) and not isinstance(row.get(WINDOW_START), float)
        return is_segment and self.named.segmented and not (self.unedited or row.get(PROVENANCE))

    def provenance(self, row: Mapping[str, Any]) -> Provenance:
        is_window = isinstance(row.get(WINDOW_START), float)
        agreeing = [found for pair in self.pairs if (found := self._borne_out(pair, row))]
        bounds, span = agreeing[0] if agreeing else (None, Span(0.0, math.inf))
        if self.unedited and self.bounds and self.bounds.unit != "samples":  # Those count at the recording's rate.
            bounds, span = self.bounds, span_of(Provenance(bounds=self.bounds), row)
        unchanged = [*self.pairs] if self.unedited else [pair for pair, _ in agreeing]
        if self.bounds and self.reads_again(row):
            unchanged.append(self.bounds)
        provenance = (self.unedited or Provenance())._replace(
            column=self.named.column,
            name_hash=hash_of(name_in(row.get(self.named.column))) if self.unedited else 0,
            seen=bound_values(row, tuple(name for pair in unchanged for name in pair.columns)),
            bounds=bounds,
            window=is_window,
        )
        if is_embedded(row):
            return self._embedded(provenance, span, row)
        if is_window or row.get(START_FRAME):
            return provenance._replace(bounds=self.bounds or bounds, part=True)
        # The clip starts with its file. Bounds that start later are those of a clip that was cut beforehand.
        return provenance._replace(bounds_zero=-span.start, part=bool(self.bounds and self.bounds.start in row))

    def _embedded(self, provenance: Provenance, span: Span, row: Mapping[str, Any]) -> Provenance:
        file = (0, 0, 0, 0) if _is_plain_file(row[URI]) else None
        if provenance.window:
            return provenance._replace(zero=row[WINDOW_START], part=True, file=file)
        has_bounds = any(bound_values(row, tuple(pair.columns[:1])) for pair in self.pairs)
        was_not_cut = self.unedited is not None and self.bounds is None
        unplaced = has_bounds and not provenance.bounds and not was_not_cut
        is_part = unplaced or bool(provenance.bounds and has_bounds)
        return provenance._replace(zero=span.start, part=is_part, unplaced=unplaced, file=file)

    def _borne_out(self, pair: Bounds, row: Mapping[str, Any]) -> tuple[Bounds, Span] | None:
        """Find the unit, if any, in which bounds are as long as a row's clip, or have its window in them."""
        seconds = clip_header(row).seconds
        for unit in [pair.unit] if pair.unit and pair != NEMO_BOUNDS else UNITS:
            bounds = dataclasses.replace(pair, unit=unit)
            try:
                span = span_of(Provenance(bounds=bounds), row)
            except BadValueError:
                continue
            if isinstance(window_start := row.get(WINDOW_START), float):
                agrees = span.start - ROUNDING_SECONDS <= window_start < span.end
            else:
                is_too_long = span.length > seconds and (unit == pair.unit or span.length == math.inf)
                agrees = abs(span.length - seconds) <= ROUNDING_SECONDS or (is_too_long and self._has_all(span, row))
            if agrees:
                return bounds, span
        return None

    def _has_all(self, span: Span, row: Mapping[str, Any]) -> bool:
        """Whether a row's clip is all that is to be had of a span which goes on past the end of its recording."""
        seconds = clip_header(row).seconds
        if not is_embedded(row):
            return not 0 < span.start < seconds
        if self.unedited or not _is_plain_file(row[URI]):
            return True
        try:
            recording_seconds = self.named.header(Clip(row[URI])).seconds
        except AudioError:
            return True
        return span.start >= recording_seconds or abs(recording_seconds - span.start - seconds) <= ROUNDING_SECONDS


def _is_plain_file(uri: str) -> bool:
    return urls.is_absolute(uri) and ".tar" not in uri
