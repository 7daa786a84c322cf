"""Noting every file that reading a source looks at, so that a later change to any of them can be seen."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import IO

import pyarrow as pa
from pyarrow import fs

from petaudio.storage.files import Storage


@dataclass(frozen=True)
class NotingStorage(Storage):
    """A storage that keeps in `stamps`, by URL, the stamp that each file had before it was first read.

    A file that was looked for in vain has an empty stamp. Only work in this process is noted.
    """

    stamps: dict[str, str] = field(default_factory=dict, repr=False, compare=False)

    def stamp(self, url: str) -> str:
        stamp = super().stamp(url)
        self.stamps.setdefault(url, stamp)
        return stamp

    def is_file(self, url: str) -> bool:
        self._note(url)
        return super().is_file(url)

    def is_folder(self, url: str) -> bool:
        found = super().is_folder(url)
        if not found:  # One that is there changes with every file put in it, whether or not that is read.
            self._note(url)
        return found

    def may_be_folder(self, url: str) -> bool:
        found = super().may_be_folder(url)
        if not found:
            self._note(url)
        return found

    def look_up(self, paths: Sequence[str]) -> Sequence[fs.FileInfo]:
        for path in paths:
            self._note(path)
        return super().look_up(paths)

    def can_open(self, url: str) -> bool:
        self._note(url)
        return super().can_open(url)

    def read_range(self, url: str, offset: int, size: int) -> bytes:
        self._note(url)
        return super().read_range(url, offset, size)

    def open_native(self, url: str) -> pa.NativeFile:
        self._note(url)
        return super().open_native(url)

    def open(self, url: str) -> IO[bytes]:
        self._note(url)
        return super().open(url)

    def _note(self, url: str) -> None:
        if url not in self.stamps:
            self.stamp(url)
