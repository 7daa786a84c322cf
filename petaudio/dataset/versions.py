"""Opening an earlier version of a dataset."""

import dataclasses

import pyarrow as pa

from petaudio.dataset.index import AudioSummary, Index
from petaudio.dataset.index_json import parse_index
from petaudio.dataset.stored import Stored, with_places
from petaudio.dataset.views.selection import survey_lengths
from petaudio.errors import DatasetError
from petaudio.storage import urls


def at_version(stored: Stored, version: int) -> Stored:
    """Give a dataset as it was at one of its versions."""
    index = stored.index
    if version == index.version:
        return stored
    if index.version is None:
        raise DatasetError(f"{stored.location} is plain Parquet, which has no versions; leave version out")
    files = dict(index.earlier)
    if version not in files:
        first = min([*files, index.version])
        held = f"the versions {first} to {index.version}" if files else f"only version {first}"
        why = "; overwrite=True or compact() removed those before" if 0 < version < first else ""
        raise DatasetError(f"{stored.url} has no version {version}: it has {held}{why}")
    then = _read_index(stored, files[version]) if files[version] else index
    then = dataclasses.replace(then, earlier=[each for each in index.earlier if each.version < version])
    past = with_places(Stored(stored.url, then, stored.storage), ())
    return past if then.version == version else _start_of(past, version)


def _read_index(stored: Stored, name: str) -> Index:
    url = urls.join(stored.url, name)
    if not (index := parse_index(stored.storage.read(url), url)):
        raise DatasetError(f"the index {url} is cut short; restore it, or open another version")
    return index


def _start_of(stored: Stored, version: int) -> Stored:
    """Give an earlier version in format 1, which is a start of the files and columns of a later one."""
    index = stored.index
    if not (start := next((each for each in index.starts if each.version == version), None)):
        raise DatasetError(f"the index of version {version} of {stored.url} is another's; restore the folder")
    past = dataclasses.replace(
        index,
        schema=pa.schema(list(index.schema)[: start.columns]),
        parts=index.parts[: start.parts],
        reject_parts=index.reject_parts[: start.reject_parts],
        column_bytes=start.column_bytes,
        counts=start.counts,
        largest_row=start.largest_row,
        version=version,
        audio=None,
    )
    if index.audio and past.rows:
        audio = AudioSummary.of(index.audio.column, *survey_lengths(Stored(stored.url, past, stored.storage)))
        past = dataclasses.replace(past, audio=audio)
    return Stored(stored.url, past, stored.storage)
