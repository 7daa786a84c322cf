"""Bringing back an earlier version as the newest."""

import dataclasses
import functools

from petaudio.base.checks import require_int
from petaudio.conversion.editing.committing import commit, require_editable
from petaudio.conversion.editing.migration import migrated, needs_migration
from petaudio.conversion.editing.rewriting import name_numbers
from petaudio.conversion.engines import Engine
from petaudio.conversion.run import Run
from petaudio.dataset import folder
from petaudio.dataset.index import Index, Part
from petaudio.dataset.parquet.checksums import file_fault
from petaudio.dataset.stored import Stored
from petaudio.dataset.versions import at_version
from petaudio.errors import DatasetError


def restore(base: Stored, version: int, engine: Engine) -> Stored:
    """Commit a version with the rows, columns, rejects and settings of an earlier one."""
    require_editable(base, "restore")
    require_int("version", version, 0)
    past = at_version(base, int(version))

    def write(run: Run) -> Index:
        with engine.doing(f"restoring version {version} of {base.url}"):
            if needs_migration(past.index):
                return migrated(run, past, engine).index
            current = {part.name for part in base.index.parts}
            retired = [part for part in past.index.parts if part.name not in current]
            copies = engine.run([functools.partial(_copy, run, part) for part in retired])
        by_name = {part.name: copy for part, copy in zip(retired, copies, strict=True)}
        return dataclasses.replace(past.index, parts=[by_name.get(part.name, part) for part in past.index.parts])

    return commit(base, write)


def _copy(run: Run, part: Part) -> Part:
    """Copy a file out of the history. It cannot be moved back, since readers follow a file in one direction only."""
    url = folder.locate(run.url, part, run.storage)
    if fault := file_fault(url, part, run.storage):
        raise DatasetError(f"{url} {fault}; put the file back from a backup, or restore another version")
    return dataclasses.replace(part, name=run.copy(url, *name_numbers(part)), place=None)
