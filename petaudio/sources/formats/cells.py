"""The cells of one record of delimited text."""

import functools
import re
from collections.abc import Callable

MAX_CELL_LINES = 1000


class _OpenQuoteError(Exception):
    """The signal that the text ends inside a quoted cell."""


@functools.cache
def _quoted_cell(separator: str, escape: str) -> re.Pattern[str]:
    inside = r'(?:[^"]++|"")*+' if escape == '"' else r'(?:[^"\\]++|\\.)*+'
    return re.compile(rf' *"({inside})(?:(") *(?={re.escape(separator)}|\Z)|\Z)', re.DOTALL)


def _unquote(text: str, separator: str, escape: str) -> list[str] | None:
    """Split a record into unquoted cells. None if a cell opens with a quote and is not well formed."""
    cells, at, pattern = [], 0, _quoted_cell(separator, escape)
    while at <= len(text):
        if match := pattern.match(text, at):
            if not match[2]:
                raise _OpenQuoteError
            cells.append(match[1].replace('""', '"') if escape == '"' else re.sub(r'\\(["\\])', r"\1", match[1]))
            at = match.end() + 1
            continue
        end = found if (found := text.find(separator, at)) >= 0 else len(text)
        if text.startswith('"', at):
            return None
        cells.append(text[at:end])
        at = end + 1
    return cells


def split_quoted(line: str, separator: str, next_line: Callable[[], str | None] = lambda: None) -> list[str] | None:
    """Split a line into cells. Quotes inside a quoted cell are doubled, or follow a backslash as Spark writes them.

    `next_line` is called for as long as a cell goes on. None means that the quotes do not pair up.
    """
    if '"' not in line:
        return line.split(separator)
    is_open = False
    for escape in ('"', "\\") if '\\"' in line else ('"',):
        try:
            if cells := _unquote(line, separator, escape):
                return cells
        except _OpenQuoteError:
            is_open = True
    for _ in range(MAX_CELL_LINES if is_open else 0):
        if (more := next_line()) is None:
            break
        line += "\n" + more
        if '"' in more:
            try:
                return _unquote(line, separator, '"')
            except _OpenQuoteError:
                continue
    return None
