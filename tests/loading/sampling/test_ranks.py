import numpy as np
import pyarrow as pa
import pytest

from petaudio import PetaudioWarning, TransformSpec, make_torch_dataloader
from tests.loading.support import on_ranks, timed
from tests.support import convert, ids, numbered


@pytest.mark.filterwarnings("ignore:rows are being repeated")
@pytest.mark.parametrize("seed", range(16))
def test_ranks_get_equal_counts_and_each_row_once_whatever_the_workers_and_budget(tmp_path, seed):
    draw = np.random.default_rng(seed)
    rows, ranks = int(draw.choice([1, 7, 40, 211])), seed % 8 + 1
    dataset = timed(tmp_path / "out", rows, seed, int(draw.integers(1, 60)))
    options = {"batch_size": int(draw.integers(1, 12)), "shuffle": True, "seed": seed}
    options |= {"max_batch_seconds": 30} if draw.random() < 0.5 else {}
    spec = TransformSpec(lambda frame: frame)
    loaders = on_ranks(dataset, ranks, spec, workers_count=1, memory_budget="40MiB", **options)
    batches = list(map(ids, loaders))
    assert {len(each) for each in batches} == {len(loader) for loader in loaders} == {len(loaders[0])}
    seen = [row for each in batches for batch in each for row in batch]
    assert set(seen) == set(range(rows))
    assert len(seen) == max(rows, ranks * len(loaders[0])) == rows + sum(each.stats.repeated_rows for each in loaders)
    assert batches == list(map(ids, on_ranks(dataset, ranks, spec, workers_count=4, memory_budget="1GiB", **options)))


def test_a_rank_whose_only_row_fails_keeps_step_with_a_row_of_another(tmp_path):
    def fail_on_2(frame):
        assert 2 not in frame.id.values
        return frame

    loaders = on_ranks(numbered(tmp_path / "out", 3), 3, TransformSpec(fail_on_2), on_error="skip", even_batches=True)
    with pytest.warns(PetaudioWarning) as caught:
        assert list(map(ids, loaders)) == [[[0]], [[1]], [[1]]]
    assert (loaders[2].stats.skipped_rows, loaders[2].stats.repeated_rows) == (1, 1)
    assert sum("skipped" in str(warning.message) for warning in caught) == 1


def test_shuffled_batches_of_sorted_rows_have_nearly_as_many_labels_as_uniform_ones(tmp_path):
    table = pa.table({"label": np.arange(100_000) // 1000, "text": ["x" * 600] * 100_000})
    dataset = convert(table, tmp_path / "out", rows_per_group=100)  # Two of the shuffle's windows.
    loader = make_torch_dataloader(
        dataset, TransformSpec(removed_fields=["text"]), batch_size=64, shuffle=True, drop_last=True
    )
    assert np.mean([len(batch["label"].unique()) for batch in loader]) >= 0.95 * 100 * (1 - 0.99**64)


def test_fixed_epochs_have_their_steps_and_see_every_row_before_any_again(tmp_path):
    loaders = on_ranks(numbered(tmp_path / "out", 30), 2, batch_size=3, steps_per_epoch=2, shuffle=True)
    epochs = [[batch for loader in loaders for batch in ids(loader)] for _ in range(5)]
    assert (len(loaders[0]), len(loaders[0].dataset)) == (2, 12)
    assert all(list(map(len, epoch)) == [3] * 4 for epoch in epochs)
    seen = [row for epoch in epochs for batch in epoch for row in batch]
    assert sorted(seen[:30]) == sorted(seen[30:]) == list(range(30))
    assert seen[:30] != seen[30:]


def test_a_fixed_epoch_may_be_longer_than_the_dataset(tmp_path):
    loader = make_torch_dataloader(numbered(tmp_path / "out", 3), batch_size=4, steps_per_epoch=2)
    assert ids(loader) == [[0, 1, 2, 0], [1, 2, 0, 1]]
