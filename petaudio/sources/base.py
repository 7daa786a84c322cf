"""The interface of every source, and the chunks and splits that it is read in."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

import pyarrow as pa

from petaudio.dataset.rejects import Place, Reject

Result = TypeVar("Result")
CHUNK_ROWS = 1024
_SPLITS_WANTED = 64
_SPLIT_ROWS = (1024, 1 << 18)


@dataclass(frozen=True)
class Chunk:
    """Some rows, where each came from, and the rows among them that are rejected so far.

    Once it is prepared, `stamps` stand for the audio files that were read for it, as they were then.
    """

    table: pa.Table
    places: Sequence[Place]
    rejects: Sequence[Reject] = field(default_factory=list)
    counts: Mapping[str, int] = field(default_factory=dict)
    stamps: Sequence[str] = ()

    def without(self, faults: dict[int, tuple[str, str]]) -> "Chunk":
        """Move rows to the rejects. `faults` gives the kind and the reason by position."""
        if not faults:
            return self
        records = self.table.take(list(faults)).to_pylist()
        rejects = [
            Reject(self.places[row], kind, reason, json.dumps(record, ensure_ascii=False, default=_described))
            for (row, (kind, reason)), record in zip(faults.items(), records, strict=True)
        ]
        kept = [row for row in range(self.table.num_rows) if row not in faults]
        return Chunk(
            self.table.take(pa.array(kept, pa.int64())),
            [self.places[row] for row in kept],
            sorted([*self.rejects, *rejects], key=lambda reject: reject.place.row),
        )


def _described(value: Any) -> str:
    return f"<{len(value):,} bytes>" if isinstance(value, bytes) else str(value)


class Split(Protocol):
    """A run of a source's rows. It is pickled, and read where the work is done."""

    def read(self) -> Iterator[Chunk]: ...


class Runner(Protocol):
    """A runner of functions where the work is done: in threads, or on Spark's executors."""

    def run(self, tasks: Sequence[Callable[[], Result]]) -> list[Result]: ...


class Source(Protocol):
    """A source whose schema and row count are known. `rows` includes those that will be rejected.

    A source may also have an `audio_column`, where its format says which that is, and be `in_files`, so that its
    places name files.
    """

    schema: pa.Schema

    @property
    def rows(self) -> int: ...

    def sample(self, rows: int) -> Iterator[Chunk]:
        """Yield about `rows` rows from all over the source, and those that declare the longest `duration`."""

    def process(self, work: Callable[[int, Split], Result], rows_per_group: int, runner: Any) -> list[Result]:
        """Call `work(number, split)` for splits that cover the source, and return the results in row order."""


def split_runs(rows: int, rows_per_group: int) -> list[tuple[int, int]]:
    """Cut rows into starts and stops that hold whole groups, the same on any engine and any number of cores."""
    wanted = min(max(rows // _SPLITS_WANTED, _SPLIT_ROWS[0]), _SPLIT_ROWS[1])
    step = -(-wanted // rows_per_group) * rows_per_group
    return [(start, min(rows, start + step)) for start in range(0, rows, step)]


def spread(total: int, count: int) -> list[int]:
    """Pick up to `count` evenly spaced positions below `total`, the first and the last among them."""
    count = min(count, total)
    return [(total - 1) * step // max(1, count - 1) for step in range(count)]
