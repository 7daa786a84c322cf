"""From the value in a row to the audio file that it stands for."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from petaudio.errors import AudioError, StorageError
from petaudio.sources import nsynth
from petaudio.storage import urls
from petaudio.storage.files import Storage

AUDIO_EXTENSIONS = (".wav", ".flac", ".mp3", ".ogg", ".oga", ".opus", ".aif", ".aiff", ".sph", ".m4a", ".aac")
_AUDIO_KEYS = (nsynth.AUDIO_COLUMN,)


def known_audio_key(names: Collection[str]) -> str | None:
    """The column that names the audio in a known format."""
    return next((key for key in _AUDIO_KEYS if key in names), None)


@dataclass(frozen=True)
class Locator:
    """Looks for a relative name in `root`, and in its `audio` folder."""

    column: str
    root: str
    storage: Storage = field(default_factory=Storage)

    def find(self, value: object, root: str | None = None) -> str:
        if not isinstance(value, str) or not value.strip() or "\0" in value:
            raise AudioError(f"{self.column} is {value!r}, which names no audio file; fill it in")
        tried = []
        try:
            for url in self.candidates(value, root):
                if self.storage.is_file(url):
                    return url
                tried.append(url)
        except StorageError as error:
            raise AudioError(f"audio file {value!r} cannot be reached: {error}") from error
        raise AudioError(f"audio file {value!r} not found (tried {', '.join(tried)}); set audio_root to its folder")

    def candidates(self, value: str, root: str | None = None) -> Iterator[str]:
        for name in (value,) if value.lower().endswith(AUDIO_EXTENSIONS) else (f"{value}.wav", value):
            if urls.is_absolute(name):
                yield urls.normalize(name)
            else:
                yield urls.join(root or self.root, name)
                yield urls.join(root or self.root, "audio", name)
