import io
import math
import tempfile
from pathlib import Path

import av
import numpy as np
import soundfile

from petaudio.audio.arrays import Arrays, Shapes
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


def glide(seconds, rate=16000, seed=0):
    """A rising tone in noise, of which every part differs from every other."""
    time = np.arange(round(seconds * rate))
    noise = np.random.default_rng(seed).normal(0, 0.03, len(time))
    return (0.3 * np.sin(time * (0.05 + time * 1e-7)) + noise).astype(np.float32)


def by_libsndfile(samples, kind, subtype=None, rate=16000, **options):
    soundfile.write(file := io.BytesIO(), samples, rate, subtype, format=kind, **options)
    return file.getvalue()


def by_ffmpeg(samples, kind, codec, rate=16000, *, options=None, dropped=range(0), **container_options):
    """Encode mono samples. The packets whose time stamps are `dropped` are left out, as by a busy recorder."""
    with tempfile.NamedTemporaryFile() as file:
        with av.open(file.name, "w", format=kind, options=container_options) as container:
            stream = container.add_stream(codec, rate, options=options)
            stream.layout = "mono"
            frame = av.AudioFrame.from_ndarray(samples[None], "fltp", "mono")
            frame.sample_rate = rate
            frame.pts = 0
            packets = [*stream.encode(frame), *stream.encode(None)]
            container.mux([packet for packet in packets if packet.pts not in dropped])
        return Path(file.name).read_bytes()


def in_rows(arrays):
    rows = Arrays.empty(Shapes.of(arrays))
    for place, array in zip(rows.rows(), arrays, strict=True):
        place[...] = array
    return rows
