"""A small corpus to edit, and ways to look at a folder that do not go through petaudio's index."""

import hashlib

import numpy as np
import pandas as pd
import soundfile

import petaudio
from petaudio.dataset.dataset import stored_of
from petaudio.inspection.verification.verify import verify
from tests.support import convert

RATE = 8000


def samples(uid):
    return np.random.default_rng(uid).integers(-9000, 9000, 400 + 10 * uid, np.int16)


def text(uid):
    """A transcript that is short enough for Parquet's statistics, and that compression leaves as it is."""
    return hashlib.sha256(str(uid).encode()).hexdigest()[:24]


def delivery(folder, uids):
    (folder / "audio").mkdir(exist_ok=True)
    paths = [str(folder / f"audio/{uid}.wav") for uid in uids]
    for uid, path in zip(uids, paths, strict=True):
        soundfile.write(path, samples(uid), RATE)
    speakers = [uid % 4 for uid in uids]
    return pd.DataFrame({"uid": list(uids), "path": paths, "text": [text(uid) for uid in uids], "speaker": speakers})


def corpus(folder, output=None, **options):
    """Version 3 of a dataset with stored audio, whose three files have the uids 0 to 7, 8 to 15 and 16 to 23."""
    options = {"embed_audio": True, "append": True, "rows_per_group": 3} | options
    for first in (0, 8, 16):
        dataset = convert(delivery(folder, range(first, first + 8)), output or folder / "out", **options)
    return dataset


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def column(dataset, name):
    return [dataset[row][name] for row in range(len(dataset))]


def require_sound(dataset):
    """Check every file, and that each row has its own samples, one by one and in a loader."""
    assert not verify(stored_of(dataset), None).problems
    for row in (dataset[number] for number in range(len(dataset))):
        assert np.array_equal(row["audio"] * 32768, samples(row["uid"]))
    spec = petaudio.make_transform_spec([petaudio.steps.LoadAudio()], keep=["uid"])
    loaded = []
    for batch in petaudio.make_torch_dataloader(dataset, spec, batch_size=1, shuffle=True, workers_count=1):
        loaded.append(int(batch["uid"][0]))
        assert np.array_equal(np.asarray(batch["audio"][0]) * 32768, samples(loaded[-1]))
    assert sorted(loaded) == sorted(dataset.to_pandas(["uid"]).uid)
