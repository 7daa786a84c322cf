"""Encoding decoded samples as a file again, with no loss."""

import io

import numpy as np
import soundfile


def encode(samples: np.ndarray, sample_rate: int) -> bytes:
    """Encode float32 [frames, channels] as WAV: 16-bit where that is exact, and float otherwise."""
    scaled = samples * np.float32(32768)
    with np.errstate(invalid="ignore"):
        pcm = scaled.astype(np.int16)
    content, subtype = (pcm, "PCM_16") if np.array_equal(pcm, scaled) else (samples, "FLOAT")
    file = io.BytesIO()
    soundfile.write(file, content, sample_rate, subtype, format="WAV")
    encoded = bytearray(file.getbuffer())
    if (peak := encoded.find(b"PEAK", 0, 128)) >= 0:  # It has the time of writing, and engines must agree.
        encoded[peak + 12 : peak + 16] = bytes(4)
    return bytes(encoded)
