"""Finding stored audio for a frame that Petastorm, or another plain reader of Parquet, has read.

A row names its tar file where it was written, and a copied or moved dataset must read its own. Petastorm tells a
transform nothing of the file that a frame is from, so that is looked up in the worker that calls it.
"""

import inspect
from collections.abc import Collection
from typing import Any

import pyarrow as pa

from petaudio.dataset import folder
from petaudio.dataset.columns import AUDIO_TYPES, CHECKSUM, ENCODED, POINTER_COLUMNS, TAR, pointer_prefixes
from petaudio.dataset.stored_audio import clip_column, clip_ranges, read_clips, require_intact, with_tars_in
from petaudio.storage import urls
from petaudio.storage.files import Storage
from petaudio.storage.ranges import ByteRange

_WORKER_MODULE = "petastorm.arrow_reader_worker"


def stored_audio_columns(frame: Any, needed: Collection[str]) -> dict[str, pa.ChunkedArray]:
    """Make the `needed` columns that depend on the dataset's folder: its tar files' URLs, and the clips' bytes."""
    columns = {}
    home, filesystem = _being_read()
    for prefix in pointer_prefixes(frame.columns):
        if prefix + TAR not in needed and prefix + ENCODED not in needed:
            continue
        names = [name for name in (*POINTER_COLUMNS, CHECKSUM) if prefix + name in frame.columns]
        pointers = pa.table({name: pa.array(frame[prefix + name], AUDIO_TYPES[name]) for name in names})
        if home:
            pointers = with_tars_in(pointers, TAR, urls.join(home, folder.AUDIO))
        columns[prefix + TAR] = pointers[TAR]
        if filesystem:
            contents = [clip and _read(filesystem, clip) for clip in clip_ranges(pointers, "")]
            require_intact(pointers, "", contents, _where)
            columns[prefix + ENCODED] = clip_column(contents)
        elif prefix + ENCODED in needed:
            columns[prefix + ENCODED] = read_clips(pointers, "", Storage(), _where)
    return columns


def _being_read() -> tuple[str | None, Any]:
    """Find the dataset whose rows Petastorm is transforming in this thread, and unless it is local, its filesystem."""
    call = inspect.currentframe()
    while call:
        if call.f_globals.get("__name__") == _WORKER_MODULE and {"self", "piece"} <= call.f_locals.keys():
            home = folder.home_of(call.f_locals["piece"].path)
            filesystem = call.f_locals["self"]._filesystem
            is_local = type(filesystem).__name__ == "LocalFileSystem"
            return (urls.normalize(home), None) if is_local else (home, filesystem)
        call = call.f_back
    return None, None


def _read(filesystem: Any, clip: ByteRange) -> Any:
    if wrapped := getattr(filesystem, "fs", None):  # It is fsspec's, whose open files read megabytes ahead.
        return wrapped.cat_file(clip.url, start=clip.offset_bytes, end=clip.stop_bytes)
    with filesystem.open(clip.url, "rb") as file:
        file.seek(clip.offset_bytes)
        return file.read(clip.size_bytes)


def _where(row: int) -> str:
    return "a row of the frame"
