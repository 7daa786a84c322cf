"""The records of a WebDataset shard: members that share a name, one of them audio."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any, NamedTuple

from petaudio.audio.codecs.clip import MAX_EMBEDDED_BYTES
from petaudio.base.units import MIB, format_bytes
from petaudio.clips import tars
from petaudio.clips.audio_column import AUDIO_COLUMN
from petaudio.clips.names import is_audio_name
from petaudio.errors import SourceError
from petaudio.sources.records.layout import Position, Record
from petaudio.sources.text.window import MAX_RECORD_CHARACTERS, decoded

# In `a.noisy.wav` the middle part names a field. In `v1.2_a.wav` it belongs to the key.
_NAME = re.compile(r"(?P<key>.*?)(?:(?:\.(?P<field>[A-Za-z][A-Za-z_]*\d?))?\.(?P<extension>[^./]+))?", re.DOTALL)
# Of a scattered shard, all but the audio is held in memory.
_MAX_SCATTERED_BYTES = 256 * MIB
_TEXT_COLUMNS = {"txt": "text", "text": "text", "cls": "label", "transcript": "transcript", "lab": "lab"}


class Member(NamedTuple):
    """A record's audio, which becomes a value of the type MEMBER or PACKED_MEMBER."""

    path: str
    shard: str
    offset_bytes: int
    size_bytes: int
    bytes: bytes | None


class ScatteredError(SourceError):
    """The signal that a sample's members are not neighbours, so that the shard must be read as `scattered`."""


@dataclass(frozen=True)
class ShardFile:
    url: str
    packed: bool
    scattered: bool = False
    start = Position(0, 0)
    kind = "tar shards"
    has_names = True

    def reader(self, file: IO[bytes], start: Position) -> "ShardReader":
        return ShardReader(self, file, start.offset_bytes)


class _Sample:
    def __init__(self, key: str) -> None:
        self.key, self.names, self.held_bytes = key, list[str](), 0
        self.columns: dict[str, Any] = {}
        self.described: dict[str, Any] = {}
        self.fault: str | None = None

    @property
    def has_audio(self) -> bool:
        return any(map(is_audio_name, self.names))

    def record(self) -> Record:
        """Make the sample's record. The JSON member's keys give way to other members, and get a `_` after them."""
        value = dict(self.columns)
        for name, item in self.described.items():
            while name in value and value[name] != item:
                name += "_"
            value[name] = item
        return Record(None, self.key, json.dumps(self.names), value, self.fault, self.held_bytes)


class ShardReader:
    def __init__(self, layout: ShardFile, file: IO[bytes], start: int) -> None:
        self._layout, self._file, self._next = layout, file, start

    def position(self) -> Position | None:
        return None if self._layout.scattered else Position(self._next, 0)

    def __iter__(self) -> Iterator[Record]:
        try:
            yield from map(_Sample.record, self._gathered() if self._layout.scattered else self._neighbours())
        except tars.DamagedTarError as error:
            yield Record(None, None, "", None, f"{error}, and the rows after that are lost; copy it again")

    def _neighbours(self) -> Iterator[_Sample]:
        sample, earlier = None, dict[str, str]()
        try:
            for member in tars.members(self._file, self._next):
                key = _key(member)
                if sample and (sample.key != key or member.name in sample.names):
                    self._next = member.header_bytes
                    yield self._checked(sample, earlier)
                    sample = None
                self._add(sample := sample or _Sample(key), member)
        except tars.DamagedTarError:
            yield from [sample] if sample else []
            raise
        if sample:
            yield self._checked(sample, earlier)

    def _checked(self, sample: _Sample, earlier: dict[str, str]) -> _Sample:
        """Remember a sample's first member. Joined shards may repeat a key, but then they repeat its members too."""
        if (first := earlier.setdefault(sample.key, sample.names[0])) not in sample.names and (
            not (sample.has_audio and is_audio_name(first)) or _NAME.fullmatch(first)["field"]  # type: ignore[index]
        ):
            raise ScatteredError(f"{self._layout.url} changed while it was read; convert it again once it is complete")
        return sample

    def _gathered(self) -> Iterator[_Sample]:
        """Read all but the audio in one pass, and then each sample's audio, so that the file is read forwards."""
        samples, audio, held_bytes, damage = dict[str, _Sample](), dict[str, list[tars.TarMember]](), 0, None
        try:
            for member in tars.members(self._file):
                sample = samples.setdefault(key := _key(member), _Sample(key))
                if is_audio_name(member.name):
                    audio.setdefault(key, []).append(member)
                    continue
                if (held_bytes := held_bytes + member.size_bytes) > _MAX_SCATTERED_BYTES:
                    raise SourceError(
                        f"the members of a sample are not adjacent in {self._layout.url}, and it has too much beside "
                        "its audio to gather them; pack it again with tar --sort=name"
                    )
                self._add(sample, member)
        except tars.DamagedTarError as error:
            damage = error
        for key in dict.fromkeys([*audio, *samples]):
            for member in audio.get(key, ()):
                self._add(samples[key], member)
            yield samples.pop(key)
        if damage:
            raise damage

    def _add(self, sample: _Sample, member: tars.TarMember) -> None:
        _, field, extension = _NAME.fullmatch(member.name).groups()  # type: ignore[union-attr]
        try:
            if member.name in sample.names:
                raise ValueError("the shard has it twice")
            sample.names.append(member.name)
            self._add_value(sample, member, field, (extension or "").lower())
        except (ValueError, RecursionError) as error:
            sample.fault = (
                sample.fault or f"the member {member.name} cannot be used ({error}); correct that in the shard"
            )

    def _add_value(self, sample: _Sample, member: tars.TarMember, field: str | None, extension: str) -> None:
        if member.is_link:
            raise ValueError("it is a link; tar's --dereference and --hard-dereference store the content")
        if field and is_audio_name(f".{field}"):  # As in `a.flac.wav`.
            field = None
        if is_audio_name(member.name):
            content = self._read(sample, member, MAX_EMBEDDED_BYTES) if self._layout.packed else None
            name = field or AUDIO_COLUMN
            value: Any = Member(member.name, self._layout.url, member.offset_bytes, member.size_bytes, content)
        else:
            value = self._read(sample, member, MAX_RECORD_CHARACTERS)
            name = field or _TEXT_COLUMNS.get(extension) or extension or "content"
            if extension == "json":
                value = json.loads(decoded(value))
                if isinstance(value, dict) and not sample.described:
                    sample.described = value
                    return
            elif extension in _TEXT_COLUMNS:
                value = decoded(value).replace("\r\n", "\n").removesuffix("\n")
                value = int(value) if extension == "cls" and value.strip().isdecimal() else value
        sample.columns[f"{name}_{extension}" if name in sample.columns else name] = value

    def _read(self, sample: _Sample, member: tars.TarMember, limit_bytes: int) -> bytes:
        if member.size_bytes > limit_bytes:
            where = ", which only a plain .tar may hold" * is_audio_name(member.name)
            raise ValueError(f"it has more than {format_bytes(limit_bytes)}{where}")
        self._file.seek(member.offset_bytes)
        if len(content := self._file.read(member.size_bytes)) < member.size_bytes:
            raise ValueError("it is cut short")
        sample.held_bytes += len(content)
        return content


def _key(member: tars.TarMember) -> str:
    return _NAME.fullmatch(member.name)["key"]  # type: ignore[index]
