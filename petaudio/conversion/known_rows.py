"""Knowing the rows that a dataset has already, so that an append leaves them out.

Rows are compared by their keys, over the columns that the dataset and the new rows both have, so a score that was added
later makes no difference. A row that an update changed is also known by the key that it had before.
Audio that the dataset has in windows is not added again in other windows.
"""

import functools
import json
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from petaudio.base.units import MIB
from petaudio.conversion.run import Run
from petaudio.dataset.columns import (
    AUDIO_TYPES,
    PROVENANCE,
    RANGE_COLUMNS,
    RECORDING_ID,
    ROW_ID,
    WINDOW_START,
    is_bookkeeping,
    public_schema,
)
from petaudio.dataset.recordings import recording_ids
from petaudio.dataset.rejects import Place
from petaudio.dataset.row_keys import row_keys
from petaudio.dataset.stored import Stored
from petaudio.dataset.views.selection import run_of_rows, scan
from petaudio.errors import ConversionError
from petaudio.sources.base import Runner
from petaudio.storage.files import Storage

_TASK_BYTES = 64 * MIB


@dataclass(frozen=True)
class KnownRows:
    """A file, for tasks to read, of a dataset's recording ids and of its rows' keys over the columns `names`.

    If the append `cuts` windows, the file also has the keys of `_window_keys`.
    """

    url: str
    storage: Storage
    names: list[str]
    audio_column: str | None
    cuts: bool

    @classmethod
    def of(cls, run: Run, base: Stored, names: Collection[str], runner: Runner, *, cuts: bool) -> "KnownRows":
        """Take the keys of a dataset, for new rows that have the columns `names`."""
        keys = stored_keys(base, names, runner)
        if RECORDING_ID in base.index.schema.names:
            keys = np.union1d(keys, _gathered(base, [RECORDING_ID], _recordings, runner))
        own = base.index.schema.names
        cuts = cuts and WINDOW_START in own and PROVENANCE in own
        if cuts:
            read = [name for name in own if name in AUDIO_TYPES or name == WINDOW_START]
            keys = np.union1d(keys, _gathered(base, read, _stored_window_keys, runner))
        run.storage.write(url := run.staged_url("known-rows"), keys.tobytes())
        compared = [name for name in public_schema(base.index.schema).names if _is_compared(name, names)]
        return cls(url, run.storage, compared, base.index.audio.column if base.index.audio else None, cuts)

    def load(self) -> np.ndarray:
        return np.frombuffer(self.storage.read(self.url), np.int64)

    def with_known_recordings(self, table: pa.Table, known: np.ndarray) -> pa.Table:
        """Give rows their recording's id in the dataset, where that comes from format 1 and so goes by the URI."""
        if RECORDING_ID not in self.names:
            return table
        by_uri = recording_ids(table.drop_columns([RECORDING_ID]), self.audio_column)
        ids = np.where(_among(by_uri, known) & (by_uri != 0), by_uri, table[RECORDING_ID].fill_null(0).to_numpy())
        return table.set_column(table.column_names.index(RECORDING_ID), RECORDING_ID, pa.array(ids))

    def are_there(self, table: pa.Table, places: Sequence[Place], known: np.ndarray) -> np.ndarray:
        """Mark the rows that the dataset has, of a table with its columns. None may bring a column that it lacks."""
        compared = table.select(self.names)
        there = _among(row_keys(compared, self.audio_column), known)
        if WINDOW_START in self.names:
            there |= _among(-row_keys(compared, self.audio_column, uncut=True), known)
        for name in (name for name in table.column_names if name not in self.names and not is_bookkeeping(name)):
            valued = table[name].is_valid().to_numpy() & there
            if valued.any() and not name.endswith(RANGE_COLUMNS):
                raise ConversionError(
                    f"{places[int(valued.argmax())]} is in the dataset already, but for the column {name!r}, whose "
                    "value would be lost; first add that column to the old rows with dataset.update(), "
                    "or append only the new rows"
                )
        if self.cuts:
            sources, spans = _window_keys(table)
            there |= _among(sources, known) & ~_among(spans, known)
        return there


def stored_keys(stored: Stored, names: Collection[str], runner: Runner) -> np.ndarray:
    """Give the sorted keys, present and former, of a dataset's rows, over those of its columns that are in `names`."""
    read = [name for name in stored.index.schema.names if _is_compared(name, names) or name == ROW_ID]
    audio_column = stored.index.audio.column if stored.index.audio else None
    return _gathered(stored, read, functools.partial(_keys, audio_column), runner)


def _is_compared(name: str, names: Collection[str]) -> bool:
    return name in names or name.endswith(tuple(AUDIO_TYPES))


def _among(keys: np.ndarray, known: np.ndarray) -> np.ndarray:
    return known[np.searchsorted(known, keys).clip(max=len(known) - 1)] == keys


def _keys(audio_column: str | None, table: pa.Table) -> np.ndarray:
    """Give the rows' keys and former keys. Those of windows go in negated too, as they may be of uncut rows."""
    keys = [row_keys(table, audio_column)]
    if ROW_ID in table.column_names:
        keys.append(former := table[ROW_ID].drop_null().to_numpy())
        keys += [-former] if WINDOW_START in table.column_names else []
    return np.concatenate(keys)


def _window_keys(table: pa.Table) -> tuple[np.ndarray, np.ndarray]:
    """Give two keys of each window's audio alone: of the recording or segment that it was cut from, and of itself."""
    bounds = []
    for text in table[PROVENANCE].to_pylist():
        seen = json.loads(text or "{}").get("seen", {})
        bounds.append(repr(sorted(value for name, value in seen.items() if name != WINDOW_START)))
    audio = table.select([name for name in table.column_names if name in AUDIO_TYPES])
    audio = audio.append_column("cut from", pa.array(bounds, pa.string()))
    return row_keys(audio, None, uncut=True), row_keys(audio, None)


def _stored_window_keys(table: pa.Table) -> np.ndarray:
    windows = table.filter(table[WINDOW_START].is_valid())
    return np.concatenate(_window_keys(windows)) if windows.num_rows else np.zeros(0, np.int64)


def _recordings(table: pa.Table) -> np.ndarray:
    return table[RECORDING_ID].drop_null().unique().to_numpy()


def _gathered(
    stored: Stored, names: Sequence[str], take: Callable[[pa.Table], np.ndarray], runner: Runner
) -> np.ndarray:
    """Take numbers from all of a dataset's rows, in tasks, and give them sorted."""
    size = sum(stored.index.column_bytes.get(name, 0) for name in names)
    step = max(1, stored.rows * _TASK_BYTES // max(1, size))
    runs = (run_of_rows(stored, start, min(stored.rows, start + step)) for start in range(0, stored.rows, step))
    found = runner.run([functools.partial(_from_run, *run, names, take) for run in runs])
    return np.sort(np.concatenate([np.zeros(0, np.int64), *found]))


def _from_run(
    stored: Stored, start: int, stop: int, names: Sequence[str], take: Callable[[pa.Table], np.ndarray]
) -> np.ndarray:
    return np.concatenate([take(table) for table in scan(stored, names, start, stop)])
