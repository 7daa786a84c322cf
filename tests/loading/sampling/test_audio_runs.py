"""The order of rows whose audio is stored: as varied as a shuffle, and in long runs where that does no harm."""

import itertools

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.stored import variety, write_clips
from petaudio.base.units import MIB
from petaudio.loading.sampling.order import SHUFFLED, Blocks, EpochOrder, Groups, Shuffle
from tests.support import convert

ROWS, GROUP_ROWS = 400_000, 200


def audio_windows(groups, shuffle=SHUFFLED, seed=0, epoch=0):
    order, windows = EpochOrder(Blocks(groups, shuffle), seed, epoch), []
    for window, first in enumerate(order.window_edges[:-1]):
        ids = order.row_ids(window)
        windows += [ids[start:stop] for start, stop in itertools.pairwise(order.audio_edges(window) - first)]
    return windows


def corpus(clip_bytes, deliveries):
    """Groups in so many equal deliveries, or with 0 unshuffled."""
    rows = np.full(ROWS // GROUP_ROWS, GROUP_ROWS)
    numbers = np.arange(len(rows)) * deliveries // len(rows) + bool(deliveries)
    return Groups.of(rows, 300 * rows, clip_bytes * rows, numbers)


def labels_in_a_batch(labels):
    return np.mean([len(set(batch)) for batch in labels.reshape(-1, 64).tolist()])


@given(st.lists(st.tuples(st.integers(0, 50), st.sampled_from([0, 1, 900, 10**7]), st.integers(0, 3)), max_size=30))
def test_an_epoch_has_each_row_once(groups):
    rows, clip_bytes, deliveries = np.array(groups, np.int64).reshape(-1, 3).T
    windows = audio_windows(
        Groups.of(rows, 500 * rows, clip_bytes * rows, deliveries), Shuffle(9000, 50_000, True, 20_000)
    )
    assert sorted(row for window in windows for row in window) == list(range(rows.sum()))


def test_the_shuffle_is_pinned_and_differs_by_epoch():
    groups, shuffle = Groups.of([4, 4, 4], [400] * 3, [4000] * 3, [1, 1, 2]), Shuffle(1, 50_000, True, 6000)
    first, second = ([each.tolist() for each in audio_windows(groups, shuffle, 1, epoch)] for epoch in (2, 3))
    assert first == [[9, 8, 3, 0, 1, 2], [10, 4, 6, 5, 7, 11]] != second


@pytest.mark.parametrize("clip_bytes", [4000, 200_000])
@pytest.mark.parametrize(("deliveries", "labels"), [(0, 100), (0, 1000), (10, 10), (100, 100), (1000, 1000)])
def test_sorted_rows_and_deliveries_of_one_label_each_give_varied_batches(clip_bytes, deliveries, labels):
    found = np.concatenate(audio_windows(corpus(clip_bytes, deliveries))) * labels // ROWS
    assert labels_in_a_batch(found) > 0.9 * labels_in_a_batch(np.random.default_rng(0).permutation(found))


@pytest.mark.parametrize("clip_bytes", [4000, 200_000])
@pytest.mark.parametrize("deliveries", [1, 10])
def test_shuffled_audio_comes_in_runs_of_megabytes_in_windows_of_a_bounded_size(clip_bytes, deliveries):
    windows = audio_windows(corpus(clip_bytes, deliveries))
    runs = sum(np.count_nonzero(np.diff(np.sort(window), prepend=-2) > 1) for window in windows)
    assert ROWS * clip_bytes / runs > 5 * MIB
    assert max(map(len, windows)) * clip_bytes < 1.25 * SHUFFLED.audio_bytes


def test_features_that_are_converted_in_label_order_give_varied_batches(tmp_path):
    features = pa.FixedSizeListArray.from_arrays(np.zeros(40_000 * 1000, np.float32), 1000)
    assert variety(convert(pa.table({"label": np.arange(40_000) // 400, "mel": features}), tmp_path)) > 0.9


@pytest.mark.parametrize("appended", [False, True])
def test_stored_audio_that_comes_in_label_order_gives_varied_batches(tmp_path, appended):
    table = write_clips(tmp_path / "clips", 1000, (6, 7), distinct=8)
    if appended:
        for start in range(0, 1000, 50):
            dataset = convert(table[start : start + 50], tmp_path / "out", embed_audio=True, append=bool(start))
    else:
        dataset = convert(table, tmp_path / "out", embed_audio=True, shuffle=False)
    assert variety(dataset) > 0.9
