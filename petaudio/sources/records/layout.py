"""The interface of every format of file that holds records: JSON, delimited text and tar shards."""

from collections.abc import Iterator
from typing import IO, Any, NamedTuple, Protocol


class Position(NamedTuple):
    offset_bytes: int
    line: int


class Record(NamedTuple):
    """A file's record. `value` is the dict that was parsed from `text`, unless `fault` says why none was.

    `held_bytes` is what the value holds beyond its text. One that `is_skipped` is no data, and its fault no error.
    """

    line: int | None
    key: str | None
    text: str
    value: Any
    fault: str | None = None
    held_bytes: int = 0
    is_skipped: bool = False


class Records(Protocol):
    def __iter__(self) -> Iterator[Record]: ...

    def position(self) -> Position | None:
        """Give the position where the next record may begin, if a reader can start there. Call it between records."""


class Layout(Protocol):
    """The format that a look at one file has shown.

    It is pickled, so that a task can start in the middle of the file.
    """

    @property
    def start(self) -> Position: ...

    @property
    def kind(self) -> str:
        """The format, in words."""

    @property
    def has_names(self) -> bool:
        """Whether the file says what its columns are, so that they were not named by what they hold."""

    def reader(self, file: IO[bytes], start: Position) -> Records: ...
