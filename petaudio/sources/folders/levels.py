"""The columns that clips get from the names of the folders that they lie in."""

import posixpath
import re
from collections.abc import Sequence

from petaudio.sources.splits import Splits
from petaudio.storage import urls

# Folders that only part a corpus into pieces, or that hold a speaker's clips, are no classes.
_PIECE = re.compile(r"(part|fold|batch|shard|chunk|dis[ck]|cd|vol|volume|session|set)[-_ ]?\d+", re.IGNORECASE)
_SPEAKER = re.compile(r"(speaker|spk|actor|talker)[-_ ]?\d+", re.IGNORECASE)
_VOXCELEB_SPEAKER = re.compile(r"id\d{5}")


def folder_columns(clips: Sequence[str], splits: Splits | None, *, has_text: bool) -> dict[str, dict[str, str | None]]:
    """Make a column for each level at which the clips' folders differ. Each column is a value for each folder."""
    examples = {urls.parent(url): urls.name(url) for url in clips}
    steps = {folder: folder.split("/") for folder in examples}
    shared = len(posixpath.commonprefix(list(steps.values())))
    split_level = splits.prefix.count("/") + splits.depth if splits and splits.depth is not None else None
    levels = []
    for level in range(shared, max(map(len, steps.values()))):
        values = {folder: own[level] if level < len(own) else None for folder, own in steps.items()}
        if level != split_level and len(set(values.values())) > 1:
            levels.append(values)
    upper = {folder: urls.name(urls.parent(folder)) for folder in examples}
    own = {folder: urls.name(folder) for folder in examples}
    if has_text and all(_begins_with(name, upper[folder], own[folder]) for folder, name in examples.items()):
        return {"speaker": dict(upper), "chapter": dict(own)}
    if all(map(_VOXCELEB_SPEAKER.fullmatch, upper.values())):
        return {"speaker": dict(upper), "video": dict(own)}
    is_in_names = has_text and all(_has_speaker(name, own[folder]) for folder, name in examples.items())
    if is_in_names or all(map(_SPEAKER.fullmatch, own.values())):
        return {"speaker": dict(own)}
    named = [level for level in levels if not all(_PIECE.fullmatch(name or "") for name in level.values())]
    # Above a folder of transcribed clips, such as `wav`, the names are those of corpora or speakers.
    label = named[0] if len(named) == 1 and (named[0] == own or not has_text) else None
    return {"label" if level is label else f"folder_{number}": level for number, level in enumerate(levels, 1)}


def _begins_with(name: str, speaker: str, chapter: str) -> bool:
    return bool(re.match(rf"{re.escape(speaker)}[-_]{re.escape(chapter)}[-_]", name))


def _has_speaker(name: str, folder: str) -> bool:
    return folder in name if re.fullmatch(r"\D+\d+", folder) else name.startswith((f"{folder}-", f"{folder}_"))
