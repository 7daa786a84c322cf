"""Folders whose log says which of their Parquet files are live. The others hold deleted rows, or a failed job's."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from petaudio.errors import DatasetError, StorageError
from petaudio.storage import urls
from petaudio.storage.files import ForbiddenError, Storage
from petaudio.storage.waiting import map_requests

DELTA_LOG = "_delta_log"
_MARKER = re.compile(r"_(started|committed)_(\w+)")
_JOB = re.compile(r"-tid-(\d+)-")


class _Log(NamedTuple):
    """A kind of `table`, which has a `folder` for its log, and the `remedy` that reads it.

    Where that folder's name is a common one, it has files that match `entry`, and the rows lie in the folder `data`.
    """

    table: str
    folder: str
    remedy: str
    entry: str = ""
    data: str = ""


_LOGS = (
    _Log("Delta table", DELTA_LOG, "open {url}, and choose rows with the loader's filters, or in Spark"),
    _Log(
        "Iceberg table",
        "metadata",
        "give petaudio.convert spark.table(...), or PyIceberg's table.scan().to_arrow()",
        entry=r"\.metadata\.json",
        data="data",
    ),
    _Log("Hudi table", ".hoodie", "give petaudio.convert spark.read.format('hudi').load({url!r})"),
    _Log("output of Spark's streaming", "_spark_metadata", "give petaudio.convert spark.read.parquet({url!r})"),
)


def live_names(url: str, names: Sequence[str], storage: Storage) -> list[str]:
    """Keep the live files of a folder's recursive listing. One that holds a table is refused."""
    for name in names:
        *folders, file = name.split("/")
        for log in _LOGS:
            if log.folder in folders and re.search(log.entry, file):
                table = urls.join(url, *folders[: folders.index(log.folder)])
                raise _refusal(f"{url} holds the", table, log)
    return committed_names(url, names, storage)


def live_files(file_urls: Sequence[str], storage: Storage) -> list[str]:
    """Keep the live ones of some files, as a pattern gives them. Files of a table are refused."""
    refuse_inside_table(map(urls.parent, file_urls), storage)
    # Only Spark's files have markers. Any other may lie among a million clips, which are slow to list.
    folders = sorted({urls.parent(url) for url in file_urls if urls.name(url).startswith("part-")})
    remote = any(map(urls.is_distant, folders))
    dead = set[str]().union(*map_requests(lambda folder: _dead_files(folder, storage), folders, remote=remote))
    live = [url for url in file_urls if url not in dead]
    if file_urls and not live:
        raise DatasetError(
            f"{file_urls[0]} was never committed or has been replaced, as the _started_ and _committed_ files beside "
            "it show; give its folder"
        )
    return live


def refuse_inside_table(folders: Iterable[str], storage: Storage) -> None:
    """Refuse the files in these folders if they belong to a table, whose log may have removed them."""
    above: dict[str, None] = {}
    for url in folders:
        while url not in above and not urls.is_web(url) and urls.name(url) and not url.endswith(":"):
            above[url] = None
            url = urls.parent(url)
    places = [(url, log) for url in above for log in _LOGS if not log.data or urls.join(url, log.data) in above]
    found = map_requests(lambda place: _has_log(*place, storage), places, remote=any(map(urls.is_distant, above)))
    for (url, log), has_log in zip(places, found, strict=True):
        if has_log:
            raise _refusal("these files lie inside the", url, log)


def committed_names(url: str, names: Sequence[str], storage: Storage) -> list[str]:
    """Leave out the files that Databricks' markers hide, each in its own folder.

    A job writes `_started_ID`, then its files with `-tid-ID-` in their names, and then `_committed_ID`, which lists
    the files that it has added and removed. Markers are cleared in time, so a file whose job has none is live.
    """
    started = set[tuple[str, str]]()
    commits = {}
    for name in names:
        if marker := _MARKER.fullmatch(urls.name(name)):
            job = urls.parent(name), marker[2]
            if marker[1] == "started":
                started.add(job)
            else:
                commits[job] = urls.join(url, name)
    added: dict[tuple[str, str], set[str]] = {}
    removed: dict[str, set[str]] = defaultdict(set)
    changes = map_requests(lambda each: _changes(each, storage), list(commits.values()), remote=urls.is_distant(url))
    for job, change in zip(commits, changes, strict=True):
        if change:
            added[job] = change[0]
            removed[job[0]] |= change[1]

    def is_live(name: str) -> bool:
        folder = urls.parent(name)
        if urls.name(name) in removed[folder]:
            return False
        written_by = _JOB.search(urls.name(name))
        job = folder, written_by[1] if written_by else ""
        return urls.name(name) in added[job] if job in added else job not in started

    return list(filter(is_live, names)) if started or added else list(names)


def _changes(url: str, storage: Storage) -> tuple[set[str], set[str]] | None:
    """Read the names that a commit has added and removed. An empty marker is that of a commit that is not done."""
    content = storage.read(url)
    if not content:
        return None
    try:
        listed = json.loads(content)
        return set(listed["added"]), set(listed["removed"])
    except (ValueError, KeyError, TypeError):
        raise DatasetError(
            f"{url} is damaged, so the live files beside it are not known; restore it, or write the folder again"
        ) from None


def _dead_files(folder: str, storage: Storage) -> set[str]:
    if urls.is_web(folder) or storage.hides_missing(folder):  # It cannot be listed.
        return set()
    names = [entry.name for entry in storage.list(folder)]
    return {urls.join(folder, name) for name in set(names).difference(committed_names(folder, names, storage))}


def _has_log(url: str, log: _Log, storage: Storage) -> bool:
    folder = urls.join(url, log.folder)
    try:
        if not storage.is_folder(folder):
            return False
        return not log.entry or any(re.search(log.entry, entry.name) for entry in storage.list(folder))
    except ForbiddenError:
        raise
    except StorageError:  # The top of a URL may name no folder, as in hf://datasets.
        return False


def _refusal(what: str, table: str, log: _Log) -> DatasetError:
    remedy = log.remedy.format(url=table)
    return DatasetError(f"{what} {log.table} {table}, whose files may hold deleted or uncommitted rows; {remedy}")
