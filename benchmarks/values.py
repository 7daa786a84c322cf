"""Checking a benchmark's batch against librosa, or where that is not installed, against torch and soxr."""

import functools
import importlib.util

import numpy as np
import torch

from benchmarks import by_hand
from benchmarks.contests import Workload
from benchmarks.corpora import table_columns
from benchmarks.workloads import worst_errors
from petaudio.transforms.recipes.tacotron import ENGLISH_SYMBOLS

_RINGING_SAMPLES = 64


def check_batch(workload: Workload, batch: dict, *, own_resampler: bool = False) -> None:
    """Raise AssertionError unless the first and the last row are as the recipe defines them.

    A peer that can only use its `own_resampler` must come within 3% of soxr's samples, except at a clip's very end,
    where each filter rings in its own way.
    """
    batch = {name: value.cpu().numpy() if torch.is_tensor(value) else value for name, value in batch.items()}
    if workload.recipe == "metadata":
        for name, expected in table_columns(batch["note"]).items():
            np.testing.assert_allclose(batch[name], expected, rtol=1e-6)
        return
    records, with_librosa = workload.corpus.records(), bool(importlib.util.find_spec("librosa"))
    for position in (0, -1):
        row = {name: column[position] for name, column in batch.items()}
        if workload.recipe == "tacotron":
            row["text"] = "".join(ENGLISH_SYMBOLS[each] for each in row["text_padded"][: row["input_lengths"]])
        key = next(name for name in ("note", "note_str", "text") if name in row)
        (record,) = (each for each in records if each[key] == row[key])
        made = by_hand.ROW[workload.recipe](record, *by_hand.read(record["path"]), with_librosa=with_librosa)
        expected = {name: np.asarray(value) for name, value in made.items()}
        check_audio = functools.partial(_check_audio, own_resampler=own_resampler)
        {"nsynth": _check_spectra, "tacotron": _check_mel}.get(workload.recipe, check_audio)(row, expected)


def _check_spectra(row: dict, expected: dict) -> None:
    for fields in (("spectrogram", "phase"), ("synth_spectrogram", "synth_phase")):
        errors = worst_errors(*(row[name] for name in fields), *(expected[name] for name in fields))
        assert errors[0] <= 1e-5 and errors[1] <= 1e-3, f"{fields} are off by {errors}"


def _check_mel(row: dict, expected: dict) -> None:
    mel, frames = expected["mel"], row["output_lengths"]
    audible = mel > max(np.log(1e-5), mel.max() + np.log(1e-4))
    np.testing.assert_allclose(row["mel_padded"][:, :frames][audible], mel[audible], rtol=0, atol=1e-3)
    assert not row["mel_padded"][:, frames:].any()
    np.testing.assert_array_equal(row["gate_padded"], np.arange(len(row["gate_padded"])) >= frames - 1)


def _check_audio(row: dict, expected: dict, own_resampler: bool) -> None:
    """soxr rounds a length to the nearest sample, and librosa up, with a zero."""
    audio, length = expected["audio"], row["audio_lengths"]
    assert len(audio) - length in (-1, 0, 1) and not row["audio"][length:].any()
    tolerance = 0.03 if own_resampler else 1e-5
    shared = min(len(audio) - 1, length) - (_RINGING_SAMPLES if own_resampler else 0)
    np.testing.assert_allclose(row["audio"][:shared], audio[:shared], rtol=0, atol=tolerance * np.abs(audio).max())
