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
                f"balance({'weights' if self.weights else 'by'}={name!r}) names no column of {stored.url}; "
                f"{suggest(name, stored.index.schema.names)}"
            )
        kind = stored.index.schema.field(name).type
        column = pa.chunked_array([chunk for table in scan(stored, [name]) for chunk in table[name].chunks], kind)
        if not len(column):
            raise OptionError(f"{stored.url} has no rows to balance; give a dataset that has some")
        if column.null_count:
            raise OptionError(
                f"{stored.where(pc.index(column.is_null(), True).as_py())} has no {name} to balance by; fill it in, "
                f"or leave such rows out with filters=pyarrow.compute.field({name!r}).is_valid()"
            )
        if self.weights:
            return np.zeros(len(column), np.int32), _checked_weights(stored, name, column)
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
    """Make a loader draw a dataset's rows by class or by weight, so that rare classes come more often.

    An epoch has as many rows as the dataset has after the loader's `filters`, always in a random order. Each row and
    each class comes its expected number of times, rounded up or down, and a row that comes again gets new random
    draws. Planning takes 96 bytes a row from the loader's budget.

    A batch's rows lie all over the dataset, so its Parquet is read once for every 32 MiB of rows that are delivered.
    That is cheap for metadata, and slow for a large dataset of features. Stored audio is read only for the rows drawn.

    Args:
        dataset: A dataset, or anything else that `petaudio.make_torch_dataloader` takes, other than a mix.
        by: The column with each row's class, or with a list of its classes. With lists, a row has the sum of its
            classes' weights, and the rows with empty lists are one more class. A text such as "a,b" is one class, so
            make lists of such texts before you convert. Default: "label", unless `weights` is given.
        exponent: A number from 0 to 1. A class's share is in proportion to its rows to this power, so 0 makes the
            classes equally common, and 1 leaves them as they are stored. Default: 0.
        rows_per_value: The number of rows of each class in a batch, as contrastive losses need. A batch then has
            `batch_size / rows_per_value` different classes, each with its rows side by side. A loader's state can then
            be restored only at the same batch size. Default: None.
        weights: A column of numbers, in proportion to which rows are drawn. It cannot go with the other options.
            Default: None.

    Returns:
        The balanced dataset, to give to `petaudio.make_torch_dataloader`.

    Examples:
        >>> dataset.to_pandas()["label"].value_counts().to_dict()
        {'yes': 12, 'no': 4}
        >>> batch = next(iter(petaudio.make_torch_dataloader(petaudio.balance(dataset, by="label"), batch_size=16)))
        >>> batch["label"].count("yes"), batch["label"].count("no")
        (8, 8)
    """
    if isinstance(dataset, Balance):
        raise OptionError("this dataset is balanced already; to go by two columns, balance by one that joins them")
    if isinstance(dataset, Mix):
        raise OptionError("balance takes no mix; give it a list of datasets that have the same columns")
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


def _checked_weights(stored: Stored, name: str, column: pa.ChunkedArray) -> np.ndarray:
    rule = f"the weights in {name!r} must be numbers, none below 0 and some above"
    if not (pa.types.is_integer(column.type) or pa.types.is_floating(column.type)):
        raise OptionError(
            f"{rule}, and it holds {column.type}; cast it to float, or if it holds classes, pass it as by"
        )
    weights = np.asarray(column.to_numpy(), float)
    for row in np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))[:1].tolist():
        raise OptionError(
            f"{rule}, and {stored.where(row)} has {weights[row]}; correct it, or leave such rows out with "
            f"filters=[({name!r}, '>=', 0), ({name!r}, '<', float('inf'))]"
        )
    if not weights.any():
        raise OptionError(f"{rule}, and all are 0; raise those of the rows that should be drawn")
    return weights


def _numbered(column: pa.ChunkedArray) -> np.ndarray:
    try:
        return np.asarray(pc.index_in(column, pc.unique(column)).to_numpy())
    except pa.ArrowNotImplementedError:
        raise OptionError(
            f"a class cannot be of the type {column.type}; balance by a column of texts or numbers"
        ) from None
