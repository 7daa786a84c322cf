"""A source is read rightly or refused, and what a refusal advises works."""

import ast
import re

import pandas as pd
import pytest

import petaudio
from tests.sources.support import assert_audio, column, converted, texts, write

pytestmark = pytest.mark.filterwarnings("error::petaudio.PetaudioWarning")
ONE, TWO = "two foxes slept under the cart", "a moth circled the night lamp"
RECORDINGS = {"a1.wav": 4, "b2.wav": 4}
WHOLE = list(RECORDINGS)
OF_ONE = [("a1.wav", 0.5, 1.5), ("a1.wav", 2.25, 3.5)]
OF_BOTH = [("a1.wav", 0.5, 1.5), ("b2.wav", 2.25, 3.5)]
DOCUMENTS = {"README.txt": "Listen to a1.wav first.", "LICENSE": "Free to use.", "md5sums.txt": "ff a1.wav\nee b2.wav"}


def refusal(source, tmp_path, **options):
    with pytest.raises(petaudio.PetaudioError) as caught:
        converted(source, tmp_path, **options)
    assert "A row is: " in str(caught.value) and not (tmp_path / "converted").exists()
    return str(caught.value)


def advised(message, option):
    """The first value that a message gives for an option."""
    value = re.search(rf"\b{option}=(\{{.*?\}}|\[.*?\]|'.*?'|False)", message)[1]
    return {option: ast.literal_eval(value)}


def advised_source(message, after):
    return re.search(rf"{after}, give '(.*?)' as the source", message)[1]


SEGMENTS = {
    "unknown names, one recording": (f"file,a,b,text\na1.wav,0.5,1.5,{ONE}\na1.wav,2.25,3.5,{TWO}", OF_ONE),
    "unknown names, a row each": (f"file,Anfang,Ende,text\na1.wav,0.5,1.5,{ONE}\nb2.wav,2.25,3.5,{TWO}", OF_BOTH),
    "named for something else": ("file,speech_start,speech_end\na1.wav,0.5,1.5\nb2.wav,2.25,3.5", OF_BOTH),
    "a start and a length": ("file,at,lasts,label\na1.wav,0.5,1.0,dog\na1.wav,2.25,1.25,cat", OF_ONE),
    "no header": (f"a1.wav\t0.5\t1.5\t{ONE}\nb2.wav\t2.25\t3.5\t{TWO}", OF_BOTH),
    "in one cell": ("file\ttime\na1.wav\t0.5-1.5\nb2.wav\t2.25-3.5", OF_BOTH),
    "in samples, with a length": ("file,frame_offset,num_frames\na1.wav,8000,16000\nb2.wav,36000,20000", OF_BOTH),
    "in a list": ([{"file": name, "span": [start, end]} for name, start, end in OF_BOTH], OF_BOTH),
    "in an object": ([{"file": name, "at": {"start": start, "end": end}} for name, start, end in OF_BOTH], OF_BOTH),
}


@pytest.mark.parametrize("case", SEGMENTS)
def test_bounds_that_cut_nothing_are_refused_with_the_option_that_cuts_by_them(tmp_path, case):
    content, parts = SEGMENTS[case]
    folder = write(tmp_path / "in", RECORDINGS | {"t.txt": content})
    message = refusal(folder / "t.txt", tmp_path)
    assert_audio(converted(folder / "t.txt", tmp_path, **advised(message, "segments")), folder, parts)
    assert_audio(converted(folder / "t.txt", tmp_path, segments=False), folder, [name for name, *_ in parts])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (f"file,text\nlong.wav,{ONE}\nlong.wav,{TWO}", "differ in 'text'"),
        ("file,seconds,label\nlong.wav,5,dog\nlong.wav,10,dog", "differ in 'seconds'"),
        ("file,start,label\na1.wav,1.5,dog\nb2.wav,2,cat", "no column gives its end"),
        ("long.wav,10,a dog barking", "no column gives its end"),
        ("file,In,Out\na1.wav,00:00:01:12,00:00:03:00", "'00:00:01:12' cannot be read"),
        ("file,start,end\na1.wav,1s,2s\nb2.wav,2s,3s", "'1s' cannot be read"),
    ],
)
def test_rows_that_may_be_parts_and_cannot_be_cut_are_whole_only_if_told(tmp_path, content, cause):
    folder = write(tmp_path / "in", RECORDINGS | {"long.wav": 25, "t.csv": content})
    message = refusal(folder / "t.csv", tmp_path)
    assert cause in message and "segments=False" in message
    names = re.findall(r"\w+\.wav", content)
    assert_audio(converted(folder / "t.csv", tmp_path, segments=False), folder, names)


def test_rows_of_one_recording_are_found_where_a_sample_has_no_two(tmp_path):
    folder = write(tmp_path / "in", {f"{number}.wav": 1.1 for number in range(300)})
    rows = [{"path": f"{number // 2}.wav", "text": f"part {number} of it"} for number in range(600)]
    assert "differ in 'text'" in refusal(pd.DataFrame(rows), tmp_path, audio_root=folder)


def test_both_engines_refuse_and_follow_alike(tmp_path, engine, request):
    folder = write(tmp_path / "in", RECORDINGS | {"t.csv": SEGMENTS["unknown names, one recording"][0]})
    frame = pd.read_csv(folder / "t.csv")
    if engine == "spark":
        frame = request.getfixturevalue("spark").createDataFrame(frame.values.tolist(), list(frame))
    options = {"engine": engine, "audio_root": folder}
    messages = [refusal(source, tmp_path, **options) for source in (folder / "t.csv", frame)]
    assert messages[0] == messages[1]
    assert_audio(converted(frame, tmp_path, **options, **advised(messages[0], "segments")), folder, OF_ONE)


@pytest.mark.parametrize(
    "content",
    [
        "file,listener,score\na1.wav,L1,1\na1.wav,L2,3\nb2.wav,L1,2",
        f"file,caption\na1.wav,{ONE}\na1.wav,{TWO}\nb2.wav,{ONE}",
        "file,label\na1.wav,dog\na1.wav,cat\nb2.wav,dog",
        "file,valence,arousal\na1.wav,0.5,2.5\nb2.wav,1.5,3.5",
        "file,low_freq,high_freq\na1.wav,500,3000\nb2.wav,1000,3500",
        "file,stars,votes\na1.wav,1,3\nb2.wav,2,4",
        "file,start_time\na1.wav,30\nb2.wav,120",
        "file,source_start,source_end\na1.wav,30,34\nb2.wav,120,124",
        "file,from,to\na1.wav,anna,bert\nb2.wav,bert,anna",
        "file,channel\na1.wav,0\nb2.wav,1",
        "file,mode\na1.wav,major\nb2.wav,minor",
        "file,label\na1.wav,train\nb2.wav,bus",
    ],
)
def test_an_ordinary_table_needs_no_option(tmp_path, content):
    folder = write(tmp_path / "in", RECORDINGS | {"t.csv": content})
    dataset = converted(folder / "t.csv", tmp_path)
    assert_audio(dataset, folder, re.findall(r"\w+\.wav", content))
    assert "split" not in dataset.schema.names


CLASSES = {"dog/a1.wav": 0.1, "cat/b2.wav": 0.1}
ORDINARY = {
    "documents": CLASSES | DOCUMENTS,
    "notes": CLASSES | {"notes.txt": "Recorded in May.\nThanks to all.", "info.json": {"name": "pets"}},
    "code and pictures": CLASSES | {"test_load.py": "print('a1.wav')", "dog/a1.png": "x", "classes.png": "x"},
    "names of classes": CLASSES | {"classes.txt": "dog\ncat\nowl"},
    "a list of the files": CLASSES | {"files.txt": "dog/a1.wav\ncat/b2.wav"},
    "a list that repeats the folders": CLASSES | {"all.mf": "/old/dog/a1.wav\tdog\n/old/cat/b2.wav\tcat"},
    "speakers": {"id10001/v/1.wav": 0.1, "id10002/w/1.wav": 0.1}
    | {"vox1_meta.csv": "ID\tGender\tSet\nid10001\tm\tdev\nid10002\tf\ttest\nid10003\tf\tdev"},
    "speakers in the clips' names": {
        "1001_sad.wav": 0.1,
        "1002_sad.wav": 0.1,
        "people.csv": "id,age\n1001,51\n1002,21",
    },
    "held-out clips alone": {"dev/a1.wav": 0.1, "dev/b2.wav": 0.1, "eval_ten.tsv": "a1"},
    "alignments beside transcripts": {"a1.wav": 0.1, "a1.txt": ONE, "a1.phn": "0 800 sil"}
    | {"b2.wav": 0.1, "b2.txt": TWO, "b2.phn": "0 800 sil", "lexicon.txt": "two t uw"},
    "a known table and a workbook": {"audio/a1.wav": 0.1, "audio/b2.wav": 0.1, "meta/esc50-human.xlsx": "PK"}
    | {"meta/esc50.csv": "filename,fold,category\na1.wav,1,dog\nb2.wav,2,cat"},
}


@pytest.mark.parametrize("case", ORDINARY)
def test_an_ordinary_folder_needs_no_option(tmp_path, case):
    assert len(converted(write(tmp_path / "in", ORDINARY[case]), tmp_path)) == 2


UNREAD = {
    "a1.eaf": "<ANNOTATION_DOCUMENT/>",
    "a1.txt": "0.5\t1.5\tdog\n2\t3\tcat",
    "a1.csv": "start,end,label\n0.5,1.5,dog",
    "a1.wav.trn": "one\nw ah n",
    "sentences.txt": f"{ONE}\n{TWO}",
    "protocol.txt": "LA_79 a1 - bonafide\nLA_79 b2 A01 spoof",
    "dev.yaml": "- {offset: 0.5, wav: a1.wav}\n- {offset: 1.5, wav: b2.wav}",
    "dialogues.csv": "dialogue,said\n1,hello\n2,goodbye",
    "labels.pkl": "\0",
    "data.xlsx": "\0",
    "splits.json": {"train": ["a1"], "test": ["b2"]},
    "test_speakers.txt": "b2\nc3",
}


@pytest.mark.parametrize("name", UNREAD)
def test_a_file_that_may_hold_what_the_rows_lack_is_named(tmp_path, name):
    folder = write(tmp_path / "in", RECORDINGS | DOCUMENTS | {name: UNREAD[name]})
    message = refusal(folder, tmp_path)
    assert f"not read: {name}." in message
    if "text_column=False" in message:
        assert_audio(converted(folder, tmp_path, text_column=False), folder, WHOLE)
    assert_audio(converted(advised_source(message, "without such files"), tmp_path), folder, WHOLE)


def test_a_list_that_is_not_read_works_as_the_source_that_is_advised(tmp_path):
    files = {"data/00/a1.wav": 0.1, "data/00/b2.wav": 0.1, "utt_spk_text.tsv": f"a1\tanna\t{ONE}\nb2\tanna\t{TWO}"}
    message = refusal(write(tmp_path / "in", files), tmp_path)
    options = advised(message, "audio_root") | {"column_names": ["id", "speaker", "text"]}
    assert texts(converted(advised_source(message, "lists the rows"), tmp_path, **options)) == [ONE, TWO]


@pytest.mark.parametrize(
    "files",
    [
        {"metadata.csv": f"a1|{ONE}\nb2|{TWO}", "metadata_val.csv": f"b2|{TWO}"},
        {"wav.scp": "a1 a1.wav\nb2 b2.wav", "rttm": "SPEAKER a1 1 0.5 1.0 <NA> <NA> anna <NA> <NA>"},
    ],
)
def test_a_file_beside_a_known_table_counts_too(tmp_path, files):
    folder = write(tmp_path / "in", RECORDINGS | files)
    message = refusal(folder, tmp_path)
    assert f"not read: {list(files)[1]}." in message
    assert_audio(converted(advised_source(message, "without such files"), tmp_path), folder, WHOLE)


@pytest.mark.parametrize(
    "content",
    [
        "path,text\nclip1,a\n",
        "id,x\n1,see a1.wav here\n",
        "path,text\na1.wav#t=1,a\n",
        "a1 1 0.5 0.3 two\na1 1 0.9 0.4 foxes",
        [{"recordings": [{"file": "a1.wav"}], "sentence": ONE}],
    ],
)
def test_rows_that_seem_to_name_audio_go_without_it_only_if_told(tmp_path, content):
    source = write(tmp_path / "in", RECORDINGS | {"t.txt": content}) / "t.txt"
    assert "audio_column=False" in refusal(source, tmp_path)
    assert "no audio" in str(converted(source, tmp_path, audio_column=False))


def test_a_column_of_ids_that_have_files_is_advised_as_the_audio(tmp_path):
    rows = [{"session": name[:2], "start_time": start, "end_time": end} for name, start, end in OF_BOTH]
    folder = write(tmp_path / "in", RECORDINGS | {"t.json": rows})
    options = advised(refusal(folder / "t.json", tmp_path), "audio_column")
    assert_audio(converted(folder / "t.json", tmp_path, **options), folder, OF_BOTH)


@pytest.mark.parametrize(
    "text",
    [
        "00:01 hello there",
        "[0.0,1.5]\thello there",
        "{id} hello there",
        "anna hello there",
        '"hello there"',
        "Text: hi",
        "- hello there",
        "<en> hello there",
        "Anna Lee: hi",
        "text=hi",
        "hello spk1",
    ],
)
def test_a_transcript_with_more_in_it_is_taken_only_if_told(tmp_path, text):
    written = [text.format(id=name) for name in ("a1", "b2")]
    files = {"anna/a1.wav": 0.1, "anna/a1.txt": written[0], "anna/b2.wav": 0.1, "anna/b2.txt": written[1]}
    message = refusal(write(tmp_path / "in", files), tmp_path)
    assert texts(converted(tmp_path / "in", tmp_path, **advised(message, "text_column"))) == written


def test_labels_in_a_list_are_not_taken_for_transcripts(tmp_path):
    source = write(tmp_path / "in", RECORDINGS | {"t.txt": "a1.wav dog\nb2.wav dog"}) / "t.txt"
    assert "column_names" in refusal(source, tmp_path)
    assert column(converted(source, tmp_path, column_names=["path", "label"]), "label") == ["dog", "dog"]


def test_phonemes_in_a_list_are_not_taken_for_its_text(tmp_path):
    source = (
        write(
            tmp_path / "in",
            RECORDINGS
            | {"t.txt": f"a1.wav|t uw f aa k s ih z s l eh p t|{ONE}\nb2.wav|ah m ao th s er k ah l d|{TWO}"},
        )
        / "t.txt"
    )
    with pytest.raises(petaudio.PetaudioError, match=r"columns 2 and 3 could each be its text.*column_names="):
        converted(source, tmp_path)
    assert texts(converted(source, tmp_path, column_names=["path", "phones", "text"])) == [ONE, TWO]


@pytest.mark.parametrize("name", ["channel", "side", "Speaker Channel", "channel_selector", "speaker"])
def test_a_channel_that_is_not_chosen_is_refused(tmp_path, name):
    folder = write(tmp_path / "in", {"call.wav": (1, 2), "t.csv": f"file,{name}\ncall.wav,B\ncall.wav,A"})
    options = advised(refusal(folder / "t.csv", tmp_path), "channel_column")
    sides = [("call.wav", 0, None, 1), ("call.wav", 0, None, 0)]
    assert_audio(converted(folder / "t.csv", tmp_path, shuffle=False, **options), folder, sides)
    assert_audio(converted(folder / "t.csv", tmp_path, channel_column=False), folder, ["call.wav"] * 2)


@pytest.mark.parametrize(
    "content",
    [
        "file,Set\na1.wav,train\nb2.wav,test",
        "file,x\na1.wav,train\nb2.wav,test",
        "file,label\ntrain/a1.wav,dog\ntest/b2.wav,dog",
        "file,label\nspk_train_1.wav,dog\nspk_test_1.wav,dog",
    ],
)
def test_splits_that_a_table_shows_are_kept_apart(tmp_path, content):
    names = re.findall(r"[\w/]+\.wav", content)
    folder = write(tmp_path / "in", dict.fromkeys(names, 0.1) | {"t.csv": content})
    dataset = converted(folder / "t.csv", tmp_path)
    assert column(dataset, "split") == ["train", "test"]
    with pytest.raises(petaudio.PetaudioError, match="held-out split 'test'"):
        petaudio.make_torch_dataloader(dataset, shuffle=True)


def test_a_table_that_is_named_for_a_split_outranks_its_paths(tmp_path):
    files = {"train/a1.wav": 0.1, "test/b2.wav": 0.1, "train.csv": "file,label\ntrain/a1.wav,dog\ntest/b2.wav,dog"}
    assert "split" not in converted(write(tmp_path / "in", files) / "train.csv", tmp_path).schema.names


def test_a_flag_for_held_out_rows_is_refused_until_there_is_a_split(tmp_path):
    options = {"audio_root": write(tmp_path / "in", RECORDINGS)}
    frame = pd.DataFrame({"file": WHOLE, "is_test": [False, True]})
    assert "a column 'split'" in refusal(frame, tmp_path, **options)
    assert len(converted(frame.assign(split=["train", "test"]), tmp_path, **options).split()["train"]) == 1


def test_the_advised_pattern_has_the_clips_of_every_format(tmp_path):
    folder = write(tmp_path / "in", {"a1.flac": 0.1, "b2.wav": 0.1, "a1.eaf": "<x/>"})
    patterns = re.search(r"give (\[.*?\]) as the source", refusal(folder, tmp_path))[1]
    assert_audio(converted(ast.literal_eval(patterns), tmp_path), folder, ["a1.flac", "b2.wav"])


def test_a_list_whose_last_word_is_the_file_asks_for_its_names(tmp_path):
    folder = write(tmp_path / "in", RECORDINGS | {"t.txt": "0.5 1.5 a1.wav\n2.25 3.5 b2.wav"})
    assert "column_names" in refusal(folder / "t.txt", tmp_path)
    assert_audio(converted(folder / "t.txt", tmp_path, column_names=["start", "end", "path"]), folder, OF_BOTH)


def test_of_several_fields_that_name_audio_one_is_asked_for(tmp_path):
    rows = [{"source": {"file": "a1.wav"}, "target": {"file": "b2.wav"}}] * 2
    folder = write(tmp_path / "in", RECORDINGS | {"t.json": rows})
    options = advised(refusal(folder / "t.json", tmp_path), "audio_column")
    assert_audio(converted(folder / "t.json", tmp_path, **options), folder, ["a1.wav"] * 2)


def test_a_number_that_is_no_time_is_not_advised_as_a_bound(tmp_path):
    content = "file,detection_time,detection_prob\na1.wav,0.52,0.99\na1.wav,2.31,0.97"
    message = refusal(write(tmp_path / "in", RECORDINGS | {"t.csv": content}) / "t.csv", tmp_path)
    assert "differ in 'detection_time';" in message and "segments={" not in message


def test_of_several_columns_with_no_name_none_is_taken_for_the_speaker(tmp_path):
    source = write(tmp_path / "in", RECORDINGS | {"t.txt": f"07|en|a1.wav|{ONE}\n08|en|b2.wav|{TWO}"}) / "t.txt"
    assert converted(source, tmp_path).schema.names[:4] == ["column_1", "column_2", "path", "text"]


def test_a_list_that_is_not_named_for_transcripts_is_read_as_the_source(tmp_path):
    folder = write(tmp_path / "in", {"x/a1.wav": 0.1, "x/b2.wav": 0.1, "content.txt": f"a1 {ONE}\nb2 {TWO}"})
    message = refusal(folder, tmp_path)
    options = advised(message, "audio_root") | {"column_names": ["id", "text"]}
    assert texts(converted(advised_source(message, "lists the rows"), tmp_path, **options)) == [ONE, TWO]


@pytest.mark.parametrize("keys", [("start_time", "end_time"), ("s", "e")])
@pytest.mark.parametrize("name", ["t.json", "a1.json"])
def test_segments_that_a_record_lists_under_any_key_are_cut_as_advised(tmp_path, keys, name):
    entries = [dict(zip(keys, times, strict=True)) | {"kind": "dog"} for _, *times in OF_ONE]
    record = {"file": "a1.wav", "found": entries}
    folder = write(tmp_path / "in", {"a1.wav": 4, name: [record]})
    source = folder / name if name == "t.json" else folder
    assert_audio(converted(source, tmp_path, **advised(refusal(source, tmp_path), "segments")), folder, OF_ONE)


@pytest.mark.parametrize(
    "value",
    [
        [[0.5, 1.5], [2, 3]],
        [[0.5, 1.5, ONE], [2, 3, TWO]],
        "[[0.5, 1.5], [2, 3]]",
        [{"timestamp": [0.5, 1.5], "text": ONE}],
        {"items": [{"start_time": "0.5", "end_time": "0.9"}]},
    ],
)
def test_segments_in_any_other_shape_are_passed_over_only_if_told(tmp_path, value):
    folder = write(tmp_path / "in", RECORDINGS | {"t.json": [{"file": name, "found": value} for name in WHOLE]})
    assert "lists what look like segments" in refusal(folder / "t.json", tmp_path)
    assert_audio(converted(folder / "t.json", tmp_path, segments=False), folder, WHOLE)


def test_a_timed_column_needs_no_option_beside_a_text_or_in_a_table_in_memory(tmp_path):
    timed = [{"start": 0.5, "end": 1.5, "label": "dog"}]
    folder = write(tmp_path / "in", RECORDINGS | {"t.json": [{"file": "a1.wav", "text": ONE, "words": timed}]})
    for source in (folder / "t.json", pd.DataFrame([{"file": "a1.wav", "found": timed}])):
        assert_audio(converted(source, tmp_path, audio_root=folder), folder, ["a1.wav"])


def test_files_that_all_have_the_same_few_lines_are_not_joined_into_transcripts(tmp_path):
    folder = write(tmp_path / "in", RECORDINGS | {"a1.txt": f"{ONE}\nanna", "b2.txt": f"{TWO}\nbert"})
    assert "not read: a1.txt, b2.txt" in refusal(folder, tmp_path)


@pytest.mark.parametrize("names", [("train_text.txt", "test_text.txt"), ("train/text", "test/text")])
def test_lists_of_transcripts_that_are_named_for_splits_keep_them_apart(tmp_path, names):
    folder = write(tmp_path / "in", RECORDINGS | dict(zip(names, (f"a1 {ONE}", f"b2 {TWO}"), strict=True)))
    assert [name.partition("_")[0] for name in column(converted(folder, tmp_path), "split")] == ["train", "test"]


IN_SUBFOLDERS = {"data/00/a1.wav": 0.1, "data/01/b2.wav": 0.1}
LISTS_WITH_NO_HEADER = {
    "ids, speakers and texts": {"utt_spk_text.tsv": f"a1\tanna\t{ONE}\nb2\tanna\t{TWO}"},
    "names and texts": {"content.txt": f"a1.wav\t{ONE}\nb2.wav\t{TWO}"},
    "one for each split": {"train.tsv": f"7\ta1.wav\t{ONE}\t1600\tMALE", "test.tsv": f"8\tb2.wav\t{TWO}\t1600\tMALE"},
}


@pytest.mark.parametrize("case", LISTS_WITH_NO_HEADER)
def test_a_list_of_clips_in_many_folders_gives_their_texts_as_advised(tmp_path, case):
    folder = write(tmp_path / "in", IN_SUBFOLDERS | LISTS_WITH_NO_HEADER[case])
    message = refusal(folder, tmp_path)
    assert "text_column=False" not in message  # The list would still be unexplained.
    dataset = converted(folder, tmp_path, **advised(message, "text_column"))
    assert texts(dataset) == [ONE, TWO]
    assert_audio(dataset, folder, list(IN_SUBFOLDERS))


def test_the_bounds_in_a_folders_list_with_no_header_are_not_passed_over(tmp_path):
    folder = write(tmp_path / "in", RECORDINGS | {"t.txt": SEGMENTS["no header"][0]})
    options = advised(refusal(folder, tmp_path), "text_column")
    options |= advised(refusal(folder, tmp_path, **options), "segments")
    assert_audio(converted(folder, tmp_path, **options), folder, OF_BOTH)


def test_the_list_that_is_advised_has_no_held_out_rows(tmp_path):
    lists = {"meta.txt": "a1.wav\tbus\nb2.wav\tpark", "setup/test.txt": "b2.wav\tpark"}
    folder = write(tmp_path / "in", RECORDINGS | lists | {"setup/train.txt": "a1.wav\tbus"})
    message = refusal(folder, tmp_path)
    options = advised(message, "audio_root") | {"column_names": ["path", "label"]}
    assert_audio(converted(advised_source(message, "lists the rows"), tmp_path, **options), folder, ["a1.wav"])


def test_of_subtitles_in_two_languages_one_is_asked_for(tmp_path):
    cues = {"de": "zwei Füchse schliefen", "en": ONE}
    files = {f"a1.{language}.srt": f"1\n00:00:00,500 --> 00:00:01,500\n{text}\n" for language, text in cues.items()}
    folder = write(tmp_path / "in", {"a1.wav": 4} | files)
    patterns = re.findall(r"'([^']*\*\.\w+\.srt)'", refusal(folder, tmp_path))
    assert [texts(converted(pattern, tmp_path)) for pattern in patterns] == [[text] for text in cues.values()]


@pytest.mark.parametrize("name", ["a1.txt", "a1.csv"])
def test_a_file_that_is_named_as_a_recording_goes_without_it_only_if_told(tmp_path, name):
    source = write(tmp_path / "in", RECORDINGS | {name: UNREAD[name]}) / name
    assert "a1.wav; give each row" in refusal(source, tmp_path)
    assert "no audio" in str(converted(source, tmp_path, audio_column=False))


def test_several_transcripts_of_a_brief_clip_are_not_taken_for_segments(tmp_path):
    folder = write(tmp_path / "in", {"a.wav": 0.5, "t.csv": "file,text\na.wav,ok\na.wav,okay"})
    assert_audio(converted(folder / "t.csv", tmp_path), folder, ["a.wav"] * 2)
