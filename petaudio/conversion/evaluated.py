"""Evaluating a Spark DataFrame once, for a job that goes through its rows several times.

The executors put the rows by in the dataset's folder, which they all reach. Serverless Spark has no `cache()`.
"""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from petaudio.base.units import MIB
from petaudio.conversion.commit import running
from petaudio.conversion.engines import Engine
from petaudio.conversion.run import Run
from petaudio.conversion.shuffle import Staged, StagedBatches, StagedRead, StageWriter
from petaudio.sources.base import Chunk, Result, Runner, Source, Split, spread
from petaudio.sources.tables.memory import BatchSplit, has_durations
from petaudio.sources.tasks import Workload
from petaudio.storage import urls
from petaudio.storage.files import Storage
from petaudio.storage.waiting import map_requests

_READ_BYTES = 8 * MIB
_SAMPLE_BYTES = 64 * MIB
_FEWEST_SAMPLED = 2


class _Partition(NamedTuple):
    """A partition's rows as they were put by. `longest` is the largest `duration` among them, and its row."""

    name: str
    staged: Staged
    longest: tuple[float, int]


@dataclass(frozen=True)
class _StagedSplit:
    """Some `reads`, each with the name of its partition."""

    reads: Sequence[tuple[str, StagedRead]]
    schema: pa.Schema
    storage: Storage

    def read(self) -> Iterator[Chunk]:
        for name, read in self.reads:
            batches = read.fetch(self.schema, self.storage).combine_chunks().to_batches()
            yield from BatchSplit(name, batches, self.schema, read.first_row).read()


class EvaluatedSource:
    """The rows of a source, as its partitions were put by."""

    in_files = False

    def __init__(self, source: Source, partitions: Sequence[_Partition], storage: Storage) -> None:
        self.schema = source.schema
        self.hints = source.hints
        self._partitions = partitions
        self._storage = storage
        self._batches = [StagedBatches([each.staged]) for each in partitions]
        self._starts = np.cumsum([0, *(each.row_edges[-1] for each in self._batches)]).tolist()
        self.rows = int(self._starts[-1])

    def sample(self, rows: int) -> Iterator[Chunk]:
        if not self.rows:
            return
        size_bytes = sum(int(each.byte_edges[-1]) for each in self._batches)
        fitting = max(_FEWEST_SAMPLED, self.rows * _SAMPLE_BYTES // size_bytes)
        chosen = set(spread(self.rows, min(rows, fitting)))
        if has_durations(self.schema):
            number = int(np.argmax([each.longest[0] for each in self._partitions]))
            chosen.add(self._starts[number] + self._partitions[number].longest[1])
        remote = urls.is_distant(self._partitions[0].staged.url)
        for chunks in map_requests(lambda row: list(self._split(row, row + 1).read()), sorted(chosen), remote=remote):
            yield from chunks

    def first_chunks(self, rows: int) -> Iterator[Chunk]:
        return self._split(0, min(rows, self.rows)).read()

    def process(self, work: Callable[[int, Split], Result], workload: Workload, runner: Runner) -> list[Result]:
        splits = (self._split(*run) for run in workload.runs(self.rows, runner))
        return runner.run([functools.partial(work, number, split) for number, split in enumerate(splits)])

    def partitions(self) -> list[Split]:
        return [self._split(start, stop) for start, stop in itertools.pairwise(self._starts)]

    def _split(self, start: int, stop: int) -> Split:
        reads = []
        first = int(np.searchsorted(self._starts, start, "right")) - 1
        for number in range(first, int(np.searchsorted(self._starts, stop))):
            batches = self._batches[number]
            low = max(0, start - self._starts[number])
            high = min(stop, self._starts[number + 1]) - self._starts[number]
            steps = batches.row_edges[batches.byte_edges.searchsorted(range(0, batches.byte_edges[-1], _READ_BYTES))]
            edges = sorted({low, high, *steps[(low < steps) & (steps < high)].tolist()})
            for rows in itertools.pairwise(edges):
                reads += [(self._partitions[number].name, read) for read in batches.reads([rows])]
        return _StagedSplit(reads, self.schema, self._storage)


@contextlib.contextmanager
def evaluated_once(source: Any, engine: Engine, url: str, storage: Storage) -> Iterator[Any]:
    """Give a DataFrame's source as one that is cheap to read again, with its rows in `url` meanwhile.

    Any other source is given back as it is.
    """
    if not getattr(source, "is_lazy", False):
        yield source
        return
    is_new_folder = not storage.is_folder(url)
    try:
        with running(url, storage) as run:
            with engine.doing(f"evaluating the DataFrame for {url}"):
                partitions = source.process(functools.partial(_put_by, run), Workload(1), engine)
            yield EvaluatedSource(source, partitions, storage)
    finally:
        if is_new_folder:
            storage.delete_if_empty(url)


def _put_by(run: Run, number: int, split: Split) -> _Partition:
    run.require_claim()
    writer = StageWriter(run, number, unprepared=False)
    name = ""
    longest = (-np.inf, 0)
    with contextlib.ExitStack() as unless_finished:
        unless_finished.callback(writer.discard)
        for chunk in split.read():
            writer.write(chunk)
            name = chunk.places[0].source
            if has_durations(chunk.table.schema):
                durations = pc.fill_null(chunk.table["duration"], 0).to_numpy()
                row = int(np.nan_to_num(durations).argmax())
                if durations[row] > longest[0]:
                    longest = (float(durations[row]), chunk.places[row].row)
        writer.finish()
        run.require_claim()
        unless_finished.pop_all()
    return _Partition(name, writer.staged, longest)
