"""Converting rows that a conversion has written: edited, joined to new ones, or several datasets at once."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import petaudio
from tests.support import convert, loaded, rows_of, samples_of, write_lines, write_noise, write_tar


@pytest.fixture
def audio(tmp_path):
    return {name: samples_of(write_noise(tmp_path / f"{name}.wav", 3, seed=n)) for n, name in enumerate("abc")}


def assert_samples(dataset, expected):
    for row, wanted in zip(loaded(dataset), expected, strict=True):
        assert np.array_equal(row["samples"], wanted)


def first_version(tmp_path, **options):
    rows = [{"audio_filepath": name, "offset": 0.5, "duration": 2.0} for name in ("a.wav", "./b.wav")]
    return convert(write_lines(tmp_path / "m.json", rows), tmp_path / "v1", shuffle=False, **options)


@pytest.mark.parametrize("options", [{}, {"audio_column": "audio_filepath"}], ids=str)
def test_an_edited_path_offset_or_duration_is_followed(tmp_path, audio, options):
    frame = pd.read_parquet(first_version(tmp_path).url)
    assert_samples(convert(frame, tmp_path / "same", **options), [audio[name][8000:40000] for name in "ab"])
    frame.loc[0, "audio_filepath"] = str(tmp_path / "c.wav")
    frame.loc[1, ["offset", "duration"]] = 1.5, 0.75
    assert_samples(convert(frame, tmp_path / "v2", **options), [audio["c"][8000:40000], audio["b"][24000:36000]])
    frame.to_parquet(tmp_path / "edited.parquet")
    assert_samples(
        convert(tmp_path / "edited.parquet", tmp_path / "v3"), [audio["c"][8000:40000], audio["b"][24000:36000]]
    )


@pytest.mark.filterwarnings("error:.*look like the bounds")
@pytest.mark.parametrize(
    ("extra", "options"),
    [
        ({"offset": 0.5, "duration": 2.0}, {}),
        ({"duration": 3.0}, {"windows": {"seconds": 1}}),
        ({}, {"windows": {"seconds": 1}}),
    ],
    ids=["segments", "windows beside a duration", "windows"],
)
def test_stored_columns_are_not_taken_for_bounds(tmp_path, audio, extra, options):
    rows = [{"audio_filepath": f"{name}.wav"} | extra for name in "ab"]
    first = convert(write_lines(tmp_path / "m.json", rows), tmp_path / "v1", shuffle=False, **options)
    expected = [row["samples"] for row in loaded(first)]
    for name, source in {"frame": pd.read_parquet(first.url), "dataset": first}.items():
        assert_samples(convert(source, tmp_path / name, shuffle=False), expected)


def test_an_edit_that_leads_nowhere_is_rejected_with_both_names(tmp_path, audio):
    frame = pd.read_parquet(first_version(tmp_path).url)
    frame.loc[0, "audio_filepath"] = "/elsewhere/a.wav"
    (reason,) = convert(frame, tmp_path / "v2").rejects()["reason"]
    assert "audio_filepath disagrees with audio_uri=" in reason and "audio_column='audio_uri'" in reason
    assert_samples(
        convert(frame, tmp_path / "v3", audio_column="audio_uri"), [audio[name][8000:40000] for name in "ab"]
    )


def test_embedded_rows_follow_a_new_path(tmp_path, audio):
    frame = pd.read_parquet(first_version(tmp_path, embed_audio=True).url)
    frame.loc[0, "audio_filepath"] = str(tmp_path / "c.wav")
    assert_samples(convert(frame, tmp_path / "v2"), [audio[name][8000:40000] for name in "cb"])


@pytest.mark.parametrize("options", [{}, {"embed_audio": True, "shuffle": False}], ids=str)
def test_rows_of_shards_survive_a_trip_through_pandas(tmp_path, audio, options):
    shard = write_tar(tmp_path / "s.tar", {f"{name}.wav": (tmp_path / f"{name}.wav").read_bytes() for name in "ab"})
    frame = convert(shard, tmp_path / "v1", **options).to_pandas()
    assert_samples(convert(frame[::-1], tmp_path / "v2"), [audio["b"], audio["a"]])


def test_new_rows_joined_to_old_ones_are_probed(tmp_path, audio, engine, request):
    old, new = first_version(tmp_path), pd.DataFrame({"audio_filepath": [str(tmp_path / "c.wav")]})
    if engine == "spark":
        more = request.getfixturevalue("spark").createDataFrame(new.values.tolist(), "audio_filepath string")
        joined = old.to_spark().unionByName(more, allowMissingColumns=True)
    else:
        joined = pd.concat([pd.read_parquet(old.url), new])
    dataset = convert(joined, tmp_path / "v2", engine=engine)
    assert_samples(dataset, [audio["a"][8000:40000], audio["b"][8000:40000], audio["c"]])


def test_a_list_of_datasets_gives_each_row_its_own_audio(tmp_path, audio):
    shard = write_tar(tmp_path / "s.tar", {"c.wav": (tmp_path / "c.wav").read_bytes()})
    whole = convert([tmp_path / "a.wav", tmp_path / "b.wav"], tmp_path / "whole")
    view = whole.split({"x": 0.5, "y": 0.5})["x"]
    datasets = [first_version(tmp_path), convert(shard, tmp_path / "tarred"), whole]
    datasets += [convert(tmp_path / "c.wav", tmp_path / "embedded", embed_audio=True)]
    expected = [audio["a"][8000:40000], audio["b"][8000:40000], *map(audio.get, "cabc")]
    for number, given in enumerate((datasets, [each.url for each in datasets], [*datasets, view])):
        wanted = expected + [row["samples"] for row in loaded(view)] * (given[-1] is view)
        for joined in (given, petaudio.open_dataset(given), convert(given, tmp_path / f"joined-{number}")):
            assert_samples(joined, wanted)


@pytest.mark.parametrize("options", [{}, {"embed_audio": True, "shuffle": False}], ids=str)
def test_binary_files_contents_are_the_audio_and_are_stored_once(spark, tmp_path, audio, options):
    frame = spark.read.format("binaryFile").load(f"{tmp_path}/*.wav").orderBy("path")
    dataset = convert(frame, tmp_path / "out", engine="spark", **options)
    for name in "abc":
        (tmp_path / f"{name}.wav").unlink()
    assert_samples(dataset, audio.values())
    assert [(row["content"], row["audio_uri"][-5:]) for row in rows_of(dataset)] == [(None, f"{n}.wav") for n in "abc"]


def test_an_empty_table_is_named_as_such_and_replaces_nothing(tmp_path, audio):
    empty = pa.table({"path": pa.array([], pa.string())})
    with pytest.raises(petaudio.PetaudioError, match="the table has no rows"):
        convert(empty, tmp_path / "out", petaudio.make_transform_spec([petaudio.steps.LoadAudio()]))
    with pytest.warns(petaudio.PetaudioWarning, match="is empty"):
        convert(empty, tmp_path / "out")
    with pytest.raises(petaudio.PetaudioError, match=r"no rows, so the 2 in .* are left"):
        convert(empty, url := first_version(tmp_path).url, overwrite=True)
    assert len(loaded(url)) == 2
