"""Applying to a sample the options that say what a source means: fields, transcripts, channels and paths."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from petaudio.clips.audio_column import audio_like_columns, has_audio_names
from petaudio.clips.bounds import find_bounds
from petaudio.clips.channels import ChannelColumn
from petaudio.clips.finders import NamedClips
from petaudio.clips.locator import known_audio_key
from petaudio.clips.names import is_transcript_name, transcript_column
from petaudio.clips.provenance.record import name_in
from petaudio.dataset.columns import CHANNELS, WINDOW_START, has_stored_audio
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


@dataclass(frozen=True)
class Text:
    """The `column` of the transcripts. Where there is none, the `candidates` may hold them under another name."""

    column: str | None = None
    candidates: tuple[str, ...] = ()
    is_of_windows: bool = False

    @classmethod
    def of(cls, meaning: Meaning, sample: pa.Table, *, has_audio: bool) -> "Text":
        is_of_windows = WINDOW_START in sample.column_names
        if meaning.text_column is False:
            return cls()
        if meaning.text_column:
            if meaning.text_column not in sample.column_names:  # A column of text files has been read into `text`.
                return cls("text", (), is_of_windows)
            kind = sample[meaning.text_column].type
            if pa.string() not in (kind, getattr(kind, "value_type", None)):
                raise OptionError(f"text_column={meaning.text_column!r} holds {kind}; name a column of text")
            return cls(meaning.text_column, (), is_of_windows)
        column = transcript_column(sample.column_names)
        if column or not has_audio or is_of_windows:
            return cls(column, (), is_of_windows)
        columns = {name: sample[name] for name in sample.column_names if not name.startswith(("audio_", "recording_"))}
        columns |= {field.dotted: field.values(sample) for field in inner_fields(sample)}
        return cls(None, tuple(name for name, values in columns.items() if _may_be_transcripts(name, values)))

    def understood(self, names: Sequence[str]) -> dict[str, Any]:
        """Make the record for rows that are stored with these `names`. A recording's text is not its windows'."""
        if WINDOW_START in names and not self.is_of_windows:
            return {"text_column": None}
        record: dict[str, Any] = {"text_column": self.column if self.column in names else None}
        return record | {"text_candidates": list(self.candidates)} if self.candidates else record


def _may_be_transcripts(name: str, values: pa.ChunkedArray) -> bool:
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


def channel_column(
    meaning: Meaning, clips: SourceClips | None, sample: Chunk, *, beside_source: bool
) -> ChannelColumn | None:
    """Settle how the channels are numbered, if rows pick one."""
    name = meaning.channel_column
    if not name or not clips:
        return None
    if meaning.first_channel is not None:
        return ChannelColumn(name, meaning.first_channel)
    if isinstance(clips, NamedClips):
        count = most_channels(clips, sample, beside_source=beside_source)
    else:
        count = max(filter(None, sample.table[CHANNELS].to_pylist()), default=1)
    return ChannelColumn.counted(name, sample.table[name].to_pylist(), count)
