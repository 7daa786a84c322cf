"""Dividing a dataset's rows among named views, at random but the same for the same seed."""

import hashlib
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from petaudio.base.checks import require_int, require_positive, suggest
from petaudio.base.shuffling import permutation
from petaudio.dataset.stored import Stored
from petaudio.dataset.views.selection import scan, select
from petaudio.errors import OptionError


def split(stored: Stored, fractions: Mapping[str, float], seed: int, by: str | None) -> dict[str, Stored]:
    require_int("seed", seed, 0)
    if not isinstance(fractions, Mapping) or not fractions:
        raise OptionError(f"fractions={fractions!r:.80} must be a dict such as {{'train': 0.9, 'validation': 0.1}}")
    for name, fraction in fractions.items():
        require_positive(f"fractions[{name!r}]", fraction)
    if not math.isclose(total := sum(fractions.values()), 1, abs_tol=1e-6):
        raise OptionError(f"the fractions add up to {total:g}; make them add up to 1, so that no row is left out")
    if by is None:
        owners, order = None, permutation(stored.rows, seed)
    else:
        owners, order = _values(stored, by, seed)
    if len(order) < len(fractions):
        what = "rows" if by is None else f"different values of {by!r}"
        raise OptionError(f"the dataset has {len(order)} {what}, too few for {len(fractions)} splits; ask for fewer")
    ends = np.cumsum(np.ones(len(order), np.int64) if owners is None else np.bincount(owners)[order])
    views, start = {}, 0
    for number, (name, reach) in enumerate(zip(fractions, np.cumsum(list(fractions.values())), strict=True), 1):
        stop = int(np.abs(ends - reach / total * stored.rows).argmin()) + 1
        stop = min(max(stop, start + 1), len(order) - (len(fractions) - number))  # None is left empty.
        chosen = np.zeros(len(order), bool)
        chosen[order[start:stop]] = True
        views[name], start = select(stored, chosen if owners is None else chosen[owners]), stop
    return views


def _values(stored: Stored, column: str, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Number each row's value, and give an order of the values that does not depend on the order of the rows."""
    schema = stored.index.schema
    if column not in schema.names:
        raise OptionError(f"by={column!r} is not a column; {suggest(column, schema.names)}")
    if pa.types.is_nested(schema.field(column).type):
        raise OptionError(f"by={column!r} holds {schema.field(column).type}; split by a column of text or numbers")
    numbers: dict[str, int] = {}
    owners: list[Any] = [np.empty(0, np.int64)]
    for table in scan(stored, [column]):
        encoded = pc.dictionary_encode(table[column].combine_chunks(), null_encoding="encode")
        known = [numbers.setdefault(repr(value), len(numbers)) for value in encoded.dictionary.to_pylist()]
        owners.append(np.array(known)[encoded.indices.to_numpy()])
    keys = [hashlib.sha256(f"{seed} {value}".encode()).digest() for value in numbers]
    return np.concatenate(owners), np.array(sorted(range(len(keys)), key=keys.__getitem__), np.int64)
