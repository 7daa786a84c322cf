"""Convolving clips with rooms' responses."""

import functools
from typing import Any

import numpy as np

from petaudio.audio.arrays import Arrays

# The blocks to choose from. Each is a length that the FFT has, and a whole number of the widest vectors.
_BLOCKS = np.sort([factor << power for factor in (2, 3) for power in range(7, 24)])


def convolving_bytes(response_samples: int) -> int:
    """Bound the memory that `reverberate` takes, and keeps for its plans, besides a copy of one channel of a clip."""
    return 128 * max(response_samples, 4096)


def reverberate(audio: Arrays, responses: Arrays) -> np.ndarray:
    """Convolve each row with its mono response in place, and return which responses were silent and so not used."""
    from petaudio.audio.kernels import convolution
    from petaudio.audio.kernels.lanes import LANES

    blocks = _BLOCKS[_BLOCKS.searchsorted(responses.lengths / LANES)]
    is_silent = np.empty(len(audio), bool)
    for block in set(blocks.tolist()):
        rows = np.flatnonzero(blocks == block)
        scratch = convolution.make_scratch(block, max(audio.lengths.tolist()))
        found = np.empty(len(rows), bool)
        convolution.reverberate(
            audio.data, audio.spans[rows], responses.data, responses.spans[rows], _framings(block), scratch, found
        )
        is_silent[rows] = found
    return is_silent


@functools.lru_cache(maxsize=16)
def _framings(block: int) -> Any:
    from petaudio.audio.kernels.convolution import make_framings

    return make_framings(block)
