"""Storing the transcripts that a user has named as `text`, where every recipe and reader looks for them."""

from dataclasses import dataclass
from typing import Literal

import pyarrow as pa

from petaudio.clips.names import TRANSCRIPT_COLUMNS
from petaudio.dataset.columns import has_stored_audio
from petaudio.errors import OptionError
from petaudio.sources.fields import with_column

TEXT = "text"
# Some recipe would take these before any other.
_PREFERRED = (TEXT, "normalized_text")


@dataclass(frozen=True)
class TextColumn:
    """The `origin` that is copied to `text`, if any. The `displaced` columns would pass for transcripts."""

    origin: str | None
    displaced: tuple[str, ...]

    @classmethod
    def of(cls, told: str | Literal[False], sample: pa.Table) -> "TextColumn":
        names = sample.column_names
        if told is False:
            return cls(None, tuple(name for name in TRANSCRIPT_COLUMNS if name in names))
        kind = sample[told].type
        if pa.string() not in (kind, getattr(kind, "value_type", None)):
            raise OptionError(f"text_column={told!r} holds {kind}; name a column of text")
        displaced = [name for name in _PREFERRED if name in names and name != told]
        if has_stored_audio(names) and TEXT in displaced and sample[TEXT].equals(sample[told]):
            displaced.remove(TEXT)  # An earlier conversion made this copy.
        return cls(told, tuple(displaced))

    def apply(self, table: pa.Table) -> pa.Table:
        names = list(table.column_names)
        for name in self.displaced:
            stored = f"source_{name}"
            while stored in names:
                stored = f"source_{stored}"
            names[names.index(name)] = stored
        table = table.rename_columns(names)
        return with_column(table, TEXT, table[self.origin]) if self.origin else table
