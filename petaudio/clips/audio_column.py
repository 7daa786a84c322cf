"""Telling which column is the audio."""

import re
from collections.abc import Collection

import pyarrow as pa

from petaudio.base.arrow import LIST_TYPES
from petaudio.clips import nsynth
from petaudio.clips.locator import known_audio_key
from petaudio.clips.names import is_audio_name
from petaudio.dataset.columns import AUDIO_TYPES, has_stored_audio
from petaudio.errors import OptionError

AUDIO_COLUMN = "audio"
# The columns in which Spark's `binaryFile` format gives a file.
PATH_COLUMN, CONTENT_COLUMN = "path", "content"
_LOCATION = [("path", pa.string()), ("shard", pa.string()), ("offset_bytes", pa.int64()), ("size_bytes", pa.int64())]
MEMBER = pa.struct(_LOCATION)
# In a compressed shard, where no byte range can be read again.
PACKED_MEMBER = pa.struct([*_LOCATION, ("bytes", pa.binary())])
_SAMPLED_ROWS = 1024
_AUDIO_START = re.compile(rb"RIFF....WAVE|fLaC|OggS|ID3|\xff[\xf2\xf3\xfa\xfb]", re.DOTALL)


def is_member(kind: pa.DataType) -> bool:
    return kind in (MEMBER, PACKED_MEMBER)


def is_bytes_struct(kind: pa.DataType) -> bool:
    """Whether a type is the struct of `bytes` and `path` in which Hugging Face stores audio, and images too."""
    return pa.types.is_struct(kind) and sorted(member.name for member in kind) == ["bytes", "path"]


def is_samples_struct(kind: pa.DataType) -> bool:
    """Whether a type is the struct in which Hugging Face stores audio that is decoded."""
    return pa.types.is_struct(kind) and {"array", "sampling_rate"} <= {member.name for member in kind}


def is_samples(kind: pa.DataType) -> bool:
    """Whether a type is that of floats as [frames] or as [channels, frames]."""
    if kind.id not in LIST_TYPES:
        return False
    inner = kind.value_type
    return bool(pa.types.is_floating(inner.value_type if inner.id in LIST_TYPES else inner))


def is_waveform(field: pa.Field) -> bool:
    """Whether a column is the waveform as `LoadAudio` names it."""
    return field.name == AUDIO_COLUMN and is_samples(field.type)


def rate_column(column: str) -> str:
    """Name the column that has the rate of a column of samples, as `petaudio.apply` writes it."""
    return f"{column}_sample_rate"


def processed_column(schema: pa.Schema, names: Collection[str]) -> str | None:
    """Find among a schema's columns the one of samples that has its rate among `names`."""
    found = [field.name for field in schema if is_samples(field.type) and rate_column(field.name) in names]
    if len(found) > 1 and AUDIO_COLUMN not in found:
        raise OptionError(
            f"the columns {', '.join(found)} all hold samples; choose one with audio_column, or list several"
        )
    return AUDIO_COLUMN if AUDIO_COLUMN in found else next(iter(found), None)


def audio_like_columns(sample: pa.Table) -> list[str]:
    """Name the user's columns that hold audio or samples, or that name audio files."""
    names = sample.column_names
    return [
        field.name
        for field in sample.schema
        if not field.name.endswith(tuple(AUDIO_TYPES))
        and (
            holds_audio(field)
            or is_waveform(field)
            or (is_samples(field.type) and rate_column(field.name) in names)
            or has_audio_names(sample[field.name])
        )
    ]


def is_binary(kind: pa.DataType) -> bool:
    return str(kind) in ("binary", "large_binary")


def holds_audio(field: pa.Field) -> bool:
    return (
        is_member(field.type)
        or is_samples_struct(field.type)
        or (field.name == AUDIO_COLUMN and (is_bytes_struct(field.type) or is_binary(field.type)))
    )


def infer_audio_column(sample: pa.Table, named_by_spec: str | None, hinted: str | None = None) -> str | None:
    """Find the audio column: the spec's, one that holds audio, a format's audio key, or one of audio file names."""
    if named_by_spec in sample.column_names:
        return named_by_spec
    candidates = [field.name for field in sample.schema if holds_audio(field)]
    if not candidates and _has_file_contents(sample):
        return CONTENT_COLUMN
    key = hinted if hinted in sample.column_names else known_audio_key(sample.column_names)
    if not candidates and key and key != nsynth.AUDIO_COLUMN:
        return key
    if not candidates:
        ours = AUDIO_TYPES if has_stored_audio(sample.column_names) else ()
        candidates = [name for name in sample.column_names if name not in ours and has_audio_names(sample[name])]
        if key:  # A note's name only implies its file.
            candidates = [name for name in candidates if name != key and _share_rows(sample, name, key)]
            candidates = candidates if _are_paths_of(sample, candidates, key) else [key, *candidates]
    if len(candidates) > 1:
        raise OptionError(
            f"the columns {', '.join(candidates)} all name audio files; choose one with audio_column, or list several"
        )
    return str(candidates[0]) if candidates else None


def _share_rows(sample: pa.Table, first: str, second: str) -> bool:
    return not sample.num_rows or bool(sample.select([first, second]).drop_null().num_rows)


def _are_paths_of(sample: pa.Table, candidates: list[str], key: str) -> bool:
    """Whether one other column has the paths of the files that `key` has the names of."""
    if len(candidates) != 1:
        return False
    rows = sample.select([key, *candidates])[:_SAMPLED_ROWS].to_pylist()
    return 2 * sum(str(row[key]) in str(row[candidates[0]]) for row in rows) > len(rows)


def _has_file_contents(sample: pa.Table) -> bool:
    if not {PATH_COLUMN, CONTENT_COLUMN} <= set(sample.column_names) or not is_binary(sample[CONTENT_COLUMN].type):
        return False
    return has_audio_names(sample[PATH_COLUMN])


def has_audio_names(column: pa.ChunkedArray) -> bool:
    if is_bytes_struct(column.type):
        contents = column.flatten()[column.type.get_field_index("bytes")].drop_null()
        if len(contents) and _AUDIO_START.match(contents[0].as_py()):  # Audio that was made from arrays has no path.
            return True
        column = column.flatten()[column.type.get_field_index("path")]
    if str(column.type) not in ("string", "large_string"):
        return False
    values = [
        value.partition("?")[0] if "://" in value else value for value in column[:_SAMPLED_ROWS].to_pylist() if value
    ]
    return 2 * sum(map(is_audio_name, values)) > len(values)
