"""Files of records as a source: JSON, delimited text and tar shards, in any mixture, compressed or not."""

import bisect
import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from petaudio.clips import nemo, nsynth
from petaudio.clips.locator import known_audio_key
from petaudio.clips.names import TEXT_COLUMNS
from petaudio.clips.shards import is_tar_name
from petaudio.dataset.rejects import SKIPPED, Place, Reject
from petaudio.errors import SourceError
from petaudio.sources.base import Chunk, Hints, Result, Runner, Split, spread
from petaudio.sources.given import Given, Reading
from petaudio.sources.records.bound_cells import bound_pairs, refuse_thousands_points, unknown_bound
from petaudio.sources.records.column_types import Seen, to_array
from petaudio.sources.records.layout import Layout, Position, Record
from petaudio.sources.records.reshaping import Reshaper
from petaudio.sources.records.scan import Scan, Scanner, grouped
from petaudio.sources.tasks import Workload
from petaudio.storage.files import Storage
from petaudio.storage.unpacking import open_unpacked

_SCAN_TASKS = 64
_MAX_FILES_PER_TASK = 256
_SAMPLED_SHARDS = 16
_MOST_ARCHIVES = 16


@dataclass(frozen=True)
class _Run:
    """A run of `rows` rows of one file from `first_row` on, which lies `skip` rows after `start`."""

    url: str
    layout: Layout
    start: Position
    skip: int
    first_row: int
    rows: int


@dataclass(frozen=True)
class _RecordSplit:
    runs: Sequence[_Run]
    schema: pa.Schema
    storage: Storage
    bound_names: Sequence[str]

    def read(self) -> Iterator[Chunk]:
        for url, runs in itertools.groupby(self.runs, lambda run: run.url):
            with open_unpacked(url, self.storage) as (file, _):
                for run in runs:
                    row = run.first_row
                    records = itertools.islice(run.layout.reader(file, run.start), run.skip, run.skip + run.rows)
                    for group in grouped(records):
                        yield _to_chunk(group, url, row, self.schema, self.bound_names)
                        row += len(group)
                    if row != run.first_row + run.rows:
                        raise SourceError(f"{url} changed while it was read; convert it again once it is complete")


class RecordSource:
    in_files = True

    def __init__(
        self,
        file_urls: Sequence[str],
        given: Given,
        reading: Reading,
        hints: Hints | None = None,
        reshaper: Reshaper | None = None,
    ) -> None:
        if reading.as_written and reshaper and reshaper.unit == "record":
            hints = reshaper = None
        self._storage = given.storage
        scans, seen = _scan_all(file_urls, Scanner(given.storage, reading.column_names, reshaper), reading)
        _require_whole_shards(scans, reading)
        self._scans = [scan for scan in scans if scan.rows]
        self._starts = [0, *itertools.accumulate(scan.rows for scan in self._scans)]
        self.rows = self._starts[-1]
        if not self.rows:
            state = "holds no rows" if scans[0].layout else "is empty"
            raise SourceError(f"{file_urls[0]} {state}; give a file that has some rows")
        told = hints.bounds if hints and reading.segments is None else reading.segments
        pairs = [] if reading.as_written or self._scans[0].is_shard else bound_pairs(seen, told)
        refuse_thousands_points(pairs, seen, file_urls[0])
        self._bound_names = [name for pair in pairs for name in pair.columns]
        self.schema = pa.schema(
            (name, _column_type(name, seen, self._bound_names, reading.meaning.text_column)) for name in seen.fields
        )
        layout: Any = self._scans[0].layout
        hints = hints or Hints(layout.kind, getattr(layout, "audio_column", None))
        hints = dataclasses.replace(hints, is_text_guessed=not layout.has_names and not reading.column_names)
        self.hints = hints.with_splits(file_urls, by_name=True)
        if not seen.fields:
            first = next(self._split([(0, 1)]).read()).rejects
            raise SourceError(str(first[0]) if first else f"the rows of {file_urls[0]} have no keys; give them some")

    @property
    def is_one_named_table(self) -> bool:
        """Whether the files have the same columns, under names of their own."""
        has_names = all(scan.layout and scan.layout.has_names for scan in self._scans)
        return has_names and len({frozenset(scan.columns) for scan in self._scans}) == 1

    @property
    def is_packed_corpus(self) -> bool:
        """Whether the files are no shards, but the tar files that a corpus's folder was packed in."""
        return len(self._scans) <= _MOST_ARCHIVES and any(
            scan.members.is_folder(is_compressed=scan.packed) for scan in self._scans
        )

    def sample(self, rows: int) -> Iterator[Chunk]:
        """Yield rows from all over the source. A row deep in a shard is slow to reach, so shards give their first."""
        scans, starts = self._scans, self._starts
        number = max(range(len(scans)), key=lambda number: scans[number].longest[0])
        chosen = (
            set() if scans[number].is_shard and scans[number].packed else {starts[number] + scans[number].longest[1]}
        )
        if any(scan.is_shard for scan in scans):
            numbers = spread(len(scans), _SAMPLED_SHARDS)
            for number in numbers:
                chosen.update(range(starts[number], starts[number + 1])[: max(1, rows // len(numbers))])
        else:
            chosen.update(spread(self.rows, rows))
        neighbours = itertools.groupby(enumerate(sorted(chosen)), lambda pair: pair[1] - pair[0])
        runs = [[row for _, row in run] for _, run in neighbours]
        return self._split([(run[0], run[-1] + 1) for run in runs]).read()

    def first_chunks(self, rows: int) -> Iterator[Chunk]:
        return self._split([(0, min(rows, self.rows))]).read()

    def process(self, work: Callable[[int, Split], Result], workload: Workload, runner: Runner) -> list[Result]:
        edges = sorted({0, *(self._nearest_edge(stop) for _, stop in workload.runs(self.rows, runner))})
        splits = (self._split([span]) for span in itertools.pairwise(edges))
        return runner.run([functools.partial(work, number, split) for number, split in enumerate(splits)])

    def require_one_table(self, audio_column: str) -> None:
        """Refuse a file that lacks the audio's column and has others of its own: it is another table, not bad rows."""
        keys = set(nemo.AUDIO_KEYS if audio_column in nemo.AUDIO_KEYS else [audio_column])
        having = [scan for scan in self._scans if not keys.isdisjoint(scan.columns)]
        known = {name for scan in having for name in scan.columns}
        for scan in self._scans if having else ():
            if not known.issuperset(scan.columns):
                raise SourceError(
                    f"the source mixes different tables: {having[0].url} names its audio in {audio_column!r}, and "
                    f"{scan.url} has no such column (it has {', '.join(scan.columns):.200}); "
                    "convert each by itself, and join them with petaudio.mix"
                )

    def _nearest_edge(self, row: int) -> int:
        number = bisect.bisect_right(self._starts, row - 1) - 1
        return row if self._scans[number].divisible else self._starts[number + 1]

    def _split(self, spans: list[tuple[int, int]]) -> _RecordSplit:
        runs = []
        for start, stop in spans:
            while start < stop:
                number = bisect.bisect_right(self._starts, start) - 1
                scan, first = self._scans[number], start - self._starts[number]
                row, position = scan.checkpoints[bisect.bisect(scan.checkpoints, first, key=lambda each: each[0]) - 1]
                layout: Any = scan.layout
                runs.append(
                    _Run(scan.url, layout, position, first - row, first, rows := min(stop - start, scan.rows - first))
                )
                start += rows
        return _RecordSplit(runs, self.schema, self._storage, self._bound_names)


def _require_whole_shards(scans: Sequence[Scan], reading: Reading) -> None:
    """Refuse a shard whose rows cannot be counted, since no share of bad rows can then be told."""
    for scan in () if reading.allows_losses else scans:
        is_empty = not scan.layout and is_tar_name(scan.url)
        if damage := scan.damage or (is_empty and "it is empty; copy it again"):
            raise SourceError(f"{scan.url}: {damage}. To convert what is left, pass max_error_rate=None")


def _scan_all(file_urls: Sequence[str], scanner: Scanner, reading: Reading) -> tuple[list[Scan], Seen]:
    """Scan the files, with a task for each run of them. A trial needs only the first few, and reads them here."""
    scans, seen = list[Scan](), Seen()

    def trial(left: int) -> Iterator[tuple[list[Scan], Seen]]:
        for url in file_urls:
            if left > 0:
                yield (found := scanner.scan([url], left))
                left -= found[0][0].rows

    step = min(_MAX_FILES_PER_TASK, -(-len(file_urls) // _SCAN_TASKS))
    runs = (file_urls[start : start + step] for start in range(0, len(file_urls), step))
    for more, types in (
        trial(reading.limit)
        if reading.limit
        else reading.runner.run([functools.partial(scanner.scan, run) for run in runs])
    ):
        scans += more
        seen.merge(types)
    return scans, seen


def _column_type(name: str, seen: Seen, bound_names: Sequence[str], text_column: object) -> pa.DataType:
    """Choose a column's type. Where a format says that it holds numbers, it does, and a row with a word is rejected."""
    column = seen.fields[name]
    if (name in TEXT_COLUMNS or name == text_column) and column.separators:
        return pa.string()
    if nsynth.AUDIO_COLUMN in seen.fields:
        if name in nsynth.NUMBER_COLUMNS and column.has_numbers:
            return column.number_type()
        if name == nsynth.FLAGS_COLUMN and column.kinds == {"list"} and column.items and column.items.only_numbers:
            return pa.list_(column.items.number_type())
    if name in bound_names and "comma text" in column.kinds and column.only_numbers:
        return pa.float64()
    if name in nemo.NUMBER_COLUMNS:
        binding = name != nemo.SHARD and nemo.has_segments(seen.fields, known_audio_key(seen.fields))
        if column.only_numbers or (binding and column.has_numbers):
            return column.number_type() if name == nemo.SHARD else pa.float64()
    return column.arrow_type()


def _to_chunk(records: list[Record], url: str, first_row: int, schema: pa.Schema, bound_names: Sequence[str]) -> Chunk:
    def table_of(rows: list[dict[str, Any]]) -> pa.Table:
        columns = [to_array([row.get(column.name) for row in rows], column.type) for column in schema]
        return pa.Table.from_arrays(columns, schema=schema)

    if bound_names:
        records = [each._replace(fault=each.fault or unknown_bound(each.value, bound_names)) for each in records]
    try:
        table = table_of([record.value for record in records if not record.fault])
    except ValueError:
        records = [record._replace(fault=record.fault or _value_fault(record.value, schema)) for record in records]
        table = table_of([record.value for record in records if not record.fault])
    places, rejects = [], []
    for row, record in enumerate(records, first_row):
        place = Place(url, record.line, row, record.key)
        if record.fault:
            rejects.append(Reject(place, SKIPPED if record.is_skipped else "malformed", record.fault, record.text))
        else:
            places.append(place)
    return Chunk(table, places, rejects)


def _value_fault(row: dict[str, Any], schema: pa.Schema) -> str | None:
    for column in schema:
        try:
            to_array([row.get(column.name)], column.type)
        except UnicodeError:
            return f"{column.name} is not valid text; save the file as UTF-8"
        except ValueError:
            return f"{column.name} is {row[column.name]!r:.80}, where a number is needed; correct the value"
    return None
