"""Checking that the arrays of new or updated rows have the dataset's shapes, such as the same number of bands."""

from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc

from petaudio.base.arrow import LIST_TYPES, NUMBER_TYPES
from petaudio.dataset.columns import FRAMES
from petaudio.dataset.parquet.reader import RowReader
from petaudio.dataset.stored import Stored
from petaudio.errors import ConversionError
from petaudio.sources.base import spread

# By column, the smallest and the largest size of each axis.
ShapeRanges = dict[str, list[list[int]]]

_SAMPLED_ROWS = 32


def shape_ranges(table: pa.Table) -> ShapeRanges:
    """Find the sizes of the axes of a table's arrays. Null and empty ones do not count.

    Beside them goes the range of the clips' lengths, which an axis of time follows.
    """
    found = {}
    for name in _array_columns(table.schema):
        column, axes = table[name], []
        while column.type.id in LIST_TYPES:
            sizes = pc.list_value_length(column).fill_null(0).to_numpy()
            if not sizes.any():
                break
            axes.append([int(sizes[sizes > 0].min()), int(sizes.max())])
            column = pc.list_flatten(column)
        else:
            found[name] = axes
    if found and FRAMES in table.column_names and table[FRAMES].null_count < table.num_rows:
        found[FRAMES] = [[pc.min(table[FRAMES]).as_py(), pc.max(table[FRAMES]).as_py()]]
    return found


def joined_ranges(several: Iterable[ShapeRanges]) -> ShapeRanges:
    joined: ShapeRanges = {}
    for name, axes in (item for ranges in several for item in ranges.items()):
        both = zip(axes, joined.get(name, axes), strict=True)
        joined[name] = [[min(one[0], other[0]), max(one[1], other[1])] for one, other in both]
    return joined


def check_shapes(base: Stored, new: ShapeRanges) -> None:
    """Refuse new rows that change an axis which has one size in the dataset, unless that axis is time.

    Nothing says which axis is time. It is taken for time if no other axis varies, and the dataset's clips have one
    length, which the new rows change as well.
    """
    sampled = _sampled_ranges(base, [name for name in new if name in base.index.schema.names])
    lengths = sampled.pop(FRAMES, None)
    lengths_change = lengths is not None and lengths[0][0] == lengths[0][1] and lengths != new[FRAMES]
    for name, old in sampled.items():
        varying = [least < most for least, most in old]
        changed = [not varies and was != now for varies, was, now in zip(varying, old, new[name], strict=True)]
        if any(changed) and not (lengths_change and sum(varying) + sum(changed) == 1):
            raise ConversionError(
                f"the column {name!r} has the shape {_shown(new[name])} in the new rows, and {_shown(old)} in the rows "
                f"sampled from {base.url}; make it with the settings that the dataset's was made with, or give it "
                "another name. If that axis is time, convert the old rows and the new together, with overwrite=True"
            )


def _array_columns(schema: pa.Schema) -> list[str]:
    """Name the columns of lists of numbers. Flat lists of integers are tokens or labels, which have any length."""
    names = []
    for field in schema:
        kind, axes = field.type, 0
        while kind.id in LIST_TYPES:
            kind, axes = kind.value_type, axes + 1
        if kind.id in NUMBER_TYPES and axes >= (1 if pa.types.is_floating(kind) else 2):
            names.append(field.name)
    return names


def _sampled_ranges(base: Stored, names: list[str]) -> ShapeRanges:
    """Look at rows from all over a dataset, its largest, and the first of its last files, which may add columns."""
    if not (names and base.rows):
        return {}
    appended = base.part_starts[-_SAMPLED_ROWS:]
    rows = sorted({*spread(base.rows, _SAMPLED_ROWS), base.index.largest_row[1], *appended} - {base.rows})
    with RowReader(base, names) as reader:
        return joined_ranges(shape_ranges(reader.read(row, row + 1)) for row in rows)


def _shown(axes: list[list[int]]) -> str:
    return f"[{', '.join(str(least) if least == most else f'{least} to {most}' for least, most in axes)}]"
