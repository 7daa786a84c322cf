"""What is known of a spec's fields and a dataset's columns before any row is read."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pyarrow as pa

from petaudio.base.arrow import LIST_TYPES
from petaudio.base.checks import suggest
from petaudio.dataset.columns import ENCODED, TAR, pointer_prefixes
from petaudio.errors import OptionError
from petaudio.storage.files import Storage


class Field(NamedTuple):
    """The type of one row's value. An axis that varies is None; so is the whole shape, where it is unknown."""

    dtype: Any
    shape: tuple[int | None, ...] | None

    @property
    def fixed(self) -> bool:
        return self.shape is not None and None not in self.shape


Fields = Mapping[str, Field]


@dataclass(frozen=True)
class Inputs:
    """A dataset's columns, and where their audio is.

    `audio_column` names the audio, and `audio_uri` was resolved from it if there is such a column.
    `audio_root` was asked for and overrides `audio_uri`; `default_root` serves where there is neither.
    `path_map` has prefixes and what replaces them. A dataset that has `moved` has its folder then and now.
    A row fails if more than `most_samples` have to be decoded for it. `lists` are the columns of lists.
    The `hidden` columns reach a batch or a user's function only if the spec names them.
    """

    names: Sequence[str]
    audio_column: str | None = None
    audio_root: str | None = None
    default_root: str | None = None
    storage: Storage = field(default_factory=Storage)
    path_map: Sequence[tuple[str, str]] = ()
    moved: tuple[str, str] | None = None
    most_samples: int | None = None
    lists: frozenset[str] = frozenset()
    hidden: frozenset[str] = frozenset()

    @property
    def readable(self) -> list[str]:
        """The `names`, and beside each pointer to stored audio the `audio_encoded` that can be read through it."""
        encoded = {prefix + TAR: prefix + ENCODED for prefix in pointer_prefixes(self.names)}
        return list(dict.fromkeys(each for name in self.names for each in (encoded.get(name, name), name)))

    @property
    def visible(self) -> list[str]:
        """The columns that are meant where a spec takes all of them."""
        return [name for name in self.readable if name not in self.hidden]

    def require(self, wanted: Iterable[str], by: str) -> None:
        names = set(self.readable)
        for name in wanted:
            if name not in names:
                raise OptionError(f"{by} needs {name!r}, which is not a column; {suggest(name, self.visible)}")


def list_columns(schema: pa.Schema) -> frozenset[str]:
    return frozenset(each.name for each in schema if each.type.id in LIST_TYPES)


class Padding(NamedTuple):
    """A field's padding: with `value`, up to the batch's longest row and on to a `multiple`, along an `axis`."""

    value: float
    multiple: int
    axis: int = -1

    def width(self, longest: Any) -> Any:
        return -(-longest // self.multiple) * self.multiple


@dataclass(frozen=True)
class Collation:
    """The padding and sorting of a batch. Rows are sorted by the length of `longest_first`, one of the `padded`."""

    padded: Mapping[str, Padding] = field(default_factory=dict)
    longest_first: str | None = None

    @property
    def sorting_axis(self) -> int:
        return self.padded[self.longest_first].axis if self.longest_first else -1
