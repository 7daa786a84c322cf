"""Dividing a dataset's rows among named views, at random but the same for the same seed."""

import hashlib
import itertools
import math
import warnings
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from petaudio.base.checks import require_flag, require_int, require_positive, suggest
from petaudio.base.shuffling import hashes, permutation
from petaudio.dataset.stored import Stored
from petaudio.dataset.views.selection import row_mask, scan, select
from petaudio.errors import OptionError, PetaudioWarning

_ENCODED_ROWS = 1 << 16


def split(stored: Stored, fractions: Mapping[str, float], seed: int, by: str | None, stable: bool) -> dict[str, Stored]:
    require_int("seed", seed, 0)
    require_flag("stable", stable)
    if not isinstance(fractions, Mapping) or not fractions:
        raise OptionError(f"fractions={fractions!r:.80} must be a dict such as {{'train': 0.9, 'validation': 0.1}}")
    for name, fraction in fractions.items():
        require_positive(f"fractions[{name!r}]", fraction)
    if not math.isclose(total := sum(fractions.values()), 1, abs_tol=1e-6):
        raise OptionError(f"the fractions add up to {total:g}; make them add up to 1, so that no row is left out")
    if stable:
        return _stable_split(stored, fractions, seed, by)
    if stored.index.earlier:
        message = (
            f"{stored.url} has been appended to, and this split moves rows between its sides as a dataset grows, so "
            "rows that a model was trained on may now be held out; pass stable=True, and evaluate only models that "
            "were trained on such a split"
        )
        warnings.warn(message, PetaudioWarning, stacklevel=3)
    if by is None:
        owners, order = None, permutation(stored.rows, seed)
    else:
        owners, keys = _values(stored, by, seed)
        order = np.argsort(keys, kind="stable")
    if len(order) < len(fractions):
        what = "rows" if by is None else f"different values of {by!r}"
        remedy = "convert more rows" if by is None else "split by a column with more values"
        raise OptionError(
            f"the dataset has {len(order)} {what}, too few for {len(fractions)} splits; ask for fewer, or {remedy}"
        )
    ends = np.cumsum(np.ones(len(order), np.int64) if owners is None else np.bincount(owners)[order])
    views, start = {}, 0
    for number, (name, reach) in enumerate(zip(fractions, np.cumsum(list(fractions.values())), strict=True), 1):
        stop = int(np.abs(ends - reach / total * stored.rows).argmin()) + 1
        stop = min(max(stop, start + 1), len(order) - (len(fractions) - number))  # None is left empty.
        chosen = np.zeros(len(order), bool)
        chosen[order[start:stop]] = True
        views[name], start = select(stored, chosen if owners is None else chosen[owners]), stop
    return views


def _stable_split(stored: Stored, fractions: Mapping[str, float], seed: int, by: str | None) -> dict[str, Stored]:
    """Give each row or value a side by its own hash alone. A row is known by its place, which an append leaves."""
    if by is not None:
        owners, keys = _values(stored, by, seed)
        keys = keys[owners]
    elif stored.index.written_to:
        keys = hashes(np.flatnonzero(np.concatenate([row_mask(part) for part in stored.index.parts])), seed)
    else:
        raise OptionError(
            f"petaudio did not write {stored.location}, so its rows may change places; "
            "for a stable split, give by= a column that tells them apart"
        )
    names = sorted(fractions, key=str)  # A config may be saved with its keys in another order.
    edges = np.cumsum([fractions[name] for name in names])[:-1] / math.fsum(fractions.values())
    sides = np.searchsorted(edges, keys / 2.0**64, "right")
    views = {name: select(stored, sides == names.index(name)) for name in fractions}
    for name in (name for name, view in views.items() if not view.rows):
        message = f"the stable split {name!r} has no rows; raise its fraction, or try another seed"
        warnings.warn(message, PetaudioWarning, stacklevel=4)
    return views


def _values(stored: Stored, column: str, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Number each row's value, and hash each value to a uint64 that does not depend on the other rows."""
    schema = stored.index.schema
    if column not in schema.names:
        raise OptionError(f"by={column!r} is not a column; {suggest(column, schema.names)}")
    if pa.types.is_nested(schema.field(column).type):
        raise OptionError(f"by={column!r} holds {schema.field(column).type}; split by a column of text or numbers")
    known, owners, pending = pa.array([], schema.field(column).type), [np.empty(0, np.int64)], list[pa.Array]()
    for table in itertools.chain(scan(stored, [column]), [None]):
        pending += [] if table is None else table[column].chunks
        # The known values are hashed again each time, so at least as many new rows are taken with them.
        if pending and (table is None or sum(map(len, pending)) >= max(_ENCODED_ROWS, 2 * len(known))):
            encoded = pc.dictionary_encode(pa.chunked_array([known, *pending]), null_encoding="encode")
            owners.append(np.concatenate([chunk.indices.to_numpy() for chunk in encoded.chunks])[len(known) :])
            known, pending = encoded.chunks[-1].dictionary, []
    digests = (hashlib.sha256(f"{seed} {value!r}".encode()).digest()[:8] for value in known.to_pylist())
    return np.concatenate(owners), np.frombuffer(b"".join(digests), ">u8").astype(np.uint64)
