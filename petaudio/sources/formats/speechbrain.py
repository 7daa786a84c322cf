"""SpeechBrain's JSON, where `wav` may be an object of `file`, `start` and `stop`, in samples.

Its CSV is a plain table, and the locator understands `{data_root}` in any source.
"""

from typing import Any

from petaudio.clips.bounds import Bounds
from petaudio.clips.names import PLACEHOLDER, TRANSCRIPT_COLUMNS
from petaudio.sources.base import Hints, Source
from petaudio.sources.given import Given, Reading
from petaudio.sources.records.reshaping import Reshaper
from petaudio.sources.records.source import RecordSource


def recognise(given: Given) -> list[str]:
    values = [record.get("wav") for record in given.first_records]
    named = any(isinstance(each, str) and each.startswith("{") and PLACEHOLDER.match(each) for each in values)
    return given.files if named or _has_objects(given) else []


def rows(files: list[str], given: Given, reading: Reading) -> Source:
    hints = Hints("SpeechBrain's JSON", "wav", Bounds("start", "stop", unit="samples") if _has_objects(given) else None)
    return RecordSource(files, given, reading, hints, Reshaper(_flat, "a SpeechBrain record"))


def _has_objects(given: Given) -> bool:
    values = (record.get("wav") for record in given.first_records)
    return any(isinstance(each, dict) and not {"file", "files"}.isdisjoint(each) for each in values)


def _flat(record: dict[str, Any], url: str) -> list[dict[str, Any]]:
    if isinstance(record.get("words"), str) and record.keys().isdisjoint(TRANSCRIPT_COLUMNS):
        record = record | {"text": record["words"]}
    if not isinstance(wav := record["wav"], dict):
        return [record]
    if "files" in wav:
        raise ValueError("it joins several files as channels; save them as one file")
    start, stop = wav.get("start", 0), wav.get("stop")
    return [record | {"wav": wav["file"], "start": start, "stop": -1 if stop in (None, start) else stop}]
