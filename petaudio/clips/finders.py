"""Finding a row's clip and the part of it that the row means, for a conversion and for a loader alike."""

import dataclasses
import functools
import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import soundfile

from petaudio.audio.codecs.clip import Clip
from petaudio.audio.codecs.encode import wav_of
from petaudio.clips import nemo
from petaudio.clips.audio_column import PATH_COLUMN, rate_column
from petaudio.clips.bounds import OVERSHOOT_SECONDS, ROUNDING_SECONDS, BadValueError, Bounds, Header
from petaudio.clips.locator import FOLD, Locator
from petaudio.clips.moves import Relocator
from petaudio.dataset import columns as stored
from petaudio.errors import AudioError
from petaudio.storage.credentials import redact

_MAX_SECONDS = 1e9
_HEADERS_KEPT = 4096
_MOST_CHANNELS = 64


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

    def require_inside(self, clip: Clip, frames: int, sample_rate: int) -> None:
        """Refuse a segment of which the clip has too few `frames`. A duration with no offset only describes a file."""
        if self.start(sample_rate) and not frames:
            raise BadValueError(f"offset {self.offset_seconds} s lies past the end of {clip}; correct it")
        if self.slack_seconds or self.seconds == math.inf:
            return
        missing = self.frames(sample_rate) - frames
        # From offset 0 the row has all of its file, and a length that was taken from a header may be somewhat wrong.
        allowed = min(frames, OVERSHOOT_SECONDS * sample_rate) if self.offset_seconds else frames
        if missing > allowed:
            raise BadValueError(
                f"the segment of {self.seconds:g} s from {self.offset_seconds:g} s ends {missing / sample_rate:.2f} s "
                f"after {clip} does; correct its bounds, or leave its length empty to take the rest of the recording"
            )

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
        wanted = [name for name in stored.AUDIO_TYPES if name not in (stored.RECORDING_ID, stored.PROVENANCE)]
        wanted += relocator.columns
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
        """Find a row's clip: in the row itself, else in a dataset's tar file, else where it came from."""
        if not isinstance(row[stored.URI], str):
            raise AudioError(f"{stored.URI} is {row[stored.URI]!r}, which names no audio file; fill it in")
        checksums = [_count(row.get(name)) or 0 for name in (stored.CHECKSUM, stored.HEAD_CHECKSUM)]
        if (encoded := row.get(stored.ENCODED)) is not None:
            return Clip(row[stored.URI], 0, None, encoded, *checksums), Segment()
        offset_bytes = _count(row.get(stored.OFFSET_BYTES)) or 0
        size_bytes = _count(row.get(stored.SIZE_BYTES)) or None
        if isinstance(tar := row.get(stored.TAR), str):
            return Clip(tar, offset_bytes, size_bytes, None, *checksums), Segment()
        url = self.relocator.url_of(row) if self.relocator else row[stored.URI]
        clip = Clip(url, offset_bytes, size_bytes, None, *checksums)
        if (start := _count(row.get(stored.START_FRAME))) is None:
            return clip, Segment()
        rate = float(row[stored.SAMPLE_RATE])
        return clip, Segment(start / rate, int(row[stored.FRAMES]) / rate)


@dataclass(frozen=True)
class NamedClips:
    """A finder of clips for a source's own rows, given a name, bytes, samples, Hugging Face's struct or a member.

    Rows are cut by their `bounds`, or `by_offset` and duration as in NeMo. Where the clips are mostly `cut_already`,
    one that its bounds do not fit in is taken whole.
    """

    locator: Locator
    named_by: tuple[str, ...]
    ranged: bool
    by_offset: bool
    bounds: Bounds | None = None
    cut_already: bool = False

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_headers"}

    @classmethod
    def of(cls, names: Collection[str], locator: Locator, *, members: bool = False, held: bool = False) -> "NamedClips":
        """Make the finder for rows with these columns.

        Audio that is `held` in the row, as `members` are, is cut already: an offset beside it says from where.
        """
        column = locator.column
        by_offset = nemo.has_segments(names, column) and not (held or members)
        others = [*(nemo.AUDIO_KEYS if column in nemo.AUDIO_KEYS else ()), nemo.SHARD, PATH_COLUMN if held else FOLD]
        others += [rate_column(column)] if held else []
        others += [nemo.OFFSET, nemo.DURATION] if by_offset else []
        named_by = (column, *(name for name in others if name in names))
        return cls(locator, named_by, members or locator.in_tars or (nemo.SHARD in names and not held), by_offset)

    def bounded(self, bounds: Bounds, cut_already: bool) -> "NamedClips":
        by_offset = self.by_offset and cut_already and nemo.OFFSET not in self.named_by
        return dataclasses.replace(self, by_offset=by_offset, bounds=bounds, cut_already=cut_already)

    @property
    def column(self) -> str:
        return self.locator.column

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*self.named_by, *(self.bounds.columns if self.bounds else ())]))

    @property
    def segmented(self) -> bool:
        return self.by_offset or self.bounds is not None

    def find(self, row: Mapping[str, Any], folder: str | None = None) -> tuple[Clip, Segment]:
        return (clip := self.clip(row, folder)), self.segment(row, clip)

    def clip(self, row: Mapping[str, Any], folder: str | None = None) -> Clip:
        value = row[self.column]
        if value is None and self.column in nemo.AUDIO_KEYS:
            value = next(filter(None, map(row.get, nemo.AUDIO_KEYS)), None)
        if value is None and self.ranged and not self.locator.in_tars and nemo.SHARD not in row:
            raise AudioError(
                "the shard has no audio file with this key; add one. If the tar is a packed folder, and its files do "
                "not pair up by name as in a WebDataset, unpack it and give that folder"
            )
        if isinstance(value, bytes | np.ndarray):
            label = row.get(PATH_COLUMN)
            encoded = value if isinstance(value, bytes) else self._encoded_samples(value, row)
            return Clip(redact(label) if isinstance(label, str) else self.column, encoded=encoded)
        if isinstance(value, dict):
            if "shard" in value and value.get("bytes") is None:
                return Clip(value["shard"], value["offset_bytes"], value["size_bytes"])
            label = redact("/".join(filter(None, (value.get("shard"), value.get("path")))) or self.column)
            if value.get("bytes") is not None:
                return Clip(label, encoded=value["bytes"])
            if value.get("array") is not None:
                return Clip(label, encoded=_as_wav(value["array"], value["sampling_rate"]))
            value = value.get("path")
        return self.locator.find(value, folder, _count(row.get(nemo.SHARD)), _count(row.get(FOLD)))

    def _encoded_samples(self, samples: Any, row: Mapping[str, Any]) -> bytes:
        if not (rate := _count(row.get(rate_column(self.column)))):
            raise BadValueError(
                f"{self.column} holds samples whose rate is not known; give that in the column "
                f"{rate_column(self.column)}, or pass another audio_column to store them as a feature"
            )
        return _as_wav(samples, rate)

    def segment(self, row: Mapping[str, Any], clip: Clip) -> Segment:
        if self.bounds:
            span = self.bounds.span(row, header := self.header(clip))
            if not span.is_cut_already(header):
                if span.fits(header, exactly=self.cut_already):
                    return Segment(*span)
                if not self.cut_already:
                    bounds = " and ".join(f"{name} is {row[name]}" for name in self.bounds.columns)
                    raise BadValueError(
                        f"{bounds} ({self.bounds.unit}), and {clip} lasts {header.seconds:,.2f} s; correct them, or "
                        "give petaudio.convert segments= with their unit, or segments=False if the clips "
                        "are cut already"
                    )
        return nemo_segment(row) if self.by_offset and clip.encoded is None else Segment()

    def header(self, clip: Clip) -> Header:
        return self._headers(clip) if clip.encoded is None else Header.of(clip, self.locator.storage)

    @functools.cached_property
    def _headers(self) -> Callable[[Clip], Header]:
        return functools.lru_cache(_HEADERS_KEPT)(functools.partial(Header.of, storage=self.locator.storage))


Clips = StoredClips | NamedClips


def seconds_of(value: Any) -> float | None:
    """Parse seconds, or give None for a missing value. Raises ValueError or TypeError for any other non-number."""
    number = math.nan if value is None or value == "" else float(value)
    return None if math.isnan(number) else min(number, _MAX_SECONDS)


def nemo_segment(row: Mapping[str, Any]) -> Segment:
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


def _as_wav(array: Any, sample_rate: Any) -> bytes:
    """Store decoded samples, which are [frames], [channels, frames] or [frames, channels]."""
    try:
        samples = np.asarray([*array] if len(array) and np.ndim(array[0]) else array)
        if samples.dtype.kind != "f" and samples.size:
            raise TypeError("its samples are not floats")
        # No recording has so many channels, and more of them than frames.
        has_frames_first = samples.ndim == 2 and len(samples) > max(_MOST_CHANNELS, samples.shape[1])
        return wav_of((samples if has_frames_first else samples.T).astype(np.float32), int(sample_rate))
    except (TypeError, ValueError, soundfile.SoundFileError) as error:
        raise BadValueError(f"its array is no audio ({error}); store floats from -1 to 1 with their rate") from None


def _count(value: Any) -> int | None:
    """Read a whole number, which a null beside it may have made a float. None for anything else."""
    try:
        return None if value is None else int(float(value))
    except (TypeError, ValueError, OverflowError):
        return None
