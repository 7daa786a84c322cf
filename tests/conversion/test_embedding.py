import shutil

import numpy as np
import pyarrow as pa
import pytest

import petaudio
from petaudio.cli.main import main
from petaudio.conversion import shuffle
from tests.support import (
    assert_nsynth_batch,
    convert,
    group_rows,
    loaded,
    paths,
    rows_of,
    samples_of,
    wav_bytes,
    write_lines,
    write_noise,
    write_tar,
)


def test_embedded_audio_needs_its_files_no_more_and_both_engines_shuffle_alike(notes, tmp_path, engine):
    shutil.copytree(notes.parent, tmp_path / "in")
    spec = petaudio.make_transform_spec("nsynth")
    dataset = convert(tmp_path / "in", tmp_path / "out", spec, embed_audio=True, engine=engine)
    rows = rows_of(dataset)
    assert rows == rows_of(convert(tmp_path / "in", tmp_path / "local", spec, embed_audio=True))
    assert sorted(order := [row["note"] for row in rows]) == list(range(40)) != order
    assert rows[0]["audio_encoded"] == (notes.parent / f"audio/{rows[0]['note_str']}.wav").read_bytes()
    assert len(paths(dataset)) == 1 and not list((tmp_path / "out").glob("_petaudio/*/*"))
    shutil.rmtree(tmp_path / "in")
    assert_nsynth_batch(next(iter(petaudio.make_torch_dataloader(dataset, spec, batch_size=2))), notes.parent / "audio")


def test_a_shuffle_of_many_windows_keeps_every_row_and_mixes_sorted_labels(tmp_path, monkeypatch):
    monkeypatch.setattr(shuffle, "WINDOW_BYTES", 1 << 15)
    monkeypatch.setattr(shuffle, "RUN_BYTES", 1 << 6)
    source = write_lines(tmp_path / "in.json", [*({"id": n} for n in range(20000)), "{broken"])
    orders = []
    for seed in (0, 0, 1):
        dataset = convert(source, tmp_path / "out", shuffle=True, seed=seed, rows_per_group=100, overwrite=True)
        orders.append([row["id"] for row in rows_of(dataset)])
    assert sorted(orders[0]) == list(range(20000)) and orders[0] == orders[1] != orders[2]
    assert len(paths(dataset)) > 3 and dataset.rejects()["line"].tolist() == [20001]
    labels = np.reshape(orders[0][:19968], (-1, 64)) // 200
    assert np.mean([len(set(batch)) for batch in labels]) > 0.9 * 100 * (1 - 0.99**64)


def test_a_row_count_meant_for_metadata_does_not_make_huge_groups_of_features(tmp_path, monkeypatch):
    monkeypatch.setattr("petaudio.conversion.rows._MAX_GROUP_BYTES", 1 << 19)
    dataset = convert(pa.table({"mel": [np.zeros(32_000, "float32")] * 40}), tmp_path, rows_per_group=10_000)
    assert group_rows(paths(dataset)) == [4] * 10  # A row has 125 KiB.


def test_a_dataframes_shuffle_does_not_depend_on_its_partitions(spark, tmp_path):
    expected = rows_of(convert(pa.table({"id": range(3000)}), tmp_path / "a", shuffle=True, limit=2000))
    assert rows_of(convert(spark.range(0, 2000, 1, 3), tmp_path / "b", shuffle=True, engine="spark")) == expected
    assert len(convert(spark.range(50), tmp_path / "c", limit=7, engine="spark")) == 7


def test_a_dataset_converts_again_with_its_members_and_segments(tmp_path):
    write_tar(tmp_path / "audio_0.tar", {"a.wav": wav_bytes(1), "b.flac": wav_bytes(1, 1, kind="FLAC")})
    rows = [{"audio_filepath": name, "shard_id": 0, "offset": 0.25, "duration": 0.5} for name in ("a.wav", "b.flac")]
    first = convert(write_lines(tmp_path / "m.json", rows), tmp_path / "1")
    embedded = convert(first, tmp_path / "2", embed_audio=True, shuffle=False)
    for again in (convert(first.url, tmp_path / "3"), embedded, convert(embedded, tmp_path / "4")):
        for row, expected in zip(loaded(again), loaded(first), strict=True):
            assert row["samples"].shape == (8000, 1) and np.array_equal(row["samples"], expected["samples"])


def test_what_cannot_be_embedded_is_explained(tmp_path, monkeypatch):
    with pytest.raises(petaudio.PetaudioError, match="no column is known to name audio"):
        convert(pa.table({"id": [1]}), tmp_path / "a", embed_audio=True)
    monkeypatch.setattr("petaudio.audio.codecs.clip.MAX_EMBEDDED_BYTES", 5000)
    for seconds in (0.1, 1):
        write_noise(tmp_path / f"in/{seconds}.wav", seconds)
    assert "cut it into segments" in convert(tmp_path / "in", tmp_path / "b", embed_audio=True).rejects()["reason"][0]


@pytest.mark.parametrize("old", ["/home/some one/data", "D:\\data"])
def test_a_prefix_from_another_machine_is_rewritten(tmp_path, old):
    expected = samples_of(write_noise(tmp_path / "here/x/a.wav", 0.1))
    name = old + ("/x/a.wav" if "/" in old else "\\x\\a.wav")
    source = write_lines(tmp_path / "m.json", [{"audio_filepath": name}])
    with pytest.raises(petaudio.PetaudioError, match="path_map="):
        convert(source, tmp_path / "out", path_map={old[:-1]: tmp_path / "here"})
    assert (
        main(
            ["convert", str(source), str(tmp_path / "out"), "--path-map", f"{old}={tmp_path}/here", "--engine", "local"]
        )
        == 0
    )
    (tmp_path / "here").rename(tmp_path / "there")
    (row,) = loaded(tmp_path / "out", path_map={tmp_path / "here": tmp_path / "there"})
    assert row["audio_filepath"] == name and np.array_equal(row["samples"], expected)


def test_a_dataset_finds_audio_that_moved_with_it_and_audio_that_stayed(tmp_path):
    files = [write_noise(tmp_path / "old/audio/a.wav", 0.1), write_noise(tmp_path / "shared/b.wav", 0.2)]
    convert(files, tmp_path / "old/out")
    convert(write_tar(tmp_path / "old/s.tar", {"a.wav": wav_bytes()}), tmp_path / "old/tarred")
    (tmp_path / "deeper").mkdir()
    (tmp_path / "old").rename(new := tmp_path / "deeper/new")
    assert [(row["audio_uri"], len(row["samples"])) for row in loaded(new / "out")] == [
        (f"{new}/audio/a.wav", 1600),
        (str(files[1]), 3200),
    ]
    assert len(loaded(new / "tarred")[0]["samples"]) == 800
    (new / "s.tar").rename(tmp_path / "shared/s.tar")
    assert len(loaded(new / "tarred", audio_root=tmp_path / "shared")[0]["samples"]) == 800
