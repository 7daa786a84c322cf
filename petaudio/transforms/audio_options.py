"""Where a spec's audio is, from the caller's options, the spec itself and the data."""

from dataclasses import dataclass
from typing import Any, Literal

import pyarrow as pa

from petaudio.dataset.columns import URI
from petaudio.dataset.dataset import Stored
from petaudio.dataset.reader import RowReader
from petaudio.errors import OptionError
from petaudio.sources.locator import known_audio_key
from petaudio.sources.preparation import infer_audio_column
from petaudio.storage import urls
from petaudio.transforms.factory import audio_loader, require_spec
from petaudio.transforms.transform import Inputs

_INFERENCE_ROWS = 16


@dataclass(frozen=True)
class AudioOptions:
    """`column` is None to infer it, and False for no audio."""

    root: str | None
    column: str | Literal[False] | None

    @classmethod
    def of(cls, root: urls.PathLike | None, column: str | Literal[False] | None) -> "AudioOptions":
        if not (isinstance(column, str) or column is None or column is False):
            raise OptionError(f"audio_column={column!r} must be the name of a column, or False for no audio")
        return cls(None if root is None else urls.normalize(root), column)

    def choose_column(self, spec: Any, sample: pa.Table) -> str | None:
        loader = audio_loader(spec)
        if self.column is False and loader:
            raise OptionError(
                "audio_column=False says that there is no audio, and the transform loads some; drop either"
            )
        if self.column is not None:
            return self.column or None
        return infer_audio_column(sample, loader.column if loader else None)

    def inputs(self, spec: Any, stored: Stored, default_root: str | None = None) -> Inputs:
        """For loading a dataset, which knows its audio already unless it is plain Parquet."""
        require_spec(spec)
        schema, audio = stored.index.schema, stored.index.audio
        column, root = audio.column if audio else None, self.root
        if audio_loader(spec) and (self.column is not None or (column is None and (root or URI not in schema.names))):
            texts = [field.name for field in schema if str(field.type) in ("string", "large_string")]
            sample = schema.empty_table()
            if self.column is None and texts and not known_audio_key(schema.names):
                reader = RowReader(stored, texts)
                sample = reader.read(0, min(_INFERENCE_ROWS, stored.rows))
                reader.close()
            column = self.choose_column(spec, sample)
            if audio and column != audio.column:  # `audio_uri` is another column's audio.
                root = root or default_root or stored.url
        return Inputs(schema.names, column, root, default_root or stored.url, stored.storage)
