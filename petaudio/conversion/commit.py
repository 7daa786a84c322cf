"""Making a run's files the dataset: in place of the one before, or as its next version."""

import contextlib
import dataclasses
import time
import warnings

from petaudio.conversion.appending import joined_schema, version_with
from petaudio.conversion.run import ONE_AT_A_TIME, Run
from petaudio.dataset import folder
from petaudio.dataset.index import DamagedIndexError, Index
from petaudio.dataset.stored import Stored
from petaudio.dataset.versions import appended
from petaudio.errors import ConversionError, PetaudioWarning

_RIVAL_SECONDS = 5.0
_AGAIN = "run this one again, which adds its rows unless the dataset has them"


def commit_whole(run: Run, index: Index, *, overwrite: bool) -> Stored:
    """Commit a new dataset. Its version follows that of the one that it replaces, so that none is used twice."""
    before = None
    with contextlib.suppress(DamagedIndexError):
        before = folder.Control(run.url, run.storage).newest_index()
    run.require_files(index)
    if before and not overwrite:
        raise ConversionError(f"another conversion committed to {run.url} meanwhile; {ONE_AT_A_TIME}")
    if before and before.rows and not index.rows:
        raise ConversionError(
            f"the source gave no rows, so the {before.rows:,} in {run.url} are left as they are; "
            "check the source, or delete that folder to have an empty dataset"
        )
    run.commit(index := dataclasses.replace(index, version=1 + (before.version or 0) if before else 1))
    if folder.Control(run.url, run.storage).newest_index(run.number + 1):
        run.withdraw()
        raise ConversionError(f"a conversion that began later has committed to {run.url}; {ONE_AT_A_TIME}")
    return Stored(run.url, index, run.storage)


def commit_append(run: Run, more: Index, base: Stored | None) -> Stored:
    """Commit rows after those of the newest version, which may have come since the run began from `base`.

    The index with the highest number is the dataset. So a run says that it is committing before it reads the newest
    index, and after writing its own it looks for a later run that has said so. One of the two then sees the other.
    """
    run.announce_commit()
    if run.has_later_commit():
        raise ConversionError(f"an append that began later has committed to {run.url}, or is about to; {_AGAIN}")
    index = more
    if newest := folder.Control(run.url, run.storage).newest_index():
        current = Stored(run.url, newest, run.storage)
        if version := version_with(current, more.delivery or ""):
            message = f"{run.url} has had these very rows since version {version}, so they are not added again"
        elif not more.rows and not more.reject_parts:
            message = f"the source has no rows, so nothing is added to {run.url}"
        else:
            message, index = "", _following(current, more, base)
        if message:
            warnings.warn(message, PetaudioWarning, stacklevel=4)
            return current
    elif base:
        raise ConversionError(
            f"the dataset in {run.url} was deleted while rows were being added to it; restore it, and append them again"
        )
    run.require_files(index)
    run.commit(index)
    deadline = time.monotonic() + _RIVAL_SECONDS
    while run.has_later_commit():
        later = folder.Control(run.url, run.storage).newest_index(run.number + 1)
        if later and version_with(Stored(run.url, later, run.storage), more.delivery or ""):
            break
        if later or time.monotonic() > deadline:
            raise ConversionError(f"another conversion committed to {run.url} at the same moment; {_AGAIN}")
        time.sleep(0.05)
    return Stored(run.url, index, run.storage)


def _following(current: Stored, more: Index, base: Stored | None) -> Index:
    """Put new rows after the current version, unless it has changed in a way that they were not fitted to."""
    old, known = current.index, base.index.parts if base else []
    schema = joined_schema(old.schema, more.schema)
    grown = old.parts[: len(known)] == known and all(schema.field(each.name) == each for each in more.schema)
    if not grown or (not base and old.schema != more.schema):
        raise ConversionError(f"another conversion changed the dataset in {current.url} meanwhile; {_AGAIN}")
    return appended(current, more, schema)
