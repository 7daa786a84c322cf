"""Which recording each row's audio comes from. The ids are stored and decide splits, so their arithmetic is fixed."""

from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from petaudio.audio.checksum import MASK, recording_id
from petaudio.base.row_hashes import row_hashes
from petaudio.dataset.columns import ENCODED, OFFSET_BYTES, RECORDING_ID, TAR, URI, WINDOW_START

UNKNOWN = 0
_TAR_NAME = r"\.tar$"
# NeMo calls a further segment of the member `a.wav` `a-sub1.wav`.
_FURTHER_SEGMENT = r"-sub\d+(\.\w+)?$"


def recording_columns(names: Collection[str], audio_column: str | None) -> list[str]:
    """Name the small columns that `recording_ids` reads, of those that a table has."""
    wanted = (RECORDING_ID, URI, OFFSET_BYTES, TAR, WINDOW_START, audio_column)
    return [name for name in dict.fromkeys(wanted) if name is not None and name in names]


def recording_ids(table: pa.Table, audio_column: str | None) -> np.ndarray:
    """Give each row's `audio_recording_id`, as int64. `audio_column` is the user's own column for the audio.

    A row of format 1 has none, and is known by its `audio_uri`, and in a tar shard by its member too. Bytes that came
    with no name are known by their content, if the table has `audio_encoded` and they are no window. Any other row
    is UNKNOWN.
    """
    ids = np.zeros(table.num_rows, np.int64)
    if RECORDING_ID in table.column_names:
        ids[:] = np.nan_to_num(table[RECORDING_ID].fill_null(UNKNOWN).to_numpy())
    missing = ids == UNKNOWN
    if URI in table.column_names and missing.any():
        ids[missing] = _derived_ids(table if missing.all() else table.filter(missing), audio_column)
    return ids


def ids_of_names(names: pa.ChunkedArray) -> np.ndarray:
    """Give an id for each name of a recording, and UNKNOWN for a null."""
    encoded = names.combine_chunks().dictionary_encode()
    known = np.append(_as_ids(row_hashes(pa.table({URI: encoded.dictionary}))), UNKNOWN)
    return known[encoded.indices.fill_null(len(encoded.dictionary)).to_numpy()]


def ids_of_contents(contents: pa.ChunkedArray) -> np.ndarray:
    """Give the id that a conversion would give each recording's bytes, and UNKNOWN for a null."""
    ids = np.zeros(len(contents), np.int64)
    for row, content in enumerate(contents):
        if content.is_valid:
            ids[row] = _id_of_content(memoryview(content.as_buffer()))
    return ids


def _id_of_content(content: memoryview) -> int:
    return recording_id(lambda offset, size: content[offset : offset + size], len(content))


def _derived_ids(table: pa.Table, audio_column: str | None) -> np.ndarray:
    uris = table[URI].cast(pa.string())
    ids = ids_of_names(uris)
    in_shard = pc.match_substring_regex(uris, _TAR_NAME, ignore_case=True).fill_null(False).to_numpy()
    if in_shard.any():
        members = _members(table.filter(in_shard), audio_column)
        ids[in_shard] = _as_ids(row_hashes(members.append_column("shard", pa.array(ids[in_shard]))))
    # Bytes that came with no name have their column's name for a URI.
    unnamed = pc.equal(uris, audio_column or "").fill_null(False).to_numpy()
    ids[unnamed] = UNKNOWN
    if unnamed.any() and ENCODED in table.column_names and WINDOW_START not in table.column_names:
        ids[unnamed] = ids_of_contents(table[ENCODED].filter(unnamed))
    return ids


def _members(table: pa.Table, audio_column: str | None) -> pa.Table:
    """Tell the members of a shard apart: by their names, which embedding keeps, or else by where they start."""
    names = table.column_names
    if audio_column in names and audio_column != URI and not pa.types.is_nested(table[audio_column].type):
        member = pc.replace_substring_regex(table[audio_column].cast(pa.string()), _FURTHER_SEGMENT, r"\1")
        return pa.table({"member": member})
    if OFFSET_BYTES in names and TAR not in names:
        return pa.table({"offset": table[OFFSET_BYTES].cast(pa.int64())})
    return pa.table({"member": pa.nulls(table.num_rows, pa.string())})


def _as_ids(hashes: np.ndarray) -> np.ndarray:
    return np.maximum(hashes & np.uint64(MASK), np.uint64(1)).astype(np.int64)
