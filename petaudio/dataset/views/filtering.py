"""Selecting the rows whose metadata meets a condition."""

import math
import re
from collections.abc import Iterator, Sequence, Set
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from petaudio.base.checks import require_choice, suggest
from petaudio.dataset.columns import FRAMES, SAMPLE_RATE, clip_seconds, has_stored_audio, public_schema
from petaudio.dataset.stored import Stored
from petaudio.dataset.views.durations import DURATION
from petaudio.dataset.views.selection import scan, scan_lengths, select
from petaudio.errors import OptionError

SECONDS = "audio_seconds"
_ROW = "__row"
_OPERATORS = ("==", "=", "!=", "<", "<=", ">", ">=", "in", "not in")
_FORMS = "give (column, operator, value), a list of those that must all hold, a list of such lists, or an Expression"
_ON_NULLS = "a comparison with None never holds, so use pyarrow.compute.field(column).is_valid() or .is_null()"


def filter_rows(stored: Stored, filters: Any) -> Stored:
    """Keep the rows that pass `filters`. `audio_seconds` is the probed length, as is `duration` if not a column."""
    if filters is None or (_is_list(filters) and not len(filters)):
        return stored
    mask = matching_rows(stored, filters)
    if stored.rows and not mask.any():
        on_nulls = "null[" in str(_condition(stored, filters)[0])
        remedy = _ON_NULLS if on_nulls else "check its values against the dataset's to_pandas()"
        raise OptionError(f"filters={filters!r:.200} keeps none of the {stored.rows:,} rows of {stored.url}; {remedy}")
    return stored if mask.all() else select(stored, mask)


def named_values(filters: Any, column: str) -> set[str]:
    """Give, as texts, the values that `filters` ask a column to have. `filters` have been checked."""
    if isinstance(filters, pc.Expression):
        text = str(filters)  # An Expression tells of itself in no other way.
        tests = re.findall(rf'\({re.escape(column)} == (".*?")\)|is_in\({re.escape(column)}, (.*?)\]', text, re.DOTALL)
        return {value for equal, among in tests for value in re.findall(r'"(.*?)"', equal + among)}
    if not _is_test(filters):
        return {value for each in filters or () for value in named_values(each, column)}
    name, operator, value = filters
    if name != column or operator not in ("==", "=", "in"):
        return set()
    return {str(each) for each in value} if operator == "in" else {str(value)}


def matching_rows(stored: Stored, filters: Any) -> np.ndarray:
    """Mark the rows that pass `filters`."""
    condition, empty = _condition(stored, filters)
    needed = _needed(empty, condition, 0, empty.num_columns)
    mask, first = np.zeros(stored.rows, bool), 0
    for table in _tables(stored, needed or empty.column_names[:1], _derived(stored)):
        numbers = np.arange(first, first + table.num_rows)
        first += table.num_rows
        try:
            mask[table.append_column(_ROW, pa.array(numbers)).filter(condition)[_ROW].to_numpy()] = True
        except pa.ArrowInvalid as error:
            raise OptionError(
                f"filters={filters!r:.200} fails on {stored.url} ({error}); compare with a value of the column's type"
            ) from None
    return mask


def _derived(stored: Stored) -> list[str]:
    names = stored.index.schema.names
    return [name for name in (SECONDS, DURATION) if has_stored_audio(names) and name not in names]


def _condition(stored: Stored, filters: Any) -> tuple[pc.Expression, pa.Table]:
    """Check `filters`, and give them as an expression, with an empty table of the columns that they may name."""
    schema = public_schema(stored.index.schema)
    empty = pa.schema([*schema, *(pa.field(name, pa.float64()) for name in _derived(stored))]).empty_table()
    condition = filters if isinstance(filters, pc.Expression) else _expression(filters, empty.schema)
    if fault := _fault(empty, condition):
        named = [field for field in empty.schema if field.name in str(condition) or "No match" in fault]
        raise OptionError(
            f"filters={filters!r:.200} does not fit the columns of {stored.url} ({fault}); name only columns that it "
            f"has, and compare each with a value of its type: {', '.join(f'{e.name} is {e.type}' for e in named):.300}"
        )
    return condition, empty


def _tables(stored: Stored, needed: Sequence[str], derived: Sequence[str]) -> Iterator[pa.Table]:
    columns, derived = [name for name in needed if name not in derived], [name for name in needed if name in derived]
    lengths = [name for name in (SAMPLE_RATE, FRAMES) if derived and name not in columns]
    for table in scan(stored, columns + lengths) if columns else scan_lengths(stored):
        for name in derived:
            table = table.append_column(name, pa.array(clip_seconds(table)))
        yield table


def _needed(empty: pa.Table, condition: pc.Expression, start: int, stop: int) -> list[str]:
    """Find which of these columns the condition names. An Expression does not tell, so it is tried without them."""
    if not _fault(empty.select([*range(start), *range(stop, empty.num_columns)]), condition):
        return []
    if stop - start == 1:
        return [empty.field(start).name]
    middle = (start + stop) // 2
    return _needed(empty, condition, start, middle) + _needed(empty, condition, middle, stop)


def _fault(empty: pa.Table, condition: pc.Expression) -> str:
    try:
        empty.filter(condition)
    except pa.ArrowException as error:
        return str(error).splitlines()[0][:200]
    return ""


def _is_list(value: Any) -> bool:
    return isinstance(value, Sequence) and not isinstance(value, str | bytes)


def _is_test(value: Any) -> bool:
    return _is_list(value) and len(value) == 3 and isinstance(value[0], str)


def _expression(filters: Any, schema: pa.Schema) -> pc.Expression:
    any_of = [filters] if _is_test(filters) else filters
    any_of = [any_of] if _is_list(any_of) and all(map(_is_test, any_of)) else any_of
    if not (_is_list(any_of) and all(_is_list(each) and len(each) and all(map(_is_test, each)) for each in any_of)):
        raise OptionError(f"filters={filters!r:.200} is not understood; {_FORMS}")
    tests = [[_checked(test, schema) for test in each] for each in any_of]
    try:
        return pq.filters_to_expression(tests)
    except (pa.ArrowException, TypeError, ValueError, OverflowError) as error:
        raise OptionError(
            f"filters={filters!r:.200} is not understood ({error}); compare with a number or a text, "
            "or after 'in' with a list of values of one type"
        ) from None


def _checked(test: Sequence[Any], schema: pa.Schema) -> tuple[str, str, Any]:
    (name, operator, value), names = test, schema.names
    if name == SECONDS and name not in names:
        raise OptionError(
            f"filters names {name!r}, which is not a column, since these clips have not been measured; "
            f"convert the rows with petaudio.convert, or filter by one of {', '.join(names)}"
        )
    if name not in names:
        raise OptionError(f"filters names {name!r}, which is not a column; {suggest(name, names)}")
    require_choice("a filter's operator", operator, _OPERATORS)
    if pa.types.is_integer(schema.field(name).type) and isinstance(value, float) and abs(value) < 2**63:
        # Arrow would make floats of the column, and refuse its large values.
        rounded = math.ceil(value) if operator in ("<", ">=") else math.floor(value)
        value = rounded if rounded == value or operator[0] in "<>" else value
    if operator not in ("in", "not in"):
        return name, operator, value
    if not (_is_list(value) or isinstance(value, Set | np.ndarray)):
        raise OptionError(f"the filter {(name, operator, value)!r:.200} needs a list of values")
    return name, operator, list(value)
