"""Telling from the names of folders and files that they hold a corpus's splits, such as train and test."""

import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass

SPLIT = "split"
_NAME = re.compile(
    r"(?:.*?[-_.])??((train(?:ing)?|test(?:ing)?|dev(?:el(?:opment)?)?|val(?:id(?:ation)?)?|eval(?:uation)?)(?:[-_.\d].*)?)",
    re.IGNORECASE,
)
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


def _are_splits(names: set[str]) -> bool:
    words = [match[2].lower() for match in map(_NAME.fullmatch, names) if match]
    return len(names) > 1 and (len(words) == len(names) or (len(set(words)) > 1 and 2 * len(words) > len(names)))


def _in_name(url: str) -> str:
    stem = posixpath.basename(url).partition(".")[0]
    match = _NAME.fullmatch(stem)
    return _SHARD_NUMBER.sub("", match[1] if match else stem)
