"""Choosing a reader's rows by Petastorm's `filters` and `predicate`."""

import dataclasses
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from petaudio.base.arrow import to_pandas
from petaudio.base.checks import suggest
from petaudio.dataset.stored import Stored
from petaudio.dataset.views.filtering import filter_rows
from petaudio.dataset.views.selection import scan, select
from petaudio.errors import OptionError, PetaudioError, TransformError, reason_of
from petaudio.integrations.petastorm.predicates import require_predicate

_NUMBER = re.compile(r"-?\d{1,18}", re.ASCII)
_FORM = (
    "it gets whole columns as pandas Series, and must return a boolean for each row: combine tests with & and |, "
    "or use column.map(test) for a function of one value"
)


def partition_names(stored: Stored) -> list[str]:
    """Name the columns that come from `key=value` folders."""
    return list(dict.fromkeys(name for part in stored.index.parts for name in part.partition))


def with_numbered_partitions(stored: Stored) -> Stored:
    """Read partitions such as `month=01` as integers, as Petastorm does. Elsewhere petaudio keeps the zero."""
    schema, parts = stored.index.schema, stored.index.parts
    for name in partition_names(stored):
        values = [part.partition.get(name) for part in parts]
        if all(isinstance(value, str) and _NUMBER.fullmatch(value) for value in values):
            schema = schema.set(schema.get_field_index(name), pa.field(name, pa.int64()))
            parts = [
                dataclasses.replace(part, partition=part.partition | {name: int(part.partition[name])})
                for part in parts
            ]
    return Stored(stored.url, dataclasses.replace(stored.index, schema=schema, parts=parts), stored.storage)


def choose_rows(stored: Stored, filters: Any, predicate: Any) -> Stored:
    """Make a view of the rows that pass both `filters` and `predicate`."""
    numbered = {name for name in partition_names(stored) if pa.types.is_integer(stored.index.schema.field(name).type)}
    stored = filter_rows(stored, _with_numbers(filters, numbered))
    if predicate is None:
        return stored
    fields, names = sorted(require_predicate(predicate).get_fields()), stored.index.schema.names
    for name in set(fields or [""]) - set(names):
        raise OptionError(f"predicate names {name!r}, which is not a column; {suggest(name, names)}")
    masks = (
        _by_partition(stored, predicate) if fields == sorted(partition_names(stored)) else _by_row(stored, predicate)
    )
    mask = np.concatenate([np.zeros(0, bool), *masks])
    if stored.rows and not mask.any():
        raise OptionError(
            f"predicate keeps none of the {stored.rows:,} rows of {stored.url}; check its values and their types"
        )
    return stored if mask.all() else select(stored, mask)


def _with_numbers(filters: Any, numbered: set[str]) -> Any:
    """Rewrite tests such as `("year", "=", "2020")`, which Petastorm allows on partitions that are numbers."""
    if not isinstance(filters, list | tuple):
        return filters
    if len(filters) == 3 and isinstance(filters[0], str):
        name, operator, value = filters
        return (name, operator, _as_number(value)) if name in numbered else filters
    return [_with_numbers(each, numbered) for each in filters]


def _as_number(value: Any) -> Any:
    if isinstance(value, list | tuple | set | frozenset):
        return list(map(_as_number, value))
    return int(value) if isinstance(value, str) and _NUMBER.fullmatch(value) else value


def _by_partition(stored: Stored, predicate: Any) -> Iterator[np.ndarray]:
    for number, part in enumerate(stored.index.parts):
        values = {name: part.partition.get(name) for name in predicate.get_fields()}
        try:
            yield np.full(part.rows, bool(predicate.do_include(values)))
        except Exception as error:
            raise TransformError(
                f"predicate failed on {stored.part_url(number)} ({reason_of(error)}); its fields are the partition "
                f"columns, so it gets single values, here {values}, and must return one boolean"
            ) from error


def _by_row(stored: Stored, predicate: Any) -> Iterator[np.ndarray]:
    first = 0
    for table in filter(len, scan(stored, sorted(predicate.get_fields()))):
        try:
            result = predicate.do_include(to_pandas(table))
        except Exception as error:
            advice = "" if isinstance(error, PetaudioError) else f"; {_FORM}"
            raise TransformError(
                f"predicate failed on the {len(table):,} rows from {stored.where(first)} ({reason_of(error)}){advice}"
            ) from error
        if (mask := np.asarray(result)).shape != (len(table),) or mask.dtype != bool:
            raise TransformError(
                f"predicate returned {mask.dtype} of the shape {mask.shape} for the {len(table):,} rows from "
                f"{stored.where(first)}; {_FORM}"
            )
        first += len(table)
        yield mask
