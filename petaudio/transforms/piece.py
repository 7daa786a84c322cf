"""A piece: some rows of one batch, held as columns, which is what a step works on."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from petaudio.audio.arrays import Allocate, Arrays, Shapes
from petaudio.dataset.columns import ENCODED
from petaudio.transforms.values import Values, from_arrow
from petaudio.transforms.work import Call, Compute, NeedsValuesError, Place, Work

# A stored column stays in Arrow's memory until something looks at its values.
Column: TypeAlias = Values | Arrays | pa.ChunkedArray


class StoppedError(BaseException):
    """The signal that the loader was told to stop while a thread was working or waiting."""


class _NotSet:
    def __repr__(self) -> str:
        return "not set"


# The value of a field that a function returned for other rows, and not for this one.
NOT_SET = _NotSet()


class Draws(NamedTuple):
    """The keys of random steps: the seed, the epoch, and a key for each row, which is usually its number.

    With `largest`, which is for measuring, a built-in step makes the choice that takes the most memory.
    """

    seed: int
    epoch: int
    keys: np.ndarray
    largest: bool = False


class Failure(NamedTuple):
    """The error of the row at a `position`. No row is `lost` if a frame failed and then its parts did not."""

    position: int
    error: Exception
    lost: bool = True


class Piece:
    """A few rows as columns, with all that a step may ask for while it works on them.

    A row keeps its position among the batch's input rows when others fail or are dropped. `written` has the fields
    that functions returned without declaring them, and `rates` those that waveforms had before a function replaced
    them. Whoever runs the piece sets where its memory comes from: the batch's `places`, and otherwise `scratch`.
    A piece that is a whole batch has no memory yet, and notes its `work` for later. `next_step` is the first that
    has not run.
    """

    def __init__(self, columns: dict[str, Column], draws: Draws, first_position: int = 0) -> None:
        self.columns, self.draws = columns, draws
        self.positions = np.arange(first_position, first_position + len(draws.keys))
        self.failures: list[Failure] = []
        self.written: dict[str, None] = {}
        self.rates: dict[str, np.ndarray] = {}
        self.places: Mapping[str, Place] = {}
        self.scratch: Allocate = np.empty
        self.stopped: Callable[[], bool] = bool
        self.work: Work | None = None
        self.next_step, self.adds_rows = 0, False
        self._generators: dict[int, np.random.Generator] = {}

    def __len__(self) -> int:
        return len(self.positions)

    def part(self, start: int, stop: int, scratch: tuple[np.ndarray, int] | None = None) -> "Piece":
        """Make a piece of some of the rows. `scratch` is what `Work.run` gave for them."""
        rows, (seed, epoch, keys, largest) = slice(start, stop), self.draws
        columns = {
            name: each.part(rows, scratch) if isinstance(each, Arrays) else each[rows]
            for name, each in self.columns.items()
        }
        part = Piece(columns, Draws(seed, epoch, keys[rows], largest))
        part.positions, part.next_step, part.written = self.positions[rows], self.next_step, self.written.copy()
        part._generators = self._generators
        return part

    def column(self, name: str) -> Values | Arrays:
        column = self.columns.get(name)
        if isinstance(column, pa.ChunkedArray):
            column = from_arrow(column)
            if name != ENCODED:  # The decoder reads that from Arrow's memory.
                self.columns[name] = column
        return [NOT_SET] * len(self.positions) if column is None else column

    def values(self, name: str) -> Values:
        """Give a column as one value for each row."""
        if isinstance(column := self.columns.get(name), list | np.ndarray):
            return column
        if self.work and isinstance(column, Arrays) and column.data is None:
            raise NeedsValuesError
        found = self.column(name)
        return found.rows() if isinstance(found, Arrays) else found

    def generator(self, row: int) -> np.random.Generator:
        """Give a row's random generator, which depends on the seed, the epoch and the row alone."""
        if (position := int(self.positions[row])) not in self._generators:
            seed, epoch, keys, _ = self.draws
            self._generators[position] = np.random.default_rng((seed, epoch, int(keys[row])))
        return self._generators[position]

    def allocate(self, name: str, shapes: Shapes) -> Arrays:
        """Replace a field by new memory: its place in the batch if it fits there, where its old value may be too."""
        if self.work:
            arrays = self.work.declare(name, shapes)
        else:
            claimed = self.places[name].claim(self.positions, shapes) if name in self.places else None
            arrays = Arrays.empty(shapes, self.scratch) if claimed is None else claimed
        self.columns[name] = arrays
        return arrays

    def compute(self, function: Compute, *columns: Any) -> None:
        """Make `function` fill the arrays among some columns: now, or later and a few rows at a time."""
        if self.work:
            self.work.calls.append(Call(self.work.stage, function, columns))
        elif len(self.positions) and (errors := function(*columns)):
            self.fail(errors)

    def each(self, function: Callable[..., Any], *columns: Iterable[Any]) -> list[Any]:
        """Call `function` with each row's values. A row for which it raises fails, and has no result."""
        results, errors = [], {}
        for row, values in enumerate(zip(*columns, strict=True)):
            if self.stopped():
                raise StoppedError
            try:
                results.append(function(*values))
            except Exception as error:
                errors[row] = error
        if errors:
            self.fail(errors)
            errors.clear()  # Their tracebacks lead here, and such a cycle would keep a batch's memory.
        return results

    def fail(self, errors: Mapping[int, Exception]) -> None:
        """Drop some rows, each for an error."""
        self.failures += [Failure(int(self.positions[row]), error) for row, error in errors.items()]
        self.keep([row not in errors for row in range(len(self))])

    def keep(self, wanted: Sequence[Any]) -> None:
        """Drop the rows for which `wanted` is false."""
        if all(wanted):
            return
        rows, taken = np.flatnonzero(wanted), dict[int, Any]()

        def take_once(column: Column) -> Any:
            """Pick the rows, so that a column that the work refers to is still the same object there."""
            return taken.setdefault(id(column), (column, take(column, rows)))[1]

        self.columns = {name: take_once(column) for name, column in self.columns.items()}
        if self.work:
            self.work.keep(take_once)
        self.rates = {name: rates[rows] for name, rates in self.rates.items()}
        self.positions, self.draws = self.positions[rows], self.draws._replace(keys=self.draws.keys[rows])


def take(column: Column, rows: np.ndarray) -> Any:
    if isinstance(column, list):
        return [column[row] for row in rows.tolist()]
    return column.take(rows) if isinstance(column, pa.ChunkedArray) else column[rows]
