"""The signs that a row's cells name audio, a channel or more than a transcript, and were not read as that."""

import posixpath
import re

import pyarrow as pa

from petaudio.clips.channels import is_channel
from petaudio.clips.names import AUDIO_EXTENSIONS, FILE_COLUMNS, is_audio_name
from petaudio.clips.provenance.record import name_in
from petaudio.sources.accounting.evidence import Doubt, Evidence, most_channels
from petaudio.sources.fields import inner_fields
from petaudio.sources.text.lists import is_sentence

_AUDIO_IN_TEXT = re.compile(rf"\w({'|'.join(map(re.escape, AUDIO_EXTENSIONS))})([\s'\",;:|\]]|$)", re.IGNORECASE)
_CHANNEL_NAME = re.compile(r"(.*[._ ])?(ch|chan|channel|side)([_ ]?(id|idx|index|no|num|number))?", re.IGNORECASE)
# More values than this are not the names of a recording's channels, but such as those of broadcasters.
_MOST_CHANNEL_NAMES = 2
# A first word that is a mark, a number, an id, or a heading such as "Text:".
_NO_FIRST_WORD = re.compile(r"""([^\w\s"'(\[<¿¡-]+|[\d.,:-]*\d|\S*[^\W\d][_-]?\d+\S*|\w+:)\s+\S""")
_MARKUP = re.compile(r'[\t|]|^\{\s*"|^\[\s*[\d\[{]|^<\?xml|\d\s+\d+[.:]\d+\s*$')
_MOST_ROWS = 0.8


def unread_audio(evidence: Evidence) -> Doubt | None:
    """Find a column that seems to name audio, in rows that are read with none."""
    if evidence.clips:
        return None
    table = evidence.sample.table
    for field in (field for field in table.schema if field.type != pa.binary()):
        texts = [str(value)[:4096] for value in table[field.name].to_pylist() if value is not None]
        are_bare = field.name.lower() in FILE_COLUMNS and not any(posixpath.splitext(text)[1] for text in texts)
        if texts and ((are_bare and field.type == pa.string()) or 2 * _count(_AUDIO_IN_TEXT, texts) > len(texts)):
            return Doubt(
                f"the column {field.name!r} seems to name audio, such as {texts[0]!r:.80}, and no such file is found; "
                "set audio_column and audio_root, or pass audio_column=False. "
                "If a list's columns were not told apart, give petaudio.convert its column_names"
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
        if not _CHANNEL_NAME.fullmatch(name) or pa.types.is_nested(column.type):
            continue
        values = set(column.drop_null().to_pylist())
        if not values or not (all(map(is_channel, values)) or len(values) == _MOST_CHANNEL_NAMES):
            continue
        count = most_channels(evidence.clips, evidence.sample, beside_source=evidence.beside_source)
        if count > 1:
            return Doubt(
                f"the recordings have {count} channels, and the column {name!r} may say which one a row is; give "
                f"petaudio.convert channel_column={name!r} to take that one, or channel_column=False to keep all. "
                f"Channels are A and B, left and right, or numbers from 0; or from 1, if some row has {count}"
            )
    return None


def doubtful_text(evidence: Evidence) -> Doubt | None:
    """Find signs that what was taken for transcripts, with no header to say so, holds something else too."""
    hints = evidence.source.hints
    column = evidence.text_column
    if not (evidence.clips and column and hints.is_text_guessed) or hints.meaning.text_column is not None:
        return None
    table = evidence.sample.table
    rows = [row for row in table.select([evidence.clips.column, column]).to_pylist() if row[column]]
    texts = [str(row[column]) for row in rows]
    stems = [posixpath.splitext(posixpath.basename(name_in(row[evidence.clips.column]) or ""))[0] for row in rows]
    signs = {
        "start with something other than a word": sum(bool(_NO_FIRST_WORD.match(text)) for text in texts),
        "hold separators, markup or times": _count(_MARKUP, texts),
        "hold their clip's name": sum(
            stem in text.split() and stem != text and not stem.isalpha() and not stem.isdigit()
            for stem, text in zip(stems, texts, strict=True)
        ),
        "name audio files": sum(map(is_audio_name, texts)),
    }
    if hints.bounds is not False and 2 * len(set(texts)) <= len(texts):
        signs["are a few words over and over, as labels are"] = sum(
            " " not in text and not is_sentence(text) for text in texts
        )
    for sign, count in signs.items():
        if texts and count >= _MOST_ROWS * len(texts):
            return Doubt(
                f"what would be taken for the transcripts, such as {texts[0]!r:.80}, may not be just that, since they "
                f"{sign}; give petaudio.convert the list with column_names, a name for each of its columns. If they "
                f"are the transcripts, pass text_column={column!r}, and if there are none, text_column=False"
            )
    return None


def _count(pattern: re.Pattern[str], texts: list[str]) -> int:
    return sum(bool(pattern.search(text)) for text in texts)
