"""The layout of a file that is one record, such as a recording's subtitles."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO

from petaudio.base.units import format_bytes
from petaudio.sources.records.layout import Position, Record
from petaudio.sources.text.window import LINE_END, MAX_RECORD_CHARACTERS, decoded


@dataclass(frozen=True)
class WholeFile:
    start = Position(0, 1)
    kind = "a file of text"
    has_names = True

    def reader(self, file: IO[bytes], start: Position) -> "_WholeReader":
        return _WholeReader(file)


@dataclass(frozen=True)
class _WholeReader:
    file: IO[bytes]

    def position(self) -> None:
        return None

    def __iter__(self) -> Iterator[Record]:
        self.file.seek(0)
        content = self.file.read(MAX_RECORD_CHARACTERS + 1)
        if len(content) > MAX_RECORD_CHARACTERS:
            yield Record(None, None, "", None, f"it has more than {format_bytes(MAX_RECORD_CHARACTERS)}; divide it")
            return
        try:
            text = "\n".join(line.rstrip() for line in LINE_END.split(decoded(content)))
        except UnicodeError:
            yield Record(None, None, "", None, "it is not valid text; save the file as UTF-8")
            return
        yield Record(None, None, text[:200], {"content": text})
