"""What the fixtures in fixtures_1_features/ hold, and how they were made: `python -m tests.released.features_1 FOLDER`.

They are in format version 1 too, and have a dataset or a loader state for each feature that came after its first use.
"""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import soundfile

import petaudio
from petaudio import steps
from tests.support import convert, ids, write_lines

RATE, ROWS = 8000, 8
WINDOWS = {"seconds": 0.05, "hop_seconds": 0.025, "min_seconds": 0.04}
RUNS = ("balanced", "by_value", "weighted", "stable_split", "first_version", "wide_mix", "plain")


def samples(row):
    return np.rint(9000 * np.sin(np.arange(300 + 100 * row) * (row + 1) / 20)).astype(np.int16)


def mel_spec():
    mel = steps.LogMel(n_fft=64, win_length=64, hop_length=32, n_mels=6, fmax=4000)
    return petaudio.make_transform_spec([steps.LoadAudio(), mel], keep=["id"], removed_fields=["audio"])


def data_of(folder, run):
    grown = petaudio.open_dataset(folder / "grown")
    return {
        "balanced": lambda: petaudio.balance(grown, by="label"),
        "by_value": lambda: petaudio.balance(grown, by="label", rows_per_value=2),
        "weighted": lambda: petaudio.balance(grown, weights="id"),
        "stable_split": lambda: grown.split({"a": 0.7, "b": 0.3}, by="id", stable=True)["a"],
        "first_version": lambda: petaudio.open_dataset(folder / "grown", version=1),
        "wide_mix": lambda: petaudio.mix([folder / name for name in ("wav", "flac", "grown")]),
        "plain": lambda: folder / "plain.parquet",
    }[run]()


def loader(folder, run):
    spec = petaudio.TransformSpec(selected_fields=["id"])
    return petaudio.make_torch_dataloader(data_of(folder, run), spec, batch_size=2, shuffle=True, seed=7)


def two_epochs(folder, run, state):
    """The batches to the end of the state's epoch, and those of the next."""
    (restored := loader(folder, run)).load_state_dict(state)
    return [ids(restored), ids(restored)]


def make(folder):
    (folder / "audio").mkdir(parents=True)
    for row in range(ROWS):
        soundfile.write(folder / f"audio/{row}.wav", samples(row), RATE)
        soundfile.write(folder / f"audio/{row}-clean.wav", -samples(row), RATE)
    rows = [{"audio_filepath": f"audio/{n}.wav", "id": n, "label": "ab"[n % 4 == 0]} for n in range(ROWS)]
    manifest = folder / "manifest.json"

    def converted(name, rows, **options):
        return convert(write_lines(manifest, rows), folder / name, **options)

    for name in ("wav", "flac", "opus"):
        converted(name, rows, transcode={"sample_rate": RATE, "channels": "mean", "format": name})
    converted("windows", rows, windows=WINDOWS)
    converted("embedded_windows", rows, windows=WINDOWS, embed_audio=True)
    converted("grown", rows[:5])
    grown = converted("grown", [row | {"added": row["id"] / 2} for row in rows[5:]], append=True)
    pairs = [row | {"clean": f"audio/{row['id']}-clean.wav"} for row in rows]
    converted("pairs", pairs, audio_column=["audio_filepath", "clean"])
    converted("embedded_pairs", pairs, audio_column=["audio_filepath", "clean"], embed_audio=True)
    segments = {"start": "onset", "end": "until", "unit": "samples"}
    converted("segments", [row | {"onset": 10, "until": 110} for row in rows], segments=segments)
    convert(petaudio.apply(grown.to_pandas(), mel_spec()), folder / "features")
    pd.DataFrame({"id": range(ROWS)}).to_parquet(folder / "plain.parquet")
    manifest.unlink()
    records = {}
    for run in RUNS:
        next(iter(running := loader(folder, run)))
        records[run] = {"state": (state := running.state_dict()), "batches": two_epochs(folder, run, state)}
    records["fingerprints"] = [petaudio.open_dataset(folder / "grown", version=n).fingerprint for n in (1, 2)]
    (folder / "records.json").write_text(json.dumps(records) + "\n")


if __name__ == "__main__":
    make(Path(sys.argv[1]).absolute())
