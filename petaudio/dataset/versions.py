"""A dataset's versions. An append adds files and columns at the end, so each earlier version is a start of the next."""

import dataclasses
from collections import Counter

import pyarrow as pa

from petaudio.dataset.histogram import merged
from petaudio.dataset.index import AudioSummary, Earlier, Index
from petaudio.dataset.stored import Stored
from petaudio.dataset.views.selection import length_bins, survey_lengths
from petaudio.errors import DatasetError


def at_version(stored: Stored, version: int) -> Stored:
    """Give a dataset as it was at one of its versions."""
    index = stored.index
    if version == index.version:
        return stored
    if index.version is None:
        raise DatasetError(f"{stored.location} is plain Parquet, which has no versions; leave version out")
    numbers = [each.version for each in index.earlier]
    if version not in numbers:
        first = min([*numbers, index.version])
        held = f"the versions {first} to {index.version}" if numbers else f"only version {first}"
        why = "; overwrite=True replaced those before" if 0 < version < first else ""
        raise DatasetError(f"{stored.url} has no version {version}: it has {held}{why}")
    then = index.earlier[at := numbers.index(version)]
    parts, reject_parts, length_parts = then.files
    past = dataclasses.replace(
        index,
        schema=pa.schema(list(index.schema)[: then.columns]),
        parts=index.parts[:parts],
        reject_parts=index.reject_parts[:reject_parts],
        length_parts=index.length_parts[:length_parts],
        column_bytes=then.column_bytes,
        counts=then.counts,
        largest_row=then.largest_row,
        delivery=then.delivery,
        version=version,
        earlier=index.earlier[:at],
        audio=None,
    )
    if index.audio and past.length_parts:
        audio = AudioSummary.of(index.audio.column, *survey_lengths(Stored(stored.url, past, stored.storage)))
        past = dataclasses.replace(past, audio=audio)
    return Stored(stored.url, past, stored.storage)


def appended(base: Stored, more: Index, schema: pa.Schema) -> Index:
    """Make the index of the version that has the rows of `more` after those of `base`, in a `schema` for both."""
    old, audio = base.index, more.audio
    assert old.version
    if old.audio and audio:
        bins = merged([*length_bins(base), *(each._replace(row=base.rows + each.row) for each in audio.bins or ())])
        audio = AudioSummary.of(old.audio.column, old.audio.seconds + audio.seconds, bins)
    files = len(old.parts), len(old.reject_parts), len(old.length_parts)
    before = Earlier(old.version, files, len(old.schema), old.column_bytes, old.counts, old.largest_row, old.delivery)
    return dataclasses.replace(
        more,
        schema=schema,
        parts=[*old.parts, *more.parts],
        reject_parts=[*old.reject_parts, *more.reject_parts],
        length_parts=[*old.length_parts, *more.length_parts],
        column_bytes=dict(Counter(old.column_bytes) + Counter(more.column_bytes)),
        counts=dict(Counter(old.counts) + Counter(more.counts)),
        largest_row=max(old.largest_row, (more.largest_row[0], base.rows + more.largest_row[1]))
        if more.largest_row[0]
        else old.largest_row,
        audio=audio,
        written_to=old.written_to,
        version=old.version + 1,
        earlier=[*old.earlier, before],
    )
