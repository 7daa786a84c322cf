"""Removing rows. Their audio stays in its tar files, for earlier versions, until a compaction."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from petaudio.conversion.editing.committing import commit, require_editable
from petaudio.conversion.editing.migration import finished_index, rewriter_for
from petaudio.conversion.editing.rewriting import Rewriter, Rewritten, row_files
from petaudio.conversion.engines import Engine
from petaudio.conversion.run import Run
from petaudio.dataset.columns import ROW_INDEX
from petaudio.dataset.index import Index
from petaudio.dataset.stored import Stored
from petaudio.dataset.views.filtering import matching_rows
from petaudio.dataset.views.mixture import with_row_index
from petaudio.errors import OptionError

# The key, in an index's counts, of the rows that have been deleted since the last compaction.
DELETED = "deleted"


def delete(base: Stored, filters: Any, engine: Engine) -> Stored:
    """Commit a version without the rows that pass `filters`."""
    require_editable(base, "delete")
    if filters is None or (isinstance(filters, list | tuple) and not filters):
        raise OptionError(
            f"filters={filters!r} says nothing of which rows to delete; give one such as ('speaker', '=', 7)"
        )
    files = row_files(base if ROW_INDEX in base.index.schema.names else with_row_index(base))
    with engine.doing(f"finding the rows to delete from {base.url}"):
        counts = engine.run([functools.partial(_count_matches, file, filters) for file in files.values()])
    touched = [number for number, count in zip(files, counts, strict=True) if count]
    if not touched:
        raise OptionError(
            f"filters={filters!r:.200} matches none of the {base.rows:,} rows of {base.url}, so nothing is deleted; "
            "check its values against the dataset's to_pandas()"
        )

    def write(run: Run) -> Index:
        rewriter = rewriter_for(run, base)
        tasks = [functools.partial(_without_matches, rewriter, number, files[number], filters) for number in touched]
        with engine.doing(f"deleting rows from {base.url}"):
            index = finished_index(rewriter, base, engine.run(tasks), engine)
        # The other counts are of rows as they were converted, and nothing tells which of those are gone.
        kept = {"skipped": index.counts.get("skipped", 0), DELETED: index.counts.get(DELETED, 0) + sum(counts)}
        return dataclasses.replace(index, counts=kept)

    return commit(base, write)


def _count_matches(file: Stored, filters: Any) -> int:
    return int(matching_rows(file, filters).sum())


def _without_matches(rewriter: Rewriter, number: int, file: Stored, filters: Any) -> Rewritten:
    kept = ~matching_rows(file, filters)

    def edit(tables: Iterator[pa.Table]) -> Iterator[pa.Table]:
        first = 0
        for table in tables:
            yield table.filter(kept[first : first + table.num_rows])
            first += table.num_rows

    return rewriter.rewrite(range(number, number + 1), file, edit)
