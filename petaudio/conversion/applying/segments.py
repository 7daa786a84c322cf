"""Giving a table's rows the segments that a conversion would cut, by the conversion's own code."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from petaudio.clips.bounds import find_bounds
from petaudio.clips.provenance.edits import EditedClips
from petaudio.clips.provenance.record import Provenance
from petaudio.conversion.planning.survey import survey
from petaudio.dataset.columns import PROVENANCE, WINDOW_START, has_stored_audio
from petaudio.dataset.rejects import Place
from petaudio.errors import AudioError
from petaudio.sources.base import Chunk
from petaudio.sources.preparation import Preparation
from petaudio.sources.tables.memory import TableSource
from petaudio.storage.files import Storage
from petaudio.transforms.audio_options import AudioOptions


@dataclass(frozen=True)
class Segmenter:
    """A maker of converted rows, in `schema`, from rows with the `columns` of a table that has bounds.

    Rows that were converted before need no work if their `watched` columns are as they were then.
    """

    preparation: Preparation
    columns: tuple[str, ...]
    schema: pa.Schema
    watched: tuple[str, ...] | None

    @classmethod
    def of(cls, sample: pa.Table, spec: Any, audio: AudioOptions, storage: Storage) -> "Segmenter | None":
        """Settle a table's bounds from some or all of its rows. None if loading follows them by itself."""
        names = sample.column_names
        is_converted = has_stored_audio(names)
        plain, doubtful = find_bounds(names)
        pairs = plain if is_converted else [*plain, *doubtful]
        has_bounds = any(WINDOW_START not in pair.columns for pair in pairs)
        if not audio.segments and (not has_bounds or (is_converted and PROVENANCE not in names)):
            return None
        surveyed = survey(TableSource(sample), spec, audio, storage)
        preparation = dataclasses.replace(surveyed.preparation, required=(), as_it_is=True)
        clips, schema = preparation.clips, surveyed.sample.schema
        if isinstance(clips, EditedClips):
            is_told = audio.segments is not None or audio.root or audio.path_map
            may_stay = not (is_told or clips.recut.new) and set(schema.names) == set(names)
            return cls(preparation, tuple(names), schema, clips.recut.watched if may_stay else None)
        if clips and (clips.bounds or audio.segments is False):
            return cls(preparation, tuple(names), schema, None)
        return None

    def cut(
        self, table: pa.Table, on_failure: Callable[[int, Exception], None]
    ) -> Iterator[tuple[pa.Table, np.ndarray]]:
        """Yield converted rows, with their positions in `table`. `on_failure` is given that of each bad row."""
        if self._is_unchanged(table):
            yield table.select(self.schema.names).cast(self.schema), np.arange(table.num_rows)
            return
        rows = Chunk(table, [Place("table", None, row) for row in range(table.num_rows)])
        for chunk in self.preparation.apply(self.preparation.additions.apply(rows)):
            for reject in chunk.rejects:
                on_failure(reject.place.row, AudioError(reject.reason))
            yield chunk.table, np.array([place.row for place in chunk.places], np.int64)

    def _is_unchanged(self, table: pa.Table) -> bool:
        if self.watched is None:
            return False
        with contextlib.suppress(AudioError):
            for row in table.select([PROVENANCE, *self.watched]).to_pylist():
                before = Provenance.of(row)
                if not before or before.changed(row, self.watched):
                    return False
            return True
        return False
