"""The table that tells the reading kernel where each clip is. This module needs no numba."""

# The columns of the table, which is int64 [clips, 7].
# A clip is SIZE bytes at an ADDRESS in memory, or else at an OFFSET in its file, where a SIZE of 0 is the whole file.
# It must have the RATE, CHANNELS and FRAMES that are given; where RATE is 0, the kernel fills all three in.
# Decoding begins at FIRST_FRAME.
ADDRESS, OFFSET, SIZE, RATE, CHANNELS, FRAMES, FIRST_FRAME = range(7)
# The FRAMES of a recording whose length is not known, since only a segment of it was probed.
ANY_FRAMES = -1
# What is made of a clip's channels, unless the number of the one to take is given.
MEAN, KEEP = -1, -2
# What became of a row. One that is LEFT was not whole and as the table says, or is in another format.
LEFT, DONE, IS_FLAC = range(3)
