"""Choosing, from a sample, which columns of a source have its audio, its segments' bounds and its texts."""

import contextlib
import dataclasses
import functools
import os
import posixpath
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from petaudio.base.checks import suggest
from petaudio.clips.audio_column import (
    PACKED_MEMBER,
    audio_like_columns,
    is_binary,
    is_bytes_struct,
    is_member,
    is_samples,
    is_samples_struct,
    processed_column,
)
from petaudio.clips.bounds import Bounds
from petaudio.clips.finders import NamedClips, StoredClips
from petaudio.clips.locator import Locator
from petaudio.clips.moves import Relocator
from petaudio.clips.names import AUDIO_EXTENSIONS, FILE_COLUMNS, LABEL_COLUMNS, TRANSCRIPT_COLUMNS, is_audio_name
from petaudio.clips.provenance.edits import EditedClips
from petaudio.clips.provenance.record import NEMO_BOUNDS, Watched
from petaudio.dataset.columns import (
    ENCODED,
    PROVENANCE,
    TAR,
    URI,
    as_first,
    audio_prefix,
    has_stored_audio,
    other_audio_columns,
)
from petaudio.errors import AudioError, OptionError, PetaudioWarning
from petaudio.sources.additions import Additions, text_file_column
from petaudio.sources.base import Chunk, Source, spread
from petaudio.sources.probing import SourceClips
from petaudio.sources.records.source import RecordSource
from petaudio.sources.returning import bounds_of, edited_clips, returning_column
from petaudio.sources.segments import bound_pairs, columns_of, open_rows, with_segments
from petaudio.sources.splits import SPLIT
from petaudio.sources.tables.parquet import ParquetSource
from petaudio.storage import urls
from petaudio.storage.files import Storage
from petaudio.transforms.audio_options import AudioOptions, moved
from petaudio.transforms.binding import audio_loader

_TRIED_ROWS = 8


@dataclass(frozen=True)
class Choice:
    """How each row's audio is found, whether it is `held` in the rows and so has to be embedded, and what rows gain.

    Rows are cut by `bounds`, or were when they were first converted. `others` are the choices for further columns, in
    rows that have those columns' names for the first one's.
    """

    clips: SourceClips | None
    held: bool = False
    bounds: Bounds | None = None
    watched: Watched = field(default_factory=Watched)
    additions: Additions = field(default_factory=Additions)
    others: dict[str, "Choice"] = field(default_factory=dict)

    @property
    def embeds(self) -> bool:
        """Whether audio has to be embedded: it is in the rows, or in tar files that their dataset may delete."""
        is_stored = self.clips is not None and TAR in self.clips.columns
        return self.held or is_stored or any(other.embeds for other in self.others.values())

    def understood(self, source: Source, names: Sequence[str], audio: AudioOptions) -> dict[str, Any]:
        """Make the record of what was inferred, for rows that are stored with these `names`."""
        record: dict[str, Any] = {
            "format": source.hints.format,
            "audio_column": self.clips and self.clips.column,
            "text_column": next((name for name in TRANSCRIPT_COLUMNS if name in names), None),
            "label_column": next((name for name in LABEL_COLUMNS if name in names), None),
        }
        if self.bounds and self.bounds.start in names:
            record["segments"] = self.bounds.to_dict()
            named = self.clips.named if isinstance(self.clips, EditedClips) else self.clips
            if named and named.bounds:
                record["cut_already"] = named.cut_already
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
    names = sample.table.column_names
    first_prefix = audio_prefix(audio.column) if audio.column and audio.column in other_audio_columns(names) else ""
    sample = Additions(first_prefix=first_prefix).apply(sample)
    names = sample.table.column_names
    column = _audio_column(source, spec, audio, sample, locator, as_it_is=as_it_is)
    if not column:
        if audio.segments:
            raise OptionError("segments is set, and no column is known to name audio; set audio_column")
        return Choice(None, additions=Additions(None if as_it_is or SPLIT in names else hints.splits))
    choice = _choose_clips(source, audio, sample, dataclasses.replace(locator, column=column), as_it_is=as_it_is)
    if as_it_is:
        return choice
    # Audio in a dataset's tar files is always copied, since those may be deleted.
    stored = [name for name in other_audio_columns(names) if audio_prefix(name) + TAR in names]
    others = {}
    for name in dict.fromkeys([*audio.others_among(spec, names), *stored]):
        _require_column(name, names)
        if name != column:
            alone = Chunk(as_first(sample.table, audio_prefix(name)), sample.places)
            others[name] = _choose_clips(source, audio, alone, dataclasses.replace(locator, column=name))
    texts = None if has_stored_audio(names) else text_file_column(sample.table)
    in_folder = dataclasses.replace(locator, root=os.getcwd()) if locator.in_tars else locator
    additions = Additions(
        None if SPLIT in names else hints.splits,
        dataclasses.replace(in_folder, column=texts) if texts else None,
        bool(texts and (beside_source or (source.in_files and locator.in_tars))),
        first_prefix,
    )
    unused = tuple(name for name in audio_like_columns(sample.table) if name != column and name not in others)
    held = choice.held or any(other.held for other in others.values())
    watched = choice.watched._replace(unused=unused)
    return dataclasses.replace(choice, held=held, watched=watched, additions=additions, others=others)


def _audio_column(
    source: Source, spec: Any, audio: AudioOptions, sample: Chunk, locator: Locator, *, as_it_is: bool
) -> str | None:
    """Choose the first audio column. For converted rows that have no other, it is `audio_uri`."""
    table, hinted = sample.table, source.hints.audio_column
    names = table.column_names
    converted = has_stored_audio(names) and audio.column is not False
    loader = audio_loader(spec)
    column = None
    if audio.column is None and not as_it_is and not (loader and loader.column in names):
        others = audio.others_among(spec, names)
        if not converted:
            column = processed_column(table.drop_columns([name for name in others if name in names]).schema, names)
        elif PROVENANCE in names or not _is_unedited(source):
            column = returning_column(table, others, audio.likely_column)
    if not column:
        is_known = converted and audio.column is None and hinted
        column = hinted if is_known else audio.choose_column(spec, table, hinted)
    if not column and not converted and audio.column is None:
        column = _column_of_bare_names(sample, locator, beside_source=source.in_files and not audio.root)
    if column:
        _require_column(column, names)
    return URI if converted and column in (None, ENCODED) else column


def _require_column(column: str, names: Sequence[str]) -> None:
    if column not in names:
        raise OptionError(f"audio_column={column!r} is not a column; {suggest(column, names)}")


def _is_unedited(source: Source) -> bool:
    return isinstance(source, ParquetSource) and source.is_converted


def _choose_clips(
    source: Source, audio: AudioOptions, sample: Chunk, locator: Locator, *, as_it_is: bool = False
) -> Choice:
    """Make the finder for the locator's column."""
    table, values = sample.table, sample.table[locator.column]
    kind = values.type
    held = kind == PACKED_MEMBER or is_binary(kind) or is_samples(kind) or is_samples_struct(kind)
    if is_bytes_struct(kind):
        held = values.flatten()[kind.get_field_index("bytes")].null_count < len(values)
    named = NamedClips.of(table.column_names, locator, members=is_member(kind), held=held)
    told = source.hints.bounds if audio.segments is None else audio.segments

    def settled(rows: Chunk) -> NamedClips:
        opened = functools.partial(open_rows, named, rows, beside_source=source.in_files and not audio.root)
        return with_segments(named, rows.table, told, opened, held=held or is_member(kind))

    if has_stored_audio(table.column_names):
        folders = moved(source.stored) if isinstance(source, ParquetSource) else None
        relocator = Relocator(locator if audio.root else None, audio.path_map, folders, locator.storage)
        stored = StoredClips.of(table.column_names, locator.column, relocator)
        index = source.stored.index if isinstance(source, ParquetSource) and source.is_converted else None
        clips = edited_clips(stored, named, sample, False if as_it_is else audio.segments, index, settled)
        is_emptied = TAR in stored.columns and values.null_count == len(values)
        held = ENCODED in stored.columns or (held and not is_emptied)
        return Choice(clips, held, bounds_of(clips, table), Watched(clips.recut.watched))
    if isinstance(source, RecordSource):
        source.require_one_table(locator.column)
    named = named if as_it_is and told is None else settled(sample)
    watched = Watched(columns_of(bound_pairs(table, named, told), table.column_names))
    return Choice(named, held, named.bounds or (NEMO_BOUNDS if named.by_offset else None), watched)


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
