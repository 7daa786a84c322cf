"""Choosing, from a sample, which columns of a source have its audio, its segments' bounds and its texts."""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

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
from petaudio.clips.channels import ChannelColumn
from petaudio.clips.finders import NamedClips, StoredClips
from petaudio.clips.locator import Locator
from petaudio.clips.moves import Relocator
from petaudio.clips.names import FILE_COLUMNS, LABEL_COLUMNS, is_audio_name, transcript_column
from petaudio.clips.provenance.edits import EditedClips
from petaudio.clips.provenance.record import NEMO_BOUNDS, Watched
from petaudio.conversion.planning.told import channel_column, count_channels, path_pattern, text_candidates, with_fields
from petaudio.dataset.columns import (
    ENCODED,
    PROVENANCE,
    TAR,
    URI,
    WINDOW_START,
    as_first,
    audio_prefix,
    has_stored_audio,
    other_audio_columns,
)
from petaudio.errors import AudioError, OptionError
from petaudio.sources.accounting.check import require_explained
from petaudio.sources.accounting.evidence import Evidence
from petaudio.sources.additions import Additions, text_file_column
from petaudio.sources.base import Chunk, Source, spread
from petaudio.sources.meaning import Meaning
from petaudio.sources.probing import SourceClips
from petaudio.sources.records.source import RecordSource
from petaudio.sources.returning import bounds_of, edited_clips, returning_column
from petaudio.sources.segments import bound_pairs, columns_of, open_rows, with_segments
from petaudio.sources.split_column import SplitColumn
from petaudio.sources.splits import SPLIT, named_split
from petaudio.sources.tables.parquet import ParquetSource
from petaudio.sources.text_column import TEXT, TextColumn
from petaudio.storage import urls
from petaudio.storage.files import Storage
from petaudio.transforms.audio_options import AudioOptions, moved
from petaudio.transforms.spec import audio_loader

_TRIED_ROWS = 8


@dataclass(frozen=True)
class Choice:
    """How each row's audio is found, whether it is `held` in the rows and so has to be embedded, and what rows gain.

    Rows are cut by `bounds`, or were when they were first converted. `others` are the choices for further columns, in
    rows that have those columns' names for the first one's. Audio is `copied` where a row could not point to it: it is
    one of several `channels`, or its file is only unpacked for now. Rows with no transcript may have `text_candidates`.
    """

    clips: SourceClips | None
    held: bool = False
    bounds: Bounds | None = None
    watched: Watched = field(default_factory=Watched)
    additions: Additions = field(default_factory=Additions)
    others: dict[str, "Choice"] = field(default_factory=dict)
    channels: ChannelColumn | None = None
    copied: bool = False
    text_candidates: tuple[str, ...] = ()

    @property
    def embeds(self) -> bool:
        """Whether audio has to be embedded: it is in the rows, or in tar files that their dataset may delete."""
        is_stored = self.clips is not None and TAR in self.clips.columns
        return self.held or self.copied or is_stored or any(other.embeds for other in self.others.values())

    def understood(self, source: Source, names: Sequence[str], audio: AudioOptions) -> dict[str, Any]:
        """Make the record of what was inferred, for rows that are stored with these `names`."""
        record: dict[str, Any] = {
            "format": source.hints.format,
            "audio_column": self.clips and self.clips.column,
            "text_column": transcript_column(names),
            "label_column": next((name for name in LABEL_COLUMNS if name in names), None),
        }
        if self.bounds and self.bounds.start in names:
            record["segments"] = self.bounds.to_dict()
            named = self.clips.named if isinstance(self.clips, EditedClips) else self.clips
            if named and named.bounds:
                record["cut_already"] = named.cut_already
        options = source.hints.meaning.to_dict()
        if self.channels:
            record["channel_column"] = self.channels.name
            options["first_channel"] = self.channels.first
        text = self.additions.text
        if text and text.origin and text.origin != TEXT and TEXT in names:
            record["text_origin"] = text.origin
        if self.text_candidates and WINDOW_START not in names:  # A recording's text is not its windows'.
            record["text_candidates"] = list(self.text_candidates)
        if options:
            record["options"] = options
        if self.others:
            record["other_audio_columns"] = list(self.others)
        if audio.segments is not None:
            record["segments_option"] = audio.segments and audio.segments.to_dict()
        if (splits := source.hints.splits) and (self.additions.splits or not splits.prefix):
            record["splits"] = list(splits.names)
        elif self.additions.split_column:
            record["splits"] = list(self.additions.split_column.names)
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
    raw = sample
    sample = Additions(first_prefix=first_prefix).apply(raw)
    audio, meaning, fields = (audio, hints.meaning, ()) if as_it_is else with_fields(audio, hints.meaning, sample.table)
    additions = Additions(first_prefix=first_prefix, fields=fields)
    sample = additions.apply(raw)
    column = _audio_column(source, spec, audio, sample, locator, as_it_is=as_it_is)
    locator = dataclasses.replace(locator, column=column or URI)
    if as_it_is:
        return _choose_clips(source, audio, sample, locator, as_it_is=True) if column else Choice(None)
    if audio.segments and not column:
        raise OptionError("segments is set, and no column is known to name audio; set audio_column")
    pattern = path_pattern(meaning, sample, column)
    additions = dataclasses.replace(additions, path_pattern=pattern, path_column=column or "" if pattern else "")
    if meaning.text_column is not None:
        text = TextColumn.of(meaning.text_column, additions.apply(raw).table)
        additions = dataclasses.replace(additions, text=text)
    sample = additions.apply(raw)
    if SPLIT not in sample.table.column_names:
        additions = _with_splits(additions, source, sample, column)
    choice = Choice(None, additions=additions)
    if column:
        choice = _with_audio(source, spec, audio, meaning, sample, locator, additions)
    sample = choice.additions.apply(raw)
    if audio.column is not False and not has_stored_audio(names):
        named = choice.clips if isinstance(choice.clips, NamedClips) else None
        require_explained(Evidence(source, sample, choice.additions, locator, named, audio.segments, beside_source))
    if column and meaning.text_column is None:
        choice = dataclasses.replace(choice, text_candidates=text_candidates(sample.table))
    return choice


def _with_splits(additions: Additions, source: Source, sample: Chunk, audio_column: str | None) -> Additions:
    """Give rows the split that their files are named for, or else the one that they show themselves."""
    if source.hints.splits or not audio_column or has_stored_audio(sample.table.column_names):
        return dataclasses.replace(additions, splits=source.hints.splits)
    found = SplitColumn.in_a_column(sample.table, audio_column)
    is_split_anew = source.in_files and named_split({place.source for place in sample.places})
    if not found and not is_split_anew:
        found = SplitColumn.in_paths(sample.table, audio_column)
    return dataclasses.replace(additions, split_column=found)


def _with_audio(
    source: Source,
    spec: Any,
    audio: AudioOptions,
    meaning: Meaning,
    sample: Chunk,
    locator: Locator,
    additions: Additions,
) -> Choice:
    """Choose for rows that have audio in the locator's column, and that have had the `additions` so far."""
    names = sample.table.column_names
    column = locator.column
    beside_source = source.in_files and not audio.root
    choice = _choose_clips(source, audio, sample, locator)
    choice = dataclasses.replace(choice, copied=source.hints.is_unpacked)
    if meaning.channel_column and choice.clips:
        count = count_channels(choice.clips, sample, beside_source=beside_source)
        channels = channel_column(meaning.channel_column, meaning.first_channel, sample.table, count)
        choice = dataclasses.replace(choice, channels=channels, copied=choice.copied or count > 1)
    # Audio in a dataset's tar files is always copied, since those may be deleted.
    stored = [name for name in other_audio_columns(names) if audio_prefix(name) + TAR in names]
    others = {}
    for name in dict.fromkeys([*audio.others_among(spec, names), *stored]):
        _require_column(name, names)
        if name != column:
            alone = Chunk(as_first(sample.table, audio_prefix(name)), sample.places)
            others[name] = _choose_clips(source, audio, alone, dataclasses.replace(locator, column=name))
    texts = None if has_stored_audio(names) or meaning.text_column is False else text_file_column(sample.table)
    in_folder = dataclasses.replace(locator, root=os.getcwd()) if locator.in_tars else locator
    additions = dataclasses.replace(
        additions,
        text_files=dataclasses.replace(in_folder, column=texts) if texts else None,
        own_folder=bool(texts and (beside_source or (source.in_files and locator.in_tars))),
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
    """Find a column of names or numbers with no extension, by looking for its files."""
    rows = spread(sample.table.num_rows, _TRIED_ROWS)
    for name in sample.table.column_names if rows else ():
        if name.lower() not in FILE_COLUMNS or sample.table[name].type not in (pa.string(), pa.int64()):
            continue
        found = 0
        for value, row in zip(sample.table[name].take(rows).to_pylist(), rows, strict=True):
            folder = urls.parent(sample.places[row].source) if beside_source else None
            with contextlib.suppress(AudioError):
                found += urls.is_local(str(value)) and is_audio_name(locator.find(value, folder).url)
        if 2 * found > len(rows):
            return str(name)
    return None
