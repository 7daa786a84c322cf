"""Gains, white noise, recorded noise and masks. Each changes the rows of `Arrays` in place."""

import math
from typing import Any

import numpy as np

from petaudio.audio.kernels.compiled import inner, kernel, summing
from petaudio.audio.kernels.levels import line_of
from petaudio.audio.kernels.random import NOISE_PAIRS, fill_with_normals

# Sums of so many squares are exact enough in float32.
_SUMMED_AT_ONCE = 1024


@inner
def amplify_row(data: Any, span: Any, gain: float) -> None:
    for line in range(span[1]):
        values = line_of(data, span, line)
        for at in range(values.size):
            values[at] *= np.float32(gain)


@kernel
def amplify(data: Any, spans: Any, gains: Any) -> None:
    for row in range(len(spans)):
        amplify_row(data, spans[row], gains[row])


@summing
def energy_of(values: Any) -> float:
    """Sum the squares."""
    total = 0.0
    for start in range(0, values.size, _SUMMED_AT_ONCE):
        block = values[start : start + _SUMMED_AT_ONCE]
        part = np.float32(0)
        for at in range(block.size):
            part += block[at] * block[at]
        total += float(part)
    return total


@inner
def _add(values: Any, added: Any, gain: float) -> None:
    for at in range(min(values.size, added.size)):
        values[at] += np.float32(gain) * added[at]


@kernel
def add_noises(data: Any, spans: Any, noises: Any, noise_spans: Any, ratios: Any, turns: Any, is_silent: Any) -> None:
    """Add a mono noise to each line of a row, so that their powers have one of the `ratios`, unless it `is_silent`.

    A noise that is too short is repeated, from the share of its length in `turns` on.
    """
    for row in range(len(spans)):
        span = spans[row]
        length = span[2]
        noise = line_of(noises, noise_spans[row], 0)[:length]
        start = int(turns[row] * noise.size) if noise.size < length else 0
        starts = range(-start, length if noise.size else 0, max(1, noise.size))
        noise_energy = 0.0
        for at in starts:
            noise_energy += energy_of(noise[max(0, -at) : length - at])
        is_silent[row] = noise_energy == 0
        if is_silent[row]:
            continue
        energy = 0.0
        for line in range(span[1]):
            energy += energy_of(line_of(data, span, line))
        gain = math.sqrt(energy / span[1] / (ratios[row] * noise_energy))
        for line in range(span[1]):
            for at in starts:
                _add(line_of(data, span, line)[max(0, at) :], noise[max(0, -at) :], gain)


@kernel
def add_white_noise(data: Any, spans: Any, levels: Any, counters: Any, block: Any) -> None:
    """Add Gaussian noise whose RMS is one of the `levels`. A row's bits start at one of the `counters`."""
    for row in range(len(spans)):
        counter = counters[row]
        for line in range(spans[row, 1]):
            values = line_of(data, spans[row], line)
            for start in range(0, values.size, 2 * NOISE_PAIRS):
                fill_with_normals(counter, block)
                _add(values[start:], block, levels[row])
                counter += NOISE_PAIRS


@kernel
def mask_runs(data: Any, spans: Any, runs: Any, sizes: Any, gaps: Any, value: float) -> None:
    """Set `runs` [rows, runs, 2], each a start and a stop on one axis, to a value.

    That axis has one of the `sizes`, and a step on it passes one of the `gaps` in lines, or 0 if it is the last axis.
    """
    for row in range(len(spans)):
        for line in range(spans[row, 1]):
            values = line_of(data, spans[row], line)
            for run in range(runs.shape[1]):
                start, stop = runs[row, run]
                if not gaps[row]:
                    _fill(values[start:stop], value)
                elif start <= line // gaps[row] % sizes[row] < stop:
                    _fill(values, value)


@inner
def _fill(values: Any, value: float) -> None:
    for at in range(values.size):
        values[at] = value
