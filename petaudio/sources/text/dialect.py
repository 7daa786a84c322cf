"""Telling from its content how a file of delimited text is written: separator, quoting, title and header."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import IO, NamedTuple

from petaudio.clips.names import FILE_COLUMNS, KNOWN_COLUMNS, is_audio_name, known_spelling
from petaudio.errors import OptionError, SourceError
from petaudio.sources.records.column_types import is_storable
from petaudio.sources.records.layout import Position
from petaudio.sources.text import lists
from petaudio.sources.text.cells import FIGURE, rejoined, split_quoted
from petaudio.sources.text.delimited import DelimitedFile
from petaudio.sources.text.window import TextWindow, detect_encoding

_SEPARATORS = "\t|;,"
_HEAD_LINES = 200
_TITLE_LINES = 20
_AGREEMENT = 0.8
_NAME_THEM = "name its columns for petaudio.convert, as in column_names=['path', 'speaker', 'text']"
_WORD = re.compile(r"[^\W\d]\w*\s*")
_NAME = re.compile(r"(?![-+.\d]+$)[^.!?]{0,39}[^.!?,]|[\w.:/-]*[^\W\d][\w.:/-]*\w")
_UNIT = re.compile(r"(?<=\S)\s*[(\[][^()\[\]]{1,12}[)\]]\s*$")
_UNIT_CELL = re.compile(
    r"\s*[(\[]?(m?s|m?secs?|(milli)?seconds|min|minutes|h|hours|samples|frames|k?hz|dB\w{0,3}|lufs|%|[km]i?b|bytes|bpm|m)\.?[)\]]?\s*",
    re.IGNORECASE,
)
_NOT_TEXT = re.compile("[\0-\x08\x0e-\x19\udc80-\udcff]")
_TABLE_FILE = re.compile(r"\.[ct]sv(\.\w+)?$", re.IGNORECASE)
_SETTINGS_FILE = re.compile(r"\.(ya?ml|toml)(\.(gz|bz2|xz))?$", re.IGNORECASE)
_JSON_FILE = re.compile(r"\.(jsonl?|ndjson)(\.\w+)?$", re.IGNORECASE)


class _Line(NamedTuple):
    text: str
    before: Position
    after: Position


def detect(url: str, file: IO[bytes], names: tuple[str, ...] = ()) -> DelimitedFile | None:
    """Find how a file of delimited text is written, and name its columns unless `names` do. None if it is blank."""
    if match := _SETTINGS_FILE.search(url):
        raise SourceError(
            f"{url} is {match[1].upper()}, which is not read as rows; save its rows as JSON lines. "
            "A YAML file of settings goes to --config, or to petaudio.make_dataloaders"
        )
    file.seek(0)
    start = file.read(4)
    encoding = detect_encoding(start)
    lines = list(_head(TextWindow(url, file, encoding, Position(0, 1))))
    if not lines:
        return None
    head = "\n".join(line.text for line in lines)[:4096]
    guessed = encoding != "utf-8" and not start.startswith("\ufeff".encode(encoding))
    # Any bytes at all pass for UTF-16.
    _require_text(
        url, start.decode("latin-1") if guessed and 2 * len(head.encode("ascii", "ignore")) < len(head) else head
    )
    told = re.fullmatch(r'"?sep=(.)"?[,;\s]*', lines[0].text)  # Excel's way to say it.
    lines = lines[bool(told) :] or lines
    texts = [line.text for line in lines]
    separators = [told[1]] if told else _likely_separators(texts, is_table=_is_table(url, texts))
    if names:
        return _named(url, file, encoding, lines, separators or [*_SEPARATORS, " "], names)
    for separator in separators:
        if layout := _table(url, file, encoding, lines, separator):
            return layout
    if _JSON_FILE.search(url):
        raise SourceError(
            f"{url} is not JSON (it starts with {lines[0].text[:30]!r}); give JSON lines, an array or an object of rows"
        )
    return _single_column(url, encoding, lines)


def _head(text: TextWindow) -> Iterator[_Line]:
    count = 0
    while count < _HEAD_LINES:
        before, (line, end) = text.position(), text.line_at(0)
        if line is None:
            return
        text.advance(end)
        if line.strip(f'\ufeff" {_SEPARATORS}'):
            count += 1
            yield _Line(line.lstrip("\ufeff"), before, text.position())


def _require_text(url: str, head: str) -> None:
    if re.match(r"\s*<(!doctype|html|\?xml)", head, re.IGNORECASE):
        raise SourceError(
            f"{url} is HTML or XML, which is not read as rows. If it is the error page of a download, fetch it again; "
            "otherwise save its rows as JSON lines or CSV"
        )
    if 4 * len(_NOT_TEXT.findall(head)) > len(head):
        raise SourceError(
            f"{url} is in no format that petaudio reads (it starts with {head[:12]!a}); "
            "give JSON, CSV, TSV, a list or text in UTF-8, Parquet, tar shards or audio"
        )


def _cells(line: str, separator: str) -> list[str]:
    return split_quoted(line, separator) or line.split(separator)


def _is_table(url: str, lines: list[str]) -> bool:
    """Whether a file is a table and not prose.

    Its name decides only if it has no column of numbers, ids or audio files.
    """
    for separator in _SEPARATORS:
        rows = [cells for line in lines if len(cells := _cells(line, separator)) > 1]
        for column in itertools.zip_longest(*rows, fillvalue=""):
            if 2 * sum(map(_is_value, column)) >= max(2, len(lines) - 1):
                return True
    return bool(_TABLE_FILE.search(url))


def _is_value(cell: str) -> bool:
    return is_audio_name(cell) or bool(FIGURE.fullmatch(cell) or lists.ID.fullmatch(cell))


def _likely_separators(lines: list[str], *, is_table: bool) -> list[str]:
    """List the separators to try.

    First come those that part a known column's name from the rest, then those that most lines have equally often.
    """
    named, regular, even, lines = [], [], [], [line for line in lines if not line.startswith("# ")] or lines
    for separator in _SEPARATORS:
        rows = [_cells(line, separator) for line in lines]
        headers = [at for at, row in enumerate(rows[:_TITLE_LINES]) if len(row) > 1 and _known_header(row)]
        if not is_table and separator in ";," and headers and _is_prose(rows[headers[0] :]):
            continue
        even += [separator] * (len(rows[0]) > 1 and len(set(map(len, rows))) == 1)
        while len(rows) > 1 and len(rows[0]) == 1 and len(lines) - len(rows) < _TITLE_LINES:
            del rows[0]
        widths = Counter(len(row) for row in rows)
        width, count = widths.most_common(1)[0]
        # Prose has commas and semicolons, so those must be regular. It has no tabs or pipes.
        agreeing = count >= _AGREEMENT * len(rows) if separator in ";," else 2 * widths[1] <= len(rows)
        agreeing = agreeing or 2 * sum(len(row) > 1 and is_audio_name(row[0]) for row in rows) > len(rows)
        if max(widths) > 1 and agreeing and (width > 1 or separator in "\t|") and 4 * len(rows) >= len(lines):
            regular.append(separator)
        if headers and (separator in regular or is_table or headers[0] == 0):
            named.append(separator)
    # While one parts every line alike, another that only the first line has or lacks lies inside the cells.
    inside = [each for each in _SEPARATORS if even and (each not in lines[0] or each not in regular)]
    spaced = [" "] * (
        2 * sum(len(words := line.split(" ", 1)) > 1 and is_audio_name(words[0]) for line in lines) > len(lines)
    )
    return spaced * (not named) + sorted(
        dict.fromkeys(named + regular), key=lambda each: (each in inside, each not in named, each not in regular)
    )


def _is_prose(rows: list[list[str]]) -> bool:
    """Whether a first row that has a known column's name among its words is a sentence, as "Take, for one, ..." is."""
    names = [_UNIT.sub("", cell).strip() for cell in rows[0]]
    if any(len(row) > 1 and any(is_audio_name(cell) or FIGURE.fullmatch(cell) for cell in row) for row in rows[1:3]):
        return False
    unknown = [name for name in names if known_spelling(name) not in KNOWN_COLUMNS]
    return any(name.endswith((".", "!", "?")) for name in unknown) or (
        all(cell.startswith(" ") for cell in rows[0][1:]) and any(" " in name for name in unknown)
    )


def _could_be_header(cells: list[str]) -> bool:
    names = [_UNIT.sub("", cell).strip() for cell in cells if cell.strip()]
    return bool(names) and all(_NAME.fullmatch(name) and not is_audio_name(name) for name in names)


def _known_header(cells: list[str]) -> bool:
    named = any(known_spelling(cell) in KNOWN_COLUMNS for cell in cells)
    return named and not any(
        is_audio_name(cell) or len(cell) > 100 or "\t" in cell.strip() or "|" in cell for cell in cells
    )


def _table(url: str, file: IO[bytes], encoding: str, lines: list[_Line], separator: str) -> DelimitedFile | None:
    rows = [_cells(line.text, separator) for line in lines]
    widths = Counter(len(row) for row in rows if len(row) > 1)
    width = max(widths, key=lambda size: (widths[size], size), default=1)
    at = _header_row(rows, width, separator, is_table=_is_table(url, [line.text for line in lines]))
    if at is None:
        return _list(url, file, encoding, lines, separator, width)
    cells = [re.sub(r"^# (?=\w+$)", "", rows[at][0]), *rows[at][1:]]
    names, header, start = tuple(_header_names(url, lines[at], cells)), tuple(rows[at]), lines[at].after
    quoted = separator in ";," or '"' in lines[at].text
    quoted = quoted or _is_quoted(TextWindow(url, file, encoding, start), separator, len(names))
    padded = _is_padded(lines[at : at + 1], separator)
    units_line = lines[at + 1].before.line if _are_units(*rows[at + 1 : at + 3]) else None
    return DelimitedFile(url, encoding, start, separator, quoted, names, header, padded, units_line=units_line)


def _are_units(row: Sequence[str] = (), below: Sequence[str] = ()) -> bool:
    """Whether a row has units above numbers, and nothing else but blanks, dashes and the word for that."""
    filled = [
        (cell, value)
        for cell, value in zip(row, below, strict=False)
        if not re.fullmatch(r"(?i)\W*(units?)?\W*", cell) or "%" in cell
    ]
    is_marked = bool(filled) or (bool(below) and "-" in row)
    return is_marked and all(_UNIT_CELL.fullmatch(cell) and FIGURE.fullmatch(value) for cell, value in filled)


def _named(
    url: str, file: IO[bytes], encoding: str, lines: list[_Line], separators: list[str], names: tuple[str, ...]
) -> DelimitedFile:
    """Describe a table whose columns the user has named. A header of known names, or of these, is passed over."""
    for separator in separators if names[1:] else ["\0"]:
        rows = [_cells(line.text, separator) for line in lines]
        widths = Counter(len(_with_sentence(row, separator)) if separator in ";," else len(row) for row in rows)
        fitting = sum(len(rejoined(row, names, separator) if row[len(names) :] else row) == len(names) for row in rows)
        if 2 * fitting <= len(rows) or (separator != " " and min(widths) > len(names)):
            continue
        first = [known_spelling(cell) for cell in rows[0]]
        is_header = first == list(names) or 2 * len(KNOWN_COLUMNS.intersection(first)) > len(first)
        start, padded = lines[0].after if is_header else lines[0].before, _is_padded(lines, separator)
        quoted = separator in ";," or _is_quoted(TextWindow(url, file, encoding, start), separator, len(names))
        audio = next((name for name in (*FILE_COLUMNS, "id") if name in names), None)
        return DelimitedFile(url, encoding, start, separator if names[1:] else None, quoted, names, (), padded, audio)
    raise OptionError(
        f"column_names has {len(names)} names, and no separator parts {url} into as many columns "
        f"(its first line is {lines[0].text[:80]!r}); give a name for each column"
    )


def _list(
    url: str, file: IO[bytes], encoding: str, lines: list[_Line], separator: str, width: int
) -> DelimitedFile | None:
    """Describe a table with no header. With commas or semicolons, only a column of clips tells it from prose."""
    rows = [_cells(line.text, separator) for line in lines]
    if separator in ";, ":  # These also lie in sentences.
        rows = [_with_sentence(row, separator) for row in rows]
        width = Counter(len(row) for row in rows if len(row) > 1).most_common(1)[0][0] if width > 1 else 1
    key = lists.find_key([row for row in rows if len(row) == width and sum(map(bool, row)) > 1])
    if separator in ";," and not key:
        if _TABLE_FILE.search(url):
            raise SourceError(f"{url} has no header (its first row is {lines[0].text[:80]!r}); {_NAME_THEM}")
        return None
    first = lists.title_rows(rows, key) if key else 0
    try:
        found = lists.column_names([row for row in rows[first:] if len(row) == width], key)
    except ValueError as error:
        raise SourceError(f"{url} has no header, and {error}; {_NAME_THEM}") from None
    names = tuple(found)
    start = lines[first].before
    quoted = separator in ";," or _is_quoted(TextWindow(url, file, encoding, start), separator, width)
    audio_column = "id" if "id" in names and (key or separator == "|") else None
    padded = _is_padded(lines[first:], separator)
    return DelimitedFile(url, encoding, start, separator, quoted, names, (), padded, audio_column)


def _with_sentence(row: list[str], separator: str) -> list[str]:
    """Join the last cells of a row again, if only they have a space after their separator."""
    count = 2 if separator == " " else len(row)
    while count > 2 and row[count - 1].startswith(" ") and not row[1].startswith(" "):
        count -= 1
    return [*row[: count - 1], separator.join(row[count - 1 :])] if row[1:] else row


def _is_padded(lines: list[_Line], separator: str) -> bool:
    """Whether a space follows every separator, other than those in quotes or before one."""
    cells = [cell for line in lines for cell in re.sub(r'"[^"]*"', "", line.text).split(separator)[1:] if cell]
    return bool(cells) and all(cell.startswith(" ") for cell in cells)


def _header_row(rows: list[list[str]], width: int, separator: str, *, is_table: bool) -> int | None:
    """Find the header: the first row that is wide enough, below any title. Lists with pipes seldom have one."""
    comments = sum(1 for _ in itertools.takewhile(lambda row: row[0].startswith("# "), rows[:_TITLE_LINES]))
    last, below = rows[comments - 1], rows[comments : comments + 1]
    are_names = len(last) == width and all(_WORD.fullmatch(cell.lstrip("# ")) for cell in last)
    if comments and are_names and not any(map(_known_header, below)):
        return comments - 1  # As in AudioSet's tables.
    for at, row in enumerate(rows[: _TITLE_LINES * (separator != " ")]):
        filled = sum(bool(cell.strip()) for cell in row)
        if len(row) > 1 and _known_header(row) and (filled > 1 or width <= 2):
            return at
        if any(map(is_audio_name, row)):
            return None
        if filled > 1 and len(row) >= width and 2 * filled > width and not row[0].startswith("#"):
            if any(len(later) > 1 and _known_header(later) for later in rows[at + 1 : _TITLE_LINES]) and filled < width:
                continue
            plain = all(" " not in cell.strip() for cell in row)
            heads_clips = any(is_audio_name(cell) for below in rows[at + 1 : at + 2] for cell in below)
            if (separator == "|" and not heads_clips) or lists.is_first_of_many(row, rows[at + 1 : _TITLE_LINES]):
                return None
            return at if (is_table or plain) and _could_be_header(row) else None
    return None


def _header_names(url: str, line: _Line, cells: list[str]) -> list[str]:
    names = [known_spelling(cell) or f"column_{number}" for number, cell in enumerate(cells, 1)]
    if not is_storable(line.text):
        raise SourceError(f"{url} line {line.before.line}: the header is not valid text; save the file as UTF-8")
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise SourceError(f"{url} line {line.before.line}: two columns are named {repeated[0]!r}; rename one")
    return names


def _is_quoted(text: TextWindow, separator: str, width: int) -> bool:
    """Whether a file of tabs or pipes has quoting, as from a spreadsheet. Common Voice and LJSpeech have bare quotes.

    One quote that no spreadsheet would write settles it. So the whole file is looked through.
    """
    needed, ends = False, [0]

    def next_line() -> str | None:
        more, after = text.line_at(ends[-1])
        ends.append(after)
        return more

    while (line := next_line()) is not None:
        if '"' in line:
            literal, cells = line.split(separator), split_quoted(line, separator, next_line)
            if cells is None or any('"' in cell and cell in literal for cell in cells):
                return False
            if len(ends) > 2 and (len(cells) != width or any(cell.count(separator) >= width - 1 for cell in cells)):
                return False
            escaped = any(mark in cell for cell in cells for mark in ('"', separator, "\n"))
            needed = needed or escaped or (line[0] == '"' and (" " not in cells[0] or is_audio_name(cells[0])))
        text.advance(ends[-1])
        ends[:] = [0]
    return needed


def _single_column(url: str, encoding: str, lines: list[_Line]) -> DelimitedFile:
    """Describe a file of lines of text or paths. Above text, only a file that is named as a table has a header."""
    first = lines[0]
    name = known_spelling(first.text.strip('"'))
    is_named = bool(_TABLE_FILE.search(url)) and (name in KNOWN_COLUMNS or (name.isidentifier() and len(lines) > 1))
    heads_paths = name.isidentifier() and lines[1:] and all(is_audio_name(line.text.strip('"')) for line in lines[1:])
    if is_named or heads_paths:
        return DelimitedFile(url, encoding, first.after, None, True, (name,), (name,))
    paths = 2 * sum(is_audio_name(line.text) for line in lines) > len(lines)
    return DelimitedFile(url, encoding, first.before, None, False, ("path" if paths else "text",))
