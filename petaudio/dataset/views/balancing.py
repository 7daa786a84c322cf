"""A dataset to be sampled by class or by weight."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from petaudio.base.checks import require_int, require_number, suggest
from petaudio.dataset.stored import Stored
from petaudio.dataset.views.mixture import Mix
from petaudio.dataset.views.selection import scan
from petaudio.errors import OptionError


@dataclass(frozen=True)
class Balance:
    """A dataset for `make_torch_dataloader`, as `petaudio.balance` returns it."""

    dataset: Any
    by: str | None
    exponent: float
    rows_per_value: int | None
    weights: str | None

    def __str__(self) -> str:
        options = {name: value for name, value in vars(self).items() if name != "dataset" and value is not None}
        return f"balance({', '.join(f'{name}={value!r}' for name, value in options.items())})"

    def classes_and_weights(self, stored: Stored) -> tuple[np.ndarray, np.ndarray]:
        """Read each row's class as a number, and work out its weight."""
        name = self.by or self.weights or ""
        if name not in stored.index.schema.names:
            raise OptionError(
                f"balance names {name!r}, which is not a column; {suggest(name, stored.index.schema.names)}"
            )
        kind = stored.index.schema.field(name).type
        column = pa.chunked_array([chunk for table in scan(stored, [name]) for chunk in table[name].chunks], kind)
        if column.null_count or not len(column):
            where = stored.where(pc.index(column.is_null(), True).as_py()) if len(column) else stored.url
            raise OptionError(f"{where} has no {name} to balance by; fill it in, or leave such rows out with filters=")
        if self.weights:
            weights = (
                column.to_numpy().astype(float) if pa.types.is_integer(kind) or pa.types.is_floating(kind) else -1.0
            )
            if not (np.all(np.isfinite(weights) & (weights >= 0)) and np.any(weights)):
                raise OptionError(f"the weights in {name!r} must be numbers, none below 0 and some above")
            return np.zeros(len(column), np.int32), np.asarray(weights)
        if not pa.types.is_list(kind):
            classes = _numbered(column)
            return classes, np.bincount(classes)[classes] ** (self.exponent - 1.0)
        if self.rows_per_value:
            raise OptionError(f"rows_per_value needs one class for each row, and {name!r} has lists; leave it out")
        classes, rows = _numbered(pc.list_flatten(column)), pc.list_parent_indices(column).to_numpy()
        weights = np.bincount(rows, np.bincount(classes)[classes] ** (self.exponent - 1.0), len(column))
        unlabelled = int(np.count_nonzero(weights == 0))  # They count as one more class.
        return np.zeros(len(column), np.int32), np.where(weights, weights, max(1, unlabelled) ** (self.exponent - 1.0))


def balance(
    dataset: Any,
    by: str | None = None,
    *,
    exponent: float = 0.0,
    rows_per_value: int | None = None,
    weights: str | None = None,
) -> Balance:
    """Sample a dataset by class or by weight. Give the result to `make_torch_dataloader`, as you would a mix.

    Args:
        dataset: A dataset, or anything else that `make_torch_dataloader` takes but a mix.
        by: The column with each row's class, or with a list of its classes. Default: "label", unless `weights` is set.
        exponent: A class's share is in proportion to its rows to this power: 0 is uniform, 1 is as stored. Default: 0.
        rows_per_value: K, for batches of `batch_size / K` different classes with K neighbouring rows each.
            Default: None.
        weights: In place of `by`, a column of numbers in proportion to which rows are drawn. Default: None.

    Returns:
        The dataset to load. An epoch has as many rows as it has, in a random order, and repeats as few as it can.
    """
    if isinstance(dataset, Mix | Balance):
        raise OptionError("balance takes one dataset; to balance several, convert a list of them into one")
    require_number("exponent", exponent)
    if not 0 <= exponent <= 1:
        raise OptionError(f"exponent={exponent} must lie between 0, for uniform classes, and 1, for the stored shares")
    if rows_per_value is not None:
        require_int("rows_per_value", rows_per_value)
    if weights is not None and (by is not None or rows_per_value or exponent):
        raise OptionError("weights decides every row's chance, so by, exponent and rows_per_value cannot go with it")
    if not isinstance(name := "label" if by is None and weights is None else by or weights, str):
        raise OptionError(f"by and weights take a column's name, and not {name!r:.60}")
    return Balance(dataset, None if weights else name, float(exponent), rows_per_value and int(rows_per_value), weights)


def _numbered(column: pa.ChunkedArray) -> np.ndarray:
    try:
        return np.asarray(pc.index_in(column, pc.unique(column)).to_numpy())
    except pa.ArrowNotImplementedError:
        raise OptionError(
            f"a class cannot be of the type {column.type}; balance by a column of texts or numbers"
        ) from None
