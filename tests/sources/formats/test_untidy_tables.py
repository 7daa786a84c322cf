import pytest

import petaudio
from petaudio.cli.main import main
from tests.sources.support import converted, write
from tests.support import rows_of

pytestmark = pytest.mark.filterwarnings("error::petaudio.PetaudioWarning")


def read(tmp_path, content, name="t.csv", **options):
    return converted(write(tmp_path, {name: content}) / name, tmp_path, audio_column=False, **options)


@pytest.mark.parametrize(
    ("name", "content", "last"),
    [
        ("t.csv", "utt,score\na|x,1\nb|x,2\n", {"utt": "b|x", "score": 2}),
        ("t.tsv", "utt\tscore\na,x;y\t1\nb,x;y\t2\n", {"utt": "b,x;y", "score": 2}),
        ("t.csv", "file,who|age\na.wav,x\nb.wav,y\n", {"file": "b.wav", "who|age": "y"}),
        ("t.csv", "who,Length [sec.]\nx,1.5\ny,2.5\n", {"who": "y", "Length [sec.]": 2.5}),
        ("t.csv", "file,text\na.wav,Hi\nb.wav,Well, no, sir\n", {"file": "b.wav", "text": "Well, no, sir"}),
        ("t.csv", "file,text,n\na.wav,Hi,1\nb.wav,Oh, no,2\n", {"file": "b.wav", "text": "Oh, no", "n": 2}),
        ("t.csv", "file,n\na.wav,1\nb,c.wav,2\n", {"file": "b,c.wav", "n": 2}),
        ("t.txt", "a.wav,Yes, sir\nb.wav,No, sir\n", {"path": "b.wav", "text": "No, sir"}),
        ("t.txt", "a.wav|Yes\nc.wav|Hm\nb.wav|A | B\n", {"path": "b.wav", "text": "A | B"}),
        ("t.txt", "a.wav Yes, sir\nb.wav No, not now\n", {"path": "b.wav", "text": "No, not now"}),
        ("t.txt", "Text, as ever, rules.\nSo, it goes, on.\n", {"text": "So, it goes, on."}),
        (
            "t.txt",
            "a.wav|花子|猫が眠っている\nb.wav|太郎|犬が走っている\n",
            {"path": "b.wav", "speaker": "太郎", "text": "犬が走っている"},
        ),
        (
            "t.txt",
            "a.wav|Jo Li|It is rather late now\nb.wav|Al Wu|We should all go home\n",
            {"path": "b.wav", "speaker": "Al Wu", "text": "We should all go home"},
        ),
        (
            "t.csv",
            '# made, today\n# id, at, tags\nx, 1.5, "a,b"\ny, 2.5, "c,d"\n',
            {"id": "y", "at": 2.5, "tags": "c,d"},
        ),
        ("t.txt", "a.wav|Speaker 1|yes\nb.wav|Speaker 2|no\n", {"path": "b.wav", "speaker": "Speaker 2", "text": "no"}),
        ("t.csv", 'path,text\na.wav,"open\nb.wav,shut"\n', {"path": "b.wav", "text": 'shut"'}),
        ("t.csv", "word,n\ntotal,3\nzoo,2\n", {"word": "zoo", "n": 2}),
    ],
)
def test_no_row_is_lost_and_columns_get_their_names(tmp_path, name, content, last):
    rows = rows_of(read(tmp_path, content, name, on_error="raise"))
    assert rows[-1] == last and len(rows) >= 2


@pytest.mark.parametrize(
    ("content", "line"),
    [
        ("who,n\nx,1\ny,2\nGrand total:,3\n,\n", 4),
        ("who,n\n-,(dB)\nx,1\ny,2\n", 2),
        ("who,n\n,-\nx,1\ny,2\n", 2),
        ("who;n\nx;1\ny;2\nTOTAL;3", 4),
    ],
)
def test_totals_and_units_are_set_aside_in_the_rejects(tmp_path, content, line):
    dataset = read(tmp_path, content, on_error="raise")
    assert rows_of(dataset) == [{"who": "x", "n": 1}, {"who": "y", "n": 2}] and dataset.rejects()["line"][0] == line


def test_a_list_that_cannot_be_told_asks_for_its_names(tmp_path):
    content = "a.wav|anna|stop\nb.wav|bert|left\n"
    with pytest.raises(petaudio.PetaudioError, match="column_names="):
        read(tmp_path, content)
    assert rows_of(read(tmp_path, content, column_names=["path", "who", "text"]))[1]["text"] == "left"
    for names in (list("abcd"), ["path", "text"]):
        with pytest.raises(petaudio.PetaudioError, match=f"{len(names)} names"):
            read(tmp_path, content, column_names=names)
    assert rows_of(read(tmp_path, "a.wav,7\nb.wav,8\n"))[0] == {"path": "a.wav", "column_2": 7}
    words = ["convert", str(tmp_path / "t.csv"), str(tmp_path / "out"), "--no-audio", "--engine", "local"]
    assert main([*words, "--column-names", "path,text"]) == 0
    assert [row["text"] for row in rows_of(petaudio.open_dataset(tmp_path / "out"))] == ["7", "8"]


def test_a_bad_line_does_not_make_a_short_fairseq_manifest_a_list(tmp_path):
    folder = write(tmp_path / "in", {"a.wav": 0.1, "b.wav": 0.1, "t.tsv": ".\na.wav\tn/a\nb.wav\t1600\n"})
    dataset = converted(folder / "t.tsv", tmp_path)
    assert "text" not in dataset.schema.names and dataset.rejects()["line"].tolist() == [2]
