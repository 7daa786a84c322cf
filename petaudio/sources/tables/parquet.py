"""Parquet as a source: plain files, or a dataset that is to be converted again."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import pyarrow as pa

from petaudio.base.units import MIB
from petaudio.dataset import folder
from petaudio.dataset.parquet.reader import RowReader
from petaudio.dataset.rejects import Place
from petaudio.dataset.stored import Stored
from petaudio.dataset.views.selection import run_of_rows
from petaudio.sources.base import CHUNK_ROWS, Chunk, Hints, Result, Runner, Split, spread
from petaudio.sources.tables.memory import portable_type
from petaudio.sources.tasks import Workload

_CHUNK_BYTES = 8 * MIB
_SAMPLED_RUNS = 16


@dataclass(frozen=True)
class _ParquetSplit:
    """The rows from `start` to `stop` of `stored`, which has only the files that they are in."""

    stored: Stored
    start: int
    stop: int
    schema: pa.Schema

    def read(self) -> Iterator[Chunk]:
        stored, start = self.stored, self.start
        with RowReader(stored, self.schema.names) as reader:
            while start < self.stop:
                number, _ = stored.find(start)
                part = stored.index.parts[number]
                row_bytes = max(
                    size / rows for size, rows in zip(part.group_bytes, part.group_rows, strict=True) if rows
                )
                step = max(1, min(CHUNK_ROWS, int(_CHUNK_BYTES / max(1, row_bytes))))
                stop = min(self.stop, start + step, stored.part_starts[number + 1])
                places = [Place(stored.part_url(number), None, row) for row in stored.positions(start, stop).tolist()]
                yield Chunk(reader.read(start, stop).cast(self.schema), places)
                start = stop


class ParquetSource:
    in_files = True

    def __init__(self, stored: Stored, limit: int | None = None) -> None:
        self.stored, self.rows = stored, min(stored.rows, limit or stored.rows)
        self.schema = pa.schema((field.name, portable_type(field.type)) for field in stored.index.schema)
        hints = Hints("Parquet", stored.index.audio.column if stored.index.audio else None)
        files = [stored.part_url(number) for number in range(len(stored.index.parts))]
        self.hints = hints.with_splits(files, by_name=True) if files else hints
        # Whether conversions wrote all of it, so that no row has been edited since.
        self.is_converted = all(folder.run_of_part(part.name) for part in stored.index.parts)

    def sample(self, rows: int) -> Iterator[Chunk]:
        """Yield a few rows at the start of groups from all over, since a group can only be read from its start."""
        stored, starts = self.stored, set()
        for row in spread(self.rows, _SAMPLED_RUNS):
            number, position = stored.find(row)
            for count in stored.index.parts[number].group_rows:
                if position < count:
                    break
                position -= count
            starts.add(row - position)
        done = 0
        for start in sorted(starts):
            first, done = max(start, done), min(self.rows, max(start, done) + rows // len(starts))
            if first < done:
                yield from self._split(first, done).read()
        if stored.index.audio and (longest := stored.index.audio.longest_row) < self.rows:
            yield from self._split(longest, longest + 1).read()

    def first_chunks(self, rows: int) -> Iterator[Chunk]:
        return self._split(0, min(rows, self.rows)).read()

    def process(self, work: Callable[[int, Split], Result], workload: Workload, runner: Runner) -> list[Result]:
        splits = (self._split(*run) for run in workload.runs(self.rows, runner))
        return runner.run([functools.partial(work, number, split) for number, split in enumerate(splits)])

    def _split(self, start: int, stop: int) -> _ParquetSplit:
        return _ParquetSplit(*run_of_rows(self.stored, start, stop), self.schema)
