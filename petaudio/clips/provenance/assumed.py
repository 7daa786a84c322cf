"""The provenance of converted rows that have none on record, as far as their other columns show it."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

from petaudio.clips.bounds import ROUNDING_SECONDS, UNITS, BadValueError, Bounds, Span
from petaudio.clips.provenance.record import NEMO_BOUNDS, Provenance, bound_values, hash_of, is_embedded, name_in
from petaudio.clips.provenance.recutting import clip_header, span_of
from petaudio.dataset.columns import START_FRAME, URI, WINDOW_START
from petaudio.storage import urls


@dataclasses.dataclass(frozen=True)
class Assumption:
    """What to assume of the rows of format 1, whose audio is in `column`.

    Of the `pairs` of columns that look like bounds, those that a row's clip bears out are taken to be unchanged.
    `bounds` are those that the rows were cut by, if that is known. Rows that come straight from a dataset are
    `unedited`, which has what its index says of them.
    """

    column: str
    pairs: tuple[Bounds, ...]
    bounds: Bounds | None = None
    unedited: Provenance | None = None

    def provenance(self, row: Mapping[str, Any]) -> Provenance:
        is_window = isinstance(row.get(WINDOW_START), float)
        agreeing = [found for pair in self.pairs if (found := _borne_out(pair, row))]
        bounds, span = agreeing[0] if agreeing else (None, Span(0.0, math.inf))
        if self.unedited and self.bounds and self.bounds.unit != "samples":  # Those count at the recording's rate.
            bounds, span = self.bounds, span_of(Provenance(bounds=self.bounds), row)
        unchanged = self.pairs if self.unedited else [pair for pair, _ in agreeing]
        seen = bound_values(row, tuple(name for pair in unchanged for name in pair.columns))
        provenance = (self.unedited or Provenance())._replace(column=self.column, seen=seen, window=is_window)
        if self.unedited:
            provenance = provenance._replace(name_hash=hash_of(name_in(row.get(self.column))))
        if is_embedded(row):
            return self._embedded(provenance._replace(bounds=bounds), span, row)
        if START_FRAME not in row:
            return provenance._replace(bounds=bounds, bounds_zero=-span.start)
        if self.bounds and not (self.unedited or is_window):  # The recording is at hand, so its bounds are read again.
            seen = {name: value for name, value in seen.items() if name not in self.bounds.columns}
        is_part = is_window or bool(row[START_FRAME]) or self.bounds not in (None, NEMO_BOUNDS)
        return provenance._replace(bounds=self.bounds or bounds, seen=seen, part=is_part)

    def _embedded(self, provenance: Provenance, span: Span, row: Mapping[str, Any]) -> Provenance:
        uri = row[URI]
        file = (0, 0, 0) if urls.is_absolute(uri) and ".tar" not in uri else None
        if provenance.window:
            return provenance._replace(zero=row[WINDOW_START], part=True, file=file)
        has_bounds = any(bound_values(row, tuple(pair.columns[:1])) for pair in self.pairs)
        unplaced = has_bounds and not provenance.bounds and not (self.unedited and not self.bounds)
        is_part = unplaced or bool(provenance.bounds and has_bounds)
        return provenance._replace(zero=span.start, part=is_part, unplaced=unplaced, file=file)


def _borne_out(pair: Bounds, row: Mapping[str, Any]) -> tuple[Bounds, Span] | None:
    """Find the unit, if any, in which bounds are as long as a row's clip, or have its window in them."""
    seconds = clip_header(row).seconds
    for unit in [pair.unit] if pair.unit else UNITS:
        bounds = dataclasses.replace(pair, unit=unit)
        try:
            span = span_of(Provenance(bounds=bounds), row)
        except BadValueError:
            return None
        if isinstance(window_start := row.get(WINDOW_START), float):
            agrees = span.start - ROUNDING_SECONDS <= window_start < span.end
        else:
            agrees = abs(span.length - seconds) <= ROUNDING_SECONDS or (span.length == math.inf and is_embedded(row))
        if agrees:
            return bounds, span
    return None
