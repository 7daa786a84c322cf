"""Generated noises and rooms, and the recipe that trains with them."""

from pathlib import Path

import numpy as np
import soundfile

import petaudio
from petaudio.steps import AddNoise, RandomSpeed, Reverberate, SpecAugment

SOUNDS = Path("out/bench/sounds").resolve()
RATE = 16000


def write_sounds() -> None:
    """A minute each of 32 noises, and 256 responses of half a second."""
    random = np.random.default_rng(0)
    for kind, count, envelope in (
        ("noise", 32, np.ones(60 * RATE)),
        ("rooms", 256, np.exp(-np.arange(RATE // 2) / 999)),
    ):
        (SOUNDS / kind).mkdir(parents=True, exist_ok=True)
        for number in range(count):
            soundfile.write(SOUNDS / kind / f"{number}.wav", random.uniform(-0.5, 0.5, len(envelope)) * envelope, RATE)


def augmented_spec() -> petaudio.TransformSpec:
    """Kaldi's three speeds, a room, a noise, filter banks and SpecAugment."""
    changes = [RandomSpeed(choices=3), Reverberate(SOUNDS / "rooms"), AddNoise(SOUNDS / "noise")]
    return petaudio.make_transform_spec(["asr", *changes, SpecAugment(field="features")], fbank={}, training=True)
