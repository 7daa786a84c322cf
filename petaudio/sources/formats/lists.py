"""Lists with no header, as LJSpeech (`id|text|normalized_text`) and Tacotron 2 (`path|text`) write them."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from petaudio.clips.names import is_audio_name

Rows = Sequence[Sequence[str]]
# A word with a digit in it that is not a number, such as LJ001-0002.
_ID = re.compile(r"(?![-+]?[\d.]+$)(?=.*\d)[\w./\\-]{1,200}")


class Key(NamedTuple):
    """The column that names the clips. `name` is "path" or "id"."""

    column: int
    name: str

    def is_in(self, row: Sequence[str]) -> bool:
        cell = "".join(row[self.column : self.column + 1]).strip()
        return is_audio_name(cell) or (self.name == "id" and bool(_ID.fullmatch(cell)))


def find_key(rows: Rows) -> Key | None:
    """Find the first column that is mostly audio file names; or else the one with the most distinct ids."""
    columns = [[cell.strip() for cell in column] for column in zip(*rows, strict=True)]
    for number, column in enumerate(columns):
        if 2 * sum(map(is_audio_name, column)) > len(column):
            return Key(number, "path")
    ids = [len(set(filter(_ID.fullmatch, column))) for column in columns]
    return Key(ids.index(max(ids)), "id") if 2 * max(ids, default=0) > len(rows) else None


def is_first_of_many(row: Sequence[str], later: Rows) -> bool:
    """Whether a row has an id like those below it, as `utt1` is like `utt2`, and so is no header."""
    return any(
        re.sub(r"\d+", "0", cell) == re.sub(r"\d+", "0", below)
        for other in later
        for cell, below in zip(row, other, strict=False)
        if _ID.fullmatch(cell.strip())
    )


def title_rows(rows: Rows, key: Key) -> int:
    """Count the rows at the top that name no clip, and have fewer values than the first that does."""
    first = next(at for at, row in enumerate(rows) if len(row) > 1 and key.is_in(row))
    above = (at for at, row in enumerate(rows) if key.is_in(row) or _filled(row) >= max(2, _filled(rows[first])))
    return next(above)


def column_names(rows: Rows, key: Key | None) -> list[str]:
    columns = list(zip(*rows, strict=True))
    spaced = [any(" " in cell.strip() for cell in column) for column in columns]
    if not key and 2 * sum(" " in cell.strip() for cell in columns[0]) < len(rows) and any(columns[0]):
        key = Key(0, "id")
    if key:
        spaced[key.column] = False
    names, texts = list[str](), ["text", "normalized_text"]
    for number, column in enumerate(columns):
        numeric = all(cell.strip().isdigit() for cell in column)
        if key and number == key.column:
            name = key.name
        elif not "".join(column).strip():
            name = ""
        elif not spaced[number] and len(columns) > 2 and (any(spaced) or numeric):
            name = "speaker"
        else:
            name = texts.pop(0) if texts and (key or number == 0) else ""
        names.append(name if name and name not in names else f"column_{number + 1}")
    return names


def _filled(row: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)
