"""Telling from the names in a tar file whether it is a shard, or a corpus's folder that was packed."""

import posixpath
from dataclasses import dataclass, field

from petaudio.clips.names import is_audio_name
from petaudio.sources.folders.contents import is_document
from petaudio.sources.splits import Splits

_MOST_FOLDERS = 4096
_TABLES = (".csv", ".tsv", ".jsonl", ".stm", ".rttm", ".scp", ".list")


@dataclass
class Members:
    """What has been seen of a tar's samples, each of which is the members that share a name.

    Some sample `has_pairs` if it has audio and more. Of the members with no audio of their name, a document or a table
    is one of a corpus's own files, and any other is a leftover. `folders` has some that the audio is in.
    """

    has_pairs: bool = False
    has_leftovers: bool = False
    has_own_files: bool = False
    folders: set[str] = field(default_factory=set)

    def add(self, names: list[str]) -> None:
        clip = next(filter(is_audio_name, names), None)
        if clip:
            self.has_pairs = self.has_pairs or len(names) > 1
            if len(self.folders) < _MOST_FOLDERS:
                self.folders.add(posixpath.dirname(clip))
        elif any(is_document(name) or name.lower().endswith(_TABLES) for name in names):
            self.has_own_files = True
        elif names:
            self.has_leftovers = True

    def is_folder(self, *, is_compressed: bool) -> bool:
        if not self.folders:
            return False
        if self.has_own_files or Splits.among([f"/{folder}/" for folder in self.folders]):
            return True
        return not self.has_pairs and (self.has_leftovers or (is_compressed and len(self.folders) > 1))
