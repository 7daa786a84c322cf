import json
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import petaudio
from petaudio.cli.main import main
from tests.support import convert, loaded, numbered, paths, upload, wav_bytes, write_lines, write_noise, write_tar


@pytest.fixture
def verify(capsys):
    def run(*arguments):
        status = main(["verify", *map(str, arguments), "--json"])
        report = json.loads(capsys.readouterr().out)
        assert status == bool(report["problems"])
        return report

    return run


@pytest.fixture
def clips(tmp_path):
    names = [write_noise(tmp_path / f"in/{n}.{'flac' if n == 4 else 'wav'}", 0.5, seed=n).name for n in range(6)]
    return convert(
        write_lines(tmp_path / "in/m.json", [*({"audio_filepath": n} for n in names), "{"]), tmp_path / "out"
    )


def flip(path, at=40):
    content = bytearray(path.read_bytes())
    content[at] ^= 1
    path.write_bytes(content)


def test_sound_datasets_have_no_problems(clips, tmp_path, verify, s3):
    report = verify(clips.url, "--audio")
    assert [report[key] for key in ("rows", "files", "checksums", "clips", "problems")] == [6, 2, 2, 6, []]
    shard = write_tar(tmp_path / "s.tar", {"a.wav": wav_bytes(), "b.flac": wav_bytes(kind="FLAC")})
    cuts = write_lines(tmp_path / "in/c.json", [{"audio_filepath": "4.flac", "offset": 0.1, "duration": 0.2}] * 2)
    for source, embed in ((shard, False), (cuts, False), (cuts, True)):
        report = verify(convert(source, tmp_path / "other", embed_audio=embed, overwrite=True).url, "--audio")
        assert (report["clips"], report["problems"]) == (2, [])
    remote = verify(upload(tmp_path / "out", *s3), *(f"storage_options.{key}={value}" for key, value in s3[1].items()))
    assert (remote["checksums"], remote["problems"]) == (2, [])
    assert not verify(convert(pa.table({"id": pa.array([], pa.int64())}), tmp_path / "empty").url)["problems"]


def test_every_spoilt_file_is_listed_with_its_remedy(clips, tmp_path, verify, capsys):
    stored = convert(tmp_path / "in/m.json", tmp_path / "stored", embed_audio=True)
    (part,), (rejects,), (tar,) = (
        list(tmp_path.glob(f"stored/{at}")) for at in ("*.parquet", "__rejects/*", "__audio/*")
    )
    shutil.copy(part, stray := tmp_path / "stored/copy.parquet")
    flip(part)
    rejects.write_bytes(rejects.read_bytes()[:-1])
    tar.unlink()
    found = {Path(each["file"]): each["message"] for each in verify(stored.url, "--audio")["problems"]}
    expected = {part: "checksum", rejects: "bytes where the index says", tar: "is missing", stray: "file_urls"}
    assert found.keys() == expected.keys() and all(words in found[path] for path, words in expected.items())
    assert main(["verify", stored.url]) == 1
    printed = capsys.readouterr().out
    assert f"{tar}: it is missing; restore it" in printed and "4 problem(s)" in printed


def test_an_index_that_miscounts_a_file_is_found(tmp_path, verify):
    numbered(tmp_path, 9)
    (index := tmp_path / "_petaudio/index-000001.json").write_text(index.read_text().replace("[5,4]", "[5,3]"))
    assert "row groups are not those" in verify(tmp_path)["problems"][0]["message"]


def test_audio_that_was_deleted_or_changed_is_listed_by_row(clips, tmp_path, verify):
    (tmp_path / "in/1.wav").unlink()
    write_noise(tmp_path / "in/2.wav", 2)
    write_noise(tmp_path / "in/3.wav", 1, 8000)
    (flac := tmp_path / "in/4.flac").write_bytes(flac.read_bytes()[:5000])
    assert not verify(clips.url)["problems"]
    problems = verify(clips.url, "--audio")["problems"]
    assert [(each["file"], each["row"]) for each in problems] == [(paths(clips)[0], row) for row in (1, 2, 3, 4)]
    for each, words in zip(
        problems, ("1.wav not found", "2.wav was replaced", "3.wav was replaced", "4.flac"), strict=True
    ):
        assert words in each["message"]


def test_audio_that_has_moved_is_found_as_a_loader_finds_it(clips, tmp_path, verify):
    moved = (tmp_path / "in").rename(tmp_path / "moved")
    assert verify(clips.url, "--audio")["problem_count"] == 6
    for options in (("--audio-root", moved), ("--path-map", f"{tmp_path}/in={moved}")):
        assert not verify(clips.url, "--audio", *options)["problems"]


def test_plain_parquet_is_read_to_its_end(tmp_path, verify):
    pq.write_table(pa.table({"text": [f"row {n}" for n in range(999)]}), path := tmp_path / "a.parquet")
    assert not verify(tmp_path)["problems"]
    path.write_bytes(path.read_bytes()[:500] + bytes(500) + path.read_bytes()[1000:])
    assert "cannot be read as Parquet" in verify(tmp_path)["problems"][0]["message"]
    assert main(["verify", str(tmp_path), "--audio"]) == 2


@pytest.mark.parametrize("content", [None, b"", b"RIFF and no more", wav_bytes(0.2)], ids=lambda each: str(each)[:8])
def test_a_loader_names_audio_that_was_deleted_or_spoilt(clips, tmp_path, content):
    (path := tmp_path / "in/2.wav").unlink()
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(petaudio.PetaudioError, match=r"(?s)\.parquet row 2.*2\.wav"):
        loaded(clips)
    with pytest.warns(petaudio.PetaudioWarning):
        assert len(loaded(clips, on_error="skip")) == 5


@pytest.mark.skipif(pa.__version__.startswith("14."), reason="pyarrow 14 has no page checksums")
def test_a_loader_never_delivers_a_spoilt_value(tmp_path):
    (path,) = map(Path, paths(dataset := convert(pa.table({"id": [0, 0x1122334455667788, 1 << 62]}), tmp_path)))
    flip(path, path.read_bytes().index(b"\x55\x44"))
    with pytest.raises(petaudio.PetaudioError, match=f"{path.name} cannot be read"):
        list(petaudio.make_torch_dataloader(dataset))
