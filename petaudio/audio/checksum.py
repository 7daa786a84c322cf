"""A clip's checksums and its recording's id. They are stored in datasets, so their arithmetic never changes.

Each is below 2**53, so that it survives a column of floats, and is never 0, which stands for "unknown".

A checksum is a sum of the clip's little-endian 32-bit words, each times an odd weight that depends on its place. Any
change to one word changes it, and a compiled loop takes it at the speed of memory. It finds accidents, not forgeries.
"""

import hashlib
from collections.abc import Callable

import numpy as np

from petaudio.base.units import KIB, MIB

# Word number i has the weight (2 * i + 1) * WEIGHT, modulo 2**32.
WEIGHT = 0x9E3779B1
MASK = (1 << 53) - 1
HEAD_BYTES = 4 * KIB
# A recording up to this size is hashed whole for its id, and a larger one by three samples.
WHOLE_BYTES = 2 * MIB

_SAMPLE_BYTES = 64 * KIB
_BLOCK_WORDS = 1 << 15
_FIRST_WEIGHTS = (2 * np.arange(_BLOCK_WORDS, dtype=np.uint32) + np.uint32(1)) * np.uint32(WEIGHT)

Bytes = bytes | memoryview


def checksum(content: Bytes) -> int:
    """Take the checksum of a whole clip."""
    return finished(word_sum(content), len(content))


def head_checksum(start: Bytes, size_bytes: int) -> int:
    """Take the checksum of a clip's size and its first HEAD_BYTES. `start` has at least those, or all of the clip."""
    return finished(word_sum(start[:HEAD_BYTES]), size_bytes)


def word_sum(content: Bytes, offset_bytes: int = 0) -> int:
    """Sum the weighted words of a piece of a clip, which starts at a multiple of 4. The sums of pieces add up.

    A last word that is not whole is filled with zeros.
    """
    first, whole = offset_bytes // 4, len(content) // 4
    words, total = np.frombuffer(content, "<u4", whole), 0
    for start in range(0, whole, _BLOCK_WORDS):
        block = words[start : start + _BLOCK_WORDS]
        weights = _FIRST_WEIGHTS[: len(block)] + np.uint32(2 * (first + start) * WEIGHT % (1 << 32))
        total += int(np.einsum("i,i", block, weights, dtype=np.uint64))
    last_weight = (2 * (first + whole) + 1) * WEIGHT % (1 << 32)
    return (total + int.from_bytes(content[4 * whole :], "little") * last_weight) & MASK


def finished(total: int, size_bytes: int) -> int:
    """Make a checksum of a sum of words, and the size of the clip."""
    return (total + size_bytes * WEIGHT) & MASK or 1


def recording_id(read: Callable[[int, int], Bytes], size_bytes: int) -> int:
    """Name a recording by its size and a hash of its bytes, which `read(offset, size)` gives."""
    digest = hashlib.sha256(size_bytes.to_bytes(8, "little"))
    if size_bytes <= WHOLE_BYTES:
        digest.update(read(0, size_bytes))
    else:
        for offset in (0, (size_bytes - _SAMPLE_BYTES) // 2, size_bytes - _SAMPLE_BYTES):
            digest.update(read(offset, _SAMPLE_BYTES))
    return int.from_bytes(digest.digest()[:8], "little") & MASK or 1
