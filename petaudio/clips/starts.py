"""Refusing rows whose columns do not show where their audio starts in its recording."""

from petaudio.clips import nemo
from petaudio.clips.audio_column import holds_audio
from petaudio.clips.locator import known_audio_key
from petaudio.dataset.columns import (
    ENCODED,
    PROVENANCE,
    START_FRAME,
    TAR,
    WINDOW_START,
    has_stored_audio,
    start_columns,
)
from petaudio.dataset.index import Index
from petaudio.dataset.stored import Stored
from petaudio.errors import DatasetError


def require_known_starts(stored: Stored) -> None:
    """Refuse rows for which `start_seconds` would be wrong, such as some segments that format 1 has embedded."""
    index = stored.index
    names = index.schema.names
    used = start_columns(names)
    is_linked = has_stored_audio(names) and ENCODED not in names and TAR not in names
    if is_linked or {PROVENANCE, START_FRAME, WINDOW_START}.intersection(used):
        return
    assumed = (nemo.OFFSET, "seconds") if nemo.OFFSET in used else None
    if _cut_from(index) != assumed:
        raise DatasetError(
            f"the rows of {stored.location} do not record where their audio starts in its recording, so times in "
            "seconds cannot follow it; give them to petaudio.convert, which records that, and load the result"
        )


def _cut_from(index: Index) -> tuple[str, str] | None:
    """Give the column at which rows with no provenance are cut, and its unit. None if they are whole files."""
    source = index.source
    if source:
        bounds = source.get("segments")
        return (bounds.get("start"), bounds.get("unit")) if bounds and not source.get("cut_already") else None
    names = index.schema.names
    is_held = any(holds_audio(field) for field in index.schema)
    if nemo.OFFSET in names and nemo.has_segments(names, known_audio_key(names)) and not is_held:
        return nemo.OFFSET, "seconds"
    return None
