"""Bounds as people and spreadsheets write them, in tables under any name."""

import pandas as pd
import pytest

import petaudio
from tests.sources.support import assert_audio, converted, write
from tests.support import rows_of

pytestmark = pytest.mark.filterwarnings("error::petaudio.PetaudioWarning")
PARTS = [("a.wav", 0.5, 1.6), ("a.wav", 2, 3.25)]


def source(tmp_path, content, name="t.csv"):
    return write(tmp_path / "in", {"a.wav": 4, name: content}) / name


@pytest.mark.parametrize(
    "content",
    [
        "file;start;end\na.wav;0,5;1,6\na.wav;2;3,25",
        "file\tstart\tend\na.wav\t0,5\t1,6\na.wav\t2\t3,25",
        'file,start,end\na.wav,"0,5","1,6"\na.wav,2,"3,25"',
        "file;start;end\na.wav;0,500;1,600\na.wav;2,000;3,250",
        "file,start,end\na.wav,0.500,1.600\na.wav,2.000,3.250",
        "file\toffset\tduration\na.wav\t0,5\t1,1\na.wav\t2\t1,25",
        [{"file": "a.wav", "start": "0,5", "end": "1,6"}, {"file": "a.wav", "start": 2, "end": "3,25"}],
    ],
)
def test_a_decimal_comma_or_point_gives_the_same_segments(tmp_path, content):
    assert_audio(converted(source(tmp_path, content), tmp_path), tmp_path / "in", PARTS)


@pytest.mark.parametrize(
    "content",
    [
        "file;start_ms;end_ms\na.wav;500;1.600\na.wav;2.000;3.250",
        "file;start;end;score\na.wav;500;1.600;0,5\na.wav;2.000;3.250;1,5",
        'file,start_ms,end_ms\na.wav,500,"1,600"\na.wav,"2,000","3,250"',
        "file;start;end\na.wav;1,100;1,600\na.wav;2,000;3,250",
    ],
)
def test_a_mark_that_may_part_thousands_is_refused(tmp_path, content):
    with pytest.raises(petaudio.PetaudioError, match=r"\d[.,]\d00"):
        converted(source(tmp_path, content), tmp_path)


@pytest.mark.parametrize("names", ["start,end", "offset,duration"])
@pytest.mark.parametrize("bounds", ["n/a,1.6", "0.5,n/a", "NaN,1.6", "0.5,nan", "-,1.6", "0.5,?"])
def test_a_bound_that_is_unknown_rejects_its_row(tmp_path, names, bounds):
    dataset = converted(source(tmp_path, f"file,{names}\na.wav,1,2\na.wav,{bounds}\na.wav,1.5,2"), tmp_path)
    assert len(dataset) == 2 and dataset.rejects()["line"].tolist() == [3]


def test_a_start_that_is_missing_in_a_dataframe_rejects_its_row(tmp_path):
    frame = pd.DataFrame({"file": "a.wav", "start": [0.5, float("nan"), 2], "end": [1.6, 2, 3.25]})
    dataset = converted(frame, tmp_path, audio_root=source(tmp_path, "").parent)
    assert_audio(dataset, tmp_path / "in", PARTS)


@pytest.mark.parametrize("separator", [",", ";", "\t", "|"])
def test_a_table_reads_the_same_under_any_name(tmp_path, separator):
    content = "Sound file,Who is it,start,end\na.wav,Anna B,0.5,1.6\na.wav,Bert C,2,3.25".replace(",", separator)
    names = ["t.csv", "t.tsv", "t.txt", "t.json", "t.list", "t"]
    first, *others = (rows_of(converted(source(tmp_path, content, name), tmp_path)) for name in names)
    assert [row["Who is it"] for row in first] == ["Anna B", "Bert C"] and all(rows == first for rows in others)
