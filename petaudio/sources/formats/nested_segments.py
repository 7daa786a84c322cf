"""Recordings that each hold a list of their segments, as in GigaSpeech and WenetSpeech. Each segment is a row."""

import functools
import warnings
from typing import Any

from petaudio.clips.bounds import find_bounds
from petaudio.clips.names import TRANSCRIPT_COLUMNS, is_audio_name
from petaudio.errors import PetaudioWarning
from petaudio.sources.base import Hints, Source
from petaudio.sources.given import Given, Reading
from petaudio.sources.records.reshaping import Reshaper
from petaudio.sources.records.source import RecordSource

# The last is that of Label Studio's JSON-MIN.
_KEYS = ("segments", "utterances", "events", "regions", "label")


def recognise(given: Given) -> list[str]:
    return given.files if _nesting(given)[1] else []


def rows(files: list[str], given: Given, reading: Reading) -> Source:
    record, key = _nesting(given)
    has_text = any(isinstance(text := record.get(name), str) and text.strip() for name in TRANSCRIPT_COLUMNS)
    if has_text and reading.segments is None and not reading.as_written:
        message = (
            f"the records of {files[0]} have a text of their own, so each is one row, and its {key!r} do not cut it; "
            f"give petaudio.convert segments={find_bounds(record[key][0])[0][0].to_dict()} for a row for each segment, "
            "or segments=False"
        )
        warnings.warn(message, PetaudioWarning, stacklevel=5)
    if reading.segments is False or (has_text and not reading.segments):
        return RecordSource(files, given, reading)
    reshaper = Reshaper(functools.partial(_segments, key), "a recording", "the recording has no segments")
    return RecordSource(files, given, reading, Hints(f"recordings with nested {key}"), reshaper)


def _nesting(given: Given) -> tuple[dict[str, Any], str]:
    """Find a record that has segments, and their key."""
    for record in given.first_records:
        names_audio = any(isinstance(value, str) and is_audio_name(value) for value in record.values())
        for key in _KEYS if names_audio else ():
            first = next(iter(inner), None) if isinstance(inner := record.get(key), list) else None
            if isinstance(first, dict) and find_bounds(first)[0]:
                return record, key
    return {}, ""


def _segments(key: str, record: dict[str, Any], url: str) -> list[dict[str, Any]]:
    segments = record.get(key) or []
    for name in TRANSCRIPT_COLUMNS:  # Label Studio lists the regions' texts beside them.
        if isinstance(texts := record.get(name), list) and len(texts) == len(segments):
            segments = [{name: text} | segment for text, segment in zip(texts, segments, strict=True)]
    timed = {name for pair in find_bounds(record)[0] for name in pair.columns}
    taken = {"duration", *TRANSCRIPT_COLUMNS, *timed, *(name for segment in segments for name in segment)}
    shared = {f"recording_{name}" if name in taken else name: value for name, value in record.items() if name != key}
    return [shared | segment for segment in segments]
