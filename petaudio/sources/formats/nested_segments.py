"""Recordings that each hold a list of their segments, as in GigaSpeech and WenetSpeech. Each segment is a row."""

import dataclasses
import functools
from typing import Any, Literal, NamedTuple

from petaudio.clips.bounds import Bounds, find_bounds
from petaudio.clips.names import TRANSCRIPT_COLUMNS, is_audio_name, is_transcript_name
from petaudio.sources.base import Hints, Source
from petaudio.sources.given import Given, Reading
from petaudio.sources.records.reshaping import Reshaper
from petaudio.sources.records.source import RecordSource

# The last is that of Label Studio's JSON-MIN.
_KEYS = ("segments", "utterances", "events", "regions", "label")


class Nesting(NamedTuple):
    """The `key` under which a record has its segments, their `bounds`, and whether it `has_text` of its own."""

    key: str
    bounds: Bounds
    has_text: bool

    @classmethod
    def of(cls, record: dict[str, Any], told: Bounds | Literal[False] | None) -> "Nesting | None":
        """Find a record's segments: those with the `told` bounds, under a usual key, or with the text that it lacks."""
        has_text = any(isinstance(record.get(name), str) and record[name].strip() for name in TRANSCRIPT_COLUMNS)
        firsts = {key: record[key][0] for key in dict.fromkeys([*_KEYS, *record]) if _lists_objects(record.get(key))}
        for key, first in firsts.items():
            if told and told.start and told.start not in record and set(told.columns) <= first.keys():
                return cls(key, told, has_text)
        for key, first in firsts.items():
            pairs, _ = find_bounds(first)
            has_the_text = not has_text and key != "words" and any(map(is_transcript_name, first))
            if pairs and (key in _KEYS or has_the_text):
                return cls(key, pairs[0], has_text)
        return None

    def is_cut(self, reading: Reading) -> bool:
        return bool(reading.segments) or (reading.segments is None and not self.has_text)


def recognise(given: Given) -> list[str]:
    has_lists = any(_lists_objects(value) for record in _recordings(given) for value in record.values())
    return given.files if has_lists else []


def rows(files: list[str], given: Given, reading: Reading) -> Source:
    nestings = (Nesting.of(record, reading.segments) for record in _recordings(given))
    nesting = next(filter(None, nestings), None)
    if not nesting:
        return RecordSource(files, given, reading)
    if not nesting.is_cut(reading):
        source = RecordSource(files, given, reading)
        source.hints = dataclasses.replace(source.hints, nested_bounds=nesting.bounds)
        return source
    reshaper = Reshaper(functools.partial(segments, nesting.key), "a recording", "the recording has no segments")
    return RecordSource(files, given, reading, Hints(f"recordings with nested {nesting.key}"), reshaper)


def segments(key: str, record: dict[str, Any], url: str) -> list[dict[str, Any]]:
    """Make a row of each segment under a record's `key`, with the record's other values."""
    inner = record.get(key) or []
    for name in TRANSCRIPT_COLUMNS:  # Label Studio lists the regions' texts beside them.
        texts = record.get(name)
        if name != key and isinstance(texts, list) and len(texts) == len(inner):
            inner = [{name: text} | segment for text, segment in zip(texts, inner, strict=True)]
    timed = {name for pair in find_bounds(record)[0] for name in pair.columns}
    taken = {"duration", *TRANSCRIPT_COLUMNS, *timed, *(name for segment in inner for name in segment)}
    shared = {f"recording_{name}" if name in taken else name: value for name, value in record.items() if name != key}
    return [shared | segment for segment in inner]


def _recordings(given: Given) -> list[dict[str, Any]]:
    """Give those of the first records that name audio."""
    return [
        record
        for record in given.first_records
        if any(isinstance(value, str) and is_audio_name(value) for value in record.values())
    ]


def _lists_objects(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)
