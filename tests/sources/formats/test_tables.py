import csv
import gzip
import io

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import petaudio
from tests.support import convert, loaded, rows_of, samples_of, wav_bytes, write_lines, write_noise

HEADER = ["file_name", "text", "votes", "score"]
ROWS = [["a b.wav", 'He said "no", twice', 49, 0.5], ["c.wav", "007", None, 1.25], ["d.wav", "né; a|b\nc", 3, 2.0]]


def table(rows=ROWS, header=HEADER, **dialect):
    csv.writer(text := io.StringIO(), lineterminator="\n", **dialect).writerows([header, *rows])
    return text.getvalue()


def read(tmp_path, content, name="in.csv", **options):
    (path := tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return convert(path, tmp_path / "out", overwrite=True, audio_column=False, **options)


SAVED = {
    "clean": table(),
    "BOM and CRLF": table().replace("\n", "\r\n").encode("utf-8-sig"),
    "UTF-16 with tabs": table(delimiter="\t").encode("utf-16"),
    "pipes": table(delimiter="|"),
    "semicolons and decimal commas": table(delimiter=";")
    .replace("0.5", "0,5")
    .replace("1.25", "1,25")
    .replace("2.0", "2"),
    "Excel's sep line": "sep=;\n" + table(delimiter=";"),
    "all quoted": table(quoting=csv.QUOTE_ALL, delimiter="\t"),
    "Spark's escapes": table().replace('""', '\\"'),
    "blank lines": "\n" + table().replace("0.5\n", "0.5\n\n,,,\n") + "\n\n",
    "a title": "Clips, second batch\n\n" + table(),
    "a padded title": "Second batch,,,\n" + table(),
    "header case and spaces": table(header=[" File Name", "TEXT ", "votes", "score"]),
    "floats and n/a": table().replace("49", "49.0").replace(",,", ",n/a,"),
    "a margin": table([[*row, ""] for row in ROWS], [*HEADER, ""]),
    "joined files": table(ROWS[:1]) + table(ROWS[1:]),
    "gzipped": gzip.compress(table().encode()),
}


@pytest.mark.parametrize("how", SAVED)
def test_a_table_gives_the_same_rows_however_it_was_saved(tmp_path, how):
    assert repr(rows_of(read(tmp_path, SAVED[how], on_error="raise"))) == repr(
        [dict(zip(HEADER, row, strict=True)) for row in ROWS]
    )


@given(
    st.lists(st.text(' a"\\,;|\t\né', min_size=1).filter(str.strip), min_size=1, max_size=5), st.sampled_from(",;\t|")
)
def test_what_the_csv_module_writes_is_read_back(tmp_path, texts, separator):
    content = table(
        [[f"{n}.wav", text] for n, text in enumerate(texts)],
        ["path", "text"],
        delimiter=separator,
        quoting=csv.QUOTE_ALL,
    )
    assert [row["text"] for row in rows_of(read(tmp_path, content, on_error="raise"))] == texts


def test_cells_of_several_lines_and_line_numbers_hold_across_splits(tmp_path):
    rows = [[f"{n}.wav", f"one\ntwo {n}"] for n in range(2500)]
    dataset = read(tmp_path, table(rows, ["path", "text"]) + '"x.wav",a,b\n', rows_per_group=100)
    assert [list(row.values()) for row in rows_of(dataset)] == rows and dataset.rejects()["line"].tolist() == [5002]


@pytest.mark.parametrize("separator", ",\t|")
def test_a_stray_quote_swallows_no_row(tmp_path, separator):
    texts = ['"Open', "plain", 'closed" here', '"Both" and more', "last"]
    content = "".join(
        f"{name}{separator}{text}\n" for name, text in [("path", "text"), *(("a.wav", each) for each in texts)]
    )
    assert [row["text"] for row in rows_of(read(tmp_path, content))] == texts


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("a.wav|Hello there|3\n", {"path": "a.wav", "text": "Hello there", "speaker": 3}),
        ("a.wav|p225|Hello there\n", {"path": "a.wav", "speaker": "p225", "text": "Hello there"}),
        ('LJ1|"Quoted whole."|1 2\n', {"id": "LJ1", "text": '"Quoted whole."', "normalized_text": "1 2"}),
        ("a.wav,yes\nb.wav,no\n", {"path": "a.wav", "text": "yes"}),
        ("path, text\na.wav, yes\n", {"path": "a.wav", "text": "yes"}),
        ("Well, then, go.\nNo, I stay; really.\nFine\n", {"text": "Well, then, go."}),
        ("[laughter] yes\nno\n", {"text": "[laughter] yes"}),
        ("utt1\tyes\nutt2\tno\n", {"id": "utt1", "text": "yes"}),
        ("p225|p225_1|Go on\np225|p225_2|No\n", {"speaker": "p225", "id": "p225_1", "text": "Go on"}),
        ('a.wav| Go on\nb.wav|"Say ""no"""\n', {"path": "a.wav", "text": "Go on"}),
        ("a.wav\nb.wav\n", {"path": "a.wav"}),
    ],
)
def test_lists_and_plain_text_get_names_for_their_columns(tmp_path, content, expected):
    assert rows_of(read(tmp_path, content, "in.txt", on_error="raise"))[0] == expected


CLIPS = [["LJ1-1", "In 1469, they met.", "In fourteen"], ["LJ1-2", "So; be it", "So be"], ["LJ1-3", "No more", "No"]]
LISTS = {
    "clean": lambda rows: table(rows[1:], rows[0], delimiter="|"),
    "tabs": lambda rows: table(rows[1:], rows[0], delimiter="\t"),
    "commas": lambda rows: table(rows[1:], rows[0]),
    "semicolons": lambda rows: table(rows[1:], rows[0], delimiter=";"),
    "a title": lambda rows: "Clips\n\n" + LISTS["clean"](rows),
    "a padded title": lambda rows: "Second batch||\n||\n" + LISTS["clean"](rows),
    "export details": lambda rows: "Exported by|me|\nRows|3|\n" + LISTS["clean"](rows),
    "spaces after separators": lambda rows: LISTS["clean"](rows).replace("|", "| "),
    "the clip last": lambda rows: LISTS["clean"]([[*row[1:], row[0]] for row in rows]),
}


@pytest.mark.parametrize(("column", "extension"), [("id", ""), ("path", ".wav")])
@pytest.mark.parametrize("how", LISTS)
def test_a_list_with_no_header_finds_its_audio_however_it_was_saved(tmp_path, how, column, extension):
    files = [str(write_noise(tmp_path / f"wavs/{row[0]}.wav", 0.01)) for row in CLIPS]
    rows = [[row[0] + extension, *row[1:]] for row in CLIPS]
    (source := tmp_path / "metadata.csv").write_text(LISTS[how](rows))
    found = rows_of(convert(source, tmp_path / "out", on_error="raise"))
    assert [[row[column], row["text"], row["normalized_text"]] for row in found] == rows
    assert [row["audio_uri"] for row in found] == files


@pytest.mark.parametrize("at", [0, 1])
def test_an_id_with_a_space_does_not_hide_the_audio(tmp_path, at):
    rows = [["my clip" if number == at else row[0], *row[1:]] for number, row in enumerate(CLIPS)]
    files = [str(write_noise(tmp_path / f"wavs/{row[0]}.wav", 0.01)) for row in rows]
    (source := tmp_path / "metadata.csv").write_text(LISTS["clean"](rows))
    assert [row["audio_uri"] for row in rows_of(convert(source, tmp_path / "out"))] == files


def test_a_line_break_in_a_name_does_not_break_the_message(tmp_path):
    source = write_lines(tmp_path / "m.json", [{"audio_filepath": "a\nb.wav"}])
    with pytest.raises(petaudio.PetaudioError, match=r"tried .*/a\\nb\.wav") as raised:
        convert(source, tmp_path / "out", on_error="raise")
    assert "\n" not in str(raised.value)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("path,Path\na,b\n", "line 1: two columns are named 'path'"),
        ("1,2\n3,4\n", "has no header"),
        ("path,text\n", "holds no rows"),
        ("<!DOCTYPE html><p>404", "is HTML"),
        (b"PK\x03\x04....", "Excel workbook"),
        (bytes(range(256)) * 4, "no format that petaudio reads"),
        ("path,text\na.wav,né\n".encode("cp1252"), "line 2: text is not valid text; save the file as UTF-8"),
        ("path,text\na.wav,one\0\n", "line 2: it has a NUL byte"),
        ("path,label\na.wav,one, two\n", r"line 2: it has 3 cell\(s\) where the file has 2"),
    ],
)
def test_an_ambiguous_file_is_refused_with_the_cause(tmp_path, content, message):
    with pytest.raises(petaudio.PetaudioError, match=rf"in\.csv.*{message}"):
        read(tmp_path, content)


@pytest.mark.parametrize("word", ["many", '"1,234"', "\uff14\uff19"])
def test_a_word_among_numbers_loses_no_value(tmp_path, word):
    rows = rows_of(read(tmp_path, f"id,votes\n1,2\n2,3\n3,{word}\n"))
    assert [row["votes"] for row in rows] == ["2", "3", word.strip('"')]


def test_a_thousands_point_among_decimal_commas_loses_no_value(tmp_path):
    rows = rows_of(read(tmp_path, "id;score\n1;0,5\n2;1.200,75\n3;3,5\n"))
    assert [row["score"] for row in rows] == ["0,5", "1.200,75", "3,5"]


def test_a_line_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("petaudio.sources.text.window.MAX_RECORD_CHARACTERS", 2**21)
    with pytest.raises(petaudio.PetaudioError, match="line 2: one record is longer than"):
        read(tmp_path, "text\n" + "x" * 2**23)


def test_esc50_audiofolder_and_bare_folders(tmp_path):
    write_noise(tmp_path / "esc/audio/1-100-A-0.wav", 0.1)
    (tmp_path / "esc/meta").mkdir()
    (tmp_path / "esc/meta/esc50.csv").write_text("filename,fold,category,esc10\n1-100-A-0.wav,1,dog,True\n")
    (row,) = rows_of(convert(tmp_path / "esc", tmp_path / "1"))
    assert (row["fold"], row["esc10"], row["audio_frames"]) == (1, True, 1600)
    for split in ("test", "train"):
        write_noise(tmp_path / "hf" / split / "a.wav", 0.1)
    assert [row["split"] for row in rows_of(convert(tmp_path / "hf", tmp_path / "hf/out"))] == ["test", "train"]
    for split in ("test", "train"):
        write_lines(tmp_path / "hf" / split / "metadata.jsonl", [{"file_name": "a.wav", "text": split}])
    assert [row["audio_uri"] for row in rows_of(convert(tmp_path / "hf", tmp_path / "2"))] == [
        f"{tmp_path}/hf/{split}/a.wav" for split in ("test", "train")
    ]


def test_hugging_faces_audio_struct_converts_and_loads_as_it_is(tmp_path, engine):
    clips = [wav_bytes(seed=n, kind="FLAC") for n in range(3)]
    (tmp_path / "2.flac").write_bytes(clips[2])
    audio = [{"bytes": clip if n < 2 else None, "path": f"{n}.flac"} for n, clip in enumerate(clips)]
    pq.write_table(pa.table({"path": ["elsewhere.mp3"] * 3, "audio": audio}), source := tmp_path / "train-0.parquet")
    dataset = convert(source, tmp_path / "out", engine=engine)
    assert dataset.schema.field("audio").type == pq.read_schema(source).field("audio").type
    assert [row["audio_encoded"] for row in rows_of(dataset)] == clips
    for each in (dataset, source):
        for row, clip in zip(loaded(each), clips, strict=True):
            assert np.array_equal(row["samples"], samples_of(io.BytesIO(clip)))


def test_partitioned_parquet_and_a_limit(tmp_path):
    frame = pd.DataFrame({"id": range(3000), "part": [1] * 1500 + [2] * 1500})
    frame.to_parquet(tmp_path / "in", partition_cols=["part"], row_group_size=400)
    assert rows_of(convert(tmp_path / "in", tmp_path / "a", rows_per_group=100)) == frame.to_dict("records")
    lines = [write_lines(tmp_path / f"{n}.json", [{"id": 2 * n}, {"id": 2 * n + 1}]) for n in range(2)]
    (broken := tmp_path / "never read.json").write_text("[{")
    for source in (tmp_path / "in", frame, [*lines, broken]):
        assert [row["id"] for row in rows_of(convert(source, tmp_path / "b", limit=3, overwrite=True))] == [0, 1, 2]


def test_a_header_that_is_not_utf8_is_refused_with_its_line(tmp_path):
    (path := tmp_path / "a.csv").write_bytes("text,durée\nsome words,1\n".encode("latin-1"))
    with pytest.raises(petaudio.PetaudioError, match=r"a\.csv line 1: the header.*UTF-8"):
        convert(path, tmp_path / "out")


@pytest.mark.parametrize("name", ["nsynth.yaml", "a.YML", "a.toml"])
def test_a_file_of_settings_is_not_taken_for_lines_of_text(tmp_path, name):
    (path := tmp_path / name).write_text("recipe: nsynth\nsource: examples.json\n")
    with pytest.raises(petaudio.PetaudioError, match=f"{name} is .*not read as rows.*--config"):
        convert(path, tmp_path / "out")


@pytest.mark.parametrize("other", ["audio_filepath,text\nx.wav,hello\n", "path,text\nx.wav,hello\n"])
def test_a_folder_of_different_tables_is_refused_with_both_names(tmp_path, other):
    (source := tmp_path / "in").mkdir()
    (source / "a.csv").write_text("note_str,pitch\nx,60\n")
    (source / "b.csv").write_text(other)
    with pytest.raises(
        petaudio.PetaudioError, match=r"mixes different tables: (?=.*a\.csv)(?=.*b\.csv).*note_str.*by itself"
    ):
        convert(source, tmp_path / "out")
    assert len(convert(source, tmp_path / "out", audio_column=False)) == 2
