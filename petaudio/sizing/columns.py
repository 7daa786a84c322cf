"""Choosing, from a sample, which columns of a source have its audio, its segments' bounds and its texts."""

import contextlib
import dataclasses
import os
import posixpath
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from petaudio.base.checks import suggest
from petaudio.clips import nemo
from petaudio.clips.audio_column import PACKED_MEMBER, is_binary, is_bytes_struct, is_member, is_samples_struct
from petaudio.clips.edits import EditedClips
from petaudio.clips.finders import Clips, NamedClips, StoredClips
from petaudio.clips.locator import Locator
from petaudio.clips.moves import Relocator
from petaudio.clips.names import AUDIO_EXTENSIONS, FILE_COLUMNS, LABEL_COLUMNS, TRANSCRIPT_COLUMNS, is_audio_name
from petaudio.dataset.columns import (
    ENCODED,
    START_FRAME,
    TAR,
    URI,
    WINDOW_START,
    as_first,
    audio_prefix,
    has_stored_audio,
)
from petaudio.errors import AudioError, OptionError, PetaudioWarning
from petaudio.sources.additions import Additions, text_file_column
from petaudio.sources.base import Chunk, Source, spread
from petaudio.sources.records.source import RecordSource
from petaudio.sources.segments import with_segments
from petaudio.sources.splits import SPLIT
from petaudio.sources.tables.parquet import ParquetSource
from petaudio.storage import urls
from petaudio.storage.files import Storage
from petaudio.transforms.audio_options import AudioOptions, moved

_TRIED_ROWS = 8


@dataclass(frozen=True)
class Choice:
    """How each row's audio is found, whether it is `held` in the rows and so has to be embedded, and what rows gain.

    `others` find the audio of further columns, in rows that have those columns' names for the first one's.
    """

    clips: Clips | None
    held: bool = False
    additions: Additions = field(default_factory=Additions)
    others: dict[str, Clips] = field(default_factory=dict)

    @property
    def embeds(self) -> bool:
        """Whether audio has to be embedded: it is in the rows, or in tar files that their dataset may delete."""
        return self.held or any(TAR in clips.columns for clips in (self.clips, *self.others.values()) if clips)

    def understood(self, source: Source, names: Sequence[str], audio: AudioOptions) -> dict[str, Any]:
        """Make the record of what was inferred, for rows that have these `names` after their additions."""
        named = self.clips.named if isinstance(self.clips, EditedClips) else self.clips
        record: dict[str, Any] = {
            "format": source.hints.format,
            "audio_column": self.clips and self.clips.column,
            "text_column": next((name for name in TRANSCRIPT_COLUMNS if name in names), None),
            "label_column": next((name for name in LABEL_COLUMNS if name in names), None),
        }
        if isinstance(named, NamedClips) and named.bounds:
            record |= {"segments": named.bounds.to_dict(), "cut_already": named.cut_already}
        elif isinstance(named, NamedClips) and named.by_offset and nemo.OFFSET in names:
            record["segments"] = {"start": nemo.OFFSET, "duration": nemo.DURATION, "unit": "seconds"}
        if self.others:
            record["other_audio_columns"] = list(self.others)
        if audio.segments is not None:
            record["segments_option"] = audio.segments and audio.segments.to_dict()
        if (splits := source.hints.splits) and (self.additions.splits or not splits.prefix):
            record["splits"] = list(splits.names)
        return record


def choose_columns(
    source: Source, spec: Any, audio: AudioOptions, sample: Chunk, storage: Storage, *, as_it_is: bool
) -> Choice:
    """Choose for a source. Rows that are to be stored `as_it_is` gain nothing, and are cut only by NeMo's keys."""
    hints, beside_source = source.hints, source.in_files and not audio.root
    root = audio.root or hints.tars or os.getcwd()
    locator = Locator(URI, root, storage, audio.path_map, () if audio.root else hints.roots)
    choice = _choose_clips(source, spec, audio, sample, locator, as_it_is=as_it_is)
    if audio.segments and not choice.clips:
        raise OptionError("segments is set, and no column is known to name audio; set audio_column")
    if as_it_is:
        return choice
    names = source.schema.names
    for name in audio.others_among(spec, names) if choice.clips else ():
        if name != choice.clips.column:  # type: ignore[union-attr]
            alone = Chunk(as_first(sample.table, audio_prefix(name)), sample.places)
            own = dataclasses.replace(audio, column=name, likely_column=None)
            other = _choose_clips(source, None, own, alone, locator, as_it_is=False, is_first=False)
            assert other.clips
            choice = dataclasses.replace(
                choice, held=choice.held or other.held, others=choice.others | {name: other.clips}
            )
    column = text_file_column(sample.table) if choice.clips and not has_stored_audio(names) else None
    in_folder = dataclasses.replace(locator, root=os.getcwd()) if locator.in_tars else locator
    text_files = dataclasses.replace(in_folder, column=column) if column else None
    additions = Additions(
        None if SPLIT in names else hints.splits,
        text_files,
        bool(column and (beside_source or (source.in_files and locator.in_tars))),
    )
    return dataclasses.replace(choice, additions=additions)


def _choose_clips(
    source: Source,
    spec: Any,
    audio: AudioOptions,
    sample: Chunk,
    locator: Locator,
    *,
    as_it_is: bool,
    is_first: bool = True,
) -> Choice:
    names, beside_source = sample.table.column_names, source.in_files and not audio.root
    hinted = source.hints.audio_column if is_first else None
    converted = has_stored_audio(names) and audio.column is not False
    column = (
        hinted if converted and audio.column is None and hinted else audio.choose_column(spec, sample.table, hinted)
    )
    if not column and not converted and audio.column is None:
        column = _column_of_bare_names(sample, locator, beside_source=beside_source)
    if column and column not in names:
        raise OptionError(f"audio_column={column!r} is not a column; {suggest(column, names)}")
    locator = dataclasses.replace(locator, column=column or URI)

    def named_clips(*, settle: bool) -> tuple[NamedClips, bool]:
        kind, values = source.schema.field(locator.column).type, sample.table[locator.column]
        held = kind == PACKED_MEMBER or is_binary(kind) or is_samples_struct(kind)
        if is_bytes_struct(kind):
            held = values.flatten()[kind.get_field_index("bytes")].null_count < len(values)
        clips = NamedClips.of(names, locator, members=is_member(kind), held=held)
        told = source.hints.bounds if audio.segments is None else audio.segments
        if settle or told is not None:
            clips = with_segments(clips, sample, told, beside_source=beside_source, held=held or is_member(kind))
        return clips, held

    if converted and (audio.column is None or hinted in (None, column) or column == URI):
        folders = moved(source.stored) if isinstance(source, ParquetSource) else None
        relocator = Relocator(locator if audio.root else None, audio.path_map, folders, locator.storage)
        stored = StoredClips.of(names, column, relocator)
        if column not in (None, URI) and (audio.segments or not getattr(source, "is_converted", False)):
            # Rows that were stored whole stay so, whatever their columns look like.
            named, held = named_clips(
                settle=START_FRAME in names and WINDOW_START not in names and ENCODED not in names
            )
            return Choice(EditedClips.joining(stored, named, windowed=WINDOW_START in names), held or ENCODED in names)
        return Choice(stored, ENCODED in names)
    if not column:
        return Choice(None)
    if isinstance(source, RecordSource):
        source.require_one_table(column)
    return Choice(*named_clips(settle=not as_it_is))


def _column_of_bare_names(sample: Chunk, locator: Locator, *, beside_source: bool) -> str | None:
    """Find a column of names with no extension, by looking for its files. Warn if rows only seem to name audio."""
    rows = spread(sample.table.num_rows, _TRIED_ROWS)
    records, suspect = sample.table.take(rows).to_pylist() if rows else [], None
    for name in sample.table.column_names:
        values, found = [record[name] for record in records], 0
        if name.lower() in FILE_COLUMNS and all(isinstance(value, str) and value for value in values):
            for value, row in zip(values, rows, strict=True):
                with contextlib.suppress(AudioError):
                    folder = urls.parent(sample.places[row].source) if beside_source else None
                    found += urls.is_local(value) and is_audio_name(locator.find(value, folder).url)
            if 2 * found > len(rows):
                return name
            suspect = suspect or (name if rows and not any(posixpath.splitext(value)[1] for value in values) else None)
        texts = [str(value).lower()[:4096] for value in values if not isinstance(value, bytes)]
        if any(
            extension + mark in f"{text} " for text in texts for extension in AUDIO_EXTENSIONS for mark in " '\",;:|\t"
        ):
            suspect = suspect or name
    if suspect:
        message = (
            f"the column {suspect!r} seems to name audio, such as {records[0][suspect]!r:.80}, and the rows are "
            "read with none; set audio_column and audio_root, or pass audio_column=False. "
            "If a list's columns were not told apart, give petaudio.convert its column_names"
        )
        warnings.warn(message, PetaudioWarning, stacklevel=6)
    return None
