"""The records of a JSON file, one at a time: JSON lines, an array, or one object keyed by name.

The standard decoder works on a sliding piece of the text. That tells the line and the byte offset of each
record, so that a reject has a place and a task can start in the middle of a file.
"""

import itertools
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any

from petaudio.clips.names import AUDIO_KEYS, TRANSCRIPT_COLUMNS, is_audio_name
from petaudio.errors import SourceError
from petaudio.sources.records.layout import Position, Record
from petaudio.sources.text.window import LINE_END, TextWindow, detect_encoding

_KEYED_START = re.compile(r'\{\s*"(?:[^"\\]|\\.)*"\s*:\s*\{')
# Not a line of text that opens with "[laughter]".
_JSON_START = re.compile(r'\{\s*(["\'}]|\w+\s*:|$)|\[\s*([\[\]{"]|[-\d.]+\s*,|$)')
_MEMBER = re.compile(r'\s*,?\s*"((?:[^"\\]|\\.)*)"\s*:\s*')
_LIST_START = re.compile(r"\[\s*\{")
_FIRST_VALUES = re.compile(r"[^}]{1,4096}")
_WRAPPERS = ("data", "audios", "rows", "records", "items", "examples", "utterances", "utts")
_KEYS_OF_A_ROW = (*AUDIO_KEYS, *TRANSCRIPT_COLUMNS, "sampling_rate", "supervisions")
_KINDS = {
    "lines": "JSON lines",
    "array": "a JSON array",
    "keyed": "a JSON object of records",
    "pairs": "a JSON object of paths and their texts",
}
_decode = json.JSONDecoder().raw_decode


@dataclass(frozen=True)
class JsonFile:
    """A JSON file's layout. `shape` is "lines", "array", "keyed" or "pairs".

    Pairs are the keys and values of one object, each a file's name and its text. `start` is where the first record may
    begin. The records may lie under the key `wrapper` of an outer object.
    """

    url: str
    encoding: str
    shape: str
    start: Position
    wrapper: str | None = None

    @property
    def kind(self) -> str:
        if self.wrapper is not None:
            return f"JSON, with its rows under {self.wrapper!r}"
        return _KINDS[self.shape]

    @property
    def has_names(self) -> bool:
        return self.shape != "pairs"

    def reader(self, file: IO[bytes], start: Position) -> "RecordReader":
        return RecordReader(self, file, start)


def detect(url: str, file: IO[bytes]) -> JsonFile | None:
    """Tell the encoding and the shape from the content; None if it is not JSON."""
    encoding = detect_encoding(file.read(4))
    text = _Text(url, file, encoding, Position(0, 1))
    if not text.peek() or not (shape := _shape(head := text.head())):
        return None
    if head[0] == "{" and (wrapped := _wrapped(head)):
        key, at = wrapped
        text.advance(at + 1)
        return JsonFile(url, encoding, "array" if head[at] == "[" else "keyed", text.position(), key)
    if shape != "lines":
        text.advance(1)
    return JsonFile(url, encoding, shape, text.position())


def _wrapped(head: str) -> tuple[str, int] | None:
    """Find the key under which a file's one object holds the rows, and where they begin."""
    found, at = None, 1
    while member := _MEMBER.match(head, at):
        if not found and _holds_rows(key := member[1], head, member.end()):
            found = key, member.end()
        try:
            value, at = _decode(head, member.end())
        except (ValueError, RecursionError):  # It is longer than the head.
            return found
        if member[1] in _KEYS_OF_A_ROW or (isinstance(value, str) and is_audio_name(value)):
            return None
    return found if head[at:].strip() == "}" else None


def _holds_rows(key: str, text: str, at: int) -> bool:
    if key in _WRAPPERS and (_LIST_START.match(text, at) or (key == "utts" and _KEYED_START.match(text, at))):
        return True
    first = _LIST_START.match(text, at) and _FIRST_VALUES.match(text, at)
    return bool(first) and any(map(is_audio_name, first[0].split('"')))  # type: ignore[index]


def _shape(head: str) -> str | None:
    member = _MEMBER.match(head, 1) if head[0] == "{" else None
    if member and is_audio_name(member[1]) and not head.startswith("{", member.end()):
        return "pairs"
    try:
        first, end = _decode(head)
    except (ValueError, RecursionError):  # Longer than the head, or its first line is broken.
        lines = [line for line in LINE_END.split(head, 20)[1:20] if line.strip()]
        whole = sum(line.startswith("{") and _parse_line(0, line).fault is None for line in lines)
        if 2 * whole > len(lines) and head.splitlines()[0].strip() != "[":
            return "lines"
        if not _JSON_START.match(head):
            return None
        return "array" if head[0] == "[" else "keyed" if _KEYED_START.match(head) else "lines"
    alone = not head[end:].strip()
    if isinstance(first, dict):
        records = sum(isinstance(value, dict) for value in first.values())
        spans_lines = LINE_END.search(head, 0, end)
        return "keyed" if (alone or spans_lines) and 2 * records > len(first) - (not first) else "lines"
    if isinstance(first, list) and not head[end:].lstrip().startswith("{"):
        return "array" if alone or _JSON_START.match(head) else None
    second = next((line for line in LINE_END.split(head, 20)[1:20] if line.strip()), "")
    return "lines" if _parse_line(0, second).fault is None else None


class RecordReader:
    """A reader of records from `start`. Between two records, `position()` is where the next may begin."""

    def __init__(self, source: JsonFile, file: IO[bytes], start: Position) -> None:
        self._url = source.url
        self._shape, self._text = source.shape, _Text(source.url, file, source.encoding, start)
        self._wrapper, self.position = source.wrapper, self._text.position

    def __iter__(self) -> Iterator[Record]:
        return self._lines() if self._shape == "lines" else self._members()

    def _lines(self) -> Iterator[Record]:
        return itertools.starmap(_parse_line, self._text.filled_lines())

    def _members(self) -> Iterator[Record]:
        text, keyed = self._text, self._shape != "array"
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
            if self._shape == "pairs":
                yield Record(line, None, raw, {"path": key, "text" if isinstance(value, str) else "value": value})
            else:
                yield Record(line, key, raw, value, _fault(value))
        text.advance(1)
        if self._wrapper is not None:
            self._close_wrapper()
        if text.peek():
            raise text.broken(f"there is more text after the closing '{closing}'")

    def _close_wrapper(self) -> None:
        text = self._text
        while text.peek() == ",":
            text.advance(1)
            text.expect('"', "a key in double quotes")
            key, _ = text.take_value()
            text.expect(":", "':'")
            text.advance(1)
            text.peek()
            if _holds_rows(key, text.head(), 0):
                raise SourceError(
                    f"{self._url} has rows under both {self._wrapper!r} and {key!r}; save each in a file of its own"
                )
            text.take_value()
        text.expect("}", "',' or '}'")
        text.advance(1)


def _parse_line(line: int, text: str) -> Record:
    try:
        value, end = _decode(text)  # This takes half the time of `json.loads`, which has the last word.
        if end == len(text) and type(value) is dict:
            return Record(line, None, text, value)
    except (ValueError, RecursionError):
        pass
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


class _Text(TextWindow):
    def expect(self, character: str, wanted: str) -> None:
        if (found := self.peek()) != character:
            raise self.broken(f"expected {wanted}, found {found!r}" if found else "the file ends too early")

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
