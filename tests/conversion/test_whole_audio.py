"""Each row has all of its audio, or it is a reject."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import petaudio
from tests.audio.support import by_ffmpeg, by_libsndfile, glide
from tests.support import convert, loaded, samples_of, write_lines, write_noise, write_tar

FORMS = [{}, {"embed_audio": True}, {"transcode": {}}, {"windows": {"seconds": 5}}]


@pytest.mark.parametrize("options", FORMS, ids=str)
def test_files_that_are_cut_short_are_rejects_with_their_lines(tmp_path, options):
    rows = [{"audio_filepath": str(write_noise(tmp_path / "good.wav", 1)), "duration": 1}]
    for kind in ("WAV", "MP3", "OGG"):
        (tmp_path / f"a.{kind}").write_bytes(by_libsndfile(glide(3), kind)[:-1001])
        rows.append({"audio_filepath": f"a.{kind}", "duration": 3})
    dataset = convert(write_lines(tmp_path / "m.json", rows), tmp_path / "out", **options)
    rejects = dataset.rejects()
    assert len(dataset) == 1 and rejects["line"].tolist() == [2, 3, 4]
    assert set(rejects["kind"]) == {"undecodable audio"} and rejects["reason"].str.contains("cut short").all()


@pytest.mark.spark_once
def test_a_member_that_is_cut_short_is_a_reject_on_both_engines(tmp_path, engine):
    whole = by_libsndfile(glide(1), "WAV")
    shard = write_tar(tmp_path / "a.tar", {"a.wav": whole[:9000], "b.wav": whole})
    dataset = convert(shard, tmp_path / "out", engine=engine)
    assert dataset.to_pandas()["audio_frames"].tolist() == [16000] and "cut short" in dataset.rejects()["reason"][0]


@pytest.mark.parametrize("options", FORMS, ids=str)
def test_joined_files_and_a_wav_of_no_size_load_whole(tmp_path, options):
    expected = {}
    for kind in ("MP3", "OGG"):
        for seed in range(2):
            (tmp_path / f"{seed}.{kind}").write_bytes(by_libsndfile(glide(3, seed=seed), kind))
        parts = [tmp_path / f"{seed}.{kind}" for seed in range(2)]
        (tmp_path / f"a.{kind}").write_bytes(b"".join(part.read_bytes() for part in parts))
        expected[f"a.{kind}"] = np.concatenate([samples_of(part) for part in parts])
    content = write_noise(tmp_path / "whole.wav", 6).read_bytes()
    (tmp_path / "a.wav").write_bytes(content[:40] + bytes(4) + content[44:])
    expected["a.wav"] = samples_of(tmp_path / "whole.wav")
    dataset = convert(
        pa.table({"path": list(expected)}), tmp_path / "out", audio_root=tmp_path, shuffle=False, **options
    )
    found = np.concatenate([row["samples"] for row in loaded(dataset)])
    np.testing.assert_allclose(found, np.concatenate(list(expected.values())), rtol=0, atol=1 / 32768)


def test_windows_of_an_m4a_with_a_gap_are_the_audio_that_was_converted(tmp_path):
    (path := tmp_path / "a.m4a").write_bytes(by_ffmpeg(glide(40), "ipod", "alac", dropped=range(160_000, 176_000)))
    (whole,) = loaded(convert(path, tmp_path / "whole"))
    windows = loaded(convert(path, tmp_path / "windows", windows={"seconds": 16}))
    assert np.array_equal(np.concatenate([row["samples"] for row in windows]), whole["samples"])


@pytest.mark.parametrize("options", FORMS, ids=str)
@pytest.mark.parametrize("name", ["a.wav", "a.mp3"])
@pytest.mark.parametrize("columns", [("offset", "duration"), ("start_seconds", "duration_seconds")])
def test_a_segment_may_end_only_a_little_after_its_recording(tmp_path, name, options, columns):
    write_noise(tmp_path / name, 10)
    bounds = [(1, 2), (8, 2.4), (9.9, 0.3), (8, 2.9), (9.9, 4)]
    rows = [{"audio_filepath": name, **dict(zip(columns, each, strict=True))} for each in bounds]
    dataset = convert(write_lines(tmp_path / "m.json", rows), tmp_path / "out", **options)
    assert dataset.to_pandas()["audio_frames"].tolist() == [32000, 32000]
    assert dataset.rejects()[["line", "kind"]].values.tolist() == [[line, "malformed"] for line in (3, 4, 5)]


def test_a_length_from_offset_0_may_be_overstated_unless_most_of_it_is_missing(tmp_path):
    write_noise(tmp_path / "a.wav", 10)
    rows = [{"audio_filepath": "a.wav", "offset": 0, "duration": seconds} for seconds in (9, 12, 21)]
    dataset = convert(write_lines(tmp_path / "m.json", rows), tmp_path / "out")
    assert dataset.to_pandas()["audio_frames"].tolist() == [144_000, 160_000]
    assert dataset.rejects()["line"].tolist() == [3]


def test_the_remedy_for_a_segment_past_the_end_works(tmp_path):
    write_noise(tmp_path / "a.wav", 2)
    row = {"audio_filepath": "a.wav", "offset": 1.5, "duration": 9}
    with pytest.raises(petaudio.PetaudioError, match=r"line 1.*ends 8\.50 s after.*leave its length empty"):
        convert(write_lines(tmp_path / "m.json", [row]), tmp_path / "out", on_error="raise")
    dataset = convert(write_lines(tmp_path / "m.json", [row | {"duration": None}]), tmp_path / "out")
    assert dataset.to_pandas()["audio_frames"].tolist() == [8000]


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        ({"audio_filepath": "short.wav"}, "cut short"),
        ({"audio_filepath": "a.wav", "offset": 1.9, "duration": 5.0}, "ends 4.90 s after"),
        ({"audio_filepath": "a.wav", "offset": 3.0, "duration": 1.0}, "past the end"),
    ],
)
def test_parquet_that_was_never_converted_is_held_to_the_same(tmp_path, row, reason):
    (tmp_path / "short.wav").write_bytes(write_noise(tmp_path / "a.wav", 2).read_bytes()[:9000])
    pq.write_table(pa.Table.from_pylist([row]), tmp_path / "plain.parquet")
    with pytest.raises(petaudio.PetaudioError, match=reason):
        loaded(tmp_path / "plain.parquet", on_error="raise")
