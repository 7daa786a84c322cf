import tracemalloc

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import petaudio
from petaudio import PetaudioError, PetaudioWarning, make_torch_dataloader
from petaudio.loading.sampling.buckets import Buckets, Limit
from petaudio.loading.sampling.partitions import PLAN_BYTES_PER_ROW
from tests.loading.support import on_ranks, timed
from tests.support import convert, ids, numbered, write_lines, write_noise


@given(
    st.lists(st.integers(1, 120_000), min_size=1, max_size=80),
    st.integers(1, 8),
    st.sampled_from([5, 20, 1000]),
    st.sampled_from([None, 1, 4]),
    st.sampled_from([None, 3, 40]),
)
def test_a_plan_has_each_row_once_in_batches_within_the_limit(lengths, ranks, seconds, batch_size, steps):
    lengths = np.array(lengths, np.int32)
    limit = Limit.of(seconds, batch_size, [lengths])
    plan = Buckets(lengths, ranks, limit, steps, (0, 0), cut=True)
    batches = [plan.members[start:stop] for start, stop in zip(plan.starts.flat, plan.stops.flat, strict=True)]
    seen = np.concatenate(batches).tolist()
    assert len(seen) == len(set(seen))
    assert all(len(batch) <= limit.rows <= (batch_size or 80) for batch in batches)
    assert all(len(batch) <= 1 or len(batch) * lengths[batch].max() <= limit.ticks for batch in batches)
    empty = (plan.starts == plan.stops).ravel().tolist()
    assert steps or empty == sorted(empty)
    if steps:
        assert len(plan.starts) == steps
    else:
        assert len(seen) == len(lengths)
        assert sum(not len(batch) for batch in batches) == max(0, len(batches) - len(lengths))


@pytest.mark.parametrize("ranks", [1, 4])
def test_clips_of_1_to_10_seconds_leave_little_padding_and_ranks_on_one_length(tmp_path, ranks):
    loaders = on_ranks(timed(tmp_path / "out", 10_000, rows_per_group=500), ranks, max_batch_seconds=100, shuffle=True)
    batches = [[batch["duration"].numpy() for batch in loader] for loader in loaders]
    longest = np.array([[batch.max() for batch in each] for each in batches])
    padded = longest * [list(map(len, each)) for each in batches]
    assert padded.max() <= 100
    assert padded.mean() > 90
    assert sum(batch.sum() for each in batches for batch in each) > 0.95 * padded.sum()
    assert np.mean(longest.min(axis=0) / longest.max(axis=0)) > 0.97
    assert abs(np.corrcoef(longest[0], np.arange(longest.shape[1]))[0, 1]) < 0.15
    again = [batch["duration"].numpy() for batch in loaders[0]]
    assert len(again) == len(batches[0]) == len(loaders[0])
    assert len({frozenset(each) for each in again} & {frozenset(each) for each in batches[0]}) < 0.03 * len(again)


def test_audio_is_bucketed_by_its_probed_length_within_a_budget_that_counts_seconds(tmp_path):
    seconds = [0.1] * 100 + [10, 9.5, 4]
    rows = [{"audio_filepath": write_noise(tmp_path / f"{n}.wav", s).name, "text": "a"} for n, s in enumerate(seconds)]
    dataset = convert(write_lines(tmp_path / "m.json", rows), tmp_path / "out")
    spec = petaudio.make_transform_spec("asr")
    loader = make_torch_dataloader(dataset, spec, max_batch_seconds=20, memory_budget="64MiB")
    assert loader.batch_size is None
    assert sorted(tuple(batch["audio"].shape) for batch in loader) == [(2, 160_000), (5, 64_000), (96, 1600)]
    with pytest.raises(petaudio.MemoryBudgetError):
        make_torch_dataloader(dataset, spec, batch_size=96, memory_budget="64MiB")


def test_a_clip_over_the_limit_has_a_batch_to_itself(tmp_path):
    dataset = numbered(tmp_path / "out", 3, duration=[1, 30, 1])
    with pytest.warns(
        PetaudioWarning, match=r"1 clip.s. are longer than max_batch_seconds=5, up to 30 s.*.'duration', '<=', 5"
    ):
        assert sorted(ids(make_torch_dataloader(dataset, max_batch_seconds=5))) == [[0, 2], [1]]


def test_fixed_epochs_of_bucketed_batches_have_their_steps(tmp_path):
    loaders = on_ranks(timed(tmp_path / "out", 3000), 2, max_batch_seconds=60, steps_per_epoch=50, shuffle=True)
    for _ in range(3):
        for loader in loaders:
            padded = [len(batch["id"]) * batch["duration"].max() for batch in loader]
            assert len(padded) == len(loader) == 50
            assert 45 < torch.stack(padded).mean() <= max(padded) <= 60


def test_planning_takes_no_more_memory_than_the_budget_allows_for(tmp_path):
    loader = make_torch_dataloader(
        timed(tmp_path / "out", 200_000, rows_per_group=5000), max_batch_seconds=100, shuffle=True
    )
    tracemalloc.start()
    try:
        loader._schedule.plan(loader._progress.upcoming(), *loader._place()).following()
        assert tracemalloc.get_traced_memory()[1] < 200_000 * PLAN_BYTES_PER_ROW
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({}, {}, "neither clip lengths nor a numeric 'duration'"),
        ({"duration": [1.0, None]}, {}, r"parquet row 1 has no duration"),
        ({"duration": [1, 2]}, {"drop_last": True}, "remove drop_last"),
        ({"duration": [1, 2]}, {"frame_rows": "group"}, "give frame_rows as a number"),
        ({"duration": [1, 2]}, {"max_batch_seconds": 0}, "above 0"),
    ],
)
def test_what_cannot_be_bucketed_is_refused(tmp_path, columns, options, message):
    with pytest.raises(PetaudioError, match=message):
        make_torch_dataloader(numbered(tmp_path / "out", 2, **columns), **{"max_batch_seconds": 5} | options)
