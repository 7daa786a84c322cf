"""Copying the clips that rows still use out of tar files that are to be erased."""

import dataclasses
import itertools
from collections.abc import Collection, Iterator

import numpy as np
import pyarrow as pa

from petaudio.base.units import MIB
from petaudio.conversion.editing.rewriting import name_numbers
from petaudio.conversion.run import Run
from petaudio.conversion.tars import TarWriter
from petaudio.dataset import folder
from petaudio.dataset.columns import OFFSET_BYTES, SIZE_BYTES, TAR, pointer_prefixes
from petaudio.dataset.index import Tar
from petaudio.dataset.stored import Stored
from petaudio.dataset.stored_audio import read_clips
from petaudio.storage import urls

_STEP_BYTES = 16 * MIB


class ClipCopier:
    """A writer of new tar files for the clips that the rows of some `files` have in `tars`.

    Clips that were shuffled together get files of their own, which tell a loader so as the old ones did.
    """

    def __init__(self, run: Run, files: Stored, tars: Collection[Tar]) -> None:
        task = name_numbers(files.index.parts[0])[0]
        self._writer = TarWriter(run.url, run.storage, lambda file: folder.tar_name(run.run_id, task, file))
        self._files, self._prefixes = files, pointer_prefixes(files.index.schema.names)
        self._shuffles = {urls.name(tar.name): tar.shuffle for tar in tars}
        self._new_shuffles: dict[str, str] = {}
        self._last_shuffle = ""

    def copy(self, tables: Iterator[pa.Table]) -> Iterator[pa.Table]:
        """Copy the clips of the files' rows, a few megabytes at a time, and yield the rows with their new pointers."""
        first = 0
        for table in tables:
            sizes = sum(table[prefix + SIZE_BYTES].fill_null(0).to_numpy() for prefix in self._prefixes)
            steps = np.cumsum(sizes) // _STEP_BYTES
            starts = np.flatnonzero(np.diff(steps, prepend=-1)).tolist()
            for start, stop in itertools.pairwise([*starts, table.num_rows]):
                yield self._copied(table.slice(start, stop - start), first + start)
            first += table.num_rows

    def finish(self) -> list[Tar]:
        self._writer.finish()
        return [dataclasses.replace(tar, shuffle=self._new_shuffles[urls.name(tar.name)]) for tar in self._writer.tars]

    def discard(self) -> None:
        self._writer.discard()

    def _copied(self, table: pa.Table, first: int) -> pa.Table:
        clips = {prefix: self._read(table, prefix, first) for prefix in self._prefixes}
        names = [prefix + name for prefix in self._prefixes for name in (TAR, OFFSET_BYTES)]
        pointers = {name: table[name].to_pylist() for name in names}
        for row, prefix in itertools.product(range(table.num_rows), self._prefixes):
            clip = clips[prefix][row]
            if clip.is_valid:
                shuffle = self._shuffles[urls.name(pointers[prefix + TAR][row])]
                pointers[prefix + TAR][row], pointers[prefix + OFFSET_BYTES][row] = self._add(clip.as_buffer(), shuffle)
        for name, values in pointers.items():
            table = _with_values(table, name, values)
        return table

    def _read(self, table: pa.Table, prefix: str, first: int) -> pa.ChunkedArray:
        """Read and check the clips of one audio column that are to be copied. The others are null."""
        wanted = [url if url and urls.name(url) in self._shuffles else None for url in table[prefix + TAR].to_pylist()]
        table = _with_values(table, prefix + TAR, wanted)
        return read_clips(table, prefix, self._files.storage, lambda row: self._files.where(first + row))

    def _add(self, clip: pa.Buffer, shuffle: str) -> tuple[str, int]:
        if shuffle != self._last_shuffle:
            self._writer.finish()
        name, offset = self._writer.add(memoryview(clip).cast("B"))
        self._new_shuffles[name] = self._last_shuffle = shuffle
        return name, offset


def _with_values(table: pa.Table, name: str, values: list) -> pa.Table:
    field = table.schema.field(name)
    return table.set_column(table.column_names.index(name), field, pa.array(values, field.type))
