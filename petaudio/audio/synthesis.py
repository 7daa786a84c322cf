"""A MIDI note as audio."""

import math

import numpy as np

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
    from petaudio.audio.kernels.synthesis import BLOCK, render  # Executors never need numba, which is slow to import.

    hertz, audible, gain = tone(pitch, velocity, sample_rate, harmonics)
    frames = round(seconds * sample_rate)
    note = np.empty(-(-frames // BLOCK) * BLOCK, np.float32)
    render(
        note,
        np.empty((2 * audible, BLOCK), np.float32),
        np.empty(2 * audible, np.float32),
        2 * math.pi * hertz / sample_rate,
        audible,
        gain,
        max(attack_seconds * sample_rate, 1.0),
        max(decay_seconds * sample_rate, 1.0),
        float(sustain),
        float(held_seconds * sample_rate),
        max(release_seconds * sample_rate, 1.0),
    )
    return note[:frames]


def tone(pitch: float, velocity: float, sample_rate: int, harmonics: int) -> tuple[float, int, float]:
    """A note's frequency, how many of its harmonics sound, and its gain."""
    require_midi(pitch, velocity)
    hertz = 440 * 2 ** ((float(pitch) - 69) / 12)
    return hertz, max(0, min(harmonics, math.ceil(sample_rate / 2 / hertz) - 1)), (float(velocity) / 127) ** 2 / 2


def require_midi(pitch: float, velocity: float) -> None:
    for name, value in (("pitch", pitch), ("velocity", velocity)):
        if value is None or not 0 <= value <= 127:
            raise OptionError(f"{name} {value} is outside MIDI's range of 0 to 127")
