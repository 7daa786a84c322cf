"""One run's claim on an output folder: its marker, the notes that its tasks leave, and its commit.

Nothing is renamed or appended to. A run's marker stays for as long as any of its files do, which is how a later
run knows what it may delete.
"""

import contextlib
import json
from collections.abc import Callable
from dataclasses import dataclass

from petaudio.dataset import folder
from petaudio.dataset.index import FORMAT_VERSION, Index
from petaudio.errors import ConversionError, StorageError
from petaudio.storage import urls
from petaudio.storage.files import Storage
from petaudio.storage.waiting import map_requests


def check_output(url: str, storage: Storage, *, overwrite: bool) -> None:
    """Refuse a folder that a conversion must not write to."""
    if storage.is_file(url):
        raise ConversionError(f"the output {url} is a file; give a folder")
    control = folder.Control(url, storage)
    if control.newest_index() and not overwrite:
        raise ConversionError(f"{url} already holds a dataset; pass overwrite=True (--overwrite) to replace it")
    for entry in storage.list(url, recursive=True):
        if folder.is_parquet_name(entry.name) and folder.run_of_part(entry.name) not in control.run_ids:
            raise ConversionError(
                f"{url} holds {entry.name}, which no conversion into this folder wrote. petaudio will not delete "
                "it, and other readers would mix it with the dataset; move it, or choose another folder"
            )


def delete_dataset(url: str, storage: Storage) -> None:
    """Remove what conversions wrote to a folder, the index first, and then the folder if that leaves it empty."""
    control = folder.Control(url, storage)
    for number in control.index_numbers:
        storage.delete(urls.join(url, folder.index_name(number)))
    for run_id in control.run_ids:
        Run(url, storage, run_id).erase()
    storage.delete_if_empty(url)


@dataclass(frozen=True)
class Run:
    """Tasks take this with them. They tell of their progress, and hear that they should stop, through empty files."""

    url: str
    storage: Storage
    run_id: str

    @classmethod
    def begin(cls, url: str, storage: Storage) -> "Run":
        run = cls(url, storage, folder.new_run_id())
        storage.write(run._marker(), json.dumps({"format_version": FORMAT_VERSION}).encode())
        return run

    def require_marker(self) -> None:
        if not self.storage.is_file(self._marker()):
            raise ConversionError(
                f"this conversion's marker in {self.url} cannot be seen. Either the executors do not share that "
                "folder with the driver (write to one that every node mounts, or use engine='local'), or another "
                "conversion took it over (run one at a time)"
            )

    def report(self, task: int, rows: int, rejects: int) -> None:
        self.storage.write(self._notes("progress", f"{task}-{rows}-{rejects}"), b"")

    def progress(self) -> tuple[int, int]:
        """The rows that all tasks have dealt with so far, and the rejects among them."""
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
        """For a file that is needed only until the commit."""
        return self._notes("staged", name)

    def commit(self, index: Index, *, overwrite: bool) -> None:
        live = {part.name: part.size_bytes for part in (*index.parts, *index.reject_parts, *index.length_parts)}
        self._delete_parts(lambda run_id, name: run_id == self.run_id and name not in live)  # From retried tasks.
        present = self._parts()
        for name, size_bytes in live.items():
            if present.get(name) != size_bytes:
                raise ConversionError(f"{name} is missing from {self.url}, or cut short; run one conversion at a time")
        self.require_marker()
        control = folder.Control(self.url, self.storage)
        if not overwrite and control.newest_index():
            raise ConversionError(f"another conversion committed to {self.url} meanwhile; run one at a time")
        number = max(control.index_numbers, default=0) + 1
        self.storage.write(urls.join(self.url, folder.index_name(number)), index.to_json())

    def tidy(self) -> None:
        """After the commit: remove the previous dataset, and what dead runs left."""
        control = folder.Control(self.url, self.storage)
        for number in control.index_numbers[:-1]:
            self.storage.delete(urls.join(self.url, folder.index_name(number)))
        for run_id in set(control.run_ids) - {self.run_id}:
            Run(self.url, self.storage, run_id).erase()
        self._delete_notes()

    def abandon(self, *, tasks_ended: bool) -> None:
        """Remove this run's files. While a task may still write, the marker stays, for the next run to clear up."""
        with contextlib.suppress(StorageError):
            if tasks_ended:
                self.erase()
            else:
                self.stop_after(-1)
                self._delete_notes("staged")
                self._delete_parts(lambda run_id, _: run_id == self.run_id)

    def erase(self) -> None:
        self._delete_parts(lambda run_id, _: run_id == self.run_id)
        self._delete_notes()
        self.storage.delete(self._marker())
        self.storage.delete_if_empty(urls.join(self.url, folder.CONTROL))

    def _marker(self) -> str:
        return urls.join(self.url, folder.marker_name(self.run_id))

    def _notes(self, *names: str) -> str:
        return urls.join(self.url, folder.CONTROL, f"run-{self.run_id}", *names)

    def _parts(self) -> dict[str, int]:
        entries = [(entry.name, entry.size_bytes) for entry in self.storage.list(self.url)]
        for subfolder in (folder.REJECTS, folder.LENGTHS):
            listed = self.storage.list(urls.join(self.url, subfolder))
            entries += [(f"{subfolder}/{entry.name}", entry.size_bytes) for entry in listed]
        return dict(entries)

    def _delete_parts(self, doomed: Callable[[str, str], bool]) -> None:
        for name in self._parts():
            if (run_id := folder.run_of_part(name)) and doomed(run_id, name):
                self.storage.delete(urls.join(self.url, name))
        for subfolder in (folder.REJECTS, folder.LENGTHS):
            self.storage.delete_if_empty(urls.join(self.url, subfolder))

    def _delete_notes(self, *kind: str) -> None:
        notes = [self._notes(*kind, entry.name) for entry in self.storage.list(self._notes(*kind), recursive=True)]
        map_requests(self.storage.delete, notes, remote=urls.is_distant(self.url))
        for names in (["progress"], ["stop"], ["staged"], []) if not kind else ():
            self.storage.delete_if_empty(self._notes(*names))
