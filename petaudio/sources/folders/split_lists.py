"""Files that are named for a split and list its clips, as Speech Commands' `testing_list.txt` does."""

import contextlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from petaudio.clips.names import is_audio_name
from petaudio.errors import SourceError
from petaudio.sources.folders.contents import Contents, SideFile
from petaudio.sources.side_files import read_lines
from petaudio.sources.splits import UNASSIGNED, is_held_out, split_word
from petaudio.storage import urls

_MOST_LISTS = 16
_ONE_WORD_CELL = re.compile(r'(?:^|[\t,;|"])(\w+)(?=$|[\t,;|"])')


@dataclass(frozen=True)
class SplitLists:
    """The split of each `listed` clip, and that of the `rest`.

    The `bare` lists have only names, and the `tables` say more of their clips.
    """

    listed: dict[str, str] = field(default_factory=dict)
    rest: str | None = None
    bare: list[str] = field(default_factory=list)
    tables: list[str] = field(default_factory=list)

    def of(self, clip: str, known: str | None) -> str | None:
        """Give a clip's split. One that is `known`, as from its folder's name, holds unless a list gives another."""
        listed = self.listed.get(clip)
        if known and (not listed or split_word(known) == listed):
            return known
        return listed or self.rest


@dataclass(frozen=True)
class _List:
    url: str
    split: str
    clips: frozenset[str]
    is_bare: bool


def find_split_lists(contents: Contents) -> SplitLists:
    """Read the lists. There are none if a clip is in two splits, as with folds."""
    named = [url for url in contents.side_files() if split_word(urls.name(url)) and not contents.clip_stem(url)]
    if len(named) > _MOST_LISTS:
        return SplitLists()
    lists = [each for url in named if (each := _read(url, contents))]
    owners: dict[str, _List] = {}
    for each in sorted(lists, key=lambda each: each.is_bare):
        others = {owners[clip] for clip in each.clips if clip in owners}
        if not all(_may_overrule(each, other) for other in others):
            return SplitLists()
        owners |= dict.fromkeys(each.clips, each)
    listed = {clip: each.split for clip, each in owners.items()}
    held_out = [is_held_out(each.split) for each in lists]
    are_folds = not all(held_out) and "train" not in listed.values()
    if are_folds or not any(held_out):
        return SplitLists()
    return SplitLists(
        listed,
        rest="train" if all(held_out) else UNASSIGNED,
        bare=[each.url for each in lists if each.is_bare],
        tables=[each.url for each in lists if not each.is_bare],
    )


def _may_overrule(later: _List, earlier: _List) -> bool:
    """Whether two lists that share clips agree, are one held-out set under two names, or carve one out of a table."""
    if later.split == earlier.split:
        return True
    if is_held_out(later.split) and is_held_out(earlier.split) and later.clips == earlier.clips:
        return True
    return later.is_bare and not earlier.is_bare and earlier.split == "train"


def _read(url: str, contents: Contents) -> _List | None:
    """Read a file's clips. A table of all the clips, or one with splits in its cells, is not the list of one split."""
    if not SideFile(url, contents).names_clips:
        return None
    lines = []
    with contextlib.suppress(SourceError):
        lines = [text for line in read_lines(url, contents.storage) if (text := line.text.strip())]
    names = [line for line in lines if contents.clip_names.has(line)]
    is_bare = 2 * len(names) > len(lines)
    if not is_bare:
        names = [name for line in lines for name in _subjects(line, contents)]
    found = (contents.clip_names.find(name, urls.parent(url)) for name in names)
    clips = frozenset(clip for clip in found if clip)
    if not clips or (not is_bare and (len(clips) == len(contents.clips) or _has_own_splits(lines))):
        return None
    return _List(url, split_word(urls.name(url)) or "", clips, is_bare)


def _subjects(line: str, contents: Contents) -> list[str]:
    """Give the names of the clips that a line is about. Its other words may be clips' names by chance."""
    names = contents.names_in(line)
    return [name for name in names if is_audio_name(name)] or names[:1]


def _has_own_splits(lines: Sequence[str]) -> bool:
    cells = {cell for line in lines for cell in _ONE_WORD_CELL.findall(line) if cell.isalpha()}
    return len({split_word(cell) for cell in cells} - {None}) > 1
