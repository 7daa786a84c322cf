"""The signs that files of a corpus's folder, which were not read, have what its rows lack."""

import posixpath
import re

from petaudio.clips.names import LABEL_COLUMNS
from petaudio.sources.accounting.evidence import Doubt, Evidence
from petaudio.sources.folders.contents import Contents, SideFile
from petaudio.sources.splits import SPLIT, is_held_out
from petaudio.storage import urls

_FOR_TEXT = re.compile(
    r"(?<![a-z])(trans(?![a-z])|transcri|sentence|prompt|subtitle|caption|lyric|scripts?\.|texts?\b)"
)
_FOR_LABELS = re.compile(
    r"label|annot|ground.?truth|emotion|(?<![a-z])(class|tags?\b|events?\b|segment|meta\b|metadata)"
)
_FOR_SPLITS = re.compile(r"split|partition|(?<![a-z])folds?(?![a-z])")
_ANNOTATIONS = re.compile(r"\.(eaf|trs|cha|ctm|rttm|jams|lab|trn|stm|srt|vtt|ass|lrc|textgrid|mlf|arff|xlsx?|ods)$")


def unread_audio(evidence: Evidence) -> Doubt | None:
    """Find a folder's audio files, where its rows are read with no audio."""
    contents = evidence.source.hints.contents
    if evidence.clips or not contents or not contents.clips:
        return None
    return Doubt(
        f"the rows of {contents.relative(contents.used[0])} name no audio, and {contents.top} has audio files such as "
        f"{contents.relative(contents.clips[0])}; set audio_column, give the clips as the source with "
        f"{_pattern(contents)!r}, or pass audio_column=False"
    )


def unread_files(evidence: Evidence) -> Doubt | None:
    """Find a file that could hold transcripts, labels, segments or splits, beside rows that lack those."""
    contents = evidence.source.hints.contents
    if not evidence.clips or not contents:
        return None
    found = [(file, what) for file in contents.unread() if (what := _could_hold(file, evidence, contents))]
    if not found:
        return None
    file, what = found[0]
    names = ", ".join(contents.relative(each.url) for each, _ in found[:4])
    remedies = []
    if not file.is_for_one_clip:
        root = f", with audio_root={file.audio_root!r}" if file.audio_root else ""
        remedies.append(f"If it lists the rows, give {file.url!r} as the source{root}")
    remedies.append(
        "To use it otherwise, write what it says as one table of path, and start, end, text, label or split"
    )
    if what == "transcripts":
        remedies.append("If no text is wanted, pass text_column=False")
    is_table = not evidence.source.hints.lists_clips
    alone = contents.used[0] if is_table and len(contents.used) == 1 else None if is_table else _pattern(contents)
    instead = f", or give {alone!r} as the source" if alone else ""
    remedies.append(f"To do without it, move it out of the folder{instead}")
    return Doubt(
        f"{contents.top} has files that may hold {what}, and that are not read: {names}. {'. '.join(remedies)}"
    )


def _could_hold(file: SideFile, evidence: Evidence, contents: Contents) -> str | None:
    """Say what a file may have that the rows lack, going by its name and by whether it speaks of their clips."""
    hints = evidence.source.hints
    path = contents.relative(file.url).lower()
    name = urls.name(path)
    stem = name.partition(".")[0]
    if SPLIT not in evidence.names and not file.is_for_one_clip:
        is_split = is_held_out(stem) and stem not in contents.clips[0].lower().split("/")
        if (is_split or _FOR_SPLITS.search(path)) and file.names_clips:
            return "splits"
    is_annotation = bool(_ANNOTATIONS.search(name))
    is_for_labels = bool(_FOR_LABELS.search(path))
    if not evidence.text_column and hints.meaning.text_column is not False:
        if file.is_for_one_clip and file.is_text and (hints.lists_clips or name.endswith((".txt", ".lab"))):
            return "transcripts"
        if _FOR_TEXT.search(path) and (file.is_text or is_annotation):
            return "transcripts"
    has_labels = any(column in evidence.names for column in LABEL_COLUMNS)
    if not hints.lists_clips or evidence.text_column or (evidence.clips and evidence.clips.bounds):
        is_wanted = hints.lists_clips and not has_labels and is_for_labels and "segment" not in path
        return "labels" if is_wanted and file.names_clips and not file.is_for_one_clip else None
    if file.is_for_one_clip:
        return None
    is_table = posixpath.splitext(name)[1] in ("", ".txt", ".csv", ".tsv", ".json", ".jsonl", ".xml", ".yaml", ".yml")
    if file.names_clips or is_annotation or (is_for_labels and is_table and not has_labels):
        return "transcripts, labels or segments"
    return None


def _pattern(contents: Contents) -> str:
    return f"{contents.top}/**/*{posixpath.splitext(contents.clips[0])[1]}"
