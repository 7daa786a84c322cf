"""Text files beside a corpus's audio, which are indexed once and read where the rows are converted."""

import functools
import io
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from petaudio.base.units import MIB, format_bytes
from petaudio.errors import SourceError, StorageError
from petaudio.sources.base import Runner
from petaudio.sources.text.window import decoded
from petaudio.storage import urls
from petaudio.storage.files import Storage, explained
from petaudio.storage.waiting import map_requests

# Where a text is: `size` bytes from `offset` on, or all of the file, or all after TIMIT's `0 46797`.
WHOLE, AFTER_SPAN = -1, -2
POINTER = pa.struct([("file", pa.string()), ("offset", pa.int64()), ("size", pa.int64())])
# Toolkits write paths that start at a recipe's folder, which is some way above its data.
RECIPE_FOLDERS = (".", "..", "../..", "../../..")
# Annotations lie beside their recordings, or in a folder next to theirs.
NEARBY_FOLDERS = (".", "..", "../sph", "../audio", "../wav", "../wavs")
_INDEX = pa.schema(
    [("key", pa.string()), ("value", pa.string()), ("line", pa.int64()), ("offset", pa.int64()), ("size", pa.int64())]
)
_MAX_TEXT_BYTES = 4 * MIB
_BATCH_LINES = 8192
_TRIED_LINES = 20
_TASKS = 16
_BOM = b"\xef\xbb\xbf"


class Line(NamedTuple):
    number: int
    offset_bytes: int
    content: bytes

    @property
    def text(self) -> str:
        return self.content.decode(errors="replace")


def read_lines(url: str, storage: Storage) -> Iterator[Line]:
    """Yield the lines of a UTF-8 file, without their ends. Latin-1 only keeps characters and bytes in step."""
    with explained("read", url), io.TextIOWrapper(storage.open(url), "latin-1", newline="") as file:
        offset = 0
        for number, text in enumerate(file, 1):
            if "\0" in text:
                raise SourceError(f"{url} line {number} is not UTF-8 text; save the file as UTF-8")
            content = text.encode("latin-1").removeprefix(_BOM)
            yield Line(number, offset + len(text) - len(content), content.rstrip(b"\r\n"))
            offset += len(text)


def index_lines(
    file_urls: Sequence[str],
    forms: Sequence[re.Pattern[bytes]],
    storage: Storage,
    runner: Runner,
    values: Sequence[bool],
) -> list[pa.Table]:
    """Index each file's lines by the `key` and `value` of the first of `forms` that most of its first lines have.

    An index has where each value is, and if that file's `values` are wanted, the values too.
    """
    step, files = -(-len(file_urls) // _TASKS), list(zip(file_urls, values, strict=True))
    tasks = [functools.partial(_index_all, files[at : at + step], forms, storage) for at in range(0, len(files), step)]
    return [table.slice(*span) for table, spans in runner.run(tasks) for span in spans]


def _index_all(
    files: Sequence[tuple[str, bool]], forms: Sequence[re.Pattern[bytes]], storage: Storage
) -> tuple[pa.Table, list[tuple[int, int]]]:
    tables = map_requests(lambda each: _index(*each, forms, storage), files, remote=urls.is_distant(files[0][0]))
    sizes = list(map(len, tables))
    return pa.concat_tables(tables).combine_chunks(), list(zip(itertools.accumulate([0, *sizes]), sizes, strict=False))


def _index(url: str, values: bool, forms: Sequence[re.Pattern[bytes]], storage: Storage) -> pa.Table:
    lines, tables = read_lines(url, storage), [_INDEX.empty_table()]
    batch = list(itertools.islice(lines, _BATCH_LINES))
    tried = [line.content for line in batch if line.content.strip()][:_TRIED_LINES]
    form = next((each for each in forms if 2 * sum(bool(each.fullmatch(text)) for text in tried) >= len(tried)), None)
    while form and batch:
        rows = []
        for number, offset, content in batch:
            if match := form.fullmatch(content):
                start, stop = match.span("value")
                try:
                    value = match["value"].decode() if values else None
                    rows.append((match["key"].decode(), value, number, offset + start, stop - start))
                except UnicodeError:
                    raise SourceError(f"{url} line {number} is not UTF-8 text; save the file as UTF-8") from None
        tables += [pa.table(list(zip(*rows, strict=True)), schema=_INDEX)] if rows else []
        batch = list(itertools.islice(lines, _BATCH_LINES))
    return pa.concat_tables(tables)


def look_up(keys: pa.ChunkedArray | pa.Array, index: pa.Table) -> tuple[pa.Table, np.ndarray]:
    """Give each key's entry, or nulls, and whether the index has that key more than once."""
    known = index["key"].combine_chunks()
    counts, first = (
        np.bincount(np.asarray(pc.index_in(known, known)), minlength=len(known) + 1),
        pc.index_in(keys, known),
    )
    return index.take(first), counts[np.asarray(first.fill_null(len(known)))] > 1


def pointers(files: str | pa.ChunkedArray, entries: pa.Table) -> pa.Array:
    """Point at the values of an index's entries, in one file or each in its own."""
    offsets, sizes = entries["offset"].combine_chunks(), entries["size"].combine_chunks()
    named = pa.repeat(files, len(entries)) if isinstance(files, str) else files.combine_chunks()
    return pa.StructArray.from_arrays([named, offsets, sizes], fields=list(POINTER), mask=offsets.is_null())


def _own_text(content: str, url: str) -> str:
    """Join the lines of a clip's own file. If the first is the clip's id and a tab, it is the line of a list."""
    lines = [line.strip() for line in content.splitlines() if line.strip()]
    key, _, text = "".join(lines[:1]).partition("\t")
    return text.strip() if text and key == urls.name(url).rpartition(".")[0] else " ".join(lines)


def read_texts(wanted: Sequence[dict | None], storage: Storage) -> tuple[list[str | None], dict[int, str]]:
    """Read the texts that pointers stand for, each on one line. Return also why some, by position, cannot be read."""
    texts, faults, by_file = list[str | None]([None]) * len(wanted), dict[int, str](), dict[str, list[tuple]]()
    for row, each in enumerate(wanted):
        if each:
            by_file.setdefault(each["file"], []).append((each["offset"], each["size"], row))

    def read(url: str) -> None:
        start, held = 0, b""
        for offset, size, row in (places := sorted(by_file[url])):
            try:
                if size < 0:
                    with storage.open(url) as file, explained("read", url):
                        if len(content := file.read(_MAX_TEXT_BYTES + 1)) > _MAX_TEXT_BYTES:
                            raise StorageError(f"{url} is over {format_bytes(_MAX_TEXT_BYTES)}")
                    texts[row] = _own_text(decoded(content), url)
                    texts[row] = re.sub(r"^\d+ \d+ ", "", texts[row] or "") if size == AFTER_SPAN else texts[row]
                    continue
                if offset + size > start + len(held):
                    ahead = sum(places[-1][:2]) - offset
                    start, held = offset, storage.read_range(url, offset, ahead if ahead < _MAX_TEXT_BYTES else size)
                texts[row] = held[offset - start : offset - start + size].decode()
            except UnicodeError:
                faults[row] = f"its text in {url} is not UTF-8; save that file as UTF-8"
            except StorageError as error:
                faults[row] = f"its transcript cannot be read ({error}); correct that file"

    map_requests(read, list(by_file), remote=any(map(urls.is_distant, by_file)))
    return texts, faults
