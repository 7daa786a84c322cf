"""Writing a task's rows: the audio into tar files, and the rest into small Parquet files that point there."""

import dataclasses
from collections import Counter
from typing import Any

import pyarrow as pa

from petaudio.audio.checksum import checksum, head_checksum
from petaudio.base.arrow import binary_views
from petaudio.base.units import KIB, MIB
from petaudio.clips.names import TRANSCRIPT_COLUMNS
from petaudio.conversion.planning.plan import recorded_rule
from petaudio.conversion.run import Run
from petaudio.conversion.tars import TarWriter
from petaudio.dataset import folder, rejects
from petaudio.dataset.columns import CHECKSUM, ENCODED, HEAD_CHECKSUM, POINTER_COLUMNS, TAR, pointer_prefixes
from petaudio.dataset.index import Part, Tar
from petaudio.dataset.parquet.files import open_parquet, reading
from petaudio.dataset.parquet.writer import GroupRule, PartWriter
from petaudio.dataset.stored_audio import with_tars_in
from petaudio.storage import urls

# A loader shuffles the rows of as many groups as fit its window. With groups this small that is hundreds, from all
# over the dataset, so rows that are stored in the order of their labels still make varied batches.
_SMALL_GROUP_BYTES = 64 * KIB
# A task holds a whole group, and a count of rows that suits metadata would be gigabytes of features.
_MAX_GROUP_BYTES = 32 * MIB
_REJECTS = GroupRule(4096, stored_bytes=8 * MIB)
_UNPLANNED = {"rows_per_group": 1 << 16}
_STORED_COLUMNS = (*POINTER_COLUMNS, CHECKSUM, HEAD_CHECKSUM)


def group_rule(plan: dict[str, Any] | None, *, small: bool = True) -> GroupRule:
    """Give the limits of a row group, from an index's plan. A number of rows that the user chose is kept to."""
    rule, is_chosen = recorded_rule(plan or _UNPLANNED), plan is not None and "row_bytes" not in plan
    most = _SMALL_GROUP_BYTES if small and not is_chosen else _MAX_GROUP_BYTES
    return dataclasses.replace(rule, stored_bytes=min(rule.stored_bytes, most))


def reject_writer(run: Run, task: int) -> PartWriter:
    return PartWriter(
        run.url, run.storage, lambda file: folder.rejects_name(run.run_id, task, file), rejects.SCHEMA, _REJECTS
    )


def sorted_rejects(run: Run, task: int, parts: list[Part]) -> list[Part]:
    """Write again, in the order of their sources and rows, the rejects that were found among shuffled rows."""
    tables = []
    for part in parts:
        with reading(url := urls.join(run.url, part.name)), run.storage.open_native(url) as file:
            tables.append(open_parquet(file).read())
    writer = reject_writer(run, task)
    writer.write(pa.concat_tables(tables).sort_by([("source", "ascending"), ("row", "ascending")]))
    writer.finish()
    return writer.parts


class RowWriter:
    """A writer of rows into files that have the given `schema`, numbered from `first_file` on.

    Where the schema has a pointer, a row's `audio_encoded` is stored. A row that has none keeps its pointer.
    """

    def __init__(
        self, run: Run, task: int, schema: pa.Schema, rule: GroupRule, first_file: int = 0, compression: str = "snappy"
    ) -> None:
        def part_name(file: int) -> str:
            return folder.part_name(run.run_id, task, first_file + file)

        self._schema, self._prefixes = schema, pointer_prefixes(schema.names)
        self._rows = PartWriter(run.url, run.storage, part_name, schema, rule, compression, TRANSCRIPT_COLUMNS)
        self._audio = TarWriter(run.url, run.storage, lambda file: folder.tar_name(run.run_id, task, first_file + file))

    @property
    def parts(self) -> list[Part]:
        return self._rows.parts

    @property
    def tars(self) -> list[Tar]:
        return self._audio.tars

    @property
    def column_bytes(self) -> Counter[str]:
        return self._rows.column_bytes

    def write(self, table: pa.Table) -> None:
        if self._prefixes:
            columns = dict(zip(table.column_names, table.columns, strict=True)) | self._store_clips(table)
            table = pa.Table.from_arrays([columns[name] for name in self._schema.names], schema=self._schema)
        for prefix in self._prefixes:
            table = with_tars_in(table, prefix + TAR, "")
        self._rows.write(table)

    def finish(self, *, even_if_empty: bool = False) -> None:
        self._audio.finish()
        self._rows.finish(even_if_empty=even_if_empty)

    def discard(self) -> None:
        self._audio.discard()
        self._rows.discard()

    def _store_clips(self, table: pa.Table) -> dict[str, list[Any]]:
        """Store the clips of each row in turn, and give the columns that point to them."""
        prefixes = [prefix for prefix in self._prefixes if prefix + ENCODED in table.column_names]
        columns: dict[str, list[Any]] = {
            name: table[name].to_pylist() if name in table.column_names else [None] * table.num_rows
            for name in (prefix + each for prefix in prefixes for each in _STORED_COLUMNS)
        }
        for row, clips in enumerate(zip(*(binary_views(table[prefix + ENCODED]) for prefix in prefixes), strict=True)):
            for prefix, clip in zip(prefixes, clips, strict=True):
                if clip is not None:
                    values = (*self._audio.add(clip), len(clip), checksum(clip), head_checksum(clip, len(clip)))
                    for name, value in zip(_STORED_COLUMNS, values, strict=True):
                        columns[prefix + name][row] = value
        return columns
