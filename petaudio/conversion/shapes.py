"""Checking that the arrays of appended rows have the shapes of the dataset's, such as the same number of bands."""

import warnings
from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc

from petaudio.base.arrow import LIST_TYPES, NUMBER_TYPES
from petaudio.dataset.parquet.reader import RowReader
from petaudio.dataset.stored import Stored
from petaudio.errors import ConversionError, PetaudioWarning
from petaudio.sources.base import spread

# By column, the smallest and the largest size of each axis.
ShapeRanges = dict[str, list[list[int]]]

_SAMPLED_ROWS = 32


def shape_ranges(table: pa.Table) -> ShapeRanges:
    """Find the sizes of the axes of a table's arrays. Null and empty ones do not count."""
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
    return found


def joined_ranges(several: Iterable[ShapeRanges]) -> ShapeRanges:
    joined: ShapeRanges = {}
    for name, axes in (item for ranges in several for item in ranges.items()):
        both = zip(axes, joined.get(name, axes), strict=True)
        joined[name] = [[min(one[0], other[0]), max(one[1], other[1])] for one, other in both]
    return joined


def check_shapes(base: Stored, new: ShapeRanges, *, warn: bool) -> None:
    """Refuse new rows that change an axis which has one size in the dataset, unless that axis may be time.

    Nothing says which axis is time. It may be the one that changes only if no other varies, and that is a warning.
    """
    for name, old in _sampled_ranges(base, [name for name in new if name in base.index.schema.names]).items():
        varying = [least < most for least, most in old]
        changed = [not varies and was != now for varies, was, now in zip(varying, old, new[name], strict=True)]
        if not any(changed):
            continue
        found = (
            f"the column {name!r} has the shape {_shown(new[name])} in the new rows, "
            f"and {_shown(old)} in the rows sampled from {base.url}"
        )
        if sum(varying) + sum(changed) > 1:
            raise ConversionError(
                f"{found}; make it with the settings that the dataset's was made with, "
                "or convert the new rows into a folder of their own"
            )
        if warn:
            message = (
                f"{found}. The rows are added, since that axis may be time. If it is not, leave them out with "
                f"open_dataset({base.url!r}, version={base.index.version})"
            )
            warnings.warn(message, PetaudioWarning, stacklevel=4)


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
    """Look at rows from all over a dataset, its largest, and the first of its last appends, which may add columns."""
    if not (names and base.rows):
        return {}
    appended = (base.part_starts[each.files[0]] for each in base.index.earlier[-_SAMPLED_ROWS:])
    rows = sorted({*spread(base.rows, _SAMPLED_ROWS), base.index.largest_row[1], *appended} - {base.rows})
    with RowReader(base, names) as reader:
        return joined_ranges(shape_ranges(reader.read(row, row + 1)) for row in rows)


def _shown(axes: list[list[int]]) -> str:
    return f"[{', '.join(str(least) if least == most else f'{least} to {most}' for least, most in axes)}]"
