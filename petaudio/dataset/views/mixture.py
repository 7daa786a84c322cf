"""Several datasets to be loaded as one."""

import dataclasses
import itertools
import numbers
import os
import posixpath
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from petaudio.base.checks import require_names
from petaudio.dataset.columns import ROW_INDEX
from petaudio.dataset.index import Part
from petaudio.dataset.kept import RowNumbers
from petaudio.dataset.stored import Stored
from petaudio.errors import OptionError
from petaudio.storage.credentials import redact


@dataclass(frozen=True)
class Mix:
    """A set of datasets for `make_torch_dataloader`, as `petaudio.mix` returns it. The weights sum to 1."""

    datasets: tuple[Any, ...]
    weights: tuple[float, ...] | None
    names: tuple[str, ...]
    source_field: str | None


def mix(
    datasets: Sequence[Any],
    weights: Sequence[float] | None = None,
    *,
    names: Sequence[str] | None = None,
    source_field: str | None = "source",
) -> Mix:
    """Combine several datasets, for one loader to draw on in set proportions.

    An epoch has as many rows as the datasets have together. A dataset whose weight is above its share of those is gone
    through several times, with new random draws. The loader's spec and `filters` apply to each dataset, and each must
    then give the same fields.

    Args:
        datasets: A list of datasets, or of anything else that `petaudio.make_torch_dataloader` takes, other than a mix
            or a balanced dataset.
        weights: A number for each dataset, in proportion to which rows are taken from it. The shares hold in every
            batch, as nearly as its size allows, unless batches are made by duration. A weight of 0 leaves its dataset
            out. Default: None, so that each row comes once an epoch.
        names: A name for each dataset. Default: the names of their folders or files, or if two are alike, their numbers
            from "0".
        source_field: The field that gives the name of each row's dataset, or None for no such field. Steps can read it
            as a column, and it comes last in a tuple. Default: "source".

    Returns:
        The mix, to give to `petaudio.make_torch_dataloader` in place of a dataset.

    Examples:
        >>> splits = dataset.split({"large": 0.75, "small": 0.25}, stable=False)
        >>> both = petaudio.mix([splits["large"], splits["small"]], [0.5, 0.5], names=["large", "small"])
        >>> [batch["source"].count("small") for batch in petaudio.make_torch_dataloader(both, batch_size=8)]
        [4, 4]
    """
    if isinstance(datasets, str) or not isinstance(datasets, Sequence) or not datasets:
        raise OptionError(f"mix takes a list of datasets, not {datasets!r:.80}")
    if any(isinstance(each, Mix) for each in datasets):
        raise OptionError("a mix cannot hold another; list all of the datasets in one, with a weight for each")
    if any(hasattr(type(each), "classes_and_weights") for each in datasets):
        raise OptionError(
            "a mix cannot hold a balanced dataset; mix the datasets themselves, or give petaudio.balance a list of "
            "datasets that have the same columns"
        )
    names = _default_names(datasets) if names is None else require_names("names", names)
    if len(set(names)) != len(names) or len(names) != len(datasets):
        raise OptionError(f"names={list(names)!r} must have a different name for each of the {len(datasets)} datasets")
    if source_field is not None and not (isinstance(source_field, str) and source_field):
        raise OptionError(f"source_field={source_field!r} must be a name, or None")
    if weights is None:
        return Mix(tuple(datasets), None, tuple(names), source_field)
    given = list(weights) if isinstance(weights, Iterable) and not isinstance(weights, Mapping) else []
    if len(given) != len(datasets) or not all(map(_is_weight, given)) or not any(given):
        raise OptionError(
            f"weights={weights!r:.80} must have a number for each of the {len(datasets)} datasets, "
            "none below 0 and some above"
        )
    used = [
        (dataset, float(weight / sum(given)), name)
        for dataset, weight, name in zip(datasets, given, names, strict=True)
        if weight
    ]
    chosen, shares, labels = zip(*used, strict=True)
    return Mix(chosen, shares, labels, source_field)


def with_row_index(stored: Stored, *, of_whole: bool = False) -> Stored:
    """Give the same rows with one more column that numbers them. A view of the result keeps those numbers.

    With `of_whole`, the rows of a view have the numbers that they have in the whole dataset. The column takes the place
    of a stored one of its name.
    """
    parts = []
    whole_starts = itertools.accumulate((part.physical.rows for part in stored.index.parts), initial=0)
    for part, first, whole_first in zip(stored.index.parts, stored.part_starts, whole_starts, strict=False):
        numbers = RowNumbers(whole_first, None) if of_whole else RowNumbers(first, part.kept)
        partition = part.physical.partition | {ROW_INDEX: numbers}
        whole = part.whole and dataclasses.replace(part.whole, partition=partition)
        parts.append(dataclasses.replace(part, partition=partition, whole=whole))
    others = [field for field in stored.index.schema if field.name != ROW_INDEX]
    schema = pa.schema([*others, pa.field(ROW_INDEX, pa.int64())], stored.index.schema.metadata)
    return Stored(stored.url, dataclasses.replace(stored.index, schema=schema, parts=parts), stored.storage)


def with_source(stored: Stored, field: str, name: str) -> Stored:
    """Give the same rows with one more column that has `name` throughout."""
    if field in stored.index.schema.names:
        raise OptionError(f"{stored.url} has a column {field!r} already; give mix another source_field, or None")
    return with_labels(stored, field, [name] * len(stored.index.parts))


def with_labels(stored: Stored, field: str, labels: Sequence[str]) -> Stored:
    """Give the same rows with one more column, which has a text of `labels` for each file."""

    def labelled(part: Part, label: str) -> Part:
        whole = part.whole and labelled(part.whole, label)
        return dataclasses.replace(part, partition=part.partition | {field: label}, whole=whole)

    schema = stored.index.schema.append(pa.field(field, pa.string()))
    parts = [labelled(part, label) for part, label in zip(stored.index.parts, labels, strict=True)]
    return Stored(stored.url, dataclasses.replace(stored.index, schema=schema, parts=parts), stored.storage)


def _is_weight(value: Any) -> bool:
    return isinstance(value, numbers.Real) and 0 <= float(value) < float("inf")


def _default_names(datasets: Sequence[Any]) -> Sequence[str]:
    places = (getattr(each, "url", each) for each in datasets)  # Of a DataFrame, that may be a column.
    texts = [str(place) if isinstance(place, str | os.PathLike) else "" for place in places]
    names = [posixpath.basename(redact(text).rstrip("/")) for text in texts]
    return names if all(names) and len(set(names)) == len(names) else [str(number) for number in range(len(names))]
