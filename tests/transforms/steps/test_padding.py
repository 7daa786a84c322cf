import numpy as np
import pytest
import torch
from torch.nn.utils.rnn import pad_sequence

import petaudio
from petaudio import make_torch_dataloader, make_transform_spec
from petaudio.loading.memory import buffers
from petaudio.steps import Filter, Map, Pad
from tests.support import flat, numbered

pytestmark = pytest.mark.filterwarnings("ignore:.*repeat")
ROWS = 41


def values(number):
    """Of few lengths, so that there are ties; long enough to be staged; and one far beyond those measured."""
    length = 90000 if number == 13 else number * 7 % 5 * 4001
    return np.arange(length, dtype=np.float32) + int(number)


def spec(kept=lambda number: True):
    def make(row):
        if row["id"] == 20:
            return {"x": [], "fixed": np.full(3, 20)}
        return {"x": values(row["id"]), "fixed": np.full(3, row["id"])}

    pad = Pad("x", lengths="lengths", value=-1, multiple=4, longest_first=True)
    return make_transform_spec([Filter(lambda row: kept(row["id"])), Map(make), pad])


def assert_batch(batch, numbers):
    numbers = sorted(numbers, key=lambda number: -len(values(number)))
    rows = [torch.from_numpy(values(number)) for number in numbers]
    expected = pad_sequence(rows, batch_first=True, padding_value=-1)
    expected = torch.nn.functional.pad(expected, (0, -expected.shape[1] % 4), value=-1)
    assert batch["id"].tolist() == numbers and batch["name"] == list(map(str, numbers))
    assert batch["fixed"].tolist() == [[number] * 3 for number in numbers]
    assert batch["lengths"].tolist() == list(map(len, rows))
    assert batch["x"].is_contiguous() and np.array_equal(batch["x"], expected)
    assert batch["x"].dtype == torch.float32 or numbers == [20]


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return numbered(tmp_path_factory.mktemp("rows"), ROWS, 7, name=list(map(str, range(ROWS))))


@pytest.mark.parametrize("options", [{"workers_count": 1}, {"workers_count": 3}, {"frame_rows": "group"}])
@pytest.mark.parametrize("batch_size", [1, 19])
def test_each_batch_is_padded_to_its_own_longest_row(dataset, options, batch_size):
    batches = list(make_torch_dataloader(dataset, spec(), batch_size=batch_size, **options))
    for batch, start in zip(batches, range(0, ROWS, batch_size), strict=True):
        assert_batch(batch, range(start, min(ROWS, start + batch_size)))


def test_dropped_rows_shorten_a_batch_and_an_unpadded_row_stands_in_for_an_empty_one(dataset):
    batches = make_torch_dataloader(
        dataset, spec(lambda n: n in (1, 2, 4, 8, 21, 29, 40)), batch_size=10, even_batches=True
    )
    for batch, numbers in zip(batches, [[1, 2, 4, 8], [8], [21, 29], [29], [40]], strict=True):
        assert_batch(batch, numbers)


def test_the_repeats_of_drop_last_are_sorted_with_the_rest(dataset):
    batches = make_torch_dataloader(
        dataset, spec(lambda n: n in (1, 2, 4, 33)), batch_size=10, drop_last=True, even_batches=True
    )
    for batch, numbers in zip(batches, [[1, 2, 4] * 3 + [1], [4] * 10, [4] * 10, [33] * 10], strict=True):
        assert_batch(batch, numbers)


def test_a_tuple_has_the_fields_in_order(dataset):
    (named,) = make_torch_dataloader(dataset, spec(), batch_size=ROWS)
    (plain,) = make_torch_dataloader(dataset, spec(), batch_size=ROWS, output="tuple")
    assert_batch(dict(zip(named, plain, strict=True)), range(ROWS))


@pytest.mark.parametrize("frame_rows", [None, 4, "group"])
def test_the_converters_loader_pads_batches_and_not_frames(dataset, frame_rows):
    options = {"transform_spec": spec(lambda n: n % 3), "shuffle_row_groups": False, "frame_rows": frame_rows}
    batches = list(petaudio.make_spark_converter(dataset.url).make_torch_dataloader(5, 2, 2, **options))
    numbers = [number for number in range(ROWS) if number % 3] * 2
    for batch, start in zip(batches, range(0, len(numbers), 5), strict=True):
        assert_batch(batch, numbers[start : start + 5])


def test_buffers_are_reused(dataset, monkeypatch):
    made, buffer = [], buffers._Buffer
    monkeypatch.setattr(buffers, "_Buffer", lambda *arguments: made.append(1) or buffer(*arguments))
    assert (
        len(flat(make_torch_dataloader(dataset, spec(), batch_size=ROWS, num_epochs=40, workers_count=1))) == 40 * ROWS
    )
    assert 0 < len(made) < 40


def test_a_stored_list_is_padded_and_its_length_follows_later_steps(tmp_path):
    dataset = numbered(tmp_path, 3, ids=[[1, 2], [], [3]])
    doubled = Map(lambda row: {"ids": np.tile(row["ids"], 2)})
    (batch,) = make_torch_dataloader(dataset, make_transform_spec([Pad("ids", lengths="n"), doubled], keep=[]))
    assert batch["ids"].tolist() == [[1, 2, 1, 2], [0] * 4, [3, 3, 0, 0]] and batch["n"].tolist() == [4, 0, 2]


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([Pad("name")], "not an array of numbers"),
        ([Map(lambda row: {"x": np.zeros((1 + row["id"] % 2, 3))}), Pad("x")], "only the last axis"),
        ([Map(lambda row: {"x": np.zeros(3, np.uint8)}), Pad("x", value=-1)], "cannot hold -1"),
        ([Pad("id", longest_first=True), Pad("name", longest_first=True)], "only one"),
    ],
)
def test_what_cannot_be_padded_is_refused(dataset, steps, message):
    with pytest.raises(petaudio.PetaudioError, match=message):
        list(make_torch_dataloader(dataset, make_transform_spec(steps)))
