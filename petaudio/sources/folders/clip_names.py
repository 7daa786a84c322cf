"""Telling which of a folder's clips a name in another of its files stands for."""

import functools
import posixpath
from collections import defaultdict
from collections.abc import Sequence

from petaudio.clips.names import is_audio_name, tidy_name

# A name that so many clips end in, such as 00001.wav, stands for none of them.
_MOST_NAMESAKES = 64


class ClipNames:
    """An index of `clips` by the ends of their paths, without their extensions."""

    def __init__(self, clips: Sequence[str]) -> None:
        self._clips = clips
        self._by_end = functools.cache(self._index)

    def has(self, name: str) -> bool:
        """Whether any clip has the last part of this name."""
        return _steps(name)[-1] in self._by_end(1)

    def find(self, name: str, folder: str) -> str | None:
        """Find the clip whose path ends in `name`. Of several, take the one that lies nearest to `folder`."""
        steps = _steps(name)
        exact = self._ending_in(steps[-1:])
        if len(steps) > 1 or len(exact) > _MOST_NAMESAKES:
            direct = _steps(posixpath.normpath(posixpath.join(folder, *steps)))
            exact = self._ending_in(direct) or self._ending_in(steps)
        if len(exact) > _MOST_NAMESAKES:
            return None
        # The same name may be there in two formats.
        exact = [clip for clip in exact if clip.endswith(posixpath.basename(name))] or exact
        nearness = [_nearness(clip, folder) for clip in exact]
        nearest = [clip for clip, near in zip(exact, nearness, strict=True) if near == max(nearness)]
        return nearest[0] if len(nearest) == 1 else None

    def _ending_in(self, steps: list[str]) -> list[str]:
        return self._by_end(len(steps)).get("/".join(steps), [])

    def _index(self, count: int) -> dict[str, list[str]]:
        index = defaultdict(list)
        for clip in self._clips:
            index["/".join(_steps(clip)[-count:])].append(clip)
        return dict(index)


def _steps(name: str) -> list[str]:
    name = tidy_name(name).removeprefix("./")
    return (posixpath.splitext(name)[0] if is_audio_name(name) else name).split("/")


def _nearness(clip: str, folder: str) -> tuple[int, bool]:
    """Count the folders that a clip shares with `folder`, and tell whether it lies right in that."""
    shared = posixpath.commonprefix([clip.split("/")[:-1], folder.split("/")])
    return len(shared), posixpath.dirname(clip) == folder
