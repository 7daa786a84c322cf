"""Refusing rows that are segments and were never converted, since a loader would give each its whole recording."""

import contextlib
import dataclasses
import math
from collections.abc import Collection, Mapping
from typing import Any

import pyarrow as pa

from petaudio.clips import nemo
from petaudio.clips.bounds import ROUNDING_SECONDS, UNITS, Bounds, Header, Span, find_bounds
from petaudio.clips.finders import NamedClips
from petaudio.clips.locator import Locator
from petaudio.dataset.columns import has_stored_audio
from petaudio.errors import AudioError, SourceError

# Bounds that start after a clip's end say where it was cut from, if their length is within this share of its own.
_PADDING_SHARE = 0.1


def unread_bounds(names: Collection[str]) -> list[Bounds]:
    """List the pairs of columns that only a conversion would cut by. A loader follows NeMo's pair by itself."""
    if has_stored_audio(names) or (nemo.OFFSET in names and nemo.DURATION in names):
        return []
    return find_bounds(names)[0]


def refuse_segments(sample: pa.Table, locator: Locator) -> None:
    """Refuse a table if one of these rows means only a part of its audio. Clips that are cut already pass."""
    pairs = unread_bounds(sample.column_names)
    clips = NamedClips.of(sample.column_names, locator)
    for bounds in pairs:
        for row in sample.select(list(dict.fromkeys([*clips.columns, *bounds.columns]))).to_pylist():
            # Missing audio is reported when its row is loaded, and values that are no times bound nothing.
            with contextlib.suppress(AudioError):
                bounds.values(row)
                clip = clips.clip(row)
                header = clips.header(clip)
                if _is_part(bounds, row, header):
                    values = " and ".join(f"{name} is {row[name]}" for name in bounds.columns)
                    raise SourceError(
                        f"these rows are segments, which only a conversion cuts: {values} in the row of {clip}, which "
                        f"lasts {header.seconds:,.2f} s; load the dataset that petaudio.convert makes of them, and "
                        "give it segments=False if each row means its whole file"
                    )


def _is_part(bounds: Bounds, row: Mapping[str, Any], header: Header) -> bool:
    """Whether the bounds start inside the audio in some unit, and are as long as it in none."""
    units = [bounds.unit] if bounds.unit else UNITS
    spans = [dataclasses.replace(bounds, unit=unit).span(row, header) for unit in units]
    starts_inside = any(span.start < header.seconds for span in spans)
    return starts_inside and not any(_is_whole(span, header) for span in spans)


def _is_whole(span: Span, header: Header) -> bool:
    if span == Span(0, math.inf) or abs(span.length - header.seconds) <= ROUNDING_SECONDS:
        return True
    return span.start > header.seconds and math.isclose(span.length, header.seconds, rel_tol=_PADDING_SHARE)
