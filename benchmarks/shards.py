"""Generated tar shards in WebDataset's layout."""

import io
import tarfile

import numpy as np
import soundfile


def noise(seconds: float, sample_rate: int, kind: str = "WAV") -> bytes:
    """The content of a 16-bit audio file."""
    samples = np.random.default_rng(0).normal(0, 0.02, round(seconds * sample_rate))
    soundfile.write(file := io.BytesIO(), samples, sample_rate, format=kind)
    return file.getvalue()


def shard_of(samples: int, audio: bytes, extension: str) -> bytes:
    """Each sample is `audio` and a caption."""
    with tarfile.open(fileobj=(shard := io.BytesIO()), mode="w") as archive:
        for number in range(samples):
            for name, content in ((f"{number}.{extension}", audio), (f"{number}.json", b'{"text": ["a steady hiss"]}')):
                member = tarfile.TarInfo(name)
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
    return shard.getvalue()
