"""What a dataset's folder holds, as petaudio and other programs see it."""

import os
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import petaudio
from petaudio.conversion.run import Run
from petaudio.conversion.shuffle import StageWriter
from petaudio.storage.files import Storage
from tests.conversion.test_known_rows import clips
from tests.support import convert, flat, loaded, numbered, samples_of


def size_of(files):
    return sum(path.stat().st_size for path in files if path.is_file())


def seen_by_others(folder):
    """By a reader of the top, and by one that takes every Parquet file at any depth."""
    everywhere = sum(pq.read_metadata(path).num_rows for path in folder.rglob("*.parquet"))
    assert len(pd.read_parquet(folder)) == everywhere
    return everywhere


def test_tar_gets_the_audio_out_and_the_rows_hold_none(tmp_path):
    rows = clips(tmp_path, range(20))
    convert(rows, tmp_path / "out", embed_audio=True, shuffle=False)
    (path,) = tmp_path.glob("out/__audio/*.tar")
    with tarfile.open(path) as archive:
        assert all(name.endswith(".wav") for name in archive.getnames())
        assert [archive.extractfile(each).read() for each in archive] == [Path(p).read_bytes() for p in rows["path"]]
    assert size_of(tmp_path.glob("out/*.parquet")) < path.stat().st_size / 5


def test_other_readers_see_just_the_current_rows_after_rejects_failures_and_appends(tmp_path, monkeypatch):
    rows, output = clips(tmp_path, range(12)), tmp_path / "out"
    rows.loc[[0, *range(7, 12)], "path"] = "gone.wav"
    convert(rows[:5], output, embed_audio=True)
    with pytest.raises(petaudio.PetaudioError, match="nothing was committed"):
        convert(rows[5:], output, append=True)
    assert seen_by_others(output) == 4
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Run, "commit", lambda *_: 1 / 0)
        convert(rows[5:7], output, append=True)
    assert seen_by_others(output) == 4
    assert len(convert(rows[5:7], output, append=True)) == seen_by_others(output) == 6


def test_running_an_append_again_publishes_what_a_dead_run_committed(tmp_path, monkeypatch):
    numbered(tmp_path, 3)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Run, "tidy", lambda *_: 1 / 0)
        convert(pa.table({"id": [3]}), tmp_path, append=True)
    opened = petaudio.open_dataset(tmp_path)
    assert (len(opened.to_pandas()), seen_by_others(tmp_path)) == (4, 3)
    with pytest.warns(petaudio.PetaudioWarning, match="nothing is added"):
        convert(pa.table({"id": [3]}), tmp_path, append=True)
    assert seen_by_others(tmp_path) == 4 and flat(petaudio.make_torch_dataloader(opened)) == [0, 1, 2, 3]


@pytest.mark.parametrize("opened_as", ["folder", "list", "file"])
def test_a_copy_reads_its_own_audio(tmp_path, opened_as):
    rows = clips(tmp_path / "in", range(3))
    expected = [samples_of(path) for path in rows["path"]]
    original = convert(rows, tmp_path / "original", embed_audio=True, shuffle=False)
    other = convert(rows[:1], tmp_path / "other", embed_audio=True)
    copy = shutil.copytree(tmp_path / "original", tmp_path / "copy")
    assert petaudio.open_dataset(copy).fingerprint == original.fingerprint
    shutil.rmtree(tmp_path / "in")
    for tar in tmp_path.glob("original/__audio/*"):
        tar.write_bytes(bytes(tar.stat().st_size))
    given = {"folder": copy, "list": [copy, other], "file": next(copy.glob("*.parquet"))}[opened_as]
    dataset = petaudio.open_dataset(given)
    assert np.array_equal([row["samples"] for row in loaded(dataset)][:3], expected)
    assert all(clip.startswith(b"RIFF") for clip in dataset.to_pandas()["audio_encoded"])


def test_the_same_rows_have_one_fingerprint_in_any_folder_and_other_audio_has_another(tmp_path):
    rows = clips(tmp_path, range(300))
    one, two = (convert(rows, tmp_path / name, embed_audio=True) for name in ("a", "a far longer name" * 5))
    shutil.copy(rows["path"][1], rows["path"][0])
    assert one.fingerprint == two.fingerprint != convert(rows, tmp_path / "b", embed_audio=True).fingerprint


def test_shuffling_whole_clips_writes_their_audio_once_and_keeps_the_rejects_in_order(tmp_path, monkeypatch):
    rows, staged, finish = clips(tmp_path, range(200)), [], StageWriter.finish
    rows.loc[[3, 70, 150], "path"] = "gone.wav"
    monkeypatch.setattr(StageWriter, "finish", lambda self: (staged.append(sum(self.staged.sizes)), finish(self)))
    dataset = convert(rows, tmp_path / "out", embed_audio=True)
    assert 0 < sum(staged) < size_of(tmp_path.glob("out/__audio/*")) / 8
    stored = pd.read_parquet(tmp_path / "out")
    assert not stored["uid"].is_monotonic_increasing and stored["audio_offset_bytes"].is_monotonic_increasing
    assert dataset.rejects()["row"].tolist() == [3, 70, 150]


def test_a_commit_syncs_its_files_then_its_index_and_only_then_removes_the_old(tmp_path, monkeypatch):
    rows, output, events = clips(tmp_path, range(4)), tmp_path / "out", []
    convert(rows[:2], output, embed_audio=True)
    old, fsync, delete = set(map(str, output.rglob("*.*"))), os.fsync, Storage.delete
    monkeypatch.setattr(os, "fsync", lambda file: (events.append(os.fstat(file).st_ino), fsync(file)))
    monkeypatch.setattr(Storage, "delete", lambda self, url: (events.append(url), delete(self, url)))
    convert(rows[2:], output, embed_audio=True, overwrite=True)
    (index,) = output.glob("_petaudio/index-*")
    new = [*output.glob("*.parquet"), *output.glob("__audio/*"), output / "__audio"]
    first_removal = min(events.index(path) for path in old)
    assert max(events.index(path.stat().st_ino) for path in new) < events.index(index.stat().st_ino)
    assert events.index(index.stat().st_ino) < events.index(index.parent.stat().st_ino) < first_removal
