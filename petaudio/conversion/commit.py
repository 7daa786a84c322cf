"""Making a run's files the dataset: in place of the one before, after its rows, or as an edit of it.

The index with the highest number is the dataset. So a run says that it is committing before it reads the newest index,
and after writing its own it looks for a later run that has said so. One of the two then sees the other, and no commit
erases one that it did not see.
"""

import contextlib
import dataclasses
import time
import warnings
from collections.abc import Callable, Iterator

from petaudio.conversion.run import ONE_AT_A_TIME, Run
from petaudio.dataset import folder
from petaudio.dataset.index import FORMAT_VERSION, Earlier, Index
from petaudio.dataset.index_json import DamagedIndexError
from petaudio.dataset.stored import Stored, with_places
from petaudio.errors import ConversionError, MissingFileError, PetaudioWarning, StorageError
from petaudio.storage import urls
from petaudio.storage.files import Storage

_RIVAL_SECONDS = 5.0
# An index names the runs that made its latest versions, so that each can tell that its commit was built upon.
_COMMITS_NAMED = 32


@contextlib.contextmanager
def running(url: str, storage: Storage) -> Iterator[Run]:
    """Give a run for an edit. Unless that commits, what it wrote is removed."""
    run = Run.begin(url, storage)
    try:
        yield run
    finally:
        if not run.has_written_index():
            run.abandon()


def commit_edit(run: Run, base: Stored, index: Index, forget: bool = False) -> Stored:
    """Commit the version that follows `base`, unless another has come first. To `forget` is to keep no earlier one."""

    def edited(newest: Index | None) -> Index:
        require_unchanged(run.url, base.index, newest)
        return index

    return commit(run, edited, keep_earlier=not forget)


def require_newest(base: Stored) -> None:
    """Refuse, before any work is done, to edit a version that is not the newest."""
    require_unchanged(base.url, base.index, folder.Control(base.url, base.storage).newest_index())


def require_unchanged(url: str, base: Index | None, newest: Index | None) -> None:
    """Refuse to replace a version that is not the one that the work began from."""
    if base and not newest:
        raise ConversionError(f"the dataset in {url} was deleted meanwhile; restore it, and run this again")
    if newest and not base:
        raise ConversionError(f"another conversion committed to {url} meanwhile; {ONE_AT_A_TIME}")
    if newest and base and not newest.is_same_version(base):
        raise ConversionError(
            f"this began from version {base.version} of {url}, and another commit has made version {newest.version}, "
            f"which it would erase. Nothing was changed; open the dataset again and repeat this, and {ONE_AT_A_TIME}"
        )


def commit(run: Run, next_index: Callable[[Index | None], Index], *, keep_earlier: bool) -> Stored:
    """Commit the index that `next_index` makes from the newest one, and then put the folder in order."""
    run.announce_commit()
    if run.has_later_commit():
        raise ConversionError(
            f"a run that began later has committed to {run.url}, or is about to, so this one changed nothing; "
            f"run it again, and {ONE_AT_A_TIME}"
        )
    number, newest = 0, None
    with contextlib.suppress(DamagedIndexError):  # Only an overwrite comes this far with one.
        number, newest = folder.Control(run.url, run.storage).newest()
    index = dataclasses.replace(
        next_index(newest),
        format_version=FORMAT_VERSION,
        version=1 + (newest.version or 0) if newest else 1,
        commits=[*(newest.commits if newest else ()), run.run_id][-_COMMITS_NAMED:],
        earlier=[],
        earlier_files=[],
        starts=[],
    )
    index = dataclasses.replace(index, parts=[dataclasses.replace(part, place=None) for part in index.parts])
    if newest and keep_earlier:
        index = _with_history(run, index, newest, number)
    run.secure_files(index, newest)
    run.commit(index)
    _confirm(run)
    try:
        run.tidy(index)
    except StorageError as error:
        if newest and newest.counts.get("deleted") and not keep_earlier:
            raise StorageError(
                f"version {index.version} is committed, but files with deleted rows are still in {run.url} ({error}); "
                "run compact() again"
            ) from error
        message = (
            f"version {index.version} is committed, but {run.url} is not in order ({error}). The next commit mends "
            "that; until then, give other readers dataset.file_urls, and Spark dataset.to_spark()"
        )
        warnings.warn(message, PetaudioWarning, stacklevel=5)
        return with_places(Stored(run.url, index, run.storage), ())
    return Stored(run.url, index, run.storage)


def finish_last_commit(url: str, storage: Storage) -> None:
    """Put a folder in order for the run that made its newest version, in case that died first."""
    number, newest = folder.Control(url, storage).newest()
    if newest and newest.commits and not (run := Run(url, storage, newest.commits[-1], number)).has_later_commit():
        run.tidy(newest)


def _with_history(run: Run, index: Index, newest: Index, number: int) -> Index:
    """Put a copy of the newest index by, and have the next one keep its version and all of their files."""
    assert newest.version
    copy = folder.earlier_index_name(run.run_id, newest.version)
    try:
        content = run.storage.read(urls.join(run.url, folder.index_name(number)))
    except MissingFileError as error:
        raise ConversionError(
            f"another commit to {run.url} came first, so this changed nothing; run it again"
        ) from error
    run.storage.write(urls.join(run.url, copy), content)
    earlier = [*(Earlier(version, file or copy) for version, file in newest.earlier), Earlier(newest.version, copy)]
    return dataclasses.replace(
        index, earlier=earlier, earlier_files=sorted({*newest.kept_names, copy} - index.kept_names)
    )


def _confirm(run: Run) -> None:
    """Wait until no later run can commit without having seen this one's index."""
    deadline = time.monotonic() + _RIVAL_SECONDS
    while run.has_later_commit():
        if later := folder.Control(run.url, run.storage).newest_index(run.number + 1):
            if run.run_id in later.commits:
                return
            run.withdraw()
            raise ConversionError(
                f"a run that began later committed to {run.url} at the same moment, so this one changed nothing; "
                f"run it again, and {ONE_AT_A_TIME}"
            )
        if time.monotonic() > deadline:
            raise ConversionError(
                f"another run began to commit to {run.url} at the same moment, and has not ended, so this one's change "
                "may not last; open the dataset, and if the change is not there, run this again"
            )
        time.sleep(0.05)
