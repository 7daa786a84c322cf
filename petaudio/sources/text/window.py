"""Reading a text file piece by piece, knowing the line and the byte offset that one is at."""

import codecs
import json
import re
from collections.abc import Iterator
from typing import IO

from petaudio.base.units import MIB
from petaudio.errors import SourceError
from petaudio.sources.records.layout import Position

MAX_RECORD_CHARACTERS = 64 * MIB
LINE_END = re.compile(r"\r\n|\n|\r(?=.)", re.DOTALL)
_READ_BYTES = 1 << 16
_HEAD_CHARACTERS = MIB
_BLANK = re.compile(r"[ \t\r\n\ufeff]*")


def detect_encoding(start: bytes) -> str:
    """Tell UTF-8, UTF-16 or UTF-32 from a byte-order mark or from where the zero bytes are."""
    encoding = json.detect_encoding(start[:4]).removesuffix("-sig")
    if encoding in ("utf-16", "utf-32"):
        encoding += "-le" if start.startswith(codecs.BOM_UTF16_LE) else "-be"
    return encoding


def decoded(content: bytes) -> str:
    return content.decode(detect_encoding(content)).removeprefix("\ufeff")


def open_text(url: str, file: IO[bytes]) -> "TextWindow":
    file.seek(0)
    return TextWindow(url, file, detect_encoding(file.read(4)), Position(0, 1))


class TextWindow:
    """A window on the decoded file. Bytes that are not valid text survive as surrogates, to be rejected by row."""

    def __init__(self, url: str, file: IO[bytes], encoding: str, start: Position) -> None:
        file.seek(start.offset_bytes)
        self._url, self._file, self.encoding = url, file, encoding
        self._errors = "surrogateescape" if encoding == "utf-8" else "surrogatepass"
        self._decoder = codecs.getincrementaldecoder(encoding)(self._errors)
        self._buffer, self._at = "", 0
        self._offset_bytes, self.line = start

    def position(self) -> Position:
        self._drop_consumed()
        return Position(self._offset_bytes, self.line)

    def head(self) -> str:
        while len(self._buffer) - self._at < _HEAD_CHARACTERS and self._read_more():
            pass
        return self._buffer[self._at :]

    def peek(self) -> str:
        """Pass over blanks, and return the next character; "" at the end of the file."""
        while True:
            end = _BLANK.match(self._buffer, self._at).end()  # type: ignore[union-attr]
            if end < len(self._buffer):
                self.advance(end - self._at)
                return self._buffer[end]
            self.advance(max(0, end - self._at - self._buffer.endswith("\r")))  # CR and LF count as one.
            if not self._read_more():
                return ""

    def advance(self, characters: int) -> None:
        start, self._at = self._at, self._at + characters
        if characters:
            self.line += self._buffer.count("\n", start, self._at) or self._buffer.count("\r", start, self._at)

    def filled_lines(self) -> Iterator[tuple[int, str]]:
        """Yield the number and the text of each line that is not blank, from its first other character on."""
        while self.peek():
            while (end := self._line_end()) < 0 and self._read_more():
                pass
            start, self._at = self._at, end if end >= 0 else len(self._buffer)
            yield self.line, self._buffer[start : self._at]
            while self._buffer.startswith("\n{", self._at):  # As most lines of JSON do, which is quicker to deal with.
                end = self._buffer.find("\n", self._at + 1)
                text = self._buffer[self._at + 1 : end]
                if end < 0 or "\r" in text:
                    break
                self._at = end
                self.line += 1
                yield self.line, text

    def line_at(self, ahead: int) -> tuple[str | None, int]:
        """Give the line that starts `ahead` characters on, and where the next starts. Nothing is consumed."""
        while not (end := LINE_END.search(self._buffer, self._at + ahead)):
            if not self._read_more():
                rest = self._buffer[self._at + ahead :]
                return rest.removesuffix("\r") if rest else None, ahead + len(rest)
        return self._buffer[self._at + ahead : end.start()], end.end() - self._at

    def _line_end(self) -> int:
        newline = self._buffer.find("\n", self._at)
        carriage = self._buffer.find("\r", self._at, newline if newline >= 0 else None)
        return carriage if carriage >= 0 else newline

    def _drop_consumed(self) -> None:
        self._offset_bytes += len(self._buffer[: self._at].encode(self.encoding, self._errors))
        self._buffer, self._at = self._buffer[self._at :], 0

    def _read_more(self) -> bool:
        """Extend the window. At the end of the file, return False and leave it as it is."""
        held = len(self._buffer) - self._at
        if held > MAX_RECORD_CHARACTERS:
            raise SourceError(
                f"{self._url} line {self.line}: one record is longer than {MAX_RECORD_CHARACTERS:,} characters; "
                "put one row on each line"
            )
        data = self._file.read(max(_READ_BYTES, held))
        try:
            more = self._decoder.decode(data, final=not data)
        except UnicodeDecodeError as error:
            raise SourceError(
                f"{self._url} is not {self.encoding} text after line {self.line} ({error.reason}); save it as UTF-8"
            ) from None
        if not data and not more:
            return False
        self._drop_consumed()
        self._buffer += more
        return True
