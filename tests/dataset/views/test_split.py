import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import petaudio
from tests.support import convert, flat, loaded, numbered, rows_of, write_noise


def ids_of(dataset, **options):
    return flat(petaudio.make_torch_dataloader(dataset, batch_size=500, **options))


@pytest.mark.parametrize("rows_per_group", [7, 10000])
def test_splits_are_disjoint_exact_and_set_by_the_seed(tmp_path, rows_per_group):
    dataset, fractions = numbered(tmp_path, 10000, rows_per_group), {"train": 0.9, "validation": 0.099, "test": 0.001}
    found = {name: ids_of(view) for name, view in dataset.split(fractions).items()}
    assert [len(ids) for ids in found.values()] == [9000, 990, 10]
    assert sorted(np.concatenate(list(found.values()))) == list(range(10000)) and found["test"] == sorted(found["test"])
    assert ids_of(dataset.split(fractions)["test"]) == found["test"] != ids_of(dataset.split(fractions, seed=1)["test"])
    view = dataset.split(fractions)["validation"]
    assert sorted(ids_of(view, shuffle=True)) == found["validation"]
    assert (
        sorted(row for half in view.split({"a": 0.5, "b": 0.5}).values() for row in ids_of(half)) == found["validation"]
    )


def test_a_speaker_is_in_one_split_only(tmp_path):
    speakers = [None if n % 20 == 0 else f"s{n % 20}" for n in range(1000)]
    pq.write_table(pa.table({"id": range(1000), "speaker": speakers}), tmp_path / "plain.parquet")
    views = petaudio.open_dataset(tmp_path).split({"train": 0.8, "validation": 0.2}, by="speaker")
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
     ({"a": 0.5, "b": 0.5}, "same", "1 different values"), ({"a": 1}, "idd", "did you mean 'id'")],
)  # fmt: skip
def test_a_split_that_cannot_be_made_is_refused(tmp_path, fractions, by, message):
    with pytest.raises(petaudio.PetaudioError, match=message):
        numbered(tmp_path, 4, same=[1] * 4).split(fractions, by=by)
