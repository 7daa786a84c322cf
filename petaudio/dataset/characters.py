"""Finding the rows whose text has certain characters, without reading the files that the index says have none."""

import itertools
import sys
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from petaudio.dataset.character_sets import as_strings, code_points, is_text, recorded_code_points
from petaudio.dataset.index import Part
from petaudio.dataset.stored import Stored
from petaudio.dataset.views.selection import scan


class _Suspects:
    """The answers of `is_suspect`, which is asked once for each character."""

    def __init__(self, is_suspect: Callable[[str], bool]) -> None:
        self._is_suspect = is_suspect
        self._asked = np.zeros(sys.maxunicode + 1, bool)
        self._answers = np.zeros(sys.maxunicode + 1, bool)

    def among(self, points: np.ndarray) -> np.ndarray:
        """Mark the code points that are suspect."""
        for point in np.unique(points[~self._asked[points]]).tolist():
            self._answers[point] = self._is_suspect(chr(point))
            self._asked[point] = True
        return self._answers[points]


def rows_with_characters(
    stored: Stored, text_columns: Sequence[str], is_suspect: Callable[[str], bool], columns: Sequence[str]
) -> Iterator[tuple[np.ndarray, pa.Table]]:
    """Yield the numbers and the `columns` of the rows that have a suspect character in any of `text_columns`.

    They come in order, a few megabytes at a time. A column that is absent, or holds no text, has no characters.
    """
    schema = stored.index.schema
    texts = [name for name in text_columns if name in schema.names and is_text(schema.field(name).type)]
    suspects = _Suspects(is_suspect)
    read = list(dict.fromkeys([*texts, *columns]))
    for start, stop in _runs_to_read(stored, texts, suspects):
        for table in scan(stored, read, start, stop):
            rows = np.unique(np.concatenate([_suspect_rows(table[name], suspects) for name in texts]))
            if len(rows):
                yield start + rows, table.take(rows).select(list(columns))
            start += table.num_rows


def _runs_to_read(stored: Stored, texts: Sequence[str], suspects: _Suspects) -> Iterator[tuple[int, int]]:
    """Yield the first row and the stop of each run of files that may have a suspect character."""
    start = 0
    for is_read, parts in itertools.groupby(stored.index.parts, lambda part: _may_have(part, texts, suspects)):
        stop = start + sum(part.rows for part in parts)
        if is_read and start < stop:
            yield start, stop
        start = stop


def _may_have(part: Part, texts: Sequence[str], suspects: _Suspects) -> bool:
    for name in texts:
        points = recorded_code_points(part.characters.get(name))
        if points is None or suspects.among(points).any():
            return True
    return False


def _suspect_rows(column: pa.ChunkedArray, suspects: _Suspects) -> np.ndarray:
    """Give the row of each suspect character."""
    strings = as_strings(column)
    row_ends = pc.utf8_length(strings).to_numpy().cumsum()
    positions = np.flatnonzero(suspects.among(code_points(strings)))
    return np.searchsorted(row_ends, positions, "right")
