"""JSON files as a source. A first pass over each finds its types, its row count and places to start reading from."""

import bisect
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from petaudio.dataset.rejects import Place, Reject
from petaudio.errors import SourceError
from petaudio.sources import nsynth
from petaudio.sources.base import CHUNK_ROWS, Chunk, Result, Runner, Split, split_runs, spread
from petaudio.sources.json_text import JsonFile, Position, Record, RecordReader, detect
from petaudio.sources.json_types import Seen, is_storable, to_array
from petaudio.storage.files import Storage, explained
from petaudio.units import MIB

MAX_COLUMNS = 2000
_CHECKPOINT_ROWS = 256
_CHUNK_CHARACTERS = 4 * MIB


@dataclass
class _Scan:
    """`checkpoints[n]` is where row n * _CHECKPOINT_ROWS begins; `longest` is a declared duration and its row."""

    file: JsonFile
    rows: int = 0
    seen: Seen = field(default_factory=Seen)
    checkpoints: list[Position] = field(default_factory=list)
    longest: tuple[float, int] = (0.0, 0)


@dataclass(frozen=True)
class _Run:
    """`rows` rows of one file from `first_row` on, which lies `skip` rows after `start`."""

    file: JsonFile
    start: Position
    skip: int
    first_row: int
    rows: int


@dataclass(frozen=True)
class _JsonSplit:
    runs: Sequence[_Run]
    schema: pa.Schema
    storage: Storage

    def read(self) -> Iterator[Chunk]:
        for run in self.runs:
            row = run.first_row
            with self.storage.open(run.file.url) as file, explained("read", run.file.url):
                records = itertools.islice(RecordReader(run.file, file, run.start), run.skip, run.skip + run.rows)
                for group in _grouped(records):
                    yield _to_chunk(group, run.file.url, row, self.schema)
                    row += len(group)
            if row != run.first_row + run.rows:
                raise SourceError(f"{run.file.url} changed while it was read; convert it again once it is complete")


class JsonSource:
    def __init__(self, file_urls: Sequence[str], storage: Storage, runner: Runner) -> None:
        self._storage = storage
        self._scans = runner.run([functools.partial(_scan, url, storage) for url in file_urls])
        self._starts = [0, *itertools.accumulate(scan.rows for scan in self._scans)]
        self.rows = self._starts[-1]
        if not self.rows:
            raise SourceError(f"{file_urls[0]} holds no rows; give a file that has some")
        seen = Seen()
        for scan in self._scans:
            seen.merge(scan.seen)
        numbers = nsynth.NUMBER_COLUMNS if nsynth.AUDIO_COLUMN in seen.fields else ()
        self.schema = pa.schema(
            (name, column.number_type() if name in numbers and column.has_numbers else column.arrow_type())
            for name, column in seen.fields.items()
        )
        if not seen.fields:
            first = next(self._split(0, 1).read()).rejects
            raise SourceError(str(first[0]) if first else f"the rows of {file_urls[0]} have no keys; give them some")

    def sample(self, rows: int) -> Iterator[Chunk]:
        _, longest = max((scan.longest[0], start + scan.longest[1]) for scan, start in zip(self._scans, self._starts))  # noqa: B905
        for row in sorted({*spread(self.rows, rows), min(longest, self.rows - 1)}):
            yield from self._split(row, row + 1).read()

    def process(self, work: Callable[[int, Split], Result], rows_per_group: int, runner: Runner) -> list[Result]:
        splits = (self._split(*run) for run in split_runs(self.rows, rows_per_group))
        return runner.run([functools.partial(work, number, split) for number, split in enumerate(splits)])

    def _split(self, start: int, stop: int) -> _JsonSplit:
        runs = []
        while start < stop:
            number = bisect.bisect_right(self._starts, start) - 1
            scan, first = self._scans[number], start - self._starts[number]
            checkpoint, skip = divmod(first, _CHECKPOINT_ROWS)
            runs.append(
                _Run(scan.file, scan.checkpoints[checkpoint], skip, first, min(stop - start, scan.rows - first))
            )
            start += runs[-1].rows
        return _JsonSplit(runs, self.schema, self._storage)


def _scan(url: str, storage: Storage) -> _Scan:
    with storage.open(url) as file, explained("read", url):
        scan = _Scan(detect(url, file))
        reader = RecordReader(scan.file, file, scan.file.start)

        def counted() -> Iterator[Record]:
            scan.checkpoints.append(scan.file.start)
            for record in reader:
                duration = None if record.fault else record.value.get("duration")
                if isinstance(duration, int | float) and duration > scan.longest[0]:
                    scan.longest = (duration, scan.rows)
                scan.rows += 1
                if scan.rows % _CHECKPOINT_ROWS == 0:
                    scan.checkpoints.append(reader.position())
                yield record

        for group in _grouped(counted()):
            _refuse_columns_as_records(url, group[0])
            rows = [record.value for record in group if not record.fault]
            if len({*scan.seen.fields, *itertools.chain.from_iterable(rows)}) > MAX_COLUMNS:
                raise SourceError(
                    f"{url} has more than {MAX_COLUMNS:,} different keys by line {group[-1].line}; "
                    "write one record for each row, with column names as its keys"
                )
            scan.seen.add_fields(rows)
    return scan


def _refuse_columns_as_records(url: str, record: Record) -> None:
    if (
        record.key is not None
        and not record.fault
        and (keys := set(record.value) - {nsynth.KEY_COLUMN})
        and all(map(str.isdigit, keys))
    ):
        raise SourceError(
            f"{url} line {record.line}: {record.key!r} is a column and not a row, as pandas writes by default; "
            "save the table with to_json(orient='records')"
        )


def _grouped(records: Iterable[Record]) -> Iterator[list[Record]]:
    group: list[Record] = []
    characters = 0
    for record in records:
        if not record.fault:
            if not (record.text.isascii() and "\\u" not in record.text) and not all(map(is_storable, record.value)):
                record = record._replace(fault="a key is not valid text; save the file as UTF-8")
            elif record.key is not None:
                nsynth.keep_key(record.key, record.value)
        group.append(record)
        characters += len(record.text)
        if len(group) >= CHUNK_ROWS or characters >= _CHUNK_CHARACTERS:
            yield group
            group, characters = [], 0
    if group:
        yield group


def _to_chunk(records: list[Record], url: str, first_row: int, schema: pa.Schema) -> Chunk:
    def table_of(rows: list[dict[str, Any]]) -> pa.Table:
        columns = [to_array([row.get(column.name) for row in rows], column.type) for column in schema]
        return pa.Table.from_arrays(columns, schema=schema)

    try:
        table = table_of([record.value for record in records if not record.fault])
    except ValueError:
        records = [record._replace(fault=record.fault or _value_fault(record.value, schema)) for record in records]
        table = table_of([record.value for record in records if not record.fault])
    places, rejects = [], []
    for row, record in enumerate(records, first_row):
        place = Place(url, record.line, row, record.key)
        if record.fault:
            rejects.append(Reject(place, "malformed", record.fault, record.text))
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
