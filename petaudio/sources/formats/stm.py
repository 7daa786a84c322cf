"""STM, NIST's format for transcripts of segments, as in TED-LIUM and Switchboard. Each line is a row."""

import re
from typing import Any

from petaudio.clips.bounds import Bounds
from petaudio.sources.base import Hints, Source
from petaudio.sources.given import Given, Reading
from petaudio.sources.meaning import Meaning
from petaudio.sources.records.reshaping import Reshaper
from petaudio.sources.records.source import RecordSource
from petaudio.sources.side_files import NEARBY_FOLDERS

NAME = re.compile(r"[./]stm$", re.IGNORECASE)
_TIME = r"(\d+\.?\d*|\.\d+)"
# The label, such as <o,f0,male>, is told from a word such as <unk> by its commas.
_LINE = re.compile(rf"\s*(\S+)\s+(\d+|[AB])\s+(\S+)\s+{_TIME}\s+{_TIME}(?:\s+<(\S*,\S*|NA|[Oo]|)>)?(?:\s+(.*?))?\s*")
_GAP = "ignore_time_segment_in_scoring"


def recognise(given: Given) -> list[str]:
    lines = [line for line in given.first_lines if not line.startswith(";;")]
    if NAME.search(given.files[0]):
        return given.files
    return given.files if lines and all(_has_label(line) for line in lines) else []


def rows(files: list[str], given: Given, reading: Reading) -> Source:
    bounds = Bounds("start", "end", unit="seconds")
    hints = Hints(
        "STM", "recording_id", bounds, NEARBY_FOLDERS, meaning=Meaning(channel_column="channel", first_channel=0)
    )
    reshaper = Reshaper(_segment, "an STM line", "it is a comment, or a gap that is not transcribed", unit="line")
    return RecordSource(files, given, reading, hints, reshaper)


def _has_label(line: str) -> bool:
    match = _LINE.fullmatch(line)
    return match is not None and match[6] is not None


def _segment(record: dict[str, Any], url: str) -> list[dict[str, Any]]:
    if record["line"].lstrip().startswith(";;"):
        return []
    match = _LINE.fullmatch(record["line"])
    if not match:
        raise ValueError("it is not `FILE CHANNEL SPEAKER START END TEXT`; correct it")
    recording, channel, speaker, start, end, labels, text = match.groups()
    if (text or "").lower() == _GAP or speaker == "inter_segment_gap":
        return []
    row = {
        "recording_id": recording,
        "channel": "AB".index(channel) if channel.isalpha() else max(0, int(channel) - 1),
        "speaker": speaker,
        "start": float(start),
        "end": float(end),
        "text": re.sub(rf"\s*\({re.escape(recording)}[-_]\S*\)$", "", text or ""),  # TED-LIUM ends it with an id.
    }
    return [row | {"conditions": labels} if labels else row]
