import decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import petaudio
from tests.support import convert, flat, loaded, numbered, rows_of, write_noise


def ids_of(dataset, **options):
    return flat(petaudio.make_torch_dataloader(dataset, batch_size=500, **options))


@pytest.mark.parametrize("rows_per_group", [7, 10000])
def test_exact_splits_are_disjoint_and_set_by_the_seed(tmp_path, rows_per_group):
    dataset, fractions = numbered(tmp_path, 10000, rows_per_group), {"train": 0.9, "validation": 0.099, "test": 0.001}
    found = {name: ids_of(view) for name, view in dataset.split(fractions, stable=False).items()}
    assert [len(ids) for ids in found.values()] == [9000, 990, 10]
    assert sorted(np.concatenate(list(found.values()))) == list(range(10000)) and found["test"] == sorted(found["test"])
    assert (
        ids_of(dataset.split(fractions, stable=False)["test"])
        == found["test"]
        != ids_of(dataset.split(fractions, seed=1, stable=False)["test"])
    )
    view = dataset.split(fractions, stable=False)["validation"]
    assert sorted(ids_of(view, shuffle=True)) == found["validation"]
    assert (
        sorted(row for half in view.split({"a": 0.5, "b": 0.5}).values() for row in ids_of(half)) == found["validation"]
    )


def test_a_speaker_is_in_one_split_only(tmp_path):
    speakers = [None if n % 20 == 0 else f"s{n % 20}" for n in range(1000)]
    pq.write_table(pa.table({"id": range(1000), "speaker": speakers}), tmp_path / "plain.parquet")
    views = petaudio.open_dataset(tmp_path).split({"train": 0.8, "validation": 0.2}, by="speaker", stable=False)
    train, validation = ({speakers[n] for n in ids_of(view)} for view in views.values())
    assert (len(train), len(validation), len(train | validation), len(views["train"])) == (16, 4, 20, 800)


def test_a_split_knows_its_own_audio_and_the_true_row_of_an_error(tmp_path):
    files = [write_noise(tmp_path / f"in/{n}.wav", 0.1 * (n + 1)) for n in range(8)]
    view = convert(files, tmp_path / "out").split({"a": 0.5, "b": 0.5})["b"]
    rows = loaded(view)
    assert f"{sum(len(row['samples']) for row in rows) / 16000:.1f} s from path" in str(view)
    assert [row["path"] for row in rows_of(convert(view, tmp_path / "own"))] == [row["path"] for row in rows]
    with pytest.raises(petaudio.PetaudioError, match="other splits' rows"):
        _ = view.file_urls
    files[number := int(rows[-1]["path"][-5])].unlink()
    with pytest.raises(petaudio.PetaudioError, match=rf"parquet row {number} "):
        loaded(view)


@pytest.mark.parametrize(
    ("fractions", "by", "message"),
    [({"a": 0.5}, None, "add up to 0.5"), ({"a": 2, "b": -1}, None, "above 0"), ([0.5, 0.5], None, "a dict"),
     ({"a": 0.5, "b": 0.5}, "same", "1 different values"), ({"a": 1}, "idd", "did you mean 'id'"),
     ({"a": 0.999, "b": 0.001}, None, "'b' gets none of the 4"), (None, None, "no column 'split'"),
     (None, "id", "takes no options")],
)  # fmt: skip
def test_a_split_that_cannot_be_made_is_refused(tmp_path, fractions, by, message):
    with pytest.raises(petaudio.PetaudioError, match=message):
        numbered(tmp_path, 4, same=[1] * 4).split(fractions, by=by)


def held_out(dataset, fractions=None, **options):
    return ids_of(dataset.split(fractions or {"train": 0.7, "test": 0.3}, **options)["test"])


def speakers(folder):
    return numbered(folder, 20, speaker=[n // 2 for n in range(20)], name=[f"s{n // 2}" for n in range(20)])


@pytest.mark.parametrize(
    ("options", "expected"),
    [({"stable": False}, [0, 5, 10, 11, 13, 17]), ({"by": "row_index", "stable": False}, [0, 5, 10, 11, 13, 17]),
     ({"by": "speaker", "stable": False}, [6, 7, 16, 17, 18, 19]), ({"by": "speaker"}, [8, 9, 12, 13]),
     ({"by": "name"}, [0, 1, 8, 9]), ({"by": "row_index"}, [6, 9, 16, 18, 19])],
)  # fmt: skip
def test_the_sides_are_those_that_the_release_of_format_1_gave(tmp_path, options, expected):
    assert held_out(speakers(tmp_path), **options) == expected


def test_a_state_from_the_earlier_default_says_how_to_go_on(tmp_path):
    dataset, fractions = speakers(tmp_path), {"train": 0.7, "test": 0.3}
    earlier = petaudio.make_torch_dataloader(dataset.split(fractions, stable=False)["train"], batch_size=4)
    next(iter(earlier))
    with pytest.raises(petaudio.PetaudioError, match=r"meets a new default.*stable=False"):
        petaudio.make_torch_dataloader(dataset.split(fractions)["train"]).load_state_dict(earlier.state_dict())


@pytest.mark.parametrize(
    "values",
    [pa.array(range(50), pa.int8()), pa.array(range(50), pa.float32()), pa.array([*range(50), float("nan"), None]),
     pa.array(map(decimal.Decimal, range(50)), pa.decimal128(9, 2)), pa.array(range(50)).dictionary_encode()],
)  # fmt: skip
def test_a_number_is_one_key_whatever_its_type(tmp_path, values):
    pq.write_table(pa.table({"id": range(len(values)), "speaker": values}), tmp_path / "other.parquet")
    other = held_out(petaudio.open_dataset(tmp_path / "other.parquet"), by="speaker")
    assert [n for n in other if n < 50] == held_out(numbered(tmp_path / "ints", 50, speaker=range(50)), by="speaker")
    assert (50 in other) == (51 in other)


def test_rows_with_no_audio_keep_their_sides_through_appends_and_converting_again(tmp_path):
    rows = pd.DataFrame({"id": range(400), "text": [f"line {n}" for n in range(400)]})
    before = held_out(convert(rows[:200], tmp_path / "out"))
    grown = convert(rows[200:].assign(score=0.5), tmp_path / "out", append=True)
    assert [n for n in held_out(grown) if n < 200] == before and 100 < len(held_out(grown)) < 140
    shuffled = grown.to_pandas().sample(frac=1, random_state=0)[["score", "text", "id"]]
    assert sorted(held_out(convert(shuffled, tmp_path / "again"))) == held_out(grown)


def test_rows_with_no_audio_keep_their_sides_through_edits(tmp_path):
    dataset = numbered(tmp_path / "out", 200, text=["a"] * 200)
    expected = held_out(dataset)
    dataset = dataset.update(pd.DataFrame({"id": range(100), "text": "b"}), on="id", engine="local")
    dataset = dataset.update(pd.DataFrame({"id": range(50, 150), "score": 0.5}), on="id", engine="local")
    assert held_out(dataset) == held_out(convert(dataset.to_pandas(), tmp_path / "again")) == expected
    assert held_out(dataset.delete(("id", "<", 9), engine="local")) == [n for n in expected if n >= 9]


@pytest.mark.parametrize("by", [None, "id", "row_index"])
@pytest.mark.parametrize("stable", [True, False])
def test_a_side_can_be_split_again_with_the_same_seed(tmp_path, by, stable):
    test = numbered(tmp_path, 5000, 1000).split({"train": 0.8, "test": 0.2}, by=by, stable=stable)["test"]
    half = test.split({"dev": 0.5, "test": 0.5}, by=by)["test"]
    quarter = half.split({"dev": 0.5, "test": 0.5}, by=by)["test"]
    assert len(half) / len(test) == pytest.approx(0.5, abs=0.06) == len(quarter) / len(half)


def test_a_second_split_by_a_column_keeps_the_sides_that_were_about_right(tmp_path):
    dataset = numbered(tmp_path, 500)
    train = dataset.split({"train": 0.9, "test": 0.1}, by="id")["train"]
    fractions = {"train": 0.9, "validation": 0.1}
    assert ids_of(train.split(fractions, by="id")["validation"]) == ids_of(
        dataset.split(fractions, by="id")["validation"]
    )


@pytest.mark.parametrize(
    ("columns", "expected"),
    [({}, [5, 8, 10, 12, 16, 17, 18]), ({"audio_recording_id": range(1, 21)}, [5, 8, 15, 17, 18]),
     ({"audio_uri": [f"/a/{n}.wav" for n in range(20)]}, [1, 4, 10, 12, 17]),
     ({"audio_uri": ["/0.tar"] * 20, "path": [f"{n}.wav" for n in range(20)]}, [3, 4, 11, 13, 15, 18])],
)  # fmt: skip
def test_the_default_sides_never_change(tmp_path, columns, expected):
    pq.write_table(pa.table({"id": range(20), **columns}), tmp_path / "rows.parquet")
    assert (
        petaudio.open_dataset(tmp_path).split({"train": 0.7, "test": 0.3})["test"].to_pandas()["id"].tolist()
        == expected
    )
