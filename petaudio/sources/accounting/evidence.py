"""What the check has to go by: some of a source's rows, how they were read, and the options that were given."""

import contextlib
import functools
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import pyarrow as pa

from petaudio.base.arrow import LIST_TYPES
from petaudio.base.units import MIB
from petaudio.clips.bounds import Bounds
from petaudio.clips.channels import count_channels
from petaudio.clips.finders import NamedClips
from petaudio.clips.locator import Locator
from petaudio.clips.names import transcript_column
from petaudio.errors import AudioError
from petaudio.sources.additions import Additions
from petaudio.sources.base import Chunk, Source, spread
from petaudio.sources.probing import row_values
from petaudio.sources.segments import SampledRow, open_rows
from petaudio.storage import urls
from petaudio.storage.credentials import redact

# Even in a shuffled table of a million segments, some two of so many rows are of one recording.
_FIRST_ROWS = 2048
_FIRST_BYTES = 16 * MIB
_OPENED_ROWS = 16
_SHOWN_COLUMNS = 12


class Doubt(NamedTuple):
    """What is unexplained and what to do about it, and a `row` that shows it. For None, any row does."""

    text: str
    row: dict[str, Any] | None = None


@dataclass(frozen=True)
class Evidence:
    """A `sample` that has had its `additions`. Its audio is found by `clips`, if it has any, and else not by `locator`.

    `segments` is the user's option.
    """

    source: Source
    sample: Chunk
    additions: Additions
    locator: Locator
    clips: NamedClips | None
    segments: Bounds | Literal[False] | None
    beside_source: bool

    @property
    def names(self) -> list[str]:
        return list(self.sample.table.column_names)

    @property
    def text_column(self) -> str | None:
        return transcript_column(self.names)

    @functools.cached_property
    def opened(self) -> list[SampledRow]:
        """Sampled rows whose audio is there, with their recordings' headers."""
        return open_rows(self.clips, self.sample, beside_source=self.beside_source) if self.clips else []

    @functools.cached_property
    def neighbours(self) -> Chunk:
        """The source's first rows. A sample is too thin to have two rows of one recording."""
        if self.source.rows <= len(self.sample.places):
            return self.sample
        chunks: list[Chunk] = []
        for chunk in self.source.first_chunks(_FIRST_ROWS):
            chunks.append(self.additions.without_texts().apply(chunk))
            if sum(each.table.nbytes for each in chunks) > _FIRST_BYTES:
                break
        places = [place for chunk in chunks for place in chunk.places]
        return Chunk(pa.concat_tables(chunk.table for chunk in chunks), places)

    def shown(self, row: dict[str, Any] | None) -> str:
        if row is None:
            table = self.sample.table
            small = [field.name for field in table.schema if field.type.id not in LIST_TYPES]
            row = next(iter(table.select(small)[:1].to_pylist()), {})
        cells = [f"{name}={redact(repr(value)):.120}" for name, value in row.items() if not isinstance(value, bytes)]
        return f"A row is: {', '.join(cells[:_SHOWN_COLUMNS])}"


def most_channels(clips: NamedClips, sample: Chunk, *, beside_source: bool) -> int:
    """Count the channels of the sampled recording that has the most."""
    counts = [1]
    for number in spread(len(sample.places), _OPENED_ROWS):
        (values,) = row_values(sample.table.slice(number, 1))
        folder = urls.parent(sample.places[number].source) if beside_source else None
        with contextlib.suppress(AudioError):
            counts.append(count_channels(clips.clip(values, folder), clips.locator.storage))
    return max(counts)
