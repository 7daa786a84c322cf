"""A clip that a corpus holds out, by any of its files or folders, is never a training row."""

import pytest

import petaudio
from tests.sources.support import column, converted, write

TEXT = "two foxes slept under the cart"
NAMES = ["a1", "b2", "c3", "d4"]
CLIPS = {f"wav/{name}.wav": 0.1 for name in NAMES}
TRANSCRIBED = CLIPS | {f"wav/{name}.txt": TEXT for name in NAMES}
IN_FOLDERS = dict.fromkeys(["dev/a1.wav", "test/b2.wav", "test/c3.wav", "train/d4.wav"], 0.1)
CASES = {
    "a list and a table": (
        TRANSCRIBED | {"test.txt": "a1", "dev.csv": "file,speaker\nb2.wav,anna"},
        ["test", "dev", "train", "train"],
    ),
    "a list and JSON lines": (
        TRANSCRIBED | {"test.txt": "a1", "dev.jsonl": [{"speaker": "anna", "file": "wav/b2.wav"}]},
        ["test", "dev", "train", "train"],
    ),
    "a list of some test clips": (IN_FOLDERS | {"test_core.txt": "b2"}, ["dev", "test", "test", "train"]),
    "a list that holds out a training clip": (IN_FOLDERS | {"val.txt": "d4"}, ["dev", "test", "test", "val"]),
    "a list and transcripts for each split": (
        CLIPS | {"train_text.txt": f"a1 {TEXT}\nb2 {TEXT}\nc3 {TEXT}", "test_text.txt": f"d4 {TEXT}", "val.lst": "b2"},
        ["train_text", "val", "train_text", "test_text"],
    ),
    "a list and a table for each split": (
        CLIPS | {"train.csv": "file,x\na1,u\nb2,v\nc3,u", "test.csv": "file,x\nd4,v", "val.txt": "b2"},
        ["train", "val", "train", "test"],
    ),
    "a table of every clip": (
        TRANSCRIBED | {"test.txt": "a1", "eval_scores.csv": "file,snr\na1,9\nb2,8\nc3,9\nd4,7"},
        ["test", "train", "train", "train"],
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_a_list_for_one_split_leaves_the_other_splits_as_they_are(tmp_path, case):
    files, splits = CASES[case]
    assert column(converted(write(tmp_path / "in", files), tmp_path), "split") == splits


def test_folds_are_not_taken_for_splits(tmp_path):
    folds = {"fold1_test.txt": "a1\nb2", "fold1_train.txt": "c3 anna\nd4 bert"}
    folds |= {"fold2_test.txt": "c3\nd4", "fold2_train.txt": "a1 anna\nb2 bert"}
    with pytest.raises(petaudio.PetaudioError, match="may hold splits"):
        converted(write(tmp_path / "in", TRANSCRIBED | folds), tmp_path)


SCENES = CLIPS | {
    "meta.csv": "filename\tscene\tcity\n" + "".join(f"wav/{name}.wav\tbus {name}\toslo\n" for name in NAMES),
    "setup/fold1_train.csv": "filename\tscene\nwav/a1.wav\tbus a1\nwav/b2.wav\tbus b2",
    "setup/fold1_evaluate.csv": "filename\tscene\nwav/c3.wav\tbus c3",
    "setup/fold1_test.csv": "filename\nwav/c3.wav",
}


def test_a_table_of_all_clips_gets_its_splits_from_tables_that_repeat_it(tmp_path):
    dataset = converted(write(tmp_path / "in", SCENES), tmp_path)
    assert column(dataset, "split") == ["train", "train", "test", "unassigned"]
    assert column(dataset, "scene") == [f"bus {name}" for name in NAMES]


def test_a_table_for_a_split_that_has_other_columns_is_not_passed_over(tmp_path):
    files = SCENES | {"setup/fold1_train.csv": "filename\tmood\nwav/a1.wav\tcalm\nwav/b2.wav\tbusy"}
    with pytest.raises(petaudio.PetaudioError, match=r"not read: .*fold1_train\.csv"):
        converted(write(tmp_path / "in", files), tmp_path)
