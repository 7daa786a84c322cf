"""The splits that a table's rows show with no column `split`: in a column of another name, or in their paths."""

import posixpath
import re
from dataclasses import dataclass

import pyarrow as pa

from petaudio.clips.names import tidy_name
from petaudio.sources.splits import SPLIT, UNASSIGNED, is_held_out, split_word

_NAMED_FOR_SPLITS = re.compile(r"(.*[-_ ])?(split|(sub|data)?set|partition|usage|mode|phase)", re.IGNORECASE)
# As in `train_0001.wav` and `spk1-test-7.wav`, and unlike in `test1.wav`, which may be anything.
_IN_FILE_NAME = re.compile(r"(?:^|[-_.])(train|test|dev|val|valid|eval)[-_.]", re.IGNORECASE)
# A column of splits has few values, and one of ids such as `train_0001` has many.
_MOST_SPLITS = 16


@dataclass(frozen=True)
class SplitColumn:
    """The `column` that shows each row's split, and the `names` of those that were sampled.

    For a column of paths, `prefix` is the start that they all share.
    """

    column: str
    names: tuple[str, ...]
    prefix: str | None = None

    @classmethod
    def in_a_column(cls, sample: pa.Table, audio_column: str) -> "SplitColumn | None":
        for name in sample.column_names:
            if name != audio_column and sample[name].type == pa.string() and _holds_splits(name, sample[name]):
                return cls(name, tuple(sorted(sample[name].drop_null().unique().to_pylist())))
        return None

    @classmethod
    def in_paths(cls, sample: pa.Table, audio_column: str) -> "SplitColumn | None":
        if sample[audio_column].type != pa.string():
            return None
        paths = [tidy_name(path) for path in sample[audio_column].to_pylist() if path]
        prefix = posixpath.commonprefix(paths).rpartition("/")[0]
        names = [_split_in(path.removeprefix(prefix)) for path in paths]
        if not _has_both_sides(set(names)) or 2 * names.count(UNASSIGNED) >= len(names):
            return None
        return cls(audio_column, tuple(sorted(set(names))), prefix)

    def apply(self, table: pa.Table) -> pa.Table:
        names = table[self.column].to_pylist()
        if self.prefix is not None:
            names = [_split_in(tidy_name(path or "").removeprefix(self.prefix)) for path in names]
        return table.append_column(SPLIT, pa.array(names, pa.string()))


def _split_in(path: str) -> str:
    *folders, name = path.split("/")
    in_name = _IN_FILE_NAME.search(name)
    return next(filter(split_word, folders), in_name[1] if in_name else UNASSIGNED)


def _holds_splits(name: str, column: pa.ChunkedArray) -> bool:
    values = set(column.drop_null().to_pylist())
    if not 0 < len(values) <= _MOST_SPLITS or any(re.search(r"[/.]|\d{4}|\s.*\s", value) for value in values):
        return False
    known = [value for value in values if split_word(value)]
    if _NAMED_FOR_SPLITS.fullmatch(name):
        return bool(known)
    return len(known) == len(values) and _has_both_sides(values)


def _has_both_sides(names: set[str]) -> bool:
    return any(map(is_held_out, names)) and any(split_word(name) == "train" for name in names)
