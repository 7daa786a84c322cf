"""Input rows that did not reach the dataset."""

from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa

from petaudio.storage.credentials import redact

# The kind of a row that its source asks to leave out. It is no error.
SKIPPED = "skipped"
MISSING_AUDIO = "missing audio"
# The advice for a source in which most rows' audio is not found.
WITHOUT_AUDIO = "If the rows are wanted without their audio, pass audio_column=False"
SCHEMA = pa.schema(
    [
        ("source", pa.string()),
        ("line", pa.int64()),
        ("row", pa.int64()),
        ("key", pa.string()),
        ("kind", pa.string()),
        ("reason", pa.string()),
        ("record", pa.string()),
    ]
)


class Place(NamedTuple):
    """An input row's place. `line` counts from 1, and is None in a table; `row` counts from 0 within `source`."""

    source: str
    line: int | None
    row: int
    key: str | None = None

    def __str__(self) -> str:
        where = f"row {self.row}" if self.line is None else f"line {self.line}"
        return f"{self.source} {where}" + (f" (key {self.key!r})" if self.key is not None else "")


class Reject(NamedTuple):
    """An input row left out. `kind` is the class of the fault, for counting; `record` is the row as text."""

    place: Place
    kind: str
    reason: str
    record: str

    def __str__(self) -> str:
        return redact(f"{self.place}: {self.reason}")


def to_table(rejects: Sequence[Reject]) -> pa.Table:
    def storable(value: object) -> object:
        return redact(value).encode(errors="backslashreplace").decode() if isinstance(value, str) else value

    rows = [dict(zip(SCHEMA.names, map(storable, (*reject.place, *reject[1:])), strict=True)) for reject in rejects]
    return pa.Table.from_pylist(rows, SCHEMA)
