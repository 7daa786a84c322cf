"""Checks of arguments, with one wording for their errors."""

import dataclasses
import difflib
import math
import numbers
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from petaudio.errors import OptionError

_Options = TypeVar("_Options")


def require_int(name: str, value: Any, minimum: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < minimum:
        raise OptionError(f"{name}={value!r} must be a whole number of at least {minimum}")


def require_positive(name: str, value: Any) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not 0 < float(value) < float("inf"):
        raise OptionError(f"{name}={value!r} must be a number above 0")


def require_number(name: str, value: Any) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or math.isnan(value):
        raise OptionError(f"{name}={value!r} must be a number")


def require_whole(name: str, value: Any) -> None:
    """Require a whole number of either sign."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise OptionError(f"{name}={value!r} must be a whole number")


def require_probability(name: str, value: Any) -> None:
    require_number(name, value)
    if not 0 <= value <= 1:
        raise OptionError(f"{name}={value!r} must lie between 0 and 1")


def require_range(low_name: str, low: Any, high_name: str, high: Any) -> None:
    require_number(low_name, low)
    require_number(high_name, high)
    if not -math.inf < low <= high < math.inf:
        raise OptionError(f"{low_name}={low!r} and {high_name}={high!r} must be finite, with the smaller first")


def require_flag(name: str, value: Any) -> None:
    if isinstance(value, str) or value not in (True, False):
        raise OptionError(f"{name}={value!r} must be true or false")


def require_choice(name: str, value: Any, choices: Iterable[str]) -> None:
    known = list(choices)
    if value not in known:
        raise OptionError(f"{name}={value!r} is not known; {suggest(value, known)}")


def require_frame_rows(value: Any) -> None:
    if isinstance(value, str):
        require_choice("frame_rows", value, ("group",))
    elif value is not None:
        require_int("frame_rows", value)


def require_names(name: str, value: Any) -> tuple[str, ...]:
    """Return `value` as a tuple of names; a single name needs no list."""
    names = tuple(value) if isinstance(value, Iterable) and not isinstance(value, str) else (value,)
    if not all(isinstance(item, str) for item in names):
        raise OptionError(f"{name}={value!r} must be a list of names")
    return names


def options_of(name: str, value: Any, kind: type[_Options]) -> _Options | None:
    """Make the dataclass for an option that is given as a dict of its fields, or as None."""
    if value is None:
        return None
    fields = dataclasses.fields(kind)  # type: ignore[arg-type]
    names = [field.name for field in fields]
    if not isinstance(value, Mapping):
        raise OptionError(f"{name}={value!r:.80} must be a dict, with keys among {', '.join(names)}")
    for key in value.keys() - set(names):
        raise OptionError(f"{name} has the key {key!r}, which is not known; {suggest(key, names)}")
    for field in fields:
        if field.default is dataclasses.MISSING and field.name not in value:
            raise OptionError(f"{name} needs the key {field.name!r}")
    return kind(**{key: each.item() if hasattr(each, "item") else each for key, each in value.items()})


def suggest(given: Any, known: Iterable[str]) -> str:
    """Word the remedy for a name that is not among `known`."""
    names = list(known)
    close = difflib.get_close_matches(str(given), names, n=1)
    return (f"did you mean {close[0]!r}? " if close else "") + f"choose from {', '.join(names)}"
