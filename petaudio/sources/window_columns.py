"""The columns that describe a whole recording, and the names that they have in its windows."""

import contextlib
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from petaudio.clips import nemo
from petaudio.clips.bounds import ROUNDING_SECONDS
from petaudio.clips.names import TRANSCRIPT_COLUMNS
from petaudio.clips.provenance.edits import EditedClips, is_one_window
from petaudio.clips.provenance.recutting import clip_header
from petaudio.clips.windows import Windows
from petaudio.dataset.columns import PROVENANCE, URI
from petaudio.errors import AudioError, SourceError
from petaudio.sources.probing import SourceClips
from petaudio.sources.returning import converted_rows

_DESCRIBING = (*TRANSCRIPT_COLUMNS, nemo.DURATION)
_PREFIXES = ("recording_", "segment_")


@dataclass(frozen=True)
class WindowColumns:
    """The columns that are `renamed` in all rows, and those that are `moved` only in rows that are cut into windows.

    Rows that are windows already may have a `text` of their own, which stays.
    """

    renamed: Mapping[str, str] = field(default_factory=dict)
    moved: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, sample: pa.Table, clips: SourceClips | None, windows: Windows | None) -> "WindowColumns":
        names = sample.column_names
        rows = []
        if isinstance(clips, EditedClips):
            rows = [row.values for row in converted_rows(clips, sample, _DESCRIBING) if row.before.window]
        if windows and not (rows and all(is_one_window(row, windows) for row in rows)):
            return cls(window_renames(names))
        renamed = {}
        if isinstance(clips, EditedClips) and rows and not any(row.get(PROVENANCE) for row in rows):
            renamed = {
                name: new
                for name, new in window_renames(names).items()
                if new.startswith(_PREFIXES[0]) and not _is_own(name, rows, clips.recut.watched)
            }
        left = [name for name in _DESCRIBING if name in names and name not in renamed] if windows else []
        return cls(renamed, {name: _PREFIXES[0] + name for name in left})

    def apply(self, table: pa.Table, is_cut: Sequence[bool]) -> pa.Table:
        """Give prepared rows their columns. `is_cut` tells those that have just become windows."""
        columns = {self.renamed.get(name, name): table[name] for name in table.column_names}
        for name, new in self.moved.items():
            mask, nothing = pa.array(is_cut, pa.bool_()), pa.scalar(None, table[name].type)
            taken = pc.if_else(mask, table[name], nothing)
            columns[new] = pc.coalesce(columns[new], taken.cast(columns[new].type)) if new in columns else taken
            columns[name] = pc.if_else(mask, nothing, table[name])
        return pa.table(columns)


def window_renames(names: Collection[str]) -> dict[str, str]:
    """Give the new name of each column that would be untrue of a window.

    Where `recording_text` is taken, the rows that were cut were parts of recordings, and `text` becomes `segment_text`.
    """
    renames = {}
    for name in _DESCRIBING:
        if name not in names:
            continue
        free = [prefix + name for prefix in _PREFIXES if prefix + name not in names]
        if not free:
            raise SourceError(
                f"a window cannot keep the {name!r} of what it was cut from, and the names "
                f"{' and '.join(prefix + name for prefix in _PREFIXES)} are both taken; rename or drop one of the three"
            )
        renames[name] = free[0]
    return renames


def _is_own(name: str, rows: Sequence[Mapping[str, Any]], bounds: Sequence[str]) -> bool:
    """Whether sampled windows of format 1, which kept their recording's columns, show that one has been set since."""
    if name == nemo.DURATION:
        with contextlib.suppress(AudioError, TypeError):
            return all(abs(row[name] - clip_header(row).seconds) <= ROUNDING_SECONDS for row in rows)
        return False
    values = defaultdict(set)
    for row in rows:
        values[row[URI], *(str(row[each]) for each in bounds)].add(str(row[name]))
    return any(len(each) > 1 for each in values.values())
