"""Columns that a source's rows gain as they are read: inner fields, parts of paths, their split and their text."""

import dataclasses
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa

from petaudio.clips.locator import Locator
from petaudio.clips.names import TRANSCRIPT_COLUMNS
from petaudio.clips.provenance.record import name_in
from petaudio.dataset.columns import as_first
from petaudio.errors import AudioError
from petaudio.sources.base import Chunk, Split
from petaudio.sources.fields import InnerField, with_column
from petaudio.sources.path_pattern import PathPattern
from petaudio.sources.side_files import WHOLE, read_texts
from petaudio.sources.split_column import SplitColumn
from petaudio.sources.splits import SPLIT, Splits
from petaudio.sources.text_column import TextColumn
from petaudio.storage import urls

TEXT_FILE_COLUMN = "text_filepath"
_TEXT_FILE = re.compile(r"[^\n]*\w\.(txt|lab)", re.IGNORECASE)


@dataclass(frozen=True)
class Additions:
    """What to add. `text_files` finds the files of its column as it would audio, and from the row's `own_folder`.

    A dataset's further audio column that is to be the first has its stored columns' `first_prefix` taken off. The
    `path_pattern` is matched with the names in `path_column`.
    """

    splits: Splits | None = None
    text_files: Locator | None = None
    own_folder: bool = False
    first_prefix: str = ""
    fields: tuple[InnerField, ...] = ()
    path_pattern: PathPattern | None = None
    path_column: str = ""
    text: TextColumn | None = None
    split_column: SplitColumn | None = None

    def apply(self, chunk: Chunk) -> Chunk:
        if self.first_prefix:
            chunk = dataclasses.replace(chunk, table=as_first(chunk.table, self.first_prefix))
        for field in self.fields:
            chunk = dataclasses.replace(chunk, table=with_column(chunk.table, field.name, field.values(chunk.table)))
        if self.path_pattern:
            chunk = self._with_path_parts(chunk, self.path_pattern)
        if self.text:
            chunk = dataclasses.replace(chunk, table=self.text.apply(chunk.table))
        if self.split_column:
            chunk = dataclasses.replace(chunk, table=self.split_column.apply(chunk.table))
        if self.splits:
            names = {url: self.splits.of(url) for url in {place.source for place in chunk.places}}
            column = pa.array([names[place.source] for place in chunk.places], pa.string())
            chunk = dataclasses.replace(chunk, table=chunk.table.append_column(SPLIT, column))
        return self._with_texts(chunk, self.text_files) if self.text_files else chunk

    def to(self, split: Split) -> Split:
        return split if self == Additions() else _ExtendedSplit(split, self)

    def without_texts(self) -> "Additions":
        """Give the additions that read no files."""
        return dataclasses.replace(self, text_files=None)

    def _with_path_parts(self, chunk: Chunk, pattern: PathPattern) -> Chunk:
        found = []
        faults = {}
        for row, (value, place) in enumerate(zip(chunk.table[self.path_column].to_pylist(), chunk.places, strict=True)):
            name = name_in(value) or ""
            parts = pattern.match(name) or pattern.match(urls.join(urls.parent(place.source), name))
            found.append(parts or {})
            if not parts:
                faults[row] = ("malformed", f"{name!r} does not match path_pattern={pattern.text!r}; correct either")
        table = chunk.table
        for name in pattern.names:
            table = with_column(table, name, pa.array([parts.get(name) for parts in found], pa.string()))
        return dataclasses.replace(chunk, table=table).without(faults)

    def _with_texts(self, chunk: Chunk, locator: Locator) -> Chunk:
        """Fill in `text`. A column of paths under a transcript's name gets NeMo's name for such a one."""
        names = [TEXT_FILE_COLUMN if name == locator.column else name for name in chunk.table.column_names]
        table, faults, wanted = chunk.table.rename_columns(names), dict[int, str](), list[dict | None]()
        own = table["text"].cast(pa.string()).to_pylist() if "text" in names else [None] * table.num_rows
        for row, (name, place) in enumerate(zip(table[TEXT_FILE_COLUMN].to_pylist(), chunk.places, strict=True)):
            wanted.append(None)
            if name and own[row] is None:
                try:
                    url = locator.find(name, urls.parent(place.source) if self.own_folder else None).url
                    wanted[row] = {"file": url, "offset": 0, "size": WHOLE}
                except AudioError:
                    faults[row] = f"its text file {name!r} is not found; correct it, or set audio_root or path_map"
        texts, unread = read_texts(wanted, locator.storage)
        column = pa.array([read if told is None else told for told, read in zip(own, texts, strict=True)], pa.string())
        table = table.select([name for name in names if name != "text"]).append_column("text", column)
        failed = {row: ("missing value", fault) for row, fault in (faults | unread).items()}
        return dataclasses.replace(chunk, table=table).without(failed)


@dataclass(frozen=True)
class _ExtendedSplit:
    split: Split
    additions: Additions

    def read(self) -> Iterator[Chunk]:
        return map(self.additions.apply, self.split.read())


def text_file_column(sample: pa.Table) -> str | None:
    """Find the column that names each row's file of text: NeMo's, or a transcript's column that is full of paths."""
    names: Sequence[str] = sample.column_names
    if TEXT_FILE_COLUMN in names:
        return TEXT_FILE_COLUMN
    for name in [name for name in TRANSCRIPT_COLUMNS if name in names][:1]:
        values = [value for value in sample[name].to_pylist() if value]
        if values and all(isinstance(value, str) and _TEXT_FILE.fullmatch(value) for value in values):
            return name
    return None
