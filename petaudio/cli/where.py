"""The filters of `petaudio delete`, which are written as text such as `speaker = 7` or `uid in [a, b]`."""

import re
from typing import Any

import pyarrow as pa
import yaml

from petaudio.errors import OptionError

_TEST = re.compile(r"([^=!<>]+?)(?:\s*(==|!=|<=|>=|=|<|>)\s*|\s+(not in|in)\s+(?=\[))(.+)")
_SECOND_TEST = re.compile(r"[=<>&|]|\s(and|or)\s", re.IGNORECASE)
_FORM = "write it as in --where 'speaker = 7' or --where 'uid in [a, b]'"


def typed_filters(where: Any, schema: pa.Schema) -> list[tuple[str, str, Any]]:
    """Turn one test, or a list of tests that must all hold, into filters on a dataset with these columns."""
    if not where:
        raise OptionError(f"no test says which rows to delete; {_FORM}")
    return [_typed_filter(text, schema) for text in (where if isinstance(where, list) else [where])]


def _typed_filter(text: Any, schema: pa.Schema) -> tuple[str, str, Any]:
    match = _TEST.fullmatch(text.strip()) if isinstance(text, str) else None
    if not match:
        raise OptionError(f"the test {text!r} is not understood; {_FORM}")
    name, comparison, membership, value = match.groups()
    try:
        if membership:
            # This loader leaves each value as text, so that 007 and no are not taken for 7 and False.
            items = yaml.load(value, yaml.BaseLoader)
            return name, membership, [_typed(item, name, schema) for item in items]
        quoted = len(value) > 1 and value[0] == value[-1] and value[0] in "'\""
        if _SECOND_TEST.search(value) and not (quoted and value[0] not in value[1:-1]):
            raise OptionError(
                f"{text!r} looks like several tests; give each its own --where, and all must hold. "
                "If it is one value, put that in quotes"
            )
        return name, comparison, _typed(value[1:-1] if quoted else value, name, schema)
    except OptionError:
        raise
    except (yaml.YAMLError, pa.ArrowException, ValueError, TypeError) as error:
        cause = " ".join(str(error).split())
        raise OptionError(f"the test {text!r} has a value that does not fit {name!r} ({cause}); {_FORM}") from None


def _typed(text: str, name: str, schema: pa.Schema) -> Any:
    """Read a value as its column's type. What filters take besides columns, such as `audio_seconds`, are numbers."""
    if name not in schema.names or pa.types.is_integer(schema.field(name).type):
        try:
            return int(text) if text.lstrip("+-").isdecimal() else float(text)
        except ValueError:
            if name in schema.names:
                raise
            return text  # The filter is refused for its column.
    return pa.scalar(text, pa.string()).cast(schema.field(name).type).as_py()
