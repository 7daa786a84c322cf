"""How much Python a row takes. Calls are counted, and nothing is timed."""

import itertools
import sys
import threading

import numpy as np
import pyarrow as pa
import pytest

from petaudio import make_torch_dataloader, make_transform_spec
from tests.support import convert, write_noise

ROWS, BATCH_ROWS = 1024, 32
LABELS = list(" abcdefghijklmnopqrstuvwxyz")


def corpus(folder, rate, extension="wav", lengths=(1, 2, 4.5), **options):
    names = [write_noise(folder / f"{seconds}.{extension}", seconds, rate).name for seconds in lengths]
    numbers = np.arange(ROWS)
    columns = {"path": np.array(names)[numbers % len(lengths)], "text": ["a quiet river"] * ROWS, "label": numbers % 7}
    columns |= {"note_str": columns["path"], "pitch": 30 + numbers % 60, "velocity": 1 + numbers % 127}
    return convert(pa.table(columns), folder / "out", audio_root=folder, rows_per_group=256, **options)


def calls_in(dataset, spec, batches):
    loader = make_torch_dataloader(
        dataset, spec, batch_size=BATCH_ROWS, shuffle=True, steps_per_epoch=batches, workers_count=2
    )
    counter = itertools.count()

    def count(frame, event, argument):
        if event == "call":
            next(counter)

    threading.setprofile(count), sys.setprofile(count)
    try:
        for _ in loader:
            pass
    finally:
        threading.setprofile(None), sys.setprofile(None)
    return next(counter)


def calls_per_row(dataset, spec):
    """Of all threads, less what starting and ending an epoch take.

    Each count is the least of three, as loading kernels, collecting garbage and waiting on a busy machine add calls.
    """
    few, many = (min(calls_in(dataset, spec, batches) for _ in range(3)) for batches in (4, 16))
    return (many - few) / (12 * BATCH_ROWS)


@pytest.mark.parametrize(
    ("recipe", "rate", "options"),
    [
        ("nsynth", 16000, {}),
        ("tacotron", 22050, {}),
        ("clap", 48000, {}),
        ("asr", 16000, {}),
        ("asr", 16000, {"labels": LABELS, "normalize": True}),
        ("classification", 16000, {}),
        ("classification", 16000, {"features": "log_mel", "seconds": 2.0}),
        ("classification", 16000, {"features": "mfcc"}),
    ],
    ids=lambda value: ",".join(value) if isinstance(value, dict) else None,
)
def test_a_recipe_takes_under_ten_calls_a_row(tmp_path, recipe, rate, options):
    dataset = corpus(tmp_path, rate, lengths=[4] if recipe == "nsynth" else [1, 2, 4.5])
    assert 1 < calls_per_row(dataset, make_transform_spec(recipe, **options)) < 10


@pytest.mark.parametrize(("extension", "embed_audio"), [("flac", False), ("flac", True), ("wav", True)])
def test_flac_and_embedded_audio_take_no_more(tmp_path, extension, embed_audio):
    dataset = corpus(tmp_path, 16000, extension, embed_audio=embed_audio)
    assert 1 < calls_per_row(dataset, make_transform_spec("asr")) < 10


def test_resampling_adds_only_the_calls_of_soxr(tmp_path):
    assert 10 < calls_per_row(corpus(tmp_path, 44100), make_transform_spec("asr")) < 25
