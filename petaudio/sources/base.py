"""The interface of every source, and the chunks and splits that it is read in."""

import dataclasses
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeVar

import pyarrow as pa

from petaudio.clips.bounds import Bounds
from petaudio.dataset.rejects import Place, Reject
from petaudio.sources.meaning import Meaning
from petaudio.sources.splits import Splits
from petaudio.sources.tasks import Workload

if TYPE_CHECKING:
    from petaudio.sources.folders.contents import Contents

Result = TypeVar("Result")
CHUNK_ROWS = 1024


@dataclass(frozen=True)
class Chunk:
    """Some rows, where each came from, and the rows among them that are rejected so far.

    Once it is prepared, `stamps` stand for the audio files that were read for it, as they were then, and it
    comes from `source_rows` that were not rejected, for which `decoded_seconds` of audio were decoded.
    """

    table: pa.Table
    places: Sequence[Place]
    rejects: Sequence[Reject] = field(default_factory=list)
    counts: Mapping[str, int] = field(default_factory=dict)
    stamps: Sequence[str] = ()
    source_rows: int | None = None
    decoded_seconds: float = 0.0

    def only(self, rows: Sequence[int]) -> "Chunk":
        """Give some of the rows, which are in order, and none of the rejects."""
        table = self.table if len(rows) == self.table.num_rows else self.table.take(pa.array(rows, pa.int64()))
        return Chunk(table, [self.places[row] for row in rows])

    def without(self, faults: dict[int, tuple[str, str]]) -> "Chunk":
        """Move rows to the rejects. `faults` gives the kind and the reason by position."""
        if not faults:
            return self
        kept = [row for row in range(self.table.num_rows) if row not in faults]
        return Chunk(
            self.table.take(pa.array(kept, pa.int64())),
            [self.places[row] for row in kept],
            sorted([*self.rejects, *self.rejected(faults)], key=lambda reject: reject.place.row),
        )

    def rejected(self, faults: dict[int, tuple[str, str]]) -> list[Reject]:
        records = self.table.take(list(faults)).to_pylist() if faults else []
        return [
            Reject(self.places[row], kind, reason, json.dumps(record, ensure_ascii=False, default=_described))
            for (row, (kind, reason)), record in zip(faults.items(), records, strict=True)
        ]


def _described(value: Any) -> str:
    return f"<{len(value):,} bytes>" if isinstance(value, bytes) else str(value)


class Split(Protocol):
    """A run of a source's rows. It is pickled, and read where the work is done."""

    def read(self) -> Iterator[Chunk]: ...


class Runner(Protocol):
    """A runner of functions where the work is done: in threads, or on Spark's executors."""

    @property
    def cores(self) -> int: ...

    def run(self, tasks: Sequence[Callable[[], Result]]) -> list[Result]: ...


@dataclass(frozen=True)
class Hints:
    """What a source's `format` says of its rows, so that it need not be inferred.

    Attributes:
        format: The format, in words.
        audio_column: The column that names the audio.
        bounds: The columns that rows are cut by, or False if rows are whole files.
        roots: Where audio is looked for without an `audio_root`. They may be relative to the row's file.
        tars: The tar files that the audio is in.
        splits: The corpus's own splits.
        meaning: The user's options on what the columns mean, and where those leave it open, the format's.
        nested_bounds: The bounds of the segments that each row lists, and that it has not been cut into.
        is_text_guessed: Whether the transcripts come from text with no header to say what it is.
        lists_clips: Whether the rows were made from a list of audio files, and not from a table.
        is_unpacked: Whether its files came out of a tar file, and are deleted after the conversion.
        contents: The files of the folder that was given as the source.
    """

    format: str
    audio_column: str | None = None
    bounds: Bounds | Literal[False] | None = None
    roots: tuple[str, ...] = ()
    tars: str | None = None
    splits: Splits | None = None
    meaning: Meaning = field(default_factory=Meaning)
    nested_bounds: Bounds | None = None
    is_text_guessed: bool = False
    lists_clips: bool = False
    is_unpacked: bool = False
    contents: "Contents | None" = None

    def with_splits(self, file_urls: Sequence[str], *, by_name: bool = False) -> "Hints":
        return dataclasses.replace(self, splits=self.splits or Splits.among(file_urls, by_name=by_name))


class Source(Protocol):
    """A source whose schema and row count are known. `rows` includes those that will be rejected.

    If it is `in_files`, its places name files.
    """

    schema: pa.Schema
    hints: Hints
    in_files: bool

    @property
    def rows(self) -> int: ...

    def sample(self, rows: int) -> Iterator[Chunk]:
        """Yield about `rows` rows from all over the source, and those that declare the longest `duration`."""

    def first_chunks(self, rows: int) -> Iterator[Chunk]:
        """Yield the first `rows` rows."""

    def process(self, work: Callable[[int, Split], Result], workload: Workload, runner: Any) -> list[Result]:
        """Call `work(number, split)` for splits that cover the source, and return the results in row order."""


def spread(total: int, count: int) -> list[int]:
    """Pick up to `count` evenly spaced positions below `total`, the first and the last among them."""
    count = min(count, total)
    return [(total - 1) * step // max(1, count - 1) for step in range(count)]
