"""TextGrids, subtitles, STM, a file beside each clip, and a corpus's tables."""

import json

import pytest
from praatio import textgrid

import petaudio
from tests.sources.support import assert_audio, column, converted, texts, write
from tests.support import rows_of

pytestmark = pytest.mark.filterwarnings("error::petaudio.PetaudioWarning")
SAID = ['she said "no"', "für dich"]
PARTS = [("talk.wav", 0.5, 1.25), ("talk.wav", 2, 3.5)]
SRT = f"1\n00:00:00,500 --> 00:00:01,250\n{SAID[0]}\n\n2\n00:00:02,000 --> 00:00:03,500\n<i>für</i>\ndich\n"
VTT = (
    f"WEBVTT\n\nNOTE by hand\n\nfirst\n00:00.500 --> 00:01.250 align:start\n<v Anna>{SAID[0]}\n\n"
    "00:00:02.000 --> 00:00:03.500\nf&uuml;r dich"
)
STM = (
    f";; a comment\ntalk 1 anna 0.5 1.25 <o,f0,female> {SAID[0]}\n"
    f"talk 1 inter_segment_gap 1.25 2 <o,,unknown> ignore_time_segment_in_scoring\n"
    f"talk 1 anna 2 3.5 {SAID[1]} (talk-2-3.5-F0)\n"
)
TURNS = [{"start": start, "end": end, "text": text} for (_, start, end), text in zip(PARTS, SAID, strict=True)]


def grid(tmp_path, form="long_textgrid", **tiers):
    """A TextGrid as praatio writes it."""
    made = textgrid.Textgrid(0, 4)
    for name, intervals in tiers.items():
        made.addTier(textgrid.IntervalTier(name, intervals, 0, 4))
    made.save(str(tmp_path / "grid"), form, includeBlankSpaces=True)
    return (tmp_path / "grid").read_text()


def annotation(tmp_path, name):
    turns = [tuple(turn.values()) for turn in TURNS]
    if name.lower().endswith(".textgrid"):
        return grid(tmp_path, "short_textgrid" if name.islower() else "long_textgrid", anna=turns)
    return {"srt": SRT, "vtt": VTT, "stm": STM, "json": json.dumps(TURNS)}[name.rpartition(".")[2]]


NAMES = ["talk.TextGrid", "talk.textgrid", "talk.srt", "talk.en.vtt", "notes/talk.stm", "notes/talk.json"]
SAVED = {
    "plainly": str.encode,
    "on Windows": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "with spaces and old line ends": lambda text: text.replace("\n", " \r").encode(),
    "as UTF-16": lambda text: text.encode("utf-16"),
}


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("name", NAMES)
def test_each_timed_text_of_a_folder_is_a_row(tmp_path, name, saved):
    folder = write(tmp_path / "in", {"talk.wav": 4, "README": "Hello", name: ""})
    (folder / name).write_bytes(SAVED[saved](annotation(tmp_path, name)))
    dataset = converted(folder, tmp_path, on_error="raise")
    assert_audio(dataset, folder, PARTS)
    assert texts(dataset) == SAID


@pytest.mark.parametrize("name", NAMES[:-1])
@pytest.mark.spark_once
def test_the_file_itself_is_a_source_on_both_engines(tmp_path, name, engine):
    folder = write(tmp_path / "in", {"talk.wav": 4, name: annotation(tmp_path, name)})
    for source in (folder / name, folder):
        assert_audio(converted(source, tmp_path, engine=engine), folder, PARTS)


@pytest.mark.parametrize("name", ["talk.TextGrid", "talk.srt"])
def test_a_recording_that_is_taken_whole_has_all_of_its_text(tmp_path, name):
    folder = write(tmp_path / "in", {"talk.wav": 4, name: annotation(tmp_path, name)})
    dataset = converted(folder, tmp_path, segments=False)
    assert_audio(dataset, folder, ["talk.wav"])
    assert texts(dataset) == [" ".join(SAID)]


def test_an_aligners_tiers_are_timed_columns_of_one_row(tmp_path):
    content = grid(tmp_path, words=[(0.5, 1, "hi"), (1, 2, "sp"), (2, 3, "you")], phones=[(0.5, 1, "HH")])
    folder = write(tmp_path / "in", {"talk.wav": 4, "talk.TextGrid": content})
    dataset = converted(folder, tmp_path)
    assert_audio(dataset, folder, ["talk.wav"])
    (row,) = rows_of(dataset)
    assert row["text"] == "hi you" and row["phones"] == [{"start": 0.5, "end": 1.0, "text": "HH"}]


def test_of_two_tiers_for_the_same_time_the_named_one_is_the_text(tmp_path):
    content = grid(tmp_path, german=[(0.5, 1.25, "ja")], english=[(0.5, 1.25, "yes")])
    folder = write(tmp_path / "in", {"talk.wav": 4, "talk.TextGrid": content})
    with pytest.raises(petaudio.PetaudioError, match="text_column='german'"):
        converted(folder, tmp_path)
    assert texts(converted(folder, tmp_path, text_column="english")) == ["yes"]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("talk.srt", SRT.replace("00:00:02,000", "2 s"), "malformed|well formed"),
        ("talk.srt", "hello", "malformed"),
        ("talk.vtt", "WEBVTT\n\n00:00.500 --> 00:01.000\na b\n\n00:01.000 --> 00:02.000\na b\nc d", "repeat the line"),
        ("talk.TextGrid", 'File type = "ooTextFile"\nObject class = "TextGrid"\n', "malformed"),
        ("talk.stm", "talk 1 anna soon later hi", "FILE CHANNEL SPEAKER"),
        ("talk.json", "{", "not valid JSON"),
    ],
)
def test_a_broken_file_is_named_and_gives_no_row(tmp_path, name, content, cause):
    with pytest.raises(petaudio.PetaudioError, match=f"{name}.*({cause})"):
        converted(write(tmp_path / "in", {"talk.wav": 4, name: content}), tmp_path)


def test_a_textgrid_that_is_cut_short_is_not_taken_for_whole(tmp_path):
    content = annotation(tmp_path, "talk.TextGrid")
    folder = write(tmp_path / "in", {"talk.wav": 4, "talk.TextGrid": content[: content.index("intervals [4]")]})
    with pytest.raises(petaudio.PetaudioError, match=r"talk.TextGrid.*cut short"):
        converted(folder, tmp_path)


def test_of_subtitles_in_two_languages_neither_is_chosen(tmp_path):
    with pytest.raises(petaudio.PetaudioError, match=r"not read: talk.de.srt, talk.en.srt"):
        converted(write(tmp_path / "in", {"talk.wav": 4, "talk.en.srt": SRT, "talk.de.srt": SRT}), tmp_path)


@pytest.mark.parametrize(
    "files",
    [
        {"talk.stm": "talk B anna 0.5 1.25 hi\ntalk A bert 2 3.5 ho"},
        {"wav.scp": "t talk.wav", "segments": "u t 0.5 1.25 1\nv t 2 3.5 0"},
    ],
)
def test_each_side_of_a_call_is_its_own_channel(tmp_path, files):
    folder = write(tmp_path / "in", {"talk.wav": (4, 2)} | files)
    assert_audio(converted(folder, tmp_path, shuffle=False), folder, [(*PARTS[0], 1), (*PARTS[1], 0)])


def test_a_json_object_beside_each_clip_gives_its_columns(tmp_path):
    files = {"a.wav": 0.1, "a.json": {"text": "one", "age": 7}, "b.wav": 0.1, "b.json": {"text": "two"}, "c.wav": 0.1}
    dataset = converted(write(tmp_path / "in", files), tmp_path)
    assert texts(dataset) == ["one", "two"] and column(dataset, "age") == [7, None] and len(dataset.rejects()) == 1


def test_a_recordings_text_is_not_that_of_its_segments(tmp_path):
    files = {"talk.wav": 4, "talk.txt": "all of it", "cuts.csv": "file,start,end\ntalk.wav,0.5,1.25\ntalk.wav,2,3.5"}
    dataset = converted(write(tmp_path / "in", files), tmp_path)
    assert_audio(dataset, tmp_path / "in", PARTS)
    assert "text" not in dataset.schema.names and column(dataset, "recording_text") == ["all of it"] * 2


@pytest.mark.parametrize(
    "tables",
    [
        {"labels.csv": "path,label\nx/1/a1.wav,dog\ny/2/b2.wav,cat"},
        {"deep/down/notes.jsonl": [{"id": "a1", "label": "dog"}, {"id": "b2", "label": "cat"}]},
        {"x/1/metadata.csv": "file_name,label\na1.wav,dog", "y/2/metadata.csv": "file_name,label\nb2.wav,cat"},
    ],
)
def test_a_corpus_has_its_tables_at_any_depth(tmp_path, tables):
    clips = {"x/1/a1.wav": 0.1, "y/2/b2.wav": 0.2}
    dataset = converted(write(tmp_path / "in", clips | tables), tmp_path)
    assert_audio(dataset, tmp_path / "in", list(clips))
    assert column(dataset, "label") == ["dog", "cat"]


def test_a_split_with_no_table_is_not_left_out(tmp_path):
    files = {"train/a.wav": 0.1, "test/a.wav": 0.1, "test/metadata.csv": "file_name,text\na.wav,hello"}
    with pytest.raises(petaudio.PetaudioError, match=r"not read: test/metadata.csv"):
        converted(write(tmp_path / "in", files), tmp_path)


@pytest.mark.spark_once
def test_common_voice_keeps_its_own_splits_on_both_engines(tmp_path, engine):
    def table(*names):
        return "client_id\tpath\tsentence\n" + "".join(f"c\t{name}.mp3\tI said {name}\n" for name in names)

    files = {"validated.tsv": table(*"abcd"), "train.tsv": table("a"), "dev.tsv": table("b"), "test.tsv": table("c")}
    files |= {"other.tsv": table("e"), "clip_durations.tsv": "clip\tms\na.mp3\t100"}
    folder = write(tmp_path / "in", files | {f"clips/{name}.mp3": 0.1 for name in "abcde"})
    assert column(converted(folder, tmp_path, engine=engine), "split") == ["train", "dev", "test", "unassigned"]
