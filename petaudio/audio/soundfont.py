"""Rendering a MIDI note with a SoundFont, through the optional package tinysoundfont."""

import functools
import os
import threading
from dataclasses import dataclass
from typing import Any

import numpy as np

from petaudio.audio.synthesis import require_midi
from petaudio.errors import OptionError

_LOADING = threading.Lock()


@dataclass(frozen=True)
class Voice:
    """One preset of a local .sf2 file."""

    path: str
    bank: int
    preset: int

    def check(self) -> None:
        self._synthesizer()

    def render(
        self, pitch: float, velocity: float, *, sample_rate: int, seconds: float, held_seconds: float
    ) -> np.ndarray:
        """Render mono float32 [round(seconds * sample_rate)], holding the key nearest `pitch` for `held_seconds`."""
        require_midi(pitch, velocity)
        (synthesizer, index), key = self._synthesizer(), round(float(pitch))
        synthesizer.set_output(_library().OutputMode.Mono, int(sample_rate), 0.0)
        note = np.zeros(round(seconds * sample_rate), np.float32)
        held, released = np.split(note, [round(held_seconds * sample_rate)])
        synthesizer.note_on(index, key, float(velocity) / 127)
        if len(held):
            synthesizer.render(held.data.cast("B"))
        synthesizer.note_off(index, key)
        if len(released):
            synthesizer.render(released.data.cast("B"))
        return note

    def _synthesizer(self) -> tuple[Any, int]:
        """Clone the font, and find the preset's index.

        A clone shares the font's samples and has voices of its own, so no note hears another.
        """
        library = _library()
        try:
            stat = os.stat(self.path)
            with _LOADING:
                font = _load(self.path, stat.st_mtime_ns, stat.st_size)
        except (OSError, RuntimeError) as error:
            raise OptionError(f"soundfont {self.path} cannot be read ({error}); give a local .sf2 file") from error
        if (index := font.get_preset_index(int(self.bank), int(self.preset))) < 0:
            raise OptionError(f"soundfont {self.path} has no preset {self.preset} in bank {self.bank}; choose another")
        return library.SoundFont(font), index


@functools.lru_cache(maxsize=4)
def _load(path: str, *version: int) -> Any:
    return _library().SoundFont(path)


def _library() -> Any:
    try:
        # Its Synth class cannot clone a font, and would load the file again for every note.
        from tinysoundfont import _tinysoundfont
    except ImportError as error:
        raise OptionError(
            "a soundfont needs the package tinysoundfont, which is not installed; run "
            "`pip install --no-deps tinysoundfont` (its dependency PyAudio is only for playback)"
        ) from error
    return _tinysoundfont
