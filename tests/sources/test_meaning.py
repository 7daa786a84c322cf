"""The options `text_column`, `channel_column` and `path_pattern`, and fields inside objects."""

import numpy as np
import pandas as pd
import pytest
import soundfile

import petaudio
from petaudio.cli.main import main
from tests.sources.support import assert_audio, column, converted, texts, write
from tests.support import convert, loaded, plan

pytestmark = pytest.mark.filterwarnings("error::petaudio.PetaudioWarning")
ONE, TWO = "two foxes slept here", "a moth circled there"
CLIPS = {"a.wav": 2, "b.wav": 2}


@pytest.fixture
def folder(tmp_path):
    return write(tmp_path / "in", CLIPS | {"call.wav": (2, 2)})


def table(folder, **columns):
    pd.DataFrame(columns).to_csv(folder / "t.csv", index=False)
    return folder / "t.csv"


def test_a_named_column_is_the_text_of_every_recipe_and_no_value_is_lost(folder, tmp_path):
    source = table(folder, path=list(CLIPS), text=["x", "y"], normalized_text=["x", "y"], said=[ONE, TWO])
    dataset = converted(source, tmp_path, text_column="said")
    assert texts(dataset) == column(dataset, "said") == [ONE, TWO] and column(dataset, "source_text") == ["x", "y"]
    assert "text from 'said'" in str(dataset) and "text from 'said'" in str(plan(source, text_column="said"))
    spec = petaudio.make_transform_spec("tacotron", keep=["text"])
    assert sorted(next(iter(petaudio.make_torch_dataloader(dataset, spec, batch_size=2)))["text"]) == [TWO, ONE]


def test_with_no_text_a_batch_has_none(folder, tmp_path):
    dataset = converted(table(folder, path=list(CLIPS), sentence=[ONE, TWO]), tmp_path, text_column=False)
    batch = next(iter(petaudio.make_torch_dataloader(dataset, petaudio.make_transform_spec("asr"))))
    assert "text" not in batch and column(dataset, "source_sentence") == [ONE, TWO]
    again = convert(dataset, tmp_path / "again")
    assert "text" not in next(iter(petaudio.make_torch_dataloader(again, petaudio.make_transform_spec("asr"))))


@pytest.mark.parametrize(
    ("row", "name"),
    [({"said": ONE}, "said"), ({"Transcript": "two"}, "Transcript"), ({"meta": {"said": ONE}}, "meta.said")],
)
def test_a_recipe_never_passes_over_text_under_another_name(folder, tmp_path, row, name):
    source = write(folder, {"t.json": [{"path": "a.wav"} | row]}) / "t.json"
    dataset = converted(source, tmp_path)
    with pytest.raises(petaudio.PetaudioError, match=f"text_column='{name}'"):
        texts(dataset)
    spec = petaudio.make_transform_spec("asr", removed_fields=["text"])
    assert list(next(iter(petaudio.make_torch_dataloader(dataset, spec)))) == ["audio", "audio_lengths"]
    assert texts(converted(source, tmp_path, text_column=name)) in ([ONE], ["two"])


def test_digits_that_are_named_as_the_text_stay_as_written(folder, tmp_path):
    source = write(folder, {"t.csv": "a.wav,7.50\nb.wav,8"}) / "t.csv"
    with pytest.raises(petaudio.PetaudioError, match="text_column='column_2'"):
        texts(converted(source, tmp_path))
    assert texts(converted(source, tmp_path, text_column="column_2")) == ["7.50", "8"]


def test_a_named_text_is_not_that_of_each_window(folder, tmp_path):
    dataset = converted(table(folder, path=["a.wav"], said=[ONE]), tmp_path, text_column="said", windows={"seconds": 1})
    assert "text" not in dataset.schema.names and column(dataset, "recording_text") == [ONE, ONE]


def test_an_update_cannot_leave_the_copy_of_a_text_behind(folder, tmp_path):
    dataset = converted(table(folder, path=list(CLIPS), said=[ONE, TWO]), tmp_path, text_column="said")
    change = pd.DataFrame({"path": ["a.wav"], "said": ["new"]})
    with pytest.raises(petaudio.PetaudioError, match="the column 'text' too"):
        dataset.update(change, on="path", engine="local")
    assert texts(dataset.update(change.assign(text="new"), on="path", engine="local")) == ["new", TWO]


@pytest.mark.spark_once
def test_every_option_can_name_a_field_on_both_engines(folder, tmp_path, engine):
    parts = [("call.wav", 0.5, 1.25, 1), ("call.wav", 1, 2, 0)]
    rows = [
        {"clip": {"file": name, "at": [start, end], "side": side}, "meta": {"said": text}, "other": "a.wav"}
        for (name, start, end, side), text in zip(parts, (ONE, TWO), strict=True)
    ]
    dataset = converted(
        write(folder, {"t.json": rows}) / "t.json",
        tmp_path,
        engine=engine,
        shuffle=False,
        audio_column="clip.file",
        text_column="meta.said",
        channel_column="clip.side",
        segments={"start": "clip.at.0", "end": "clip.at.1", "unit": "seconds"},
        path_pattern="{kind}.wav",
    )
    assert_audio(dataset, folder, parts)
    assert texts(dataset) == [ONE, TWO] and column(dataset, "kind") == ["call", "call"]


def test_a_dataframe_takes_the_options_on_spark(folder, tmp_path, spark):
    frame = spark.createDataFrame([("call.wav", ("B", ONE))], "path string, meta struct<side: string, said: string>")
    options = {"text_column": "meta.said", "channel_column": "meta.side", "path_pattern": "{kind}.wav"}
    dataset = converted(frame, tmp_path, engine="spark", audio_root=folder, **options)
    assert_audio(dataset, folder, [("call.wav", 0, None, 1)])
    assert texts(dataset) == [ONE] and column(dataset, "kind") == ["call"]


@pytest.mark.parametrize("again", [False, True])
def test_an_append_keeps_the_options_of_the_command_line(folder, tmp_path, again):
    output = tmp_path / "out"
    source = table(folder, path=["call.wav"], said=[ONE], leg=[2])
    flags = ["--text-column", "said", "--channel-column", "leg", "--path-pattern", "{kind}.wav", "--engine", "local"]
    assert main(["convert", str(source), str(output), *flags]) == 0
    if again:
        convert(output, output, overwrite=True)
    dataset = convert(table(folder, path=["call.wav"], said=[TWO], leg=[1]), output, append=True)
    assert_audio(dataset, folder, [("call.wav", 0, None, 1), ("call.wav", 0, None, 0)])
    assert texts(dataset) == [ONE, TWO] and column(dataset, "kind") == ["call", "call"]


@pytest.mark.parametrize("values", [[1, 0], [2, 1], ["B", "A"], ["right", "Left"], ["ch1", "ch0"]])
def test_a_rows_channel_is_what_a_recipe_hears(folder, tmp_path, values):
    dataset = converted(table(folder, path=["call.wav"] * 2, leg=values), tmp_path, channel_column="leg", shuffle=False)
    samples, _ = soundfile.read(folder / "call.wav", dtype="float32")
    batch = next(iter(petaudio.make_torch_dataloader(dataset, petaudio.make_transform_spec("asr"), batch_size=2)))
    np.testing.assert_array_equal(batch["audio"], samples.T[::-1])
    assert len(set(column(dataset, "audio_recording_id"))) == 1


def test_a_channel_outlasts_transcoding_windows_and_converting_again(folder, tmp_path):
    source = table(folder, path=["call.wav"], leg=["B"])
    options = {"transcode": {"channels": "mean", "format": "flac"}, "windows": {"seconds": 1}, "shuffle": False}
    dataset = convert(source, tmp_path / "first", channel_column="leg", **options)
    halves = [("call.wav", 0, 1, 1), ("call.wav", 1, 2, 1)]
    assert_audio(dataset, folder, halves)
    assert_audio(converted(dataset, tmp_path, shuffle=False), folder, halves)
    with pytest.raises(petaudio.PetaudioError, match="only channel 1 was stored"):
        converted(dataset.to_pandas().assign(leg="A"), tmp_path, channel_column="leg")


def test_a_channel_that_is_not_there_rejects_its_row(folder, tmp_path):
    source = table(folder, path=["call.wav"] * 3 + ["a.wav"], leg=["0", "7", "rear", "1"])
    dataset = converted(source, tmp_path, channel_column="leg", max_error_rate=None, shuffle=False)
    assert_audio(dataset, folder, [("call.wav", 0, None, 0), "a.wav"])
    assert dataset.rejects()["line"].tolist() == [3, 4] and "names no channel" in dataset.rejects()["reason"][1]


def test_a_channel_is_never_mixed_because_the_sample_had_only_mono_files(folder, tmp_path):
    source = table(folder, path=["a.wav", "call.wav", *["a.wav"] * 300], leg=["B"] * 302)
    with pytest.raises(petaudio.PetaudioError, match="embed_audio=True"):
        converted(source, tmp_path, channel_column="leg")
    dataset = converted(source, tmp_path, channel_column="leg", embed_audio=True, limit=2)
    assert [row["samples"].shape[1] for row in loaded(dataset)] == [1, 1]


def test_a_pattern_makes_columns_of_paths_in_place_of_a_label(tmp_path):
    folder = write(tmp_path / "in", {"anna/v1/7_sad.wav": 0.1, "bert/v2/8_glad.wav": 0.1, "bert/odd.wav": 0.1})
    dataset = converted(folder, tmp_path, path_pattern="{speaker}/*/{take}_{label}.wav", max_error_rate=None)
    names = ["speaker", "take", "label"]
    assert dataset.to_pandas(names).values.tolist() == [["anna", "7", "sad"], ["bert", "8", "glad"]]
    assert "odd.wav' does not match" in dataset.rejects()["reason"][0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"text_column": "siad"}, "did you mean 'said'"),
        ({"text_column": True}, "name of a column, or False"),
        ({"channel_column": "meta.side"}, "not a column"),
        ({"path_pattern": "*.wav"}, "names columns in braces"),
        ({"path_pattern": "{x}/{x}.wav"}, "twice"),
        ({"path_pattern": "{said}.wav"}, "a column already"),
        ({"path_pattern": "{x}.mp3"}, "no sampled path, such as 'a.wav'"),
    ],
)
def test_a_wrong_option_is_refused(folder, tmp_path, options, message):
    with pytest.raises(petaudio.PetaudioError, match=message):
        converted(table(folder, path=["a.wav"], said=[ONE]), tmp_path, **options)


def test_rows_that_were_converted_with_the_options_can_be_appended(folder, tmp_path):
    options = {"text_column": "said", "channel_column": "leg", "path_pattern": "{kind}.wav"}
    convert(table(folder, path=["call.wav"], said=[ONE], leg=["B"]), tmp_path / "out", **options)
    more = convert(table(folder, path=["call.wav"], said=[TWO], leg=["A"]), tmp_path / "more", **options)
    more = more.update(pd.DataFrame({"leg": ["A"], "text": ["corrected"]}), on="leg", engine="local")
    dataset = convert(more, tmp_path / "out", append=True)
    assert_audio(dataset, folder, [("call.wav", 0, None, 1), ("call.wav", 0, None, 0)])
    assert texts(dataset) == [ONE, "corrected"] and "source_text" not in dataset.schema.names
