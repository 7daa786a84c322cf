"""FunASR's JSON lines, which have the audio in `source` and the transcript in `target`."""

from petaudio.sources.base import Hints, Source
from petaudio.sources.given import Given, Reading
from petaudio.sources.meaning import Meaning
from petaudio.sources.records.source import RecordSource


def recognise(given: Given) -> list[str]:
    first = next(iter(given.first_records), {})
    return given.files if {"key", "source", "source_len", "target"} <= first.keys() else []


def rows(files: list[str], given: Given, reading: Reading) -> Source:
    return RecordSource(files, given, reading, Hints("FunASR's JSON lines", "source", meaning=Meaning("target")))
