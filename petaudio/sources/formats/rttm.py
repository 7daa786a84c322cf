"""RTTM, NIST's format for who speaks when. Each SPEAKER line is a row."""

import re
from typing import Any

from petaudio.clips.bounds import Bounds
from petaudio.sources.base import Hints, Source
from petaudio.sources.given import Given, Reading
from petaudio.sources.records.reshaping import Reshaper
from petaudio.sources.records.source import RecordSource
from petaudio.sources.side_files import NEARBY_FOLDERS

NAME = re.compile(r"\.rttm$", re.IGNORECASE)
_TURN = re.compile(r"\s*SPEAKER\s+\S+\s+\S+\s+[\d.]+\s+[\d.]+\s+<NA>\s+<NA>\s+\S+")
_OTHER = re.compile(
    r"\s*(;;|(SPKR-INFO|SEGMENT|NOSCORE|NO_RT_METADATA|LEXEME|NON-LEX|NON-SPEECH|FILLER|EDIT|IP|SU|CB|A/P)\s)"
)


def recognise(given: Given) -> list[str]:
    lines = given.first_lines
    is_rttm = any(map(_TURN.match, lines)) or (lines and all(line.startswith("SPKR-INFO ") for line in lines[-2:]))
    return given.files if is_rttm else []


def rows(files: list[str], given: Given, reading: Reading) -> Source:
    hints = Hints("RTTM", "recording_id", Bounds("start", duration="duration", unit="seconds"), NEARBY_FOLDERS)
    return RecordSource(
        files, given, reading, hints, Reshaper(_turn, "an RTTM line", "it is no SPEAKER line", unit="line")
    )


def _turn(record: dict[str, Any], url: str) -> list[dict[str, Any]]:
    if _OTHER.match(record["line"]):
        return []
    kind, recording, channel, start, duration, _, _, speaker, *_ = record["line"].split()
    if kind != "SPEAKER":
        raise ValueError(f"its type is {kind!r}, which RTTM does not have; correct it, or remove the line")
    if channel not in ("0", "1", "<NA>"):
        raise ValueError(
            f"it is on channel {channel}, and a row has all channels; "
            "save that channel as a file, and name it here with channel 1"
        )
    return [{"recording_id": recording, "start": float(start), "duration": float(duration), "speaker": speaker}]
