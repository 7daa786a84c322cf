import gzip
import io

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import petaudio
from tests.support import convert, loaded, rows_of, samples_of, wav_bytes, write_lines, write_noise, write_tar

SEGMENTS = [
    ({}, 0, 32000),
    ({"duration": None}, 0, 32000),
    ({"duration": 0, "offset": 0}, 0, 32000),
    ({"offset": 0.5}, 8000, 32000),
    ({"offset": 0.7999999999999981, "duration": 1}, 12800, 28800),
    ({"offset": "0.5", "duration": "0.25"}, 8000, 12000),
    ({"Offset": 0.5, " duration": 0.25}, 8000, 12000),
    ({"offset": 1.5, "duration": 0.9}, 24000, 32000),
    ({"duration": 0.5}, 0, 8000),
    ({"duration": 1.96}, 0, 32000),  # A rounded length, and no segment.
    ({"duration": 1.96, "offset": 0}, 0, 31360),
]


@pytest.mark.parametrize("embed_audio", [False, True])
@pytest.mark.parametrize("name", ["a.wav", "a.flac"])
def test_offset_and_duration_choose_the_samples(tmp_path, name, embed_audio):
    whole = samples_of(write_noise(tmp_path / name, 2))
    source = write_lines(tmp_path / "in.json", [{"audio_filepath": name, **keys} for keys, _, _ in SEGMENTS])
    dataset = convert(source, tmp_path / "out", embed_audio=embed_audio, shuffle=False)
    for row, (_, start, stop) in zip(loaded(dataset), SEGMENTS, strict=True):
        assert np.array_equal(row["samples"], whole[start:stop]) and row["audio_frames"] == stop - start
    assert "7 rows are parts" in str(dataset) and "1 rows declare" in str(dataset)


def test_segments_hold_in_parquet_that_was_never_converted(tmp_path):
    whole = samples_of(write_noise(tmp_path / "a.wav", 2))
    table = pa.table({"audio_filepath": ["a.wav"] * 3, "offset": [0.5, None, None], "duration": [1, 1.96, 1]})
    pq.write_table(table, tmp_path / "plain.parquet")
    for row, span in zip(loaded(tmp_path / "plain.parquet"), np.s_[8000:24000, :, :16000], strict=True):
        assert np.array_equal(row["samples"], whole[span])


@pytest.mark.parametrize(
    ("keys", "reason"),
    [({"offset": 3}, "past the end"), ({"offset": -1}, "negative"), ({"duration": "long"}, "number is needed"),
     ({"offset": 1e308}, "past the end"), ({"audio_filepath": ["a.wav"]}, "not found")],
)  # fmt: skip
def test_a_segment_that_makes_no_sense_is_rejected(tmp_path, keys, reason):
    write_noise(tmp_path / "a.wav", 1)
    good = {"audio_filepath": "a.wav", "offset": 0, "duration": 1}
    dataset = convert(write_lines(tmp_path / "in.json", [good, good | keys]), tmp_path / "out")
    (reject,) = dataset.rejects().itertuples()
    assert len(dataset) == 1 and reject.line == 2 and reason in reject.reason


def test_manifests_come_as_a_list_or_with_commas_and_differ_in_their_keys(tmp_path):
    paths = []
    for key, extra in (("audio_filepath", {"lang": "hy"}), ("audio_filename", {"n": 1}), ("audio_file", {"n": "2"})):
        write_noise(tmp_path / key / "x" / "a.wav", 0.1)
        paths.append(write_lines(tmp_path / key / "m.json", [{key: "x\\a.wav", **extra}]))
    paths[1].write_bytes(gzip.compress(paths[1].read_bytes()))
    for source in (paths, ", ".join(map(str, paths))):
        rows = rows_of(convert(source, tmp_path / "out", overwrite=True))
        assert [row["audio_uri"] for row in rows] == [str(path.parent / "x/a.wav") for path in paths]
        assert [(row["lang"], row["n"]) for row in rows] == [("hy", None), (None, 1), (None, 2)]


def test_skipped_rows_are_set_aside_and_are_no_errors(tmp_path):
    write_noise(tmp_path / "a.wav", 0.1)
    rows = [{"audio_filepath": "gone.wav", "_skipme": flag} for flag in (True, 1, "low SNR") * 3]
    rows += [{"audio_filepath": "a.wav", "_skipme": flag} for flag in (False, 0, "", None)]
    dataset = convert(write_lines(tmp_path / "in.json", rows), tmp_path / "out", on_error="raise")
    assert len(dataset) == 4 and dataset.rejects()["kind"].tolist() == ["skipped"] * 9


def test_a_column_with_one_of_petaudios_names_is_kept_under_another(tmp_path):
    write_noise(tmp_path / "a.wav", 0.1)
    source = write_lines(tmp_path / "in.json", [{"audio_uri": "a.wav", "audio_sample_rate": 1}])
    with pytest.warns(petaudio.PetaudioWarning, match="source_audio_uri"):
        (row,) = loaded(convert(source, tmp_path / "out"))
    assert (row["source_audio_uri"], row["audio_sample_rate"], len(row["samples"])) == ("a.wav", 1, 1600)


@pytest.mark.parametrize(
    "root", [None, "audio__OP_0..1_CL_.tar", "audio_{0..1}.tar", "audio_(0..1).tar", "*.tar", list]
)
def test_a_tarred_manifest_finds_members_and_their_further_segments(tmp_path, root):
    clips = [wav_bytes(1, seed) for seed in range(2)]
    shards = [write_tar(tmp_path / f"audio_{n}.tar", {"_d_a.wav": clip}) for n, clip in enumerate(clips)]
    (tmp_path / "sharded_manifests").mkdir()
    for n in range(2):
        rows = [
            {"audio_filepath": name, "shard_id": n, "offset": at, "duration": 0.5}
            for name, at in (("_d_a.wav", 0), ("_d_a-sub1.wav", 0.5))
        ]
        write_lines(tmp_path / f"sharded_manifests/manifest_{n}.json", rows)
    root = shards if root is list else root and f"{tmp_path}/{root}"
    dataset = convert(f"{tmp_path}/sharded_manifests/manifest__OP_0..1_CL_.json", tmp_path / "out", audio_root=root)
    expected = np.concatenate([samples_of(io.BytesIO(clip)) for clip in clips])
    assert np.array_equal(np.concatenate([row["samples"] for row in loaded(dataset)]), expected)


def test_a_member_that_is_missing_names_its_shard(tmp_path):
    write_tar(tmp_path / "audio_0.tar", {"a.wav": wav_bytes()})
    source = write_lines(tmp_path / "m.json", [{"audio_filepath": "b.wav", "shard_id": 0}])
    with pytest.raises(petaudio.PetaudioError, match=r"line 1: audio file 'b.wav' is not a member of .*audio_0.tar"):
        convert(source, tmp_path / "out")
    with pytest.raises(petaudio.PetaudioError, match="as audio_root"):
        convert([source, tmp_path / "audio_0.tar"], tmp_path / "out")
