"""Reading the files that describe a folder's clips, as rows that each have the path of their clip."""

import contextlib
import dataclasses
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from petaudio.clips.names import FILE_COLUMNS
from petaudio.errors import SourceError
from petaudio.sources.base import Hints
from petaudio.sources.folders.clip_names import ClipNames
from petaudio.sources.folders.contents import Contents, SideFile
from petaudio.sources.formats import clip_json, rttm, stm, subtitles, textgrid
from petaudio.sources.given import Given, Reading
from petaudio.sources.records.source import RecordSource
from petaudio.sources.tables.listed import FAULT, FILE, LINE, collected
from petaudio.storage import urls

CLIP = "_clip"
# The formats of files that are named as their clip, and those whose lines name their recordings.
_FOR_ONE_CLIP = (textgrid, subtitles, clip_json)
_BY_LINE = (stm, rttm)
SIDE_FILE = re.compile("|".join(each.NAME.pattern for each in (*_FOR_ONE_CLIP, *_BY_LINE)), re.IGNORECASE)
TABLE = re.compile(r"(\.(jsonl?|ndjson|csv|tsv|txt)(\.(gz|bz2|xz))?|/[^./]+)$", re.IGNORECASE)
_TRIED_ROWS = 256


class Annotations(NamedTuple):
    """Rows that come from `files`, each with its clip in CLIP, and what their format says of them."""

    table: pa.Table
    files: list[str]
    hints: Hints


def find_annotations(side_files: Sequence[str], given: Given, reading: Reading) -> Annotations | None:
    """Read the side files of the first format that has some for the clips."""
    names = ClipNames(given.files)
    reading = dataclasses.replace(reading, limit=None, as_written=False)
    for each in _FOR_ONE_CLIP:
        found = {url: _clip_of(url, each.NAME, names) for url in side_files if each.NAME.search(url)}
        clips = {url: clip for url, clip in found.items() if clip}
        if clips and len(set(clips.values())) == len(clips):  # Of two for one clip, neither is chosen.
            source = each.rows(list(clips), given, reading)
            table = collected(source, reading.runner)
            table = table.drop_columns([name for name in (source.hints.audio_column,) if name in table.column_names])
            paths = pa.array([clips[url] for url in table[FILE].to_pylist()], pa.string())
            return Annotations(table.append_column(CLIP, paths), list(clips), source.hints)
    for by_line in _BY_LINE if given.folders and reading.segments is not False else ():
        if files := [url for url in side_files if by_line.NAME.search(url)]:
            source = by_line.rows(files, given, reading)
            table = _with_clips(collected(source, reading.runner), "recording_id", names)
            return Annotations(table, files, source.hints)
    return None


def find_tables(contents: Contents, used: Sequence[str], given: Given, reading: Reading) -> Annotations | None:
    """Read the folder's tables, if they have the same header, and between them name most clips, none in two tables."""
    taken = set(used)
    kinds = contents.by_kind(url for url in contents.side_files() if url not in taken and TABLE.search(url))
    firsts = [SideFile(kind[0], contents) for kind in kinds]
    files = [
        url for kind, first in zip(kinds, firsts, strict=True) if not first.is_for_one_clip and first.names_clips
        for url in kind
    ]  # fmt: skip
    source = None
    with contextlib.suppress(SourceError):
        source = RecordSource(files, given, dataclasses.replace(reading, limit=None)) if files else None
    if not source or not source.is_one_named_table:
        return None
    table = collected(source, reading.runner)
    key = _key_column(table, contents.clip_names)
    if not key:
        return None
    table = _with_clips(table, key, contents.clip_names)
    listed = table.select([CLIP, FILE]).drop_null().group_by([CLIP, FILE]).aggregate([])[CLIP].to_pylist()
    if len(set(listed)) < len(listed) or not _covers(set(listed), contents):
        return None
    return Annotations(table, files, Hints(source.hints.format, key, splits=source.hints.splits))


def _clip_of(url: str, extension: re.Pattern[str], names: ClipNames) -> str | None:
    stem = extension.sub("", urls.name(url))
    return names.find(stem, urls.parent(url)) or names.find(subtitles.without_language(stem), urls.parent(url))


def _with_clips(table: pa.Table, key: str, names: ClipNames) -> pa.Table:
    """Find the clip that each row names. A row that names none gets a fault."""
    clips = []
    faults = []
    for name, file, fault in zip(*(table[each].to_pylist() for each in (key, FILE, FAULT)), strict=True):
        clips.append(None if name is None else names.find(str(name), urls.parent(file)))
        missing = f"its {key} is {name!r:.80}, and the folder has no clip of that name, or several; correct it"
        faults.append(fault or (None if clips[-1] else missing))
    table = table.set_column(table.column_names.index(FAULT), FAULT, pa.array(faults, pa.string()))
    return table.append_column(CLIP, pa.array(clips, pa.string()))


def _key_column(table: pa.Table, names: ClipNames) -> str | None:
    """Find the one column whose values name the most clips."""
    scores: dict[str, tuple[int, bool]] = {}
    for name in (name for name in table.column_names if name not in (FILE, LINE, FAULT)):
        if table[name].type == pa.string() or (table[name].type == pa.int64() and not name.startswith("column_")):
            values: list[Any] = pc.unique(table[name].drop_null())[:_TRIED_ROWS].to_pylist()
            scores[name] = (sum(names.has(str(value)) for value in values), name.lower() in FILE_COLUMNS)
    best = [name for name, score in scores.items() if score[0] and score == max(scores.values())]
    if len(best) > 1:  # Such as an id and a path, of which only the path has the folders.
        best = [name for name in best if "/" in str(table[name].drop_null()[0].as_py())]
    return best[0] if len(best) == 1 else None


def _covers(listed: set[str], contents: Contents) -> bool:
    """Whether most clips are listed, and some in each of the folder's own subfolders."""

    def branch(clip: str) -> str:
        return urls.parent(contents.relative(clip)).partition("/")[0]

    branches = Counter(map(branch, listed))
    return 2 * len(listed) > len(contents.clips) and all(branches[branch(clip)] for clip in contents.clips)
