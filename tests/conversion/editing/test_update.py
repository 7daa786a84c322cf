import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import petaudio
from petaudio.dataset.dataset import stored_of
from tests.conversion.editing.support import column, contents, corpus, delivery, require_sound, text
from tests.support import convert, numbered, wav_bytes, write_lines, write_noise


@pytest.fixture(scope="module")
def unchanging(tmp_path_factory):
    """A dataset for updates that are refused, which has a float32 `gain` and a [2, 3] `mel` too."""
    folder = tmp_path_factory.mktemp("refusals")
    rows = delivery(folder, range(12)).assign(gain=np.float32(1), mel=[np.ones((2, 3))] * 12)
    convert(rows[:6], folder / "out", embed_audio=True)
    return convert(rows[6:], folder / "out", append=True), folder / "out"


@pytest.mark.parametrize("kind", ["pandas", "arrow", "files", "folder", "dataset"])
@pytest.mark.spark_once
def test_matching_rows_get_the_values_and_others_stay(tmp_path, engine, kind):
    before = corpus(tmp_path)
    table = pd.DataFrame({"uid": [20, 3, 21], "text": ["twenty", "three", None], "my.score": np.uint8([2, 3, 4])})
    if kind in ("files", "folder"):
        (tmp_path / "fixes").mkdir()
        for number, rows in enumerate((table[:1], table[1:])):
            rows.to_parquet(tmp_path / f"fixes/{number}.parquet", index=False)
        table = sorted((tmp_path / "fixes").iterdir()) if kind == "files" else tmp_path / "fixes"
    elif kind != "pandas":
        table = pa.table(table) if kind == "arrow" else convert(table, tmp_path / "fixes", audio_column=False)
    after, uids = before.update(table, on="uid", engine=engine), column(before, "uid")
    assert (after.version, column(after, "uid")) == (4, uids)
    assert column(after, "text") == [{20: "twenty", 3: "three", 21: None}.get(uid, text(uid)) for uid in uids]
    assert column(after, "my.score") == [{20: 2, 3: 3, 21: 4}.get(uid) for uid in uids]
    assert after.schema.field("my.score").type == pa.uint8()
    assert column(before, "text") == [text(uid) for uid in uids]
    require_sound(after)


def test_a_dataframe_is_joined_without_coming_to_the_driver(tmp_path, spark, monkeypatch):
    dataset = corpus(tmp_path)
    scores = dataset.to_spark(["uid", "speaker"]).where("speaker = 1").selectExpr("double(uid) AS uid", "uid / 2 AS s")

    def refuse(*_, **__):
        raise AssertionError("the driver read rows")

    with monkeypatch.context() as patch:
        patch.setattr("petaudio.dataset.parquet.reader.RowReader.read", refuse)
        patch.setattr("petaudio.sources.tables.dataframe.DataFrameSource._collect", refuse)
        after = dataset.update(scores, on="uid")
    assert column(after, "s") == [uid / 2 if uid % 4 == 1 else None for uid in column(after, "uid")]
    collected = after.update(after.to_spark(["uid", "s"]).withColumnRenamed("s", "t"), on="uid", engine="local")
    assert column(collected, "t") == column(after, "s")


@pytest.mark.spark_once
def test_only_files_with_matching_rows_are_written_and_no_audio(tmp_path, engine):
    first = corpus(tmp_path).update(pd.DataFrame({"uid": [0], "score": [1.0]}), on="uid", engine="local")
    before = contents(tmp_path / "out")
    second = first.update(pd.DataFrame({"uid": [9], "score": [2.0]}), on="uid", engine=engine)
    assert [old == new for old, new in zip(first.file_urls, second.file_urls, strict=True)] == [True, False, True]
    tars = {name: content for name, content in contents(tmp_path / "out").items() if name.endswith(".tar")}
    assert tars and tars == {name: content for name, content in before.items() if name.endswith(".tar")}
    assert len({pq.read_schema(path).to_string() for path in (tmp_path / "out").glob("*.parquet")}) == 1
    plain = pd.read_parquet(tmp_path / "out")
    assert plain.uid.tolist() == column(second, "uid") and plain.score.sum() == 3


@pytest.mark.parametrize(
    ("table", "on", "chosen"),
    [
        ({"speaker": [1]}, "speaker", lambda row, uid: uid % 4 == 1),
        ({"text": [text(5)]}, "text", lambda row, uid: uid == 5),
        ({"speaker": [1, 2], "text": [text(5), text(22)]}, ["speaker", "text"], lambda row, uid: uid in (5, 22)),
        ({"row_index": [23, 0, 8]}, "row_index", lambda row, uid: row in (0, 8, 23)),
        ({"uid": [7.0]}, "uid", lambda row, uid: uid == 7),
    ],
    ids=["many rows", "text", "two columns", "row_index", "7.0"],
)
@pytest.mark.spark_once
def test_rows_are_matched_by_any_key(tmp_path, engine, table, on, chosen):
    after = corpus(tmp_path).update(pd.DataFrame(table).assign(hit=True), on=on, engine=engine)
    assert column(after, "hit") == [chosen(row, uid) or None for row, uid in enumerate(column(after, "uid"))]
    assert "row_index" not in after.schema.names


def test_large_keys_and_null_keys_match_no_neighbour(tmp_path, engine):
    dataset = numbered(tmp_path, 3, key=[1 << 60, None, (1 << 60) + 1])
    after = dataset.update(pa.table({"key": [(1 << 60) + 1], "hit": [1]}), on="key", engine=engine)
    assert column(after, "hit") == [None, None, 1]


@pytest.mark.spark_once
def test_many_steps_of_changes_and_rows_agree_with_pandas(tmp_path, engine, monkeypatch):
    monkeypatch.setattr("petaudio.conversion.editing.joins._STEP_BYTES", 900)
    monkeypatch.setattr("petaudio.dataset.views.selection._STEP_ROWS", 70)
    dataset, random = numbered(tmp_path, 25_000, 40, value=np.zeros(25_000)), np.random.default_rng(0)
    table = pa.table({"id": random.permutation(25_000)[:9000], "value": random.random(9000)})
    after = dataset.update(pa.Table.from_batches(table.to_batches(2000)), on="id", engine=engine)
    expected = table.to_pandas().set_index("id").reindex(range(25_000), fill_value=0.0)
    pd.testing.assert_series_equal(after.to_pandas().value, expected.value.reset_index(drop=True))


@pytest.mark.parametrize(
    ("table", "on", "message"),
    [
        ({"uid": [1, 99, 98], "text": "a"}, "uid", r"2 row\(s\) of the table match no row .* uid=9[89]"),
        ({"uid": [1, None], "text": "a"}, "uid", "match no row .* uid=None"),
        ({"uid": [1.5], "text": "a"}, "uid", "'uid' is double, and the dataset's is int64"),
        ({"uid": [1], "speaker": [2], "text": "a"}, ["uid", "speaker"], "match no row .* uid=1, speaker=2"),
        ({"row_index": [12], "text": "a"}, "row_index", "match no row .* row_index=12"),
        ({"row_index": [-1], "text": "a"}, "row_index", "match no row .* row_index=-1"),
        ({"uid": [1, 9, 9], "text": "a"}, "uid", "the key uid=9 more than once"),
        ({"uid": ["1"], "text": "a"}, "uid", "the key 'uid' is string in the table, and int64"),
        ({"uid": [1], "text": [7]}, "uid", "'text' is int64, and the dataset's is string"),
        ({"uid": [1, 9], "speaker": [2, 2.5]}, "uid", "'speaker' is double, and the dataset's is int64"),
        ({"uid": [1], "gain": [0.1]}, "uid", "0.1 would be rounded"),
        ({"uid": [1], "mel": [np.ones(6)]}, "uid", "'mel' is list<.*, and the dataset's is list<.*list"),
        ({"uid": [1], "mel": [np.ones((4, 5))]}, "uid", r"'mel' has the shape \[4, 5\]"),
        ({"uid": [1], "path": "other.wav"}, "uid", "changes 'path' .* uid=1. That column decides"),
        ({"uid": [9], "audio_frames": [5]}, "uid", "changes 'audio_frames' from 490 to 5"),
        ({"uid": [9], "audio_encoded": [wav_bytes()]}, "uid", "changes 'audio_encoded'"),
        ({"uid": [9], "audio_checksum": [5]}, "uid", "changes 'audio_checksum'"),
        ({"uid": [1], "audio_offset_bytes": [0]}, "uid", "new column 'audio_offset_bytes' would decide"),
        ({"uid": [1], "start": [0.0], "end": [0.01]}, "uid", "new column 'start' would decide"),
        ({"uid": [1], "row_index": [1]}, "uid", "match by it with on='row_index', or leave it out"),
        ({"uid": [1]}, "uid", "no column besides 'uid'"),
        ({"uid": np.empty(0, int), "gain": np.empty(0)}, "uid", "the table has no rows"),
        ({"uid": [1], "text": "a"}, "uids", "not a column of the dataset; did you mean 'uid'"),
        ({"id": [1], "text": "a"}, "uid", "not a column of the table"),
        ({"mel": [np.ones((2, 3))], "text": "a"}, "mel", "match by a column of numbers"),
        ({"uid": [1], "text": "a"}, [], "on is empty"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
@pytest.mark.spark_once
def test_a_bad_table_is_refused_before_anything_is_written(unchanging, engine, table, on, message):
    dataset, folder = unchanging
    before = {path: path.stat().st_mtime_ns for path in [folder, *folder.rglob("*")]}
    with pytest.raises(petaudio.PetaudioError, match=message):
        dataset.update(pd.DataFrame(table), on=on, engine=engine)
    assert {path: path.stat().st_mtime_ns for path in [folder, *folder.rglob("*")]} == before


def test_what_is_no_table_is_refused(unchanging, tmp_path):
    (tmp_path / "fixes.csv").write_text("uid,text\n1,a\n")
    for table in (tmp_path / "fixes.csv", {"uid": [1], "text": ["a"]}, None):
        with pytest.raises(petaudio.PetaudioError, match="neither a Spark, pandas or Arrow table nor Parquet"):
            unchanging[0].update(table, on="uid", engine="local")


def test_the_bounds_of_segments_cannot_be_changed(tmp_path):
    write_noise(tmp_path / "a.wav", 1)
    rows = [{"audio_filepath": "a.wav", "offset": n / 2, "duration": 0.25, "id": n} for n in range(2)]
    dataset = convert(write_lines(tmp_path / "m.json", rows), tmp_path / "out")
    for name in ("offset", "duration", "audio_start_frame"):
        with pytest.raises(petaudio.PetaudioError, match=f"changes '{name}'"):
            dataset.update(pd.DataFrame({"id": [1], name: [0]}), on="id", engine="local")


@pytest.mark.spark_once
def test_the_datasets_own_table_comes_back_with_its_audio_unchanged(tmp_path, engine):
    dataset = corpus(tmp_path).update(pd.DataFrame({"uid": [0], "n": [1]}), on="uid", engine="local")
    table = dataset.to_pandas().sample(10, random_state=0).assign(text="new")
    after = dataset.update(table, on="uid", engine="local").update(table, on="uid", engine=engine)
    assert column(after, "text") == ["new" if uid in set(table.uid) else text(uid) for uid in column(after, "uid")]
    require_sound(after)


def test_an_array_may_change_its_length_in_time_and_not_its_bands(tmp_path):
    rows = pd.DataFrame({"id": range(4), "mel": [np.ones((2, 3 + row)) for row in range(4)]})
    dataset = convert(rows, tmp_path).update(rows[:1].assign(mel=[np.ones((2, 9))]), on="id", engine="local")
    assert [each.shape[1] for each in dataset.to_pandas().mel] == [9, 4, 5, 6]
    with pytest.raises(petaudio.PetaudioError, match="has the shape"):
        dataset.update(rows.assign(mel=[*rows.mel[:3], np.ones((3, 6))]), on="id", engine="local")


def test_keys_and_values_of_every_type_arrive_unchanged(tmp_path, engine):
    numbers = pa.array([1, 2, 3])
    single = {
        "date": numbers.cast(pa.int32()).cast(pa.date32()),
        "instant": numbers.cast(pa.timestamp("us", "Asia/Tokyo")),
        "local": numbers.cast(pa.timestamp("us")),
        "span": numbers.cast(pa.duration("us")),
        "decimal": numbers.cast(pa.decimal128(22, 2)),
        "unsigned": pa.array([1, 2**64 - 1, 3], pa.uint64()),
        "float": pa.array([0.1, 0.2, 0.3], pa.float32()),
        "bytes": pa.array([b"a", b"\0", b""]),
        "flag": pa.array([False, True, False]),
    }
    nested = {
        "words": pa.array([[], [{"word": "a", "at": 0.5}], None]),
        "map": pa.array([[("a", 1)]] * 3, pa.map_(pa.string(), pa.int32())),
    }
    dataset = convert(pa.table(single), tmp_path, audio_column=False)
    new = {f"new_{name}": values[1:2] for name, values in (single | nested).items()}
    table = pa.table({name: values[1:2] for name, values in single.items()} | new)
    after = dataset.update(table, on=list(single), engine=engine)
    assert {name: after[1][name] for name in table.column_names} == table.to_pylist()[0]
    assert [after.schema.field(name).type for name in new] == [values.type for values in new.values()]
    assert {after[0][name] for name in new} == {None}


def test_the_largest_row_is_known_after_it_grows_and_shrinks(tmp_path):
    for first in (0, 2):
        rows = pa.table({"id": [first, first + 1], "tokens": [[1] * (first + 1), [1] * (first + 2)]})
        dataset = convert(rows, tmp_path, append=True)
    for row, count, expected in ((0, 3, (4, 3)), (1, 9, (9, 1)), (1, 1, (4, 3))):
        dataset = dataset.update(pa.table({"id": [row], "tokens": [[1] * count]}), on="id", engine="local")
        assert tuple(stored_of(dataset).index.largest_row) == expected


def test_a_stored_row_index_serves_only_while_it_numbers_the_rows(tmp_path):
    table = pa.table({"row_index": [2], "hit": [1]})
    dataset = numbered(tmp_path, 4, row_index=np.arange(4)).update(table, on="row_index", engine="local")
    assert column(dataset, "hit") == [None, None, 1, None]
    with pytest.raises(petaudio.PetaudioError, match="ambiguous"):
        dataset.delete(("id", "=", 0), engine="local").update(table, on="row_index", engine="local")


def test_a_corrected_row_is_not_appended_again(tmp_path):
    dataset = corpus(tmp_path)
    for value in ("first", "second"):
        dataset = dataset.update(pd.DataFrame({"uid": [22], "text": value, "score": 1}), on="uid", engine="local")
    grown = convert(delivery(tmp_path, range(20, 26)), tmp_path / "out", append=True)
    assert sorted(column(grown, "uid")) == list(range(26)) and text(22) not in column(grown, "text")


@pytest.mark.parametrize("has_audio", [True, False])
def test_rows_keep_their_side_of_a_split_through_edits(tmp_path, has_audio):
    dataset = corpus(tmp_path) if has_audio else convert(pa.table({"uid": range(24), "n": [0] * 24}), tmp_path)

    def held_out(dataset):
        return set(dataset.split({"train": 0.5, "test": 0.5})["test"].to_pandas(["uid"]).uid)

    before = held_out(dataset)
    dataset = dataset.update(pd.DataFrame({"uid": range(20), "n": 1, "score": 0.5}), on="uid", engine="local")
    dataset = dataset.delete(("uid", "<", 3), engine="local").compact(engine="local")
    assert held_out(dataset) == before - {0, 1, 2}
