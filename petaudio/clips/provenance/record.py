"""The record in `audio_provenance` of what decided a row's audio, by which a later conversion sees what has changed."""

import json
import math
import zlib
from collections.abc import Mapping
from typing import Any, NamedTuple

from petaudio.audio.codecs.encode import Transcode
from petaudio.clips import nemo
from petaudio.clips.bounds import BadValueError, Bounds, number_of
from petaudio.dataset.columns import ENCODED, PROVENANCE, TAR
from petaudio.errors import OptionError

# These keys have rules of their own: no duration is the rest of the recording, and too long a one is shortened.
NEMO_BOUNDS = Bounds(nemo.OFFSET, duration=nemo.DURATION, unit="seconds")

_as_json = json.JSONEncoder(separators=(",", ":")).encode


class Provenance(NamedTuple):
    """What a conversion saw of a row, and where the audio that it stored lies in the recording.

    Attributes:
        column: The column that named or held the audio.
        name_hash: The hash of the name in that column.
        uri_hash: The hash of `audio_uri`.
        unused: The other columns that looked like audio.
        seen: The values of all columns that looked like bounds.
        bounds: The columns that the row was cut by.
        bounds_rate: The sample rate that they count in, if they are samples.
        bounds_zero: The second of the recording that they count from.
        zero: The second of the recording at which the row's file, or its embedded clip, begins.
        part: Whether the row is only a part of its recording.
        unplaced: Whether it is unknown which part, as for an edited row of format 1.
        window: Whether the row is a window.
        silence: A hash of the options by which the window was cut at silence, if it was.
        file: The offset, size, head checksum and checksum of the recording in `audio_uri`, if the row is embedded.
        processed: A hash of the audio that has taken the place of the recording's own, if any has.
        transcode: The form that the audio has been given.
    """

    column: str = ""
    name_hash: int = 0
    uri_hash: int = 0
    unused: tuple[str, ...] = ()
    seen: Mapping[str, float] = {}
    bounds: Bounds | None = None
    bounds_rate: int = 0
    bounds_zero: float = 0.0
    zero: float = 0.0
    part: bool = False
    unplaced: bool = False
    window: bool = False
    silence: int = 0
    file: tuple[int, int, int, int] | None = None
    processed: int = 0
    transcode: Transcode | None = None

    def to_text(self) -> str:
        record: dict[str, Any] = {name: value for name, value in zip(self._fields, self, strict=True) if value}
        if self.bounds:
            record["bounds"] = self.bounds.to_dict()
        if self.transcode:
            record["transcode"] = vars(self.transcode)
        return _as_json(record)

    @classmethod
    def of(cls, row: Mapping[str, Any]) -> "Provenance | None":
        """Read a row's record. Rows of format 1 have none."""
        if not (text := row.get(PROVENANCE)):
            return None
        try:
            record = json.loads(text)
            return cls(**{name: _READERS[name](value) for name, value in record.items() if name in _READERS})
        except (AttributeError, OptionError, TypeError, ValueError):
            raise BadValueError(
                f"{PROVENANCE} is {text!r:.80}, which petaudio did not write; restore it, or drop that column"
            ) from None

    def changed(self, row: Mapping[str, Any], names: tuple[str, ...]) -> set[str]:
        """Name those of some columns whose values are not the ones seen. A cast to float32 is no change."""
        now = bound_values(row, names)
        return {
            name
            for name in names
            if (name in now) != (name in self.seen)
            or (name in now and not math.isclose(now[name], self.seen[name], rel_tol=1e-7))
        }


def _file(values: Any) -> tuple[int, int, int, int]:
    offset_bytes, size_bytes, head_checksum, checksum = map(int, values)
    return offset_bytes, size_bytes, head_checksum, checksum


_READERS: dict[str, Any] = {
    "column": str,
    "name_hash": int,
    "uri_hash": int,
    "unused": lambda names: tuple(map(str, names)),
    "seen": lambda values: {name: float(value) for name, value in values.items()},
    "bounds": lambda fields: Bounds(**fields),
    "bounds_rate": int,
    "bounds_zero": float,
    "zero": float,
    "part": bool,
    "unplaced": bool,
    "window": bool,
    "silence": int,
    "file": _file,
    "processed": int,
    "transcode": lambda fields: Transcode(**fields),
}


class Watched(NamedTuple):
    """A source's columns that could decide its audio, besides its audio column: as `bounds`, or as `unused` audio."""

    bounds: tuple[str, ...] = ()
    unused: tuple[str, ...] = ()

    def noted(self, provenance: Provenance, row: Mapping[str, Any], column: str) -> Provenance:
        """Put on record what a row has in these columns, and in its audio `column`."""
        if provenance.bounds and not set(provenance.bounds.columns).intersection(self.bounds):
            provenance = provenance._replace(bounds=None, bounds_rate=0, bounds_zero=0.0)  # They have been dropped.
        seen = bound_values(row, self.bounds)
        name_hash = hash_of(name_in(row.get(column)))
        return provenance._replace(column=column, name_hash=name_hash, unused=self.unused, seen=seen)

    def texts(
        self, cut_by: Provenance, column: str, names: list[str], uris: list[str], bounds: Mapping[str, list[float]]
    ) -> list[str]:
        """Write what is `noted` of many rows whose `names` are of whole files, as `Provenance.to_text` would.

        `bounds` are the rows' values in the watched columns, with NaN for none.
        """
        seen = [""] * len(names)
        for name, values in bounds.items():
            key = _as_json(name)
            for row, value in enumerate(values):
                if math.isfinite(value):
                    seen[row] += f",{key}:{value!r}"
        seen = [members and f',"seen":{{{members[1:]}}}' for members in seen]
        start = f'{{"column":{_as_json(column)}'
        unused = f',"unused":{_as_json(self.unused)}' if self.unused else ""
        kept = self.noted(cut_by, {}, column).bounds
        end = f',"bounds":{_as_json(kept.to_dict())}}}' if kept else "}"
        return [
            f'{start},"name_hash":{hash_of(name)},"uri_hash":{hash_of(uri)}{unused}{own}{end}'
            for name, uri, own in zip(names, uris, seen, strict=True)
        ]


def is_embedded(row: Mapping[str, Any]) -> bool:
    return row.get(ENCODED) is not None or row.get(TAR) is not None


def bound_values(row: Mapping[str, Any], names: tuple[str, ...]) -> dict[str, float]:
    """Read the numbers that a row has in some columns. A null, or anything else, is left out."""
    values = {}
    for name in names:
        try:
            if (number := number_of(name, row.get(name))) is not None:
                values[name] = number
        except BadValueError:
            continue
    return values


def name_in(value: Any) -> str | None:
    """Give the name of a file or of a member that a value of an audio column has, if it has one."""
    if isinstance(value, dict):
        value = value.get("path")
    if isinstance(value, int) or (isinstance(value, float) and value.is_integer()):
        return str(int(value))
    return value if isinstance(value, str) else None


def hash_of(name: str | None) -> int:
    """Hash a name. Only a missing one gives 0."""
    return 0 if name is None else zlib.crc32(name.encode(errors="surrogateescape")) or 1


def joined(first: Transcode | None, second: Transcode | None) -> Transcode | None:
    """Give the one form that a recording has after two."""
    if not first or not second:
        return first or second
    channels = second.channels if first.channels == "keep" else first.channels
    return Transcode(second.sample_rate or first.sample_rate, channels, second.format)
