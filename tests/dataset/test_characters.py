"""Finding rows by their characters, compared with a plain loop, and the index's record that spares reading files."""

import dataclasses
import os

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import petaudio
from petaudio.dataset.character_sets import CharacterSet, recorded_code_points
from petaudio.dataset.characters import rows_with_characters
from petaudio.dataset.dataset import stored_of
from petaudio.dataset.opening import open_together
from petaudio.dataset.stored import Stored
from petaudio.dataset.views.selection import select
from tests.support import REPOSITORY, convert, paths

TEXTS = ["plain", None, "", "café", "语音 7", "more", "🎵", "9"]


def is_not_a_letter(character):
    return not "a" <= character <= "z"


def found(stored, is_suspect=is_not_a_letter, texts=("text",)):
    batches = rows_with_characters(stored, texts, is_suspect, ["id"])
    return [pair for rows, table in batches for pair in zip(rows.tolist(), table["id"].to_pylist(), strict=True)]


def table_of(texts, first=0):
    return pa.table({"id": np.arange(first, first + len(texts)), "text": texts})


def assert_recorded(dataset):
    for part, path in zip(stored_of(dataset).index.parts, paths(dataset), strict=True):
        characters = set("".join(pq.read_table(path)["text"].drop_null().to_pylist()))
        assert set(map(chr, recorded_code_points(part.characters["text"]))) == characters


@pytest.mark.parametrize(
    "kind", [pa.string(), pa.large_string(), pa.binary(), pa.large_binary(), pa.dictionary(pa.int32(), pa.string())]
)
def test_rows_are_found_in_every_type_of_text(tmp_path, kind):
    texts = pa.array(TEXTS).dictionary_encode() if pa.types.is_dictionary(kind) else pa.array(TEXTS).cast(kind)
    pq.write_table(table_of(texts), tmp_path / "plain.parquet")
    for dataset in (petaudio.open_dataset(tmp_path / "plain.parquet"), convert(table_of(texts), tmp_path / "out")):
        assert found(stored_of(dataset)) == [(3, 3), (4, 4), (6, 6), (7, 7)]
    characters = CharacterSet()
    characters.add(pa.chunked_array([texts[3:4], texts[:0], texts[7:]]))
    assert "".join(map(chr, recorded_code_points(characters.record()))) == "9acfé"


@given(st.lists(st.none() | st.text()))
def test_the_record_has_exactly_the_characters_that_were_added(texts):
    characters = CharacterSet()
    for start in range(0, len(texts) + 1, 3):
        characters.add(pa.chunked_array([texts], pa.string())[start : start + 3])
    assert set(map(chr, recorded_code_points(characters.record()))) == set("".join(filter(None, texts)))


def test_bytes_that_are_no_utf8_count_as_the_replacement_character(tmp_path):
    stored = stored_of(convert(table_of([b"ok", b"caf\xc3", b"\xa9", "é".encode()]), tmp_path))
    assert found(stored, "\ufffd".__eq__) == [(1, 1), (2, 2)]


def test_any_of_several_columns_counts_and_other_types_have_no_characters(tmp_path):
    table = table_of(["a", "1", "2", "b"]).append_column("other", [["3", "4", "c", "d"]])
    stored = stored_of(convert(table.append_column("words", [[["5"]] * 4]), tmp_path))
    assert found(stored, texts=["text", "other", "id"]) == [(0, 0), (1, 1), (2, 2)]
    assert found(stored, texts=["id", "words", "absent"]) == []


def test_a_view_numbers_its_own_rows_across_batches(tmp_path):
    texts = ["7" if row % 1000 == 0 else "a" for row in range(150_000)]
    view = select(stored_of(convert(table_of(texts), tmp_path)), np.arange(len(texts)) % 16 > 0)
    kept = [row for row in range(len(texts)) if row % 16]
    assert found(view) == [(number, row) for number, row in enumerate(kept) if texts[row] == "7"]


def test_files_with_no_suspect_character_are_not_opened(tmp_path):
    for number, texts in enumerate((["one", "two"], ["three", "4"], ["five"])):
        dataset = convert(table_of(texts, 10 * number), tmp_path / "out", append=True)
    other = stored_of(convert(table_of(["6"], 30), tmp_path / "other"))
    stored = stored_of(petaudio.open_dataset(tmp_path / "out"))
    joined = open_together([stored, other], stored.storage)
    os.remove(paths(dataset)[0])
    os.remove(paths(dataset)[2])
    assert found(stored) == [(3, 11)]
    assert found(joined) == [(3, 11), (5, 30)]


@pytest.mark.spark_once
def test_every_writer_records_its_files_characters(tmp_path, engine):
    assert_recorded(convert(table_of(TEXTS), tmp_path, engine=engine, shuffle=True))
    dataset = convert(table_of(["ß", "x"], 10), tmp_path, engine=engine, append=True)
    assert_recorded(dataset)
    dataset = dataset.update(table_of(["ü"], 3), on="id")
    assert_recorded(dataset)
    dataset = dataset.delete([("id", "=", 10)])
    assert_recorded(dataset)
    assert_recorded(dataset.compact())
    assert_recorded(petaudio.open_dataset(tmp_path))


@pytest.mark.parametrize("record", ["", "no base64 é", "AAAA", "eJxjYGA="])
def test_a_file_whose_record_is_damaged_is_read(tmp_path, record):
    stored = stored_of(convert(table_of(["a", "1"]), tmp_path))
    parts = [dataclasses.replace(part, characters={"text": record}) for part in stored.index.parts]
    assert found(Stored(stored.url, dataclasses.replace(stored.index, parts=parts), stored.storage)) == [(1, 1)]


def test_format_1_has_no_record_and_is_read():
    dataset = petaudio.open_dataset(REPOSITORY / "tests/released/fixtures_1/linked")
    rows = dataset.to_pandas(["id", "text"])
    expected = [(number, row.id) for number, row in enumerate(rows.itertuples()) if "1" in row.text]
    assert expected and found(stored_of(dataset), "1".__eq__) == expected


def test_the_record_of_thousands_of_chinese_characters_is_small():
    points = np.random.default_rng(0).choice(np.arange(0x4E00, 0xA000), 4000, replace=False)
    characters = CharacterSet()
    characters.add(pa.chunked_array([["".join(map(chr, points))]]))
    assert len(characters.record()) < 3000
