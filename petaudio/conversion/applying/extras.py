"""The columns that `petaudio.apply` gives beside a spec's fields, for a later conversion or update."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from petaudio.clips.audio_column import is_binary, is_samples, rate_column
from petaudio.dataset.columns import (
    ENCODED,
    FRAMES,
    RECORDING_ID,
    SAMPLE_RATE,
    URI,
    has_stored_audio,
    start_columns,
    start_seconds,
)
from petaudio.dataset.recordings import UNKNOWN, ids_of_contents, ids_of_names, recording_columns, recording_ids
from petaudio.transforms.piece import Piece, Timing
from petaudio.transforms.spec import audio_loaders, chain_of
from petaudio.transforms.timed import moved

# Resampling rounds a length.
_SPARE_FRAMES = 2


@dataclass(frozen=True)
class Extras:
    """The rates of a spec's `waveforms`, and the recording of each row, for a table whose audio is in `audio_column`.

    They are taken from the table's `columns`. Its `starts` tell where a row lies in its recording, which the `timed`
    columns need. A result `for_update` goes back into the dataset that it is from, and its outputs that are
    `as_stored` keep the table's values.
    """

    waveforms: tuple[str, ...] = ()
    audio_column: str | None = None
    columns: tuple[str, ...] = ()
    timed: tuple[str, ...] = ()
    starts: tuple[str, ...] = ()
    as_stored: tuple[pa.Field, ...] = ()
    for_update: bool = False

    @classmethod
    def of(cls, spec: Any, schema: pa.Schema, audio_column: str | None) -> "Extras":
        waveforms = tuple(step.field for step in audio_loaders(spec))
        names = schema.names
        if has_stored_audio(names):
            named_by = audio_column if audio_column and schema.field(audio_column).type == pa.string() else None
            columns = [*recording_columns(names, named_by), SAMPLE_RATE, FRAMES]
            columns += [ENCODED] if ENCODED in names and RECORDING_ID not in names else []
        elif RECORDING_ID in names:
            columns = [RECORDING_ID]
        else:
            columns = [audio_column] if audio_column and audio_column in names else []
        chain = chain_of(spec)
        timed = tuple(chain.timed) if chain else ()
        return cls(waveforms, audio_column, tuple(columns), timed, tuple(start_columns(names)) if timed else ())

    def added_to(self, outputs: pa.Schema) -> pa.Schema:
        names = outputs.names
        added = [
            pa.field(rate_column(name), pa.int32())
            for name in self.waveforms
            if name in names
            and is_samples(outputs.field(name).type)
            and (URI in names or (self.audio_column in names and self.audio_column != name))
        ]
        if self.columns:
            added.append(pa.field(RECORDING_ID, pa.int64()))
        added += self.as_stored
        return pa.schema([*outputs, *(field for field in added if field.name not in names)])

    def values(self, names: list[str], piece: Piece, table: pa.Table) -> dict[str, pa.Array]:
        """Give those of the outputs `names` that the steps have not made, for a piece of a table."""
        rows = table.select(self.columns).take(piece.positions) if self.columns else None
        extras = {field.name: table[field.name].take(piece.positions) for field in self.as_stored}
        for name in self.waveforms:
            if rate_column(name) in names and rate_column(name) not in piece.columns:
                extras[rate_column(name)] = _rates(piece, name, rows)
        if rows is not None and RECORDING_ID not in piece.columns:
            ids = self._recording_ids(rows)
            extras[RECORDING_ID] = pa.array(ids, pa.int64(), mask=ids == UNKNOWN)
        return extras

    def restore_times(self, piece: Piece, table: pa.Table) -> None:
        """Count timed columns from the start of the recording again, if the outputs still say where a row lies in it.

        That is how a table has them, and a loader would otherwise take the row's start off twice. A result for an
        update joins rows that say so.
        """
        tells_start = any(name in piece.columns for name in self.starts if name != SAMPLE_RATE)
        names_file = URI in piece.columns or self.audio_column in piece.columns
        has_samples = any(name in piece.columns for name in self.waveforms)
        if not self.starts or not (self.for_update or tells_start or (names_file and not has_samples)):
            return
        rows = table.select(self.starts).take(piece.positions).to_pydict()
        starts = np.asarray(start_seconds({name: np.asarray(values, object) for name, values in rows.items()}))
        for name in piece.columns.keys() & self.timed:
            columns = zip(piece.values(name), starts.tolist(), strict=True)
            piece.columns[name] = [moved(name, entries, -start) for entries, start in columns]

    def _recording_ids(self, rows: pa.Table) -> np.ndarray:
        if RECORDING_ID in rows.column_names or FRAMES in rows.column_names:
            return recording_ids(rows, self.audio_column)
        column = rows.column(0)
        if pa.types.is_struct(column.type):
            members = dict(zip((member.name for member in column.type), column.flatten(), strict=True))
            held = ids_of_contents(members["bytes"]) if "bytes" in members else np.full(len(column), UNKNOWN)
            return np.where(held == UNKNOWN, ids_of_names(members["path"]), held) if "path" in members else held
        return ids_of_contents(column) if is_binary(column.type) else ids_of_names(column.cast(pa.string()))


def _rates(piece: Piece, name: str, rows: pa.Table | None) -> pa.Array:
    """Give a waveform's rates. After a user's function, which may resample, they hold only if it lasts as it did."""
    timings = piece.timings(name) or [Timing()] * len(piece)
    rates = np.array([timing.rate or 0 for timing in timings])
    is_known = np.array([timing.certain for timing in timings])
    if not is_known.all() and rows is not None and FRAMES in rows.column_names:
        lengths = np.array([np.shape(each)[-1] if np.ndim(each) else -1 for each in piece.values(name)])
        expected = rows[FRAMES].to_numpy() * rates / rows[SAMPLE_RATE].to_numpy()
        is_known = np.abs(lengths - expected) <= _SPARE_FRAMES
    return pa.array(rates.astype(np.int32), mask=~is_known | (rates == 0))
