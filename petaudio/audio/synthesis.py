"""Synthesising a MIDI note as audio."""

from typing import NamedTuple

import numpy as np

from petaudio.audio.arrays import Arrays, Shapes
from petaudio.errors import OptionError


def synthesize_note(
    pitch: float,
    velocity: float,
    *,
    sample_rate: int = 16000,
    seconds: float = 4.0,
    held_seconds: float = 3.0,
    harmonics: int = 16,
    attack_seconds: float = 0.01,
    decay_seconds: float = 0.3,
    sustain: float = 0.6,
    release_seconds: float = 0.5,
) -> np.ndarray:
    """Render one note as float32 [round(seconds * sample_rate)], within [-1, 1].

    The tone is the first `harmonics` harmonics of a sawtooth (amplitude 1/k), less those at or above half the
    sample rate, so nothing aliases. Its envelope is linear: up to 1 over `attack_seconds`, down to `sustain`
    over `decay_seconds`, and from `held_seconds` down to 0 over `release_seconds`. Its gain is
    (velocity / 127) ** 2 / 2. `pitch` and `velocity` run from 0 to 127; pitch 69 is 440 Hz.
    """
    require_midi(pitch, velocity)
    note = Arrays.empty(Shapes.alike(1, (round(seconds * sample_rate),)))
    envelope = Envelope.of(sample_rate, attack_seconds, decay_seconds, sustain, held_seconds, release_seconds)
    render_notes(envelope, tones(np.array([pitch]), np.array([velocity]), sample_rate, harmonics), note)
    return note.data


class Envelope(NamedTuple):
    """A note's envelope. `sustain` is a level, and the others are numbers of frames."""

    attack: float
    decay: float
    sustain: float
    held: float
    release: float

    @classmethod
    def of(cls, rate: int, attack: float, decay: float, sustain: float, held: float, release: float) -> "Envelope":
        """Make an envelope from times in seconds."""
        attack, decay, release = (max(float(seconds * rate), 1.0) for seconds in (attack, decay, release))
        return cls(attack, decay, float(sustain), float(held * rate), release)


def tones(pitches: np.ndarray, velocities: np.ndarray, sample_rate: int, harmonics: int) -> np.ndarray:
    """Make a float64 table [notes, 3] of cycles for each frame, how many harmonics sound, and gains."""
    table, hertz = np.empty((len(pitches), 3)), 440 * 2 ** ((pitches.astype(float) - 69) / 12)
    table[:, 0], table[:, 1] = hertz / sample_rate, np.minimum(harmonics, np.ceil(sample_rate / 2 / hertz) - 1)
    table[:, 2] = (velocities.astype(float) / 127) ** 2 / 2
    return table


def render_notes(envelope: Envelope, table: np.ndarray, notes: Arrays) -> None:
    """Fill mono rows with the notes in a table of `tones`."""
    from petaudio.audio.kernels.synthesis import BLOCK, render

    terms = 2 * int(max(table[:, 1].tolist()))
    scratch = np.empty((terms, BLOCK), np.float32), np.empty(terms, np.float32), np.empty(BLOCK, np.float32)
    render(notes.data, notes.spans, table, tuple(envelope), scratch)


def require_midi(pitch: float, velocity: float) -> None:
    for name, value in (("pitch", pitch), ("velocity", velocity)):
        if value is None or not 0 <= value <= 127:
            raise OptionError(f"{name} {value} is outside MIDI's range of 0 to 127")
