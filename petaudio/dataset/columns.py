"""The columns that a conversion adds for audio, and how a row is named in messages."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

URI = "audio_uri"
SAMPLE_RATE = "audio_sample_rate"
CHANNELS = "audio_channels"
FRAMES = "audio_frames"

AUDIO_FIELDS = (
    pa.field(URI, pa.string()),
    pa.field(SAMPLE_RATE, pa.int32()),
    pa.field(CHANNELS, pa.int32()),
    pa.field(FRAMES, pa.int64()),
)
AUDIO_COLUMNS = tuple(field.name for field in AUDIO_FIELDS)


def clip_seconds(table: pa.Table) -> np.ndarray:
    """The length of each row's clip; 0 where there is none."""
    if FRAMES not in table.column_names or SAMPLE_RATE not in table.column_names:
        return np.zeros(table.num_rows)
    return np.nan_to_num(table[FRAMES].to_numpy() / table[SAMPLE_RATE].to_numpy())


def row_label(row: Mapping[str, Any]) -> str:
    """The value by which a person would know a row: its note name, its audio, or its first text."""
    for name in ("note_str", URI, *row):
        if isinstance(value := row.get(name), str):
            return f"{name}={value[:200]!r}"
    return ""
