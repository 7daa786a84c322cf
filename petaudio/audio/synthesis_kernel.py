"""Additive synthesis, compiled."""

from typing import Any

import numpy as np

from petaudio.audio.compiled import kernel
from petaudio.audio.lanes import LANES, load, splat, store

BLOCK = 256


@kernel
def render(
    note: Any,
    within: Any,
    weights: Any,
    radians_per_frame: float,
    harmonics: int,
    gain: float,
    attack: float,
    decay: float,
    sustain: float,
    held: float,
    release: float,
) -> None:
    """Sum the harmonics block by block as sin(a + b) = sin a cos b + cos a sin b. Times are in frames.

    `a`, the phase at the start of a block, is found in float64, so a long note does not drift. `b`, the phase
    within a block, is the same for all blocks. Each sample then costs two multiply-adds per harmonic.
    `within` [2 * harmonics, BLOCK] and `weights` [2 * harmonics] are scratch; `note` is whole blocks.
    """
    for k in range(harmonics):
        turn, point = np.exp(1j * (k + 1) * radians_per_frame), 1 + 0j
        for frame in range(BLOCK):
            within[2 * k, frame], within[2 * k + 1, frame] = point.real, point.imag
            point *= turn
    for start in range(0, note.size, BLOCK):
        if start >= held + release:
            note[start:] = 0
            return
        turn = point = np.exp(1j * radians_per_frame * start)
        for k in range(harmonics):
            weights[2 * k], weights[2 * k + 1] = point.imag * gain / (k + 1), point.real * gain / (k + 1)
            point *= turn
        for offset in range(0, BLOCK, 2 * LANES):
            low = high = splat(0.0)
            for term in range(2 * harmonics):
                low = low + splat(weights[term]) * load(within, term * BLOCK + offset)
                high = high + splat(weights[term]) * load(within, term * BLOCK + offset + LANES)
            store(note, start + offset, low)
            store(note, start + offset + LANES, high)
        block = note[start : start + BLOCK]
        for frame in range(BLOCK):
            time = min(start + frame, held)
            level = min(time * (1 / attack), max(sustain, 1 - (time - attack) * ((1 - sustain) / decay)))
            block[frame] *= np.float32(level * min(1.0, max(0.0, 1 - (start + frame - held) * (1 / release))))
