"""The one size model: the bytes of any rows after a transform, from their clips' lengths.

What steps tell of their lengths is exact. For all else a line is fitted to a few measured rows. The plan of row
groups, the host's budget and the device's all ask this model.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from petaudio.audio.arrays import Shapes
from petaudio.transforms.plan import Plan, Written
from petaudio.transforms.sizes.measure import ArrayKind, MeasuredRow
from petaudio.transforms.step import Memory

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

    def part(self, start: int, stop: int) -> "RowSizes":
        """Give the sizes of a run of the rows."""
        rows = slice(start, stop)
        return RowSizes(
            {name: each[rows] for name, each in self.shapes.items()},
            {name: each[rows] for name, each in self.fields.items()},
            {name: each[rows] for name, each in self.padded.items()},
            self.staged[rows],
            self.scratch[rows],
            self.temporary[rows],
        )


class SizeModel:
    """The sizes of one dataset's rows after a `plan`, which learns here what its functions write.

    `columns` are those of some rows, which show what lengths can tell: the shapes of the `exact` fields. Its clips last
    up to `longest` seconds. The arrays in `varying` are declared, or were seen, to differ in shape. Those in `fixed`
    were always of one kind. Steps keep `held_bytes` for all workers together.
    """

    def __init__(self, plan: Plan, measured: Sequence[MeasuredRow], columns: Mapping[str, Any], longest: float) -> None:
        self.plan = plan
        plan.learn(frozenset(name for row in measured for name in row.written))
        self._memories = [Memory() if each.is_measured else each.step.memory or Memory() for each in plan.steps]
        self.held_bytes = sum(each.held_bytes for each in self._memories)
        self._stated = Line(
            sum(each.worker_bytes for each in self._memories), sum(each.bytes_per_second for each in self._memories)
        )
        usable = [row for row in measured if row.output_rows]
        seconds = np.array([row.seconds for row in usable])
        self.fields = list({name: None for row in usable for name in row.field_bytes})
        known, _ = plan.follow(columns, len(next(iter(columns.values()), ())))
        self.exact = frozenset(self._outputs(known))
        unsure = self._find_kinds(usable, seconds, longest)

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

    def sizes(self, columns: Mapping[str, Any], seconds: np.ndarray, first_step: int = 0) -> RowSizes:
        """Find the sizes of rows that have these `columns` when they reach `first_step`."""
        rows = len(seconds)
        known, written = self.plan.follow(columns, rows, first_step)
        shapes = self._outputs(known)
        scratch, temporary = self._working_bytes(written, shapes, rows)
        for name, kind in self.fixed.items():
            shapes.setdefault(name, Shapes.alike(rows, *kind))
        fields = {name: each.size_bytes for name, each in shapes.items()}
        staged = np.zeros(rows, np.int64)
        for name, line in self._lines.items():
            if name not in fields:
                fields[name] = line.at(seconds) if line.per_second else np.full(rows, int(line.base))
                staged += fields[name]
        for name in self.unplaced.intersection(shapes):
            staged += fields[name]
            scratch += fields[name]
        for name in self.plan.collation.packed.keys() & shapes.keys():  # Their rows are copied once more.
            staged += fields[name]
        if any(self._scratch) or any(self._temporary):
            scratch += self._scratch.at(seconds)
            temporary += self._temporary.at(seconds)
        if self.plan.calls_user_code:  # What torch or a C library takes is not seen, so the output counts twice.
            temporary = 2 * np.maximum(temporary, 2 * sum(fields.values()))
        if any(self._stated):
            temporary += self._stated.at(seconds)
        return RowSizes(shapes, fields, self._padded(shapes, fields), staged, scratch, temporary)

    def _find_kinds(self, usable: Sequence[MeasuredRow], seconds: np.ndarray, longest: float) -> set[str]:
        """Set `varying` and `fixed`. Return the fields of which it is not sure whether they vary."""
        declared = self.plan.declared
        kinds: dict[str, set[ArrayKind]] = {}
        for row in usable:
            for name, found in row.array_kinds.items():
                kinds.setdefault(name, set()).update(found)
        self.varying = frozenset(
            [name for name, field in declared.items() if not (field.fixed or field.stacks)]
            + [name for name, found in kinds.items() if len({shape for shape, _ in found}) > 1]
            + [name for name, dtype in self.plan.column_types.items() if dtype.kind == "O" and name not in declared]
            + [*self.plan.collation.padded, *self.plan.collation.packed]
        )
        fixed: dict[str, Any] = {name: next(iter(found)) for name, found in kinds.items() if len(found) == 1}
        if not usable:
            typed = {name: each for name, each in declared.items() if each.shape and each.fixed and each.dtype}
            fixed = {name: (each.shape, np.dtype(each.dtype)) for name, each in typed.items()}
        unsure = set()
        # Where only clips of one length were seen, an undeclared shape may yet grow with a longer one.
        if usable and np.ptp(seconds) < 0.01 * seconds.max() < 0.0099 * longest < np.inf:
            unsure |= {name for name in kinds if name not in declared}
        if any(row.output_rows > 1 for row in usable):
            unsure |= set(fixed)
        uncounted = self.varying | self.exact | unsure
        self.fixed: dict[str, ArrayKind] = {name: kind for name, kind in fixed.items() if name not in uncounted}
        return unsure

    def _outputs(self, known: Mapping[str, Any]) -> dict[str, Shapes]:
        return {name: known[name] for name in self.plan.outputs if isinstance(known.get(name), Shapes)}

    def _working_bytes(
        self, written: Sequence[Written], outputs: Mapping[str, Shapes], rows: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Find for each row the arrays that cannot be written straight into the batch, and the temporary ones."""
        scratch = np.zeros(rows, np.int64)
        temporary = np.zeros(rows, np.int64)
        for number, name, shapes in written:
            room = outputs.get(name) if number >= self.plan.first_in_place else None
            if room is not shapes and not (room and _fits(shapes, room)):
                scratch += shapes.size_bytes
            copies = self._memories[number].row_copies
            if copies:
                temporary = np.maximum(temporary, (copies * shapes.size_bytes).astype(np.int64))
        return scratch, temporary

    def _padded(self, shapes: Mapping[str, Shapes], fields: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        padded = {}
        for name, padding in self.plan.collation.padded.items():
            if padding.multiple > 1 and name in shapes:
                lengths = shapes[name].along(padding.axis)
                padded[name] = fields[name] // np.maximum(1, lengths) * padding.width(lengths)
            elif name in fields:
                padded[name] = fields[name]
        return padded


def _fits(shapes: Shapes, room: Shapes) -> bool:
    """Whether every row fits the memory of the same row in `room`."""
    return shapes.dtype == room.dtype and shapes.leading == room.leading and not (shapes.lengths > room.lengths).any()
