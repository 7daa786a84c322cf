"""The keys and conventions of NeMo's manifests."""

import re
from collections.abc import Collection
from typing import Any

AUDIO_KEYS = ("audio_filepath", "audio_filename", "audio_file")
OFFSET, DURATION, SHARD, SKIP = "offset", "duration", "shard_id", "_skipme"
NUMBER_COLUMNS = (OFFSET, DURATION, SHARD)
KEYS = frozenset((*AUDIO_KEYS, *NUMBER_COLUMNS))

_FURTHER_SEGMENT = re.compile(r"-sub\d+(?=\.\w+$|$)")


def has_segments(names: Collection[str], audio_column: str | None) -> bool:
    """Whether rows name segments. Outside NeMo's format, a `duration` with no `offset` only describes the file."""
    if audio_column in AUDIO_KEYS:
        return OFFSET in names or DURATION in names
    return OFFSET in names and DURATION in names


def is_skipped(value: Any) -> bool:
    """Whether a value of `_skipme` is set. It is a flag or a reason, and either may have been saved as text."""
    if isinstance(value, str):
        return value.strip().lower() not in ("", "false", "0", "0.0")
    return bool(value) and value == value


def member_names(name: str) -> tuple[str, ...]:
    """List the names that a tarred entry may have in its shard. `a-sub1.wav` is a further segment of `a.wav`."""
    whole = _FURTHER_SEGMENT.sub("", name)
    return tuple(dict.fromkeys((name, whole, name.replace("/", "_"), whole.replace("/", "_"))))
