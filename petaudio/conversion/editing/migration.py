"""Bringing a dataset of format 1 to format 2, in the run of its first edit or append.

Embedded audio moves from the rows to tar files, and windows give up their recording's `text` and `duration`. Other
rows are the same in both formats, and their files stay.
"""

import dataclasses
import functools
from collections.abc import Iterable, Sequence

import pyarrow as pa

from petaudio.conversion.editing.rewriting import Rewriter, Rewritten, name_numbers, row_files
from petaudio.conversion.engines import Engine
from petaudio.conversion.rows import group_rule
from petaudio.conversion.run import Run
from petaudio.dataset import folder
from petaudio.dataset.columns import file_schema
from petaudio.dataset.index import FORMAT_VERSION, Index
from petaudio.dataset.stored import Stored, with_places
from petaudio.sources.window_columns import window_renames


def needs_migration(index: Index) -> bool:
    return index.format_version == 1 and migrated_schema(index) != index.schema


def migrated_schema(index: Index) -> pa.Schema:
    """Give the columns that a dataset's files have in format 2."""
    names = _new_names(index)
    return file_schema(pa.schema(field.with_name(names[field.name]) for field in index.schema))


def migrated(run: Run, base: Stored, engine: Engine) -> Stored:
    """Give the same rows in the same order in format 2. Any new files are the run's, and nothing is committed."""
    if not needs_migration(base.index):
        return base
    with engine.doing(f"bringing {base.url} to format {FORMAT_VERSION}"):
        index = finished_index(rewriter_for(run, base), base, [], engine)
    return with_places(Stored(base.url, index, base.storage), ())


def rewriter_for(run: Run, base: Stored, added: Sequence[pa.Field] = ()) -> Rewriter:
    """Make the rewriter of a dataset's files, which migrates them on the way, and has room for `added` columns."""
    schema = pa.schema([*migrated_schema(base.index), *added])
    return Rewriter(run, schema, group_rule(base.index.plan), _new_names(base.index))


def finished_index(rewriter: Rewriter, base: Stored, rewritten: Iterable[Rewritten], engine: Engine) -> Index:
    """Make the index of an edit. If the dataset needs it, first migrate the files that the edit has left alone."""
    if not needs_migration(base.index):
        return rewriter.index_with(base, rewritten, engine)
    done = {each.numbers[0]: each for each in rewritten}
    rest = {number: file for number, file in row_files(base).items() if number not in done}
    tasks = [functools.partial(rewriter.rewrite, range(number, number + 1), file) for number, file in rest.items()]
    done |= dict(zip(rest, engine.run(tasks), strict=True))
    shuffles = _shuffles(base.index)
    for number, each in done.items():
        tars = [dataclasses.replace(tar, shuffle=shuffles[number]) for tar in each.tars]
        done[number] = dataclasses.replace(each, tars=tars)
    index = rewriter.index_with(base, done.values(), engine)
    names, source = rewriter.columns, index.source
    if source.get("text_column") not in (None, *names.values()):
        source = source | {"text_column": None}
    required = [names[name] for name in index.required if names[name] in index.schema.names]
    return dataclasses.replace(index, required=required, source=source, format_version=FORMAT_VERSION)


def _new_names(index: Index) -> dict[str, str]:
    """Name each column anew. Windows that were converted again, with no `windows`, may have texts of their own."""
    names = {name: name for name in index.schema.names}
    if index.format_version == 1 and "windows" in index.form:
        names |= window_renames(index.schema.names)
    return names


def _shuffles(index: Index) -> list[str]:
    """Give each file the name of the run that shuffled its rows, if one did.

    Format 1 does not record that. But the tasks that read the rows for a shuffle took numbers and wrote no files.
    """
    shuffles: dict[str, str] = {}
    runs = [folder.run_of_part(part.name) or "" for part in index.parts]
    previous = -1
    for run_id, part in zip(runs, index.parts, strict=True):
        task = name_numbers(part)[0]
        shuffles.setdefault(run_id, run_id if task > previous + 1 else "")
        previous = task
    return [shuffles[run_id] for run_id in runs]
