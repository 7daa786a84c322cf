"""What all edits share: writing some row files again, and making the index in which those replace the old ones."""

import contextlib
import dataclasses
import functools
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from petaudio.base.arrow import LIST_TYPES, list_values
from petaudio.conversion.engines import Engine
from petaudio.conversion.rows import RowWriter
from petaudio.conversion.run import Run
from petaudio.dataset.columns import ENCODED, LENGTH_SCHEMA, SIZE_BYTES, TAR, clip_seconds, pointer_prefixes
from petaudio.dataset.histogram import Bin, bins_of, merged
from petaudio.dataset.index import AudioSummary, Index, Part, Tar
from petaudio.dataset.parquet.writer import GroupRule
from petaudio.dataset.stored import Stored
from petaudio.dataset.views.selection import run_of_rows, scan

Edit = Callable[[Iterator[pa.Table]], Iterator[pa.Table]]


def row_files(stored: Stored) -> dict[int, Stored]:
    """Give each file that has rows, by its number, as a dataset that a task can carry."""
    starts, numbers = stored.part_starts, range(len(stored.index.parts))
    return {
        number: run_of_rows(stored, starts[number], starts[number + 1])[0]
        for number in numbers
        if starts[number] < starts[number + 1]
    }


def name_numbers(part: Part) -> tuple[int, int]:
    """Give the numbers of the task and the file in a part's name. What replaces it takes them, and so its place."""
    _, task, file, *_ = part.name.split("-")
    return int(task), int(file)


@dataclass
class Figures:
    """What an index says of a run of rows. `bins` and `largest_row` count those rows from 0."""

    rows: int = 0
    seconds: float = 0.0
    bins: list[Bin] = field(default_factory=list)
    largest_row: tuple[int, int] = (0, 0)

    @classmethod
    def of(cls, table: pa.Table) -> "Figures":
        if not table.num_rows:
            return cls()
        values = list_values(table)
        figures = cls(table.num_rows, largest_row=(int(values.max()), int(values.argmax())))
        if set(LENGTH_SCHEMA.names) <= set(table.column_names):
            figures.seconds, figures.bins = float(clip_seconds(table).sum()), bins_of(table)
        return figures

    def extend(self, following: "Figures") -> None:
        values, row = following.largest_row
        if values > self.largest_row[0]:
            self.largest_row = values, self.rows + row
        self.bins = merged([*self.bins, *(each._replace(row=self.rows + each.row) for each in following.bins)])
        self.seconds += following.seconds
        self.rows += following.rows


@dataclass(frozen=True)
class Rewritten:
    """The files that take the place of the row files `numbers`, whose columns were `former_bytes` in size."""

    numbers: range
    parts: list[Part]
    tars: list[Tar]
    figures: Figures
    column_bytes: Counter[str]
    former_bytes: Counter[str]


@dataclass(frozen=True)
class Rewriter:
    """A writer of a run's new row files in `schema`. It reads the `columns` of old ones under their new names."""

    run: Run
    schema: pa.Schema
    rule: GroupRule
    columns: Mapping[str, str]

    def rewrite(self, numbers: range, files: Stored, edit: Edit = iter) -> Rewritten:
        """Write the rows of some neighbouring `files` again, as `edit` changes them."""
        self.run.require_claim()
        task, first_file = name_numbers(files.index.parts[0])
        writer = RowWriter(self.run, task, self.schema, self.rule, first_file)
        figures, former_bytes = Figures(), Counter[str]()

        def old_rows() -> Generator[pa.Table, None, None]:
            for table in scan(files, list(self.columns)):
                former_bytes.update(_column_sizes(table))
                yield table.rename_columns(list(self.columns.values()))

        with contextlib.ExitStack() as unless_finished:
            unless_finished.callback(writer.discard)
            with contextlib.closing(old_rows()) as tables:
                for table in edit(tables):
                    figures.extend(Figures.of(table))
                    writer.write(table)
            writer.finish()
            unless_finished.pop_all()
        return Rewritten(numbers, writer.parts, writer.tars, figures, writer.column_bytes, former_bytes)

    def index_with(self, base: Stored, rewritten: Iterable[Rewritten], engine: Engine) -> Index:
        """Make the index in which rewritten files replace those of `base`. It lists only the tars that rows use."""
        new = {each.numbers[0]: each for each in rewritten}
        replaced = {number for each in new.values() for number in each.numbers}
        kept = {number: file for number, file in row_files(base).items() if number not in replaced}
        parts: list[Part] = []
        for number in sorted([*new, *kept]):
            parts += new[number].parts if number in new else [base.index.parts[number]]
        column_bytes = Counter(base.index.column_bytes if kept else {})
        for each in new.values():
            column_bytes.update(each.column_bytes)
            column_bytes.subtract(each.former_bytes if kept else {})
        for name in (prefix + TAR for prefix in pointer_prefixes(self.schema.names) if kept):
            # A reader gives these as URLs, and the index counts them as if the folder's were of one length.
            column_bytes[name] = base.index.column_bytes[name] * sum(part.rows for part in parts) // base.rows
        used = {name for part in parts for name in part.clips}
        tars = [*base.index.tars, *(tar for each in new.values() for tar in each.tars)]
        index = dataclasses.replace(
            base.index,
            schema=self.schema,
            parts=parts or self._empty_file(),
            tars=[tar for tar in tars if tar.name in used],
            column_bytes=dict(+column_bytes),
        )
        return _with_figures(index, base, new, kept, engine)

    def _empty_file(self) -> list[Part]:
        """Write a file with no rows, from which other readers take the schema."""
        writer = RowWriter(self.run, 0, self.schema, self.rule)
        writer.finish(even_if_empty=True)
        return writer.parts


def _column_sizes(table: pa.Table) -> dict[str, int]:
    sizes = {name: table[name].nbytes for name in table.column_names}
    for prefix in pointer_prefixes(table.column_names):
        sizes[prefix + ENCODED] = pc.sum(table[prefix + SIZE_BYTES]).as_py() or 0
    return sizes


def _with_figures(
    index: Index, base: Stored, new: Mapping[int, Rewritten], kept: Mapping[int, Stored], engine: Engine
) -> Index:
    """Bring the figures of an index up to date. The files that are `kept` are read only for what may have changed."""
    values, row = base.index.largest_row
    holder, position = base.find(row)
    lost_largest = holder not in kept and all(each.figures.largest_row[0] < values for each in new.values())
    lost_rows = index.rows != base.rows
    columns = [each.name for each in base.index.schema if lost_largest and each.type.id in LIST_TYPES]
    if index.audio and lost_rows:
        columns += LENGTH_SCHEMA.names
    if columns:
        measured = engine.run([functools.partial(_measure, file, columns) for file in kept.values()])
    else:
        measured = [Figures(file.rows) for file in kept.values()]
    by_file = dict(zip(kept, measured, strict=True)) | {number: each.figures for number, each in new.items()}
    if holder in kept:
        by_file[holder].largest_row = values, position
    total = Figures()
    for number in sorted(by_file):
        total.extend(by_file[number])
    audio = index.audio
    if audio and lost_rows:
        audio = AudioSummary.of(audio.column, total.seconds, total.bins)
    return dataclasses.replace(index, audio=audio, largest_row=total.largest_row)


def _measure(file: Stored, columns: Sequence[str]) -> Figures:
    figures = Figures()
    for table in scan(file, columns):
        figures.extend(Figures.of(table))
    return figures
