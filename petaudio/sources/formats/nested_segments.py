"""Recordings that each hold a list of their segments, as in GigaSpeech and WenetSpeech. Each segment is a row."""

import functools
from typing import Any

from petaudio.clips.bounds import find_bounds
from petaudio.clips.names import TRANSCRIPT_COLUMNS, is_audio_name
from petaudio.sources.base import Hints, Source
from petaudio.sources.given import Given, Reading
from petaudio.sources.records.reshaping import Reshaper
from petaudio.sources.records.source import RecordSource

# The last is that of Label Studio's JSON-MIN.
_KEYS = ("segments", "utterances", "events", "regions", "label")


def recognise(given: Given) -> list[str]:
    return given.files if _key(given) else []


def rows(files: list[str], given: Given, reading: Reading) -> Source:
    if reading.whole:
        return RecordSource(files, given, reading)
    reshaper = Reshaper(functools.partial(_segments, _key(given)), "a recording", "the recording has no segments")
    return RecordSource(files, given, reading, Hints(f"recordings with nested {_key(given)}"), reshaper)


def _key(given: Given) -> str:
    """Find the key of the segments. A record with a transcript of its own is a clip, whatever timings it has too."""
    for record in given.first_records:
        names_audio = any(isinstance(value, str) and is_audio_name(value) for value in record.values())
        for key in _KEYS if names_audio and record.keys().isdisjoint(TRANSCRIPT_COLUMNS) else ():
            first = next(iter(inner), None) if isinstance(inner := record.get(key), list) else None
            if isinstance(first, dict) and find_bounds(first)[0]:
                return key
    return ""


def _segments(key: str, record: dict[str, Any], url: str) -> list[dict[str, Any]]:
    segments = record.get(key) or []
    timed = {name for pair in find_bounds(record)[0] for name in pair.columns}
    taken = {"duration", *timed, *(name for segment in segments for name in segment)}
    shared = {f"recording_{name}" if name in taken else name: value for name, value in record.items() if name != key}
    return [shared | segment for segment in segments]
