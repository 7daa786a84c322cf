"""Random numbers that are hashes of a counter, so that none depends on those drawn before it."""

import math
from typing import Any

import numpy as np

from petaudio.audio.kernels.compiled import inlined, inner, kernel
from petaudio.audio.kernels.lanes import LANES, absolute, load, splat, sqrt, store
from petaudio.audio.kernels.mel import logarithm

# Normal numbers are made in blocks of so many pairs, whatever the width of a vector.
NOISE_PAIRS = 256


@inlined
def _split_mix(counter: int, salt: Any) -> Any:
    """Give the 64 bits that SplitMix64 has at a counter, as `petaudio.base.shuffling.hashes` does."""
    state = np.uint64(counter) * np.uint64(0x9E3779B97F4A7C15) + salt
    state = (state ^ state >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ state >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return state ^ state >> np.uint64(31)


@kernel
def fill_with_uniforms(keys: Any, salt: Any, draws: Any) -> None:
    """Fill `draws` [rows, count] with numbers from 0 up to 1, which depend on the salt and on each row's key."""
    rows, count = draws.shape
    for row in range(rows):
        for number in range(count):
            draws[row, number] = (_split_mix(keys[row] * count + number, salt) >> np.uint64(11)) * 0.5**53


@inlined
def _sine(angle: Any) -> Any:
    """Sum Taylor's series, which is within 1e-7 up to a right angle."""
    square = angle * angle
    series = splat(1 / 362880) - square * splat(1 / 39916800)
    series = splat(1 / 120) + square * (splat(-1 / 5040) + square * series)
    return angle + angle * square * (splat(-1 / 6) + square * series)


@inner
def fill_with_normals(counter: int, block: Any) -> None:
    """Make NOISE_PAIRS pairs of standard normal numbers by the Box-Muller transform."""
    for pair in range(NOISE_PAIRS):
        bits = _split_mix(counter + pair, np.uint64(0))
        block[pair] = np.int32(bits >> np.uint64(33))
        block[NOISE_PAIRS + pair] = np.int32(bits)
    for at in range(0, NOISE_PAIRS, LANES):
        uniform = (load(block, at) + splat(0.5)) * splat(0.5**31)
        radius = sqrt(splat(-2.0) * logarithm(uniform))
        half_angle = load(block, NOISE_PAIRS + at) * splat(math.pi * 0.5**32)
        sine = _sine(half_angle)
        cosine = _sine(splat(math.pi / 2) - absolute(half_angle))
        store(block, at, radius * (cosine * cosine - sine * sine))
        store(block, NOISE_PAIRS + at, radius * splat(2.0) * sine * cosine)
