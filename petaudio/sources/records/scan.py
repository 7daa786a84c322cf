"""The first pass over a file of records: its format, its types, its row count and places to start reading from."""

import itertools
import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import IO

from petaudio.base.units import MIB
from petaudio.clips import nemo, nsynth, tars
from petaudio.clips.audio_column import AUDIO_COLUMN
from petaudio.clips.names import known_spelling
from petaudio.errors import OptionError, SourceError
from petaudio.sources.base import CHUNK_ROWS
from petaudio.sources.records.column_types import Seen, is_storable
from petaudio.sources.records.layout import Layout, Position, Record
from petaudio.sources.records.members import Members
from petaudio.sources.records.reshaping import ReshapedFile, Reshaper
from petaudio.sources.records.shards import Member, ScatteredError, ShardFile
from petaudio.sources.records.whole_file import WholeFile
from petaudio.sources.text import dialect, json_text
from petaudio.sources.text.delimited import DelimitedFile
from petaudio.sources.text.window import detect_encoding
from petaudio.storage import urls
from petaudio.storage.files import Storage
from petaudio.storage.unpacking import open_unpacked
from petaudio.storage.waiting import map_requests

MAX_COLUMNS = 2000
_CHECKPOINT_ROWS = 256
_SHARD_CHECKPOINT_ROWS = 4096
_CHUNK_BYTES = 4 * MIB


@dataclass
class Scan:
    """The scan of one file. `checkpoints` are rows, and where each begins. A blank file has no `layout`.

    `longest` is a declared duration or a member's size, and its row. `columns` are those of a file that is no
    shard. A shard may have `damage`, and its `members` show whether it is one at all.
    """

    url: str
    layout: Layout | None
    packed: bool
    rows: int = 0
    checkpoints: list[tuple[int, Position]] = field(default_factory=list)
    longest: tuple[float, int] = (0.0, 0)
    damage: str | None = None
    members: Members = field(default_factory=Members)
    columns: tuple[str, ...] = ()

    @property
    def is_shard(self) -> bool:
        return isinstance(self.layout, ShardFile)

    @property
    def divisible(self) -> bool:
        """Whether tasks should share the file. To start in a compressed shard, each would unpack all before it."""
        return not self.is_shard or (not self.packed and len(self.checkpoints) > 1)


@dataclass(frozen=True)
class Scanner:
    """A scanner of files. Tables get the `column_names`, if there are any, and records go through the `reshaper`."""

    storage: Storage
    column_names: tuple[str, ...] = ()
    reshaper: Reshaper | None = None

    def scan(self, file_urls: Sequence[str], limit: int | None = None) -> tuple[list[Scan], Seen]:
        scans, seen = [], Seen()
        remote = urls.is_distant(file_urls[0])
        for scan, types in map_requests(lambda url: self._scan(url, limit), file_urls, remote=remote):
            scans.append(scan)
            seen.merge(types)
        return scans, seen

    def _scan(self, url: str, limit: int | None) -> tuple[Scan, Seen]:
        with open_unpacked(url, self.storage) as (file, packed):
            layout = self._detect(url, file, packed)
            if self.column_names and layout and not isinstance(layout, DelimitedFile):
                raise OptionError(f"column_names is for tables and lists, and {url} is {layout.kind}; leave it out")
            try:
                return _read(
                    url,
                    file,
                    packed,
                    ReshapedFile(url, layout, self.reshaper) if layout and self.reshaper else layout,
                    limit,
                )
            except ScatteredError:
                return _read(url, file, packed, ShardFile(url, packed, scattered=True), limit)

    def _detect(self, url: str, file: IO[bytes], packed: bool) -> Layout | None:
        head = file.read(tars.BLOCK_BYTES)
        file.seek(0)
        if head.startswith(b"PAR1") and packed:
            raise SourceError(f"{url} is Parquet inside a compressed file; unpack it")
        if head.startswith(b"PAR1"):
            raise SourceError(f"{url} is Parquet, and other files of the source are not; convert each kind by itself")
        if tars.starts_as_tar(head):
            return ShardFile(url, packed)
        if self.reshaper and self.reshaper.unit == "file":
            return WholeFile()
        if self.reshaper and self.reshaper.unit == "line":
            return DelimitedFile(url, detect_encoding(head), Position(0, 1), None, False, ("line",))
        return json_text.detect(url, file) or dialect.detect(url, file, self.column_names)


def _read(url: str, file: IO[bytes], packed: bool, layout: Layout | None, limit: int | None) -> tuple[Scan, Seen]:
    scan, seen = Scan(url, layout, packed), Seen()
    if not layout:
        return scan, seen
    reader, step = layout.reader(file, layout.start), _SHARD_CHECKPOINT_ROWS if scan.is_shard else _CHECKPOINT_ROWS
    scan.checkpoints.append((0, layout.start))
    records = iter(reader)

    def counted() -> Iterator[Record]:
        for record in itertools.islice(records, limit):
            if not record.fault and (length := _length(record)) > scan.longest[0]:
                scan.longest = (length, scan.rows)
            if scan.is_shard and record.key is not None:
                scan.members.add(json.loads(record.text))
            scan.rows += 1
            if scan.rows - scan.checkpoints[-1][0] >= step and (position := reader.position()):
                scan.checkpoints.append((scan.rows, position))
            yield record

    for group in grouped(counted()):
        if not scan.is_shard:
            _refuse_columns_as_records(url, group[0])
        elif group[-1].key is None:
            scan.damage = group[-1].fault
        rows = [record.value for record in group if not record.fault]
        if len({*seen.fields, *itertools.chain.from_iterable(rows)}) > MAX_COLUMNS:
            raise SourceError(
                f"{url} has more than {MAX_COLUMNS:,} different keys in its first {scan.rows:,} rows; "
                "write one record for each row, with column names as its keys"
            )
        seen.add_fields(rows)
    if scan.is_shard and (len(seen.fields) <= 2 or AUDIO_COLUMN not in seen.fields):
        for record in records:  # A trial must learn, too, whether its samples' other members come later.
            scan.members.add(json.loads(record.text or "[]"))
    if isinstance(plain := getattr(layout, "layout", layout), DelimitedFile):
        if plain is layout:
            seen.fields = {
                name: seen.fields.get(name, Seen())
                for name in plain.names
                if name in seen.fields or not name.startswith("column_")
            }
        for name in seen.fields.keys() & plain.names:
            seen.fields[name].separators.add(plain.separator or "")
    scan.columns = () if scan.is_shard else tuple(seen.fields)
    return scan, seen


def _length(record: Record) -> float:
    if isinstance(audio := record.value.get(AUDIO_COLUMN), Member):
        return audio.size_bytes
    try:
        return float(record.value.get(nemo.DURATION) or 0)
    except (TypeError, ValueError, OverflowError):
        return 0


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


def grouped(records: Iterable[Record]) -> Iterator[list[Record]]:
    """Yield records a chunk at a time, with their keys as they will be stored."""
    group: list[Record] = []
    held_bytes, checked = 0, set[str]()
    for record in records:
        if not record.fault:
            if not checked.issuperset(record.value):
                record = _with_stored_keys(record, checked)
            if record.key is not None:
                nsynth.keep_key(record.key, record.value)
        group.append(record)
        held_bytes += len(record.text) + record.held_bytes
        if len(group) >= CHUNK_ROWS or held_bytes >= _CHUNK_BYTES:
            yield group
            group, held_bytes = [], 0
    if group:
        yield group


def _with_stored_keys(record: Record, checked: set[str]) -> Record:
    """Respell a record's NeMo keys. One that decides which samples a row gets must not be missed as `Offset`."""
    if not all(map(is_storable, record.value)):
        return record._replace(fault="a key is not valid text; save the file as UTF-8")
    value = {}
    for key, item in record.value.items():
        spelling = known_spelling(key)
        if spelling == key or spelling not in nemo.KEYS:
            checked.add(key)
        value[spelling if spelling in nemo.KEYS and spelling not in record.value else key] = item
    return record._replace(value=value)
