"""Additive synthesis, compiled to vector instructions."""

from typing import Any

import numpy as np

from petaudio.audio.kernels.compiled import inlined, kernel
from petaudio.audio.kernels.lanes import LANES, load, splat, store, where_less
from petaudio.audio.kernels.levels import line_of

BLOCK = 256
_LANE_NUMBERS = np.arange(LANES, dtype=np.float32)


@kernel
def render(data: Any, spans: Any, tones: Any, envelope: Any, scratch: Any) -> None:
    """Render a note into each row, for `synthesis.render_notes`."""
    for row in range(len(spans)):
        cycles, harmonics, gain = tones[row]
        _render(line_of(data, spans[row], 0), 2 * np.pi * cycles, int(harmonics), gain, envelope, scratch)


# As a function of its own it would be compiled twice, with other products fused, and a run that compiles it would
# differ in the last bit from one that loads it from the cache.
@inlined
def _render(note: Any, radians_per_frame: float, harmonics: int, gain: float, envelope: Any, scratch: Any) -> None:
    """Sum the harmonics block by block as sin(a + b) = sin a cos b + cos a sin b. Times are in frames.

    `a`, the phase at the start of a block, is found in float64, so a long note does not drift. `b`, the phase
    within a block, is the same for all blocks. Each sample then costs two multiply-adds per harmonic.
    The scratch is `within` [2 * harmonics, BLOCK], `weights` [2 * harmonics], and a block for the note's end.
    """
    (attack, decay, sustain, held, release), (within, weights, last_block) = envelope, scratch
    for k in range(harmonics):
        # One vector of phases by rotation, and each of the others from that one by a single turn.
        step = np.exp(1j * (k + 1) * radians_per_frame)
        point = 1 + 0j
        for lane in range(LANES):
            within[2 * k, lane], within[2 * k + 1, lane] = point.real, point.imag
            point *= step
        cos, sin, turn = load(within, 2 * k * BLOCK), load(within, (2 * k + 1) * BLOCK), point
        for offset in range(LANES, BLOCK, LANES):
            store(within, 2 * k * BLOCK + offset, cos * splat(turn.real) - sin * splat(turn.imag))
            store(within, (2 * k + 1) * BLOCK + offset, cos * splat(turn.imag) + sin * splat(turn.real))
            turn *= point
    for start in range(0, note.size, BLOCK):
        if start >= held + release:
            note[start:] = 0
            return
        turn = point = np.exp(1j * radians_per_frame * start)
        for k in range(harmonics):
            weights[2 * k], weights[2 * k + 1] = point.imag * gain / (k + 1), point.real * gain / (k + 1)
            point *= turn
        block = note[start:] if start + BLOCK <= note.size else last_block
        for offset in range(0, BLOCK, 4 * LANES):
            a = b = c = d = splat(0.0)  # Four sums, so that no multiply-add waits for the one before.
            for term in range(2 * harmonics):
                weight, at = splat(weights[term]), term * BLOCK + offset
                a, b = a + weight * load(within, at), b + weight * load(within, at + LANES)
                c, d = c + weight * load(within, at + 2 * LANES), d + weight * load(within, at + 3 * LANES)
            for number, total in enumerate((a, b, c, d)):
                at = offset + number * LANES
                store(block, at, total * _envelope(start + at, attack, decay, sustain, held, release))
    for at in range(note.size % BLOCK):
        note[note.size - note.size % BLOCK + at] = last_block[at]


@inlined
def _envelope(first: int, attack: float, decay: float, sustain: float, held: float, release: float) -> Any:
    """Compute the level at LANES frames from `first`. Times are subtracted in float64, and only then made float32."""
    lanes = load(_LANE_NUMBERS, 0)
    elapsed = _least(lanes, splat(max(0.0, held - first)))
    time = min(first, held)
    rising = (splat(time) + elapsed) * splat(1 / attack)
    falling = splat(1.0) - (splat(time - attack) + elapsed) * splat((1 - sustain) / decay)
    fading = (splat(held + release - first) - lanes) * splat(1 / release)
    return _least(rising, _most(falling, splat(sustain))) * _least(splat(1.0), _most(splat(0.0), fading))


@inlined
def _least(left: Any, right: Any) -> Any:
    return where_less(left, right, left, right)


@inlined
def _most(left: Any, right: Any) -> Any:
    return where_less(left, right, right, left)
