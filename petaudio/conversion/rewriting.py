"""Converting a dataset's own rows over it, which keeps its settings and must not erase a commit that came between."""

import dataclasses
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from petaudio.clips.recordings import AudioForm
from petaudio.conversion.appending import kept_form
from petaudio.dataset.columns import ENCODED, RECORDING_ID, URI, WINDOW_START, public_schema
from petaudio.dataset.dataset import BaseDataset
from petaudio.dataset.index import Index
from petaudio.dataset.stored import Stored
from petaudio.dataset.views.selection import scan
from petaudio.errors import ConversionError
from petaudio.sources.base import Source
from petaudio.sources.opening import is_spark_frame
from petaudio.sources.tables.parquet import ParquetSource
from petaudio.storage import urls

_SAMPLED_ROWS = 16


def is_own_source(source: Any, opened: Source, base: Stored) -> bool:
    """Whether the rows that are to replace a dataset come from it. If they come from an earlier version, refuse."""
    versions = [version for url, version in _origins(source) if urls.normalize(url) == base.url]
    if versions and base.index.version not in versions:
        raise ConversionError(
            f"these rows come from version {max(versions)} of {base.url}, which is at version {base.index.version}, so "
            "writing them over it would erase what was committed since. Open the dataset again and take its newest "
            "rows; to go back on purpose, use dataset.restore"
        )
    return bool(versions) or _has_rows_of(opened, base)


def rewritten_forms(
    index: Index, source_schema: pa.Schema, form: AudioForm, given: dict[str, Any]
) -> tuple[AudioForm, AudioForm]:
    """Give the form to put a dataset's own rows in, and the form to record for later appends. Windows are cut once."""
    if not (index.audio and {index.audio.column, URI, ENCODED} & set(source_schema.names)):
        return form, form
    recorded = kept_form(index, form.embed or ENCODED in public_schema(index.schema).names, given)
    if WINDOW_START in source_schema.names and given["windows"] is None:
        return dataclasses.replace(recorded, windows=None), recorded
    return recorded, recorded


def _origins(source: Any) -> list[tuple[str, int]]:
    """List the datasets and versions that a source says it comes from. `to_pandas` and `to_spark` leave such a note."""
    if isinstance(source, list | tuple):
        return [origin for each in source for origin in _origins(each)]
    notes: list[Any]
    if isinstance(source, BaseDataset):
        notes = [{"path": source.url, "version": source.version}]
    elif is_spark_frame(source):
        notes = [field.metadata.get("petaudio") for field in source.schema]
    else:
        notes = [getattr(source, "attrs", {}).get("petaudio")]
    return [(note["path"], note["version"]) for note in notes if isinstance(note, dict) and note.get("version")]


def _has_rows_of(opened: Source, base: Stored) -> bool:
    """Whether a source is the dataset's folder, or a table that has lost its note but has the dataset's recordings."""
    if isinstance(opened, ParquetSource) and opened.stored.url == base.url:
        return True
    if RECORDING_ID not in opened.schema.names or RECORDING_ID not in base.index.schema.names:
        return False
    sampled = [each for chunk in opened.sample(_SAMPLED_ROWS) for each in chunk.table[RECORDING_ID].to_pylist() if each]
    ids = pa.array(map(int, sampled), pa.int64())
    return any(pc.any(pc.is_in(table[RECORDING_ID], ids)).as_py() for table in scan(base, [RECORDING_ID]))
