"""The records of CSV, TSV, pipe-separated lists and plain lines of text."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO

from petaudio.clips.names import is_audio_name
from petaudio.sources.records.layout import Position, Record
from petaudio.sources.text.cells import FIGURE, rejoined, split_quoted
from petaudio.sources.text.window import TextWindow

_TOTALS = re.compile(r'[\s",;|]*((grand |sub-?)?totals?|sum)\s*:?"?\s*[\t,;|]', re.IGNORECASE)


@dataclass(frozen=True)
class DelimitedFile:
    """The layout of a file of delimited text.

    With no `separator`, a line is one cell. Unless `quoted`, a quote is a character like any other. `header` has the
    header's cells as written, if there is one. `padded` cells have spaces that are not theirs. `audio_column` holds
    names without an extension, which the format says are clips. `units_line` is the line that has the columns' units.
    """

    url: str
    encoding: str
    start: Position
    separator: str | None
    quoted: bool
    names: tuple[str, ...]
    header: tuple[str, ...] = ()
    padded: bool = False
    audio_column: str | None = None
    units_line: int | None = None

    @property
    def has_names(self) -> bool:
        return bool(self.header)

    @property
    def kind(self) -> str:
        if self.separator is None:
            return "lines of text"
        separator = {"\t": "tabs", ",": "commas", ";": "semicolons", "|": "pipes", " ": "spaces"}.get(self.separator)
        named = "a header" if self.header else f"no header, read as {', '.join(self.names)}"
        return f"a table with {separator or repr(self.separator)} and {named}"

    def reader(self, file: IO[bytes], start: Position) -> "DelimitedReader":
        return DelimitedReader(self, TextWindow(self.url, file, self.encoding, start))


class DelimitedReader:
    def __init__(self, layout: DelimitedFile, text: TextWindow) -> None:
        self._layout, self._text, self._header = layout, text, list(layout.header)

    def position(self) -> Position:
        return self._text.position()

    def __iter__(self) -> Iterator[Record]:
        layout, text = self._layout, self._text
        while True:
            number, (line, end) = text.line, text.line_at(0)
            if line is None:
                return
            line = line.lstrip("\ufeff")
            cells: list[str] | None = [line] if layout.separator is None else line.split(layout.separator)
            if layout.quoted and '"' in line:
                cells, end = self._unquoted(line, end)
            text.advance(end)
            if cells is None:
                yield Record(number, None, line, None, 'its quotes do not pair up; write a quote inside quotes as ""')
            elif number == layout.units_line:
                yield Record(number, None, line, None, "it gives the columns' units", is_skipped=True)
            elif layout.header and _TOTALS.match(line) and self._is_totals(cells):
                yield Record(number, None, line, None, "it is a row of totals", is_skipped=True)
            elif "".join(cells).strip() and cells != self._header:  # Files joined with `cat` repeat their header.
                yield self._record(number, line, cells)

    def _is_totals(self, cells: list[str]) -> bool:
        """Whether a row has only numbers after its word for totals, and is the file's last."""
        figures, end = [cell for cell in cells if cell.strip()][1:], 0
        while (ahead := self._text.line_at(end))[0] is not None and not ahead[0].strip(' \t,;|"\x1a'):
            end = ahead[1]
        return ahead[0] is None and bool(figures) and all(map(FIGURE.fullmatch, figures))

    def _unquoted(self, line: str, end: int) -> tuple[list[str] | None, int]:
        """Split a record that has quotes, and find where it ends.

        A stray quote must not swallow the rows below it, so a cell of several lines has to come out right.
        """
        separator, width, ends = self._layout.separator or "\0", len(self._layout.names), [end]

        def next_line() -> str | None:
            more, after = self._text.line_at(ends[-1])
            ends.append(after)
            return more

        cells = split_quoted(line, separator, next_line)
        later = (each.partition(separator) for cell in cells or () for each in cell.split("\n")[1:])
        swallows = any(is_audio_name(first) and found for first, found, _ in later)
        if cells is not None and (len(ends) == 1 or (len(cells) == width and not swallows)):
            return cells, ends[-1]
        return literal if len(literal := line.split(separator)) == width else None, end

    def _record(self, number: int, line: str, cells: list[str]) -> Record:
        layout = self._layout
        if "".join(cells[len(layout.names) :]).strip() and line.split(layout.separator) == cells:
            cells = rejoined(cells, layout.names, layout.separator or "")
        if "".join(cells[len(layout.names) :]).strip() or len(cells) == 1 < len(layout.names):
            fault = (
                f"it has {len(cells)} cell(s) where the file has {len(layout.names)}, separated by "
                f"{layout.separator!r}; add what is missing, or quote a cell that holds the separator"
            )
            return Record(number, None, line, None, fault)
        if "\0" in line:
            return Record(number, None, line, None, "it has a NUL byte, which is not text; remove it")
        if layout.padded:
            cells = [cell.strip() for cell in cells]
        pairs = zip(layout.names, cells, strict=False)
        # A column with no name and nothing in it is only a spreadsheet's margin.
        value = {name: cell or None for name, cell in pairs if cell or not name.startswith("column_")}
        return Record(number, None, line, value)
