"""Telling whether a converted row names or holds other audio than it was converted with."""

import contextlib
import posixpath
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from petaudio.audio.checksum import HEAD_BYTES, WHOLE_BYTES, checksum, head_checksum
from petaudio.audio.codecs.clip import Clip
from petaudio.clips.audio_column import rate_column
from petaudio.clips.finders import NamedClips
from petaudio.clips.names import tidy_name
from petaudio.clips.provenance.record import Provenance, hash_of, is_embedded, name_in
from petaudio.clips.shards import is_tar_name
from petaudio.dataset import columns as stored
from petaudio.errors import AudioError
from petaudio.storage import urls
from petaudio.storage.files import Storage


class Replacement(NamedTuple):
    """The `clip` that a row has in place of the stored one.

    If it `is_processed`, it was made from the row's own clip, and not from all of the recording.
    """

    clip: Clip
    same_recording: bool = True
    is_processed: bool = False


def find_replacement(
    named: NamedClips,
    row: Mapping[str, Any],
    folder: str | None,
    before: Provenance,
    clip: Clip,
    *,
    is_new_column: bool,
) -> Replacement | None:
    """Find the audio that takes the place of a row's stored `clip`, if any does."""
    value = row[named.column]
    if isinstance(value, np.ndarray):
        return Replacement(named.clip(_with_rate(row, named.column)), is_processed=True)
    if isinstance(value, bytes) or (isinstance(value, dict) and any(value.get(key) for key in ("bytes", "array"))):
        return Replacement(named.clip(row))
    if clip.encoded is not None and clip.checksum and checksum(clip.encoded) != clip.checksum:
        return Replacement(Clip(clip.url, encoded=clip.encoded), is_processed=True)
    name = name_in(value) if named.column != stored.URI else None
    if name is not None and (is_new_column or _is_edited(name, row, before)):
        found = _named(named, name, row, folder, before, clip)
        if found and not _is_stored(found, row, clip, is_new_column=is_new_column):
            return Replacement(found, same_recording=is_new_column)
    if not before.uri_hash or hash_of(row[stored.URI]) == before.uri_hash:
        return None
    if not is_embedded(row):
        return Replacement(clip._replace(checksum=0, head_checksum=0), same_recording=False)
    is_other = _is_other_file(row[stored.URI], before, named.locator.storage)
    return Replacement(Clip(row[stored.URI]), same_recording=False) if is_other else None


def _is_other_file(url: str, before: Provenance, storage: Storage) -> bool:
    """Whether an embedded row's edited `audio_uri` names another recording, and not its own in a new place, or none."""
    if is_tar_name(url) or not (entry := storage.entry(url)):
        return False
    if not before.file:
        return True
    _, _, head, whole = before.file
    if whole and entry.size_bytes <= WHOLE_BYTES:
        return checksum(storage.read(url)) != whole
    return head_checksum(storage.read_range(url, 0, HEAD_BYTES), entry.size_bytes) != head


def _with_rate(row: Mapping[str, Any], column: str) -> Mapping[str, Any]:
    """Give samples the rate of the row's clip, if they have none and are as many as its frames."""
    if row.get(rate_column(column)) is None and row[column].shape[-1] == row[stored.FRAMES]:
        return {**row, rate_column(column): row[stored.SAMPLE_RATE]}
    return row


def _is_edited(name: str, row: Mapping[str, Any], before: Provenance) -> bool:
    return hash_of(name) != before.name_hash and not _names(name, row[stored.URI])


def _is_stored(found: Clip, row: Mapping[str, Any], clip: Clip, *, is_new_column: bool) -> bool:
    """Whether a name has led to the audio that the row has anyway. Embedded audio may have been processed since."""
    if is_embedded(row):
        return not is_new_column and found == Clip(row[stored.URI])
    return (found.url, found.offset_bytes, found.size_bytes) == (clip.url, clip.offset_bytes, clip.size_bytes)


def _named(
    named: NamedClips, name: str, row: Mapping[str, Any], folder: str | None, before: Provenance, clip: Clip
) -> Clip | None:
    """Find the clip of a name: a member of the row's shard, or a file. None if the name is only a label."""
    url, embedded = row[stored.URI], is_embedded(row)
    # Without its hash, nothing tells whether an embedded member's name has changed, and its shard may be gone.
    in_shard = is_tar_name(url) and bool(before.name_hash) if embedded else bool(clip.size_bytes)
    if in_shard:
        with contextlib.suppress(AudioError):
            return named.locator.shards.find(name, [url if embedded else clip.url])
    try:
        return named.locator.find(name, folder)
    except AudioError as error:
        is_label = embedded and (not urls.is_absolute(url) or (".tar" in url and not before.name_hash))
        if _names(name, url) or (is_label and named.column == before.column):
            return None
        raise AudioError(
            f"{named.column} disagrees with {stored.URI}={url!r}, and {error}. "
            f"To keep the audio that was converted before, pass audio_column={stored.URI!r}"
        ) from error


def _names(name: str, url: str) -> bool:
    """Whether a name, which may lack its extension, is a URL or its end."""
    name = tidy_name(name)
    spellings = [each for form in (url, urls.decoded(url)) for each in (form, posixpath.splitext(form)[0])]
    if urls.is_absolute(name):
        return urls.resolve_dots(name.removeprefix("file://")) in spellings
    tail = "/" + posixpath.normpath(name).replace("../", "")
    return any(f"/{each}".endswith(tail) for each in spellings)
