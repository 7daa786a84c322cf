import datetime

import numpy as np
import pyarrow as pa
import pytest
import torch

from benchmarks.workloads import librosa_spec
from petaudio import PetaudioError, TransformSpec, make_torch_dataloader, make_transform_spec
from tests.support import flat, ids, numbered


def matrix(number):
    return np.arange(6, dtype=np.float32).reshape(2, 3) + np.float32(number)


@pytest.mark.parametrize(
    "func",
    [
        lambda frame: frame.assign(x=[np.asfortranarray(matrix(n)) for n in frame["id"]]),
        lambda frame: {"id": frame["id"], "x": np.asfortranarray([matrix(n) for n in frame["id"]])},
        lambda frame: {"id": list(frame["id"]), "x": torch.tensor(np.array([matrix(n) for n in frame["id"]]))},
    ],
)
def test_a_function_may_return_a_frame_or_a_dict_in_any_memory_order(tmp_path, func):
    spec = TransformSpec(func, [("x", np.float32, (2, 3), False)], selected_fields=["x", "id"])
    (batch,) = make_torch_dataloader(numbered(tmp_path, 20), spec)
    assert list(batch) == ["x", "id"] and batch["x"].is_contiguous()
    np.testing.assert_array_equal(batch["x"], [matrix(n) for n in range(20)])


def test_a_users_librosa_function_gives_what_the_recipe_gives(note_dataset, notes):
    ours = next(iter(make_torch_dataloader(note_dataset, make_transform_spec("nsynth"), batch_size=6)))
    theirs = next(iter(make_torch_dataloader(note_dataset, librosa_spec(notes.parent / "audio"), batch_size=6)))
    torch.testing.assert_close(theirs["spectrogram"], ours["spectrogram"], rtol=0, atol=1e-3)


def test_added_rows_lengthen_their_batch(tmp_path):
    def repeat(frame):
        frame = frame.loc[frame.index.repeat(frame["id"] % 3)]
        return frame.assign(x=[matrix(n) for n in frame["id"]])

    batches = list(make_torch_dataloader(numbered(tmp_path, 24), TransformSpec(repeat), batch_size=12))
    assert ids(batches) == [[n for n in range(start, start + 12) for _ in range(n % 3)] for start in (0, 12)]
    np.testing.assert_array_equal(torch.cat([batch["x"] for batch in batches]), [matrix(n) for n in flat(batches)])


def test_an_array_that_changes_shape_unannounced_arrives_whole(tmp_path):
    spec = TransformSpec(lambda frame: frame.assign(x=[np.full(9 if n == 53 else 4, n) for n in frame["id"]]))
    first, second = make_torch_dataloader(numbered(tmp_path, 100), spec, batch_size=50)
    assert first["x"].shape == (50, 4)
    assert [row.tolist() for row in second["x"]] == [[n] * (9 if n == 53 else 4) for n in range(50, 100)]


@pytest.mark.parametrize("spec", [None, TransformSpec(lambda frame: frame), make_transform_spec([])])
def test_columns_arrive_as_tensors_or_lists_however_they_are_passed_through(tmp_path, spec):
    day = datetime.date(2020, 1, 2)
    columns = {
        "small": pa.array([1, 2, 3], pa.int16()),
        "unsigned": pa.array([1, 2, 3], pa.uint16()),
        "flag": [True, False, True],
        "gappy": [1.5, None, 2.0],
        "text": ["a", None, "é"],
        "vector": pa.array([[1, 2], [3, 4], [5, 6]], pa.list_(pa.float32())),
        "grid": [[[1], [2]]] * 3,
        "ragged": [[1], [], [2, 3]],
        "words": [["a"], [], None],
        "day": [day] * 3,
        "blob": [b"\0", b"", b"x"],
    }
    (batch,) = make_torch_dataloader(numbered(tmp_path, 3, **columns), spec)
    assert [batch[name].dtype for name in ("small", "unsigned", "flag", "vector")] == [
        torch.int16,
        torch.int32,
        torch.bool,
        torch.float32,
    ]
    assert batch["gappy"].isnan().tolist() == [False, True, False]
    assert batch["vector"].tolist() == [[1, 2], [3, 4], [5, 6]] and batch["grid"].shape == (3, 2, 1)
    assert [row.tolist() for row in batch["ragged"]] == columns["ragged"]
    assert [batch[name] for name in ("text", "words", "day", "blob")] == [
        columns[name] for name in ("text", "words", "day", "blob")
    ]


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (TransformSpec(lambda frame: None), "func returned NoneType"),
        (TransformSpec(lambda frame: frame, selected_fields=["x"]), "did not return 'x'"),
        (TransformSpec(lambda frame: {"a": [1], "b": [1, 2]}), "lengths"),
        (TransformSpec(lambda f: f.assign(x=[matrix(0)] * len(f)), [("x", "f4", (3, 2), False)]), r"shape \(2, 3\)"),
        (TransformSpec(lambda frame: frame.assign(x=[1])), "treat rows independently"),
        ("nsynth", "make_transform_spec"),
    ],
)
def test_a_function_that_breaks_its_contract_is_told_how(tmp_path, spec, message):
    with pytest.raises(PetaudioError, match=message):
        list(make_torch_dataloader(numbered(tmp_path, 9), spec))


def test_one_huge_row_costs_only_itself_wherever_it_stands(tmp_path):
    spec = TransformSpec(lambda frame: frame.assign(x=[np.zeros(2**20 if n == 64 else 8) for n in frame["id"]]))
    batches = list(make_torch_dataloader(numbered(tmp_path, 200), spec, batch_size=64, memory_budget="64MiB"))
    assert [len(row) for row in batches[1]["x"]] == [2**20] + [8] * 63


def test_a_passing_fault_loses_no_row_when_skipping(tmp_path):
    faults = [TimeoutError("busy")]

    def func(frame):
        if faults and list(frame["id"][:2]) == [8, 9]:
            raise faults.pop()
        return frame

    loader = make_torch_dataloader(numbered(tmp_path, 200), TransformSpec(func), on_error="skip")
    with pytest.warns(UserWarning, match=r"row 8: .*TimeoutError: busy"):
        assert flat(loader) == list(range(200))
    assert loader.stats.skipped_rows == 0


def test_a_null_does_not_round_the_large_integers_beside_it(tmp_path):
    (batch,) = make_torch_dataloader(numbered(tmp_path, 2, big=[2**60 + 1, None]))
    assert batch["big"] == [2**60 + 1, None]
