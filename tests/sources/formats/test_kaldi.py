import pytest

import petaudio
from tests.sources.support import assert_audio, column, converted, texts, write

pytestmark = pytest.mark.filterwarnings("error::petaudio.PetaudioWarning")
RECIPE = {
    "audio/a b.wav": 2,
    "audio/b.flac": 1,
    "data/train/wav.scp": "b audio/b.flac\na\taudio/a b.wav \n",
    "data/train/segments": "u1 a 0.5 1.25\nu2 b 0.25 -1\nu3 a 0 2\n",
    "data/train/text": "u3 three\nu1 één  one\nu2\n",
    "data/train/utt2spk": "u1 007\nu2 s2\nu3 s1\n",
    "data/train/split2/1/wav.scp": "b audio/b.flac\n",
}
PARTS = [("audio/a b.wav", 0.5, 1.25), ("audio/b.flac", 0.25, None), "audio/a b.wav"]


@pytest.mark.parametrize("name", ["data/train", "data/train/wav.scp", "data"])
def test_a_data_directory_is_joined_by_id(tmp_path, name):
    dataset = converted((folder := write(tmp_path / "in", RECIPE)) / name, tmp_path)
    assert_audio(dataset, folder, PARTS)
    assert texts(dataset) == ["één  one", "", "three"] and column(dataset, "speaker") == ["007", "s2", "s1"]


@pytest.mark.spark_once
def test_several_directories_are_splits_on_both_engines(tmp_path, engine):
    folder = write(
        tmp_path / "in", RECIPE | {"data/dev/wav.scp": f"x {tmp_path}/in/audio/b.flac\n", "data/dev/text": "x hi"}
    )
    dataset = converted(folder / "data", tmp_path, engine=engine)
    assert_audio(dataset, folder, ["audio/b.flac", *PARTS])
    assert column(dataset, "split") == ["dev", *["train"] * 3]


def test_rows_that_cannot_be_joined_are_rejected_by_line(tmp_path):
    segments = "u1 a 0.5 1.25\nu2 gone 0 1\nu3 a 0\nu4 a 0 1\nu5 a 0 1\n"
    files = {"data/train/segments": segments, "data/train/text": "u1 a\nu2 b\nu3 c\nu4 d\nu4 e\n"}
    dataset = converted(write(tmp_path / "in", RECIPE | files) / "data/train", tmp_path, max_error_rate=None)
    rejects = dataset.rejects()
    assert column(dataset, "id") == ["u1"] and rejects["line"].tolist() == [2, 3, 4, 5]
    reasons = ["not in wav.scp", "UTTERANCE RECORDING START END", "more than once", "`text` has no line"]
    for reason, words in zip(rejects["reason"], reasons, strict=True):
        assert words in reason


def test_further_lists_become_columns(tmp_path):
    lists = {"wav.scp": "a a.wav", "spk1.scp": "a b.wav", "utt2emo": "a sad", "utt2dur": "a 1", "text.de": "a ja"}
    dataset = converted(write(tmp_path / "in", {"a.wav": 0.1, "b.wav": 0.1} | lists), tmp_path)
    assert [column(dataset, name) for name in ("spk1", "emo", "text_de")] == [["b.wav"], ["sad"], ["ja"]]


@pytest.mark.parametrize(
    ("command", "refusal"),
    [
        ("flac -c -d -s a.flac |", None),
        ("/usr/bin/sox 'a.flac' -t wav - |", None),
        ("sox a.flac -r 16k -c 1 -b 16 -e signed -t wav - |", None),
        ("sph2pipe -f wav -p -c 1 a.flac |", None),
        ("sox a.flac -r 8000 -t wav - |", "changes the rate"),
        ("sox a.flac -b 8 -t wav - |", "changes the bits"),
        ("sox -t flac a.flac -t wav - speed 0.9 |", "does more"),
        ("sox -v 0.5 a.flac -t wav - |", "does more"),
        ("flac -cd --skip=100 a.flac |", "does more"),
        ("flac -cd a.flac | sox - -t wav - reverse |", "does more"),
        ("touch ran.wav |", "does more"),
        ("all.ark:17", "archive"),
    ],
)
def test_a_command_stands_for_its_file_only_if_it_changes_nothing(tmp_path, monkeypatch, command, refusal):
    monkeypatch.chdir(folder := write(tmp_path / "in", {"a.flac": 0.2, "wav.scp": f"a {command}\n"}))
    if refusal:
        with pytest.raises(petaudio.PetaudioError, match=f"wav.scp line 1: .*{refusal}"):
            converted(folder, tmp_path)
        assert not (folder / "ran.wav").exists()
    else:
        assert_audio(dataset := converted(folder, tmp_path), folder, ["a.flac"])
        assert_audio(
            petaudio.convert(dataset.to_pandas(), tmp_path / "again", audio_root=folder, engine="local"),
            folder,
            ["a.flac"],
        )


def test_a_list_that_has_none_of_the_ids_is_refused(tmp_path):
    with pytest.raises(petaudio.PetaudioError, match=r"text\.txt has none of the ids in wav\.scp"):
        converted(write(tmp_path / "in", {"a.wav": 0.1, "wav.scp": "a a.wav", "text.txt": "u1 hello"}), tmp_path)
