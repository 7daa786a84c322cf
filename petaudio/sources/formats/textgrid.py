"""Praat's TextGrids, which are named as their recording.

Each filled interval of a tier is a row. An aligner's tiers of words and phones make no rows, and become timed columns.
"""

import bisect
import functools
import itertools
import re
from collections import defaultdict
from typing import Any

from praatio.utilities import errors, textgrid_io

from petaudio.clips.bounds import Bounds
from petaudio.sources.base import Hints, Source
from petaudio.sources.given import Given, Reading
from petaudio.sources.records.reshaping import Reshaper
from petaudio.sources.records.source import RecordSource
from petaudio.sources.side_files import NEARBY_FOLDERS
from petaudio.storage import urls

Interval = dict[str, Any]
NAME = re.compile(r"\.textgrid$", re.IGNORECASE)
_ALIGNED = re.compile(r"(?:.*[-_ ])?(word|phone|phoneme|syllable)s?", re.IGNORECASE)
# The parser does not compare these with what it finds. The short form has the values without their names.
_TIER_COUNT = re.compile(r"<exists>\s+(?:size = )?(\d+)")
_INTERVAL_COUNT = re.compile(
    r'"IntervalTier"\s+(?:name = )?".*"\s+(?:xmin = )?\S+\s+(?:xmax = )?\S+\s+(?:intervals: size = )?(\d+)'
)
_PAUSES = frozenset(("sil", "sp", "<sil>", "<eps>", "<p:>"))
_SAME_SECONDS = 0.001
# Two people seldom talk at once for more than this share of the time that one of them talks.
_MOST_OVERLAP = 0.8


def recognise(given: Given) -> list[str]:
    return given.files if any('"TextGrid"' in line for line in given.first_lines[:2]) else []


def rows(files: list[str], given: Given, reading: Reading) -> Source:
    is_cut = reading.segments is not False
    hints = Hints(
        "Praat TextGrids", "recording_id", Bounds("start", "end", unit="seconds") if is_cut else False, NEARBY_FOLDERS
    )
    function = functools.partial(_rows, is_cut, reading.meaning.text_column or None)
    reshaper = Reshaper(function, "a Praat TextGrid", "it has no filled interval", unit="file")
    return RecordSource(files, given, reading, hints, reshaper)


def _rows(is_cut: bool, text_column: str | None, record: dict[str, Any], url: str) -> list[dict[str, Any]]:
    """Make a file's rows. If the `text_column` is the name of a tier, they come from that one alone."""
    whole, tiers = _read(record["content"])
    aligned: dict[str, list[Interval]] = defaultdict(list)
    spoken = {}
    for name, intervals in tiers.items():
        match = _ALIGNED.fullmatch(name)
        if match and name != text_column:
            aligned[f"{match[1].lower()}s"] += intervals
        elif name == text_column or text_column not in tiers:
            spoken[name] = intervals
    text_name = text_column if text_column in tiers else "text"
    utterances = _in_order([each | {"tier": name} for name, intervals in spoken.items() for each in intervals])
    timed = {name: _in_order(intervals) for name, intervals in aligned.items()}
    recording = {"recording_id": urls.name(url).rpartition(".")[0]}
    if is_cut and utterances:
        _require_speakers(spoken)
        made = []
        for each in utterances:
            own = {"start": each["start"], "end": each["end"], str(text_name): each["text"], "tier": each["tier"]}
            made.append(recording | own | {name: _within(each, intervals) for name, intervals in timed.items()})
        return made
    if not (utterances or timed):
        return []
    row = recording | (whole if is_cut else {}) | timed
    if utterances:
        row["intervals"] = utterances
    if said := utterances or timed.get("words"):
        row[str(text_name)] = " ".join(each["text"] for each in said if each["text"] not in _PAUSES)
    return [row]


def _read(content: str) -> tuple[dict[str, float], dict[str, list[Interval]]]:
    """Give a TextGrid's own bounds, and the filled intervals of each tier that has some."""
    try:
        grid = textgrid_io.parseTextgridStr(content.strip() + "\n", includeEmptyIntervals=True)
    except (errors.PraatioException, LookupError, ValueError) as error:
        raise ValueError(f"it is malformed ({error}); save it again from Praat as a text file") from None
    interval_tiers = [tier for tier in grid["tiers"] if tier["class"] == "IntervalTier"]
    found = (len(grid["tiers"]), sum(len(tier["entries"]) for tier in interval_tiers))
    declared = (sum(map(int, _TIER_COUNT.findall(content))), sum(map(int, _INTERVAL_COUNT.findall(content))))
    if found[0] < max(1, declared[0]) or found[1] < declared[1]:
        raise ValueError("it is malformed or cut short, with fewer tiers or intervals than it declares; save it again")
    tiers: dict[str, list[Interval]] = defaultdict(list)
    for tier in interval_tiers:
        for start, end, text in tier["entries"]:
            if words := text.split():
                tiers[tier["name"]].append({"start": float(start), "end": float(end), "text": " ".join(words)})
    return {"start": float(grid["xmin"]), "end": float(grid["xmax"])}, dict(tiers)


def _require_speakers(tiers: dict[str, list[Interval]]) -> None:
    """Refuse tiers that cover the same time. They are not speakers, but such as a transcript and its translation."""
    for (first, ours), (second, theirs) in itertools.combinations(tiers.items(), 2):
        apart = min(_covered_seconds(ours), _covered_seconds(theirs))
        shared = _covered_seconds(ours) + _covered_seconds(theirs) - _covered_seconds(ours + theirs)
        if shared > _MOST_OVERLAP * apart:
            raise ValueError(
                f"its tiers {first!r} and {second!r} cover the same time; give petaudio.convert the one with the "
                f"transcripts, as in text_column={first!r}"
            )


def _covered_seconds(intervals: list[Interval]) -> float:
    total = 0.0
    reached = 0.0
    for each in _in_order(intervals):
        total += max(0.0, each["end"] - max(reached, each["start"]))
        reached = max(reached, each["end"])
    return total


def _in_order(intervals: list[Interval]) -> list[Interval]:
    return sorted(intervals, key=_start)


def _start(interval: Interval) -> float:
    return float(interval["start"])


def _within(outer: Interval, intervals: list[Interval]) -> list[Interval]:
    """Give those of some intervals, which are in order, that start within another."""
    first = bisect.bisect_left(intervals, outer["start"] - _SAME_SECONDS, key=_start)
    return intervals[first : bisect.bisect_left(intervals, outer["end"] - _SAME_SECONDS, key=_start)]
