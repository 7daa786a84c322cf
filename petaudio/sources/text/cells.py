"""The cells of one record of delimited text."""

import functools
import re
from collections.abc import Callable, Sequence

from petaudio.clips.names import FILE_COLUMNS, TEXT_COLUMNS, is_audio_name

MAX_CELL_LINES = 1000
FIGURE = re.compile(r"\s*[-+]?\d[\d.,: ]*([eE][-+]?\d+)?%?\s*")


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


def rejoined(cells: list[str], names: Sequence[str], separator: str) -> list[str]:
    """Put a row's surplus cells back into the file name or the sentence that they were split from, if that is clear."""
    surplus = len(cells) - len(names)

    def joined(cells: list[str], at: int, count: int) -> list[str]:
        return [*cells[:at], separator.join(cells[at : at + count + 1]), *cells[at + count + 1 :]]

    for at in (at for at, name in enumerate(names) if name in FILE_COLUMNS):
        if is_audio_name(cells[at + surplus]) and not any(map(is_audio_name, cells[: at + surplus])):
            return joined(cells, at, surplus)
    texts = [at for at, name in enumerate(names) if name in TEXT_COLUMNS and not name.endswith(("_id", "_str"))]
    if list(names[-2:]) == ["text", "normalized_text"] and not surplus % 2:  # They are one sentence, written twice.
        return joined(joined(cells, texts[-2], surplus // 2), texts[-1], surplus // 2)
    if len(texts) == 1 and (len(names) == 2 or not FIGURE.fullmatch(cells[texts[0]])):
        spaced = [cell.startswith(" ") for cell in cells[texts[0] + 1 :]]
        if texts[0] == len(names) - 1 or (all(spaced[:surplus]) and not any(spaced[surplus:])):
            return joined(cells, texts[0], surplus)
    return cells
