"""The columns and conventions of NSynth's tables."""

from typing import Any

AUDIO_COLUMN = "note_str"
KEY_COLUMN = "record_key"
FLAGS_COLUMN = "qualities"

# These are integers even in a copy that went through pandas and came out as 49.0.
NUMBER_COLUMNS = ("pitch", "velocity", "sample_rate", "note", "instrument", "instrument_family", "instrument_source")


def keep_key(key: str, record: dict[str, Any]) -> None:
    """Make the key of a record one of its columns. In NSynth's `examples.json` it is the note's name."""
    if record.get(AUDIO_COLUMN) is None and (AUDIO_COLUMN in record or ("pitch" in record and "velocity" in record)):
        record[AUDIO_COLUMN] = key
    column = KEY_COLUMN
    while record.get(AUDIO_COLUMN) != key and record.setdefault(column, key) != key:
        column += "_"
