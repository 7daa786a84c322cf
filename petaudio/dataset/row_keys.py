"""The key by which a row is known: a hash of its values and of its audio's identity, but not of where that audio lies.

Keys are stored in datasets, so their arithmetic never changes.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from petaudio.audio.checksum import MASK, checksum
from petaudio.base.arrow import binary_views
from petaudio.base.row_hashes import row_hashes
from petaudio.dataset import columns


def row_keys(table: pa.Table, audio_column: str | None) -> np.ndarray:
    """Give each row's key, as int64. The rows may hold their audio, point to it, or name it in `audio_column`."""
    values = dict(zip(table.column_names, table.columns, strict=True))
    values.pop(columns.ROW_ID, None)
    for prefix in columns.audio_prefixes(table.column_names):
        own = {name: values.pop(prefix + name) for name in columns.AUDIO_TYPES if prefix + name in values}
        values |= {prefix + name: column for name, column in _identity(own).items()}
        named = prefix.removesuffix("_") or audio_column
        if columns.RECORDING_ID in own and named in values and values[named].type == pa.string():
            values[named] = _file_names(values[named])
    if not values:
        return np.zeros(table.num_rows, np.int64)
    return (row_hashes(pa.table(values)) & np.uint64(MASK)).astype(np.int64)


def _identity(own: dict[str, pa.ChunkedArray]) -> dict[str, pa.ChunkedArray]:
    """Choose, of the columns that are stored for one audio column, what tells one clip from another."""
    identity = {name: own[name] for name in (columns.URI, columns.FRAMES, columns.RECORDING_ID) if name in own}
    if columns.RECORDING_ID in own:
        identity[columns.URI] = _file_names(own[columns.URI])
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
