"""The columns that a conversion adds for audio, and how a row is named in messages."""

import json
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from petaudio.storage.credentials import redact

URI = "audio_uri"
SAMPLE_RATE = "audio_rate_hz"
CHANNELS = "audio_channels"
FRAMES = "audio_frames"
START_FRAME = "audio_start_frame"
OFFSET_BYTES = "audio_offset_bytes"
SIZE_BYTES = "audio_size_bytes"
ENCODED = "audio_encoded"
TAR = "audio_tar"
CHECKSUM = "audio_checksum"
HEAD_CHECKSUM = "audio_head_checksum"
RECORDING_ID = "audio_recording_id"
PROVENANCE = "audio_provenance"
ROW_ID = "petaudio_row_id"
WINDOW_START = "window_start_seconds"
ROW_INDEX = "row_index"
# In a result of `petaudio.apply`, this tells which row had that number. No dataset stores it.
ROW_KEY = "petaudio_row_key"
# The source's columns by which rows are cut even if no conversion has seen them.
_OFFSET = "offset"
_DURATION = "duration"

# A dataset with audio has the first four, and those of the others that it needs.
AUDIO_TYPES = {
    URI: pa.string(),
    SAMPLE_RATE: pa.int32(),
    CHANNELS: pa.int32(),
    FRAMES: pa.int64(),
    START_FRAME: pa.int64(),
    OFFSET_BYTES: pa.int64(),
    SIZE_BYTES: pa.int64(),
    ENCODED: pa.binary(),
    TAR: pa.string(),
    CHECKSUM: pa.int64(),
    HEAD_CHECKSUM: pa.int64(),
    RECORDING_ID: pa.int64(),
    PROVENANCE: pa.string(),
}
# Where a clip lies in the dataset's own tar files.
POINTER_COLUMNS = (TAR, OFFSET_BYTES, SIZE_BYTES)
RANGE_COLUMNS = (START_FRAME, OFFSET_BYTES, SIZE_BYTES)
PROBED_COLUMNS = (URI, SAMPLE_RATE, CHANNELS, FRAMES)
LENGTH_SCHEMA = pa.schema((name, AUDIO_TYPES[name]) for name in (SAMPLE_RATE, CHANNELS, FRAMES))


def has_stored_audio(names: Collection[str]) -> bool:
    return all(name in names for name in PROBED_COLUMNS)


def is_bookkeeping(name: str) -> bool:
    """Whether petaudio keeps a column for its own use. Such a one is in a batch only if it is asked for by name."""
    return name.endswith((TAR, CHECKSUM, HEAD_CHECKSUM, RECORDING_ID, PROVENANCE, ROW_ID))


def pointer_prefixes(names: Collection[str]) -> list[str]:
    """Give the prefix of each audio column whose clips lie in the dataset's tar files. The first column's is empty."""
    return [prefix for prefix in audio_prefixes(names) if all(prefix + name in names for name in POINTER_COLUMNS)]


def audio_prefixes(names: Collection[str]) -> list[str]:
    return ["", *map(audio_prefix, other_audio_columns(names))] if has_stored_audio(names) else []


def public_schema(schema: pa.Schema) -> pa.Schema:
    """Give the columns that users see of those that files have: `audio_encoded` stands in place of a pointer."""
    prefixes = pointer_prefixes(schema.names)
    pointers = {prefix + name for prefix in prefixes for name in POINTER_COLUMNS}
    encoded = {prefix + TAR: prefix + ENCODED for prefix in prefixes if prefix + ENCODED not in schema.names}
    fields = []
    for field in schema:
        if field.name in encoded:
            fields.append(pa.field(encoded[field.name], AUDIO_TYPES[ENCODED]))
        elif field.name not in pointers:
            fields.append(field)
    return pa.schema(fields)


def file_schema(schema: pa.Schema) -> pa.Schema:
    """Give the columns that files have for prepared rows: a pointer and checksums stand in place of `audio_encoded`."""
    prefixes = {prefix + ENCODED: prefix for prefix in audio_prefixes(schema.names)}
    fields = []
    for field in schema:
        if (prefix := prefixes.get(field.name)) is None:
            fields.append(field)
            continue
        added = [name for name in (*POINTER_COLUMNS, CHECKSUM, HEAD_CHECKSUM) if prefix + name not in schema.names]
        fields += [pa.field(prefix + name, AUDIO_TYPES[name]) for name in added]
    return pa.schema(fields)


def audio_prefix(column: str) -> str:
    """Give what the stored columns of a further audio column have before the first one's names."""
    return f"{column}_"


def other_audio_columns(names: Collection[str]) -> list[str]:
    """Name a dataset's audio columns but the first. `source_` is the prefix of users' columns that had to give way."""
    own = [name for name in names if name != "source" and audio_prefix(name) + URI in names]
    return [name for name in own if all(audio_prefix(name) + each in names for each in PROBED_COLUMNS)]


def as_first(table: pa.Table, prefix: str) -> pa.Table:
    """Rename the stored columns that have a prefix, so that they take the place of the first audio column's."""
    names = {name: name for name in table.column_names if name not in AUDIO_TYPES}
    names |= {prefix + name: name for name in AUDIO_TYPES if prefix + name in table.column_names}
    return table.select(list(names)).rename_columns(list(names.values()))


def missing_column(field: pa.Field, rows: int, value: Any = None) -> pa.Array:
    """Make a column that some rows lack. With no segment or byte range, their audio is a whole file, which is 0."""
    if value is None and not (field.name.endswith(RANGE_COLUMNS) and pa.types.is_integer(field.type)):
        return pa.nulls(rows, field.type)
    return pa.repeat(pa.scalar(0 if value is None else value, field.type), rows)


def clip_seconds(table: pa.Table) -> np.ndarray:
    """Give the seconds of each row's clip; 0 where there is none."""
    if FRAMES not in table.column_names or SAMPLE_RATE not in table.column_names:
        return np.zeros(table.num_rows)
    return np.nan_to_num(table[FRAMES].to_numpy() / table[SAMPLE_RATE].to_numpy())


def start_columns(names: Collection[str]) -> list[str]:
    """Name the columns, of those that a dataset has, from which `start_seconds` tells where its rows start."""
    if not has_stored_audio(names):
        return _source_start(names)
    columns = [PROVENANCE] if PROVENANCE in names else []
    if START_FRAME in names:
        columns += [START_FRAME, SAMPLE_RATE]
    # The rows of format 1 have no provenance, and are the only ones with clips in the files.
    if ENCODED in names or (TAR in names and PROVENANCE not in names):
        columns += [WINDOW_START] if WINDOW_START in names else _source_start(names)
    return columns


def start_seconds(columns: Mapping[str, np.ndarray]) -> np.ndarray | float:
    """Give the second at which each row's audio starts in the recording that its source row named.

    `columns` has the values of the `start_columns` for those rows, and no others. If there are none, all start at 0.
    """
    if not columns:
        return 0.0
    starts = np.zeros(len(next(iter(columns.values()))))
    if START_FRAME in columns:
        starts = np.nan_to_num(np.asarray(columns[START_FRAME], float) / np.asarray(columns[SAMPLE_RATE], float))
    is_unknown = starts == 0
    for row, provenance in enumerate(columns.get(PROVENANCE, ())):
        if isinstance(provenance, str):
            is_unknown[row] = False
            if '"zero"' in provenance:  # An embedded clip is cut already, and this says where.
                starts[row] += json.loads(provenance).get("zero", 0.0)
    for name in (WINDOW_START, _OFFSET):
        if name in columns:
            values = np.asarray(columns[name], object)[is_unknown]
            starts[is_unknown] = np.nan_to_num([_seconds(value) for value in values])
    return starts


def _source_start(names: Collection[str]) -> list[str]:
    return [_OFFSET] if _OFFSET in names and _DURATION in names else []


def _seconds(value: Any) -> float:
    """Read a number, which may be text. A row that has anything else fails when its audio is read."""
    try:
        return float(value)
    except (TypeError, ValueError):
        return 0.0


def row_label(row: Mapping[str, Any]) -> str:
    """Give the value by which a person would know a row: its note name, its audio, or its first text."""
    for name in ("note_str", URI, *row):
        if isinstance(value := row.get(name), str):
            return f"{name}={redact(value)[:200]!r}"
    return ""
