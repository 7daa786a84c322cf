"""Lists with no header, as LJSpeech (`id|text|normalized_text`) and Tacotron 2 (`path|text`) write them."""

import re
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from petaudio.clips.names import is_audio_name
from petaudio.sources.text.cells import FIGURE

Rows = Sequence[Sequence[str]]
# A word with a digit in it that is not a number, such as LJ001-0002.
ID = re.compile(r"(?![-+]?[\d.]+$)(?=.*\d)[\w./\\-]{1,200}")
_PERSON = re.compile(r"[A-Z][a-z]+ (\d+|[A-Z][a-z]*)")
_END = re.compile(r"[.!?。！？]\W?$")  # noqa: RUF001
_UNSPACED = r"[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u9fff]{5}"
# Two words, the end of a sentence, or a run of a script that is written without spaces.
_SENTENCE = re.compile(rf" |{_END.pattern}|{_UNSPACED}")
# It starts at a word's last letter. From every letter, a long value with no space would take quadratic time.
_SEVERAL_WORDS = re.compile(rf"[^\W\d](?:[^\w\s]|\d)* \S+ \S+ \S*[^\W\d]|{_UNSPACED}")
# A word with no digit, or one character of a script that is written without spaces.
_TOKEN = re.compile(r"[\u0e00-\u9fff]|[^\W\d]+")
_PAIR = re.compile(r"[\[(][\d.:]+, ?[\d.:]+[\])]|[\d.:]+ ?-+>? ?[\d.:]+")


class Key(NamedTuple):
    """The column that names the clips. `name` is "path" or "id"."""

    column: int
    name: str

    def is_in(self, row: Sequence[str]) -> bool:
        cell = "".join(row[self.column : self.column + 1]).strip()
        return is_audio_name(cell) or (self.name == "id" and bool(ID.fullmatch(cell)))


def find_key(rows: Rows) -> Key | None:
    """Find the first column that is mostly audio file names; or else the one with the most distinct ids."""
    columns = [[cell.strip() for cell in column] for column in zip(*rows, strict=True)]
    for number, column in enumerate(columns):
        if 2 * sum(map(is_audio_name, column)) > len(column):
            return Key(number, "path")
    ids = [len(set(filter(ID.fullmatch, column))) for column in columns]
    return Key(ids.index(max(ids)), "id") if 2 * max(ids, default=0) > len(rows) else None


def is_first_of_many(row: Sequence[str], later: Rows) -> bool:
    """Whether a row has an id like those below it, as `utt1` is like `utt2`, and so is no header.

    Hashes are alike only in their length, which is enough beside a sentence.
    """
    has_sentence = any(map(is_sentence, row))
    return any(
        re.sub(r"\d+", "0", cell) == re.sub(r"\d+", "0", below)
        or (has_sentence and len(cell) == len(below) and ID.fullmatch(below.strip()))
        for other in later
        for cell, below in zip(row, other, strict=False)
        if ID.fullmatch(cell.strip())
    )


def title_rows(rows: Rows, key: Key) -> int:
    """Count the rows at the top that name no clip, and have fewer values than the first that does."""
    first = next(at for at, row in enumerate(rows) if len(row) > 1 and key.is_in(row))
    above = (at for at, row in enumerate(rows) if key.is_in(row) or _filled(row) >= max(2, _filled(rows[first])))
    return next(above)


def column_names(rows: Rows, key: Key | None) -> list[str]:
    """Name a list's columns by what they hold. Raise ValueError if it is in doubt which is the text."""
    columns = [[cell.strip() for cell in column] for column in zip(*rows, strict=True)]
    if not key and 2 * sum(" " in cell for cell in columns[0]) < len(rows) and any(columns[0]):
        key = Key(0, "id")
    rest = {
        at: cells
        for at, column in enumerate(columns)
        if (cells := list(filter(None, column))) and (not key or at != key.column)
    }
    numbers = [at for at, cells in rest.items() if all(map(_is_number, cells))]
    words = {at: statistics.mean(map(len, cells)) for at, cells in rest.items() if at not in numbers}
    people = [at for at in words if all(map(_PERSON.fullmatch, rest[at]))]
    words = {at: size for at, size in words.items() if at not in people[:1] or not words.keys() - {at}}
    sentences = [at for at in words if any(map(_SENTENCE.search, rest[at]))]
    # A much shorter column before the text, such as one of people's names, is not that.
    likely = sentences or list(words)
    longest = max(map(words.__getitem__, likely), default=0)
    first = next((at for at in likely if 2 * words[at] > longest or all(map(_END.search, rest[at]))), 0)
    texts = [at for at in likely if at >= first and (sentences or 2 * words[at] > longest)]
    if key and texts[1:] and not _is_one_text(rest[texts[0]], rest[texts[1]]):
        raise ValueError(f"columns {texts[0] + 1} and {texts[1] + 1} could each be its text")
    names = (
        dict(zip(texts, ("text", "normalized_text"), strict=False)) if key else dict.fromkeys({0} & set(words), "text")
    )
    others = [at for at in rest if at not in texts]
    if len(others) == 1 and texts and (others[0] not in numbers or all(map(str.isdigit, rest[others[0]]))):
        names.setdefault(others[0], "speaker")
    names |= {key.column: key.name} if key else {}
    return [names.get(at, f"column_{at + 1}") for at in range(len(columns))]


def is_sentence(text: str) -> bool:
    """Whether a text has several words, or is a run of a script that is written without spaces."""
    return bool(_SEVERAL_WORDS.search(text))


def _is_one_text(first: Sequence[str], second: Sequence[str]) -> bool:
    """Whether two columns are one text written twice, and not such as its phonemes or its translation."""
    shares = []
    for pair in zip(first, second, strict=False):
        ours, theirs = (set(_TOKEN.findall(text.casefold())) for text in pair)
        shares.append(len(ours & theirs) / min(len(ours), len(theirs)) if ours and theirs else 1)
    return statistics.mean(shares) >= 0.5


def _is_number(cell: str) -> bool:
    return bool((FIGURE.fullmatch(cell) and " " not in cell) or _PAIR.fullmatch(cell))


def _filled(row: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)
