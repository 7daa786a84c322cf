"""A corpus's own splits, such as train and test: finding them by their names, and keeping them apart."""

import posixpath
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from petaudio.dataset.stored import Stored
from petaudio.dataset.views.mixture import with_labels
from petaudio.dataset.views.selection import scan
from petaudio.errors import OptionError

SPLIT = "split"
# The split of a row that a corpus has put in none of its own.
UNASSIGNED = "unassigned"
_NAME = re.compile(
    r"(?:.*?[-_.])??((train(?:ing)?|test(?:ing)?|dev(?:el(?:opment)?)?|val(?:id(?:ation)?)?|eval(?:uation)?)"
    r"(?:set|data)?(?:[-_.\d].*)?)",
    re.IGNORECASE,
)
# These also mean held out as a value of the column, though they do not make a folder or a file a split.
_HELD_OUT = re.compile(r"(?<![a-z])(h[eo]ld[-_ ]?out|tst)(?![a-z])|^(cv|tt)$", re.IGNORECASE)
# The folders of WSJ0-mix and its kin.
_SHORT_NAMES = ({"tr", "cv", "tt"}, {"tr", "cv"}, {"tr", "tt"})
_SHARD_NUMBER = re.compile(r"[-_](\d+-of-\d+.*|0\d+|\d{4,})$")


@dataclass(frozen=True)
class Splits:
    """The splits with these `names`. A file's is its folder `depth` steps below `prefix`; for None, in its own name."""

    prefix: str
    depth: int | None
    names: tuple[str, ...]

    @classmethod
    def among(cls, file_urls: Sequence[str], *, by_name: bool = False) -> "Splits | None":
        """Find the level at which the files lie in several splits. A class called "train" among others is not one."""
        prefix = posixpath.commonprefix([min(file_urls), max(file_urls)]).rpartition("/")[0] + "/"
        folders = [each.split("/")[:-1] for each in {url[len(prefix) : url.rfind("/") + 1] for url in file_urls}]
        for depth in range(min(map(len, folders))):
            if _are_splits(names := {steps[depth] for steps in folders}):
                return cls(prefix, depth, tuple(sorted(names)))
        if by_name and _are_splits(names := {_in_name(url) for url in file_urls}):
            words = {match[2].lower() for match in map(_NAME.fullmatch, names) if match}
            return cls(prefix, None, tuple(sorted(names))) if len(words) > 1 else None
        return None

    def of(self, url: str) -> str:
        return _in_name(url) if self.depth is None else url[len(self.prefix) :].split("/")[self.depth]


def with_split_column(stored: Stored) -> Stored:
    """Give the same rows with the column `split`, if they lack it and their files are named for splits."""
    files = [stored.part_url(number) for number in range(len(stored.index.parts))]
    if SPLIT in stored.index.schema.names or stored.index.written_to or not files:
        return stored
    splits = Splits.among(files, by_name=True)
    return with_labels(stored, SPLIT, [splits.of(url) for url in files]) if splits else stored


def has_split_column(stored: Stored) -> bool:
    schema = stored.index.schema
    return SPLIT in schema.names and not pa.types.is_nested(schema.field(SPLIT).type)


def is_held_out(name: str | None) -> bool:
    """Whether a split's name says that it is not for training."""
    match = _NAME.fullmatch(re.sub(r"[\s/:]+", "_", (name or "").strip()))
    if match:
        return not match[2].lower().startswith("train")
    return bool(_HELD_OUT.search(name or ""))


def split_word(file_name: str) -> str | None:
    """Give the word by which a file is named for a split, with "train" for "training" and "test" for "testing"."""
    match = _NAME.fullmatch(file_name.partition(".")[0])
    return match[2].lower().removesuffix("ing") if match else None


def named_split(file_urls: Collection[str]) -> str | None:
    """Give the one split that some files are all named for, if there is one."""
    names = {_in_name(url) for url in file_urls}
    return name if len(names) == 1 and _NAME.fullmatch(name := names.pop()) else None


def refuse_joined_splits(stored: Stored, doing: str, remedy: str, named: Collection[str] = ()) -> None:
    """Refuse rows of which some are held out and others are not, unless the user has `named` the held-out splits.

    `remedy` may have `{train}` in it, for the name of a split that is not held out.
    """
    if not has_split_column(stored):
        return
    names: set[str | None] = set()
    for table in scan(stored, [SPLIT]):
        names.update(value if value is None else str(value) for value in pc.unique(table[SPLIT]).to_pylist())
    others = sorted(
        (name for name in names if not is_held_out(name)), key=lambda name: ("train" not in str(name), name or "")
    )
    held_out = sorted(name for name in names if name and is_held_out(name) and name not in named)
    if others and held_out:
        raise OptionError(
            f"{stored.location} has rows of the corpus's held-out {_listed(held_out)} beside those of "
            f"{_listed(others)}, and {doing}; " + remedy.format(train=others[0] or "train")
        )


def _listed(names: Sequence[str | None]) -> str:
    shown = ", ".join("no split" if name is None else f"split {name!r}" for name in names[:4])
    return shown + ", and more" * (len(names) > 4)


def _are_splits(names: set[str]) -> bool:
    if names in _SHORT_NAMES:
        return True
    words = [match[2].lower() for match in map(_NAME.fullmatch, names) if match]
    return len(names) > 1 and (len(words) == len(names) or (len(set(words)) > 1 and 2 * len(words) > len(names)))


def _in_name(url: str) -> str:
    stem = posixpath.basename(url).partition(".")[0]
    match = _NAME.fullmatch(stem)
    return _SHARD_NUMBER.sub("", match[1] if match else stem)
