"""Applying to a sample the options that say what a source means: fields, transcripts, channels and paths."""

import dataclasses
from typing import Any

import pyarrow as pa

from petaudio.clips.audio_column import audio_like_columns, has_audio_names
from petaudio.clips.bounds import find_bounds
from petaudio.clips.channels import ChannelColumn
from petaudio.clips.finders import NamedClips
from petaudio.clips.locator import known_audio_key
from petaudio.clips.names import is_transcript_name, transcript_column
from petaudio.clips.provenance.record import name_in
from petaudio.dataset.columns import CHANNELS, has_stored_audio
from petaudio.errors import OptionError
from petaudio.sources.accounting.evidence import most_channels
from petaudio.sources.additions import Additions
from petaudio.sources.base import Chunk
from petaudio.sources.fields import InnerField, find_field, inner_fields
from petaudio.sources.meaning import Meaning
from petaudio.sources.path_pattern import PathPattern
from petaudio.sources.probing import SourceClips
from petaudio.sources.text.lists import is_sentence
from petaudio.transforms.audio_options import AudioOptions


def text_candidates(sample: pa.Table) -> tuple[str, ...]:
    """Name the columns and fields that may hold the transcripts, in rows that have none under a usual name."""
    if transcript_column(sample.column_names):
        return ()
    columns = {name: sample[name] for name in sample.column_names if not name.startswith(("audio_", "recording_"))}
    columns |= {field.dotted: field.values(sample) for field in inner_fields(sample)}
    return tuple(name for name, values in columns.items() if _may_be_transcripts(name, values))


def _may_be_transcripts(name: str, values: pa.ChunkedArray) -> bool:
    if name.startswith("column_"):  # Of a list with no header, where a transcript may be a number.
        return True
    if values.type == pa.list_(pa.string()):
        return is_transcript_name(name)
    if values.type != pa.string() or has_audio_names(values):
        return False
    texts = values.drop_null().to_pylist()
    return bool(texts) and (is_transcript_name(name) or 2 * sum(map(is_sentence, texts)) > len(texts))


def with_fields(
    audio: AudioOptions, meaning: Meaning, sample: pa.Table
) -> tuple[AudioOptions, Meaning, tuple[InnerField, ...]]:
    """Find the inner fields that are to become columns, and give the options with those columns' names."""
    fields = _fields_of_the_audio(sample) if audio.column is None else []
    from_paths = PathPattern.parse(meaning.path_pattern).names if meaning.path_pattern else []

    def column(option: str, name: Any) -> Any:
        if not name or name in from_paths or name in [field.name for field in fields]:
            return name
        if option in ("audio_column", "segments") and "." not in name:
            return name  # Its own check has more to say.
        field = find_field(option, name, sample)
        if not field:
            return name
        fields.append(field)
        return field.name

    segments = audio.segments
    if segments:
        roles = {role: column("segments", getattr(segments, role)) for role in ("start", "end", "duration")}
        segments = dataclasses.replace(segments, **roles)
    others = tuple(column("audio_column", name) for name in audio.others)
    audio = dataclasses.replace(audio, column=column("audio_column", audio.column), segments=segments, others=others)
    meaning = dataclasses.replace(
        meaning,
        text_column=column("text_column", meaning.text_column),
        channel_column=column("channel_column", meaning.channel_column),
    )
    return audio, meaning, tuple(dict.fromkeys(fields))


def _fields_of_the_audio(sample: pa.Table) -> list[InnerField]:
    """Where no column names the audio and one field does, give that field and the bounds that lie beside it."""
    names = sample.column_names
    if has_stored_audio(names) or known_audio_key(names) or audio_like_columns(sample):
        return []
    fields = inner_fields(sample)
    naming = [field for field in fields if has_audio_names(field.values(sample))]
    if len(naming) != 1:
        return []
    (path,) = naming
    beside = {
        each.steps[-1]: each for each in fields if (each.column, each.steps[:-1]) == (path.column, path.steps[:-1])
    }
    return [path, *(beside[name] for pair in find_bounds(beside)[0] for name in pair.columns)]


def path_pattern(meaning: Meaning, sample: Chunk, audio_column: str | None) -> PathPattern | None:
    """Parse the option, and check that it suits the sampled rows."""
    if not meaning.path_pattern:
        return None
    if not audio_column:
        raise OptionError("path_pattern is set, and no column is known to name audio; set audio_column")
    pattern = PathPattern.parse(meaning.path_pattern)
    names = sample.table.column_names
    taken = [name for name in pattern.names if name == audio_column or (name in names and not has_stored_audio(names))]
    if taken:
        raise OptionError(
            f"path_pattern names {taken[0]!r}, which is a column already; choose another name, or write *"
        )
    if sample.places and not Additions(path_pattern=pattern, path_column=audio_column).apply(sample).places:
        example = name_in(sample.table[audio_column][0].as_py())
        raise OptionError(f"path_pattern={pattern.text!r} matches the end of no sampled path, such as {example!r}")
    return pattern


def count_channels(clips: SourceClips, sample: Chunk, *, beside_source: bool) -> int:
    """Count the channels of the sampled recording that has the most."""
    if isinstance(clips, NamedClips):
        return most_channels(clips, sample, beside_source=beside_source)
    return max(filter(None, sample.table[CHANNELS].to_pylist()), default=1)


def channel_column(name: str, first: int | None, sample: pa.Table, count: int) -> ChannelColumn:
    """Settle how a column numbers the channels, of which the recordings have `count`."""
    if first is not None:
        return ChannelColumn(name, first)
    return ChannelColumn.counted(name, sample[name].to_pylist(), count)
