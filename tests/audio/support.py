import numpy as np

from petaudio.audio.arrays import Arrays
from petaudio.audio.codecs.decode import open_decoder, read_blocks, whole


def row(array):
    """One row whose memory is that of a contiguous array."""
    return None if array is None else Arrays.of_block(np.asarray(array)[None])


def decode(clip, storage, span=whole, share=1.0):
    """Decode `span` of a clip to float32 [frames, channels], and return that with its sample rate."""
    with open_decoder(clip, storage, share) as decoder:
        blocks = read_blocks(decoder, *span(decoder.sample_rate))
        return np.concatenate([np.empty((0, decoder.channels), np.float32), *blocks]), decoder.sample_rate
