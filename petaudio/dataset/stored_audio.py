"""Following rows' pointers into a dataset's tar files, for those who want the clips' bytes in a table."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from petaudio.audio.checksum import checksum
from petaudio.base.units import KIB
from petaudio.dataset.columns import CHECKSUM, POINTER_COLUMNS
from petaudio.errors import DatasetError, MissingFileError
from petaudio.storage import urls
from petaudio.storage.files import Storage
from petaudio.storage.ranges import ByteRange, read_ranges

_LARGE_CLIP_BYTES = 64 * KIB


def with_tars_in(table: pa.Table, column: str, folder: str) -> pa.Table:
    """Make a column of tar files name those of the same names in `folder`; the bare names, if that is empty."""
    encoded = table[column].combine_chunks().dictionary_encode()
    before = encoded.dictionary.to_pylist()
    if (after := [urls.join(folder, urls.name(url)) for url in before]) == before:
        return table
    moved = pa.array(after, pa.string()).take(encoded.indices)
    return table.set_column(table.column_names.index(column), column, moved)


def read_clips(table: pa.Table, prefix: str, storage: Storage, where: Callable[[int], str]) -> pa.ChunkedArray:
    """Read and check the clips that one audio column points to. `where(row)` names a row of the table in an error."""
    clips = clip_ranges(table, prefix)
    with explaining_missing():
        found = iter(read_ranges(storage, [clip for clip in clips if clip]))
    contents = [next(found) if clip else None for clip in clips]
    require_intact(table, prefix, contents, where)
    return clip_column(contents)


def clip_ranges(table: pa.Table, prefix: str) -> list[ByteRange | None]:
    """Give where each row's clip of one audio column lies, or None where it is in no tar file."""
    pointers = zip(*(table[prefix + name].to_pylist() for name in POINTER_COLUMNS), strict=True)
    return [None if tar is None else ByteRange(tar, offset, size) for tar, offset, size in pointers]


@contextlib.contextmanager
def explaining_missing() -> Iterator[None]:
    try:
        yield
    except MissingFileError as error:
        raise DatasetError(
            f"a file of stored audio is missing ({error}). If the dataset was compacted or overwritten after it was "
            "opened, open it again; otherwise restore that file"
        ) from error


def require_intact(table: pa.Table, prefix: str, contents: Sequence[bytes | None], where: Callable[[int], str]) -> None:
    """Refuse bytes that were read for a row and are not those that were stored."""
    has_checksums = prefix + CHECKSUM in table.column_names
    checksums = table[prefix + CHECKSUM].to_pylist() if has_checksums else [None] * len(contents)
    for row, (clip, content, expected) in enumerate(zip(clip_ranges(table, prefix), contents, checksums, strict=True)):
        if clip is None or content is None:
            continue
        if len(content) != clip.size_bytes or (expected and checksum(content) != expected):
            raise DatasetError(
                f"the audio of {where(row)} is damaged: {clip.url} does not have, at byte "
                f"{clip.offset_bytes:,}, the clip that was stored; restore that file, or delete the row"
            )


def clip_column(contents: Sequence[bytes | None]) -> pa.ChunkedArray:
    """Make a column of clips. A large one is a chunk of its own, so that it is not copied."""
    chunks = []
    for is_large, run in itertools.groupby(contents, lambda content: len(content or b"") >= _LARGE_CLIP_BYTES):
        if is_large:
            chunks += [_one_value(content or b"") for content in run]
        else:
            chunks += pa.chunked_array([list(run)], pa.binary()).chunks
    return pa.chunked_array(chunks, pa.binary())


def _one_value(content: bytes) -> pa.Array:
    offsets = np.array([0, len(content)], np.int32)
    return pa.Array.from_buffers(pa.binary(), 1, [None, pa.py_buffer(offsets), pa.py_buffer(content)])
