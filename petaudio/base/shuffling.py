"""Random orders from SplitMix64 hashes, which unlike numpy's generators cannot change between versions."""

import functools
import hashlib

import numpy as np


@functools.lru_cache(maxsize=256)
def salt_of(*key: int) -> np.uint64:
    digest = hashlib.sha256(repr(tuple(map(int, key))).encode()).digest()
    return np.uint64(int.from_bytes(digest[:8], "little"))


def hashes(numbers: np.ndarray, *key: int) -> np.ndarray:
    """Hash numbers to uint64, one-to-one for each key."""
    state = numbers.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + salt_of(*key)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        state ^= state >> np.uint64(shift)
        state *= np.uint64(factor)
    return state


def permutation(count: int, *key: int) -> np.ndarray:
    return np.argsort(hashes(np.arange(count, dtype=np.uint64), *key))
