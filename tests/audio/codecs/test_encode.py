import io

import numpy as np
import pytest
import soundfile

from petaudio.audio.codecs.clip import Clip
from petaudio.audio.codecs.decode import open_decoder
from petaudio.audio.codecs.encode import Encoder, Transcode
from petaudio.storage.files import Storage
from tests.support import samples_of, wav_bytes

CLIP = Clip("noise", encoded=wav_bytes(8))


def encoded(kind):
    with open_decoder(CLIP, Storage()) as decoder:
        encoder = Encoder(CLIP, decoder, Transcode(16000, format=kind))
        for block in decoder.blocks(0, decoder.frames):
            encoder.add(block)
    return encoder.finish()


@pytest.mark.parametrize("kind", ["wav", "flac", "opus"])
def test_the_same_samples_give_the_same_bytes(kind):
    assert encoded(kind) == encoded(kind)


def test_opus_with_its_serial_number_fixed_decodes_as_libsndfiles_own():
    samples = soundfile.read(io.BytesIO(CLIP.encoded), dtype="int16")[0]
    soundfile.write(own := io.BytesIO(), samples, 16000, "OPUS", format="OGG")
    assert own.getvalue().count(b"OggS") > 3
    np.testing.assert_array_equal(samples_of(io.BytesIO(encoded("opus"))), samples_of(io.BytesIO(own.getvalue())))
