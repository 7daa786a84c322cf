import re

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import petaudio
from tests.sources.support import assert_audio, column, converted, texts, write
from tests.support import loaded, upload

pytestmark = pytest.mark.filterwarnings("error::petaudio.PetaudioWarning")
LAYOUTS = {
    "LibriSpeech": (
        {
            "7/1/7-1-0.flac": 0.1,
            "7/1/7-1.trans.txt": "7-1-0 ONE A\n",
            "8/2/8-2-0.flac": 0.1,
            "8/2/8-2.trans.txt": "8-2-0 TWO B",
        },
        {"speaker": ["7", "8"], "chapter": ["1", "2"]},
    ),
    "LibriTTS": (
        {
            "7/1/7_1_0.wav": 0.1,
            "7/1/7_1_0.normalized.txt": "ONE A",
            "7/1/7_1_0.original.txt": "1 A",
            "7/1/7_1.trans.tsv": "x",
        }
        | {"8/2/8_2_0.wav": 0.1, "8/2/8_2_0.normalized.txt": "TWO B", "8/2/8_2_0.original.txt": "2 B"},
        {"speaker": ["7", "8"], "chapter": ["1", "2"], "original_text": ["1 A", "2 B"]},
    ),
    "MLS": (
        {"dev/audio/7/1/7_1_0.flac": 0.1, "dev/transcripts.txt": "7_1_0\tONE A\r\n"}
        | {"train/audio/8/2/8_2_0.flac": 0.1, "train/transcripts.txt": "\ufeff8_2_0\tTWO B\r\n"},
        {"speaker": ["7", "8"], "chapter": ["1", "2"], "split": ["dev", "train"]},
    ),
    "VCTK": (
        {"wav48/p1/p1_1_mic1.flac": 0.1, "txt/p1/p1_1.txt": "ONE A\n", "wav48/p2/p2_1_mic2.flac": 0.1}
        | {"txt/p2/p2_1.txt": "TWO\nB\n", "speaker-info.txt": "ID AGE", "README.txt": "Read me"},
        {"speaker": ["p1", "p2"]},
    ),
    "CMU ARCTIC": (
        {"bdl/wav/a1.wav": 0.1, "bdl/etc/txt.done.data": '( a1 "ONE A" )\n'}
        | {"slt/wav/a1.wav": 0.1, "slt/etc/txt.done.data": '( a1 "TWO B" )\n'},
        {"folder_1": ["bdl", "slt"]},
    ),
    "AISHELL": (
        {"wav/S01/BS01W1.wav": 0.1, "wav/S02/BS02W1.wav": 0.1, "transcript/all_v1.txt": "BS02W1 TWO B\nBS01W1 ONE A\n"},
        {"speaker": ["S01", "S02"]},
    ),
    "TIMIT": (
        {"TRAIN/DR1/F0/SA1.WAV": 0.1, "TRAIN/DR1/F0/SA1.TXT": "0 1600 ONE A\n"}
        | {"TRAIN/DR2/M0/SA1.WAV": 0.1, "TRAIN/DR2/M0/SA1.TXT": "0 1600 TWO B\n"},
        {"folder_1": ["DR1", "DR2"], "folder_2": ["F0", "M0"]},
    ),
    "Sphinx": ({"wav/a1.wav": 0.1, "wav/a2.wav": 0.1, "etc/x.transcription": "<s> ONE A </s> (a1)\nTWO B (a2)\n"}, {}),
    "ids with paths": (
        {"x/1.wav": 0.1, "y/1.wav": 0.1, "transcript.txt": "x/1.wav|ONE A\ny/1.wav|TWO B\n"},
        {"label": ["x", "y"]},
    ),
    "an id, and then a line of times": (
        {"a1.wav": 0.1, "a1.txt": "a1\tONE A\n[[0, 40]]", "a2.wav": 0.1, "a2.txt": "a2\tTWO B\n[[0, 40]]"},
        {},
    ),
    "beside": ({"x/1.wav": 0.1, "x/1.lab": "ONE A", "y/1.wav": 0.1, "y/1.wav.txt": "TWO B"}, {"label": ["x", "y"]}),
    "one folder of texts": (
        {"audio/x/1.wav": 0.1, "audio/y/2.wav": 0.1, "texts/1.txt": "ONE A", "texts/2.txt": "TWO B"},
        {"label": ["x", "y"]},
    ),
}


def own_columns(dataset):
    return {name: column(dataset, name) for name in dataset.schema.names if not name.startswith(("audio_", "path"))}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_corpus_has_its_transcripts_and_no_invented_label(tmp_path, layout):
    files, columns = LAYOUTS[layout]
    dataset = converted(folder := write(tmp_path / "in", files), tmp_path)
    assert_audio(dataset, folder, [name for name, value in files.items() if value == 0.1])
    assert own_columns(dataset) == columns | {"text": ["ONE A", "TWO B"]} and texts(dataset) == ["ONE A", "TWO B"]


@pytest.mark.spark_once
def test_transcripts_are_read_on_both_engines_and_from_a_store(tmp_path, engine, s3):
    folder = write(tmp_path / "in", LAYOUTS["LibriSpeech"][0] | {"9/3/9-3-0.wav": 0.1, "9/3/9-3-0.txt": "THREE"})
    url, options = s3
    dataset = converted(upload(folder, f"{url}/in", options), tmp_path, engine=engine, storage_options=options)
    assert column(dataset, "text") == ["ONE A", "TWO B", "THREE"]


def test_a_pattern_of_clips_finds_the_texts_beside_them(tmp_path):
    folder = write(tmp_path / "in", LAYOUTS["LibriSpeech"][0] | {"7/1/notes.txt": "hello"})
    assert texts(converted(f"{folder}/*/*/*.flac", tmp_path)) == ["ONE A", "TWO B"]


def test_a_clip_never_gets_the_text_of_its_namesake(tmp_path):
    folder = write(
        tmp_path / "in", {"x/1.wav": 0.1, "x/1.txt": "ONE", "y/1.wav": 0.1, "z/2.wav": 0.1, "z/2.txt": "TWO"}
    )
    dataset = converted(folder, tmp_path)
    assert column(dataset, "text") == ["ONE", "TWO"]
    assert "no transcript" in dataset.rejects()["reason"][0] and "y/1.wav" in str(dataset.rejects().iloc[0].tolist())


def test_two_transcripts_of_one_clip_are_not_chosen_between(tmp_path):
    folder = write(tmp_path / "in", {"a1.wav": 0.1, "text_de.txt": "a1 ja ja", "text_en.txt": "a1 yes yes"})
    with pytest.raises(petaudio.PetaudioError, match="more than one transcript"):
        converted(folder, tmp_path)


@pytest.mark.parametrize(
    ("names", "columns"),
    [
        (["test/a", "train/a"], {"split": ["test", "train"]}),
        (["Dev/x/a", "train-100/y/a"], {"split": ["Dev", "train-100"], "label": ["x", "y"]}),
        (["x/test/a", "y/train/a"], {"split": ["test", "train"], "label": ["x", "y"]}),
        (["test/audio/a", "train/audio/a"], {"split": ["test", "train"]}),
        (["bell/a", "train/a"], {"label": ["bell", "train"]}),
        (["train/x/a", "train/y/a"], {"label": ["x", "y"]}),
        (["clean_testset_wav/a", "clean_trainset_wav/a"], {"split": ["clean_testset_wav", "clean_trainset_wav"]}),
        (["cv/mix/a", "tr/mix/a"], {"split": ["cv", "tr"]}),
        (["test_1", "train_1"], {"split": ["test", "train"]}),
        (["fold1/x/a", "fold2/y/a"], {"folder_1": ["fold1", "fold2"], "label": ["x", "y"]}),
        (["anna/x/a", "bert/y/a"], {"folder_1": ["anna", "bert"], "folder_2": ["x", "y"]}),
        (["id10001/x/1", "id10002/y/1"], {"speaker": ["id10001", "id10002"], "video": ["x", "y"]}),
    ],
)
def test_folders_named_for_splits_give_a_split_and_never_a_label(tmp_path, names, columns):
    dataset = converted(write(tmp_path / "in", {f"{name}.wav": 0.1 for name in names}), tmp_path)
    assert own_columns(dataset) == columns and bool(re.search(r"split\(\)\['\w*tr", str(dataset))) == (
        "split" in columns
    )


def test_tables_and_parquet_in_splits_are_told_apart(tmp_path):
    files = {"test/a.wav": 0.1, "test/metadata.csv": "file_name\na.wav", "train/a.wav": 0.2}
    dataset = converted(folder := write(tmp_path / "in", files | {"train/metadata.csv": "file_name\na.wav"}), tmp_path)
    assert [len(row["samples"]) for row in loaded(dataset, filters=("split", "=", "train"))] == [3200]
    for name in ("test", "train"):
        pq.write_table(pa.table({"id": [1]}), folder / f"test/{name}-00000-of-00001.parquet")
    assert column(converted(f"{folder}/test/*.parquet", tmp_path), "split") == ["test", "train"]


def test_speech_commands_and_urbansound8k(tmp_path):
    lists = {"validation_list.txt": "go/b.wav\n", "testing_list.txt": "up/a.wav\n"}
    dataset = converted(write(tmp_path / "1", {"go/a.wav": 0.1, "go/b.wav": 0.1, "up/a.wav": 0.1} | lists), tmp_path)
    assert own_columns(dataset) == {"label": ["go", "go", "up"], "split": ["train", "validation", "test"]}
    table = "slice_file_name,start,end,fold\na.wav,7.5,8,3\nb.wav,0,0.25,10\n"
    files = {"audio/fold3/a.wav": 0.5, "audio/fold10/b.wav": 0.25}
    folder = write(tmp_path / "2", files | {"metadata/UrbanSound8K.csv": table})
    assert_audio(converted(folder, tmp_path), folder, list(files))


def test_a_loader_says_once_what_it_understood_and_notices_a_new_transcript(tmp_path, capsys):
    folder = write(tmp_path / "in", {"a.wav": 0.1, "a.txt": "old"})
    assert texts(folder) == texts(folder) == ["old"]
    assert capsys.readouterr().err.count("audio from 'path'; text from 'text'") == 1
    assert texts(write(folder, {"a.txt": "newer"})) == ["newer"]
