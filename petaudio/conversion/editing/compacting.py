"""Joining small files, and erasing what only earlier versions have."""

import contextlib
import dataclasses
import functools
from collections import Counter
from collections.abc import Collection

import pyarrow as pa

from petaudio.base.units import MIB
from petaudio.conversion.editing.committing import commit, require_editable
from petaudio.conversion.editing.copying import ClipCopier
from petaudio.conversion.editing.deleting import DELETED
from petaudio.conversion.editing.migration import migrated, rewriter_for
from petaudio.conversion.editing.rewriting import Rewriter, Rewritten
from petaudio.conversion.engines import Engine
from petaudio.conversion.rows import reject_writer
from petaudio.conversion.run import Run
from petaudio.dataset import rejects
from petaudio.dataset.index import Index, Part, Tar
from petaudio.dataset.parquet.writer import GROUPS_PER_FILE
from petaudio.dataset.stored import Stored
from petaudio.dataset.views.selection import run_of_rows, scan

# Files are joined up to this size in memory. An edit writes whole files, so larger ones would make it dearer.
_JOINED_BYTES = 16 * MIB
_ERASED = {"key": None, "reason": "compact() erased this, since it may have quoted a deleted row", "record": ""}


def compact(base: Stored, engine: Engine) -> Stored:
    """Commit a version with the same rows, and forget all earlier ones."""
    require_editable(base, "compact")

    def write(run: Run) -> Index:
        current = migrated(run, base, engine)
        with engine.doing(f"compacting {base.url}"):
            index = _with_rows_joined(run, current, engine)
            reject_parts, erase = index.reject_parts, DELETED in index.counts
            if reject_parts and (erase or len(_runs_to_join(reject_parts)) < len(reject_parts)):
                files = Stored(base.url, Index(rejects.SCHEMA, reject_parts, {}), base.storage)
                (reject_parts,) = engine.run([functools.partial(_join_rejects, run, files, erase=erase)])
        counts = {name: count for name, count in index.counts.items() if name != DELETED}
        return dataclasses.replace(index, reject_parts=reject_parts, counts=counts)

    return commit(base, write, forget=True)


def _with_rows_joined(run: Run, base: Stored, engine: Engine) -> Index:
    """Write again the row files that are small, or that point into a tar file with unused clips."""
    parts, starts = base.index.parts, base.part_starts
    used: Counter[str] = Counter()
    for part in parts:
        used.update(part.clips)
    partly_used = {tar.name: tar for tar in base.index.tars if used[tar.name] < tar.clips}
    rewriter, tasks = rewriter_for(run, base), []
    for numbers in _runs_to_join(parts):
        tars = {partly_used[name] for number in numbers for name in parts[number].clips if name in partly_used}
        if tars or len(numbers) > 1:
            files = run_of_rows(base, starts[numbers.start], starts[numbers.stop])[0]
            tasks.append(functools.partial(_join, rewriter, numbers, files, tars))
    return rewriter.index_with(base, engine.run(tasks), engine)


def _runs_to_join(parts: list[Part]) -> list[range]:
    """Divide the files that have rows into runs of neighbours that fit in one file."""
    runs: list[range] = []
    groups, size_bytes = 0, 0
    for number, part in enumerate(parts):
        if not part.rows:
            continue
        groups += len(part.group_rows)
        size_bytes += sum(part.group_bytes)
        if runs and groups <= GROUPS_PER_FILE and size_bytes <= _JOINED_BYTES:
            runs[-1] = range(runs[-1].start, number + 1)
        else:
            runs.append(range(number, number + 1))
            groups, size_bytes = len(part.group_rows), sum(part.group_bytes)
    return runs


def _join(rewriter: Rewriter, numbers: range, files: Stored, tars: Collection[Tar]) -> Rewritten:
    if not tars:
        return rewriter.rewrite(numbers, files)
    copier = ClipCopier(rewriter.run, files, tars)
    with contextlib.ExitStack() as unless_finished:
        unless_finished.callback(copier.discard)
        rewritten = rewriter.rewrite(numbers, files, copier.copy)
        new_tars = copier.finish()
        unless_finished.pop_all()
    return dataclasses.replace(rewritten, tars=new_tars)


def _join_rejects(run: Run, files: Stored, *, erase: bool) -> list[Part]:
    """Write the rejects again in few files. To `erase` is to keep only the place and the kind of each."""
    writer = reject_writer(run, 0)
    for table in scan(files, rejects.SCHEMA.names):
        if erase:
            blanks = {name: pa.repeat(pa.scalar(text, pa.string()), table.num_rows) for name, text in _ERASED.items()}
            table = pa.table({name: blanks.get(name, table[name]) for name in table.column_names})
        writer.write(table)
    writer.finish()
    return writer.parts
