"""Following rows' pointers into a dataset's tar files, for those who want the clips' bytes in a table."""

from collections.abc import Callable

import pyarrow as pa

from petaudio.audio.checksum import checksum
from petaudio.dataset.columns import CHECKSUM, POINTER_COLUMNS
from petaudio.errors import DatasetError, MissingFileError
from petaudio.storage import urls
from petaudio.storage.files import Storage
from petaudio.storage.ranges import ByteRange, read_ranges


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
    pointers = zip(*(table[prefix + name].to_pylist() for name in POINTER_COLUMNS), strict=True)
    ranges = {row: ByteRange(*pointer) for row, pointer in enumerate(pointers) if pointer[0] is not None}
    try:
        clips = dict(zip(ranges, read_ranges(storage, list(ranges.values())), strict=True))
    except MissingFileError as error:
        raise DatasetError(
            f"a file of stored audio is missing ({error}). If the dataset was compacted or overwritten after it was "
            "opened, open it again; otherwise restore that file"
        ) from error
    checksums = table[prefix + CHECKSUM].to_pylist() if prefix + CHECKSUM in table.column_names else None
    for row, clip in clips.items():
        if len(clip) != ranges[row].size_bytes or (checksums and checksums[row] and checksum(clip) != checksums[row]):
            raise DatasetError(
                f"the audio of {where(row)} is damaged: {ranges[row].url} does not have, at byte "
                f"{ranges[row].offset_bytes:,}, the clip that was stored; restore that file, or delete the row"
            )
    column = pa.array([clips.get(row) for row in range(table.num_rows)], pa.binary())
    return column if isinstance(column, pa.ChunkedArray) else pa.chunked_array([column])
