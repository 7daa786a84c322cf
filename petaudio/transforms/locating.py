"""Telling the reading kernel where the clips of some stored rows are."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from petaudio.audio.kernels import clip_table
from petaudio.clips.finders import StoredClips
from petaudio.dataset import columns as stored
from petaudio.dataset.columns import CHANNELS, ENCODED, FRAMES, SAMPLE_RATE, TAR, URI

TABLE_COLUMNS = {
    SAMPLE_RATE: clip_table.RATE,
    CHANNELS: clip_table.CHANNELS,
    FRAMES: clip_table.FRAMES,
    stored.START_FRAME: clip_table.FIRST_FRAME,
    stored.OFFSET_BYTES: clip_table.OFFSET,
    stored.SIZE_BYTES: clip_table.SIZE,
}
CHECKSUM_COLUMNS = {stored.CHECKSUM: clip_table.CHECKSUM, stored.HEAD_CHECKSUM: clip_table.HEAD_CHECKSUM}


def locate(clips: StoredClips, columns: Mapping[str, Any], skipped: np.ndarray) -> tuple[list[bytes], np.ndarray]:
    """Make the paths and the table of clips for `read_clips`, which is to start after the `skipped` frames of each.

    A row that is given neither a path nor an address is left to `read_row`.
    """
    table = clip_table.make_table(len(skipped))
    for name, values in columns.items():
        if name in TABLE_COLUMNS:
            table[:, TABLE_COLUMNS[name]] = values
        elif name in CHECKSUM_COLUMNS:
            table[:, CHECKSUM_COLUMNS[name]] = _checksums(values)
    if holds_audio(columns):
        paths = _locate_held(columns, table)
    elif clips.relocator:
        paths = _paths([clips.url_if_any(row) for row in rows_of(columns, range(len(table)))])
    else:
        paths = _paths(columns[URI])
    if stored.START_FRAME in columns and not holds_audio(columns):
        table[:, clip_table.FRAMES] = clip_table.ANY_FRAMES
    table[:, clip_table.FIRST_FRAME] += skipped
    return paths, table


def holds_audio(names: Collection[str]) -> bool:
    """Whether a dataset with these columns has its clips itself, so that they cannot have moved."""
    return ENCODED in names or TAR in names


def are_integers(columns: Iterable[Any]) -> bool:
    return all(isinstance(column, np.ndarray) and column.dtype.kind == "i" for column in columns)


def _checksums(column: Any) -> np.ndarray:
    """Give 0 for each checksum that is null. The others are then floats, which hold them exactly."""
    return column if are_integers([column]) else np.nan_to_num(np.asarray(column, float))


def _paths(names: Iterable[Any]) -> list[bytes]:
    return [name.encode(errors="surrogateescape") if isinstance(name, str) else b"" for name in names]


def _locate_held(columns: Mapping[str, Any], table: np.ndarray) -> list[bytes]:
    """Point the table at the clips in memory, and return the paths of the tar files that have the others."""
    table[:, clip_table.FIRST_FRAME] = 0  # A segment was cut out before it was stored.
    if isinstance(columns.get(ENCODED), pa.ChunkedArray):
        addresses, sizes = _addresses(columns[ENCODED])
        held = sizes > 0
        table[held, clip_table.ADDRESS] = addresses[held]
        table[held, clip_table.SIZE] = sizes[held]
    elif ENCODED in columns:  # A function has read them, which made them Python's.
        return [b""] * len(table)
    return _paths(columns[TAR]) if TAR in columns else [b""] * len(table)


def rows_of(columns: Mapping[str, Any], rows: Iterable[int]) -> list[dict[str, Any]]:
    return [
        {name: each[row].as_py() if isinstance(each, pa.ChunkedArray) else each[row] for name, each in columns.items()}
        for row in rows
    ]


def _addresses(column: pa.ChunkedArray) -> tuple[np.ndarray, np.ndarray]:
    """Find where in memory each value of a binary column is, and its size."""
    starts = []
    sizes = []
    offset_type = np.int64 if column.type == pa.large_binary() else np.int32
    for chunk in filter(len, column.chunks):
        _, offsets, content = chunk.buffers()
        edges = np.frombuffer(offsets, offset_type, chunk.offset + len(chunk) + 1)[chunk.offset :].astype(np.int64)
        starts.append(edges[:-1] + (content.address if content else 0))
        sizes.append(edges[1:] - edges[:-1])
    return np.concatenate(starts), np.concatenate(sizes)
