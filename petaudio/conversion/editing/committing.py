"""The frame of every edit: checking that a dataset can take one, and committing it."""

from collections.abc import Callable

from petaudio.conversion.commit import commit_edit, require_newest, running
from petaudio.conversion.run import Run
from petaudio.dataset.index import Index
from petaudio.dataset.stored import Stored
from petaudio.errors import DatasetError


def require_editable(base: Stored, verb: str) -> None:
    """Refuse what is not the newest version of one whole dataset."""
    if base.is_view:
        raise DatasetError(
            f"{verb} takes a whole dataset, and this is a split of {base.url}, whose files hold other rows too; "
            f"call it on petaudio.open_dataset({base.url!r})"
        )
    if base.index.written_to is None:
        raise DatasetError(
            f"{verb} takes one dataset that petaudio.convert wrote, and {base.location} was opened as plain Parquet "
            "or a Delta table, which petaudio only reads; convert it into a folder of its own first"
        )
    require_newest(base)


def commit(base: Stored, write: Callable[[Run], Index], *, forget: bool = False) -> Stored:
    """Call `write` in a new run, and commit the index that it gives as the version after `base`."""
    with running(base.url, base.storage) as run:
        return commit_edit(run, base, write(run), forget=forget)
