"""Telling which of a dataset's columns decide its rows' audio."""

import pyarrow as pa

from petaudio.clips import nemo
from petaudio.clips.audio_column import holds_audio, is_waveform
from petaudio.clips.bounds import find_bounds
from petaudio.dataset.columns import URI, other_audio_columns
from petaudio.dataset.index import Index


def deciding_columns(index: Index, added: pa.Schema) -> set[str]:
    """Name the user's columns that a conversion found a dataset's audio by, or cut it by.

    Those among the `added` columns that a conversion would take for bounds or for the audio are named too.
    """
    if not index.audio:
        return set()
    names = [*index.schema.names, *added.names]
    column = index.audio.column
    deciding = {column, *other_audio_columns(names)}
    if column in nemo.AUDIO_KEYS:
        deciding |= {*nemo.AUDIO_KEYS, nemo.SHARD}
    if nemo.has_segments(names, column) and index.source.get("segments_option") is not False:
        deciding |= {nemo.OFFSET, nemo.DURATION}
    deciding.add(index.source.get("channel_column", column))
    bounds = index.source.get("segments", {})
    deciding |= {bounds.get(role) for role in ("start", "end", "duration")}
    for pair in find_bounds(names)[0]:
        if any(name in added.names for name in pair.columns):
            deciding.update(pair.columns)
    deciding |= {field.name for field in added if holds_audio(field) or is_waveform(field)}
    return deciding.intersection(names) - {URI}
