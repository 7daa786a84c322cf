"""Finding the clips of a table that was read from a dataset, and may have been edited or added to since."""

import contextlib
import posixpath
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from petaudio.audio.codecs.clip import Clip
from petaudio.clips.finders import NamedClips, Segment, StoredClips
from petaudio.clips.names import tidy_name
from petaudio.clips.shards import is_tar_name
from petaudio.dataset import columns as stored
from petaudio.errors import AudioError
from petaudio.storage import urls


@dataclass(frozen=True, kw_only=True)
class EditedClips(StoredClips):
    """A finder that takes a row's own path, offset and duration over its `audio_*` columns, where they disagree.

    The offset and duration of rows that are `windowed` are those of the recording, and not of the window.
    """

    named: NamedClips
    windowed: bool

    @classmethod
    def joining(cls, clips: StoredClips, named: NamedClips, *, windowed: bool) -> "EditedClips":
        columns = tuple(dict.fromkeys([*clips.columns, *named.columns]))
        return cls(clips.column, columns, clips.relocator, named=named, windowed=windowed)

    @property
    def segmented(self) -> bool:
        return super().segmented or self.named.segmented

    @property
    def ranged(self) -> bool:
        return super().ranged or self.named.ranged

    def find(self, row: Mapping[str, Any], folder: str | None = None) -> tuple[Clip, Segment]:
        if row[stored.URI] is None:
            return self.named.find(row, folder)
        clip, segment = super().find(row)
        if isinstance(name := row[self.column], str) and not _names(name, row[stored.URI]):
            clip = self._renamed(name, clip, row, folder)
        if clip.encoded is not None:
            return clip, segment
        if self.windowed:
            if row.get(stored.ENCODED) is None:
                return clip, segment
            raise AudioError(
                f"{self.column} names another file than this embedded window was cut from; "
                "convert the recordings again with windows="
            )
        return clip, self.named.segment(row, clip) if self.named.segmented else segment

    def _renamed(self, name: str, clip: Clip, row: Mapping[str, Any], folder: str | None) -> Clip:
        """Find the clip of a name that is not the end of the stored URL: another file, or a member of that shard."""
        url = row[stored.URI]
        if clip.size_bytes:
            with contextlib.suppress(AudioError):
                return self.named.locator.shards.find(name, [clip.url])
        try:
            found = self.named.locator.find(name, folder)
        except AudioError as error:
            if clip.encoded is not None and (is_tar_name(url) or not urls.is_absolute(url)):
                return clip  # The name is a member's, or only a label.
            raise AudioError(
                f"{self.column} disagrees with {stored.URI}={url!r}, and {error}. "
                f"To keep the audio that was converted before, pass audio_column={stored.URI!r}"
            ) from error
        return clip if found.url == url and not clip.size_bytes else found


def _names(name: str, url: str) -> bool:
    """Whether a name, which may lack its extension, is a URL or its end."""
    name = tidy_name(name)
    spellings = (url, posixpath.splitext(url)[0])
    if urls.is_absolute(name):
        return urls.resolve_dots(name.removeprefix("file://")) in spellings
    tail = "/" + posixpath.normpath(name).replace("../", "")
    return any(f"/{each}".endswith(tail) for each in spellings)
