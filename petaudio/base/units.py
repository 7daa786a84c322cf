"""Sizes in bytes, as people write and read them."""

import numbers
import re
from decimal import Decimal

from petaudio.errors import OptionError

KIB = 1 << 10
MIB = 1 << 20
GIB = 1 << 30
_MAX_BYTES = 1 << 63

_SIZE = re.compile(r"\s*(\d+\.?\d*|\.\d+)\s*(?:([kmgt])(ib?|b)?|b)?\s*", re.IGNORECASE | re.ASCII)


def parse_bytes(size: int | float | str, name: str = "memory_budget") -> int:
    """Read 1073741824, "1GiB" or "1g" (powers of 1024, as in Spark), or "1.5 GB" (powers of 1000)."""
    value = 0
    if isinstance(size, str):
        if match := _SIZE.fullmatch(size):
            number, prefix, suffix = match.groups()
            base = 1000 if suffix and suffix.lower() == "b" else 1024
            value = int(Decimal(number) * base ** ("kmgt".index(prefix.lower()) + 1 if prefix else 0))
    elif isinstance(size, numbers.Real) and not isinstance(size, bool) and abs(size) < _MAX_BYTES:
        value = int(size)
    if not 0 < value < _MAX_BYTES:
        raise OptionError(
            f"{name}={size!r:.80} is not a size; give a number of bytes, or text such as '512MiB' or '2GB'"
        )
    return value


def format_bytes(size: float) -> str:
    """Write a size with about three significant digits, in a form that `parse_bytes` reads."""
    for unit, scale in (("GiB", GIB), ("MiB", MIB), ("KiB", KIB)):
        if size >= scale:
            value = size / scale
            return f"{value:.{0 if value >= 100 else 1 if value >= 10 else 2}f} {unit}"
    return f"{size:.0f} B"
