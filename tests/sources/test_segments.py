import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import petaudio
from petaudio.cli.main import main
from tests.sources.support import RATE, assert_audio, converted, write
from tests.support import convert, loaded, plan

pytestmark = pytest.mark.filterwarnings("error::petaudio.PetaudioWarning")
PARTS = [("a.wav", 0.5, 1.25), ("a.wav", 2, 3.5), ("b.flac", 0.25, 2)]


@pytest.fixture
def folder(tmp_path):
    return write(tmp_path / "in", {"a.wav": 4, "b.flac": 2})


def table(folder, start, end, scale=1, parts=PARTS, **more):
    starts, ends = ([part[at] * scale for part in parts] for at in (1, 2))
    pd.DataFrame({"file": [part[0] for part in parts], start: starts, end: ends, **more}).to_csv(
        folder / "t.csv", index=False
    )
    return folder / "t.csv"


@pytest.mark.parametrize(
    ("start", "end", "scale", "unit"),
    [
        ("start", "stop", 1, "seconds"),
        ("Start", "END", 1000, "ms"),
        ("start", "end", RATE, "samples"),
        ("begin_time", "end_time", 1, "seconds"),
        ("onset", "offset", 1, "seconds"),
        ("Onset (ms)", "Offset (ms)", 1000, "ms"),
        ("Begin Time (s)", "End Time (s)", 1, "seconds"),
        ("startSample", "endSample", RATE, "samples"),
        ("Starttime", "Endtime", 1, "seconds"),
        ("t0", "t1", 1, "seconds"),
        ("tmin", "tmax", 1, "seconds"),
        ("segment_start_frame", "segment_end_frame", RATE, "samples"),
    ],
)
def test_bounds_are_found_by_their_names_and_their_unit_is_stated(folder, tmp_path, start, end, scale, unit):
    dataset = converted(source := table(folder, start, end, scale), tmp_path)
    assert_audio(dataset, folder, PARTS)
    for report in (dataset, plan(source), petaudio.inspect_dataset(dataset)):
        assert "a table with commas and a header; audio from 'file'" in str(report)
        assert f"in {unit}" in str(report) and repr(start) in str(report)


@pytest.mark.parametrize(
    ("start", "length", "scale"),
    [("start", "duration", 1), ("offset", "duration", RATE), ("offset_ms", "duration_ms", 1000)],
)
def test_a_start_may_come_with_a_duration(folder, tmp_path, start, length, scale):
    parts = [(name, first, last - first) for name, first, last in PARTS]
    assert_audio(converted(table(folder, start, length, scale, parts), tmp_path), folder, PARTS)


def test_bounds_may_be_times_on_a_clock_and_may_be_open(folder, tmp_path):
    write(folder, {"t.csv": "file,start,end\na.wav,00:00:01.5,0:02\na.wav,0:03,\nb.flac,,\nb.flac,0:01,0:02\n"})
    expected = [("a.wav", 1.5, 2), ("a.wav", 3, None), "b.flac", ("b.flac", 1, None)]
    assert_audio(converted(folder / "t.csv", tmp_path), folder, expected)


def test_a_dataframe_is_cut_on_both_engines(folder, tmp_path, engine, request):
    frame = pd.read_csv(table(folder, "start", "end", RATE))
    if engine == "spark":
        frame = request.getfixturevalue("spark").createDataFrame(frame.values.tolist(), list(frame))
    options = {"audio_root": folder, "engine": engine, "embed_audio": True, "shuffle": False}
    assert_audio(converted(frame, tmp_path, **options), folder, PARTS)


def test_a_unit_that_the_lengths_do_not_tell_is_refused_with_the_option(tmp_path):
    folder = write(tmp_path / "in", {"a.wav": 30})
    source = table(folder, "start", "end", 1000, parts := [("a.wav", 0.5, 1), ("a.wav", 2, 3)])
    with pytest.raises(petaudio.PetaudioError, match=r"segments=\{'start': 'start', 'end': 'end', 'unit': 'ms'\}"):
        converted(source, tmp_path)
    assert_audio(converted(source, tmp_path, segments={"unit": "ms"}), folder, parts)
    assert_audio(converted(source, tmp_path, segments=False), folder, ["a.wav"] * 2)
    assert_audio(convert(table(folder, "start", "end", 1000, parts, duration=[0.5, 1]), tmp_path / "2"), folder, parts)


def test_any_columns_can_be_named_from_the_command_line_and_an_append_keeps_them(folder, tmp_path):
    source, output = table(folder, "a", "b", 1000), tmp_path / "out"
    assert main(["convert", str(source), str(output), "--engine", "local", "--segments", "start=a,end=b,unit=ms"]) == 0
    dataset = convert(table(folder, "a", "b", 1000, added := [("a.wav", 0.25, 0.75)]), output, append=True)
    assert_audio(dataset, folder, [*PARTS, *added])


@pytest.mark.parametrize(
    ("segments", "message"),
    [
        ({"start": "start"}, "two columns"),
        ({"start": "strat", "end": "end"}, "did you mean 'start'"),
        ({"unit": "minutes"}, "seconds"),
        (True, "must be a dict"),
    ],
)
def test_a_wrong_option_is_refused(folder, tmp_path, segments, message):
    with pytest.raises(petaudio.PetaudioError, match=message):
        converted(table(folder, "start", "end"), tmp_path, segments=segments)


def test_a_clip_as_long_as_its_bounds_is_taken_whole(folder, tmp_path):
    parts = [("a.wav", 0.25, 4.25), ("b.flac", 60, 62), ("a.wav", 0.5, 4.3), ("b.flac", 7, 9), ("a.wav", 1, 2)]
    dataset = converted(table(folder, "start", "end", parts=parts), tmp_path)
    assert_audio(dataset, folder, ["a.wav", "b.flac", "a.wav", "b.flac", parts[-1]])
    assert "taken whole" in str(dataset)


@pytest.mark.parametrize(
    ("start", "end", "expected"), [(100.0, 104.0, "a.wav"), (1.0, 2.5, ("a.wav", 1, 2.5)), (100.0, 130.0, "a.wav")]
)
def test_embedded_audio_is_cut_only_by_bounds_that_lie_in_it(folder, tmp_path, start, end, expected):
    audio = {"bytes": (folder / "a.wav").read_bytes(), "path": "a.wav"}
    source = pa.table({"audio": [audio], "segment_start_time": [start], "segment_end_time": [end]})
    options = {}
    if end - start > 5:
        with pytest.raises(petaudio.PetaudioError, match="segments=False"):
            converted(source, tmp_path)
        options = {"segments": False}
    dataset = converted(source, tmp_path, **options)
    assert_audio(dataset, folder, [expected])


def test_bounds_that_are_no_audio_reject_their_row(folder, tmp_path):
    parts = [*PARTS * 2, ("a.wav", 3, 2), ("a.wav", 1, 90), ("a.wav", -1, 2)]
    dataset = converted(table(folder, "start", "end", parts=parts), tmp_path, max_error_rate=None)
    rejects = dataset.rejects()
    assert (len(dataset), rejects["line"].tolist()) == (6, [8, 9, 10]) and "lasts 4.00 s" in rejects["reason"][1]


def test_plain_parquet_with_bounds_is_not_loaded_whole(folder, tmp_path):
    pq.write_table(pa.Table.from_pandas(pd.read_csv(table(folder, "start", "end"))), folder / "t.parquet")
    with pytest.raises(petaudio.PetaudioError, match="only a conversion cuts"):
        loaded(folder / "t.parquet")


def test_two_pairs_must_agree(folder, tmp_path):
    more = {"start_ms": [500, 2000, 250], "end_ms": [1250, 3500, 2000]}
    assert_audio(converted(table(folder, "start", "end", **more), tmp_path), folder, PARTS)
    with pytest.raises(petaudio.PetaudioError, match=r"disagree.*start_ms"):
        converted(table(folder, "start", "end", **more | {"start_ms": [0, 0, 0]}), tmp_path)


def test_edited_bounds_count_and_rows_stored_whole_stay_whole(folder, tmp_path):
    frame = convert(source := table(folder, "start", "end"), tmp_path / "cut").to_pandas()
    frame["start"] += 0.25
    assert_audio(converted(frame, tmp_path), folder, [(name, start + 0.25, end) for name, start, end in PARTS])
    whole = convert(source, tmp_path / "whole", segments=False)
    for again in (whole, whole.to_pandas()):
        assert_audio(converted(again, tmp_path), folder, [name for name, *_ in PARTS])
    assert_audio(converted(whole, tmp_path, segments={"start": "start", "end": "end"}), folder, PARTS)


@pytest.mark.parametrize(("start", "lengths"), [("offset", (4, 2)), ("start_seconds", (4.3, 2.1))])
def test_clips_that_are_cut_already_are_not_cut_again(folder, tmp_path, start, lengths):
    first = 1 if start == "offset" else 30
    parts = [("a.wav", first, lengths[0]), ("b.flac", first, lengths[1])]
    assert_audio(converted(table(folder, start, "duration", parts=parts), tmp_path), folder, ["a.wav", "b.flac"])


def test_a_recording_with_its_own_text_is_cut_by_its_segments_only_if_told(folder, tmp_path):
    regions = [{"start": start, "end": end, "text": "part"} for _, start, end in PARTS[:2]]
    source = write(folder, {"t.json": [{"path": "a.wav", "text": "all", "segments": regions}]}) / "t.json"
    with pytest.raises(petaudio.PetaudioError, match="a text of its own and segments"):
        converted(source, tmp_path)
    assert_audio(converted(source, tmp_path, segments=False), folder, ["a.wav"])
    assert_audio(converted(source, tmp_path, segments={"start": "start", "end": "end"}), folder, PARTS[:2])
    regions = [{"start": start, "end": end} for _, start, end in PARTS[:2]]
    write(folder, {"t.json": [{"audio": "a.wav", "label": regions, "transcription": ["one", "two"]}]})
    assert [row["transcription"] for row in loaded(converted(source, tmp_path))] == ["one", "two"]
