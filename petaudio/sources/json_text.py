"""The records of a JSON file, one at a time: JSON lines, an array, or one object keyed by name.

The standard decoder works on a sliding piece of the text. That tells the line and the byte offset of each
record, so that a reject has a place and a task can start in the middle of a file.
"""

import codecs
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any, NamedTuple

from petaudio.errors import SourceError
from petaudio.units import MIB

MAX_RECORD_CHARACTERS = 64 * MIB
_READ_BYTES = 1 << 16
_HEAD_CHARACTERS = MIB
_BLANK = re.compile(r"[ \t\r\n\ufeff]*")
_LINE_END = re.compile(r"\r\n|\n|\r(?=.)", re.DOTALL)
_KEYED_START = re.compile(r'\{\s*"(?:[^"\\]|\\.)*"\s*:\s*\{')
_decode = json.JSONDecoder().raw_decode


class Position(NamedTuple):
    offset_bytes: int
    line: int


class Record(NamedTuple):
    """`value` is what was parsed from `text`, unless `fault` says why nothing was."""

    line: int
    key: str | None
    text: str
    value: Any
    fault: str | None = None


@dataclass(frozen=True)
class JsonFile:
    """`shape` is "lines", "array" or "keyed"; `start` is where the first record may begin."""

    url: str
    encoding: str
    shape: str
    start: Position


def detect(url: str, file: IO[bytes]) -> JsonFile:
    """Tell the encoding and the shape from the content."""
    start = file.read(4)
    encoding = json.detect_encoding(start).removesuffix("-sig")
    if encoding in ("utf-16", "utf-32"):
        encoding += "-le" if start.startswith(codecs.BOM_UTF16_LE) else "-be"
    text = _Text(url, file, encoding, Position(0, 1))
    first = text.peek()
    if not first:
        raise SourceError(f"{url} is empty; give a file that has rows")
    head = text.head()
    shape = _shape(head)
    if shape is None:
        raise SourceError(
            f"{url} is not JSON (it starts with {head[:30]!r}); give JSON lines, a JSON array or an object of "
            "records, or read the file with Spark or pandas and pass the table"
        )
    if shape != "lines":
        text.advance(1)
    return JsonFile(url, encoding, shape, text.position())


def _shape(head: str) -> str | None:
    try:
        first, end = _decode(head)
    except (ValueError, RecursionError):  # Longer than the head, or its first line is broken.
        lines = [line for line in _LINE_END.split(head, 20)[1:20] if line.strip()]
        whole = sum(line.startswith("{") and _parse_line(0, line).fault is None for line in lines)
        if 2 * whole > len(lines) and head.splitlines()[0].strip() != "[":
            return "lines"
        return (
            "array" if head[0] == "[" else "keyed" if _KEYED_START.match(head) else "lines" if head[0] == "{" else None
        )
    alone = not head[end:].strip()
    if isinstance(first, dict):
        records = sum(isinstance(value, dict) for value in first.values())
        spans_lines = _LINE_END.search(head, 0, end)
        return "keyed" if (alone or spans_lines) and 2 * records > len(first) - (not first) else "lines"
    if isinstance(first, list) and not head[end:].lstrip().startswith("{"):
        return "array"
    return "lines" if "\n{" in head else None


class RecordReader:
    """Iterates over records from `start`. Between two records, `position()` is where the next may begin."""

    def __init__(self, source: JsonFile, file: IO[bytes], start: Position) -> None:
        self._shape, self._text = source.shape, _Text(source.url, file, source.encoding, start)
        self.position = self._text.position

    def __iter__(self) -> Iterator[Record]:
        return self._lines() if self._shape == "lines" else self._members()

    def _lines(self) -> Iterator[Record]:
        while self._text.peek():
            line = self._text.line
            yield _parse_line(line, self._text.take_line())

    def _members(self) -> Iterator[Record]:
        text, keyed = self._text, self._shape == "keyed"
        closing = "}" if keyed else "]"
        while text.peek() != closing:
            line, key = text.line, None
            if keyed:
                text.expect('"', "a key in double quotes")
                key, _ = text.take_value()
                text.expect(":", "':'")
                text.advance(1)
                text.peek()
            value, raw = text.take_value()
            if text.peek() != closing:
                text.expect(",", f"',' or '{closing}'")
                text.advance(1)
            yield Record(line, key, raw, value, _fault(value))
        text.advance(1)
        if text.peek():
            raise text.broken(f"there is more text after the closing '{closing}'")


def _parse_line(line: int, text: str) -> Record:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        cause = f"{error.msg}, column {error.colno}" if isinstance(error, json.JSONDecodeError) else _cause(error)
        return Record(line, None, text, None, f"not valid JSON ({cause}); put one whole object on each line")
    return Record(line, None, text, value, _fault(value))


def _fault(value: Any) -> str | None:
    return None if isinstance(value, dict) else 'not a JSON object; write each row as {"column": value, ...}'


def _cause(error: Exception) -> str:
    return "it is nested too deeply" if isinstance(error, RecursionError) else "a number is too long"


class _Text:
    """A window on the decoded file. Bytes that are not valid text survive as surrogates, to be rejected by row."""

    def __init__(self, url: str, file: IO[bytes], encoding: str, start: Position) -> None:
        file.seek(start.offset_bytes)
        self._url, self._file, self._encoding = url, file, encoding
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

    def expect(self, character: str, wanted: str) -> None:
        if (found := self.peek()) != character:
            raise self.broken(f"expected {wanted}, found {found!r}" if found else "the file ends too early")

    def take_line(self) -> str:
        while (end := self._line_end()) < 0 and self._read_more():
            pass
        start, self._at = self._at, end if end >= 0 else len(self._buffer)
        return self._buffer[start : self._at]

    def take_value(self) -> tuple[Any, str]:
        while True:
            try:
                value, end = _decode(self._buffer, self._at)
            except json.JSONDecodeError as error:
                cut_short = error.msg.startswith("Unterminated") or error.pos > len(self._buffer) - 16
                if cut_short and self._read_more():
                    continue
                self.advance(error.pos - self._at)
                raise self.broken("the file ends too early" if error.pos >= len(error.doc) else error.msg) from None
            except (ValueError, RecursionError) as error:
                raise self.broken(_cause(error)) from None
            if isinstance(value, dict) or end < len(self._buffer) - 2 or not self._read_more():  # A number may go on.
                break
        raw = self._buffer[self._at : end]
        self.advance(len(raw))
        return value, raw

    def broken(self, cause: str) -> SourceError:
        return SourceError(
            f"{self._url} line {self.line}: not valid JSON ({cause}), so the rows after it cannot be told apart; "
            "mend the file there, or save it as JSON lines, where a bad line costs only itself"
        )

    def _line_end(self) -> int:
        newline = self._buffer.find("\n", self._at)
        carriage = self._buffer.find("\r", self._at, newline if newline >= 0 else None)
        return carriage if carriage >= 0 else newline

    def _drop_consumed(self) -> None:
        self._offset_bytes += len(self._buffer[: self._at].encode(self._encoding, self._errors))
        self._buffer, self._at = self._buffer[self._at :], 0

    def _read_more(self) -> bool:
        """Extend the window. At the end of the file, return False and leave it as it is."""
        held = len(self._buffer) - self._at
        if held > MAX_RECORD_CHARACTERS:
            raise SourceError(
                f"{self._url} line {self.line}: one record is longer than {MAX_RECORD_CHARACTERS:,} characters; "
                "save the file as JSON lines, one row on each"
            )
        data = self._file.read(max(_READ_BYTES, held))
        try:
            more = self._decoder.decode(data, final=not data)
        except UnicodeDecodeError as error:
            raise self.broken(f"it is not {self._encoding} text: {error.reason}") from None
        if not data and not more:
            return False
        self._drop_consumed()
        self._buffer += more
        return True
