import math

import numpy as np

from petaudio.audio.arrays import Arrays
from petaudio.audio.codecs.decode import count_frames, open_decoder, read_blocks


def row(array):
    """One row whose memory is that of a contiguous array."""
    return None if array is None else Arrays.of_block(np.asarray(array)[None])


def whole(sample_rate):
    return 0, math.inf


def probe(clip, storage, span=whole):
    """The rate, the channels and the frames of `span`, as a conversion finds them."""
    with open_decoder(clip, storage) as decoder:
        return decoder.sample_rate, decoder.channels, count_frames(decoder, *span(decoder.sample_rate))


def decode(clip, storage, span=whole, share=1.0):
    """Decode `span` of a clip to float32 [frames, channels], and return that with its sample rate."""
    with open_decoder(clip, storage, share) as decoder:
        blocks = read_blocks(decoder, *span(decoder.sample_rate))
        return np.concatenate([np.empty((0, decoder.channels), np.float32), *blocks]), decoder.sample_rate
