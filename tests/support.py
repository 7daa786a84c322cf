"""Small datasets, and independent ways to read them."""

import io
import json
import tarfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import soundfile

import petaudio
from benchmarks.workloads import worst_errors
from petaudio.dataset.columns import is_bookkeeping
from petaudio.storage.files import Storage

REPOSITORY = Path(__file__).resolve().parent.parent


def convert(source, output, *arguments, **options):
    """On the local engine unless told otherwise, whether or not another test has started Spark."""
    return petaudio.convert(source, output, *arguments, **{"engine": "local", "progress": False} | options)


def plan(source, *arguments, **options):
    return petaudio.plan_row_groups(source, *arguments, **{"engine": "local"} | options)


def numbered(folder, rows, rows_per_group=5, **columns):
    return convert(pa.table({"id": np.arange(rows), **columns}), folder, rows_per_group=rows_per_group)


def ids(batches):
    return [batch["id"].tolist() for batch in batches]


def flat(batches):
    return [row for batch in ids(batches) for row in batch]


def paths(dataset):
    return [url.removeprefix("file://") for url in dataset.file_urls]


def file_rows(dataset):
    """The rows as plain Parquet has them."""
    return [row for path in paths(dataset) for row in pq.ParquetFile(path).read().to_pylist()]


def rows_of(dataset):
    """The rows with `audio_encoded` in place of each pointer, and without petaudio's bookkeeping."""
    rows = file_rows(dataset)
    for row in rows:
        for prefix in [name.removesuffix("audio_tar") for name in row if name.endswith("audio_tar")]:
            with open(row[f"{prefix}audio_tar"], "rb") as file:
                file.seek(row.pop(f"{prefix}audio_offset_bytes"))
                row[f"{prefix}audio_encoded"] = file.read(row.pop(f"{prefix}audio_size_bytes"))
    return [{name: value for name, value in row.items() if not is_bookkeeping(name)} for row in rows]


def staged_parts(folder):
    """The names that the files of rows which no commit has published yet will have."""
    return {folder / f"{path.stem}.parquet" for path in folder.glob("__staged/*.rows")}


def group_rows(files):
    footers = [pq.read_metadata(path) for path in files]
    return [footer.row_group(group).num_rows for footer in footers for group in range(footer.num_row_groups)]


def write_lines(path, rows):
    path.write_text("".join((row if isinstance(row, str) else json.dumps(row)) + "\n" for row in rows))
    return path


def write_noise(path, seconds, sample_rate=16000, channels=1, subtype=None, seed=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    samples = np.random.default_rng(seed).uniform(-0.5, 0.5, (round(seconds * sample_rate), channels))
    soundfile.write(path, samples, sample_rate, subtype)
    return path


def write_tones(path, frequencies, sample_rate=22050):
    """A recording with each tone for longer than the one before, and two seconds of faint noise around each."""
    path.parent.mkdir(parents=True, exist_ok=True)
    parts = [np.zeros(2 * sample_rate)]
    for number, frequency in enumerate(frequencies):
        times = np.arange((1 + number) * sample_rate) / sample_rate
        parts += [0.3 * np.sin(2 * np.pi * frequency * times), parts[0]]
    samples = np.concatenate(parts)
    soundfile.write(path, samples + np.random.default_rng(0).normal(0, 1e-4, len(samples)), sample_rate)


def assert_as_librosa(magnitude, phase, audio, **stft):
    import librosa  # Not at the top, as `make gpu` runs without it.

    spectrum = librosa.stft(audio, **({"n_fft": 1024, "hop_length": 256} | stft))
    assert tuple(magnitude.shape) == tuple(phase.shape) == spectrum.shape
    magnitude_error, phase_error = worst_errors(
        np.asarray(magnitude), np.asarray(phase), abs(spectrum), np.angle(spectrum)
    )
    assert magnitude_error <= 1e-5
    assert phase_error <= 1e-3


def assert_nsynth_batch(batch, audio_folder):
    import librosa

    for row, name in enumerate(batch["note_str"]):
        audio, _ = librosa.load(audio_folder / f"{name.removesuffix('.wav')}.wav", sr=16000)
        assert_as_librosa(batch["spectrogram"][row], batch["phase"][row], librosa.util.fix_length(audio, size=64000))
        note = petaudio.synthesize_note(int(batch["pitch"][row]), int(batch["velocity"][row]))
        assert_as_librosa(batch["synth_spectrogram"][row], batch["synth_phase"][row], note)


def loaded(dataset, channels="keep", **options):
    """Each row as a dict, with its samples as [frames, channels] in `samples`."""
    spec = petaudio.make_transform_spec([petaudio.steps.LoadAudio(field="samples", channels=channels)])
    return [
        {name: np.asarray(values[row]).T if name == "samples" else values[row] for name, values in batch.items()}
        for batch in petaudio.make_torch_dataloader(dataset, spec, batch_size=16, **options)
        for row in range(len(batch["samples"]))
    ]


def samples_of(file):
    return soundfile.read(file, dtype="float32", always_2d=True)[0]


def wav_bytes(seconds=0.05, seed=0, sample_rate=16000, kind="WAV"):
    file = io.BytesIO()
    noise = np.random.default_rng(seed).uniform(-0.5, 0.5, round(seconds * sample_rate))
    soundfile.write(file, noise, sample_rate, format=kind)
    return file.getvalue()


def write_tar(path, members, mode="w"):
    """`members` are bytes, text, or a dict for JSON, by name."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, mode) as archive:
        for name, value in members.items():
            text = json.dumps(value) if isinstance(value, dict) else value
            content = text.encode() if isinstance(text, str) else text
            info = tarfile.TarInfo(name)
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return path


def upload(folder, url, options):
    for path in filter(Path.is_file, folder.rglob("*")):
        Storage(options).write(f"{url}/{path.relative_to(folder)}", path.read_bytes())
    return url
