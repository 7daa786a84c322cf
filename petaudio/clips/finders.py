"""Finding a row's clip and the part of it that the row means, for a conversion and for a loader alike."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from petaudio.audio.codecs.clip import Clip
from petaudio.clips import nemo
from petaudio.clips.audio_column import PATH_COLUMN
from petaudio.clips.locator import Locator
from petaudio.clips.moves import Relocator
from petaudio.dataset import columns as stored
from petaudio.errors import AudioError
from petaudio.storage.credentials import redact

# Manifests round durations, some to a tenth of a second.
ROUNDING_SECONDS = 0.051
_MAX_SECONDS = 1e9


class BadValueError(AudioError):
    """The row's own values make no sense, wherever its audio is."""


class Segment(NamedTuple):
    """The part of a clip that a row means. It goes on to the file's end, if that is within `slack_seconds` after it."""

    offset_seconds: float = 0.0
    seconds: float = math.inf
    slack_seconds: float = 0.0

    def start(self, sample_rate: int) -> int:
        return round(self.offset_seconds * sample_rate)

    def span(self, sample_rate: int) -> tuple[int, float]:
        """Give the start and stop to decode: one frame more than the row may get, to show whether the file goes on."""
        start = self.start(sample_rate)
        return start, start + self.frames(sample_rate) + self.slack_frames(sample_rate) + 1

    def slack_frames(self, sample_rate: int) -> int:
        return round(self.slack_seconds * sample_rate)

    def kept(self, frames: int, sample_rate: int) -> int:
        """Count how many of the `frames` that `span` gave are the row's."""
        start, stop = self.span(sample_rate)
        return int(self.frames(sample_rate)) if start + frames >= stop else frames

    def frames(self, sample_rate: int) -> float:
        return math.inf if self.seconds == math.inf else round(self.seconds * sample_rate)


@dataclass(frozen=True)
class StoredClips:
    """A finder of clips for rows that a conversion has written. `column` is the user's own name for the audio."""

    column: str
    columns: tuple[str, ...]
    relocator: Relocator = field(default_factory=Relocator)

    @classmethod
    def of(cls, names: Collection[str], column: str | None, relocator: Relocator) -> "StoredClips":
        wanted = [*stored.AUDIO_TYPES, *relocator.columns]
        return cls(column or stored.URI, tuple(name for name in dict.fromkeys(wanted) if name in names), relocator)

    @property
    def segmented(self) -> bool:
        return stored.START_FRAME in self.columns

    @property
    def ranged(self) -> bool:
        return stored.SIZE_BYTES in self.columns

    def url_if_any(self, row: Mapping[str, Any]) -> str | None:
        """Give the URL of a row's audio, or None where `find` has an error to tell."""
        try:
            return self.find(row)[0].url
        except AudioError:
            return None

    def find(self, row: Mapping[str, Any], folder: str | None = None) -> tuple[Clip, Segment]:
        if not isinstance(row[stored.URI], str):
            raise AudioError(f"{stored.URI} is {row[stored.URI]!r}, which names no audio file; fill it in")
        if (encoded := row.get(stored.ENCODED)) is not None:
            return Clip(row[stored.URI], encoded=encoded), Segment()
        url = self.relocator.url_of(row) if self.relocator else row[stored.URI]
        clip = Clip(url, _count(row.get(stored.OFFSET_BYTES)) or 0, _count(row.get(stored.SIZE_BYTES)) or None)
        if (start := _count(row.get(stored.START_FRAME))) is None:
            return clip, Segment()
        rate = float(row[stored.SAMPLE_RATE])
        return clip, Segment(start / rate, int(row[stored.FRAMES]) / rate)


@dataclass(frozen=True)
class NamedClips:
    """A finder of clips for a source's own rows, given a name, bytes, Hugging Face's struct or a shard's member."""

    locator: Locator
    columns: tuple[str, ...]
    segmented: bool
    ranged: bool

    @classmethod
    def of(cls, names: Collection[str], locator: Locator, *, members: bool = False, held: bool = False) -> "NamedClips":
        """Make the finder for rows with these columns.

        Audio that is `held` in the row, as `members` are, is cut already: an offset beside it says from where.
        """
        column = locator.column
        segmented = nemo.has_segments(names, column) and not (held or members)
        others = [*(nemo.AUDIO_KEYS if column in nemo.AUDIO_KEYS else ()), nemo.SHARD]
        others += [PATH_COLUMN] if held else []
        others += [nemo.OFFSET, nemo.DURATION] if segmented else []
        columns = tuple(dict.fromkeys([column, *(name for name in others if name in names)]))
        return cls(locator, columns, segmented, members or locator.in_tars or (nemo.SHARD in names and not held))

    @property
    def column(self) -> str:
        return self.locator.column

    def find(self, row: Mapping[str, Any], folder: str | None = None) -> tuple[Clip, Segment]:
        value = row[self.column]
        if value is None and self.column in nemo.AUDIO_KEYS:
            value = next(filter(None, map(row.get, nemo.AUDIO_KEYS)), None)
        if isinstance(value, bytes):
            label = row.get(PATH_COLUMN)
            return Clip(redact(label) if isinstance(label, str) else self.column, encoded=value), Segment()
        if isinstance(value, dict):
            if "shard" in value and value.get("bytes") is None:
                return Clip(value["shard"], value["offset_bytes"], value["size_bytes"]), Segment()
            if value.get("bytes") is not None:
                label = "/".join(filter(None, (value.get("shard"), value.get("path")))) or self.column
                return Clip(redact(label), encoded=value["bytes"]), Segment()
            value = value.get("path")
        segment = self.segment(row)
        return self.locator.find(value, folder, _count(row.get(nemo.SHARD))), segment

    def segment(self, row: Mapping[str, Any]) -> Segment:
        return _segment(row) if self.segmented else Segment()


Clips = StoredClips | NamedClips


def seconds_of(value: Any) -> float | None:
    """Parse seconds, or give None for a missing value. Raises ValueError or TypeError for any other non-number."""
    number = math.nan if value is None or value == "" else float(value)
    return None if math.isnan(number) else min(number, _MAX_SECONDS)


def _segment(row: Mapping[str, Any]) -> Segment:
    found = {}
    for name in (nemo.OFFSET, nemo.DURATION):
        try:
            found[name] = seconds_of(row.get(name))
        except (TypeError, ValueError):
            raise BadValueError(f"{name} is {row[name]!r:.80}; write it in seconds, as in 2.5") from None
    offset, duration = found.values()
    if offset is not None and offset < 0:
        raise BadValueError(f"offset is {offset}; it must not be negative")
    seconds = duration if duration and duration > 0 else math.inf
    return Segment(offset or 0.0, seconds, ROUNDING_SECONDS if offset is None else 0.0)


def _count(value: Any) -> int | None:
    """Read a whole number, which a null beside it may have made a float. None for anything else."""
    try:
        return int(float(value))
    except (TypeError, ValueError, OverflowError):
        return None
