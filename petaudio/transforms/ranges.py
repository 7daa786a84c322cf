"""Checks of the numbers that steps take."""

import math
import numbers
from typing import Any

from petaudio.errors import OptionError


def require_number(name: str, value: Any) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or math.isnan(value):
        raise OptionError(f"{name}={value!r} must be a number")


def require_whole(name: str, value: Any) -> None:
    """Of either sign."""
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
