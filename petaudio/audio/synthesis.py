"""Synthesising a MIDI note as audio."""

from typing import NamedTuple

import numpy as np

from petaudio.audio.arrays import Arrays, Shapes
from petaudio.base.checks import require_number, require_positive, require_probability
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
    """Synthesise one MIDI note as audio, as the step `SynthesizeNote` does for each row.

    The tone is the first harmonics of a sawtooth wave, of which the k-th has the amplitude 1/k. Those at or above half
    the sample rate are left out, so nothing aliases. The envelope is made of straight lines: it rises to 1, falls to
    `sustain`, and falls to 0 once the key is let go.

    Args:
        pitch: The MIDI pitch, from 0 to 127. Pitch 69 is 440 Hz, and 12 more is an octave higher.
        velocity: The MIDI velocity, from 0 to 127. The gain is `(velocity / 127) ** 2 / 2`.
        sample_rate: The sample rate in Hz. Default: 16000.
        seconds: The length of the audio. Default: 4.
        held_seconds: The time from the start at which the key is let go. Default: 3.
        harmonics: The number of harmonics, the fundamental included. Default: 16.
        attack_seconds: The time that the envelope takes to rise to 1. Default: 0.01.
        decay_seconds: The time that it then takes to fall to `sustain`. Default: 0.3.
        sustain: Its level while the key is held, from 0 to 1. Default: 0.6.
        release_seconds: The time that it takes to fall to 0 after `held_seconds`. Default: 0.5.

    Returns:
        The `round(seconds * sample_rate)` samples, as float32 between -1 and 1.

    Examples:
        >>> note = petaudio.synthesize_note(69, 100, seconds=1.0)
        >>> note.shape, int(np.abs(np.fft.rfft(note)).argmax())
        ((16000,), 440)
    """
    require_midi(pitch, velocity)
    for name, value in (("sample_rate", sample_rate), ("seconds", seconds), ("harmonics", harmonics)):
        require_positive(name, value)
    times = {"held": held_seconds, "attack": attack_seconds, "decay": decay_seconds, "release": release_seconds}
    for name, value in times.items():
        require_number(f"{name}_seconds", value)
        if value < 0:
            raise OptionError(f"{name}_seconds={value!r} must not be below 0")
    require_probability("sustain", sustain)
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
        if value is None or isinstance(value, str) or not 0 <= value <= 127:
            raise OptionError(f"{name} {value} is outside MIDI's range of 0 to 127")
