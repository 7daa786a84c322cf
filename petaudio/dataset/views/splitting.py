"""Dividing a dataset's rows among named views, at random but the same for the same seed.

Experiments depend on which side a row gets, so the arithmetic here never changes.
"""

import decimal
import hashlib
import itertools
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from petaudio.base.checks import require_positive, suggest
from petaudio.base.shuffling import hashes
from petaudio.dataset.columns import public_schema
from petaudio.dataset.stored import Stored
from petaudio.dataset.views.selection import row_mask, scan
from petaudio.errors import OptionError

_ENCODED_ROWS = 1 << 16


class Groups(NamedTuple):
    """Rows that go to a side together: each row's group in `owners`, and a random uint64 for each group in `draws`.

    `what` names the groups in a message, as in "recordings".
    """

    owners: np.ndarray
    draws: np.ndarray
    what: str

    @classmethod
    def of_keys(cls, keys: np.ndarray, seed: int, what: str) -> "Groups":
        """Group the rows that have the same integer key."""
        different, owners = np.unique(keys, return_inverse=True)
        return cls(owners, hashes(different, seed), what)

    def redrawn(self, times: int) -> "Groups":
        """Draw anew, for rows that the same draws have chosen `times` times already."""
        return self._replace(draws=hashes(self.draws, times))

    def are_parted(self, sides: np.ndarray) -> bool:
        """Whether any group has rows on two sides."""
        side_of_group = np.zeros(len(self.draws), sides.dtype)
        side_of_group[self.owners] = sides
        return bool((side_of_group[self.owners] != sides).any())


def require_fractions(fractions: Any) -> None:
    if not isinstance(fractions, Mapping) or not fractions:
        raise OptionError(f"fractions={fractions!r:.80} must be a dict such as {{'train': 0.9, 'validation': 0.1}}")
    for name, fraction in fractions.items():
        require_positive(f"fractions[{name!r}]", fraction)
    total = sum(fractions.values())
    if not math.isclose(total, 1, abs_tol=1e-6):
        raise OptionError(f"the fractions add up to {total:g}; make them add up to 1, so that no row is left out")


def draw_ranges(fractions: Mapping[str, float], *, stable: bool) -> dict[str, tuple[float, float]]:
    """Give each side's range of draws, from 0 to 1, in rising order. An exact split only comes near to them."""
    # A config may be saved with its keys in another order, which must not move a stable split's rows.
    names = sorted(fractions, key=str) if stable else list(fractions)
    ends = np.cumsum([fractions[name] for name in names]) / math.fsum(fractions.values())
    return dict(zip(names, itertools.pairwise([0.0, *ends.tolist()]), strict=True))


def stable_sides(groups: Groups, fractions: Mapping[str, float]) -> np.ndarray:
    """Give each row the number of its side among `fractions`, by its group's own draw alone."""
    _require_enough(groups, fractions)
    ranges = draw_ranges(fractions, stable=True)
    edges = [low for low, _ in ranges.values()][1:]
    numbers = np.array([list(fractions).index(name) for name in ranges], np.int32)
    sides = numbers[np.searchsorted(edges, groups.draws / 2.0**64, "right")]
    for name, count in zip(fractions, np.bincount(sides, minlength=len(fractions)), strict=True):
        if not count:
            raise OptionError(
                f"the split {name!r} gets none of the {len(groups.draws):,} {groups.what}; raise its fraction, try "
                "another seed, or pass stable=False for exact fractions. Rows that were converted from one side of a "
                "split need another seed than that split had"
            )
    return sides[groups.owners]


def exact_sides(groups: Groups, fractions: Mapping[str, float]) -> np.ndarray:
    """Give each row the number of its side among `fractions`, with shares as near to those as the groups allow."""
    _require_enough(groups, fractions)
    order = np.argsort(groups.draws, kind="stable")
    ends = np.cumsum(np.bincount(groups.owners)[order])
    total = sum(fractions.values())
    sides = np.zeros(len(order), np.int32)
    start = 0
    for number, reach in enumerate(np.cumsum(list(fractions.values()))):
        nearest = int(np.abs(ends - reach / total * len(groups.owners)).argmin()) + 1
        later_sides = len(fractions) - number - 1
        stop = min(max(nearest, start + 1), len(order) - later_sides)  # None is left empty.
        sides[order[start:stop]] = number
        start = stop
    return sides[groups.owners]


def single_rows(rows: int, seed: int) -> Groups:
    numbers = np.arange(rows)
    return Groups(numbers, hashes(numbers, seed), "rows")


def rows_by_place(stored: Stored, seed: int) -> Groups:
    """Make each row a group, known by its place in the whole dataset. An append leaves those places as they are."""
    if not stored.index.written_to:
        raise OptionError(
            f"petaudio did not write {stored.location}, so its rows may change places; "
            "for a stable split, leave out by, or give a column that tells the rows apart"
        )
    places = np.flatnonzero(np.concatenate([row_mask(part) for part in stored.index.parts]))
    return Groups(np.arange(stored.rows), hashes(places, seed), "rows")


def groups_by_column(stored: Stored, column: str, seed: int, *, whole_as_integers: bool) -> Groups:
    """Group the rows by a column's values. With `whole_as_integers`, 7.0 draws as 7 does, and NaN as a null."""
    schema = public_schema(stored.index.schema)
    if column not in schema.names:
        raise OptionError(f"by={column!r} is not a column; {suggest(column, schema.names)}")
    if pa.types.is_nested(schema.field(column).type):
        raise OptionError(f"by={column!r} holds {schema.field(column).type}; split by a column of text or numbers")
    owners, values = numbered_values(stored, column)
    if whole_as_integers:
        values = [_plain_number(value) for value in values]
    digests = (hashlib.sha256(f"{seed} {value!r}".encode()).digest()[:8] for value in values)
    draws = np.frombuffer(b"".join(digests), ">u8").astype(np.uint64)
    return Groups(owners, draws, f"different values of {column!r}")


def numbered_values(stored: Stored, column: str) -> tuple[np.ndarray, list[Any]]:
    """List a column's different values in order of appearance, and give each row the number of its value."""
    kind = public_schema(stored.index.schema).field(column).type
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    known = pa.array([], kind)
    owners = [np.empty(0, np.int64)]
    pending: list[pa.Array] = []
    for table in itertools.chain(scan(stored, [column]), [None]):
        pending += [] if table is None else table[column].cast(kind).chunks
        # The known values are hashed again each time, so at least as many new rows are taken with them.
        if pending and (table is None or sum(map(len, pending)) >= max(_ENCODED_ROWS, 2 * len(known))):
            encoded = pc.dictionary_encode(pa.chunked_array([known, *pending]), null_encoding="encode")
            owners.append(np.concatenate([chunk.indices.to_numpy() for chunk in encoded.chunks])[len(known) :])
            known = encoded.chunks[-1].dictionary
            pending = []
    return np.concatenate(owners), known.to_pylist()


def _plain_number(value: Any) -> Any:
    if not isinstance(value, float | np.floating | decimal.Decimal):
        return value
    if math.isnan(value):
        return None
    return int(value) if math.isfinite(value) and value == int(value) else value


def _require_enough(groups: Groups, fractions: Mapping[str, float]) -> None:
    if len(groups.draws) < len(fractions):
        raise OptionError(
            f"the dataset has {len(groups.draws)} {groups.what}, too few for {len(fractions)} splits; ask for fewer, "
            "give by= a column with more values, or pass by='row_index' to divide row by row"
        )
