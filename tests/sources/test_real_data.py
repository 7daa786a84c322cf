"""Every set in ../shared/data, as it is, against the plainest reading of it."""

import io
import json
import tarfile

import av
import numpy as np
import pytest
import soundfile

from petaudio import PetaudioError
from tests.support import convert, loaded, rows_of, samples_of


def ffmpeg(path):
    with av.open(str(path)) as container:
        planar = av.AudioResampler(format="fltp")
        frames = [each.to_ndarray() for frame in container.decode(audio=0) for each in planar.resample(frame)]
    return np.concatenate(frames, axis=1).T


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def cells(path, separator):
    return [line.split(separator) for line in path.read_text().splitlines()]


def members(*shards):
    found = {}
    for shard in shards:
        with tarfile.open(shard) as archive:
            found |= {member.name: archive.extractfile(member).read() for member in archive}
    return found


def an4(data):
    source = data / "nemo/an4/an4_train.json"
    return source, "text", [(row["text"], samples_of(source.parent / row["audio_filepath"])) for row in lines(source)]


def tarred_an4(data):
    source = data / "nemo/tarred_an4/tarred_audio_manifest.json"
    held = members(*source.parent.glob("*.tar"))
    return source, "text", [(row["text"], samples_of(io.BytesIO(held[row["audio_filepath"]]))) for row in lines(source)]


def ljspeech(data):
    source = data / "ljspeech/metadata.csv"
    return source, "text", [(row[1], samples_of(data / f"ljspeech/wavs/{row[0]}.wav")) for row in cells(source, "|")]


def tacotron(data):
    source = data / "ljspeech/ljs_audio_text_train_filelist_with_audio.txt"
    return source, "text", [(row[1], samples_of(data / "ljspeech/wavs" / row[0][6:])) for row in cells(source, "|")]


def common_voice(data):
    source = data / "commonvoice/validated.tsv"
    return source, "sentence", [(row[3], ffmpeg(source.parent / "clips" / row[1])) for row in cells(source, "\t")[1:]]


def webdataset(data):
    held = members(source := data / "webdataset/wenet_shards_000000000.tar")
    rows = lines(data / "webdataset/wenet_data.list")
    return source, "text", [(row["txt"], samples_of(io.BytesIO(held[row["wav"]]))) for row in rows]


def fsdd(data):
    return data / "fsdd", "path", [(str(path), samples_of(path)) for path in sorted(data.glob("fsdd/*.wav"))]


def nsynth(data):
    names = json.loads((data / "nsynth/examples.json").read_text())
    return data / "nsynth", "note_str", [(name, samples_of(data / f"nsynth/audio/{name}.wav")) for name in names]


@pytest.mark.parametrize("case", [an4, tarred_an4, ljspeech, tacotron, common_voice, webdataset, fsdd, nsynth])
@pytest.mark.spark_once
def test_every_row_arrives_with_its_text_and_its_samples(data, tmp_path, engine, case):
    source, column, expected = case(data)
    rows = loaded(convert(source, tmp_path, engine=engine))
    assert [row[column] for row in rows] == [text for text, _ in expected]
    for row, (_, samples) in zip(rows, expected, strict=True):
        assert row["samples"].shape == samples.shape == (row["audio_frames"], row["audio_channels"])
        np.testing.assert_allclose(row["samples"], samples, rtol=0, atol=1e-5 if case is common_voice else 0)


@pytest.mark.parametrize("embed_audio", [False, True])
@pytest.mark.spark_once
def test_every_audio_format_gives_the_samples_of_another_decoder(data, tmp_path, engine, embed_audio):
    files = sorted(path for path in data.glob("formats/*/*") if "early-eof" not in path.name)
    dataset = convert(data / "formats", tmp_path, engine=engine, embed_audio=embed_audio)
    (reason,) = dataset.rejects()["reason"]
    assert "early-eof.wav cannot be decoded (it is cut short" in reason
    rows = loaded(dataset)
    assert sorted(row["path"] for row in rows) == sorted(map(str, files))
    for row in rows:
        # FFmpeg reads no big-endian WAV, gives all Opus at 48 kHz, and drops the first block of this Vorbis stream.
        by_libsndfile = any(mark in row["path"] for mark in ("-be", ".opus", "test.ogg", "no_audio"))
        expected = samples_of(row["path"]) if by_libsndfile else ffmpeg(row["path"])
        assert row["samples"].shape == expected.shape and row["audio_frames"] == len(expected), row["path"]
        np.testing.assert_allclose(row["samples"], expected, rtol=0, atol=1e-5, err_msg=row["path"])


def test_lengths_are_those_decoded_and_the_summary_counts_wrong_ones(data, tmp_path):
    assert "30 rows declare a duration" in str(convert(data / "nemo/an4/an4_train.json", tmp_path / "a"))
    assert "declare" not in str(convert(data / "nemo/tarred_an4", tmp_path / "b"))
    rows = rows_of(convert(data / "commonvoice", tmp_path / "c"))
    assert all(240 <= soundfile.info(row["audio_uri"]).frames - row["audio_frames"] <= 778 for row in rows)


def without_audio(data):
    for path in [*sorted(data.glob("nemo/manifests/*")), data / "webdataset/wenet_data.list"]:
        yield path, lines(path)
    header, *rows = cells(path := data / "commonvoice/old_columns.tsv", "\t")
    yield (
        path,
        [
            {name: int(cell) if cell.isdigit() else cell or None for name, cell in zip(header, row, strict=True)}
            for row in rows
        ],
    )
    for name, columns in (
        ("metadata_excerpt.csv", "id text normalized_text"),
        ("ljs_audio_text_val_filelist.txt", "path text"),
    ):
        yield (
            data / "ljspeech" / name,
            [dict(zip(columns.split(), row, strict=True)) for row in cells(data / "ljspeech" / name, "|")],
        )


def test_manifests_without_their_audio_fail_with_the_paths_tried(data, tmp_path):
    for path, _ in without_audio(data):
        with pytest.raises(
            PetaudioError, match=rf"(?s)audio_column=False.*{path.name} line \d+: audio file .* not found \(tried /"
        ):
            convert(path, tmp_path)


@pytest.mark.spark_once
def test_manifests_convert_without_their_audio(data, tmp_path, engine):
    for path, expected in without_audio(data):
        assert rows_of(convert(path, tmp_path / path.name, audio_column=False, engine=engine)) == expected


def test_a_list_finds_its_audio_in_a_shard_given_as_audio_root(data, tmp_path):
    shard, _, expected = webdataset(data)
    rows = loaded(convert(data / "webdataset/wenet_data.list", tmp_path, audio_root=shard))
    for row, (text, samples) in zip(rows, expected, strict=True):
        assert row["txt"] == text and np.array_equal(row["samples"], samples)
