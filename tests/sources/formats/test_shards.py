import io
import tarfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import petaudio
from petaudio.clips import tars
from petaudio.sources.records import scan
from tests.support import convert, loaded, paths, rows_of, samples_of, wav_bytes, write_tar

CLIP = wav_bytes()


def shard(path, numbers, mode="w"):
    members = {}
    for n in numbers:
        members |= {f"d/{n}.json": {"n": n, "text": [f"é {n}"]}, f"d/{n}.flac": wav_bytes(seed=n, kind="FLAC")}
    return write_tar(path, members, mode)


@pytest.mark.parametrize("modes", [("w", "w"), ("w:gz", "w:bz2"), ("w", "w:xz")])
def test_plain_shards_are_indexed_in_place_and_compressed_ones_embedded(tmp_path, modes):
    for n, mode in enumerate(modes):
        shard(tmp_path / f"s-0{n}.tar", range(3 * n, 3 * n + 3), mode)
    dataset = convert(f"{tmp_path}/s-{{00..01}}.tar", tmp_path / "out")
    assert ("audio_encoded" in dataset.schema.names) == (modes != ("w", "w"))
    rows = loaded(dataset)
    assert [(row["record_key"], row["text"], row["audio"]) for row in rows] == [
        (f"d/{n}", [f"é {n}"], f"d/{n}.flac") for n in range(6)
    ]
    for n, row in enumerate(rows):
        assert np.array_equal(row["samples"], samples_of(io.BytesIO(wav_bytes(seed=n, kind="FLAC"))))


def test_a_task_takes_a_run_of_whole_shards_and_a_large_shard_is_shared(tmp_path, monkeypatch):
    for n in range(5):
        write_tar(tmp_path / f"in/{n}.tar", {f"{700 * n + row}.cls": str(700 * n + row) for row in range(700)})
    for step, rows in ((4096, [1400, 1400, 700]), (256, [1100, 1100, 1100, 200])):
        monkeypatch.setattr(scan, "_SHARD_CHECKPOINT_ROWS", step)
        dataset = convert(tmp_path / "in", tmp_path / str(step), rows_per_group=100)
        assert [row["label"] for row in rows_of(dataset)] == list(range(3500))
        assert [len(petaudio.open_dataset(path)) for path in paths(dataset)] == rows


def test_members_of_every_kind_become_columns(tmp_path):
    members = {
        "v1.2_a.wav": CLIP, "v1.2_a.txt": "\ufeffone\r\n".encode("utf-16-le"), "._v1.2_a.wav": b"junk",
        "v1.2_b.txt": "two", "v1.2_b.wav": CLIP, "v1.2_b.pkl": b"\x80 never loaded",
        "v1.2_b.json": {"text": "other", "offset": 9, "duration": 1},
    }  # fmt: skip
    rows = rows_of(convert(write_tar(tmp_path / "s.tar", members), tmp_path / "out"))
    assert [(row["text"], row["text_"], row["pkl"], row["audio_frames"]) for row in rows] == [
        ("one", None, None, 800),
        ("two", "other", b"\x80 never loaded", 800),
    ]


def test_a_sample_with_two_clips_needs_a_choice(tmp_path):
    path = write_tar(tmp_path / "s.tar", {"a.noisy.wav": CLIP, "a.clean.wav": wav_bytes(0.1)})
    with pytest.raises(petaudio.PetaudioError, match="noisy, clean all name audio"):
        convert(path, tmp_path / "out")
    (row,) = loaded(convert(path, tmp_path / "out", audio_column="clean"))
    assert row["noisy"] == "a.noisy.wav" and len(row["samples"]) == 1600


def test_bad_samples_are_rejected_by_key(tmp_path):
    members = {"a.wav": CLIP, "b.txt": "no audio", "c.wav": b"<html>", "d.wav": CLIP, "d.json": "{oops", "e.wav": CLIP}
    dataset = convert(write_tar(tmp_path / "s.tar", members), tmp_path / "out")
    assert len(dataset) == 2
    assert dataset.rejects()[["key", "kind"]].values.tolist() == [
        ["b", "missing audio"],
        ["c", "undecodable audio"],
        ["d", "malformed"],
    ]


@pytest.mark.parametrize("damage", ["cut in a member", "cut between members", "header overwritten"])
def test_a_damaged_shard_is_never_taken_for_a_whole_one(tmp_path, damage):
    path = write_tar(tmp_path / "s.tar", {f"{n}.wav": CLIP for n in range(4)})
    content, third = path.read_bytes(), 2 * (512 + 2048)
    cut = {"cut in a member": content[: third + 900], "cut between members": content[:third]}
    path.write_bytes(cut.get(damage, content[:third] + b"x" * 512 + content[third + 512 :]))
    with pytest.raises(petaudio.PetaudioError, match=r"s\.tar: the shard cannot be read past.*max_error_rate=None"):
        convert(path, tmp_path / "out")
    dataset = convert(path, tmp_path / "out", max_error_rate=None)
    assert len(dataset) == 2 and "rows after that are lost" in dataset.rejects()["reason"].iloc[-1]


def test_a_compressed_shard_that_is_cut_short_is_named(tmp_path):
    path = shard(tmp_path / "s.tgz", range(20), "w:gz")
    path.write_bytes(path.read_bytes()[:20000])
    with pytest.raises(petaudio.PetaudioError, match=r"s\.tgz is damaged or cut short"):
        convert(path, tmp_path / "out")


@given(
    st.lists(
        st.dictionaries(st.text("abé/", max_size=150).map("x{}x".format), st.binary(max_size=700), min_size=1),
        min_size=1,
        max_size=3,
    )
)
def test_members_are_found_where_they_are_also_in_joined_archives(tmp_path, archives):
    content = b"".join(write_tar(tmp_path / "s.tar", members).read_bytes() for members in archives)
    found = [
        (m.name, content[m.offset_bytes : m.offset_bytes + m.size_bytes]) for m in tars.members(io.BytesIO(content))
    ]
    assert found == [pair for members in archives for pair in members.items()]


def test_a_link_is_rejected_with_the_remedy(tmp_path):
    path = write_tar(tmp_path / "s.tar", {"a.wav": CLIP})
    with tarfile.open(path, "a") as archive:
        link = tarfile.TarInfo("b.wav")
        link.type, link.linkname = tarfile.LNKTYPE, "a.wav"
        archive.addfile(link)
    assert "--hard-dereference" in convert(path, tmp_path / "out").rejects()["reason"][0]
