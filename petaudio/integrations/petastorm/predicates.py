"""Petastorm's predicates, which choose rows by their stored values."""

import abc
import hashlib
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from petaudio.errors import OptionError


class PredicateBase(abc.ABC):
    """The base of a predicate of your own, for the `predicate` of a reader or a converter's loader.

    A predicate is applied once, when the reader is made, and reads only its own columns.

    Examples:
        >>> from petaudio.predicates import PredicateBase
        >>> class Long(PredicateBase):
        ...     def get_fields(self):
        ...         return {"duration"}
        ...     def do_include(self, values):
        ...         return values["duration"] > 2
        >>> with petaudio.make_batch_reader(dataset.url, predicate=Long()) as reader:
        ...     all((frame.duration > 2).all() for frame in reader)
        True
    """

    @abc.abstractmethod
    def get_fields(self) -> set[str]:
        """Name the columns that the predicate reads.

        Returns:
            The names of the columns.
        """

    @abc.abstractmethod
    def do_include(self, values: Any) -> Any:
        """Decide which rows to keep.

        Args:
            values: A pandas DataFrame of some rows. If the fields are exactly the dataset's partition columns, it is
                a dict of one partition's values instead, as in Petastorm.

        Returns:
            A boolean for each row of the DataFrame, or a single boolean for a partition.
        """


class _ValueTest(PredicateBase):
    """A predicate that tests each value of one column."""

    def __init__(self, field: str) -> None:
        self._field = field

    def get_fields(self) -> set[str]:
        return {self._field}

    def do_include(self, values: Any) -> Any:
        found = values[self._field]
        return found.map(self._passes) if isinstance(found, pd.Series) else self._passes(found)

    @abc.abstractmethod
    def _passes(self, value: Any) -> bool:
        """Test one row's value."""


class in_set(_ValueTest):
    """A predicate that keeps the rows whose value in a column is one of those given.

    Args:
        inclusion_values: The values to keep.
        predicate_field: The name of the column.

    Examples:
        >>> from petaudio.predicates import in_set
        >>> in_set({"en", "fr"}, "language").do_include({"language": "de"})
        False
    """

    def __init__(self, inclusion_values: Iterable[Any], predicate_field: str) -> None:
        super().__init__(predicate_field)
        self._values = _as_set(inclusion_values)

    def _passes(self, value: Any) -> bool:
        return value in self._values


class in_intersection(_ValueTest):
    """A predicate that keeps the rows whose list in a column holds at least one of the values given.

    The second argument is the name of the column. A row whose list is null is left out.

    Args:
        inclusion_values: The values to look for.

    Examples:
        >>> from petaudio.predicates import in_intersection
        >>> in_intersection(["dog", "cat"], "tags").do_include({"tags": ["rain", "dog"]})
        True
    """

    def __init__(self, inclusion_values: Iterable[Any], _predicate_field: str) -> None:
        super().__init__(_predicate_field)
        self._values = _as_set(inclusion_values)

    def _passes(self, value: Any) -> bool:
        if value is not None and not isinstance(value, list | tuple | np.ndarray):
            raise OptionError(f"in_intersection needs lists, and {self._field!r} holds {value!r:.60}; use in_set")
        return value is not None and not self._values.isdisjoint(value)


class in_pseudorandom_split(_ValueTest):
    """A predicate that keeps one part of a split, by a hash of each row's value in a column.

    Equal values always fall in the same part, and it is the part that Petastorm gives them.

    Args:
        fraction_list: The share of the values in each part, from 0 to 1. The shares hold only on average.
        subset_index: The number of the part to keep, from 0.
        predicate_field: The name of the column, such as a speaker's id.

    Examples:
        >>> from petaudio.predicates import in_pseudorandom_split
        >>> parts = [in_pseudorandom_split([0.8, 0.2], number, "speaker") for number in (0, 1)]
        >>> sum(part.do_include({"speaker": "p225"}) for part in parts)
        1
    """

    def __init__(self, fraction_list: Sequence[float], subset_index: int, predicate_field: str) -> None:
        super().__init__(predicate_field)
        if not 0 <= subset_index < len(fraction_list):
            raise OptionError(f"subset_index={subset_index} must be from 0 to {len(fraction_list) - 1}")
        self._low, self._high = (
            sum(fraction_list[:stop]) * (sys.maxsize - 1) for stop in (subset_index, subset_index + 1)
        )

    def _passes(self, value: Any) -> bool:
        # A null turns the integers of its frame into floats, which must not move them to another part.
        if isinstance(value, float):
            value = None if np.isnan(value) else int(value) if value.is_integer() else value
        digest = hashlib.md5(str(value).encode(), usedforsecurity=False).digest()
        return self._low <= int.from_bytes(digest) % sys.maxsize < self._high


class in_lambda(PredicateBase):
    """A predicate that calls a function of yours with the columns that you name.

    Args:
        predicate_fields: The names of the columns, in the order of the function's arguments.
        predicate_func: A function that gets a pandas Series for each column, and returns a boolean for each row. If
            the columns are exactly the dataset's partition columns, it gets single values and returns one boolean.
        state_arg: One more argument for the function, passed last. By default there is none.

    Examples:
        >>> from petaudio.predicates import in_lambda
        >>> short = in_lambda(["duration"], lambda duration: duration < 2)
        >>> with petaudio.make_batch_reader(dataset.url, predicate=short) as reader:
        ...     all((frame.duration < 2).all() for frame in reader)
        True
    """

    def __init__(
        self, predicate_fields: Sequence[str], predicate_func: Callable[..., Any], state_arg: Any = None
    ) -> None:
        if not isinstance(predicate_fields, list | tuple):
            raise OptionError(f"predicate_fields={predicate_fields!r:.60} must be a list of column names")
        self._fields, self._function = list(predicate_fields), predicate_func
        self._state = () if state_arg is None else (state_arg,)

    def get_fields(self) -> set[str]:
        return set(self._fields)

    def do_include(self, values: Any) -> Any:
        return self._function(*(values[name] for name in self._fields), *self._state)


class in_negate(PredicateBase):
    """A predicate that keeps the rows that another one leaves out.

    Args:
        predicate: The predicate to reverse.

    Examples:
        >>> from petaudio.predicates import in_negate, in_set
        >>> bool(in_negate(in_set({"en"}, "language")).do_include({"language": "de"}))
        True
    """

    def __init__(self, predicate: PredicateBase) -> None:
        self._predicate = require_predicate(predicate)

    def get_fields(self) -> set[str]:
        return self._predicate.get_fields()

    def do_include(self, values: Any) -> Any:
        return np.logical_not(self._predicate.do_include(values))


class in_reduce(PredicateBase):
    """A predicate that combines others.

    Args:
        predicate_list: The predicates to combine.
        reduce_func: `all` to keep the rows that pass every one, or `any` for those that pass at least one. Any other
            function gets the list of their results, each with a boolean for every row, and returns one of that kind.

    Examples:
        >>> from petaudio.predicates import in_reduce, in_set
        >>> both = in_reduce([in_set({"en"}, "language"), in_set({"train"}, "split")], all)
        >>> bool(both.do_include({"language": "en", "split": "test"}))
        False
    """

    def __init__(self, predicate_list: Sequence[PredicateBase], reduce_func: Callable[[list[Any]], Any]) -> None:
        self._predicates, self._reduce = list(map(require_predicate, predicate_list)), reduce_func

    def get_fields(self) -> set[str]:
        return {name for predicate in self._predicates for name in predicate.get_fields()}

    def do_include(self, values: Any) -> Any:
        results = [predicate.do_include(values) for predicate in self._predicates]
        if self._reduce in (all, np.all):
            return np.all(results, axis=0)
        return np.any(results, axis=0) if self._reduce in (any, np.any) else self._reduce(results)


def require_predicate(predicate: Any) -> Any:
    """Return a predicate of petaudio's or of Petastorm's, and refuse anything else."""
    if not (hasattr(predicate, "get_fields") and hasattr(predicate, "do_include")):
        raise OptionError(
            f"predicate={predicate!r:.60} is not a predicate; make one with petaudio.predicates, whose in_lambda "
            "takes a function"
        )
    return predicate


def _as_set(values: Iterable[Any]) -> set[Any]:
    if isinstance(values, str):
        raise OptionError(f"inclusion_values={values!r:.60} would stand for its letters; write [{values!r:.60}]")
    return set(values)
