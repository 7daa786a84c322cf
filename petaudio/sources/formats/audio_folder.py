"""Audio files, with what their folders say of them, and the transcripts and annotations that lie among them."""

import contextlib
import dataclasses
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from petaudio.clips.bounds import find_bounds
from petaudio.clips.names import LABEL_COLUMNS, is_audio_name, transcript_column
from petaudio.errors import SourceError, StorageError
from petaudio.sources.base import Hints, Source
from petaudio.sources.fields import with_column
from petaudio.sources.folders.annotations import CLIP, SIDE_FILE, TABLE, Annotations, find_annotations, find_tables
from petaudio.sources.folders.levels import folder_columns
from petaudio.sources.folders.split_lists import find_split_lists
from petaudio.sources.folders.transcripts import TEXT_FILE, Transcripts, find_transcripts
from petaudio.sources.given import Given, Reading
from petaudio.sources.splits import SPLIT, Splits, split_word
from petaudio.sources.tables.listed import FAULT, FILE, ListedSource, with_fault
from petaudio.storage import urls
from petaudio.storage.waiting import map_requests

_PATH = "path"
_OR_LEAVE_OUT = "to leave such clips out, raise max_error_rate"


def recognise(given: Given) -> list[str]:
    if not all(map(is_audio_name, given.files)):
        return []
    if given.folders:
        return [*given.files, *filter(_may_be_read, given.others)]

    def beside(folder: str) -> list[str]:
        with contextlib.suppress(StorageError):
            return [urls.join(folder, entry.name) for entry in given.storage.list(folder)]
        return []

    folders = sorted({urls.parent(url) for url in given.files if not urls.is_web(url)})
    listed = map_requests(beside, folders, remote=urls.is_distant(given.files[0]))
    return [*given.files, *(url for each in listed for url in each if TEXT_FILE.search(url) or SIDE_FILE.search(url))]


def rows(files: list[str], given: Given, reading: Reading) -> Source:
    clips = given.files
    try:
        table = pa.table({_PATH: pa.array(clips, pa.string()), FAULT: pa.nulls(len(clips), pa.string())})
    except UnicodeError as error:
        raise SourceError(f"the name of {error.object!a} is not valid text; rename the file") from None  # type: ignore[attr-defined]
    side_files = files[len(clips) :] if reading.reads_side_files else []
    contents = given.contents if reading.reads_side_files else None
    listed, used = find_split_lists(contents) if contents else ({}, [])
    transcripts = Transcripts({}, [])
    if reading.meaning.text_column is not False:
        texts = [url for url in side_files if TEXT_FILE.search(url) and url not in used]
        transcripts = find_transcripts(clips, texts, given.storage, reading.runner)
    for name, column in transcripts.columns.items():
        table = with_column(table, name, column)
    used += transcripts.files
    if transcripts.columns and reading.segments is None:  # Each text is that of a whole clip.
        reading = dataclasses.replace(reading, segments=False)
    annotations = find_annotations(side_files, given, reading)
    if contents and not annotations:
        annotations = find_tables(contents, used, given, reading)
    if annotations:
        table = _joined(table, annotations)
        used += annotations.files
    if transcripts.columns and "text" in table.column_names:
        no_text = f"it has no transcript; add one, or pass text_column=False to read none. Or, {_OR_LEAVE_OUT}"
        table = with_fault(table, table["text"].is_null(), no_text)
    table = _with_split(table, clips, listed or _splits_of_texts(clips, transcripts))
    if not reading.meaning.path_pattern:
        table = _with_folders(table, clips, is_described=bool(annotations))
    if contents:
        contents.used = used
    hints = _hints(table, annotations, has_transcripts=bool(transcripts.columns))
    return ListedSource(table.slice(0, reading.limit), given.storage, hints, "the list of audio files")


def _may_be_read(url: str) -> bool:
    return bool(TEXT_FILE.search(url) or SIDE_FILE.search(url) or TABLE.search(url) or split_word(urls.name(url)))


def _splits_of_texts(clips: Sequence[str], transcripts: Transcripts) -> dict[str, str]:
    """Give each clip the split that its list of transcripts is named for, unless the clips' folders are."""
    splits = Splits.among(transcripts.files, by_name=True) if transcripts.files else None
    if not splits or Splits.among(clips):
        return {}
    files = transcripts.columns["text"].flatten()[0].to_pylist()
    return {clip: splits.of(url) for clip, url in zip(clips, files, strict=True) if url}


def _joined(clips: pa.Table, annotations: Annotations) -> pa.Table:
    """Make a row of each annotation, in the order of the clips. A clip that has none gets a row with a fault."""
    described = annotations.table
    splits = annotations.hints.splits
    if splits and splits.depth is None and SPLIT not in described.column_names:
        described = described.append_column(SPLIT, pa.array([splits.of(url) for url in described[FILE].to_pylist()]))
    bare = pc.filter(clips[_PATH], pc.invert(pc.is_in(clips[_PATH], described[CLIP].combine_chunks())))
    fault = f"it is in none of the files such as {annotations.files[0]}; add it there, or, {_OR_LEAVE_OUT}"
    is_optional = "text" in clips.column_names and not annotations.hints.bounds
    missing = {CLIP: bare, FILE: bare, FAULT: pa.array([None if is_optional else fault] * len(bare), pa.string())}
    described = pa.concat_tables([described, pa.table(missing)], promote_options="default")
    numbers = pc.index_in(described[CLIP], clips[_PATH].combine_chunks())
    order = pc.sort_indices(numbers)
    described = described.take(order)
    table = clips.take(numbers.take(order))
    are_parts = annotations.hints.bounds or (find_bounds(described.column_names)[0] and len(table) > len(clips))
    if are_parts and "text" in table.column_names:
        table = table.rename_columns(["recording_text" if name == "text" else name for name in table.column_names])
    table = with_column(table, FAULT, pc.coalesce(described[FAULT], table[FAULT]))
    for name in (name for name in described.column_names if name not in (CLIP, FAULT)):
        stored = name
        while stored in table.column_names:
            stored = f"source_{stored}"
        table = table.append_column(stored, described[name])
    return table


def _with_split(table: pa.Table, clips: Sequence[str], listed: dict[str, str]) -> pa.Table:
    """Add the split that lists give each clip, or else its folders."""
    splits = Splits.among(clips)
    if SPLIT in table.column_names or not (listed or splits):
        return table
    paths = table[_PATH].to_pylist()
    names = [url and (listed.get(url) if listed or not splits else splits.of(url)) for url in paths]
    return table.append_column(SPLIT, pa.array(names, pa.string()))


def _with_folders(table: pa.Table, clips: Sequence[str], *, is_described: bool) -> pa.Table:
    has_text = transcript_column(table.column_names) is not None
    columns = folder_columns(clips, Splits.among(clips), has_text=has_text)
    folders = [url and urls.parent(url) for url in table[_PATH].to_pylist()] if columns else []
    for name, values in columns.items():
        if name in LABEL_COLUMNS and is_described:  # The corpus has said what it knows of its clips.
            name = "folder"
        if name not in table.column_names:
            table = table.append_column(name, pa.array([values.get(folder) for folder in folders], pa.string()))
    return table


def _hints(table: pa.Table, annotations: Annotations | None, *, has_transcripts: bool) -> Hints:
    parts = ["audio files"]
    if has_transcripts:
        parts.append("with transcripts")
    if annotations:
        parts.append(f"described by {annotations.hints.format}")
    elif "label" in table.column_names:
        parts.append("labelled by their folders")
    names = sorted(map(str, table[SPLIT].drop_null().unique().to_pylist())) if SPLIT in table.column_names else []
    return dataclasses.replace(
        annotations.hints if annotations else Hints("", bounds=False),
        format=", ".join(parts),
        audio_column=_PATH,
        roots=(),
        splits=Splits("", None, tuple(names)) if names else None,
        is_text_guessed=has_transcripts,
        lists_clips=True,
    )
