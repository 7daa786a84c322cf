"""The first pass over a file of records: its format, its types, its row count and places to start reading from."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import IO

from petaudio.base.units import MIB
from petaudio.clips import nemo, nsynth, tars
from petaudio.clips.audio_column import AUDIO_COLUMN
from petaudio.clips.names import known_spelling
from petaudio.errors import SourceError
from petaudio.sources.base import CHUNK_ROWS
from petaudio.sources.column_types import Seen, is_storable
from petaudio.sources.formats import dialect, json_text
from petaudio.sources.formats.delimited import DelimitedFile
from petaudio.sources.formats.webdataset import Member, ShardFile
from petaudio.sources.records import Layout, Position, Record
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
    """The scan of one file. `checkpoints[n]` is where row n * `step` begins. A blank file has no `layout`.

    `longest` is a declared duration or a member's size, and its row. `damage` is why a shard ends early.
    `columns` are those of a file that is no shard.
    """

    url: str
    layout: Layout | None
    packed: bool
    rows: int = 0
    checkpoints: list[Position] = field(default_factory=list)
    longest: tuple[float, int] = (0.0, 0)
    damage: str | None = None
    columns: tuple[str, ...] = ()

    @property
    def is_shard(self) -> bool:
        return isinstance(self.layout, ShardFile)

    @property
    def step(self) -> int:
        return _SHARD_CHECKPOINT_ROWS if self.is_shard else _CHECKPOINT_ROWS

    @property
    def divisible(self) -> bool:
        """Whether tasks should share the file. To start in a compressed shard, each would unpack all before it."""
        return not self.is_shard or (not self.packed and self.rows > self.step)


def scan_files(file_urls: Sequence[str], storage: Storage, limit: int | None = None) -> tuple[list[Scan], Seen]:
    scans, seen = [], Seen()
    remote = urls.is_distant(file_urls[0])
    for scan, types in map_requests(lambda url: _scan(url, storage, limit), file_urls, remote=remote):
        scans.append(scan)
        seen.merge(types)
    return scans, seen


def _detect(url: str, file: IO[bytes], packed: bool) -> Layout | None:
    head = file.read(tars.BLOCK_BYTES)
    file.seek(0)
    if head.startswith(b"PAR1"):
        raise SourceError(f"{url} is Parquet, and other files of the source are not; convert each kind by itself")
    if tars.starts_as_tar(head):
        return ShardFile(url, packed)
    return json_text.detect(url, file) or dialect.detect(url, file)


def _scan(url: str, storage: Storage, limit: int | None) -> tuple[Scan, Seen]:
    with open_unpacked(url, storage) as (file, packed):
        scan, seen = Scan(url, _detect(url, file, packed), packed), Seen()
        if not (layout := scan.layout):
            return scan, seen
        reader, step = layout.reader(file, layout.start), scan.step
        scan.checkpoints.append(layout.start)

        def counted() -> Iterator[Record]:
            for record in itertools.islice(reader, limit):
                if not record.fault and (length := _length(record)) > scan.longest[0]:
                    scan.longest = (length, scan.rows)
                scan.rows += 1
                if scan.rows % step == 0:
                    scan.checkpoints.append(reader.position())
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
    if isinstance(layout, DelimitedFile):
        seen.fields = {
            name: seen.fields.get(name, Seen())
            for name in layout.names
            if name in seen.fields or not name.startswith("column_")
        }
        for column in seen.fields.values():
            column.separators.add(layout.separator or "")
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
