"""Opening folders and files as stored rows: petaudio's datasets, Delta tables and plain Parquet."""

import dataclasses
import itertools
import posixpath
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pyarrow.compute as pc

from petaudio.dataset import commit_logs, delta, folder
from petaudio.dataset.columns import ENCODED, SIZE_BYTES, pointer_prefixes
from petaudio.dataset.index import Part
from petaudio.dataset.parquet import plain
from petaudio.dataset.stored import Stored, with_places
from petaudio.dataset.versions import at_version
from petaudio.dataset.views.selection import row_mask, scan, select
from petaudio.errors import DatasetError
from petaudio.storage import urls
from petaudio.storage.files import Storage


def open_stored(url: str, storage: Storage, version: int | None = None, *, allows_others: bool = False) -> Stored:
    """Open a petaudio dataset, a Delta table, a folder of plain Parquet, or one Parquet file.

    A dataset whose folder has other Parquet files is refused, unless the caller `allows_others` and reports them.
    """
    if storage.is_folder(url):
        stored = open_folder(folder.Control(url, storage), version, allows_others=allows_others)
    elif storage.is_file(url):
        stored = open_files([url], storage)
    else:
        storage.require_allowed([url])
        raise DatasetError(f"there is no dataset at {url}: no such file or folder; {_remedy(url, 'check the path')}")
    return stored if version is None else at_version(stored, version)


def open_folder(control: folder.Control, delta_version: int | None = None, *, allows_others: bool = False) -> Stored:
    """Open the folder that `control` has listed, which is known to be there."""
    url, storage = control.url, control.storage
    if index := control.newest_index():
        at_top = {entry.name for entry in storage.list(url)}
        stored = with_places(Stored(url, index, storage), at_top)
        if not allows_others:
            _refuse_other_files(url, sorted(at_top))
    elif control.runs or control.index_numbers:
        raise DatasetError(
            f"there is no dataset at {url}: a conversion started there and has not finished; run it again"
        )
    elif delta.is_table(url, storage):
        stored = Stored(url, delta.describe(url, delta_version, storage), storage)
    else:
        names = plain.parquet_names(url, storage)
        commit_logs.refuse_inside_table([url], storage)
        if not names:
            raise DatasetError(
                f"there is no dataset at {url}: it holds no Parquet files that are committed; "
                "make one with petaudio.convert"
            )
        stored = _with_audio_bytes(Stored(url, plain.describe(url, names, storage), storage))
    return stored


def open_files(file_urls: Sequence[str], storage: Storage) -> Stored:
    """Open the given Parquet files, in that order, as one dataset."""
    if not file_urls:
        raise DatasetError("the list of Parquet files is empty; give at least one")
    file_urls = commit_logs.live_files(file_urls, storage)
    if not plain.starts_as_parquet(file_urls[0], storage):
        remedy = _remedy(file_urls[0], "make a dataset of it with petaudio.convert")
        raise DatasetError(f"{file_urls[0]} is not a Parquet file; {remedy}")
    return _described(file_urls, storage)


def open_together(places: Sequence[Stored | str], storage: Storage) -> Stored:
    """Open datasets, folders and files as one dataset, which has the rows of each in turn."""
    found = [
        open_stored(each, storage) if isinstance(each, str) and storage.is_folder(each) else each for each in places
    ]
    if len(found) == 1 and isinstance(found[0], Stored):
        return found[0]
    if all(isinstance(each, str) for each in found):
        return open_files([str(each) for each in found], storage)
    live = set(commit_logs.live_files([each for each in found if isinstance(each, str)], storage))
    found = [each for each in found if isinstance(each, Stored) or each in live]
    files, parts = list[str](), list[Part | None]()
    for each in found:
        files += [each] if isinstance(each, str) else map(each.part_url, range(len(each.index.parts)))
        parts += [None] if isinstance(each, str) else each.index.parts
        storage = each.storage if isinstance(each, Stored) and not storage.options else storage
    joined = _with_characters(_described(files, storage), parts)
    if not any(part and part.kept for part in parts):
        return joined
    masks = [row_mask(part or whole) for part, whole in zip(parts, joined.index.parts, strict=True)]
    return select(joined, np.concatenate(masks))


def _with_characters(joined: Stored, indexed: Sequence[Part | None]) -> Stored:
    """Give files that were described by their footers the characters that their own indexes record."""
    parts = [
        dataclasses.replace(part, characters=known.characters) if known else part
        for part, known in zip(joined.index.parts, indexed, strict=True)
    ]
    return Stored(joined.url, dataclasses.replace(joined.index, parts=parts), joined.storage)


def _remedy(url: str, usual: str) -> str:
    on_the_web = ". A web server has no folders, so download a dataset, or list the URLs of its Parquet files"
    return usual + on_the_web * urls.is_web(url)


def _described(file_urls: Sequence[str], storage: Storage) -> Stored:
    prefix = posixpath.commonprefix(list(file_urls))
    prefix = prefix[: prefix.rfind("/") + 1]
    url = prefix.rstrip("/") or prefix
    index = plain.describe(url, [name[len(prefix) :] for name in file_urls], storage)
    return _with_audio_bytes(Stored(url, dataclasses.replace(index, single_file=len(file_urls) == 1), storage))


def _with_audio_bytes(stored: Stored) -> Stored:
    """Count the stored audio that the rows of a dataset's files point to, where those are opened without the index."""
    parts, column_bytes = list(stored.index.parts), Counter(stored.index.column_bytes)
    for prefix in pointer_prefixes(stored.index.schema.names):
        for number, (start, stop) in enumerate(itertools.pairwise(stored.part_starts)):
            sizes = (table[0] for table in scan(stored, [prefix + SIZE_BYTES], start, stop))
            size = sum(pc.sum(each).as_py() or 0 for each in sizes)
            parts[number] = dataclasses.replace(parts[number], audio_bytes=parts[number].audio_bytes + size)
            column_bytes[prefix + ENCODED] += size
    return Stored(
        stored.url, dataclasses.replace(stored.index, parts=parts, column_bytes=dict(column_bytes)), stored.storage
    )


def _refuse_other_files(url: str, names: Sequence[str]) -> None:
    if others := [name for name in names if folder.is_parquet_name(name) and not folder.run_of_part(name)]:
        raise DatasetError(
            f"{url} has {len(others):,} Parquet file(s) that petaudio did not write, such as {others[0]}, whose rows "
            "are not part of the dataset; move them away, and add any that belong with convert(..., append=True)"
        )
