"""The signs that files of a corpus's folder, which were not read, have what its rows lack."""

import posixpath
import re

from petaudio.clips.names import LABEL_COLUMNS
from petaudio.sources.accounting.evidence import Doubt, Evidence
from petaudio.sources.folders.contents import Contents, SideFile
from petaudio.sources.splits import SPLIT, is_held_out, split_word
from petaudio.storage import urls

_FOR_TEXT = re.compile(
    r"(?<![a-z])(trans(?![a-z])|transcri|sentence|prompt|subtitle|caption|lyric|scripts?\.|texts?\b)"
)
_FOR_LABELS = re.compile(
    r"label|annot|ground.?truth|emotion|(?<![a-z])(class|tags?\b|events?\b|segment|meta\b|metadata)"
)
_FOR_SPLITS = re.compile(r"split|partition|(?<![a-z])folds?(?![a-z])")
_ANNOTATIONS = re.compile(r"(^|\.)(eaf|trs|cha|ctm|rttm|jams|lab|trn|stm|srt|vtt|ass|lrc|textgrid|mlf|arff)$|^segments")
_TABLE = re.compile(r"\.(csv|tsv|jsonl|ndjson)(\.(gz|bz2|xz))?$")
_READABLE = re.compile(rf"{_TABLE.pattern}|\.(json|txt|lst|list)$|^[^.]*$")
_WORKBOOKS = (".xls", ".xlsx", ".ods")
_MEDIA = re.compile(r"\.(png|jpe?g|gif|svg|avi|mov|mkv)$")
_SPLITS = "splits"
_TRANSCRIPTS = "transcripts"
_ANYTHING = "transcripts, labels or segments"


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
    hints = evidence.source.hints
    contents = hints.contents
    if not evidence.clips or not contents:
        return None
    found = [(file, what) for file in contents.unread() if (what := _could_hold(file, evidence))]
    if not found:
        return None
    file, what = found[0]
    names = ", ".join(contents.relative(each.url) for each, _ in found[:4])
    remedies = ["Unpack the tar file, and work with that folder"] if hints.is_unpacked else []
    if not file.is_for_one_clip and _READABLE.search(_name(file)) and file.audio_root:
        remedies.append(
            f"If it lists the rows, give {file.url!r} as the source, with audio_root={file.audio_root!r}, and with "
            "column_names if it has no header"
        )
    remedies.append("Or write" if remedies else "Write")
    remedies[-1] += " what it says as one table of path, and start, end, text, label or split, and give that"
    if what == _TRANSCRIPTS or (file.is_for_one_clip and _lacks_text(evidence)):
        remedies.append("If the clips are wanted with no text, pass text_column=False")
    if hints.lists_clips:
        remedies.append(f"To do without such files, give {_pattern(contents)!r} as the source")
    elif len(contents.used) == 1:
        remedies.append(f"To do without such files, give {contents.used[0]!r} as the source")
    else:
        remedies.append("To do without such files, move them out of the folder")
    return Doubt(
        f"{contents.top} has files that may hold {what}, and that are not read: {names}. {'. '.join(remedies)}"
    )


def _could_hold(file: SideFile, evidence: Evidence) -> str | None:
    """Say what a file may have that the rows lack, going by its name and by what it speaks of."""
    if _MEDIA.search(_name(file)):
        return None
    if SPLIT not in evidence.names and _may_hold_splits(file):
        return _SPLITS
    if _lacks_text(evidence) and (what := _may_hold_text(file, evidence)):
        return what
    return _ANYTHING if not file.is_for_one_clip and _may_hold_labels(file, evidence) else None


def _may_hold_splits(file: SideFile) -> bool:
    if file.is_for_one_clip or file.contents.is_held_out:
        return False
    is_named = is_held_out(_name(file).partition(".")[0]) or bool(_FOR_SPLITS.search(_path(file)))
    if is_named and (file.names_clips or file.names_groups):
        return True
    words = {split_word(word) for word in file.words_beside_names}
    return "train" in words and any(map(is_held_out, words))


def _may_hold_text(file: SideFile, evidence: Evidence) -> str | None:
    is_annotation = bool(_ANNOTATIONS.search(_name(file)))
    if _FOR_TEXT.search(_path(file)) and (file.is_text or is_annotation):
        return _TRANSCRIPTS
    if file.is_for_one_clip and file.is_text:
        is_bare = evidence.source.hints.lists_clips and not (evidence.clips and evidence.clips.bounds)
        is_wanted = is_bare or _name(file).endswith((".txt", ".lab"))
        return _ANYTHING if is_wanted else None
    return None


def _may_hold_labels(file: SideFile, evidence: Evidence) -> bool:
    hints = evidence.source.hints
    has_labels = any(column in evidence.names for column in LABEL_COLUMNS) or bool(hints.meaning.path_pattern)
    is_annotation = bool(_ANNOTATIONS.search(_name(file)))
    is_named = bool(_FOR_LABELS.search(_path(file))) and not has_labels
    if evidence.text_column or (evidence.clips and evidence.clips.bounds):
        return hints.lists_clips and is_named and "segment" not in _path(file) and file.describes_clips
    if not hints.lists_clips:
        return is_annotation and not has_labels
    if file.describes_clips or is_annotation or _name(file).endswith(_WORKBOOKS):
        return True
    if file.names_clips or file.names_groups:  # It is a bare list of the clips, or one of such as their speakers.
        return False
    return is_named or (bool(_TABLE.search(_name(file))) and file.has_a_line_for_each_clip)


def _lacks_text(evidence: Evidence) -> bool:
    return not evidence.text_column and evidence.source.hints.meaning.text_column is not False


def _name(file: SideFile) -> str:
    return urls.name(file.url).lower()


def _path(file: SideFile) -> str:
    return file.contents.relative(file.url).lower()


def _pattern(contents: Contents) -> str | list[str]:
    """Give the source that is just the folder's clips."""
    patterns = sorted({f"{contents.top}/**/*{posixpath.splitext(url)[1]}" for url in contents.clips})
    return patterns if patterns[1:] else patterns[0]
