"""Windows that are cut at pauses."""

import itertools
import tracemalloc

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import soundfile

import petaudio
from petaudio.cli.main import main
from petaudio.clips import recordings
from tests.support import convert, samples_of

RATE = 8000
SILENCE = {"seconds": 6, "cut": "silence"}
FORMS = [{}, {"embed_audio": True, "shuffle": False}]
# Two phrases that fit a window together, one after a long pause, and three that need two windows.
WORDS = [(1, 2.5), (3, 5), (8, 9), (12, 14), (14.3, 16.5), (17.1, 20)]
PIECES = [(0.8, 5.2), (7.8, 9.2), (11.8, 16.7), (16.9, 20.2)]


def write_speech(path, words=WORDS, seconds=22, gain=1.0, rate=RATE):
    """A recording of faint noise, with loud noise for its words."""
    levels = np.full(round(seconds * rate), 0.002)
    for start, end in words:
        levels[round(start * rate) : round(end * rate)] = 0.15
    soundfile.write(path, gain * levels * np.random.default_rng(0).standard_normal(len(levels)), rate, "PCM_24")
    return str(path)


def table(*paths, **columns):
    return pd.DataFrame({"path": paths, **columns})


def spans(dataset):
    rows = dataset.to_pandas()
    starts = rows["window_start_seconds"]
    return sorted(zip(starts, starts + rows["audio_frames"] / rows["audio_rate_hz"], strict=True))


def assert_spans(dataset, wanted):
    np.testing.assert_allclose(spans(dataset), wanted, atol=0.05)


def loud_parts(samples, rate):
    """A detector that gives its answer as Silero VAD does."""
    is_loud = np.abs(samples[: len(samples) // 80 * 80]).reshape(-1, 80).max(axis=1) > 0.05
    edges = np.flatnonzero(np.diff(is_loud, prepend=False, append=False)).reshape(-1, 2) * 80 / rate
    return [{"start": start, "end": end} for start, end in edges]


@pytest.mark.parametrize("form", FORMS, ids=str)
@pytest.mark.spark_once
def test_pieces_end_in_pauses_and_hold_the_recordings_own_samples(tmp_path, form, engine):
    path = write_speech(tmp_path / "a.wav")
    dataset = convert(table(path, text=["all of it"]), tmp_path / "out", windows=SILENCE, engine=engine, **form)
    assert_spans(dataset, PIECES)
    for number, (start, end) in enumerate(spans(dataset)):
        row = dataset[number]
        np.testing.assert_array_equal(row["audio"], samples_of(path)[round(start * RATE) : round(end * RATE), 0])
        assert row["recording_text"] == "all of it" and "text" not in row


@pytest.mark.parametrize(("name", "gain", "rate"), [("a.wav", 0.01, 8000), ("a.flac", 1, 44100)])
def test_the_cuts_follow_the_recordings_level_at_any_rate(tmp_path, name, gain, rate):
    path = write_speech(tmp_path / name, gain=gain, rate=rate)
    assert_spans(convert(table(path), tmp_path / "out", windows=SILENCE), PIECES)


@pytest.mark.parametrize(
    ("options", "wanted"),
    [
        ({"seconds": 30, "min_silence_seconds": 4}, [(0.8, 20.2)]),
        ({"min_silence_seconds": 0.4}, [(0.8, 2.7), (2.8, 5.2), *PIECES[1:]]),
        ({"min_seconds": 2}, [PIECES[0], *PIECES[2:]]),
        ({"seconds": 30, "silence_db": -70}, [(0, 22)]),
    ],
    ids=str,
)
def test_the_options_say_what_a_pause_is(tmp_path, options, wanted):
    path = write_speech(tmp_path / "a.wav")
    assert_spans(convert(table(path), tmp_path / "out", windows=SILENCE | options), wanted)


def test_speech_with_no_pause_is_cut_at_its_quietest_and_none_is_lost(tmp_path):
    path = write_speech(tmp_path / "a.wav", [(1, 4), (4.12, 9), (9.12, 13)], seconds=14)
    found = convert(table(path), tmp_path / "out", windows=SILENCE)
    assert_spans(found, [(0.8, 4.06), (4.06, 9.06), (9.06, 13.2)])
    assert all(before[1] == pytest.approx(after[0]) for before, after in itertools.pairwise(spans(found)))


def test_real_sentences_are_kept_whole(tmp_path, data):
    clips = [samples_of(path)[:, 0] for path in sorted((data / "ljspeech" / "wavs").iterdir())]
    pause = np.zeros(11025, np.float32)
    soundfile.write(tmp_path / "a.wav", np.concatenate([each for clip in clips for each in (clip, pause)]), 22050)
    found = spans(convert(table(str(tmp_path / "a.wav")), tmp_path / "out", windows=SILENCE | {"seconds": 15}))
    assert max(end - start for start, end in found) <= 15
    ends = np.cumsum([len(clip) + len(pause) for clip in clips]) / 22050
    for start, end in zip([0, *ends], ends - 0.5, strict=False):
        assert any(first <= start + 0.01 and end - 0.01 <= last for first, last in found)


def test_a_recording_with_no_speech_is_a_reject_and_no_error(tmp_path):
    noise = np.random.default_rng(0).standard_normal(5 * RATE)
    rumble = np.cumsum(noise) / 1000
    silent = {"zeros": 0 * noise, "hiss": noise / 10, "rumble": rumble, "padded": [*0 * noise, *noise / 1000], "no": []}
    for name, samples in silent.items():
        soundfile.write(tmp_path / f"{name}.wav", samples, RATE)
    paths = [write_speech(tmp_path / "a.wav"), *(str(tmp_path / f"{name}.wav") for name in silent)]
    dataset = convert(table(*paths), tmp_path / "out", windows=SILENCE, on_error="raise")
    assert_spans(dataset, PIECES)
    rejects = dataset.rejects()
    assert rejects["row"].tolist() == [1, 2, 3, 4, 5] and rejects["reason"].str.contains("no speech").all()


@pytest.mark.parametrize("cut", ["silence", loud_parts])
def test_a_long_recording_is_decoded_once_in_bounded_memory(tmp_path, monkeypatch, cut):
    monkeypatch.setattr("petaudio.clips.pauses._STEP_SECONDS", 7)
    monkeypatch.setattr("petaudio.sources.preparation.SPEECH_SECONDS", 10)
    monkeypatch.setattr("petaudio.conversion.planning.survey.SPEECH_SECONDS", 10)
    words = [(start + 1, start + 4) for start in range(0, 1000, 5)]
    path = write_speech(tmp_path / "a.flac", words, seconds=1000)
    decoded = []
    add = recordings._Row.add
    monkeypatch.setattr(recordings._Row, "add", lambda row, block: decoded.append(len(block)) or add(row, block))
    convert(table(write_speech(tmp_path / "warm.flac")), tmp_path / "warm", windows=SILENCE)
    tracemalloc.start()
    try:
        dataset = convert(table(path), tmp_path / "out", windows={"seconds": 6, "cut": cut})
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert_spans(dataset, np.array(words) + ([-0.2, 0.2] if cut == "silence" else 0))
    assert sum(decoded) < 1.2 * 1000 * RATE and peak_bytes < 0.7 * 1000 * RATE * 4


@pytest.mark.parametrize("form", FORMS, ids=str)
def test_converted_segments_and_windows_are_cut_at_times_of_the_recording(tmp_path, form):
    rows = table(write_speech(tmp_path / "a.wav"), start=[7.0], end=[21.5])
    segment = convert(rows, tmp_path / "segment", **form)
    assert_spans(convert(segment, tmp_path / "a", windows=SILENCE), PIECES[1:])
    fixed = convert(rows[["path"]], tmp_path / "fixed", windows={"seconds": 11}, **form)
    assert_spans(convert(fixed, tmp_path / "b", windows=SILENCE | {"seconds": 11}), [*PIECES[:2], (11.8, 20.2)])


def test_pieces_are_not_cut_twice_and_an_append_cuts_as_before(tmp_path):
    first = table(write_speech(tmp_path / "a.wav"))
    dataset = convert(first, tmp_path / "out", windows=SILENCE)
    again = convert(dataset.to_pandas().assign(text="its own"), tmp_path / "again", windows=SILENCE)
    assert spans(again) == spans(dataset) and again[0]["text"] == "its own"
    both = pd.concat([first, table(write_speech(tmp_path / "b.wav", [(21, 21.5)]))])
    assert_spans(convert(both, tmp_path / "out", append=True), [*PIECES, (20.8, 21.7)])


def test_a_functions_pieces_are_taken_as_they_are_unless_they_are_too_long(tmp_path, engine):
    rows = table(write_speech(tmp_path / "a.wav"))
    windows = {"seconds": 6, "cut": lambda samples, rate: [(12, 20), (1, 2.5), (2, 2.75), (3, 5)]}
    found = spans(convert(rows, tmp_path / "out", windows=windows, engine=engine))
    assert found[:2] == [(1, 2.75), (3, 5)] and (found[2][0], found[3][1]) == (12, 20)
    assert 16.5 < found[2][1] == found[3][0] < 17.1


def test_a_function_must_be_given_again_to_append(tmp_path):
    rows = table(write_speech(tmp_path / "a.wav"))
    windows = {"seconds": 6, "cut": loud_parts}
    dataset = convert(rows, tmp_path / "out", windows=windows)
    assert "cut=the function loud_parts" in str(dataset)
    assert_spans(convert(dataset, tmp_path / "out", overwrite=True), WORDS)
    more = table(write_speech(tmp_path / "b.wav", [(21, 21.5)]))
    with pytest.raises(petaudio.PetaudioError, match=r"cut by the function loud_parts.*pass it again"):
        convert(more, tmp_path / "out", append=True)
    assert_spans(convert(more, tmp_path / "out", append=True, windows=windows), [*WORDS, (21, 21.5)])


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda samples, rate: [(8000, 20000)], r"gave \(8000, 20000\) for .*a\.wav.*in seconds"),
        (lambda samples, rate: [1.0, 2.0], "gave 1.0 for"),
        (lambda samples, rate: 1 / 0, r"failed on seconds 0\.0 to 22\.0 of .*a\.wav.*division"),
    ],
)
def test_a_functions_fault_names_the_recording(tmp_path, function, message):
    with pytest.raises(petaudio.PetaudioError, match=message):
        convert(table(write_speech(tmp_path / "a.wav")), tmp_path / "out", windows={"seconds": 6, "cut": function})


@pytest.mark.parametrize(
    ("windows", "message"),
    [
        ({"cut": "pauses"}, "must be 'silence', or a function"),
        ({"cut": "silence", "hop_seconds": 1}, "hop_seconds is for fixed windows"),
        ({"cut": "silence", "silence_db": 40}, "from -90 to 0"),
        ({"cut": loud_parts, "silence_db": -40}, "silence_db is for"),
        ({"min_silence_seconds": 1}, "min_silence_seconds is for"),
        ({"cut": "silence", "seconds": 3600}, "must not exceed 600"),
    ],
)
def test_options_that_cannot_hold_are_refused(tmp_path, windows, message):
    with pytest.raises(petaudio.PetaudioError, match=message):
        convert(table("a.wav"), tmp_path, windows={"seconds": 6} | windows)


def test_each_piece_keeps_its_own_timed_entries(tmp_path):
    words = [{"start": float(start), "end": float(end), "word": str(n)} for n, (start, end) in enumerate(WORDS)]
    rows = pa.table({"path": [write_speech(tmp_path / "a.wav")], "words": [words]})
    spec = petaudio.make_transform_spec([petaudio.steps.LoadAudio()], timed=["words"])
    stored = convert(rows, tmp_path / "out", spec, windows=SILENCE).to_pandas()["words"]
    assert ["".join(each["word"] for each in own) for own in stored] == ["01", "2", "34", "5"]


@pytest.mark.parametrize("form", FORMS, ids=str)
@pytest.mark.spark_once
def test_further_audio_columns_are_cut_where_the_first_pauses(tmp_path, form, engine):
    clock = np.arange(22 * 11025) / 11025 / 32
    soundfile.write(tmp_path / "clock.wav", clock, 11025, "FLOAT")
    soundfile.write(tmp_path / "short.wav", clock[: 21 * 11025], 11025)
    voice = write_speech(tmp_path / "a.wav")
    rows = table(voice, voice, voice, other=[str(tmp_path / name) for name in ("clock.wav", "short.wav", "clock.wav")])
    dataset = convert(rows, tmp_path / "out", windows=SILENCE, audio_column=["path", "other"], engine=engine, **form)
    assert_spans(dataset, sorted(2 * PIECES))
    assert dataset.rejects()["row"].tolist() == [1] and "lasts 21.000 s" in dataset.rejects()["reason"][0]
    again = convert(dataset, tmp_path / "again", windows=SILENCE, engine="local")
    for row in [*dataset, *again]:
        start = row["window_start_seconds"]
        first = round(start * RATE)
        np.testing.assert_array_equal(row["audio"], samples_of(voice)[first : first + len(row["audio"]), 0])
        times = 32 * row["other_audio"][[0, -1]]
        np.testing.assert_allclose(times, [start, start + len(row["audio"]) / RATE], atol=1e-3)


@pytest.mark.parametrize(("cut", "wanted"), [("silence", PIECES), (f"{__name__}:loud_parts", WORDS)])
def test_the_command_line_cuts_at_pauses(tmp_path, cut, wanted):
    table(write_speech(tmp_path / "a.wav")).to_csv(tmp_path / "rows.csv", index=False)
    command = ["convert", str(tmp_path / "rows.csv"), str(tmp_path / "out"), "--engine", "local", "--windows"]
    assert main([*command, "seconds=6,cut=nowhere:function"]) == 2
    assert main([*command, f"seconds=6,cut={cut}"]) == 0
    assert_spans(petaudio.open_dataset(tmp_path / "out"), wanted)


@pytest.mark.parametrize("form", FORMS, ids=str)
@pytest.mark.parametrize("other", [{"seconds": 3}, {"silence_db": -70}, {"cut": loud_parts}], ids=["3 s", "db", "own"])
def test_an_append_with_other_windows_cuts_only_the_new_recordings(tmp_path, form, other):
    first = table(write_speech(tmp_path / "a.wav"), speaker=1, duration=22.0)
    dataset = convert(first, tmp_path / "out", windows=SILENCE, **form)
    dataset.update(pd.DataFrame({"row_index": range(4), "speaker": 2}), on="row_index", engine="local")
    second = table(write_speech(tmp_path / "b.wav", [(21, 21.5)]), speaker=3, duration=22.0)
    alone = convert(second, tmp_path / "alone", windows=SILENCE | other)
    grown = convert(pd.concat([first, second]), tmp_path / "out", append=True, windows=SILENCE | other)
    assert spans(grown) == sorted(spans(dataset) + spans(alone))
    assert "left out of appends" in str(grown)


@pytest.mark.parametrize("form", FORMS, ids=str)
@pytest.mark.parametrize("bounds", [("start", "end", 22.0), ("offset", "duration", 11.0)], ids=str)
def test_another_segment_or_label_of_a_cut_recording_is_appended(tmp_path, form, bounds):
    start, end, last = bounds
    path = write_speech(tmp_path / "a.wav")
    rows = table(path, path, label="a", **{start: [0.0, 11.0], end: [11.0, last]})
    convert(rows[:1], tmp_path / "out", windows=SILENCE, **form)
    assert_spans(convert(rows, tmp_path / "out", append=True, windows=SILENCE), PIECES)
    assert len(convert(rows.assign(label="b"), tmp_path / "out", append=True)) == 2 * len(PIECES)


@pytest.mark.parametrize("cut", ["silence", loud_parts], ids=["silence", "function"])
@pytest.mark.parametrize(
    ("words", "min_seconds"),
    [([(1, 6.1)], 2.5), ([(1, 8)], 2.5), ([(1, 11.5)], 2.5), ([(1, 14)], 4), ([(1, 5), (5.3, 7)], 2.5)],
    ids=str,
)
def test_a_cut_leaves_no_piece_too_short_to_keep(tmp_path, cut, words, min_seconds):
    path = write_speech(tmp_path / "a.wav", words)
    windows = {"seconds": 5, "min_seconds": min_seconds, "cut": cut, "min_silence_seconds": 1}
    found = spans(convert(table(path), tmp_path / "out", windows=windows))
    assert all(min_seconds - 1e-6 <= end - start <= 5 + 1e-6 for start, end in found)
    for moment in np.concatenate([np.arange(start + 0.05, end - 0.04, 0.05) for start, end in words]):
        assert any(start <= moment <= end for start, end in found)
