"""Lists that name the clips of a split, one on each line, as Speech Commands' `testing_list.txt` does."""

import contextlib

from petaudio.errors import SourceError
from petaudio.sources.folders.contents import Contents, SideFile
from petaudio.sources.side_files import read_lines
from petaudio.sources.splits import UNASSIGNED, is_held_out, split_word
from petaudio.storage import urls

_MOST_LISTS = 16


def find_split_lists(contents: Contents) -> tuple[dict[str, str], list[str]]:
    """Give each clip's split, and the lists that say so. There are none if a clip is in two, as with folds."""
    named = [url for url in contents.side_files() if split_word(urls.name(url)) and not contents.clip_stem(url)]
    splits: dict[str, str] = {}
    lists = []
    for url in named if len(named) <= _MOST_LISTS else ():
        clips = _clips(url, contents)
        name = split_word(urls.name(url)) or ""
        if any(splits.setdefault(clip, name) != name for clip in clips):
            return {}, []
        if clips:
            lists.append(url)
    held_out = [is_held_out(name) for name in set(splits.values())]
    if not any(held_out):
        return {}, []
    rest = "train" if all(held_out) else UNASSIGNED
    return dict.fromkeys(contents.clips, rest) | splits, lists


def _clips(url: str, contents: Contents) -> list[str]:
    """Give the clips of a list. A file with anything else on its lines has none."""
    if SideFile(url, contents).names_clips:
        with contextlib.suppress(SourceError):
            names = [name for line in read_lines(url, contents.storage) if (name := line.text.strip())]
            there = [name for name in names if contents.clip_names.has(name)]
            found = [contents.clip_names.find(name, urls.parent(url)) for name in there]
            if 2 * len(there) > len(names) and any(found):
                return [clip for clip in found if clip]
    return []
