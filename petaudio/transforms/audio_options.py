"""Where a spec's audio is, from the caller's options, the spec itself and the data."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import pyarrow as pa

from petaudio.base.checks import options_of
from petaudio.clips import nemo
from petaudio.clips.audio_column import holds_audio, infer_audio_column
from petaudio.clips.bounds import Bounds
from petaudio.clips.locator import known_audio_key
from petaudio.clips.shards import normalize_root
from petaudio.dataset.columns import ENCODED, URI, has_stored_audio, other_audio_columns
from petaudio.dataset.parquet.reader import RowReader
from petaudio.dataset.stored import Stored
from petaudio.errors import OptionError
from petaudio.storage import urls
from petaudio.storage.path_map import PathMap, parse_path_map
from petaudio.transforms.schema import Inputs, list_columns
from petaudio.transforms.spec import audio_loader, hidden_columns, other_loaded_columns, require_spec

_INFERENCE_ROWS = 16


@dataclass(frozen=True)
class AudioOptions:
    """The caller's options on where audio is. `column` is None to infer it, and False for no audio.

    A `likely_column` is taken without inference where the rows have it. `segments` is likewise None or False.
    `others` are further audio columns.
    """

    root: str | None
    column: str | Literal[False] | None
    path_map: PathMap = ()
    likely_column: str | None = None
    segments: Bounds | Literal[False] | None = None
    others: tuple[str, ...] = ()

    @classmethod
    def of(cls, root: Any, column: Any, path_map: Any = None, segments: Any = None) -> "AudioOptions":
        column, *others = column if isinstance(column, list | tuple) and column else [column]
        if not all(isinstance(each, str) for each in [column, *others]) and (
            others or not (column is None or column is False)
        ):
            raise OptionError(
                f"audio_column={column!r} must be the name of a column, a list of them, or False for no audio"
            )
        if len({column, *others}) <= len(others):
            raise OptionError("audio_column names a column twice; give each once")
        bounds: Bounds | Literal[False] | None = (
            False if segments is False else options_of("segments", segments, Bounds)
        )
        return cls(
            None if root is None else normalize_root(root),
            column,
            parse_path_map(path_map),
            None,
            bounds,
            tuple(others),
        )

    def choose_column(self, spec: Any, sample: pa.Table, hinted: str | None = None) -> str | None:
        loader = audio_loader(spec)
        if self.column is False and loader:
            raise OptionError(
                "audio_column=False says that there is no audio, and the transform loads some; drop either"
            )
        if self.column is not None:
            return self.column or None
        if self.likely_column in sample.column_names:
            return self.likely_column
        sample = sample.drop_columns(
            [name for name in self.others_among(spec, sample.column_names) if name in sample.column_names]
        )
        return infer_audio_column(sample, loader.column if loader else None, hinted)

    def others_among(self, spec: Any, names: Sequence[str]) -> list[str]:
        """Name the further audio columns: those given, or else those of a dataset and those that the spec loads."""
        return list(self.others or dict.fromkeys([*other_audio_columns(names), *other_loaded_columns(spec)]))

    def inputs(self, spec: Any, stored: Stored, default_root: str | None = None) -> Inputs:
        """Describe the columns and audio of a dataset to load.

        It knows its audio already unless it is plain Parquet.
        """
        require_spec(spec)
        schema, audio = stored.index.schema, stored.index.audio
        column, root = audio.column if audio else None, self.root
        converted = has_stored_audio(schema.names)
        if audio_loader(spec) and (self.column is not None or (column is None and (root or not converted))):
            texts = [field.name for field in schema if str(field.type) in ("string", "large_string")]
            sample = schema.empty_table()
            if (
                self.column is None
                and texts
                and known_audio_key(schema.names) not in nemo.AUDIO_KEYS
                and not any(map(holds_audio, schema))
            ):
                with RowReader(stored, texts) as reader:
                    sample = reader.read(0, min(_INFERENCE_ROWS, stored.rows))
            column = self.choose_column(spec, sample)
            if audio and column != audio.column:  # `audio_uri` is another column's audio.
                if f"source_{column}" == audio.column:
                    column = audio.column
                else:
                    root = root or default_root or stored.url
        return Inputs(
            schema.names,
            column,
            root,
            default_root or stored.url,
            stored.storage,
            self.path_map,
            moved(stored),
            None,
            list_columns(schema),
            hidden_columns(spec, schema.names),
        )


def moved(stored: Stored) -> tuple[str, str] | None:
    """Give the folder that the dataset was written to and the one that it is in, if they differ."""
    then = stored.index.written_to
    return (then, stored.url) if then and then != stored.url else None


def has_remote_audio(spec: Any, stored: Stored, inputs: Inputs) -> bool:
    """Whether the spec's steps will wait on the network for audio files, going by the options and by two rows."""
    loader = audio_loader(spec)
    if not loader or ENCODED in inputs.readable or not stored.rows:
        return False
    column = URI if URI in inputs.names else loader.column or inputs.audio_column
    if (
        not column
        or column not in inputs.names
        or str(stored.index.schema.field(column).type) not in ("string", "large_string")
    ):
        return False
    places = [inputs.audio_root, loader.audio_root, *(new for _, new in inputs.path_map)]
    if inputs.moved or column != URI:
        places.append(inputs.default_root)
    with RowReader(stored, [column]) as reader:
        last = stored.rows - stored.index.parts[stored.find(stored.rows - 1)[0]].group_rows[-1]
        for row in sorted({0, min(last, stored.rows - 1)}):
            places += reader.read(row, row + 1)[column].to_pylist()
    return any(place and not urls.is_local(str(place)) for place in places)
