"""Finding the audio file or tar member that the name in a row stands for."""

import contextlib
import functools
import itertools
import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from pyarrow import fs

from petaudio.audio.codecs.clip import Clip
from petaudio.base.display import one_line
from petaudio.clips.commands import parse_command
from petaudio.clips.names import AUDIO_KEYS, is_audio_name, tidy_name
from petaudio.clips.shards import Shards, is_tar_name
from petaudio.errors import AudioError, OptionError, StorageError
from petaudio.storage import urls
from petaudio.storage.files import Storage
from petaudio.storage.path_map import PathMap, rewrite

# Where NSynth, Common Voice and LJSpeech keep their audio.
_SUBFOLDERS = ("audio", "clips", "wavs")
# A table in such a folder has its audio beside the folder, as ESC-50's, UrbanSound8K's and Tacotron 2's do.
_TABLE_FOLDERS = ("meta", "metadata", "filelists")
FOLD = "fold"
_ADDED_EXTENSIONS = (".wav", "", ".flac", ".mp3", ".sph", ".ogg", ".opus", ".m4a")
_DRIVE = re.compile(r"[A-Za-z]:[\\/]|\\\\")
# A name with an escape or a query may have been written as the end of a URL.
_PART_OF_URL = re.compile(r"%[0-9A-Fa-f]{2}|\?[\w-]+=")
_MAX_NAME_CHARACTERS = 4096
# A name that is not blank, and is no URL, command or path from Windows.
_PLAIN_NAME = re.compile(r"[^\s\0:|\\][^\0:|]{,1023}")


def known_audio_key(names: Collection[str]) -> str | None:
    """Find the column that names the audio in a known format."""
    return next((key for key in AUDIO_KEYS if key in names), None)


@dataclass(frozen=True)
class Locator:
    """A finder of audio by name: in `root` and its usual subfolders; or, if `root` names tar files, in those.

    A format may have other `roots`, which come first and may be relative to that one.
    """

    column: str
    root: str
    storage: Storage = field(default_factory=Storage)
    path_map: PathMap = ()
    roots: tuple[str, ...] = ()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_folders"}

    @property
    def in_tars(self) -> bool:
        return is_tar_name(self.root)

    @functools.cached_property
    def shards(self) -> Shards:
        return Shards(self.root if self.in_tars else None, self.storage)

    def find(self, value: object, folder: str | None = None, shard_id: int | None = None, fold: Any = None) -> Clip:
        """Find the clip that `value` names. `folder`, that of the row's own file, stands in for a root not given.

        A row that has a `fold` may have its audio in a folder for that, as in UrbanSound8K.
        """
        if isinstance(value, str) and (command := parse_command(value)):
            command.require_unchanged(clip := self.find(command.file, folder), self.storage)
            return clip
        name, folder, tried = self._name(value), folder or self.root, list[str]()
        try:
            if self.in_tars:
                return self.shards.find(name, self.shards.candidates(shard_id, folder))
            for url in self.shards.candidates(shard_id, folder) if shard_id is not None else ():
                if self.storage.can_open(url):
                    return self.shards.find(name, [url])
                tried.append(url)
            in_fold = self.candidates(f"{FOLD}{fold}/{name}", folder) if isinstance(fold, int | np.integer) else ()
            for url in itertools.chain(self.candidates(name, folder), in_fold):
                if self.storage.can_open(url):
                    return Clip(url)
                tried.append(url)
            self.storage.require_allowed(tried)
        except (StorageError, OptionError) as error:
            raise AudioError(f"audio file {name!r} cannot be reached: {error}") from error
        if urls.is_absolute(name) or _DRIVE.match(name):
            old = urls.parent(name.replace("\\", "/"))
            remedy = f"if it has moved, give its new folder, as in path_map={{{old!r}: '/new/folder'}}"
        elif urls.is_local(folder) and not self.storage.is_folder(folder):
            remedy = f"there is no folder {one_line(folder)}, so correct audio_root"
        else:
            remedy = "set audio_root to the folder that its name starts from"
        raise AudioError(f"audio file {name!r} not found (tried {one_line(', '.join(tried))}); {remedy}")

    def find_wavs(self, names: Mapping[int, str | None], folder: str | None = None) -> dict[int, fs.FileInfo]:
        """Look up the names of many rows at once, as they are spelt, for WAV files on a disk.

        These are the first of their `candidates`, so a file that this gives is the one that `find` would. A row for
        which only `find` can tell is left out.
        """
        absolute, relative = {}, {}
        for row, name in names.items():
            if not name or not _PLAIN_NAME.fullmatch(name):
                continue
            if self.path_map:
                name = rewrite(name.strip(), self.path_map) or name
            if not name.lower().endswith(".wav"):
                if is_audio_name(name):
                    continue
                name += ".wav"
            if name.startswith("/"):
                absolute[row] = os.path.normpath(urls.resolve_dots(name))
            elif ":" not in name:
                relative[row] = name
        found: dict[int, fs.FileInfo] = {}
        with contextlib.suppress(OSError, ValueError, StorageError, OptionError):
            found |= self._files_at({row: path for row, path in absolute.items() if not urls.is_distant(path)})
            for each in self._folders(folder or self.root) if relative else ():
                start = urls.join(each, "")
                if urls.is_distant(start):
                    break
                paths = {row: urls.resolve_dots(start + name) for row, name in relative.items() if row not in found}
                found |= self._files_at(paths)
        return found

    def candidates(self, value: object, folder: str | None = None) -> Iterator[str]:
        name = self._name(value)
        spellings = (
            [mapped] if (mapped := rewrite(name.strip(), self.path_map)) else dict.fromkeys((name, tidy_name(name)))
        )
        for spelling in spellings:
            for extension in ("",) if is_audio_name(spelling) else _ADDED_EXTENSIONS:
                if urls.is_absolute(spelling):
                    yield urls.normalize(spelling + extension)
                elif _DRIVE.match(spelling):
                    yield spelling + extension
                else:
                    for each in self._folders(folder or self.root):
                        yield urls.below(each, spelling + extension)
                        if urls.is_web(each) and _PART_OF_URL.search(spelling):
                            yield urls.resolve_dots(urls.join(each, spelling + extension))

    @functools.cached_property
    def _folders(self) -> Callable[[str], list[str]]:
        storage, roots = self.storage, self.roots

        @functools.lru_cache(256)
        def folders(root: str) -> list[str]:
            tops = [root, urls.parent(root)] if urls.name(root) in _TABLE_FOLDERS else [root]
            below = (urls.join(top, name) for top in tops for name in _SUBFOLDERS)
            found = (url for url in below if storage.may_be_folder(url))
            first = (each if urls.is_absolute(each) else urls.below(root, each) for each in roots)
            return list(dict.fromkeys([*first, root, *found, *tops]))

        return folders

    def _name(self, value: object) -> str:
        if isinstance(value, int | np.integer) and not isinstance(value, bool):
            return str(value)
        if not isinstance(value, str) or not value.strip() or "\0" in value or len(value) > _MAX_NAME_CHARACTERS:
            raise AudioError(f"{self.column} is {value!r:.80}, which names no audio file; fill it in")
        return value

    def _files_at(self, paths: Mapping[int, str]) -> dict[int, fs.FileInfo]:
        infos = self.storage.look_up(list(paths.values()))
        return {row: info for row, info in zip(paths, infos, strict=True) if info.size is not None}
