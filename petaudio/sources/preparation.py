"""What happens to a source's rows before they are stored or measured: required values, and audio."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from petaudio.audio.decode import probe
from petaudio.checks import suggest
from petaudio.dataset.columns import AUDIO_COLUMNS, AUDIO_FIELDS
from petaudio.errors import AudioError, OptionError, SourceError
from petaudio.sources.base import Chunk
from petaudio.sources.locator import AUDIO_EXTENSIONS, Locator, known_audio_key
from petaudio.storage import urls
from petaudio.storage.files import Storage


@dataclass(frozen=True)
class Preparation:
    """`required` are the columns that the transform cannot do without.

    With `beside_source`, a row's audio is looked for from the folder of the file that the row is in.
    """

    locator: Locator | None
    required: Sequence[str] = ()
    beside_source: bool = False

    def schema(self, source_schema: pa.Schema) -> pa.Schema:
        if not self.locator:
            return source_schema
        taken = [name for name in AUDIO_COLUMNS if name in source_schema.names]
        if taken and len(taken) < len(AUDIO_COLUMNS):  # All of them: rows of a petaudio dataset, probed afresh.
            raise SourceError(f"the source has a column {taken[0]!r}, a name that petaudio needs for audio; rename it")
        return pa.schema([*(field for field in source_schema if field.name not in taken), *AUDIO_FIELDS])

    def apply(self, chunk: Chunk) -> Chunk:
        for name in self.required:
            missing = np.flatnonzero(chunk.table[name].is_null(nan_is_null=True).to_numpy()).tolist()
            fault = ("missing value", f"{name} is missing, and the transform needs it; fill it in")
            chunk = chunk.without(dict.fromkeys(missing, fault))
        return self._with_audio(chunk, self.locator) if self.locator else chunk

    def _with_audio(self, chunk: Chunk, locator: Locator) -> Chunk:
        found, faults = [], {}
        for row, value in enumerate(chunk.table[locator.column].to_pylist()):
            kind = "missing audio"
            try:
                url = locator.find(value, urls.parent(chunk.places[row].source) if self.beside_source else None)
                kind = "undecodable audio"
                found.append((url, *probe(url, locator.storage)))
            except AudioError as error:
                faults[row] = (kind, str(error))
        chunk = chunk.without(faults)
        schema = self.schema(chunk.table.schema)
        columns = [chunk.table[name] for name in schema.names[: -len(AUDIO_FIELDS)]]
        columns += [pa.array([clip[at] for clip in found], field.type) for at, field in enumerate(AUDIO_FIELDS)]
        return Chunk(pa.Table.from_arrays(columns, schema=schema), chunk.places, chunk.rejects)


def infer_audio_column(sample: pa.Table, named_by_spec: str | None) -> str | None:
    """The column that the spec names, a known format's audio key, or one whose values have audio extensions."""
    for name in (named_by_spec, known_audio_key(sample.column_names)):
        if name in sample.column_names:
            return name
    candidates = []
    for field in sample.schema:
        if str(field.type) in ("string", "large_string") and field.name not in AUDIO_COLUMNS:
            values = [value for value in sample[field.name].to_pylist() if value]
            if 2 * sum(value.lower().endswith(AUDIO_EXTENSIONS) for value in values) > len(values):
                candidates.append(field.name)
    if len(candidates) > 1:
        raise OptionError(f"the columns {', '.join(candidates)} all name audio files; choose one with audio_column")
    return str(candidates[0]) if candidates else None


def make_locator(schema: pa.Schema, column: str, root: str | None, storage: Storage) -> Locator:
    if column not in schema.names:
        raise OptionError(f"audio_column={column!r} is not a column; {suggest(column, schema.names)}")
    return Locator(column, root or os.getcwd(), storage)
