"""One run's claim on a dataset's folder: its marker, the notes that its tasks leave, and the order it leaves behind.

Nothing is appended to, and nothing is locked. Each run takes a number above all others, which its index will have, and
deletes only what runs with no higher number wrote. So however two runs interleave, the newest index has all of its
files. A run's marker stays for as long as any of its files do, which is how others know them as petaudio's.
"""

import contextlib
import dataclasses
import itertools
from collections.abc import Collection, Iterable
from dataclasses import dataclass

import pyarrow.parquet as pq

from petaudio.dataset import delta, folder, rejects
from petaudio.dataset.index import Index, Part
from petaudio.dataset.index_json import DamagedIndexError, index_json
from petaudio.dataset.parquet.files import open_parquet, reading
from petaudio.errors import ConversionError, DatasetError, MissingFileError, StorageError
from petaudio.storage import urls
from petaudio.storage.files import Storage, explained
from petaudio.storage.waiting import map_requests

_CLAIMS = 20
ONE_AT_A_TIME = "run one conversion or edit at a time"


def check_output(url: str, storage: Storage, *, overwrite: bool, append: bool = False) -> Index | None:
    """Refuse a folder that a conversion must not write to, and return the index of the dataset that it has, if any."""
    if storage.is_file(url):
        raise ConversionError(f"the output {url} is a file; give a folder")
    if delta.is_table(url, storage):
        raise ConversionError(f"the output {url} is a Delta table, which petaudio only reads; choose another folder")
    before, index = folder.Control(url, storage), None
    # A later format is refused even here, as it may have files that this release would not know to remove.
    with contextlib.suppress(DamagedIndexError) if overwrite else contextlib.nullcontext():
        index = before.newest_index()
    if index and not (overwrite or append):
        raise ConversionError(
            f"{url} already holds a dataset; pass overwrite=True (--overwrite) to replace it, "
            "or append=True (--append) to add to it"
        )
    entries = storage.list(url, recursive=True)
    known = before.runs | folder.Control(url, storage).runs  # Another run may begin or end during the listing.
    for entry in (entry for entry in entries if not entry.name.startswith(folder.FAILED_REJECTS)):
        if folder.is_parquet_name(entry.name) and folder.run_of_part(entry.name) not in known:
            raise ConversionError(
                f"{url} holds {entry.name}, which no conversion into this folder wrote. petaudio will not delete "
                "it, and other readers would mix it with the dataset; move it, or choose another folder"
            )
    return index


def delete_dataset(url: str, storage: Storage) -> None:
    """Remove what conversions wrote to a folder, the index first, and then the folder if that leaves it empty."""
    Run(url, storage, "", 1 + folder.Control(url, storage).highest_number).tidy(None)
    storage.delete_if_empty(url)


@dataclass(frozen=True)
class Run:
    """A conversion's claim on its folder. Tasks carry it, to report progress and hear of a stop through empty files.

    `earlier` are the runs that have left finished work, the latest first.
    """

    url: str
    storage: Storage
    run_id: str
    number: int
    earlier: tuple["Run", ...] = ()

    @classmethod
    def begin(cls, url: str, storage: Storage) -> "Run":
        """Start a run under a new number. Of two that take one at once, at least one sees that, and takes the next."""
        for _ in range(_CLAIMS):
            run = cls(url, storage, folder.new_run_id(), folder.Control(url, storage).highest_number + 1)
            storage.write(run._marker(), b"")
            control = folder.Control(url, storage)
            others = [cls(url, storage, *each) for each in control.runs.items() if each[0] != run.run_id]
            if max([0, *control.index_numbers, *(other.number for other in others)]) < run.number:
                others.sort(key=lambda other: -other.number)
                return dataclasses.replace(run, earlier=tuple(filter(cls._has_receipts, others)))
            storage.delete(run._marker())
        raise ConversionError(f"other conversions keep starting in {url}; {ONE_AT_A_TIME}")

    def require_claim(self) -> None:
        """Check that the run can still commit. A second attempt at a task may outlive its run."""
        control = folder.Control(self.url, self.storage)
        if max(control.index_numbers, default=0) >= self.number:
            raise ConversionError(
                f"a run that began later has committed to {self.url}; run this again, and {ONE_AT_A_TIME}"
            )
        if self.run_id not in control.runs:
            raise ConversionError(
                f"this conversion's marker in {self.url} cannot be seen. Either the executors do not share that "
                "folder with the driver (write to one that every node mounts, or use engine='local'), or it was deleted"
            )

    def report(self, task: int, rows: int, rejects: int, before: str | None = None) -> str:
        """Note how far a task is, in place of its note `before`, and return the new note's URL."""
        self.storage.write(note := self._notes("progress", f"{task}-{rows}-{rejects}"), b"")
        if before not in (None, note):
            self.storage.delete(str(before))
        return note

    def progress(self) -> tuple[int, int]:
        """Count the rows that all tasks have dealt with so far, and the rejects among them."""
        latest: dict[int, tuple[int, int]] = {}
        for entry in self.storage.list(self._notes("progress")):
            task, rows, rejects = map(int, entry.name.split("-"))
            latest[task] = max(latest.get(task, (0, 0)), (rows, rejects))
        return sum(rows for rows, _ in latest.values()), sum(rejects for _, rejects in latest.values())

    def stop_after(self, task: int) -> None:
        """Ask later tasks to stop; -1 asks all. Earlier ones go on, so that the first bad row is the one reported."""
        self.storage.write(self._notes("stop", str(task)), b"")

    def is_stopped(self, task: int) -> bool:
        return any(int(entry.name) < task for entry in self.storage.list(self._notes("stop")))

    def staged_url(self, name: str) -> str:
        """Give the URL for a file that is needed only until the commit."""
        return self._notes("staged", name)

    def copy(self, url: str, task: int, file: int) -> str:
        """Copy a file of rows, and return the name of the copy, which is this run's."""
        name = folder.part_name(self.run_id, task, file)
        self.storage.copy(url, urls.join(self.url, folder.places(name)[0]))
        return name

    def write_receipt(self, name: str, content: bytes) -> None:
        self.storage.write(self._notes("done", f"{name}.json"), content)

    def read_receipt(self, name: str) -> bytes:
        """Read a task's receipt, which is empty if there is none."""
        try:
            return self.storage.read(self._notes("done", f"{name}.json"))
        except MissingFileError:
            return b""

    def keep_rejects(self, parts: list[Part]) -> str:
        """Join a failed run's rejects into one file that outlasts it, and return its URL."""
        url = urls.join(self.url, folder.FAILED_REJECTS)
        with (
            explained("write", url),
            self.storage.create(url) as sink,
            pq.ParquetWriter(sink, rejects.SCHEMA) as writer,
        ):
            for part in parts:
                with reading(name := urls.join(self.url, part.name)), self.storage.open_native(name) as file:
                    for batch in open_parquet(file).iter_batches(4096):
                        writer.write_batch(batch)
        return url

    def secure_files(self, index: Index, before: Index | None) -> None:
        """Check that an index's files are whole, and make those that the one `before` lacks outlast a power cut."""
        sizes = folder.file_sizes(self.url, self.storage)
        self.require_claim()
        for file in index.files:
            if not any(sizes.get(place) == file.size_bytes for place in folder.places(file.name)):
                raise ConversionError(f"{file.name} is missing from {self.url}, or cut short; {ONE_AT_A_TIME}")
        names = index.kept_names - (before.kept_names if before else set())
        new = [urls.join(self.url, place) for name in names for place in folder.places(name) if place in sizes]
        map_requests(self.storage.sync, [*new, *{*map(urls.parent, new), self.url}])
        with contextlib.suppress(StorageError):  # The dataset's folder may be new, and its parent closed to this user.
            self.storage.sync(urls.parent(self.url))

    def announce_commit(self) -> None:
        self.storage.write(self._notes("committing"), b"")

    def has_later_commit(self) -> bool:
        """Whether a run with a higher number has announced its commit, or has written its index."""
        runs = folder.Control(self.url, self.storage).runs.items()
        later = (dataclasses.replace(self, run_id=run_id) for run_id, number in runs if number > self.number)
        if any(self.storage.is_file(run._notes("committing")) for run in later):
            return True
        return folder.Control(self.url, self.storage).newest_index(self.number + 1) is not None

    def commit(self, index: Index) -> None:
        self.storage.write(self._index_url(), index_json(index))
        self.storage.sync(self._index_url())
        self.storage.sync(urls.join(self.url, folder.CONTROL))

    def has_written_index(self) -> bool:
        """Whether this run's files may be a dataset's, as far as can be told."""
        try:
            return self.storage.is_file(self._index_url())
        except StorageError:
            return True

    def withdraw(self) -> None:
        self.storage.delete(self._index_url())

    def tidy(self, index: Index | None) -> None:
        """Put the folder in order after this run has committed `index`; with None, remove the dataset.

        A run that can still commit has a higher number, and of earlier runs' files it uses only those that this index
        keeps. So all else of theirs can go: what was replaced, and what retried tasks and dead runs left.
        """
        url, storage = self.url, self.storage
        present = folder.file_sizes(url, storage)
        control = folder.Control(url, storage)  # After the listing, so that it has the marker of every file's run.
        older = (folder.index_name(number) for number in control.index_numbers if number < self.number)
        if index is None:
            self._delete(older)
        kept = index.kept_names if index else set[str]()
        ended = {run_id for run_id, number in control.runs.items() if number <= self.number}
        later = control.runs.keys() - ended
        # A file at the top whose run has no marker was put there by someone else.
        own = (name for name in present if folder.run_of_part(name) in ended or not folder.is_parquet_name(name))
        self._delete({name for name in own if folder.run_of_part(name) not in later} - _all_places(kept))
        if index:
            self._publish(index, present)
        notes = (folder.FAILED_REJECTS, *(f"{folder.CONTROL}/run-{run_id}/" for run_id in ended))
        listed = (
            urls.join(folder.CONTROL, entry.name)
            for entry in storage.list(urls.join(url, folder.CONTROL), recursive=True)
        )
        self._delete([*older, *(name for name in listed if name.startswith(notes))])
        self._delete_markers(control, ended - set(map(folder.run_of_part, kept)))

    def _publish(self, index: Index, present: Collection[str]) -> None:
        """Move the files that only earlier versions have out of other readers' sight, and then the new ones into it."""

        def move(path: list[str]) -> None:
            for place in itertools.dropwhile(lambda place: place not in present, path[:-1]):
                with contextlib.suppress(MissingFileError):  # The run before or after this one is moving it too.
                    self.storage.move(urls.join(self.url, place), urls.join(self.url, path[-1]))

        current = {part.name for part in index.parts}
        retired = [folder.places(name) for name in index.kept_names - current]
        for paths in (retired, [folder.places(name)[:-1] for name in current]):
            due = [path for path in paths if any(place in present for place in path[:-1])]
            map_requests(move, due, remote=urls.is_distant(self.url))

    def interrupt(self) -> None:
        """Stop the tasks. What they have finished stays, for the next run to keep or to clear up."""
        with contextlib.suppress(StorageError):
            self.stop_after(-1)

    def abandon(self) -> None:
        """Remove this run's files, once its tasks have ended.

        A later run writes its marker before it reads receipts, and this deletes receipts before it looks for markers.
        So if that run has kept one of these files, it is seen here, and the files are left to it.
        """
        with contextlib.suppress(StorageError, DatasetError):
            self._delete(self._notes(entry.name) for entry in self.storage.list(self._notes(), recursive=True))
            control = folder.Control(self.url, self.storage)
            number, index = control.newest(self.number)
            if control.highest_number > max(number, self.number):
                return
            kept = index.kept_names if index else set[str]()
            own = {
                name for name in folder.file_sizes(self.url, self.storage) if folder.run_of_part(name) == self.run_id
            }
            self._delete(own - _all_places(kept))
            self._delete_markers(control, {self.run_id} - set(map(folder.run_of_part, kept)))

    def _delete_markers(self, control: folder.Control, run_ids: Collection[str]) -> None:
        """Delete the markers of runs that have no files left, and then the folders that are empty."""
        self._delete(folder.marker_name(run_id, number) for run_id, number in control.runs.items() if run_id in run_ids)
        for run_id, number in {**control.runs, self.run_id: self.number}.items():
            for names in (["done"], ["progress"], ["stop"], ["staged"], []) if number <= self.number else ():
                self.storage.delete_if_empty(dataclasses.replace(self, run_id=run_id)._notes(*names))
        for subfolder in (*folder.SUBFOLDERS, folder.CONTROL):
            self.storage.delete_if_empty(urls.join(self.url, subfolder))

    def _index_url(self) -> str:
        return urls.join(self.url, folder.index_name(self.number))

    def _marker(self) -> str:
        return urls.join(self.url, folder.marker_name(self.run_id, self.number))

    def _notes(self, *names: str) -> str:
        return urls.join(self.url, folder.CONTROL, f"run-{self.run_id}", *names)

    def _has_receipts(self) -> bool:
        return bool(self.storage.list(self._notes("done")))

    def _delete(self, names: Iterable[str]) -> None:
        """Delete files, given by their URLs or their names within the folder."""
        file_urls = [name if urls.is_absolute(name) else urls.join(self.url, name) for name in names]
        map_requests(self.storage.delete, file_urls, remote=urls.is_distant(self.url))


def _all_places(names: Iterable[str]) -> set[str]:
    return {place for name in names for place in folder.places(name)}
