"""The adapter that runs users' functions of one row: `Map`, `Filter`, and subclasses of `Step`."""

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from petaudio.audio.arrays import Arrays
from petaudio.base.checks import require_flag, require_names
from petaudio.errors import OptionError, TransformError
from petaudio.transforms.fields import Field, Fields
from petaudio.transforms.piece import NOT_SET, Piece
from petaudio.transforms.steps.base import BuiltinStep, Step
from petaudio.transforms.values import from_python


@dataclass(frozen=True)
class _Function(BuiltinStep):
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

    def _call_each(self, piece: Piece, checked: Callable[[Any], Any]) -> list[Any]:
        """Call the function on each row, and `checked` on its result before the next call."""
        names = list(piece.columns)

        def call(number: int, *values: Any) -> Any:
            row = {name: value for name, value in zip(names, values, strict=True) if value is not NOT_SET}
            return checked(self.function(row, piece.generator(number)) if self.random else self.function(row))

        return piece.each(call, range(len(piece)), *map(piece.values, names))


@dataclass(frozen=True)
class Map(_Function):
    """Call `function(row)` with a dict of the row's fields. The fields that it returns join the row and the batch.

    `reads` lists the fields that it uses, so that other columns are not read. `writes` declares what it returns,
    as {name: (dtype, shape)}; Petastorm's readers need that, and petaudio's loader does not. With `random`, the call
    is `function(row, generator)`, and the numpy generator depends on the seed, the epoch and the row alone.
    """

    _: KW_ONLY
    writes: Mapping[str, tuple[Any, Sequence[int | None]]] | None = None

    @property
    def writes_more(self) -> bool:
        return self.writes is None

    def describe(self, fields: Fields) -> Mapping[str, Field]:
        try:
            return {name: Field(dtype, tuple(shape)) for name, (dtype, shape) in (self.writes or {}).items()}
        except (AttributeError, TypeError, ValueError):
            raise OptionError(f"writes={self.writes!r} must have the form {{name: (dtype, shape)}}") from None

    def run(self, piece: Piece) -> None:
        results = self._call_each(piece, lambda result: self._fields(result, piece))
        for name in {name: None for result in results for name in result}:
            if isinstance(column := piece.columns.get(name), Arrays) and column.rates is not None:
                piece.rates[name] = column.rates
            before = piece.values(name) if any(name not in result for result in results) else results
            piece.columns[name] = [result.get(name, old) for result, old in zip(results, before, strict=True)]
            if self.writes is None:
                piece.written[name] = None

    def _fields(self, result: Any, piece: Piece) -> dict[str, Any]:
        if not isinstance(result, Mapping):
            raise TransformError(f"{self._name} returned {type(result).__name__}; return a dict of the fields to set")
        if missing := [name for name in self.writes or () if name not in result]:
            raise TransformError(f"{self._name} did not return {missing[0]!r}, which `writes` declares")
        return {name: copied(from_python(result[name]), piece) for name in self.writes or result}

    @property
    def _name(self) -> str:
        return str(self.function.__qualname__) if inspect.ismethod(self.function) else "Map's function"


@dataclass(frozen=True)
class Filter(_Function):
    """Keep the rows for which `function(row)` is true. `reads` and `random` are as for `Map`."""

    drops_rows = True

    def run(self, piece: Piece) -> None:
        piece.keep(self._call_each(piece, bool))


def copied(value: Any, piece: Piece) -> Any:
    """Copy a value that a function returned, if it is an array, since the function may use its memory again."""
    if not isinstance(value, np.ndarray):
        return value
    copy = piece.scratch(value.size, value.dtype.newbyteorder("=")).reshape(value.shape)
    copy[...] = value
    return copy


def as_builtin(step: Step) -> BuiltinStep:
    """Wrap a user's own step in a `Map`."""
    if type(step).apply is not Step.apply:
        return Map(step.apply, reads=step.reads, writes=step.writes, random=True)
    if not isinstance(step, BuiltinStep):
        raise OptionError(f"the step {type(step).__name__} does nothing; give it a method apply(self, row, random)")
    return step
