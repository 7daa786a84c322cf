import numpy as np

from petaudio.audio.arrays import Arrays


def row(array):
    """One row whose memory is that of a contiguous array."""
    return None if array is None else Arrays.of_block(np.asarray(array)[None])
