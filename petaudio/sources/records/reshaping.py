"""Turning the records of a toolkit's manifest into rows: each into one, into several or into none."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import IO, Any, Literal

from petaudio.sources.records.layout import Layout, Position, Record, Records


@dataclass(frozen=True)
class Reshaper:
    """A format's `function` from a record and its file's URL to rows. It raises ValueError for what it cannot honour.

    `kind` says what a record should be, and `why_none` why one gave no rows. With the `unit` "line", each record
    is {"line": text}, and with "file" the one record is {"content": text}.
    """

    function: Callable[[dict[str, Any], str], list[dict[str, Any]]]
    kind: str
    why_none: str = ""
    unit: Literal["record", "line", "file"] = "record"

    def rows(self, record: Record, url: str) -> list[Record]:
        if record.fault:
            return [record]
        try:
            values = self.function(record.value, url)
        except ValueError as error:
            return [record._replace(fault=f"it cannot be used as {self.kind}: {error}")]
        except (LookupError, TypeError, AttributeError) as error:
            what = f"it lacks {error}" if isinstance(error, KeyError) else "a value is of the wrong kind"
            return [record._replace(fault=f"it is not {self.kind} ({what}); correct it, or leave it out")]
        if not values:
            return [record._replace(fault=self.why_none, is_skipped=True)]
        text = record.text if len(values) == 1 else record.text[:200]
        return [record._replace(value=value, text=text) for value in values]


@dataclass(frozen=True)
class ReshapedFile:
    url: str
    layout: Layout
    reshaper: Reshaper
    has_names = True

    @property
    def start(self) -> Position:
        return self.layout.start

    @property
    def kind(self) -> str:
        return self.layout.kind

    def reader(self, file: IO[bytes], start: Position) -> "_ReshapedReader":
        return _ReshapedReader(self, self.layout.reader(file, start))


class _ReshapedReader:
    def __init__(self, file: ReshapedFile, records: Records) -> None:
        self._file, self._records, self._left = file, records, 0

    def __iter__(self) -> Iterator[Record]:
        for record in self._records:
            rows = self._file.reshaper.rows(record, self._file.url)
            self._left = len(rows)
            for row in rows:
                self._left -= 1
                yield row

    def position(self) -> Position | None:
        return None if self._left else self._records.position()
