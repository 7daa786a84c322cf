"""Small corpora, and what a loader makes of them."""

import gzip
import json

import numpy as np
import soundfile

import petaudio
from tests.support import convert, loaded, write_noise

RATE = 16000


def write(folder, files):
    """`files` are, by name: seconds of noise, (seconds, channels), text, a list for JSON lines or a dict for JSON."""
    for number, (name, value) in enumerate(files.items()):
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(value, int | float):
            write_noise(path, value, seed=number)
            continue
        if isinstance(value, tuple):
            write_noise(path, value[0], channels=value[1], seed=number)
            continue
        if isinstance(value, list):
            value = "".join(json.dumps(row) + "\n" for row in value)
        content = (json.dumps(value, indent=1) if isinstance(value, dict) else value).encode()
        path.write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    return folder


def converted(source, tmp_path, **options):
    return convert(source, tmp_path / "converted", overwrite=True, **options)


def column(dataset, name):
    return [None if value != value else value for value in dataset.to_pandas([name])[name].tolist()]


def texts(dataset):
    batches = petaudio.make_torch_dataloader(dataset, petaudio.make_transform_spec("asr"))
    return [text for batch in batches for text in batch["text"]]


def assert_audio(dataset, folder, expected):
    """Each row must have the samples of (file, start, end), in seconds, and of any channel after that; or of a file."""
    rows = loaded(dataset)
    assert len(rows) == len(expected)
    for row, wanted in zip(rows, expected, strict=True):
        name, start, end, *channel = (wanted, 0, None) if isinstance(wanted, str) else wanted
        samples, rate = soundfile.read(folder / name, dtype="float32", always_2d=True)
        samples = samples[:, channel] if channel else samples
        np.testing.assert_array_equal(row["samples"], samples[round(start * rate) : end and round(end * rate)])
