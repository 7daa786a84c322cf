"""Steps that call a user's function, and steps on plain values."""

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from petaudio.base.checks import require_flag, require_names
from petaudio.errors import OptionError, TransformError
from petaudio.transforms.step import Row, RowContext, Step
from petaudio.transforms.transform import Field
from petaudio.transforms.values import from_python


@dataclass(frozen=True)
class _Function(Step):
    function: Callable[..., Any]
    _: KW_ONLY
    reads: Sequence[str] | None = None
    random: bool = False

    calls_user_code = True

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise OptionError(f"{type(self).__name__} takes a function of one row, not {self.function!r:.60}")
        require_flag("random", self.random)
        if self.reads is not None:
            object.__setattr__(self, "reads", require_names("reads", self.reads))

    def needs(self) -> Collection[str] | None:
        return self.reads

    def _call(self, row: Row, context: RowContext) -> Any:
        return self.function(dict(row), context.random) if self.random else self.function(dict(row))


@dataclass(frozen=True)
class Map(_Function):
    """Call `function(row)` with a dict of the row's fields. The fields that it returns join the row and the batch.

    `reads` lists the fields that it uses, so that other columns are not read. `writes` declares what it returns,
    as {name: (dtype, shape)}; Petastorm's readers need that, and petaudio's loader does not. With `random`, the call
    is `function(row, generator)`, and the numpy generator depends on the seed, the epoch and the row alone.
    """

    _: KW_ONLY
    writes: Mapping[str, tuple[Any, Sequence[int | None]]] | None = None

    def gives(self, known: Mapping[str, Field]) -> Mapping[str, Field] | None:
        if self.writes is None:
            return None
        try:
            return {name: Field(dtype, tuple(shape)) for name, (dtype, shape) in self.writes.items()}
        except (AttributeError, TypeError, ValueError):
            raise OptionError(f"writes={self.writes!r} must have the form {{name: (dtype, shape)}}") from None

    def apply(self, row: Row, context: RowContext) -> None:
        result = self._call(row, context)
        if not isinstance(result, Mapping):
            raise TransformError(f"{self._name} returned {type(result).__name__}; return a dict of the fields to set")
        if self.writes is None:
            context.written.extend(result)
        elif missing := [name for name in self.writes if name not in result]:
            raise TransformError(f"{self._name} did not return {missing[0]!r}, which `writes` declares")
        row.update((name, from_python(result[name])) for name in self.writes or result)

    @property
    def _name(self) -> str:
        return str(self.function.__qualname__) if inspect.ismethod(self.function) else "Map's function"


@dataclass(frozen=True)
class Filter(_Function):
    """Keep the rows for which `function(row)` is true. `reads` and `random` are as for `Map`."""

    def gives(self, known: Mapping[str, Field]) -> Mapping[str, Field]:
        return {}

    def apply(self, row: Row, context: RowContext) -> bool:
        return bool(self._call(row, context))


@dataclass(frozen=True)
class DropEmpty(Step):
    """Leave out the rows whose field `lengths` is 0."""

    lengths: str

    drops_rows = True

    def needs(self) -> Collection[str]:
        return (self.lengths,)

    def gives(self, known: Mapping[str, Field]) -> Mapping[str, Field]:
        return {}

    def apply(self, row: Row, context: RowContext) -> bool:
        return bool(row[self.lengths])


@dataclass(frozen=True)
class WholeNumbers(Step):
    """Make `fields` int64, whether they were stored as other integers, as 49.0 or as text."""

    fields: tuple[str, ...]

    def needs(self) -> Collection[str]:
        return self.fields

    def gives(self, known: Mapping[str, Field]) -> Mapping[str, Field]:
        return dict.fromkeys(self.fields, Field(np.int64, ()))

    def apply(self, row: Row, context: RowContext) -> None:
        for name in self.fields:
            try:
                number = float(row[name])
            except (TypeError, ValueError):
                number = np.nan
            if not number.is_integer():
                raise TransformError(f"{name} is {row[name]}, where a whole number is needed; correct the value")
            row[name] = np.int64(number)
