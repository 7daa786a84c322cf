"""What the fixtures in fixtures_1/ hold, and how they were made: `python -m tests.released.version_1 FOLDER`."""

import json
import sys
from pathlib import Path

import numpy as np
import soundfile

import petaudio
from tests.support import convert, ids, write_lines

RATE, ROWS = 8000, 23
# Each state was saved after two steps on two ranks and one more on three.
RUNS = {
    "even": {"batch_size": 2},
    "bucketed": {"max_batch_seconds": 0.06},
    "mixed": {"batch_size": 2, "steps_per_epoch": 7},
}


def samples(row):
    return np.rint(9000 * np.sin(np.arange(100 + 7 * row) * (row + 1) / 20)).astype(np.int16)


def loader(folder, run, rank, ranks, state=None):
    data = petaudio.mix([folder / "linked", folder / "embedded"], [2, 1]) if run == "mixed" else folder / "linked"
    options = {"shuffle": True, "seed": 7, "cur_shard": rank, "shard_count": ranks, **RUNS[run]}
    made = petaudio.make_torch_dataloader(data, petaudio.TransformSpec(selected_fields=["id"]), **options)
    if state:
        made.load_state_dict(state)
    return made


def two_epochs(folder, run, state):
    """Each of three ranks' batches, to the end of the state's epoch and through the next."""
    loaders = [loader(folder, run, rank, 3, state) for rank in range(3)]
    return [[ids(each), ids(each)] for each in loaders]


def make(folder):
    folder.mkdir(parents=True)
    soundfile.write(folder / "tones.wav", np.concatenate([samples(row) for row in range(ROWS)]), RATE)
    edges = np.cumsum([0, *(len(samples(row)) for row in range(ROWS))]) / RATE
    rows = [
        {
            "audio_filepath": "tones.wav",
            "offset": edges[n],
            "duration": edges[n + 1] - edges[n],
            "id": n,
            "text": f"tône {n}",
        }
        for n in range(ROWS)
    ]
    manifest = write_lines(folder / "manifest.json", [*rows, {"audio_filepath": "missing.wav", "id": ROWS}])
    convert(manifest, folder / "linked", petaudio.make_transform_spec("asr"))
    convert(manifest, folder / "embedded", embed_audio=True, rows_per_group=4)
    manifest.unlink()
    for run in RUNS:
        state = None
        for ranks, steps in ((2, 2), (3, 1)):
            batches = iter(running := loader(folder, run, 0, ranks, state))
            for _ in range(steps):
                next(batches)
            state = running.state_dict()
        record = {"state": state, "batches": two_epochs(folder, run, state)}
        (folder / f"{run}.json").write_text(json.dumps(record) + "\n")


if __name__ == "__main__":
    make(Path(sys.argv[1]).absolute())
