"""A JSON file that is named as its clip. An object gives the clip's columns, and a list of them a row for each."""

import functools
import json
import re
from typing import Any

from petaudio.sources.base import Hints, Source
from petaudio.sources.formats import nested_segments
from petaudio.sources.given import Given, Reading
from petaudio.sources.records.reshaping import Reshaper
from petaudio.sources.records.source import RecordSource
from petaudio.sources.text.window import decoded

NAME = re.compile(r"\.json$", re.IGNORECASE)


def rows(files: list[str], given: Given, reading: Reading) -> Source:
    try:
        first = json.loads(decoded(given.storage.read(files[0])))
    except (ValueError, RecursionError):
        first = None
    nesting = nested_segments.Nesting.of(first, reading.segments) if isinstance(first, dict) else None
    key = nesting.key if nesting and nesting.is_cut(reading) else None
    hints = Hints("a JSON file for each", nested_bounds=nesting.bounds if nesting and not key else None)
    reshaper = Reshaper(functools.partial(_rows, key), "a clip's JSON file", "it has no rows", unit="file")
    return RecordSource(files, given, reading, hints, reshaper)


def _rows(segments_key: str | None, record: dict[str, Any], url: str) -> list[dict[str, Any]]:
    try:
        value = json.loads(record["content"])
    except (ValueError, RecursionError) as error:
        raise ValueError(f"it is not valid JSON ({error}); correct it") from None
    if isinstance(value, dict):
        return nested_segments.segments(segments_key, value, url) if segments_key else [value]
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        raise ValueError('it is neither an object nor a list of them; write it as {"column": value, ...}')
    return value
