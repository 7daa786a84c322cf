"""The splits that a table's rows show with no column `split`: in a column of another name, or in their paths."""

import posixpath
import re
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from petaudio.clips.names import tidy_name
from petaudio.clips.provenance.record import name_in
from petaudio.sources.splits import SPLIT, UNASSIGNED, is_held_out, split_word

_NAMED_FOR_SPLITS = re.compile(r"(.*[-_ ])?(split|(sub|data)?set|partition|usage|mode|phase)", re.IGNORECASE)
# As in `train_0001.wav` and `spk1-test-7.wav`, and unlike in `test1.wav`, which may be anything.
_IN_FILE_NAME = re.compile(r"(?:^|[-_.])(train|test|dev|val|valid|eval)[-_.]", re.IGNORECASE)
# A column of splits has few values, and one of ids such as `train_0001` has many.
_MOST_SPLITS = 16


@dataclass(frozen=True)
class SplitColumn:
    """The `column` that shows each row's split. For one of paths, `prefix` is the start that they all share."""

    column: str
    prefix: str | None = None

    @classmethod
    def in_a_column(cls, sample: pa.Table, audio_column: str) -> "SplitColumn | None":
        for name in sample.column_names:
            if name != audio_column and sample[name].type == pa.string() and _holds_splits(name, sample[name]):
                return cls(name)
        return None

    @classmethod
    def in_paths(cls, sample: pa.Table, audio_column: str) -> "SplitColumn | None":
        if sample[audio_column].type != pa.string():
            return None
        paths = [tidy_name(path) for path in sample[audio_column].to_pylist() if path]
        found = cls(audio_column, posixpath.commonprefix(paths).rpartition("/")[0])
        names = [found.of(path) for path in paths]
        return found if _has_both_sides(set(names)) and 2 * names.count(UNASSIGNED) < len(names) else None

    def of(self, value: Any) -> str | None:
        if self.prefix is None:
            return str(value) if value is not None else None
        *folders, name = tidy_name(name_in(value) or "").removeprefix(self.prefix).split("/")
        in_name = _IN_FILE_NAME.search(name)
        return next(filter(split_word, folders), in_name[1] if in_name else UNASSIGNED)

    def apply(self, table: pa.Table) -> pa.Table:
        names = [self.of(value) for value in table[self.column].to_pylist()]
        return table.append_column(SPLIT, pa.array(names, pa.string()))


def _holds_splits(name: str, column: pa.ChunkedArray) -> bool:
    values = set(column.drop_null().to_pylist())
    if not 0 < len(values) <= _MOST_SPLITS or any(re.search(r"[/.]|\d{4}|\s.*\s", value) for value in values):
        return False
    known = [value for value in values if split_word(value)]
    if _NAMED_FOR_SPLITS.fullmatch(name):
        return bool(known)
    return len(known) == len(values) and _has_both_sides(values)


def _has_both_sides(names: set[str] | set[str | None]) -> bool:
    return any(map(is_held_out, names)) and any(split_word(name or "") == "train" for name in names)
