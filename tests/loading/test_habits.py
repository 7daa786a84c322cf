"""What people do in training loops, none of which may lose or repeat a row."""

import itertools

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import petaudio
from petaudio import make_torch_dataloader, make_transform_spec, steps
from petaudio.errors import OptionError
from tests.loading.support import on_ranks, saved, timed
from tests.support import flat, ids, numbered, write_noise

FEW = make_transform_spec([steps.Filter(lambda row: row["id"] < 7)], keep=["id"])


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return numbered(tmp_path_factory.mktemp("habits"), 60)


@pytest.mark.parametrize("options", [{}, {"steps_per_epoch": 4}, {"process": True}], ids=str)
def test_a_look_at_one_batch_uses_nothing_up(dataset, options):
    looked, plain = (make_torch_dataloader(dataset, batch_size=5, shuffle=True, **options) for _ in range(2))
    with looked, plain:
        for _ in range(2):
            expected = ids(plain)
            assert next(iter(looked))["id"].tolist() == expected[0]
            assert ids(looked) == expected


def test_a_look_keeps_the_rest_of_a_restored_epoch(dataset):
    loader, resumed = (make_torch_dataloader(dataset, batch_size=5, shuffle=True) for _ in range(2))
    batches = iter(loader)
    next(batches), next(batches)
    resumed.load_state_dict(saved(loader))
    next(iter(resumed))
    assert ids(resumed) == ids(batches)


def test_looks_in_a_row_go_through_the_epoch_and_a_loop_still_gets_all_of_it(dataset):
    loader = make_torch_dataloader(dataset, batch_size=5)
    assert flat(next(iter(loader)) for _ in range(7)) == [*range(5), *range(30)]
    assert flat(loader) == list(range(60))


@pytest.mark.parametrize("batch_size", [20, 60])
@pytest.mark.parametrize("keeps_iterator", [False, True])
def test_looks_within_a_loop_change_no_batch_and_no_state(dataset, batch_size, keeps_iterator):
    looked, plain = (make_torch_dataloader(dataset, batch_size=batch_size, shuffle=True) for _ in range(2))
    for epoch in range(3):
        next(iter(looked))
        assert keeps_iterator or not epoch or saved(looked) == saved(plain)
        for batch, expected in zip(looked, plain, strict=True):
            assert ids([batch]) == ids([expected]) and saved(looked) == saved(plain)
            look = iter(looked)
            next(look)
            look = look if keeps_iterator else None
            assert keeps_iterator or saved(looked) == saved(plain)


def test_ranks_that_pass_over_batches_resume_from_their_own_states(dataset):
    spec = make_transform_spec([steps.Filter(lambda row: row["id"] >= 10)], keep=["id"])
    first, second = (on_ranks(dataset, 2, spec, batch_size=5, even_batches=False) for _ in range(2))
    rows = [row for loader in first for row in flat(itertools.islice(loader, 2))]
    with pytest.raises(OptionError, match="its own state"):
        second[1].load_state_dict(saved(first[0]))
    for before, after in zip(first, second, strict=True):
        after.load_state_dict(saved(before))
        rows += flat(after)
    assert sorted(rows) == list(range(10, 60))


@pytest.mark.parametrize("options", [{}, {"drop_last": True}, {"shuffle": True}], ids=str)
def test_one_rank_repeats_no_row(dataset, options):
    assert sorted(flat(make_torch_dataloader(dataset, FEW, batch_size=5, **options))) == list(range(7))


@pytest.mark.parametrize(("rows", "spec"), [(60, FEW), (5, None)], ids=["filter", "few rows"])
def test_an_evaluation_on_ranks_repeats_no_row_or_is_refused(tmp_path, rows, spec):
    dataset = numbered(tmp_path, rows)
    for loader in on_ranks(dataset, 3, spec, batch_size=1):
        with pytest.raises(OptionError, match="even_batches=False"):
            iter(loader)
    loaders = on_ranks(dataset, 3, spec, batch_size=1, even_batches=False)
    assert sorted(row for loader in loaders for row in flat(loader)) == list(range(min(rows, 7)))


def test_drop_last_that_leaves_no_batch_is_refused(dataset):
    with pytest.raises(OptionError, match="drop_last leaves no batch"):
        iter(make_torch_dataloader(dataset, batch_size=61, drop_last=True))


@pytest.mark.parametrize("ranks", [1, 3])
def test_a_bucketed_mix_has_as_many_rows_as_its_datasets_in_every_epoch(tmp_path, ranks):
    mixed = petaudio.mix([timed(tmp_path / "a", 300), timed(tmp_path / "b", 60, 1, low=10, high=20)], [0.5, 0.5])
    loaders = on_ranks(mixed, ranks, max_batch_seconds=60, shuffle=True)
    for _ in range(4):
        batches = [ids(loader) for loader in loaders]
        assert {len(each) for each in batches} == {len(loaders[0])}
        assert sum(len(batch) for each in batches for batch in each) == 360


def test_bucketed_epochs_of_fixed_steps_pass_over_no_row(tmp_path):
    loader = make_torch_dataloader(timed(tmp_path, 400), max_batch_seconds=40, steps_per_epoch=12, shuffle=True)
    seen = []
    while len(seen) < 400:
        seen += flat(loader)
    assert set(seen) == set(range(400))


@pytest.mark.parametrize("converted", [False, True])
def test_a_column_has_one_type_in_every_batch(tmp_path, converted):
    columns = {"age": [1, 2, 3, None], "flag": [True, False, True, None], "large": [1, 2, 2**60 + 1, None]}
    pq.write_table(pa.table({"id": range(4), **columns}), tmp_path / "plain.parquet", row_group_size=2)
    source = numbered(tmp_path / "out", 4, 2, **columns) if converted else tmp_path / "plain.parquet"
    first, second = make_torch_dataloader(source, batch_size=2, output="numpy")
    assert first["age"].dtype == second["age"].dtype == np.float64
    assert first["id"].dtype == second["id"].dtype == np.int64
    assert (first["flag"] + second["flag"], first["large"] + second["large"]) == (columns["flag"], columns["large"])


@pytest.mark.parametrize("converted", [False, True])
def test_a_list_has_one_type_in_every_batch(tmp_path, converted):
    columns = {
        "holed": [[1], [2], [3], [4, None]],
        "whole": [[1], [2], [], [4]],
        "large": [[1], [2], [2**60 + 1], [None]],
    }
    pq.write_table(pa.table({"id": range(4), **columns}), tmp_path / "plain.parquet", row_group_size=2)
    source = numbered(tmp_path / "out", 4, 2, **columns) if converted else tmp_path / "plain.parquet"
    spec = make_transform_spec([steps.Pad("holed"), steps.Pad("whole")])
    first, second = make_torch_dataloader(source, spec, batch_size=2, output="numpy")
    assert first["holed"].dtype == second["holed"].dtype == np.float64
    np.testing.assert_array_equal(second["holed"], [[3, 0], [4, np.nan]])
    assert first["whole"].dtype == second["whole"].dtype == np.int64
    assert first["large"] + second["large"] == columns["large"]


def test_a_column_has_one_type_in_a_mix(tmp_path):
    parts = [
        numbered(tmp_path / "a", 2, score=[1, 2], codes=[np.int16([1, 2])] * 2),
        numbered(tmp_path / "b", 2, score=[0.5, 1.5], codes=[np.int32([3, 4])] * 2),
    ]
    loader = make_torch_dataloader(petaudio.mix(parts, [0.5, 0.5]), batch_size=1, output="numpy")
    assert {(batch["score"].dtype.name, batch["codes"].dtype.name) for batch in loader} == {("float64", "int32")}


def smallest_loader(source, spec, **options):
    with pytest.raises(petaudio.MemoryBudgetError) as refusal:
        make_torch_dataloader(source, spec, memory_budget=1, **options)
    return make_torch_dataloader(source, spec, memory_budget=refusal.value.needed_bytes, **options)


def test_an_accepted_budget_lasts_with_one_long_text(tmp_path):
    texts = ["a cab"] * 1000
    texts[613] = "a cab " * 30_000
    spec = make_transform_spec([steps.Tokenize(labels=list(" abc")), steps.Pad("tokens")], keep=["id"])
    assert flat(smallest_loader(numbered(tmp_path, 1000, 100, text=texts), spec, batch_size=32)) == list(range(1000))


def test_an_accepted_budget_lasts_with_one_long_clip_in_plain_parquet(tmp_path):
    files = [str(write_noise(tmp_path / "short.wav", 0.1))] * 300
    files[173] = str(write_noise(tmp_path / "long.wav", 40))
    pq.write_table(pa.table({"id": range(300), "path": files}), tmp_path / "plain.parquet")
    spec = make_transform_spec([steps.LoadAudio(column="path"), steps.Pad("audio")], keep=["id"])
    assert flat(smallest_loader(tmp_path / "plain.parquet", spec, batch_size=16)) == list(range(300))
