"""The length of every row's clip or tokens, without reading any audio."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from petaudio.base.checks import suggest
from petaudio.dataset.columns import LENGTH_SCHEMA, clip_seconds
from petaudio.dataset.stored import Stored
from petaudio.dataset.views.selection import scan, scan_lengths
from petaudio.errors import DatasetError, OptionError

DURATION = "duration"
_MEASURE = "if its rows name audio, convert it with petaudio.convert, which measures the clips"


def scan_seconds(stored: Stored) -> Iterator[np.ndarray]:
    """Yield the seconds of the rows' clips: as a conversion probed them, or else as a `duration` column has them."""
    schema = stored.index.schema
    if {*LENGTH_SCHEMA.names} <= {*schema.names}:
        yield from map(clip_seconds, scan_lengths(stored))
        return
    kind = schema.field(DURATION).type if DURATION in schema.names else pa.null()
    if not (pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)):
        raise DatasetError(
            f"{stored.url} has neither clip lengths nor a numeric {DURATION!r} column; {_MEASURE}. Beside stored "
            f"features, keep the columns {', '.join(LENGTH_SCHEMA.names)}. For rows with no audio, use batch_size "
            "in place of max_batch_seconds"
        )
    first = 0
    for table in scan(stored, [DURATION]):
        seconds = table[DURATION].cast(pa.float64(), safe=False).to_numpy()
        for row in (first + np.flatnonzero(~(seconds >= 0))[:1]).tolist():
            where = stored.where(row)
            raise DatasetError(
                f"{where} has no {DURATION}; leave it out with filters=('{DURATION}', '>', 0), or, {_MEASURE}"
            )
        first += len(seconds)
        yield seconds


def scan_tokens(stored: Stored, column: str) -> Iterator[np.ndarray]:
    """Yield the rows' lengths as a column of whole numbers has them."""
    schema = stored.index.schema
    if column not in schema.names:
        raise OptionError(f"length_column={column!r} is not a column of {stored.url}; {suggest(column, schema.names)}")
    kind = schema.field(column).type
    if not (pa.types.is_integer(kind) or pa.types.is_floating(kind)):
        raise OptionError(
            f"length_column={column!r} holds {kind}; name a column that has each row's length as a number"
        )
    first = 0
    for table in scan(stored, [column]):
        lengths = table[column].cast(pa.float64(), safe=False).to_numpy()
        wrong = np.flatnonzero(~((lengths >= 0) & (lengths == np.floor(lengths))))
        if len(wrong):
            row = int(wrong[0])
            raise DatasetError(
                f"{stored.where(first + row)} has {column}={table[column][row]}, where a length is needed; correct it, "
                f"or leave such rows out with filters=({column!r}, '>', 0)"
            )
        first += len(lengths)
        yield lengths
