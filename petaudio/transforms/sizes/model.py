"""The one size model: the bytes of any rows after a transform, from their clips' lengths.

What built-in steps write is exact. For all else a line is fitted to a few measured rows. The plan of row groups, the
host's budget and the device's all ask this model.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from petaudio.audio.arrays import Shapes
from petaudio.transforms.lengths import find_lengths, size_bytes
from petaudio.transforms.sizes.measure import ArrayKind, MeasuredRow
from petaudio.transforms.steps.base import ExtraBytes, Known
from petaudio.transforms.transform import Transform

_EXTRAPOLATION_MARGIN = 1.05


class Line(NamedTuple):
    """A straight line that gives bytes as a function of a clip's seconds."""

    base: float
    per_second: float = 0.0

    @classmethod
    def above(cls, seconds: np.ndarray, sizes: np.ndarray, longest: float) -> "Line":
        """Fit a line that lies on or above all of these sizes, for clips of up to `longest` seconds."""
        if not (sizes.any() and seconds.any()):
            return cls(float(sizes.max(initial=0)))
        beyond = longest > 1.01 * seconds.max()
        if np.ptp(seconds) < 0.01 * seconds.max():  # Clips of one length show no slope.
            slope = float(sizes.max() / seconds.max()) if beyond else 0.0
        else:
            slope = max(0.0, float(np.cov(seconds, sizes)[0, 1] / seconds.var(ddof=1)))
            slope *= _EXTRAPOLATION_MARGIN if beyond and longest < np.inf else 1
        return cls(float((sizes - slope * seconds).max()), slope)

    def at(self, seconds: np.ndarray) -> np.ndarray:
        return np.maximum(0, np.ceil(self.base + self.per_second * seconds - 1e-6)).astype(np.int64)


class RowSizes(NamedTuple):
    """The bytes of each of some rows, and the `shapes` of the fields that can be given a place beforehand.

    `fields` are the delivered values, and `padded` what a row of a padded field takes in a batch whose longest it is.
    `staged` bytes hold values that have no place until the batch is complete. `scratch` and `temporary` are a
    worker's: for a whole piece, and for one row at a time.
    """

    shapes: dict[str, Shapes]
    fields: dict[str, np.ndarray]
    padded: dict[str, np.ndarray]
    staged: np.ndarray
    scratch: np.ndarray
    temporary: np.ndarray


class SizeModel:
    """The sizes of one dataset's rows after `transform`, which learns here what its functions write.

    `columns` are those of some rows, which show what lengths can tell. Its clips last up to `longest` seconds. The
    arrays in `varying` are declared, or were seen, to differ in shape. Those in `fixed` were always of one kind.
    """

    def __init__(self, transform: Transform, measured: Sequence[MeasuredRow], columns: Known, longest: float) -> None:
        self.transform, usable = transform, [row for row in measured if row.output_rows]
        transform.describe(frozenset(name for row in measured for name in row.written))
        self.extra = ExtraBytes(
            *map(sum, zip(ExtraBytes(), *(step.extra_bytes() for step in transform.steps), strict=True))
        )
        self.fields = list({name: None for row in usable for name in row.field_bytes})
        self.exact = frozenset(find_lengths(transform, columns, len(next(iter(columns.values()), ()))).outputs)
        kinds: dict[str, set[ArrayKind]] = {}
        for name, found in (item for row in usable for item in row.array_kinds.items()):
            kinds.setdefault(name, set()).update(found)
        declared = transform.declared
        self.varying = frozenset(
            [name for name, field in declared.items() if not field.fixed]
            + [name for name, found in kinds.items() if len({shape for shape, _ in found}) > 1]
            + list(transform.collation.padded)
        )
        seconds = np.array([row.seconds for row in usable])
        unseen = bool(len(usable)) and np.ptp(seconds) < 0.01 * seconds.max() < 0.0099 * longest < np.inf
        self.fixed = {name: next(iter(found)) for name, found in kinds.items() if len(found) == 1}
        if not usable:
            self.fixed = {name: (each.shape, np.dtype(each.dtype)) for name, each in declared.items() if each.shape}  # type: ignore[misc]
        # Where only clips of one length were seen, an undeclared shape may yet grow with a longer one.
        unsure = {name for name in kinds if name not in declared} if unseen else set()
        for name in self.fixed if any(row.output_rows > 1 for row in usable) else ():
            unsure.add(name)
        self.fixed = {name: kind for name, kind in self.fixed.items() if name not in self.varying | self.exact | unsure}

        def line(sizes: Sequence[int], grows: bool = True) -> Line:
            return Line.above(seconds * grows, np.array(sizes, float), longest)

        self._lines = {
            name: line([row.field_bytes.get(name, 0) for row in usable], name in self.varying or name in unsure)
            for name in self.fields
            if name not in self.exact and name not in self.fixed
        }
        self._scratch = line([row.scratch_bytes for row in usable])
        self._temporary = line([row.temporary_bytes for row in usable])
        # Fields that some other dataset of a mix cannot place, so that no row of theirs has a place.
        self.unplaced: frozenset[str] = frozenset()

    def sizes(self, columns: Known, seconds: np.ndarray, first_step: int = 0) -> RowSizes:
        """Find the sizes of rows that have these `columns` when they reach `first_step`."""
        rows = len(seconds)
        shapes, scratch, _, temporary = find_lengths(self.transform, columns, rows, first_step)
        for name, kind in self.fixed.items():
            shapes.setdefault(name, Shapes.alike(rows, *kind))
        fields, staged = dict(zip(shapes, map(size_bytes, shapes.values()), strict=True)), np.zeros(rows, np.int64)
        for name, line in self._lines.items():
            if name not in fields:
                fields[name] = line.at(seconds) if line.per_second else 0 * staged + int(line.base)
                staged += fields[name]
        for name in self.unplaced.intersection(shapes):
            staged += fields[name]
            scratch += fields[name]
        if self._scratch != (0, 0) or self._temporary != (0, 0):
            scratch, temporary = scratch + self._scratch.at(seconds), temporary + self._temporary.at(seconds)
        if self.transform.calls_user_code:  # What torch or a C library takes is not seen, so the output counts twice.
            temporary = 2 * np.maximum(temporary, 2 * sum(fields.values(), 0 * staged))
        if self.extra.worker or self.extra.per_second:
            temporary = temporary + Line(self.extra.worker, self.extra.per_second).at(seconds)
        padded = {name: fields[name] for name in self.transform.collation.padded if name in fields}
        for name, padding in self.transform.collation.padded.items():
            if padding.multiple > 1 and name in shapes:
                padded[name] = (
                    fields[name] // np.maximum(1, own := shapes[name].along(padding.axis)) * padding.width(own)
                )
        return RowSizes(shapes, fields, padded, staged, scratch, temporary)
