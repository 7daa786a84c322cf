"""The key by which a row is known: a hash of its values and of which audio it has, but not of how that is stored.

Keys are stored in datasets, so their arithmetic never changes.
"""

import json

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from petaudio.audio.checksum import MASK, checksum
from petaudio.base.arrow import binary_views
from petaudio.base.row_hashes import row_hashes
from petaudio.dataset import columns

Columns = dict[str, pa.ChunkedArray]

# Seconds count in steps of this odd size, so that resampling hardly ever moves a round time into the next step.
_STEP_SECONDS = 0.0317


def row_keys(table: pa.Table, audio_column: str | None, *, uncut: bool = False) -> np.ndarray:
    """Give each row's key, as int64. The rows may hold their audio, point to it, or name it in `audio_column`.

    With `uncut`, a window gets the key of the row that it was cut from.
    """
    values = dict(zip(table.column_names, table.columns, strict=True))
    values.pop(columns.ROW_ID, None)
    if uncut:
        values.pop(columns.WINDOW_START, None)
        values = {name.removeprefix("recording_"): column for name, column in values.items()}
    for prefix in columns.audio_prefixes(table.column_names):
        own = {name: values.pop(prefix + name) for name in columns.AUDIO_TYPES if prefix + name in values}
        named = prefix.removesuffix("_") or audio_column
        if columns.RECORDING_ID in own and columns.PROVENANCE in own:
            identity = _identity(own, uncut=uncut)
            if named in values and values[named].type == pa.string():
                values[named] = _file_names(values[named])
        else:
            identity = _identity_in_format_1(own)
        values |= {prefix + name: column for name, column in identity.items()}
    if not values:
        return np.zeros(table.num_rows, np.int64)
    return (row_hashes(pa.table(values)) & np.uint64(MASK)).astype(np.int64)


def lasting_keys(table: pa.Table, audio_column: str | None) -> np.ndarray:
    """Give the key that each row had before any update changed it. The table has all of a dataset's columns."""
    if columns.ROW_ID not in table.column_names:
        return row_keys(table, audio_column)
    former = table[columns.ROW_ID].cast(pa.int64())
    keys = former.fill_null(0).to_numpy().copy()
    is_unchanged = former.is_null().to_numpy()
    if is_unchanged.any():
        keys[is_unchanged] = row_keys(table.filter(is_unchanged), audio_column)
    return keys


def _identity(own: Columns, *, uncut: bool) -> Columns:
    """Tell clips apart by their recordings, and by whatever was done to those that the user's columns do not show."""
    rates = own[columns.SAMPLE_RATE].to_numpy()
    lengths = own[columns.FRAMES].to_numpy() / rates
    starts = np.nan_to_num(own[columns.START_FRAME].to_numpy()) / rates if columns.START_FRAME in own else 0 * lengths
    done = []
    for text, start, length in zip(own[columns.PROVENANCE].to_pylist(), starts, lengths, strict=True):
        record = json.loads(text or "{}")
        channel = record.get("transcode", {}).get("channels")
        is_segment = bool(record.get("part")) and "bounds" in record
        steps = [record.get("processed"), channel if isinstance(channel, int) else None, is_segment]
        if (record.get("window") or (record.get("part") and "bounds" not in record)) and not uncut:
            steps += [(record.get("zero", 0.0) + start) // _STEP_SECONDS, length // _STEP_SECONDS]
        done.append(json.dumps(steps))
    return {
        columns.URI: _file_names(own[columns.URI]),
        columns.RECORDING_ID: own[columns.RECORDING_ID],
        columns.PROVENANCE: pa.chunked_array([done], pa.string()),
    }


def _identity_in_format_1(own: Columns) -> Columns:
    """Tell clips apart by where they came from, and by their bytes if those are stored."""
    identity = {name: own[name] for name in (columns.URI, columns.FRAMES)}
    if columns.ENCODED in own:
        clips = binary_views(own[columns.ENCODED])
        identity[columns.CHECKSUM] = pa.array([clip and checksum(clip) for clip in clips], pa.int64())
    elif columns.TAR in own:
        identity[columns.CHECKSUM] = own[columns.CHECKSUM]
    else:  # A column that is not there stands for 0.
        for name in own.keys() & {columns.START_FRAME, columns.OFFSET_BYTES}:
            identity[name] = pc.if_else(pc.equal(own[name], 0), None, own[name])
    return identity


def _file_names(paths: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.replace_substring_regex(paths, "^.*/", "")
