"""How far a run has got, and that as the JSON of `state_dict`."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from petaudio.base.checks import require_flag, require_int, require_positive
from petaudio.errors import OptionError

STATE_VERSION = 1
_MAX_RANKS = 1 << 20
_MAX_SIZE = 1 << 63
_AFRESH = "to start an epoch afresh instead, call set_epoch"


@dataclass(frozen=True)
class Layout:
    """The options that decide how rows are dealt into batches.

    If `scattered`, a mix's turns are shuffled. With `spare_steps`, batches by length leave no row out of an epoch whose
    number of steps is fixed. Where rows are `packed`, their lengths add up to a batch's limit, and otherwise they are
    padded to its longest, and on to a `multiple`.
    """

    ranks: int
    batch_size: int | None
    max_batch_seconds: float | None
    steps_per_epoch: int | None
    drop_last: bool
    even_batches: bool
    scattered: bool = False
    spare_steps: bool = False
    max_batch_tokens: int | None = None
    length_column: str | None = None
    packed: bool = False
    multiple: int = 1

    @property
    def by_length(self) -> bool:
        return bool(self.max_batch_seconds or self.max_batch_tokens)

    def __post_init__(self) -> None:
        require_int("ranks", self.ranks)
        if self.max_batch_seconds is not None:
            require_positive("max_batch_seconds", self.max_batch_seconds)
        if self.max_batch_tokens is not None:
            require_int("max_batch_tokens", self.max_batch_tokens)
            if self.max_batch_seconds:
                raise OptionError("max_batch_seconds and max_batch_tokens are two limits of a batch; give one of them")
        if isinstance(self.length_column, str) != bool(self.max_batch_tokens):
            raise OptionError("max_batch_tokens goes with length_column, the column of each row's length; give both")
        require_int("multiple", self.multiple)
        if self.batch_size is not None or not self.by_length:
            require_int("batch_size", self.batch_size)
        if self.steps_per_epoch is not None:
            require_int("steps_per_epoch", self.steps_per_epoch)
        for name in ("drop_last", "even_batches", "scattered", "spare_steps", "packed"):
            require_flag(name, getattr(self, name))
        if self.drop_last and self.by_length:
            limit = "max_batch_seconds" if self.max_batch_seconds else "max_batch_tokens"
            raise OptionError(f"with {limit}, batches differ in rows and none is short; remove drop_last")
        for name, value in vars(self).items():  # JSON has no place for numpy's numbers.
            object.__setattr__(self, name, value.item() if isinstance(value, np.generic) else value)


# A state has these only where they differ.
_DEFAULTS = {each.name: each.default for each in dataclasses.fields(Layout) if each.default is not dataclasses.MISSING}


@dataclass(frozen=True)
class Phase:
    """A part of an epoch, in which each rank of `layout` delivered `steps` batches of what earlier phases had left."""

    layout: Layout
    steps: int


@dataclass(frozen=True)
class Position:
    """A point that a run has reached.

    The epoch is `rows` positions of the endless sequence from `origin` on; where None, the layout decides.
    `epochs_done` counts those that the same `iter()` had finished before.
    """

    epoch: int
    origin: int | None = None
    rows: int | None = None
    phases: tuple[Phase, ...] = ()
    epochs_done: int = 0


def as_state(position: Position, sequence: Mapping[str, Any]) -> dict[str, Any]:
    """Write a position as JSON values. `sequence` has all that the order of rows depends on."""
    phases = [vars(phase.layout) | {"steps": phase.steps} for phase in position.phases]
    phases = [
        {name: value for name, value in each.items() if (name, value) not in _DEFAULTS.items()} for each in phases
    ]
    counts = {name: value for name, value in vars(position).items() if name != "phases"}
    return {"version": STATE_VERSION, **sequence, **counts, "stints": phases}


def from_state(state: Any, sequence: Mapping[str, Any]) -> Position:
    if not isinstance(state, Mapping) or not isinstance(version := state.get("version"), int):
        raise OptionError(f"{state!r:.80} is not a loader's state; pass what state_dict() returned")
    if version > STATE_VERSION:
        raise OptionError(f"the loader's state has version {version}, newer than {STATE_VERSION}; upgrade petaudio")
    try:
        position = _parse(state)
        differing = [name for name, value in sequence.items() if state[name] != value]
    except (KeyError, TypeError, ValueError) as error:
        what = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise OptionError(f"the loader's state is damaged ({what}); use another checkpoint, or {_AFRESH}") from None
    if "datasets" in differing:
        raise OptionError(
            f"the loader's state is of other rows; open the same dataset, with the same filters, or {_AFRESH}"
        )
    if differing:
        then, now = (", ".join(f"{name}={each[name]!r}" for name in differing) for each in (state, sequence))
        raise OptionError(
            f"the loader's state was saved with {then}, and this loader has {now}; match it, or {_AFRESH}"
        )
    return position


def _parse(state: Mapping[str, Any]) -> Position:
    phases = tuple(
        Phase(Layout(**{field.name: each[field.name] for field in dataclasses.fields(Layout)}), each["steps"])
        for each in (_DEFAULTS | phase for phase in state["stints"])
    )
    for phase in phases:
        require_int("steps", phase.steps)
        for name, value in vars(phase.layout).items():
            if isinstance(value, int | float) and value > (_MAX_RANKS if name == "ranks" else _MAX_SIZE):
                raise ValueError(f"{name}={value} is too large")
    for name in ("epoch", "origin", "rows", "epochs_done"):
        if phases or state[name] is not None or name.startswith("epoch"):
            require_int(name, state[name], 0)
    return Position(state["epoch"], state["origin"], state["rows"], phases, state["epochs_done"])
