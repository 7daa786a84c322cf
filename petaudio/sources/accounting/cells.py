"""The signs that a row's cells name audio, a channel or more than a transcript, and were not read as that."""

import contextlib
import posixpath
import re

import pyarrow as pa

from petaudio.clips.audio_column import has_audio_names
from petaudio.clips.channels import is_channel
from petaudio.clips.names import AUDIO_EXTENSIONS, FILE_COLUMNS, is_audio_name
from petaudio.clips.provenance.record import name_in
from petaudio.errors import AudioError
from petaudio.sources.accounting.evidence import Doubt, Evidence, most_channels
from petaudio.sources.fields import inner_fields
from petaudio.sources.splits import SPLIT
from petaudio.sources.text.lists import is_sentence
from petaudio.storage import urls

_AUDIO_IN_TEXT = re.compile(rf"\w({'|'.join(map(re.escape, AUDIO_EXTENSIONS))})(?![\w.])", re.IGNORECASE)
_CHANNEL_NAME = re.compile(
    r"(.*[._ ])?(ch|chan|side)([_ ]?(id|idx|index|no|num|number))?|.*channel(?!s|.?count).*", re.I
)
# More values than this are not the names of a recording's channels, but such as those of broadcasters.
_MOST_CHANNEL_NAMES = 2
# A first word that is a mark, a number, an id, or a heading such as "Text:".
_NO_FIRST_WORD = re.compile(r"""([^\w\s"'(\[<¿¡]+|<\S+>|[\d.,:-]*\d|\S*[^\W\d][_-]?\d+\S*|(\w+ )?\w+:)\s+\S|\w+=""")
_LAST_ID = re.compile(r"\s\S*[^\W\d][_-]?\d+\)?$")
_MARKUP = re.compile(r'[\t|]|^\{\s*"|^\[\s*[\d\[{]|^<\?xml|\d\s+\d+[.:]\d+\s*$')
_QUOTED = re.compile(r'^"[^"]*"$')
_SPLIT_FLAG = re.compile(
    r"((is|in|for)[_ ]?)?(train|test|val|dev|eval|holdout)(ing|idation)?([_ ]?set)?", re.IGNORECASE
)
_FLAG_VALUES = ({"0", "1"}, {"false", "true"}, {"no", "yes"})
_MOST_ROWS = 0.8
_TRIED_WORDS = 4
_NAME_THE_COLUMNS = "column_names, with a name for each column of the list"


def unread_audio(evidence: Evidence) -> Doubt | None:
    """Find a column that seems to name audio, and is not read as that."""
    if evidence.clips:
        return _joined_cells(evidence, evidence.clips.column)
    table = evidence.sample.table
    if naming := [field.dotted for field in inner_fields(table) if has_audio_names(field.values(table))]:
        choices = " or ".join(f"audio_column={name!r}" for name in naming)
        return Doubt(f"several fields name audio files; give petaudio.convert {choices}, or pass audio_column=False")
    for field in (field for field in table.schema if field.type != pa.binary()):
        texts = [str(value)[:4096] for value in table[field.name].to_pylist() if value is not None]
        are_bare = field.name.lower() in FILE_COLUMNS and not any(posixpath.splitext(text)[1] for text in texts)
        if texts and ((are_bare and field.type == pa.string()) or 2 * _count(_AUDIO_IN_TEXT, texts) > len(texts)):
            return Doubt(
                f"the column {field.name!r} seems to name audio, such as {texts[0]!r:.80}, and the rows are read with "
                "none; give each row a column with the name of one file, set audio_column and audio_root, or pass "
                "audio_column=False. "
                "If a list's columns were not told apart, give petaudio.convert its column_names"
            )
    return _named_files(evidence)


def _named_files(evidence: Evidence) -> Doubt | None:
    """Find a word of the first row that is the name of an audio file, but for its extension."""
    table = evidence.sample.table
    for name in (field.name for field in table.schema if field.type == pa.string() and table.num_rows):
        cell = table[name][0].as_py() or ""
        for word in cell.split()[:_TRIED_WORDS]:
            if url := _file_of(word, evidence):
                remedy = f"audio_column={name!r}" if word == cell else _NAME_THE_COLUMNS
                return Doubt(
                    f"the rows are read with no audio, and {word!r} in the column {name!r} may stand for {url}; "
                    f"give petaudio.convert {remedy}, or pass audio_column=False"
                )
    return None


def _joined_cells(evidence: Evidence, column: str) -> Doubt | None:
    """Find that what was taken for a path is a whole line of a list, whose last cell is the path."""
    values = evidence.sample.table[column]
    cell = values[0].as_py() if len(values) and values.type == pa.string() else None
    *others, last = (cell or "").split() or [""]
    if not others or _file_of(str(cell), evidence) or not _file_of(last, evidence):
        return None
    return Doubt(f"only {last!r} names a file, and not all of {cell!r:.200}; give petaudio.convert {_NAME_THE_COLUMNS}")


def _file_of(name: str, evidence: Evidence) -> str | None:
    """Find the audio file that a name in the first row stands for. A store is not asked, since that is slow."""
    folder = urls.parent(evidence.sample.places[0].source) if evidence.beside_source else None
    if urls.is_local(name) and urls.is_local(folder or evidence.locator.root) and not evidence.locator.in_tars:
        with contextlib.suppress(AudioError):
            url = evidence.locator.find(name, folder).url
            return url if is_audio_name(url) else None
    return None


def unread_split(evidence: Evidence) -> Doubt | None:
    """Find a column of flags that says which rows are held out."""
    if not evidence.clips or SPLIT in evidence.names:
        return None
    for name in filter(_SPLIT_FLAG.fullmatch, evidence.names):
        if {str(value).lower() for value in evidence.sample.table[name].to_pylist()} in _FLAG_VALUES:
            return Doubt(
                f"the column {name!r} seems to say which rows are held out; give the table a column {SPLIT!r}, with "
                "values such as 'train' and 'test', or rename this one if it means something else"
            )
    return None


def unchosen_channel(evidence: Evidence) -> Doubt | None:
    """Find a column that may say which channel a row is, where all of them would be mixed."""
    if not evidence.clips or evidence.source.hints.meaning.channel_column is not None:
        return None
    table = evidence.sample.table
    columns = {name: table[name] for name in table.column_names}
    columns |= {field.dotted: field.values(table) for field in inner_fields(table)}
    for name, column in columns.items():
        if not _may_be_channels(name, column):
            continue
        count = most_channels(evidence.clips, evidence.sample, beside_source=evidence.beside_source)
        if count > 1:
            return Doubt(
                f"the recordings have {count} channels, and the column {name!r} may say which one a row is; give "
                f"petaudio.convert channel_column={name!r} to take that one, or channel_column=False to keep all. "
                f"Channels are A and B, left and right, or numbers from 0; or from 1, if some row has {count}"
            )
    return None


def _may_be_channels(name: str, column: pa.ChunkedArray) -> bool:
    if pa.types.is_nested(column.type) or not (name == "speaker" or _CHANNEL_NAME.fullmatch(name)):
        return False
    values = set(column.drop_null().to_pylist())
    if name == "speaker":  # The two sides of a telephone call.
        return values == {"A", "B"}
    return bool(values) and (all(map(is_channel, values)) or len(values) == _MOST_CHANNEL_NAMES)


def doubtful_text(evidence: Evidence) -> Doubt | None:
    """Find signs that what was taken for transcripts, with no header to say so, holds something else too."""
    hints = evidence.source.hints
    column = evidence.text_column
    if not (evidence.clips and column and hints.is_text_guessed) or hints.meaning.text_column is not None:
        return None
    table = evidence.sample.table
    rows = [row for row in table.select([evidence.clips.column, column]).to_pylist() if row[column]]
    texts = [str(row[column]) for row in rows]
    paths = [name_in(row[evidence.clips.column]) or "" for row in rows]
    signs = {
        "start with something other than a word": sum(bool(_NO_FIRST_WORD.match(text)) for text in texts),
        "end with an id": _count(_LAST_ID, texts),
        "hold separators, markup or times": _count(_MARKUP, texts),
        "are in quotes": _count(_QUOTED, texts),
        "hold a part of their clip's path": sum(map(_has_part_of, texts, paths)),
        "name audio files": sum(map(is_audio_name, texts)),
    }
    if not hints.lists_clips and len(set(texts)) < len(texts):
        words = [text for text in texts if " " not in text and not is_sentence(text)]
        signs["are single words that recur, as labels are"] = len(words)
    if hints.lists_clips:
        remedy = "give petaudio.convert a table of path and text, or the list itself with its column_names"
    else:
        remedy = "give petaudio.convert the list with column_names, a name for each of its columns"
    for sign, count in signs.items():
        if texts and count >= _MOST_ROWS * len(texts):
            return Doubt(
                f"what would be taken for the transcripts, such as {texts[0]!r:.80}, may not be just that, since they "
                f"{sign}; {remedy}. If they are the transcripts, pass text_column={column!r}, and if there are none, "
                "text_column=False"
            )
    return None


def _has_part_of(text: str, path: str) -> bool:
    """Whether a text has its clip's id among other words, or starts with its folder's name, such as a speaker's."""
    stem = posixpath.splitext(posixpath.basename(path))[0]
    words = text.split()
    is_id = not stem.isalpha() and not stem.isdigit()
    return len(words) > 1 and ((is_id and stem in words) or words[0] == urls.name(urls.parent(path)))


def _count(pattern: re.Pattern[str], texts: list[str]) -> int:
    return sum(bool(pattern.search(text)) for text in texts)
