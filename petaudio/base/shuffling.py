"""Random orders from SplitMix64 hashes, which unlike numpy's generators cannot change between versions."""

import hashlib

import numpy as np


def hashes(numbers: np.ndarray, *key: int) -> np.ndarray:
    """Hash numbers to uint64, one-to-one for each key."""
    salt = int.from_bytes(hashlib.sha256(repr(tuple(map(int, key))).encode()).digest()[:8], "little")
    state = numbers.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(salt)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        state ^= state >> np.uint64(shift)
        state *= np.uint64(factor)
    return state


def permutation(count: int, *key: int) -> np.ndarray:
    return np.argsort(hashes(np.arange(count, dtype=np.uint64), *key))
