"""fairseq's tables for speech to text, whose `audio` is `a.wav:START:FRAMES`."""

import re
from typing import Any

from petaudio.clips.bounds import Bounds
from petaudio.clips.names import is_audio_name
from petaudio.sources.base import Hints, Source
from petaudio.sources.given import Given, Reading
from petaudio.sources.records.reshaping import Reshaper
from petaudio.sources.records.source import RecordSource

_SLICE = re.compile(r"(.+\.\w+):(\d+):(\d+)")


def recognise(given: Given) -> list[str]:
    header, *lines = [line.split("\t") for line in given.first_lines] or [[]]
    cells = [cell for line in lines for name, cell in zip(header, line, strict=False) if name == "audio"]
    return given.files if any(map(_SLICE.fullmatch, cells)) else []


def rows(files: list[str], given: Given, reading: Reading) -> Source:
    hints = Hints("a fairseq table", "audio", Bounds("start_sample", duration="num_samples", unit="samples"))
    return RecordSource(files, given, reading, hints, Reshaper(_sliced, "a row of a fairseq table"))


def _sliced(record: dict[str, Any], url: str) -> list[dict[str, Any]]:
    if not (match := _SLICE.fullmatch(record["audio"])):
        return [record | {"start_sample": 0, "num_samples": None}]
    if not is_audio_name(match[1]):
        raise ValueError(f"its audio lies in {match[1]}; unpack that, and name the audio files")
    return [record | {"audio": match[1], "start_sample": int(match[2]), "num_samples": int(match[3])}]
