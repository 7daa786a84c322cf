"""The records of a WebDataset shard: members that lie together and share a name, one of them audio."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any, NamedTuple

from petaudio.audio.codecs.clip import MAX_EMBEDDED_BYTES
from petaudio.base.units import format_bytes
from petaudio.clips import tars
from petaudio.clips.audio_column import AUDIO_COLUMN
from petaudio.clips.names import is_audio_name
from petaudio.sources.records import Position, Record
from petaudio.sources.text_window import MAX_RECORD_CHARACTERS, detect_encoding

# In `a.noisy.wav` the middle part names a field. In `v1.2_a.wav` it belongs to the key.
_NAME = re.compile(r"(?P<key>.*?)(?:(?:\.(?P<field>[A-Za-z][A-Za-z_]*\d?))?\.(?P<extension>[^./]+))?", re.DOTALL)
_TEXT_COLUMNS = {"txt": "text", "text": "text", "cls": "label", "transcript": "transcript", "lab": "lab"}


class Member(NamedTuple):
    """A record's audio, which becomes a value of the type MEMBER or PACKED_MEMBER."""

    path: str
    shard: str
    offset_bytes: int
    size_bytes: int
    bytes: bytes | None


@dataclass(frozen=True)
class ShardFile:
    url: str
    packed: bool
    start = Position(0, 0)

    def reader(self, file: IO[bytes], start: Position) -> "ShardReader":
        return ShardReader(self, file, start.offset_bytes)


class _Sample:
    def __init__(self, key: str) -> None:
        self.key, self.names, self.held_bytes = key, list[str](), 0
        self.columns: dict[str, Any] = {}
        self.described: dict[str, Any] = {}
        self.fault: str | None = None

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

    def position(self) -> Position:
        return Position(self._next, 0)

    def __iter__(self) -> Iterator[Record]:
        sample = None
        try:
            for member in tars.members(self._file, self._next):
                key, field, extension = _NAME.fullmatch(member.name).groups()  # type: ignore[union-attr]
                if sample and (sample.key != key or member.name in sample.names):
                    self._next = member.header_bytes
                    yield sample.record()
                    sample = None
                sample = sample or _Sample(key)
                sample.names.append(member.name)
                try:
                    self._add(sample, member, field, (extension or "").lower())
                except (ValueError, RecursionError) as error:
                    sample.fault = sample.fault or f"the member {member.name} cannot be used ({error}); pack it again"
        except tars.DamagedTarError as error:
            if sample:
                yield sample.record()
            yield Record(None, None, "", None, f"{error}, and the rows after that are lost; copy it again")
            return
        if sample:
            yield sample.record()

    def _add(self, sample: _Sample, member: tars.TarMember, field: str | None, extension: str) -> None:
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
                value = json.loads(_decoded(value))
                if isinstance(value, dict) and not sample.described:
                    sample.described = value
                    return
            elif extension in _TEXT_COLUMNS:
                value = _decoded(value).replace("\r\n", "\n").removesuffix("\n")
                value = int(value) if extension == "cls" and value.strip().isdecimal() else value
        sample.columns[f"{name}_{extension}" if name in sample.columns else name] = value

    def _read(self, sample: _Sample, member: tars.TarMember, limit_bytes: int) -> bytes:
        if member.size_bytes > limit_bytes:
            raise ValueError(f"it has more than {format_bytes(limit_bytes)}")
        self._file.seek(member.offset_bytes)
        if len(content := self._file.read(member.size_bytes)) < member.size_bytes:
            raise ValueError("it is cut short")
        sample.held_bytes += len(content)
        return content


def _decoded(content: bytes) -> str:
    return content.decode(detect_encoding(content)).removeprefix("\ufeff")
