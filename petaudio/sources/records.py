"""The interface of every format of file that holds records: JSON, delimited text and tar shards."""

from collections.abc import Iterator
from typing import IO, Any, NamedTuple, Protocol


class Position(NamedTuple):
    offset_bytes: int
    line: int


class Record(NamedTuple):
    """A file's record. `value` is the dict that was parsed from `text`, unless `fault` says why none was.

    `held_bytes` is what the value holds beyond its text.
    """

    line: int | None
    key: str | None
    text: str
    value: Any
    fault: str | None = None
    held_bytes: int = 0


class Records(Protocol):
    def __iter__(self) -> Iterator[Record]: ...

    def position(self) -> Position:
        """Give the position where the next record may begin. Call it between two records."""


class Layout(Protocol):
    """The format that a look at one file has shown.

    It is pickled, so that a task can start in the middle of the file.
    """

    @property
    def start(self) -> Position: ...

    def reader(self, file: IO[bytes], start: Position) -> Records: ...
