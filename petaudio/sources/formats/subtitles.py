"""SRT and WebVTT subtitles, which are named as their recording. Each cue is a row."""

import functools
import html
import io
import itertools
import re
from typing import Any

import webvtt
import webvtt.errors

from petaudio.clips.bounds import Bounds
from petaudio.sources.base import Hints, Source
from petaudio.sources.given import Given, Reading
from petaudio.sources.records.reshaping import Reshaper
from petaudio.sources.records.source import RecordSource
from petaudio.sources.side_files import NEARBY_FOLDERS
from petaudio.storage import urls

NAME = re.compile(r"\.(srt|vtt)$", re.IGNORECASE)
_LANGUAGE = re.compile(r"\.[a-z]{2,3}(-\w+)*$")
_TIMING = re.compile(r"^[^\n]{0,40}-->[ \t]*\d", re.MULTILINE)
_POSITION = re.compile(r"\{\\[^}]*\}")


def recognise(given: Given) -> list[str]:
    is_timed = any(map(_TIMING.match, given.first_lines[:3]))
    return given.files if NAME.search(given.files[0]) or is_timed else []


def rows(files: list[str], given: Given, reading: Reading) -> Source:
    is_cut = reading.segments is not False
    hints = Hints(
        "subtitles", "recording_id", Bounds("start", "end", unit="seconds") if is_cut else False, NEARBY_FOLDERS
    )
    function = functools.partial(_rows, is_cut)
    reshaper = Reshaper(function, "SRT or WebVTT subtitles", "it has no cue with text", unit="file")
    return RecordSource(files, given, reading, hints, reshaper)


def without_language(stem: str) -> str:
    """Give the recording's name for one such as `talk.en`."""
    return _LANGUAGE.sub("", stem)


def _rows(is_cut: bool, record: dict[str, Any], url: str) -> list[dict[str, Any]]:
    recording = {"recording_id": without_language(urls.name(url).rpartition(".")[0])}
    cues = _cues(record["content"].strip())
    if is_cut or not cues:
        return [recording | cue for cue in cues]
    return [recording | {"text": " ".join(cue["text"] for cue in cues), "cues": cues}]


def _cues(content: str) -> list[dict[str, Any]]:
    try:
        kind = "vtt" if content.startswith("WEBVTT") else "srt"
        captions = webvtt.from_buffer(io.StringIO(content + "\n\n\n"), format=kind).captions
    except (webvtt.errors.MalformedFileError, webvtt.errors.MalformedCaptionError) as error:
        raise ValueError(f"it is malformed ({error}); correct it") from None
    if len(captions) < len(_TIMING.findall(content)):
        raise ValueError(f"only {len(captions)} of its cues are well formed; correct the others")
    lines = [[line.strip() for line in caption.text.splitlines() if line.strip()] for caption in captions]
    repeats = sum(len(after) > 1 and before[-1:] == after[:1] for before, after in itertools.pairwise(lines))
    if 4 * repeats > len(lines):
        raise ValueError("its cues repeat the line before, as automatic captions do; keep each line in one cue only")
    cues = []
    for caption, own in zip(captions, lines, strict=True):
        if text := _POSITION.sub("", html.unescape(" ".join(own))).strip():
            cue = {"start": _seconds(caption.start_time), "end": _seconds(caption.end_time), "text": text}
            cues.append(cue | {"speaker": caption.voice} if caption.voice else cue)
    return cues


def _seconds(time: Any) -> float:
    return float(time.in_milliseconds() / 1000)
