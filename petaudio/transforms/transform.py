"""A spec bound to the columns of one dataset: what sizing measures and the loader runs."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import pyarrow as pa

from petaudio.base.checks import suggest
from petaudio.errors import OptionError
from petaudio.storage.files import Storage
from petaudio.transforms.piece import Piece


class Field(NamedTuple):
    """One row's value. An axis that varies is None; so is the whole shape, where even the axes are unknown."""

    dtype: Any
    shape: tuple[int | None, ...] | None

    @property
    def fixed(self) -> bool:
        return self.shape is not None and None not in self.shape


@dataclass(frozen=True)
class Inputs:
    """The columns, and where their audio is.

    `audio_column` names the audio, and `audio_uri` was resolved from it if there is such a column.
    `audio_root` was asked for and overrides `audio_uri`; `default_root` serves where there is neither.
    `path_map` has prefixes and what replaces them. A dataset that has `moved` has its folder then and now.
    """

    names: Sequence[str]
    audio_column: str | None = None
    audio_root: str | None = None
    default_root: str | None = None
    storage: Storage = field(default_factory=Storage)
    path_map: Sequence[tuple[str, str]] = ()
    moved: tuple[str, str] | None = None

    def require(self, wanted: Iterable[str], by: str) -> None:
        for name in wanted:
            if name not in self.names:
                raise OptionError(f"{by} needs {name!r}, which is not a column; {suggest(name, self.names)}")


class Draws(NamedTuple):
    """What random steps are keyed by: the seed, the epoch, and each row's number in the dataset.

    With `largest`, which is for measuring, a built-in step makes the choice that takes the most memory.
    """

    seed: int
    epoch: int
    row_ids: Sequence[int]
    largest: bool = False


class Padding(NamedTuple):
    """The last axis is filled with `value` up to the batch's longest row, and on to a `multiple`."""

    value: float
    multiple: int

    def width(self, longest: int) -> int:
        return -(-longest // self.multiple) * self.multiple


@dataclass(frozen=True)
class Collation:
    """What is done to a batch as a whole. Rows are sorted by the length of `longest_first`, one of the `padded`."""

    padded: Mapping[str, Padding] = field(default_factory=dict)
    longest_first: str | None = None


class Transform(Protocol):
    """`columns` are those to read, and `required` those among them that must not be null.

    One that `computes` does more than pick columns. With `whole_frames`, it holds all of a table's output at once.
    Only one that `calls_user_code` may drop rows. `run` leaves `collation` to whoever makes the batch.
    """

    columns: list[str]
    required: list[str]
    declared: Mapping[str, Field]
    collation: Collation
    computes: bool
    calls_user_code: bool
    whole_frames: bool

    def run(self, table: pa.Table, draws: Draws, piece: Piece) -> None:
        """Add the rows' output to `piece`, and a Failure for each row that fails."""


class Wrapper:
    """A transform that does a little more around another, and is described as that one is."""

    def __init__(self, transform: Transform) -> None:
        self._transform = transform
        self.columns, self.required, self.declared = transform.columns, transform.required, transform.declared
        self.collation, self.computes = transform.collation, transform.computes
        self.calls_user_code, self.whole_frames = transform.calls_user_code, transform.whole_frames
