"""What commit 2ea4670 delivers, and how outputs_1.json was made: `python -m tests.released.outputs_1 FILE`.

The cases that draw random numbers have that commit's rows, and the draws of version 0.2.

Rows, order, shapes, dtypes, texts and whole numbers are pinned exactly. A row of floats is pinned by its norm and by
its products with two fixed chirps, which any other random draw, offset or padding changes.
"""

import functools
import io
import json
import shutil
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import soundfile
import torch

import petaudio
from petaudio import make_transform_spec as spec
from petaudio import steps
from tests.support import convert, write_tar

# Seconds, rate, channels, format and subtype.
CLIPS = [
    (0.7, 16000, 1, "wav", "PCM_16"),
    (1.1, 16000, 1, "flac", "PCM_16"),
    (0.3, 44100, 2, "wav", "PCM_16"),
    (0.0, 16000, 1, "wav", "PCM_16"),
    (2.6, 16000, 2, "flac", "PCM_24"),
    (0.9, 22050, 1, "wav", "FLOAT"),
    (0.5, 48000, 1, "flac", "PCM_16"),
    (0.02, 8000, 1, "wav", "PCM_24"),
    (2.9, 16000, 1, "wav", "PCM_16"),
    (0.6, 16000, 1, "aiff", "PCM_16"),
    (1.4, 22050, 3, "flac", "PCM_16"),
]
ROWS = len(CLIPS)
LETTERS = " abcdefghijklmnopqrstuvwxyz"
AUGMENTOR = {kind: {"prob": 0.6} for kind in ("shift", "speed", "gain", "white_noise")}


def encoded(row):
    seconds, rate, channels, kind, subtype = CLIPS[row]
    count = round(seconds * rate) * channels
    noise = (np.arange(count, dtype=np.uint64) + np.uint64(977 * row + 1)) ** np.uint64(3) % np.uint64(20011)
    samples = (noise.astype(np.int16) - 10005).reshape(-1, channels)
    soundfile.write(file := io.BytesIO(), samples / 32768, rate, subtype, format=kind)
    return file.getvalue()


def columns():
    return {
        "id": list(range(ROWS)),
        "text": [("The cab, " * (1 + row * 5 % 4))[: 30 - row % 3] for row in range(ROWS)],
        "captions": [[f"caption {row}.{each}" for each in range(row % 4)] for row in range(ROWS)],
        "label": ["cat", "dog", "owl"] * 3 + ["dog"] * 2,
        "pitch": [30 + 7 * row for row in range(ROWS)],
        "velocity": [127.0 - 9 * row for row in range(ROWS)],
        "note_str": [f"{row}.{clip[3]}" for row, clip in enumerate(CLIPS)],
    }


def write_datasets(folder):
    """The same rows as files, embedded, in a tar file, as segments, and as Parquet that nothing has probed."""
    table, names = pa.table(columns()), columns()["note_str"]
    for row, name in enumerate(names):
        (folder / name).write_bytes(encoded(row))
    write_tar(folder / "shard.tar", {name: encoded(row) for row, name in enumerate(names)})
    files = table.append_column("audio_filepath", pa.array([str(folder / name) for name in names]))
    seconds = np.array([clip[0] for clip in CLIPS])
    segments = files.append_column("offset", pa.array(0.3 * seconds)).append_column("duration", pa.array(0.6 * seconds))
    options = {"rows_per_group": 3}
    convert(files, folder / "files", audio_column="audio_filepath", **options)
    convert(segments, folder / "segments", audio_column="audio_filepath", **options)
    # The order of stored audio goes with its format, so this is the dataset that commit 75dc959 made of the same rows.
    shutil.copytree(Path(__file__).with_name("fixtures_1_outputs") / "embedded", folder / "embedded")
    convert(table, folder / "tar", audio_root=folder / "shard.tar", **options)
    pq.write_table(segments.drop(["note_str"]), folder / "plain")
    return folder


class Flip(steps.Step):
    reads = ("audio",)

    def apply(self, row, random):
        return {"audio": -row["audio"] if random.random() < 0.5 else row["audio"], "drawn": random.integers(99)}


def doubled(frame):
    frame = frame.loc[frame.index.repeat(frame["id"] % 3)]
    return frame.assign(ramp=[np.arange(3 + row, dtype=np.float32) for row in frame["id"]])[["id", "ramp", "text"]]


def own(*chain, **options):
    return spec(list(chain), keep=["id"], **options)


LOAD, KEEP = steps.LoadAudio(), steps.LoadAudio(channels="keep")
CLASSES = {"labels": ["cat", "dog", "owl"], "keep": ["id"]}
RECIPES = {
    "nsynth": functools.partial(spec, "nsynth", seconds=0.3, held_seconds=0.2, n_fft=256, hop_length=128),
    "asr": functools.partial(spec, "asr", keep=["id"]),
    "asr augmented": functools.partial(spec, "asr", labels=LETTERS, augmentor=AUGMENTOR, normalize=True, pad_id=-1),
    "tacotron": functools.partial(spec, "tacotron", stft=True, frames_per_step=3, mel_pad_value=-4, keep=["id"]),
    "clap": functools.partial(spec, "clap", sample_rate=16000, samples=3000, text_column="captions"),
    "classification": functools.partial(spec, "classification", seconds=0.25, augmentor=AUGMENTOR, **CLASSES),
    "log-mel": functools.partial(spec, "classification", features="log_mel", spec_augment={}, floor=1e-3, **CLASSES),
    "mfcc": functools.partial(spec, "classification", features="mfcc", normalize=True, seconds=0.5, **CLASSES),
}
CHAINS = {
    "channels": lambda: own(KEEP, steps.Resample(8000), steps.CropOrPad(5000, random=True, lengths="n")),
    "channels' features": lambda: own(KEEP, steps.LogMel(n_fft=400, n_mels=9, floor=1e-3), steps.RandomShift()),
    "one channel": lambda: own(steps.LoadAudio(channels=0, max_seconds=0.8), steps.Normalize(method="peak")),
    "odd fft": lambda: own(LOAD, steps.MelSpectrogram(n_fft=254, n_mels=7, center=False), steps.Pad("mel")),
    "random crop": lambda: own(LOAD, steps.RandomCrop(4000, probability=0.7), steps.Pad("audio", lengths="n")),
    "own step": lambda: spec(["asr", Flip(), steps.RandomGain()]),
    "functions": lambda: own(
        steps.Filter(lambda row, random: random.random() < 0.8, random=True),
        LOAD,
        steps.Map(lambda row: {"back": row["audio"][::-2], "size": len(row["audio"])}),
        steps.Spectrogram(field="back", n_fft=64, phase=None),
        steps.Pad("spectrogram", lengths="frames", longest_first=True),
    ),
    "texts": lambda: own(
        steps.PickText(["text", "captions"], choose="random"),
        steps.MapText(str.upper),
        steps.Tokenize(tokenizer=str.encode, max_tokens=20),
        steps.Pad("tokens", lengths="n", multiple=8),
    ),
    "all captions": lambda: spec("clap", sample_rate=16000, samples=99, text_column="captions", all_captions=True),
    "func": lambda: petaudio.TransformSpec(doubled),
}
TRAINING = {name: functools.partial(make, training=True) for name, make in RECIPES.items()}
LAYOUTS = {
    "buckets": {"max_batch_seconds": 3, "batch_size": None},
    "drop_last": {"drop_last": True, "batch_size": 5},
    "fixed steps": {"steps_per_epoch": 5},
    "collate_fn": {"collate_fn": lambda rows: {name: [row[name] for row in rows] for name in rows[0]}},
    "device features": {"device_features": True},
}


def load(folder, data, make, **options):
    if data == "mix":
        dataset = petaudio.mix([folder / "files", folder / "segments", folder / "tar"], [3, 2, 1])
    else:
        dataset = folder / data
    defaults = {"batch_size": 4, "shuffle": True, "seed": 3, "even_batches": True}
    return petaudio.make_torch_dataloader(dataset, make(), **defaults | options)


def resumed(folder, data, make, **options):
    """One step on two ranks, and then each of three ranks' batches through the end of the next epoch."""
    first = load(folder, data, make, cur_shard=0, shard_count=2, num_epochs=2, **options)
    batches = [next(iter(first))]
    for rank in range(3):
        loader = load(folder, data, make, cur_shard=rank, shard_count=3, num_epochs=2, **options)
        loader.load_state_dict(first.state_dict())
        batches += loader
    return batches


def from_converter(folder, data, make):
    converter = petaudio.make_spark_converter(str(folder / data))
    return converter.make_torch_dataloader(4, num_epochs=2, transform_spec=make(), seed=3)


def cases():
    """By name, functions of the folder that give batches."""
    found = {}

    def add(name, run, data, make, **options):
        found[f"{name}, {data}"] = functools.partial(run, data=data, make=make, **options)

    for name, make in (RECIPES | CHAINS).items():
        add(name, load, "files", make)
    for name, make in TRAINING.items():
        add(f"{name} in training", load, "files", make, num_epochs=2)
    for data in ("segments", "embedded", "tar", "plain", "mix"):
        for name in ("asr", "clap", "tacotron"):
            add(f"{name} in training", load, data, TRAINING[name])
        add("channels", load, data, CHAINS["channels"])
    for layout, options in LAYOUTS.items():
        for name in ("tacotron", "clap", "log-mel"):
            add(f"{name} with {layout}", load, "files", TRAINING[name], **options)
    for data in ("files", "mix"):
        add("resumed", resumed, data, TRAINING["asr augmented"], batch_size=2)
        add("resumed in buckets", resumed, data, TRAINING["clap"], **LAYOUTS["buckets"])
    for name, make in (("tacotron", TRAINING), ("clap", TRAINING), ("asr augmented", TRAINING), ("func", CHAINS)):
        add(f"{name} from the converter", from_converter, "files", make[name])
    return found


def summary(batches):
    """For each batch: what must be equal, and for each field of floats the figures of its rows."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", petaudio.PetaudioWarning)
        return [_summary(batch) for batch in batches()]


def _summary(batch):
    exact, figures = [], {}
    for name, column in batch.items():
        if not torch.is_tensor(column[0]):
            exact.append([name, list(column)])
            continue
        rows = [row.numpy() for row in column]
        shape = list(column.shape) if torch.is_tensor(column) else [list(row.shape) for row in rows]
        exact.append([name, str(rows[0].dtype), shape])
        if rows[0].dtype.kind != "f":
            exact[-1].append([row.tolist() for row in rows])
            continue
        if name.endswith("phase"):  # It means nothing where there is no sound, and pi is -pi.
            rows = batch[name.replace("phase", "spectrogram")].numpy() * np.cos(np.array(rows) + 1)
        figures[name] = [_figures(row.reshape(-1).astype(float)) for row in rows]
    return {"exact": exact, "figures": figures}


def _figures(values):
    places = np.arange(len(values), dtype=float)
    sums = [np.sqrt(values @ values), *(values @ np.cos(rate * places**2) for rate in (0.37, 0.011))]
    return [float(f"{each:.6g}") for each in sums]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        made = write_datasets(Path(scratch))
        lines = (
            f"{json.dumps(name)}:{json.dumps(summary(functools.partial(run, made)), separators=(',', ':'))}"
            for name, run in cases().items()
        )
        Path(sys.argv[1]).write_text("{\n" + ",\n".join(lines) + "\n}\n")
