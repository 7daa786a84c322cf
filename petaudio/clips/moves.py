"""Finding a converted dataset's audio after it has moved."""

import contextlib
import functools
import posixpath
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from petaudio.clips.locator import FOLD, Locator
from petaudio.dataset.columns import SIZE_BYTES, URI
from petaudio.errors import AudioError, StorageError
from petaudio.storage import urls
from petaudio.storage.files import Storage
from petaudio.storage.path_map import PathMap, rewrite

_FOLDERS_KEPT = 4096


@dataclass(frozen=True)
class Relocator:
    """A finder of moved audio. A `locator` looks for each row's afresh; otherwise `path_map` rewrites its stored URL.

    A dataset that has `moved` has its folder then and now; audio that is no longer where it was is looked for at
    the same place relative to the dataset.
    """

    locator: Locator | None = None
    path_map: PathMap = ()
    moved: tuple[str, str] | None = None
    storage: Storage = field(default_factory=Storage)

    def __bool__(self) -> bool:
        return bool(self.locator or self.path_map or self.moved)

    @property
    def columns(self) -> list[str]:
        """The columns that `url_of` reads, where they exist."""
        return [URI, SIZE_BYTES, FOLD, self.locator.column] if self.locator else [URI]

    def url_of(self, row: Mapping[str, Any]) -> str:
        """Find where a row's audio is; or failing that, the first place that it should be."""
        url: str = row[URI]
        if locator := self.locator:
            if (row.get(SIZE_BYTES) or 0) > 0:
                return self._shard(url, locator)
            name = urls.name(urls.decoded(url)) if locator.column == URI else row[locator.column]
            with contextlib.suppress(AudioError):
                return locator.find(name, fold=row.get(FOLD)).url
            return next(locator.candidates(name))
        if mapped := rewrite(url, self.path_map):
            return mapped
        if not self.moved:
            return url
        folder = urls.parent(url)
        if (found := self._folders.get(folder)) is None:
            if (beside := _relative(url, *self.moved)) is None or self._is_there(url):
                found = folder
            elif self._is_there(beside):
                found = urls.parent(beside)
            else:
                return url
            if len(self._folders) >= _FOLDERS_KEPT:
                self._folders.clear()
            self._folders[folder] = found
        return urls.join(found, urls.name(url))

    def _shard(self, url: str, locator: Locator) -> str:
        """Find a moved shard by the longest end of its path that fits, since shards in other folders share its name."""
        if (found := self._folders.get(url)) is None:
            steps = urls.decoded(url).split("/")
            for end in ("/".join(steps[at:]) for at in range(1, len(steps))):
                if locator.in_tars:
                    fitting = [shard for shard in self._shards_by_name.get(steps[-1], ()) if shard.endswith(f"/{end}")]
                else:
                    fitting = list(filter(self._is_there, [urls.below(locator.root, end)]))
                if len(fitting) > 1:
                    raise AudioError(
                        f"{url} may have moved to {fitting[0]} or to {fitting[1]}; "
                        "say which with path_map, in place of audio_root"
                    )
                if fitting:
                    break
            found = self._folders[url] = next(iter(fitting), url if locator.in_tars else urls.below(locator.root, end))
        return found

    @functools.cached_property
    def _shards_by_name(self) -> dict[str, list[str]]:
        named: dict[str, list[str]] = {}
        for shard in self.locator.shards.files if self.locator else ():
            named.setdefault(urls.name(shard), []).append(shard)
        return named

    @functools.cached_property
    def _folders(self) -> dict[str, str]:
        return {}

    def _is_there(self, url: str) -> bool:
        with contextlib.suppress(StorageError):
            return self.storage.can_open(url)
        return False


def _relative(url: str, then: str, now: str) -> str | None:
    """Move `url` as the dataset has moved from `then` to `now`. None if it lay in another store than the dataset."""
    (store, _, path), (old_store, _, old_path) = url.rpartition("://"), then.rpartition("://")
    if store != old_store:
        return None
    return urls.resolve_dots(urls.join(now, posixpath.relpath(f"/{path.lstrip('/')}", f"/{old_path.lstrip('/')}")))
