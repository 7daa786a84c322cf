"""The columns that say which part of a recording a row is: telling them by name, and reading their values."""

import datetime
import math
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from petaudio.audio.codecs.clip import Clip
from petaudio.audio.codecs.decode import open_decoder
from petaudio.base.checks import require_choice
from petaudio.dataset.columns import START_FRAME, URI
from petaudio.errors import AudioError, OptionError
from petaudio.storage.files import Storage

UNITS = ("seconds", "ms", "samples")
# Manifests round durations, some to a tenth of a second.
ROUNDING_SECONDS = 0.051
# Kaldi lets a segment end this far past its recording. The header of a lossy file may understate its length too.
OVERSHOOT_SECONDS = 0.5
_LOSSY_OVERSHOOT_SHARE = 0.1
_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")
_JOINED = re.compile(r"^t(?=start|end|stop|min|max)|(?<=start)(?=time)|(?<=begin)(?=time)|(?<=end)(?=time)")
_CLOCK = re.compile(r"(?:(\d+):)?(\d+):(\d\d(?:[.,]\d+)?)")
# In 1,600 the comma may part thousands, so that is left out.
_DECIMAL_COMMA = re.compile(r"\s*(?![1-9]\d{0,2},\d{3}\s*$)\d+,\d+\s*")
_ROLES = {
    **dict.fromkeys(("start", "begin", "beginning", "onset", "from"), "start"),
    **dict.fromkeys(("end", "stop", "finish", "to"), "end"),
    **dict.fromkeys(("duration", "dur", "length", "len", "num"), "duration"),
}
# The first few are always times.
_SHORT_PAIRS = (("tmin", "tmax"), ("t_min", "t_max"), ("stime", "etime"), ("t0", "t1"), ("xmin", "xmax"), ("in", "out"))
_PLAIN_SHORT_PAIRS = 4
_UNIT_WORDS = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), "seconds"),
    **dict.fromkeys(("ms", "msec", "msecs", "millis", "millisecond", "milliseconds"), "ms"),
    **dict.fromkeys(("sample", "samples"), "samples"),
}
# Words that leave a name the bound of a clip. With any other, as in `answer_start`, it may be that of something else.
_PLAIN_WORDS = frozenset((
    "time", "t", "ts", "timestamp", "frame", "frames", "offset", "pos", "position", "index", "idx", "in", "at",
    "segment", "seg", "clip", "audio", "utt", "utterance", "event", "chunk", "window", "turn",
))  # fmt: skip


class BadValueError(AudioError):
    """The row's own values make no sense, wherever its audio is."""


class Header(NamedTuple):
    """What a recording's header says. `seconds` is infinite if it gives no length."""

    sample_rate: int
    seconds: float
    lossy: bool

    @classmethod
    def of(cls, clip: Clip, storage: Storage) -> "Header":
        with open_decoder(clip, storage, 0.0) as decoder:
            return cls(decoder.sample_rate, decoder.frames / decoder.sample_rate or math.inf, decoder.lossy)


class Span(NamedTuple):
    """A row's bounds in seconds. The length is infinite if it goes on to the recording's end."""

    start: float
    length: float

    @property
    def end(self) -> float:
        return self.start + self.length

    def fits(self, header: Header, *, exactly: bool = False) -> bool:
        allowed = header.seconds * (1 + _LOSSY_OVERSHOOT_SHARE * (header.lossy and not exactly))
        end = self.end
        return self.start < allowed and (end == math.inf or end <= allowed + (0.001 if exactly else OVERSHOOT_SECONDS))

    def is_cut_already(self, header: Header) -> bool:
        """Whether the audio is as long as the bounds, which then say where it came from."""
        return abs(self.length - header.seconds) <= ROUNDING_SECONDS and self.start + self.length > header.seconds


@dataclass(frozen=True)
class Bounds:
    """The columns with a segment's `start` and its `end` or `duration`, and their `unit`. None is to be inferred.

    In rows that were cut before, they are `counted_from` the start of the "recording" or of the "clip".
    """

    start: str | None = None
    end: str | None = None
    duration: str | None = None
    unit: str | None = None
    counted_from: str | None = None

    def __post_init__(self) -> None:
        if self.unit is not None:
            require_choice("segments.unit", self.unit, UNITS)
        if self.counted_from is not None:
            require_choice("segments.counted_from", self.counted_from, ("recording", "clip"))
        if len(self.columns) != 2 * bool(self.start) or not all(isinstance(name, str) for name in self.columns):
            raise OptionError(
                f"segments={self.to_dict()} must name two columns: `start`, and either `end` or `duration`"
            )

    @property
    def columns(self) -> list[str]:
        return [name for name in (self.start, self.end, self.duration) if name]

    def to_dict(self) -> dict[str, str]:
        return {key: value for key, value in vars(self).items() if value}

    def values(self, row: Mapping[str, Any]) -> tuple[float, float]:
        """Read a row's start and length, in their own unit. No end, or Kaldi's -1, is the recording's end."""
        (first, start), (second, other) = ((name, number_of(name, row.get(name))) for name in self.columns)
        is_end_unknown = isinstance(row.get(second), float) and other is None
        if (start is None and other is not None and first != "offset") or (start is not None and is_end_unknown):
            raise BadValueError(
                f"{first} is {row.get(first)} and {second} is {row.get(second)}, so the segment is not known; "
                "fill them in. Only an end may be left empty, for the rest of the recording"
            )
        start = start or 0.0
        length = math.inf if other in (None, -1) else (other or 0.0) - start * bool(self.end)
        if start < 0 or length <= 0:
            raise BadValueError(
                f"{first} is {row[first]} and {second} is {row[second]}, so the segment starts before 0 "
                "or has no length; correct them"
            )
        return start, length

    def span(self, row: Mapping[str, Any], header: Header) -> Span:
        if self.unit is None:
            raise BadValueError(
                f"the unit of {' and '.join(self.columns)} is not known; give it to petaudio.convert in segments="
            )
        per_second = {"seconds": 1, "ms": 1000, "samples": header.sample_rate}[self.unit]
        start, length = self.values(row)
        return Span(start / per_second, length / per_second)


class _Name(NamedTuple):
    role: str
    unit: str | None
    words: frozenset[str]


def find_bounds(names: Collection[str]) -> tuple[list[Bounds], list[Bounds]]:
    """Find the pairs of columns named as a clip's bounds, and those named as the bounds of something else."""
    stored = {name.removesuffix(URI) + START_FRAME for name in names if name.endswith(URI)}  # A conversion's own.
    parsed = {name: found for name in names if name not in stored and (found := _parse(name))}
    has_onset = any("onset" in name.lower() for name in parsed)
    for name, found in parsed.items():
        if found.role == "offset":
            parsed[name] = found._replace(role="end" if has_onset else "start")
    plain, other = list[Bounds](), list[Bounds]()
    for start, (role, unit, words) in parsed.items():
        ends = [name for name, each in parsed.items() if each == ("end", unit, words)]
        if len(ends) > 1:  # Each start has its own end, which is the next one.
            ends.sort(key=list(parsed)[: list(parsed).index(start)].__contains__)
        durations = [
            name
            for name, each in parsed.items()
            if each.role == "duration" and each.words <= words and (each.unit or "seconds") == (unit or "seconds")
        ]
        if role == "start" and (ends or (durations and words <= _PLAIN_WORDS)):
            bounds = Bounds(start, ends[0], None, unit) if ends else Bounds(start, None, durations[0], unit)
            (plain if words <= _PLAIN_WORDS else other).append(bounds)
        elif role == "start" and unit and words <= _PLAIN_WORDS and "duration" in parsed:  # Its unit may be another.
            other.append(Bounds(start, None, "duration", unit))
    return plain, other


def is_start_in_file(name: str) -> bool:
    """Whether a column is named as the start of a segment within its file, as Raven's `File Offset (s)` is."""
    found = _parse(name)
    return found is not None and found.role in ("start", "offset") and found.words - {"file"} <= _PLAIN_WORDS


def _parse(name: str) -> _Name | None:
    words = [part for word in _WORDS.findall(name) for part in _JOINED.sub(" ", word.lower()).split()]
    for number, pair in enumerate(_SHORT_PAIRS):
        if name.lower() in pair:
            words = [("start", "end")[pair.index(name.lower())], *[str(number)] * (number >= _PLAIN_SHORT_PAIRS)]
    if (word := next((word for word in words if word in _ROLES), "offset")) not in words:
        return None
    unit = next((_UNIT_WORDS[each] for each in words if each in _UNIT_WORDS), None)
    return _Name(_ROLES.get(word, word), unit, frozenset(words) - {word, "time", *_UNIT_WORDS})


def number_of(name: str, value: Any) -> float | None:
    """Read a number, or a time on a clock as seconds. None for a missing value."""
    if isinstance(value, datetime.timedelta):
        return value.total_seconds()
    if isinstance(value, str) and (clock := _CLOCK.fullmatch(value.strip())):
        return 3600 * int(clock[1] or 0) + 60 * int(clock[2]) + float(clock[3].replace(",", "."))
    if isinstance(value, str) and _DECIMAL_COMMA.fullmatch(value):
        return float(value.replace(",", "."))
    try:
        number = math.nan if value is None or value == "" else float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.inf
    if math.isinf(number):
        raise BadValueError(f"{name} is {value!r:.80}; write it as a number, such as 2.5")
    return None if math.isnan(number) else number
