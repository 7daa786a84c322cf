"""Converting a dataset whose audio lies in its own tar files: the audio is copied, and no pointer comes along."""

import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import soundfile

import petaudio
from petaudio.dataset.parquet.files import HAS_PAGE_CHECKSUMS
from tests.support import convert, paths, write_noise


@pytest.fixture
def pairs(tmp_path):
    """A dataset of two audio columns whose files are gone, and the samples that they had."""
    files = [write_noise(tmp_path / f"in/{n}.wav", 0.2, seed=n) for n in range(6)]
    samples = [soundfile.read(file, dtype="float32")[0] for file in files]
    rows = pd.DataFrame({"noisy": map(str, files[:3]), "clean": map(str, files[3:]), "text": list("abc")})
    dataset = convert(rows, tmp_path / "first", audio_column=["noisy", "clean"], embed_audio=True, shuffle=False)
    shutil.rmtree(tmp_path / "in")
    return dataset, samples


SOURCES = {
    "dataset": lambda dataset: dataset,
    "path": lambda dataset: dataset.url,
    "files": paths,
    "list": lambda dataset: [dataset],
    "to_pandas": lambda dataset: dataset.to_pandas(),
    "pointers": lambda dataset: pd.read_parquet(dataset.url),
}


def assert_copied(copy, first, samples, tmp_path):
    origins = first.to_pandas(["audio_uri", "audio_recording_id", "clean_audio_recording_id"])
    shutil.rmtree(tmp_path / "first")
    assert copy.to_pandas(list(origins.columns)).equals(origins)
    for number in range(3):
        assert np.array_equal(copy[number]["audio"], samples[number])
        assert np.array_equal(copy[number]["clean_audio"], samples[3 + number])


@pytest.mark.parametrize("source", SOURCES)
def test_a_copy_outlives_the_dataset_that_it_was_made_of(pairs, tmp_path, source):
    first, samples = pairs
    assert_copied(convert(SOURCES[source](first), tmp_path / "copy"), first, samples, tmp_path)


def test_pointers_that_spark_has_read_are_followed(pairs, tmp_path, spark):
    first, samples = pairs
    copy = convert(spark.read.parquet(first.url), tmp_path / "copy", engine="spark")
    assert_copied(copy, first, samples, tmp_path)


def test_metadata_alone_keeps_the_recordings_and_nothing_that_points_to_audio(pairs, tmp_path):
    copy = convert(pairs[0], tmp_path / "copy", audio_column=False)
    names = pq.read_schema(paths(copy)[0]).names
    assert sorted(names) == ["audio_recording_id", "clean", "noisy", "text"]


def test_damaged_stored_audio_is_not_copied(pairs, tmp_path):
    row = pd.read_parquet(pairs[0].url).iloc[1]
    with open(row["audio_tar"], "r+b") as tar:
        tar.seek(row["audio_offset_bytes"] + 5000)
        tar.write(b"damage")
    copy = convert(pairs[0], tmp_path / "copy")
    assert copy.to_pandas()["text"].tolist() == ["a", "c"] and len(copy.rejects()) == 1


@pytest.mark.skipif(not HAS_PAGE_CHECKSUMS, reason="pyarrow 14 has no page checksums")
def test_damaged_text_beside_stored_audio_is_refused(tmp_path):
    text = "the patient should never take this drug, said the doctor in a sentence too long for statistics"
    rows = pd.DataFrame({"path": [str(write_noise(tmp_path / "a.wav", 0.5))], "text": text})
    dataset = convert(rows, tmp_path / "out", embed_audio=True)
    (file,) = (tmp_path / "out").glob("*.parquet")
    file.write_bytes(file.read_bytes().replace(b"never", b"fever"))
    readers = [
        lambda: list(petaudio.make_torch_dataloader(dataset, petaudio.make_transform_spec("asr"))),
        dataset.to_pandas,
        lambda: dataset[0],
        lambda: convert(dataset, tmp_path / "copy"),
    ]
    for read in readers:
        with pytest.raises(petaudio.PetaudioError, match=file.name):
            read()


_PEAK = """
import re, sys, json, pyarrow, petaudio

def peak():
    return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) << 10

def embed(name, **columns):
    path = f"{sys.argv[1]}/{name}"
    table = pyarrow.table({"path": [f"{path}.wav"], **columns})
    dataset = petaudio.convert(table, path, engine="local", progress=False, **json.loads(sys.argv[2]))
    petaudio.convert(dataset, f"{path}-again", engine="local", progress=False)

columns = json.loads(sys.argv[3])
embed("small", **columns)
before = peak()
embed("large", **columns)
print(peak() - before)
"""


@pytest.mark.parametrize(
    ("options", "columns"),
    [
        ('{"embed_audio": true}', "{}"),
        ('{"embed_audio": true}', '{"offset": [0.5], "duration": [0]}'),
        ('{"embed_audio": true, "shuffle": false}', '{"offset": [0.5], "duration": [0]}'),
        ('{"transcode": {"format": "flac"}}', "{}"),
    ],
)
@pytest.mark.slow
def test_embedding_a_clip_takes_at_most_three_times_its_size(tmp_path, options, columns):
    write_noise(tmp_path / "small.wav", 1)
    large = write_noise(tmp_path / "large.wav", 700, 48000)
    command = [sys.executable, "-c", _PEAK, str(tmp_path), options, columns]
    grown = int(subprocess.run(command, check=True, capture_output=True, text=True).stdout)
    assert grown <= 3 * large.stat().st_size, grown / large.stat().st_size
