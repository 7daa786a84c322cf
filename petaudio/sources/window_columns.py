"""The columns that describe a whole recording, and the names that they have in its windows."""

from collections.abc import Collection

from petaudio.clips import nemo
from petaudio.clips.names import TRANSCRIPT_COLUMNS
from petaudio.errors import SourceError

_DESCRIBING = (*TRANSCRIPT_COLUMNS, nemo.DURATION)
_PREFIXES = ("recording_", "segment_")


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
