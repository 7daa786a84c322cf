"""The table that tells the reading kernel where each clip is. This module needs no numba."""

import numpy as np

# The columns of the table, which has a row of int64 for each clip.
# A clip is SIZE bytes at an ADDRESS in memory, or those that a C function at READER gives, or else at an OFFSET in its
# file, where a SIZE of 0 is the whole file.
ADDRESS, OFFSET, SIZE, READER = range(4)
# It must have the RATE, CHANNELS and FRAMES that are given; where RATE is 0, the kernel fills all three in.
RATE, CHANNELS, FRAMES = range(4, 7)
# It must have the HEAD_CHECKSUM, and the CHECKSUM if more than half of it is decoded, unless those are 0.
CHECKSUM, HEAD_CHECKSUM = range(7, 9)
# Decoding begins at FIRST_FRAME. The kernel notes where the last block of FLAC that it decoded began, so that a further
# call need not seek.
FIRST_FRAME, LAST_BLOCK_BYTE, LAST_BLOCK_FRAME = range(9, 12)
# The FRAMES of a recording whose length is not known, since only a segment of it was probed.
ANY_FRAMES = -1
# What is made of a clip's channels, unless the number of the one to take is given.
MEAN, KEEP = -1, -2
# What became of a row. One that is LEFT was not whole and as the table says, or is in another format.
LEFT, DONE, IS_FLAC = range(3)


def make_table(clips: int) -> np.ndarray:
    return np.zeros((clips, LAST_BLOCK_FRAME + 1), np.int64)
