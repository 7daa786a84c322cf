import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from petaudio.loading.sampling.order import SHUFFLED, Blocks, EpochOrder, Groups, Rank, Shuffle, permutation
from petaudio.loading.sampling.shares import share_of


def sequence(group_rows, row_bytes, mixing, seed=0, epoch=0):
    rows = np.array(group_rows, np.int64)
    order = EpochOrder(Blocks(Groups.of(rows, rows * row_bytes), mixing), seed, epoch)
    return [row for window in range(len(order.window_edges) - 1) for row in order.row_ids(window).tolist()]


@given(
    st.lists(st.integers(0, 50), max_size=30), st.sampled_from([1, 500, 100_000]), st.sampled_from([None, 1, 20_000])
)
def test_an_epoch_has_each_row_once(group_rows, row_bytes, block_bytes):
    rows = sequence(group_rows, row_bytes, Shuffle(block_bytes, 50_000, block_bytes is not None))
    assert (sorted(rows) if block_bytes else rows) == list(range(sum(group_rows)))


def test_the_shuffle_is_pinned():
    assert permutation(10, 0, 0).tolist() == [7, 3, 4, 6, 1, 2, 5, 8, 9, 0]
    assert sequence([4, 4, 2], 100, SHUFFLED, seed=1, epoch=2) == [0, 1, 3, 9, 5, 4, 6, 2, 7, 8]


def test_a_huge_group_is_read_forwards():
    rows = np.array([1000, 1000])
    order = EpochOrder(Blocks(Groups.of(rows, rows * 2**20), SHUFFLED), 0, 0)
    runs = [run for window in range(len(order.window_edges) - 1) for run in order.ranges(window)]
    assert max(stop - start for start, stop in runs) <= 32
    assert sum(stop != start for (_, stop), (start, _) in itertools.pairwise(runs)) <= 1


def test_a_sorted_dataset_of_many_windows_is_mixed_nearly_as_well_as_uniformly():
    labels = np.array(sequence([10] * 50_000, 400, SHUFFLED))[:499_968].reshape(-1, 64) // 5000
    uniform = 100 * (1 - 0.99**64)
    assert np.mean([len(set(batch)) for batch in labels.tolist()]) > 0.95 * uniform


@pytest.mark.parametrize("batch_size", [1, 2, 5])
@pytest.mark.parametrize("ranks", [1, 2, 3, 8])
def test_ranks_get_equal_counts_and_repeat_only_what_they_must(ranks, batch_size):
    for rows in range(45):
        for drop_last, even in ((False, True), (False, False), (True, True)):
            shares = [
                share_of(rows, Rank(n, ranks), batch_size, drop_last=drop_last, even_batches=even) for n in range(ranks)
            ]
            batches = [range(*cut) for share in shares for cut in share]
            positions = [position for batch in batches for position in batch]
            assert all(1 <= len(batch) <= batch_size for batch in batches)
            assert not even or len({len(share) for share in shares}) == 1
            if drop_last:
                assert len(set(positions)) == len(batches) * batch_size > rows - ranks * batch_size
            else:
                repeats = sum(share.repeats(number) for share in shares for number in range(len(share)))
                assert set(positions) == set(range(rows))
                assert len(positions) == rows + repeats == max(rows, len(batches))
