"""Preparing a row's further audio columns, each just as its first, and putting the results side by side."""

import dataclasses
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pyarrow as pa

from petaudio.dataset.columns import RECORDING_ID, as_first, audio_prefix
from petaudio.sources.base import Chunk

if TYPE_CHECKING:
    from petaudio.sources.preparation import Preparation

_SUMMED = ("source_bytes", "embedded_bytes", "clipped_rows", "clipped_samples")


@dataclass(frozen=True)
class OtherAudio:
    """A further audio `column`. Its `preparation` sees rows as if that were their only one."""

    column: str
    preparation: "Preparation"

    @property
    def prefix(self) -> str:
        return audio_prefix(self.column)

    def alone(self, chunk: Chunk) -> Chunk:
        table = as_first(chunk.table, self.prefix)
        wanted = [*self.preparation.prober.columns, RECORDING_ID]
        return Chunk(table.select([name for name in wanted if name in table.column_names]), chunk.places)

    def joined(self, table: pa.Table, own: pa.Table) -> pa.Table:
        """Give a table this column's stored columns, and the column itself as it is stored."""
        if self.column in own.column_names:
            table = table.set_column(table.column_names.index(self.column), self.column, own[self.column])
        for name in self.preparation.added:
            table = table.append_column(self.prefix + name, own[name])
        return table

    def apply(self, source: Chunk, prepared: Iterator[Chunk]) -> Iterator[Chunk]:
        """Add this audio to chunks that were `prepared` from the `source`. A row that lacks it is rejected."""
        numbers = {place: number for number, place in enumerate(source.places)}
        for first in prepared:
            rows = pa.array([numbers[place] for place in first.places], pa.int64())
            places = {place: number for number, place in enumerate(first.places)}
            for more in self.preparation.apply(self.alone(Chunk(source.table.take(rows), first.places))):
                kept = first.table.take(pa.array([places[place] for place in more.places], pa.int64()))
                rejects = [each._replace(reason=f"{self.column}: {each.reason}") for each in more.rejects]
                yield Chunk(
                    self.joined(kept, more.table),
                    more.places,
                    sorted([*first.rejects, *rejects], key=lambda reject: reject.place.row),
                    Counter(first.counts) + Counter({name: more.counts.get(name, 0) for name in _SUMMED}),
                    [*first.stamps, *(stamp for stamp in more.stamps if stamp == "unread")],
                    more.source_rows,
                    first.decoded_seconds + more.decoded_seconds,
                )
                first = dataclasses.replace(first, rejects=(), counts={}, stamps=(), decoded_seconds=0.0)
