import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from petaudio import PetaudioError
from petaudio.sources.text import json_text
from petaudio.sources.text import window as text_window
from tests.support import convert, rows_of, write_lines

ROWS = [{"id": number, "text": f'é {number}\u2028𝄞 "{{[,', "tags": ["a"] * (number % 3)} for number in range(2500)]
SHAPES = {
    "lines": lambda rows: "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows),
    "array": lambda rows: json.dumps(rows, ensure_ascii=False),
    "array, a row a line": lambda rows: "[\n" + ",\n".join(map(json.dumps, rows)) + "\n]\n",
    "keyed": lambda rows: json.dumps({f"k{n}": row for n, row in enumerate(rows)}, indent=1, ensure_ascii=False),
}


def read(tmp_path, content, **options):
    (source := tmp_path / "in.json").write_bytes(content.encode() if isinstance(content, str) else content)
    return convert(source, tmp_path / "out", overwrite=True, **options)


def without_keys(rows):
    return [{name: value for name, value in row.items() if name != "record_key"} for row in rows]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("utf-16-be", "\r")]
)
def test_every_shape_and_encoding_gives_the_same_rows_across_splits(tmp_path, shape, encoding, newline):
    content = SHAPES[shape](ROWS).replace("\n", newline).encode(encoding)
    assert without_keys(rows_of(read(tmp_path, content, rows_per_group=100))) == ROWS


@given(
    rows=st.lists(st.fixed_dictionaries({"a": st.text(), "b": st.floats(allow_nan=False)}), min_size=1, max_size=8),
    shape=st.sampled_from(list(SHAPES)),
    read_bytes=st.integers(1, 9),
)
def test_records_survive_any_cut_of_the_stream(tmp_path, monkeypatch, rows, shape, read_bytes):
    (path := tmp_path / "in.json").write_text(SHAPES[shape](rows))
    with path.open("rb") as file:
        found = json_text.detect("in.json", file)
        monkeypatch.setattr(text_window, "_READ_BYTES", read_bytes)
        position, values = found.start, []
        while record := next(iter(reader := json_text.RecordReader(found, file, position)), None):
            values.append(record.value)
            position = reader.position()
    assert values == rows


def test_a_large_object_is_not_held_in_memory(tmp_path):
    import tracemalloc

    (path := tmp_path / "in.json").write_text(json.dumps({str(n): {"text": "x" * 1000} for n in range(20000)}))
    tracemalloc.start()
    with path.open("rb") as file:
        found = json_text.detect("in.json", file)
        count = sum(1 for _ in json_text.RecordReader(found, file, found.start))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 20000 and peak < path.stat().st_size / 2


@pytest.mark.parametrize(
    "bad", [b'{"id": 1, "text": ', b"[1, 2]", b"oops", b'{"text": "\xe9"}', b'{"text": "\\ud800"}', b"[" * 5000]
)
@pytest.mark.parametrize("line", [1, 3, 6])
def test_a_malformed_line_is_rejected_with_its_number(tmp_path, bad, line):
    lines = [json.dumps({"id": number, "text": "ok"}).encode() for number in range(5)]
    lines.insert(line - 1, bad)
    dataset = read(tmp_path, b"\r\n".join(lines))
    assert [row["id"] for row in rows_of(dataset)] == list(range(5))
    (reject,) = dataset.rejects().itertuples()
    assert (reject.source, reject.line, reject.kind) == (str(tmp_path / "in.json"), line, "malformed")
    assert reject.record == bad.decode(errors="surrogateescape").encode(errors="backslashreplace").decode()


def test_line_numbers_hold_in_later_splits_and_after_blank_lines(tmp_path):
    lines = [*ROWS[:2000], "", "   ", "{broken", *ROWS[2000:]]
    dataset = convert(write_lines(tmp_path / "in.json", lines), tmp_path / "out", rows_per_group=50)
    assert len(dataset) == 2500 and dataset.rejects()["line"].tolist() == [2003]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('[\n{"a": 1},\n{"a": 2,,},\n{"a": 3}]', "line 3: not valid JSON"),
        ('{\n"x": {"a": 1},\n"y": {"a": 2', "line 3: .*ends too early"),
        ('[{"a": 1}]\n[{"a": 2}]', "line 2: .*more text after"),
        ('{"pitch": {"0": 60, "1": 61}, "velocity": {"0": 1, "1": 2}}', "orient='records'"),
        ("to be written\n", "is not JSON"),
        ("\n \n", "is empty"),
        ("[]", "holds no rows"),
        ("{}", "holds no rows"),
    ],
)
def test_a_file_whose_rows_cannot_be_told_apart_is_refused(tmp_path, content, message):
    with pytest.raises(PetaudioError, match=rf"in\.json.*{message}"):
        read(tmp_path, content)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("values", "stored"),
    [
        ([1, 2.5, None], [1.0, 2.5, None]),
        ([1.0, 2.0], [1.0, 2.0]),
        ([1, 2.0, "3"], [1, 2, 3]),
        (["1", "2"], ["1", "2"]),
        ([7, "007"], ["7", "007"]),
        ([True, 1], ["true", "1"]),
        ([2**62 + 1, 0.5], [str(2**62 + 1), "0.5"]),
        ([2**70], [str(2**70)]),
        ([[], [1], None, [2.5]], [[], [1.0], None, [2.5]]),
        ([["a"], "b"], ['["a"]', "b"]),
        ([{"x": 1}, {"y": [True]}], [{"x": 1, "y": None}, {"x": None, "y": [True]}]),
        ([{}, None], ["{}", None]),
    ],
)
def test_values_that_disagree_share_a_type_that_loses_none(tmp_path, values, stored):
    files = [write_lines(tmp_path / f"{n}.json", [{"id": n, "value": value}]) for n, value in enumerate(values)]
    together = write_lines(tmp_path / "all.json", [{"id": n, "value": value} for n, value in enumerate(values)])
    for source in (files, together):
        assert repr([row["value"] for row in rows_of(convert(source, tmp_path / "out", overwrite=True))]) == repr(
            stored
        )


def test_keys_are_kept(tmp_path):
    rows = rows_of(read(tmp_path, '{"a": {"key": "C"}, "a": {"key": "D", "record_key": "x"}}'))
    assert [list(row.values()) for row in rows] == [["C", "a", None], ["D", "x", "a"]]
    dataset = read(tmp_path, '{"C#4": {"pitch": "61", "velocity": 25.0}}', audio_column=False)
    assert repr(rows_of(dataset)) == repr([{"pitch": 61, "velocity": 25, "note_str": "C#4"}])


def test_nsynth_integers_saved_as_floats_are_integers(data, tmp_path):
    source = data / "nsynth/examples_float_ints_200.json"
    dataset = convert(source, tmp_path, audio_column=False)
    assert rows_of(dataset) == list(json.loads(source.read_text()).values())
    assert {str(dataset.schema.field(name).type) for name in ("pitch", "velocity", "note", "sample_rate")} == {"int64"}


def test_in_a_table_of_notes_nan_is_missing_and_a_column_of_words_stays_words(tmp_path):
    rows = [{"note_str": "a", "pitch": pitch, "note": "C4"} for pitch in (60, float("nan"))]
    dataset = convert(write_lines(tmp_path / "in.json", rows), tmp_path / "out", audio_column=False)
    assert repr([(row["pitch"], row["note"]) for row in rows_of(dataset)]) == repr([(60, "C4"), (None, "C4")])
