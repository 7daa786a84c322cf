"""The work that transcoding does, and how it is shared among tasks."""

import io

import numpy as np
import pyarrow as pa
import pytest
import soundfile

from petaudio.audio.codecs.decoder import CallbackFile
from petaudio.conversion.engines import LocalEngine
from tests.support import convert, rows_of, samples_of, write_noise, write_tar


@pytest.fixture
def tasks(monkeypatch):
    """The number of tasks in each of the engine's runs."""
    counts, run = [], LocalEngine.run
    monkeypatch.setattr(LocalEngine, "run", lambda engine, tasks: counts.append(len(tasks)) or run(engine, tasks))
    return counts


@pytest.fixture
def clips(tmp_path):
    return pa.table({"path": [str(write_noise(tmp_path / f"{n}.flac", 1, seed=n)) for n in range(12)]})


def test_one_task_puts_rows_by_however_long_their_audio_is(clips, tmp_path, tasks, monkeypatch):
    monkeypatch.setattr("petaudio.sources.tasks._TASK_SECONDS", (2, 100))
    convert(clips, tmp_path / "out", transcode={"sample_rate": 8000})
    assert tasks[0] == 1


@pytest.mark.parametrize(("seconds", "count"), [(5, 3), (0.1, 12)])
def test_tasks_share_long_shuffled_audio_and_keep_its_order(clips, tmp_path, tasks, monkeypatch, seconds, count):
    together = convert(clips, tmp_path / "together", transcode={"sample_rate": 8000})
    monkeypatch.setattr("petaudio.conversion.shuffle._WINDOW_SECONDS", seconds)
    shared = convert(clips, tmp_path / "shared", transcode={"sample_rate": 8000})
    assert tasks == [1, 1, 1, count]
    assert rows_of(shared) == rows_of(together)
    assert [row["path"] for row in rows_of(shared)] != clips["path"].to_pylist()


def test_an_mp3_file_is_decoded_without_calls_into_python_and_as_its_bytes_are(tmp_path, monkeypatch):
    path = write_noise(tmp_path / "a.mp3", 1, 44100)
    shard = write_tar(tmp_path / "a.tar", {"a.mp3": path.read_bytes()})
    (member,) = rows_of(convert(shard, tmp_path / "member", transcode={"sample_rate": 16000}))
    calls, read = [], CallbackFile.readinto
    monkeypatch.setattr(CallbackFile, "readinto", lambda *given: calls.append(given) or read(*given))
    (row,) = rows_of(convert(pa.table({"path": [str(path)]}), tmp_path / "file", transcode={"sample_rate": 16000}))
    assert row["audio_encoded"] == member["audio_encoded"]
    assert not calls


@pytest.mark.parametrize("channels", [1, 2, 3])
@pytest.mark.parametrize("seconds", [1 / 16000, 20])
def test_stored_wav_has_the_bytes_that_libsndfile_writes(tmp_path, channels, seconds):
    path = write_noise(tmp_path / "a.flac", seconds, channels=channels)
    (row,) = rows_of(convert(pa.table({"path": [str(path)]}), tmp_path / "out", transcode={"format": "wav"}))
    expected = io.BytesIO()
    soundfile.write(expected, (samples_of(path) * 32768).astype(np.int16), 16000, format="WAV")
    assert row["audio_encoded"] == expected.getvalue()
