"""Several datasets to be loaded as one."""

import dataclasses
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
    """Combine datasets, or anything else that `make_torch_dataloader` takes, for one loader to draw on together.

    `weights` are the chances that a row comes from each, by default in proportion to their rows. An epoch has as
    many rows as they have together. The field `source_field` gives each row's dataset by its name in `names`: by
    default its folder's, or where those are alike its number. With None there is no such field.
    """
    if isinstance(datasets, str) or not isinstance(datasets, Sequence) or not datasets:
        raise OptionError(f"mix takes a list of datasets, not {datasets!r:.80}")
    if any(isinstance(each, Mix) or hasattr(type(each), "classes_and_weights") for each in datasets):
        raise OptionError("a mix cannot hold another, or a balanced dataset; list all of the datasets in one")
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


def with_row_index(stored: Stored) -> Stored:
    """Give the same rows with one more column that numbers them. A view of the result keeps those numbers."""
    parts = []
    for part, first in zip(stored.index.parts, stored.part_starts, strict=False):
        partition = part.physical.partition | {ROW_INDEX: RowNumbers(first, part.kept)}
        whole = part.whole and dataclasses.replace(part.whole, partition=partition)
        parts.append(dataclasses.replace(part, partition=partition, whole=whole))
    schema = stored.index.schema.append(pa.field(ROW_INDEX, pa.int64()))
    return Stored(stored.url, dataclasses.replace(stored.index, schema=schema, parts=parts), stored.storage)


def with_source(stored: Stored, field: str, name: str) -> Stored:
    """Give the same rows with one more column that has `name` throughout."""
    if field in stored.index.schema.names:
        raise OptionError(f"{stored.url} has a column {field!r} already; give mix another source_field, or None")

    def labelled(part: Part) -> Part:
        whole = part.whole and labelled(part.whole)
        return dataclasses.replace(part, partition=part.partition | {field: name}, whole=whole)

    schema, parts = stored.index.schema.append(pa.field(field, pa.string())), list(map(labelled, stored.index.parts))
    return Stored(stored.url, dataclasses.replace(stored.index, schema=schema, parts=parts), stored.storage)


def _is_weight(value: Any) -> bool:
    return isinstance(value, numbers.Real) and 0 <= float(value) < float("inf")


def _default_names(datasets: Sequence[Any]) -> Sequence[str]:
    places = (getattr(each, "url", each) for each in datasets)  # Of a DataFrame, that may be a column.
    texts = [str(place) if isinstance(place, str | os.PathLike) else "" for place in places]
    names = [posixpath.basename(redact(text).rstrip("/")) for text in texts]
    return names if all(names) and len(set(names)) == len(names) else [str(number) for number in range(len(names))]
